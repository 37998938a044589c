"""Files are made in a hidden folder beside their place, synced, and then renamed into it under a lock."""

import errno
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from msgspec import Struct

from .. import interrupts
from ..adapters import errors, files
from ..hashing import Digest
from . import checksums, side_files, suffixes
from .locks import locked

_PREFIX = ".ckpt2onnx-"
_REMEDIES = {
    errno.ENOSPC: "Free some space",
    errno.EDQUOT: "Free some space",
    errno.EFBIG: "Raise the limit on file size",
    errno.ENAMETOOLONG: "Shorten the name",
}


class Staged(Struct, frozen=True):
    """An export's files in `stage`, in the order in which they go into place: the manifest is last."""

    model: Path
    stage: Path
    written: Sequence[Digest]
    has_checksums: bool


class _Move(Struct, frozen=True):
    source: Path
    target: Path

    @property
    def backup(self) -> Path:
        return self.source.parent / "old" / self.source.name


@contextmanager
def writing(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = _REMEDIES.get(error.errno or 0, "Check the path and its permissions")
        raise errors.RefusedError(
            f"cannot write {target}: {error.strerror or error}. {remedy}, or choose another output."
        ) from error


def check_targets(model: Path, read: files.Files) -> None:
    """Refuse, before the long work, to replace anything that was read or a .json that is not ours."""
    check_is_utf8(model)
    with writing(model):
        for suffix in (model.suffix, ".json", suffixes.VECTORS):
            check_replaceable(model.with_suffix(suffix), read)
        side_files.check_manifest_is_ours(model)


def check_is_utf8(model: Path) -> None:
    try:
        str(model).encode()
    except UnicodeEncodeError as error:
        raise errors.RefusedError(
            f"the path {model} is not valid UTF-8, so onnxruntime cannot open it. Use another name."
        ) from error


def check_replaceable(target: Path, read: files.Files) -> None:
    if read.folder and Path(os.path.realpath(target)).is_relative_to(read.folder[0].resolve()):
        raise errors.RefusedError(
            f"{target} is inside the checkpoint, which would change its hash. Write it elsewhere."
        )
    if target.exists() and not target.is_file():
        raise errors.RefusedError(f"{target} is a folder or a device, not a file. Choose another output.")
    if target.exists() and any(target.samefile(file.path) for file in read.seen.values()):
        raise errors.RefusedError(f"writing {target} would overwrite an input. Choose another output.")


@contextmanager
def staging(target: Path) -> Iterator[Path]:
    """A hidden folder beside the target. Afterwards it is gone, and so are folders made in vain."""
    folder = target.parent
    cleanup = ExitStack()
    try:
        with writing(target):
            for missing in reversed([path for path in (folder, *folder.parents) if not path.exists()]):
                cleanup.callback(_remove_if_empty, missing)
            folder.mkdir(parents=True, exist_ok=True)
            with locked(folder):
                _remove_abandoned(folder)
                with interrupts.held():
                    stage = Path(tempfile.mkdtemp(".tmp", _PREFIX, folder))
                    cleanup.callback(shutil.rmtree, stage, ignore_errors=True)
                cleanup.enter_context(locked(stage))  # tells other exports that this one is alive
            yield stage
    finally:
        with interrupts.held():
            cleanup.close()


def sweep(folder: Path) -> None:
    """Remove what killed exports left in a folder or below it."""
    with suppress(OSError):
        for parent in {stage.parent for stage in folder.rglob(f"{_PREFIX}*.tmp")}:
            with locked(parent):
                _remove_abandoned(parent)
            _remove_if_empty(parent)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _remove_abandoned(folder: Path) -> None:
    for stage in folder.glob(f"{_PREFIX}*.tmp"):
        with suppress(OSError), locked(stage, wait=False) as is_abandoned:
            if is_abandoned:
                shutil.rmtree(stage)


def sync(path: Path) -> None:
    if sys.platform == "win32" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_one(target: Path, content: bytes) -> None:
    with staging(target) as stage:
        (stage / target.name).write_bytes(content)
        sync(stage / target.name)
        (stage / target.name).replace(target)


def commit(exports: Sequence[Staged]) -> list[list[str]]:
    """Move all the exports into place, or none. Gives, for each, the warnings about files beside it."""
    for export in exports:
        with writing(export.model):
            for file in export.written:
                sync(export.stage / file.name)
    with ExitStack() as locks:
        # In a fixed order, so that two commits never wait for each other.
        for folder in sorted({export.model.parent.resolve() for export in exports}):
            with writing(folder):
                locks.enter_context(locked(folder))
        moves: list[_Move] = []
        stale: list[Path] = []
        warnings = []
        for export in exports:
            with writing(export.model):
                survey = side_files.Survey(export.model, export.written)
                survey.check_overwrites()
                unwanted = survey.stale()
                warnings.append(list(survey.warnings(unwanted, export.has_checksums)))
                moves += _moves(export, unwanted)
                stale += [export.model.with_name(name) for name in unwanted]
        interrupts.check()
        _replace_all(moves)
        with interrupts.held():
            for path in stale:
                with suppress(OSError):  # Windows keeps a file that a runtime has mapped
                    path.unlink()
    return warnings


def _moves(export: Staged, removed: Sequence[str]) -> list[_Move]:
    """The renames that publish an export. What they would replace is backed up."""
    folder, names = export.model.parent, [file.name for file in export.written]
    if export.has_checksums:
        (export.stage / checksums.NAME).write_bytes(checksums.renewed(folder, export.written, removed))
        sync(export.stage / checksums.NAME)
        names.append(checksums.NAME)
    moves = [_Move(export.stage / name, folder / name) for name in names]
    for move in moves:
        if move.target.exists():
            move.backup.parent.mkdir(exist_ok=True)
            try:
                os.link(move.target, move.backup)
            except OSError:  # the file system has no hard links
                shutil.copy2(move.target, move.backup)
    return moves


def _replace_all(moves: Sequence[_Move]) -> None:
    """If anything interrupts the renames, those already made are undone."""
    try:
        for move in moves:
            with writing(move.target):
                move.source.replace(move.target)
        for folder in dict.fromkeys(move.target.parent for move in moves):
            with writing(folder):
                sync(folder)
    except BaseException:
        with interrupts.held():
            for move in reversed(moves):
                _undo(move)
        raise


def _undo(move: _Move) -> None:
    with suppress(OSError):  # the others can still be undone, and the first error is the one to report
        if move.source.exists():
            return
        if move.backup.exists():
            move.backup.replace(move.target)
        else:
            move.target.unlink()
