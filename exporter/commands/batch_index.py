"""index.json: what a folder of exports holds, and from which source each came."""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Final, Literal

import msgspec
from msgspec import Struct

from ..adapters import errors, files
from ..release import manifest, ownership, publish
from ..release.locks import locked

NAME = "index.json"
# The index is set aside under this name while a batch runs, so that no end of the batch leaves it untrue.
EARLIER = "index.json.earlier"
_FORMAT: Final = "ckpt2onnx-index-v1"


class Row(Struct, frozen=True, omit_defaults=True):
    """An export with its hashes, or a failure with its error."""

    name: str
    status: Literal["exported", "skipped", "failed"]
    source_checkpoint: str
    source_id: str | None = None
    model: str | None = None
    manifest: str | None = None
    model_sha256: str | None = None
    source_sha256: str | None = None
    error: str | None = None


def source_id(source: Path | str, folder: Path | str) -> str:
    """Tells sources of one name apart without saying where they are. It holds if both move together."""
    if isinstance(source, Path) and isinstance(folder, Path) and source.drive == folder.drive:
        source = Path(os.path.relpath(source, folder)).as_posix()
    return hashlib.sha256(os.fsencode(source)).hexdigest()[:16]


def owners(rows: Sequence[Row]) -> set[tuple[str, str | None]]:
    """Each job's name with the id of its source. The row of one of several policies is `job/policy`."""
    return {(name, row.source_id) for row in rows for name in (row.name, row.name.rpartition("/")[0])}


def set_aside(folder: Path, inputs: Sequence[Path], force: bool) -> list[Row]:
    """Called before any export changes. Gives the rows of earlier batches."""
    with publish.writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder):
            for path in (folder / NAME, folder / EARLIER):
                publish.check_replaceable(path, files.Files(), inputs)
                ownership.refuse_unless_ours(
                    path, manifest.is_sealed(path, _FORMAT, ("format", "exports")), force
                )
            rows = _read(folder)
            if (folder / NAME).is_file():
                (folder / NAME).replace(folder / EARLIER)
    return rows


def write(folder: Path, own: Sequence[Row], *, is_local: bool) -> dict[str, Any]:
    """Write this batch's rows among the others, and give the content of the file.

    On a disk, only rows that are true of the files count, as another batch may have run meanwhile.
    """
    with publish.staging(folder / NAME) as stage, locked(folder):
        names = {row.name for row in own}
        retried = names | {name.rpartition("/")[0] for name in names}
        others = [row for row in _read(folder) if row.model or row.name not in retried]
        rows = {row.name: row for row in (*others, *own) if not is_local or _is_true(row, folder)}
        for row in others:
            # A source that was refused the folder of another leaves that export as it is, with its row.
            if row.model and (new := rows.get(row.name)) and new.error and not new.source_id:
                rows[row.name] = row if not is_local or _is_true(row, folder) else new
        listed = msgspec.to_builtins([rows[name] for name in sorted(rows)])
        index = manifest.sealed({"format": _FORMAT, "exports": listed})
        publish.put(stage, folder / NAME, manifest.to_json(index), like=[folder / EARLIER])
        (folder / EARLIER).unlink(missing_ok=True)
    return index


def _read(folder: Path) -> list[Row]:
    rows: dict[str, Row] = {}
    for path in (folder / EARLIER, folder / NAME):
        if manifest.format_of(path) == _FORMAT:
            with suppress(msgspec.ValidationError):  # only --force lets a damaged index get this far
                listed = msgspec.convert(json.loads(path.read_bytes()).get("exports"), list[Row])
                rows |= {row.name: row for row in listed}
    return list(rows.values())


def _is_true(row: Row, folder: Path) -> bool:
    if row.manifest is None:
        return True
    with suppress(errors.RefusedError, OSError):
        if files.is_safe_name(row.manifest):
            return manifest.read(folder / row.manifest).model_sha256 == row.model_sha256
    return False
