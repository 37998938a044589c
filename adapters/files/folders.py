"""Listing a user's folder: without what the operating system left there, and only once in a batch."""

import functools
import os
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, TypeVarTuple

from .. import limits

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")
Memory: TypeAlias = dict[Hashable, Any]

_CLUTTER = {".ds_store", "thumbs.db", "desktop.ini", "icon\r", ".localized"}
_CLUTTER_FOLDER = "__MACOSX"
_MEMORY: ContextVar[Memory | None] = ContextVar("memory", default=None)


def is_clutter(name: str) -> bool:
    """Whether macOS or Windows made this file by itself. The name may have folders in it, as in a zip."""
    parts = name.split("/")
    last = parts[-1].lower()
    is_companion = last.startswith("._") or last.endswith(":zone.identifier")
    return is_companion or last in _CLUTTER or _CLUTTER_FOLDER in parts


def entries(folder: Path) -> list[Path]:
    """What is directly in a folder, in a fixed order."""
    return sorted(path for path in folder.iterdir() if not is_clutter(path.name))


def matching(folder: Path, pattern: str) -> list[Path]:
    """What fits a glob pattern, in a fixed order."""
    return sorted(x for x in folder.glob(pattern) if not is_clutter(x.relative_to(folder).as_posix()))


def below(folder: Path) -> list[Path]:
    """The files and links below a folder, in a fixed order. Links to folders are not entered."""
    found: list[Path] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != _CLUTTER_FOLDER]
        found += [Path(parent, name) for name in names if not is_clutter(name)]
        found += [Path(parent, name) for name in folders if Path(parent, name).is_symlink()]
        limits.ENTRIES.check(len(found), f"the folder {folder.name}")
    return sorted(found)


def once_in_a_batch(look: Callable[[*Arguments], Result]) -> Callable[[*Arguments], Result]:
    """For a look at the folders round a checkpoint, which each step of a run would repeat.

    The steps share the result, and must not change it.
    """

    @functools.wraps(look)
    def remembered(*arguments: *Arguments) -> Result:
        if (memory := _MEMORY.get()) is None:
            return look(*arguments)
        if (look, arguments) not in memory:
            memory[look, arguments] = look(*arguments)
        result: Result = memory[look, arguments]
        return result

    return remembered


@contextmanager
def remembering(memory: Memory) -> Iterator[None]:
    """Round the work for one step of a batch, with the memory that its steps share."""
    token = _MEMORY.set(memory)
    try:
        yield
    finally:
        _MEMORY.reset(token)
