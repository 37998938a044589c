"""Files are made in a hidden folder beside their place, synced, and then renamed into it under a lock."""

import errno
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..adapters import errors, files
from ..hashing import Digest
from . import manifest
from .locks import locked

SUMS = "SHA256SUMS"
_PREFIX = ".ckpt2onnx-"
_REMEDIES = {
    errno.ENOSPC: "Free some space",
    errno.EDQUOT: "Free some space",
    errno.EFBIG: "Raise the limit on file size",
}


def vectors_path(model: Path) -> Path:
    return model.with_suffix(".vectors.npz")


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
    """Refuse to replace anything that was read, or a .json that is not ours."""
    record = model.with_suffix(".json")
    with writing(model):
        for target in (model, record, vectors_path(model)):
            check_replaceable(target, read)
        if record.exists() and not manifest.format_of(record).startswith("ckpt2onnx-manifest"):
            raise errors.RefusedError(
                f"the manifest would overwrite {record}, which is not a ckpt2onnx manifest. "
                "Give --output another name, or move that file."
            )


def check_replaceable(target: Path, read: files.Files) -> None:
    if read.folder and target.resolve().is_relative_to(read.folder[0].resolve()):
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
    with writing(target), ExitStack() as cleanup:
        for missing in reversed([path for path in (folder, *folder.parents) if not path.exists()]):
            cleanup.callback(_remove_if_empty, missing)
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder):
            _sweep(folder)
            stage = Path(tempfile.mkdtemp(".tmp", _PREFIX, folder))
            cleanup.callback(shutil.rmtree, stage, ignore_errors=True)
            cleanup.enter_context(locked(stage))  # tells other exports that this one is alive
        yield stage


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _sweep(folder: Path) -> None:
    """Remove what killed exports left."""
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


def commit(stage: Path, model: Path, written: Sequence[Digest], checksums: bool) -> None:
    """Move the files into place in the order given: data, then the model, then the manifest."""
    folder, names = model.parent, [file.name for file in written]
    with writing(model):
        for name in names:
            sync(stage / name)
        with locked(folder):
            stale = _stale_files(model, names)
            if checksums:
                (stage / SUMS).write_bytes(_sums(folder / SUMS, written, stale))
                sync(stage / SUMS)
            _replace_all(stage, folder, [*names, *[SUMS] * checksums])
            for name in stale:
                with suppress(OSError):  # Windows keeps a file that a runtime has mapped
                    (folder / name).unlink()


def write_one(target: Path, content: bytes) -> None:
    with staging(target) as stage:
        (stage / target.name).write_bytes(content)
        sync(stage / target.name)
        (stage / target.name).replace(target)


def _replace_all(stage: Path, folder: Path, names: Sequence[str]) -> None:
    """If anything interrupts the renames, those already made are undone."""
    (stage / "old").mkdir()
    replaced = [name for name in names if (folder / name).exists()]
    for name in (name for name in replaced if not name.endswith(".data")):  # equal names mean equal data
        try:
            os.link(folder / name, stage / "old" / name)
        except OSError:
            shutil.copy2(folder / name, stage / "old" / name)
    try:
        for name in names:
            (stage / name).replace(folder / name)
        sync(folder)
    except BaseException:
        for name in (name for name in reversed(names) if not (stage / name).exists()):
            if name not in replaced:
                (folder / name).unlink()
            elif (stage / "old" / name).exists():
                (stage / "old" / name).replace(folder / name)
        raise


def _stale_files(model: Path, names: Sequence[str]) -> list[str]:
    """Side files of earlier exports to this name. Data that another model still points to is kept."""
    pattern = re.compile(rf"{re.escape(model.stem)}\.[0-9a-f]{{12}}\.data")
    present = sorted(path.name for path in model.parent.iterdir())
    stale = [name for name in present if pattern.fullmatch(name) and name not in names]
    for other in (
        model.parent / name for name in present if stale and name.endswith(".onnx") and name != model.name
    ):
        if other.is_file() and other.stat().st_size < 64 << 20:
            content = other.read_bytes()
            stale = [name for name in stale if name.encode() not in content]
    if vectors_path(model).name in present and vectors_path(model).name not in names:
        with suppress(errors.RefusedError):
            listed = manifest.read(model.with_suffix(".json")).files
            stale += [file.name for file in listed if file.name == vectors_path(model).name]
    return stale


def _sums(path: Path, written: Sequence[Digest], stale: Sequence[str]) -> bytes:
    """The folder's list, with our lines renewed and those of other models kept."""
    lines = path.read_bytes().decode(errors="surrogateescape").splitlines() if path.exists() else []
    by_name = {}
    for number, line in enumerate(lines, 1):
        if match := re.fullmatch(r"\\?[0-9a-fA-F]{64} [ *](.+)", line):
            by_name[match[1]] = f"{line}\n"
        elif line.strip() and not line.startswith("#"):
            raise errors.RefusedError(
                f"line {number} of {path} is not a sha256sum line. Correct it or move the file."
            )
    for file in (*(Digest(name, 0, "") for name in stale), *written):
        by_name[file.line.partition("  ")[2][:-1]] = file.line if file.sha256 else ""
    return "".join(by_name[name] for name in sorted(by_name)).encode(errors="surrogateescape")
