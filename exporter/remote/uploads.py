"""Uploading finished exports, in an order that can stop at any point and be mended by the same command."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ..adapters import errors
from ..release import ownership, suffixes
from ..system import interrupts
from . import transfers
from .failures import DeniedError
from .mirror import Mirror

_LAST_LOOK_SECONDS = 3  # at a store that has just failed, or after a request to stop


def publish(mirror: Mirror, models: Sequence[Path]) -> None:
    """The manifests go last, so that nobody finds one whose files are missing."""
    if models := [model for model in models if mirror.holds(model)]:
        with unfinished(mirror, models[0].parent):
            _publish(mirror, models)


@contextmanager
def unfinished(mirror: Mirror, folder: Path) -> Iterator[None]:
    """Round uploads that belong together. Whatever stops them says that they cannot be undone."""
    text = f"the upload to {mirror.shown(folder)} may be incomplete. Run the same command again to finish it."
    before = mirror.changes
    try:
        yield
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(text)
        raise
    except errors.RefusedError as error:
        if mirror.changes > before or not isinstance(error, DeniedError):
            error.args += (text[0].upper() + text[1:],)
        raise


def _publish(mirror: Mirror, models: Sequence[Path]) -> None:
    folders = list(dict.fromkeys(model.parent for model in models))
    manifests = [model.with_suffix(".json") for model in models]
    written = [path for folder in folders for path in mirror.written(folder)]
    removed = [path for folder in folders for path in mirror.removed(folder)]
    copies = [copy for path in manifests if (copy := _keep_proof(mirror, path, written))]
    # New names go first, as they leave an earlier export whole.
    for path in sorted((x for x in written if x not in manifests), key=lambda path: path in mirror.stored):
        if path in mirror.stored:
            _replace(mirror, path, [each for each in manifests if each.parent == path.parent])
        else:
            mirror.upload(path)
    # An old signature would belie the new manifest, but a reader may still be fetching the old weights.
    data = [path for path in removed if any(ownership.is_data_of(model, path.name) for model in models)]
    proofs = [path for path in removed if path.name.endswith(suffixes.EARLIER_MANIFEST)]
    for path in removed:
        if path not in (*data, *proofs):
            mirror.delete(path)
    for path in manifests:
        mirror.upload(path)
    for path in (*data, *copies, *proofs):
        with suppress(DeniedError):
            mirror.delete(path)


def _keep_proof(mirror: Mirror, earlier: Path, written: Sequence[Path]) -> Path | None:
    """Copy a manifest that will be withdrawn while some of its files remain, as it proves them ours."""
    replaced = [path for path in written if path.parent == earlier.parent and path in mirror.stored]
    if earlier not in replaced or not mirror.stored[earlier].size:
        return None
    if len({*replaced, *mirror.removed(earlier.parent)} - {earlier}) < 2:
        return None
    copy = earlier.with_suffix(suffixes.EARLIER_MANIFEST)
    if ownership.holds_something(copy):  # ours would have been removed as stale
        return None
    with suppress(DeniedError):
        mirror.copy(earlier, copy)
    return copy


def _replace(mirror: Mirror, path: Path, manifests: Sequence[Path]) -> None:
    try:
        mirror.upload(path)
        _withdraw(mirror, manifests)
    except (errors.RefusedError, KeyboardInterrupt):
        # The upload may have arrived all the same.
        with interrupts.held(), suppress(errors.RefusedError, TimeoutError):
            if transfers.within(_LAST_LOOK_SECONDS, lambda: mirror.was_replaced(path)):
                _withdraw(mirror, manifests)
        raise


def _withdraw(mirror: Mirror, manifests: Sequence[Path]) -> None:
    """An earlier manifest is untrue from the moment that one of its files is replaced."""
    for path in manifests:
        with suppress(DeniedError):  # it is about to be overwritten anyway
            mirror.delete(path)


@contextmanager
def uploading(mirror: Mirror, path: Path | None) -> Iterator[None]:
    """Round the writing of one file, which may be local or none. What it would replace is fetched first."""
    if path is None or not mirror.holds(path):
        yield
        return
    mirror.fetch_if_there([path])
    yield
    mirror.upload(path)
