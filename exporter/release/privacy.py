"""What is published names files, and not the folders that they lie in."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from ..adapters import printing

# Where an absolute path or a bucket's URL begins, and the folders after that.
_ROOT = re.compile(r"(?<![\w./\\~:>)\]-])(?:(?:s3|gs|az|file)://+|[A-Za-z]:[\\/]|\\\\|/+)(?=[\w.~$@-])")
_FOLDERS = re.compile(r"(?:[^\s/\\'\"]+[/\\]+)*")


def without_folders(text: str, known: Iterable[Path] = ()) -> str:
    """A message with base names in place of absolute paths.

    A space ends a path, unless it is in a folder that exists or is among the `known`.
    """
    folders = {printing.printable(f"{folder}{os.sep}") for folder in known if folder != folder.parent}
    kept, done = [], 0
    while root := _ROOT.search(text, done):
        rest = text[root.start() :]
        ends = [len(folder) for folder in folders if rest.startswith(folder)]
        ends += [slash.end() for slash in re.finditer(r"[/\\]", rest) if os.path.isdir(rest[: slash.end()])]  # noqa: PTH112
        kept.append(text[done : root.start()])
        more = _FOLDERS.match(text, root.start() + max([len(root[0]), *ends]))
        done = more.end() if more else root.end()
    return "".join([*kept, text[done:]])
