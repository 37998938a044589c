"""`batch` and `export_many`: many checkpoints, each on its own, with an index of what came out."""

import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from .. import api
from ..adapters import errors
from ..adapters.containers import checkpoint, detect
from ..options import Options, PathLike, as_path, parse
from ..release import manifest, publish, report
from ..release.record import hash_sources
from ..resolve.choices import realise
from ..sources import Recognised
from ..version import __version__
from . import workers
from .verification import output_differences

INDEX = "index.json"
_INDEX_FORMAT = "ckpt2onnx-index-v1"

Result = api.Export | errors.ExportError


class Job(Struct, frozen=True):
    """One checkpoint, whose files go to `folder`."""

    name: str
    source: Path
    folder: Path
    options: Options


class Outcome(Struct, frozen=True):
    """What became of one policy of a job."""

    name: str
    result: Result
    was_skipped: bool = False

    @property
    def status(self) -> str:
        if isinstance(self.result, errors.ExportError):
            return "failed"
        return "skipped" if self.was_skipped else "exported"


def export_many(
    sources: Iterable[PathLike] | Mapping[str, PathLike] | PathLike,
    output_dir: PathLike,
    *,
    jobs: int | None = None,
    executor: Executor | None = None,
    **options: object,
) -> dict[str, Result]:
    """Export each source, or each step of a run, to `<output_dir>/<name>/model.onnx`.

    The work is done in this process, in `jobs` processes, or on any `concurrent.futures` executor whose
    workers see the same files. The result has an `Export` or an `ExportError` for each name.
    """
    folder = as_path(output_dir, "output_dir")
    planned = plan(sources, folder, parse(options))
    results = {outcome.name: outcome.result for outcome in run(planned, folder, jobs, executor)}
    exported = (result for result in results.values() if isinstance(result, api.Export))
    for text in dict.fromkeys(text for result in exported for text in report.warnings_of(result.manifest)):
        warnings.warn(text, errors.ExportWarning, stacklevel=2)
    return dict(sorted(results.items()))


def plan(
    sources: Iterable[PathLike] | Mapping[str, PathLike] | PathLike, folder: Path, options: Options
) -> list[Job]:
    if isinstance(sources, Mapping):
        named = {str(name): as_path(path, "a source").absolute() for name, path in sources.items()}
    else:
        listed = [sources] if isinstance(sources, str | os.PathLike) else sources
        named = _names(
            list(dict.fromkeys(Path(os.path.abspath(as_path(path, "a source"))) for path in listed))
        )
    if unsafe := [name for name in named if not checkpoint.is_safe_name(name) or name == INDEX]:
        raise errors.RefusedError(
            f"{errors.listing(unsafe)} cannot name a folder inside the output folder. Rename it."
        )
    # Workers may stand in another folder.
    absolute: dict[str, Any] = {
        key: x.absolute()
        for key in ("config", "spec", "expect", "normalizer")
        if isinstance(x := getattr(options, key), Path)
    }
    options, jobs = replace(options, **absolute), []
    for name, path in named.items():
        steps: dict[int, Path] = {}
        # The job will say what is wrong.
        with suppress(errors.ExportError, OSError, ValueError, AttributeError):
            steps = detect.run_steps(path) if options.step is None else {}
        jobs += [
            Job(f"{name}/{step}", path, folder.absolute() / name / str(step), replace(options, step=step))
            for step in steps
        ]
        jobs += [] if steps else [Job(name, path, folder.absolute() / name, options)]
    return jobs


def _names(paths: list[Path]) -> dict[str, Path]:
    """Base names, with as much of the path before them as it takes to tell them apart."""

    def name(path: Path, depth: int) -> str:
        stem = path.name if path.is_dir() else path.stem
        return "-".join([*path.parts[1:-1][-depth:], stem]) if depth else stem

    names: dict[Path, str] = {}
    taken: set[str] = set()
    for depth in range(max((len(path.parts) for path in paths), default=0)):
        tried = {path: name(path, depth) for path in paths if path not in names}
        counts = Counter(text.casefold() for text in tried.values())
        clashing = {path.stem.casefold() for path, text in tried.items() if counts[text.casefold()] > 1}
        for path, text in tried.items():
            if path.stem.casefold() not in clashing and text.casefold() not in taken:
                names[path] = text
                taken.add(text.casefold())
    for path in (path for path in paths if path not in names):  # these differ only in suffix or letter case
        text = next(
            x
            for n in range(len(paths) + 1)
            if (x := path.name.replace(".", "-") + f"-{n}" * bool(n)).casefold() not in taken
        )
        names[path] = text
        taken.add(text.casefold())
    return {names[path]: path for path in paths}


