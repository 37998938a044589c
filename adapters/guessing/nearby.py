"""The Python files and notebooks round a checkpoint. They are parsed, and never run."""

import ast
import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from msgspec import Struct

from ..files.folders import is_clutter, once_in_a_batch
from ..lifting import files

# These bounds keep the search under 0.3 s. The nearest files come first, so it is far ones that are missed.
_MOST_ENTRIES = 20_000
_MOST_FILES = 2_000
_MOST_READ_BYTES = 32 << 20
_INSTALLED = {"site-packages", "dist-packages", "node_modules", "__pycache__"}
_SIGNS_OF_AN_ENVIRONMENT = {"pyvenv.cfg", "conda-meta"}


class Source(Struct, frozen=True, eq=False):
    """A file of code. `name` leads to it from the checkpoint's folder, in `distance` steps."""

    path: Path
    name: str
    distance: int
    tree: ast.Module


class Nearby:
    """The files round a checkpoint. Each is read once, however many searches look at it."""

    def __init__(self, checkpoint: Path, *, is_alone: bool = False) -> None:
        """With `is_alone`, the path is that of a file of code, and no other is looked at."""
        self.folder = Path(os.path.abspath(checkpoint)).parent
        self._contents: list[tuple[Path, int, bytes]] = []
        room = _MOST_READ_BYTES
        for path, distance in [(checkpoint, 0)] if is_alone else _nearest_files(self.folder):
            with suppress(OSError):  # what cannot be read says nothing of the model
                if (size := path.stat().st_size) <= room:
                    room -= size
                    self._contents.append((path, distance, path.read_bytes()))

    def contents(self) -> Iterator[bytes]:
        return (content for _, _, content in self._contents)

    def sources(self, wanted: Sequence[Sequence[str]], room: int) -> Iterator[Source]:
        """The files that hold all the words of one of the `wanted` lists, the nearest first.

        `room` is the most bytes of code to parse.
        """
        for path, distance, content in self._contents:
            if not any(all(word.encode() in content for word in words) for words in wanted):
                continue
            try:
                pieces = _pieces(path, content)
            except (ValueError, RecursionError):
                continue
            if (size := sum(map(len, pieces))) <= room:
                room -= size
                tree = ast.Module([statement for piece in pieces for statement in _parsed(piece)], [])
                yield Source(path, Path(os.path.relpath(path, self.folder)).as_posix(), distance, tree)


def _pieces(path: Path, content: bytes) -> list[str]:
    if path.suffix == ".ipynb":
        return list(map(files.without_ipython, files.cells(content).values()))
    return [content.decode("utf-8-sig", "replace")]


def _parsed(code: str, is_whole: bool = True) -> list[ast.stmt]:
    """Of a file that is not Python 3 throughout, the definitions that are."""
    try:
        return files.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        blocks = re.split(r"^(?=[A-Za-z_@])", code, flags=re.MULTILINE) if is_whole else []
        return [statement for block in blocks for statement in _parsed(block, is_whole=False)]


@once_in_a_batch
def _nearest_files(folder: Path) -> list[tuple[Path, int]]:
    return list(islice(_files(folder), _MOST_FILES))


def _files(folder: Path) -> Iterator[tuple[Path, int]]:
    """The files of the folder's git work tree. Without one, those below the folder and in its parent."""
    root = next((each for each in (folder, *folder.parents) if os.path.lexists(each / ".git")), None)
    queue, seen, entries = deque([(folder, 0)]), {folder}, 0
    while queue and entries < _MOST_ENTRIES:
        current, distance = queue.popleft()
        names, folders = _listing(current)
        entries += len(names)
        neighbours = []
        if current == folder or not _SIGNS_OF_AN_ENVIRONMENT.intersection(names):
            code = [current / name for name in sorted(names) if name.endswith(files.SUFFIXES)]
            yield from ((path, distance) for path in code if os.path.isfile(path))  # noqa: PTH113
            if root or current != folder.parent:
                neighbours = [current / x for x in sorted(folders) if x[0] != "." and x not in _INSTALLED]
        if current != (root or folder.parent):
            neighbours.insert(0, current.parent)
        queue.extend((each, distance + 1) for each in neighbours if each not in seen)
        seen.update(neighbours)


def _listing(folder: Path) -> tuple[list[str], list[str]]:
    """The names in a folder, and those of them that are folders. Links to folders are not entered."""
    try:
        with os.scandir(folder) as found:
            entries = [entry for entry in found if not is_clutter(entry.name)]
        return [x.name for x in entries], [x.name for x in entries if x.is_dir(follow_symlinks=False)]
    except OSError:
        return [], []
