"""`export` and `load_into`, and the rules for where each policy's files go."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

import msgspec
from msgspec.structs import replace

from . import pipeline
from .adapters import errors, files, printing, recognise
from .checks import engines
from .describing import report
from .options import Options, PathLike, as_path, command_line, parse
from .options.keywords import Keywords
from .release import publish
from .release.manifest import Manifest
from .sources import OpenedPolicy, OpenedSource, open_source, recognise_policy
from .system import os_errors, urls

if TYPE_CHECKING:
    from .release import keys
    from .remote import Mirror

Target = TypeVar("Target")
LONE_POLICY = "Policy"


@dataclass(frozen=True)
class Export:
    """A finished export. `record` is the file at `manifest_path`, and `manifest` the same as a dict.

    For an export to object storage, the two paths are URLs, as strings.
    `stale` has a warning for each file beside it that the export made untrue, such as an earlier signature,
    and for a folder in storage that it could not search.
    """

    model_path: Path | str
    manifest_path: Path | str
    record: Manifest = field(repr=False)
    stale: tuple[str, ...] = field(default=(), repr=False, compare=False)

    @cached_property
    def manifest(self) -> dict[str, Any]:
        return dict(msgspec.to_builtins(self.record))

    @property
    def warnings(self) -> list[str]:
        return [*report.warnings_of(self.record.assumptions, self.record.warnings), *self.stale]


def manifests(result: Export | dict[str, Export]) -> dict[str, Any]:
    """What --json prints: an export's manifest, or the manifests of several by policy id."""
    if isinstance(result, Export):
        return result.manifest
    return {name: each.manifest for name, each in result.items()}


def export(source: object, output: PathLike, **options: Unpack[Keywords]) -> Any:
    """Export a checkpoint or a live model to a checked ONNX file, with its manifest.

    An `output` that ends in .onnx is one file; any other is a folder of `<policy id>/model.onnx`. The
    result is an `Export`, or a dict of them by policy id if there are several policies. Options are the
    command's flags as keywords. What is only guessed is refused, or reported as an `ExportWarning`.
    """
    parsed = parse(options)
    result = run(source, output, parsed)
    for each in result.values() if isinstance(result, dict) else [result]:
        for text in each.warnings:
            warnings.warn(printing.printable(text), errors.ExportWarning, stacklevel=2)
        if not parsed.quiet:
            print(report.summary(each.record, each.model_path))
    if parsed.json:
        print(json.dumps(manifests(result), indent=2))
    return result


def load_into(
    target: Target,
    checkpoint: PathLike,
    names: Mapping[str, str | None] | None = None,
    *,
    weights: str | None = None,
    step: int | None = None,
    policy: str | None = None,
) -> Target:
    """Put a checkpoint's weights into a live model of any framework: all of them, or none.

    `names` maps the checkpoint's layers to the target's. The target is returned; for a Flax params tree,
    which cannot be changed, a new one is.
    """
    from .adapters import live

    if urls.are_among(checkpoint):
        from . import remote

        with remote.mirrored() as mirror:
            local = remote.fetch_checkpoint(mirror, checkpoint, step)
            return load_into(target, local, names, weights=weights, step=step, policy=policy)
    options = parse(
        {"weights": weights, "step": step, "policy": policy, "no_config": True, "normalizer": "none"}
    )
    with os_errors.refused():
        stored = recognise_policy(open_source(checkpoint, options), options).reading.weights
    loaded: Target = live.load_into(target, stored, names or {}, policy)
    return loaded


def run(
    source: object, output: PathLike, options: Options, progress: Callable[[str], None] = lambda text: None
) -> Export | dict[str, Export]:
    """Export without printing or warning."""
    with os_errors.refused(), command_line.suggested(source, output, options):
        key = signing_key(options)
        if urls.are_among(source, output, *options.paths().values()):
            results, is_lone = _run_remotely(source, output, options, key, progress)
        else:
            jobs, is_lone = plan(source, output, options)
            results = publish_all(jobs, key, progress)
    return next(iter(results.values())) if is_lone else results


def _run_remotely(
    source: object,
    output: PathLike,
    options: Options,
    key: keys.PrivateKey | None,
    progress: Callable[[str], None],
) -> tuple[dict[str, Export], bool]:
    from . import remote

    with remote.mirrored() as mirror:
        target = mirror.output(output, "--output")
        options = remote.fetch_options(mirror, options)
        source = remote.fetch_checkpoint(mirror, source, options.step)
        jobs, is_lone = plan(source, f"{target}/" if urls.ends_in_slash(output) else target, options)
        models = [model for _, model in jobs.values()]
        for model in models:
            remote.prepare_output(mirror, model, options.force)
        results = publish_all(jobs, key, progress)
        remote.publish(mirror, models)
        for name, export in results.items():
            roles = [file.role for file in export.record.source.files]
            results[name] = with_urls(export, mirror, remote.unseen(mirror, source, roles))
    return results, is_lone


