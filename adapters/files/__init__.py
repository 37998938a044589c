"""The record of every file that an export reads, so that each can be hashed and none changes unseen."""

import os
import re
import stat
from pathlib import Path
from typing import Literal, TypeAlias

from msgspec import Struct, field

from ..errors import RefusedError
from .folders import below

Role: TypeAlias = Literal[
    "checkpoint", "config", "normalizer", "spec", "samples", "model", "environment", "metadata", "calibration"
]


class File(Struct, frozen=True):
    """A file as it was when first opened. `name` is relative to the checkpoint, or a base name."""

    path: Path
    name: str
    role: Role
    size: int
    stamp: tuple[int, ...]


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


class Files(Struct):
    """The files read so far. `folder` is one that was taken whole, with its name within the checkpoint."""

    seen: dict[tuple[Path, Role], File] = field(default_factory=dict)
    folder: tuple[Path, str] | None = None

    def add(self, path: Path, role: Role, name: str | None = None) -> File:
        """Record a file before it is read."""
        if (path, role) not in self.seen:
            try:
                status = path.stat()
            except OSError as error:
                problem = "does not exist" if isinstance(error, FileNotFoundError) else "cannot be read"
                raise RefusedError(
                    f"the {role} {path} {problem} ({error.strerror}). Check the path."
                ) from error
            if not stat.S_ISREG(status.st_mode):
                raise RefusedError(f"the {role} {path} is not a regular file. Give the path of a file.")
            self.seen[path, role] = File(path, name or path.name, role, status.st_size, _stamp(status))
        return self.seen[path, role]

    def add_folder(self, folder: Path, root: Path) -> int:
        """Record everything below a folder of the checkpoint `root`, and give its size in bytes."""
        self.folder = (folder, folder.relative_to(root).as_posix())
        return sum(self.add_inside(path, root).size for path in below(folder))

    def add_inside(self, path: Path, root: Path) -> File:
        """Record a file of a folder checkpoint, which must not lead out of it."""
        name = path.relative_to(root).as_posix()
        if not (stays_inside(path, root) or _is_in_hub_cache(path, root)):
            raise RefusedError(
                f"'{name}' in {root.name} is a link that leads outside the checkpoint, and is not followed. "
                "If you trust it, copy the checkpoint with its links resolved (cp -rL)."
            )
        return self.add(path, "checkpoint", name)

    def check_unchanged(self) -> None:
        for file in self.seen.values():
            try:
                is_same = _stamp(file.path.stat()) == file.stamp
            except OSError:
                is_same = False
            if not is_same:
                raise RefusedError(
                    f"{file.name} changed while it was being read. Wait until it is saved, or export a copy."
                )


def is_safe_name(name: str) -> bool:
    """Whether a name from a file stays inside the folder that it is joined to, on any system."""
    parts = re.split(r"[/\\]", name)
    return parts[0] != "" and ".." not in parts and "\0" not in name and not re.match(r"[A-Za-z]:", name)


def stays_inside(path: Path, folder: Path) -> bool:
    """Whether a path is still below the folder once its links are followed."""
    return Path(os.path.realpath(path)).is_relative_to(folder.resolve())


def _is_in_hub_cache(path: Path, folder: Path) -> bool:
    """Hugging Face downloads a model to snapshots/REVISION, as links to the files in blobs/."""
    snapshots = (each for each in folder.resolve().parents if each.name == "snapshots")
    return any(Path(os.path.realpath(path)).parent == each.parent / "blobs" for each in snapshots)
