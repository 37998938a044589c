"""Patterns such as runs/*/model.pt, which cmd and PowerShell hand over as they were typed."""

import glob
import os
from pathlib import Path

from ..adapters import errors
from ..adapters.files import folders
from . import urls


def expanded(text: str) -> list[str]:
    """The paths that a pattern fits. A path that exists is no pattern, and neither is one that fits none."""
    if urls.parse(text) or os.path.lexists(text) or "\0" in text:
        return [text]
    found = glob.glob(text, recursive=True)  # noqa: PTH207 (Path.glob takes no absolute pattern)
    return sorted(path for path in found if not folders.is_clutter(Path(path).as_posix())) or [text]


def only(text: str) -> str:
    """The one path that a pattern fits."""
    first, *others = expanded(text)
    if others:
        raise errors.RefusedError(f"{text} fits {errors.listing([first, *others], 3)}. Name one of them.")
    return first