def with_urls(export: Export, mirror: Mirror, warned: Sequence[str] = ()) -> Export:
    model, manifest_path = (mirror.shown(Path(path)) for path in (export.model_path, export.manifest_path))
    return Export(model, manifest_path, export.record, (*map(mirror.public, export.stale), *warned))


def signing_key(options: Options) -> keys.PrivateKey | None:
    if options.sign is None:
        return None
    from .release import keys

    return keys.read_private(options.sign)


def plan(
    source: object, output: PathLike, options: Options
) -> tuple[dict[str, tuple[OpenedPolicy, Path]], bool]:
    """Each policy with the path of its model, by id, and whether only one was asked for."""
    path = as_path(output, "--output")
    is_file = path.suffix.lower() == ".onnx"
    if (
        not is_file
        and path.suffix[1:].isalpha()
        and not path.is_dir()
        and not os.fspath(output).endswith(("/", os.sep))
    ):
        raise errors.RefusedError(
            f"--output {path} does not end in .onnx. Give a .onnx file, or a folder with a final slash."
        )
    policies, is_lone = _policies(source, options, is_file)
    if is_file and len(policies) > 1:
        raise errors.RefusedError(
            f"the source holds the policies {errors.listing(policies, 30)}, and {path.name} is one file. "
            "Choose one with --policy, or give a folder as --output."
        )
    if not is_file:
        _check_folder_names(list(policies))
    jobs = {
        name: (
            recognise_policy(opened, replace(options, policy=policy)),
            path if is_file else path / name / "model.onnx",
        )
        for name, (opened, policy) in policies.items()
    }
    return jobs, is_lone or is_file


def _check_folder_names(policies: Sequence[str]) -> None:
    for name in policies:
        is_taken = sum(other.casefold() == name.casefold() for other in policies) > 1
        if is_taken or not files.is_safe_name(name) or name == "." or "/" in name or "\\" in name:
            raise errors.RefusedError(
                f"the policy id '{name}' cannot be the name of a folder. "
                "Export it alone, with --policy and a .onnx output."
            )


def _policies(
    source: object, options: Options, is_file: bool
) -> tuple[dict[str, tuple[OpenedSource, str | None]], bool]:
    """By folder name, each opened source with the id of the policy to read from it."""
    if isinstance(source, Mapping):
        from .adapters import live

        if live.is_policy_dict(source):
            held = {
                str(name): policy for name, policy in source.items() if options.policy in (None, str(name))
            }
            if not held:
                raise errors.RefusedError(
                    f"there is no policy '{options.policy}'. Choose from {errors.listing(source, 30)}."
                )
            return {
                name: (open_source(policy, options), None) for name, policy in held.items()
            }, options.policy is not None
    opened = open_source(source, options)
    ids = recognise.policies(opened.checkpoint)
    if len(ids) > 1 and options.policy is None:
        return {name: (opened, name) for name in ids}, False
    if len(ids) <= 1 and not is_file:  # here `policy` only names the folder
        return {options.policy or LONE_POLICY: (opened, None)}, True
    if options.policy is not None and not ids:
        raise errors.RefusedError(
            f"{opened.checkpoint.name} has no policies to choose from. Leave --policy out, or use --weights."
        )
    return {options.policy or LONE_POLICY: (opened, options.policy)}, True


def publish_all(
    jobs: Mapping[str, tuple[OpenedPolicy, Path]],
    key: keys.PrivateKey | None,
    progress: Callable[[str], None],
) -> dict[str, Export]:
    """The policies are published together, and only when every one has passed its checks."""
    with ExitStack() as cleanup:
        prepared = []
        for policy, model in jobs.values():
            with _unchanged(policy), engines.one_thread():
                prepared.append(pipeline.prepare(policy, model, key, cleanup, progress))
        warned = publish.commit([ready.staged for ready in prepared])
    return {
        name: result(ready.staged.model, ready.manifest, stale)
        for name, ready, stale in zip(jobs, prepared, warned, strict=True)
    }


def result(model: Path, record: Manifest, stale: Sequence[str] = ()) -> Export:
    return Export(model, model.with_suffix(".json"), record, tuple(stale))


@contextmanager
def _unchanged(policy: OpenedPolicy) -> Iterator[None]:
    """A source that changed is the cause of whatever else went wrong, so it is looked at either way."""
    try:
        yield
    finally:
        policy.read.check_unchanged()
