"""Files are made in a hidden folder beside their place, synced, and then renamed into it under a lock."""

import errno
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from msgspec import Struct

from ..adapters import errors, files
from ..options import Options
from ..system import interrupts
from ..system.hashing import Digest
from . import checksums, manifest, modes, ownership, side_files, suffixes
from .locks import locked, remove_if_abandoned

_PREFIX = ".ckpt2onnx-"
# On Windows a file takes the permissions of the folder that it was made in, and keeps them through a rename.
_STAGE_MODE = 0o777 if sys.platform == "win32" else 0o700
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
    force: bool
    inputs: Sequence[Path]


class _Move(Struct, frozen=True):
    """If `is_removal`, no file is at `source`, and the target is only removed."""

    source: Path
    target: Path
    is_removal: bool = False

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


def check_targets(model: Path, read: files.Files, options: Options) -> None:
    """Refuse, before the long work, to replace anything that was read or a .json that is not ours."""
    check_is_utf8(model)
    described = model.with_suffix(".json")
    asked = {
        model.with_suffix(suffixes.VECTORS): options.test_vectors,
        model.with_suffix(suffixes.PROVENANCE): options.provenance,
        model.with_suffix(suffixes.SIGNATURE): options.sign,
        model.with_name(checksums.NAME): options.checksums,
    }
    with writing(model):
        for target in (model, described, *filter(asked.get, asked)):
            check_replaceable(target, read, options.paths().values())
        ownership.refuse_unless_ours(described, manifest.is_unedited(described), options.force)


def check_is_utf8(model: Path) -> None:
    try:
        str(model).encode()
    except UnicodeEncodeError as error:
        raise errors.RefusedError(
            f"the path {model} is not valid UTF-8, so onnxruntime cannot open it. Use another name."
        ) from error


def check_replaceable(target: Path, read: files.Files, also_read: Iterable[Path] = ()) -> None:
    """What not even --force may replace."""
    if read.folder and Path(os.path.realpath(target)).is_relative_to(read.folder[0].resolve()):
        raise errors.RefusedError(
            f"{target} is inside the checkpoint, which would change its hash. Write it elsewhere."
        )
    if target.exists() and not target.is_file():
        raise errors.RefusedError(f"{target} is a folder or a device, not a file. Choose another output.")
    if _is_among(target, [*(file.path for file in read.seen.values()), *also_read]):
        raise errors.RefusedError(f"writing {target} would overwrite an input. Choose another output.")


def _is_among(path: Path, others: Iterable[Path]) -> bool:
    for other in others:
        with suppress(OSError):  # one of them is missing, or lies in a closed folder
            if path.samefile(other):
                return True
    return False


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
                    stage = folder / f"{_PREFIX}{os.urandom(6).hex()}.tmp"
                    stage.mkdir(_STAGE_MODE)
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
        remove_if_abandoned(stage)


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
        put(stage, target, content)


def put(stage: Path, target: Path, content: bytes, like: Sequence[Path] = ()) -> None:
    """Write one file by way of a staging folder. If it is new, it is no more public than those in `like`."""
    new = stage / target.name
    new.write_bytes(content)
    sync(new)
    modes.inherit(new, target, like)
    new.replace(target)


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
                survey.check_overwrites(export.force)
                unwanted = [x for x in survey.stale() if not _is_among(survey.folder / x, export.inputs)]
                warnings.append(list(survey.warnings(unwanted, export.has_checksums)))
                moves += _moves(export, unwanted, survey.weights())
                stale += [path for path in survey.weights() if path.name in unwanted]
        interrupts.check()
        _replace_all(moves)
        with interrupts.held():
            for path in stale:
                with suppress(OSError):  # Windows keeps a file that a runtime has mapped
                    path.unlink()
    return warnings


def _moves(export: Staged, removed: Sequence[str], weights: Sequence[Path]) -> list[_Move]:
    """The renames that publish an export. What they would replace is backed up.

    `weights` are the files of the earlier model, which stay until all the renames are done.
    """
    folder, names = export.model.parent, [file.name for file in export.written]
    if export.has_checksums:
        gone = [name for name in checksums.missing(folder) if ownership.is_side_name(export.model, name)]
        content = checksums.renewed(folder, export.written, [*removed, *gone], export.force)
        (export.stage / checksums.NAME).write_bytes(content)
        sync(export.stage / checksums.NAME)
        names.append(checksums.NAME)
    moves = [_Move(export.stage / name, folder / name) for name in names]
    for move in moves:
        modes.inherit(move.source, move.target, weights)
    # Stale files go before the earlier manifest does, since it is what proves them ours.
    last = len(export.written) - 1
    moves[last:last] = [
        _Move(export.stage / x, folder / x, True) for x in removed if folder / x not in weights
    ]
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
                if move.is_removal:
                    move.target.unlink()
                else:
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
