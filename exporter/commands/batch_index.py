"""index.json: what a folder of exports holds, and from which source each came."""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any, Final, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ..adapters import errors, files
from ..release import manifest, ownership, publish
from ..release.locks import locked

NAME = "index.json"
# The index is set aside under this name while a batch runs, so that no end of the batch leaves it untrue.
EARLIER = "index.json.earlier"
_FORMAT: Final = "ckpt2onnx-index-v1"
_UNFINISHED = "the batch was interrupted. Run it again."
_DEEPEST = 32
_BATCH_LOCK = ".ckpt2onnx-batch.lock"


class Row(Struct, frozen=True, omit_defaults=True):
    """An export with its hashes, or a failure with its error."""

    name: str
    status: Literal["exported", "skipped", "failed"]
    source_checkpoint: str
    source_id: str | None = None
    target_id: str | None = None  # of where the source's links lead, if that is elsewhere
    model: str | None = None
    manifest: str | None = None
    model_sha256: str | None = None
    source_sha256: str | None = None
    error: str | None = None


def row_for(name: str, source: Path | str, folder: Path | str) -> Row:
    """The row of a job that has not ended.

    Its ids tell sources of one name apart without saying where they are. They hold if both move together.
    """
    seen, real = _id(_way(source, folder)), _id(_way(_real(source), _real(folder)))
    return Row(name, "failed", Path(source).name, seen, None if real == seen else real, error=_UNFINISHED)


def owners(rows: Sequence[Row]) -> dict[str, set[str]]:
    """By a job's name, the ids of its sources so far. One of several policies is `job/policy`."""
    ids: dict[str, set[str]] = defaultdict(set)
    for row in rows:
        for name in (row.name, row.name.rpartition("/")[0]):
            ids[name] |= {each for each in (row.source_id, row.target_id) if each}
    return ids


def owned(own: Row, earlier: Mapping[str, set[str]], source: Path | str, folder: Path | str) -> bool:
    """Whether the `owners` of earlier rows give a job's name to its source."""
    ids = earlier.get(own.name, set())
    if not ids.isdisjoint((own.source_id, own.target_id)):
        return True
    return bool(ids) and any(_id(way) in ids for way in _ways_before_a_move(source, folder))


def _ways_before_a_move(source: Path | str, folder: Path | str) -> list[str]:
    """How the source was seen if the folder has moved up or down. Such a way now leads to nothing."""
    if not (isinstance(source, Path) and isinstance(folder, Path)):
        return []
    down = [part for part in PurePosixPath(_way(source, folder)).parts if part != ".."]
    if len(down) < 2:  # a base name alone tells nothing apart
        return []
    ways = ["/".join([*[".."] * up, *down]) for up in range(1, _DEEPEST)]
    return [way for way in ways if not os.path.lexists(os.path.normpath(folder / way))]


def _way(source: Path | str, folder: Path | str) -> str:
    if isinstance(source, Path) and isinstance(folder, Path) and source.drive == folder.drive:
        return Path(os.path.relpath(source, folder)).as_posix()
    return str(source)


def _real(place: Path | str) -> Path | str:
    return Path(os.path.realpath(place)) if isinstance(place, Path) else place


def _id(way: str) -> str:
    return hashlib.sha256(os.fsencode(way)).hexdigest()[:16]


@contextmanager
def taking_turns(folder: Path, waiting: Callable[[], None]) -> Iterator[None]:
    """Round a batch. Another in the same folder would change the files that this one's index describes."""
    with ExitStack() as cleanup:
        with publish.writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            cleanup.enter_context(locked(folder, _BATCH_LOCK, waiting))
        yield


def set_aside(folder: Path, inputs: Sequence[Path], force: bool) -> list[Row]:
    """Called before any export changes. Gives the rows of earlier batches."""
    with publish.writing(folder):
        for path in (folder / NAME, folder / EARLIER):
            publish.check_replaceable(path, files.Files(), inputs)
            is_ours = manifest.is_sealed(path, _FORMAT, ("format", "exports"))
            ownership.refuse_unless_ours(path, is_ours, force)
        rows = read(folder)
        if (folder / NAME).is_file() and (folder / NAME).stat().st_size:
            (folder / NAME).replace(folder / EARLIER)
    return rows


def reserve(folder: Path, own: Sequence[Row]) -> None:
    """Note whose the new folders are before they are made, since an interrupted batch writes no index."""
    if new := {row.name: row for row in own if not os.path.lexists(folder / row.name)}:
        with publish.staging(folder / EARLIER) as stage:
            rows = {row.name: row for row in read(folder)} | new
            publish.put(stage, folder / EARLIER, manifest.to_json(_index(rows)))


def write(folder: Path, own: Sequence[Row], *, has_manifests: bool) -> dict[str, Any]:
    """Write this batch's rows among the others, and give the content of the file.

    If the folder `has_manifests`, as it does on a disk, only rows that are true of them count.
    """
    with publish.staging(folder / NAME) as stage:
        names = {row.name for row in own}
        retried = names | {name.rpartition("/")[0] for name in names}
        others = [row for row in read(folder) if row.model or row.name not in retried]
        rows = {row.name: row for row in others if not has_manifests or _is_true(row, folder)}
        for row in own:
            earlier = rows.get(row.name)
            if row.error and earlier and earlier.model:  # a failure leaves the earlier export as it is
                rows[row.name] = replace(earlier, error=row.error) if row.source_id else earlier
            elif not has_manifests or _is_true(row, folder):
                rows[row.name] = row
        index = _index(rows)
        publish.put(stage, folder / NAME, manifest.to_json(index), like=[folder / EARLIER])
        (folder / EARLIER).unlink(missing_ok=True)
    return index


def _index(rows: dict[str, Row]) -> dict[str, Any]:
    listed = msgspec.to_builtins([rows[name] for name in sorted(rows)])
    return manifest.sealed({"format": _FORMAT, "exports": listed})


def read(folder: Path) -> list[Row]:
    rows: dict[str, Row] = {}
    for path in (folder / EARLIER, folder / NAME):
        if manifest.format_of(path) == _FORMAT:
            with suppress(msgspec.ValidationError):  # only --force lets a damaged index get this far
                listed = msgspec.convert(json.loads(path.read_bytes()).get("exports"), list[Row])
                rows |= {row.name: row for row in listed}
    return list(rows.values())


def _is_true(row: Row, folder: Path) -> bool:
    if row.manifest is None:
        return row.error != _UNFINISHED or os.path.lexists(folder / row.name)
    with suppress(errors.RefusedError, OSError):
        if files.is_safe_name(row.manifest):
            return manifest.read(folder / row.manifest).model_sha256 == row.model_sha256
    return False