def run(
    planned: list[Job],
    folder: Path,
    jobs: int | None,
    executor: Executor | None,
    advance: Callable[[], None] = lambda: None,
) -> Iterator[Outcome]:
    """Outcomes as they arrive. The index is written after the last."""
    if jobs is not None and (type(jobs) is not int or jobs < 1 or executor):
        raise errors.RefusedError(
            f"--jobs cannot be {jobs!r} here. Give a whole number of at least 1, or an executor."
        )
    index = folder / INDEX
    if index.exists() and manifest.format_of(index) != _INDEX_FORMAT:
        raise errors.RefusedError(
            f"the index would overwrite {index}, which is not ours. Choose another --output-dir."
        )
    with publish.writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    rows = {}
    for job, outcomes in workers.each(export_one, planned, jobs, executor):
        if isinstance(outcomes, BaseException):
            cause = f"{type(outcomes).__name__}: {outcomes}"
            error = errors.RefusedError(f"the worker died or failed ({cause}). Export it alone to see why.")
            outcomes = [Outcome(job.name, error)]
        for outcome in outcomes:
            rows[outcome.name] = _row(outcome, job, folder.absolute())
            yield outcome
        advance()
    publish.write_one(
        index, manifest.to_json({"format": _INDEX_FORMAT, "exports": [rows[name] for name in sorted(rows)]})
    )


def _row(outcome: Outcome, job: Job, folder: Path) -> dict[str, str | None]:
    row: dict[str, str | None] = {
        "name": outcome.name,
        "status": outcome.status,
        "source_checkpoint": job.source.name,
    }
    if isinstance(result := outcome.result, errors.ExportError):
        return row | {
            "error": str(result).replace(f"{job.source.parent}{os.sep}", "").replace(f"{folder}{os.sep}", "")
        }
    return row | {
        "model": result.model_path.relative_to(folder).as_posix(),
        "manifest": result.manifest_path.relative_to(folder).as_posix(),
        "model_sha256": result.manifest["model_sha256"],
        "source_sha256": result.manifest["source"]["sha256"],
    }


def export_one(job: Job) -> list[Outcome]:
    """Runs in a worker."""
    try:
        policies, is_lone = api.plan(
            job.source,
            f"{job.folder}/" if job.options.policy is None else job.folder / "model.onnx",
            job.options,
        )
        todo = {
            job.name if is_lone else f"{job.name}/{key}": (
                policy,
                job.folder / "model.onnx" if is_lone else model,
            )
            for key, (policy, model) in policies.items()
        }
        current = {
            name: found for name, (policy, model) in todo.items() if (found := _current(policy, model))
        }
        fresh = api.publish_all({name: todo[name] for name in todo if name not in current}, lambda text: None)
    except errors.ExportError as error:
        return [Outcome(job.name, error.with_traceback(None))]
    return [Outcome(name, current.get(name) or fresh[name], name in current) for name in todo]


def _current(policy: Recognised, model: Path) -> api.Export | None:
    """The export that is already there, if this one would only repeat it. A reference's code has no hash."""
    options = policy.options
    try:
        record = manifest.read(model.with_suffix(".json"))
        is_alike = record.versions.get("ckpt2onnx") == __version__ and record.options == options.recorded()
        if not is_alike or options.reference is not None:
            return None
        realise(policy.reading, options.activation, {})  # a config is only looked for once it is needed
        if options.config:
            policy.read.add(options.config, "config")
        is_same = record.source.files == hash_sources(policy.read) and not any(
            output_differences(record, model.parent)
        )
    except errors.ExportError:
        return None
    return (
        api.result(model, record)
        if is_same and (not options.checksums or (model.parent / publish.SUMS).exists())
        else None
    )
