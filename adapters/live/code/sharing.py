"""Whether a change to one object would show through another."""

import gc
from argparse import Namespace
from collections import deque
from collections.abc import Callable
from types import FunctionType, ModuleType, SimpleNamespace

from ..kinds import Live

PREFIX = "_lifted"  # of the modules that hold the user's code
_CONTAINERS = (dict, list, set, deque, Namespace, SimpleNamespace)
_MOST_OBJECTS = 20_000


def reaches(changed: Live) -> Callable[[Live], bool]:
    """The test of an object for holding this one, or a part of it that can change."""
    if isinstance(changed, int | float | str | bytes | ModuleType | None):
        return lambda value: False
    parts = {id(x) for x in _within(changed, through_code=False) if _can_change(x)} | {id(changed)}
    return lambda value: any(id(x) in parts for x in _within(value, through_code=True))


def _can_change(value: Live) -> bool:
    return isinstance(value, _CONTAINERS) or _is_users(type(value))


def _is_users(code: Live) -> bool:
    return str(getattr(code, "__module__", "")).startswith(PREFIX)


def _within(start: Live, *, through_code: bool) -> list[Live]:
    """The user's classes hold their bases and attributes, and their functions hold their defaults."""
    found = {id(start): start}
    pending = [start]
    while pending and len(found) < _MOST_OBJECTS:
        value = pending.pop()
        if not isinstance(value, type | FunctionType):
            parts = gc.get_referents(value) if _can_change(value) or isinstance(value, tuple) else []
        elif not (through_code and _is_users(value)):
            parts = []
        elif isinstance(value, type):
            parts = [*value.__bases__, *vars(value).values()]
        else:
            parts = [value.__defaults__, value.__kwdefaults__]
        new = {id(x): x for x in parts if id(x) not in found and (through_code or not isinstance(x, type))}
        found |= new
        pending += new.values()
    return list(found.values())
