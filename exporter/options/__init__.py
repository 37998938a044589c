"""The options of an export: `declarations` lists them, and `parsing` checks a call against that list."""

from .declarations import DECLARED, REQUIRABLE, BatchModel, Group, Options, PathLike, Topic, flag
from .parsing import parse
from .values import as_path

__all__ = [
    "DECLARED",
    "REQUIRABLE",
    "BatchModel",
    "Group",
    "Options",
    "PathLike",
    "Topic",
    "as_path",
    "flag",
    "parse",
]
