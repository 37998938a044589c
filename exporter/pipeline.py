"""One export, from a recognised policy to checked files that wait in a staging folder."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from . import making
from .builder import writing
from .describing import record, source_hashes
from .release import manifest, publish, suffixes
from .sources import OpenedPolicy
from .system.hashing import Digest

if TYPE_CHECKING:
    from .release import keys

_ROLES: dict[str, Literal["model", "data", "test_vectors"]] = {".data": "data", ".npz": "test_vectors"}


class Prepared(Struct, frozen=True):
    """An export that only needs renaming into place."""

    staged: publish.Staged
    manifest: manifest.Manifest


def prepare(
    policy: OpenedPolicy,
    model: Path,
    key: keys.PrivateKey | None,
    cleanup: ExitStack,
    progress: Callable[[str], None],
) -> Prepared:
    """Build, write and check. The staging folder lives until `cleanup` closes."""
    options = policy.options
    hashes = cleanup.enter_context(source_hashes.in_background(policy.read))
    settled = policy.resolve()
    publish.check_targets(model, policy.read, options)
    built = making.build(settled.network, options)
    making.check_target(built, options)
    progress = (
        progress if built.size_bytes > making.LONG_WORK_BYTES or options.calibrate else lambda text: None
    )
    stage = cleanup.enter_context(publish.staging(model))
    path = stage / model.name
    with publish.writing(model), ThreadPoolExecutor(1) as background:
        syncs: list[Future[None]] = []

        def once_written(first: Digest) -> None:
            syncs.append(background.submit(publish.sync, stage / first.name))

        if options.calibrate:
            made = making.calibrated(policy, settled, built, path, progress)
            once_written(made.written[0])
        else:
            made = making.plain(settled, options, built, path, progress, once_written)
        written, feeds = list(made.written), made.checked.expectation.feeds
        if options.test_vectors:
            from .checks import vectors

            content = vectors.encode(made.stored, feeds, *made.answers(), options.fixed_batch)
            written.insert(0, _put(path.with_suffix(suffixes.VECTORS), content))
        progress("hashing the checkpoint")
        sources = hashes()
        syncs[0].result()
        listed = [manifest.Written(x.name, _ROLES.get(Path(x.name).suffix, "model"), *x[1:]) for x in written]
        checks = record.of_checks(made.checked, feeds, settled)
        described = record.make(
            policy, settled, made.built, checks, options.fixed_batch, listed[::-1], sources, made.loss
        )
        written += _describe(path, described, written, key)
    read = [file.path for file in policy.read.seen.values()]
    return Prepared(publish.Staged(model, stage, written, options.checksums, options.force, read), described)


def model_sha256(policy: OpenedPolicy, model: Path) -> str:
    """The hash that the model would have without calibration. Nothing is checked, and nothing is left."""
    built = making.build(policy.resolve().network, policy.options)
    is_external = built.is_external(policy.options.external_data)
    with publish.staging(model) as stage:
        return writing.write(built, stage / model.name, is_external, lambda text: None).files[-1].sha256


def _describe(
    model: Path, made: manifest.Manifest, written: list[Digest], key: keys.PrivateKey | None
) -> list[Digest]:
    """Write the manifest, the provenance that covers it, and the signature that covers both.

    The manifest is listed last, so that whoever finds it in place finds all the others too.
    """
    described = [_put(model.with_suffix(".json"), manifest.to_json(made))]
    if "provenance" in made.options:
        from .release import provenance

        described.append(_put(model.with_suffix(suffixes.PROVENANCE), provenance.encode(made, described[0])))
    if key:
        from .release import signing

        signature = signing.encode(model.name, [*written, *described], key)
        described.append(_put(model.with_suffix(suffixes.SIGNATURE), signature))
    return described[::-1]


def _put(path: Path, content: bytes) -> Digest:
    path.write_bytes(content)
    return Digest.of(path.name, content)
