"""The settings that a model was made with, to be held against those that a checkpoint saved."""

import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import CodeType, FrameType

from ...decisions import Choose, assume
from ...ir import activations
from ...weights.hyperparameters import CONFIG, Setting, is_same, may_matter
from ..kinds import Live, is_a

# Each name in lower case, with every value that the model has under it.
Settings = dict[str, list[Setting]]

_FRAMEWORKS = ("torch", "flax", "equinox", "keras", "jax", "builtins", "typing", "abc")
_FLAGS = ("--model", "FILE.py:EXPRESSION")
_MOST_OBJECTS = 20_000


@contextmanager
def watching(arguments: list[dict[str, Live]]) -> Iterator[None]:
    """Collect the arguments, defaults too, of each call of a constructor of the user's inside."""

    def note(frame: FrameType, event: str, _: object) -> None:
        is_constructor = event == "call" and frame.f_code.co_name == "__init__"
        if is_constructor and _is_users(frame.f_globals.get("__name__", "")):
            arguments.append(dict(frame.f_locals))

    before = sys.getprofile()
    sys.setprofile(note)
    try:
        yield
    finally:
        sys.setprofile(before)


def of_model(thing: Live, arguments: Sequence[dict[str, Live]]) -> Settings:
    """What its constructors were given, its attributes, and the globals that its methods read."""
    parts = _parts(thing)
    functions = [thing] if inspect.isfunction(thing) else []
    for kind in {
        base for part in parts.values() for base in type(part).__mro__ if _is_users(base.__module__)
    }:
        functions += [inspect.unwrap(x) for x in vars(kind).values() if inspect.isfunction(x)]
    read = {name for function in functions for name in _names(function.__code__)}
    tables = [table for table in arguments if id(next(iter(table.values()), None)) in parts]
    tables += [getattr(part, "__dict__", {}) for part in parts.values() if _is_users(type(part).__module__)]
    for function in functions:
        tables.append({name: function.__globals__[name] for name in read & function.__globals__.keys()})
    found: Settings = {}
    for name, value in (pair for table in tables for pair in _plain_items(table, read)):
        values = found.setdefault(name.lower(), [])
        values += [] if value in values else [value]
    return found


def doubt_differences(choose: Choose, own: Settings, saved: Mapping[str, Setting], who: str) -> None:
    """A model that was made with another value than the checkpoint saved is probably not the trained one."""
    differences = []
    for name, values in own.items():
        stored = [x for x in _saved_as(name, saved).values() if any(_is_comparable(x, y) for y in values)]
        if stored and may_matter(name, stored[0]) and not any(is_same(x, y) for x in stored for y in values):
            differences.append(
                f"{name} is {stored[0]!r:.40} in the checkpoint and {values[0]!r:.40} in {who}"
            )
    if differences:
        what, remedy = "that the saved settings do not matter", "Make the model with the saved values."
        assume(choose, "hyperparameters", what, "; ".join(differences), remedy, flags=_FLAGS)


def listed(own: Settings, saved: Mapping[str, Setting]) -> dict[str, Setting]:
    """What a later checkpoint must agree with: the values that this one saved, and else the model's own."""
    found: dict[str, Setting] = {}
    for name, values in own.items():
        if stored := _saved_as(name, saved):
            found |= stored
        elif len(values) == 1 and _may_be_shown(values[0]):
            found[name] = values[0]
    return found


def _may_be_shown(value: Setting) -> bool:
    """Any text but an activation's name may be a path or a token."""
    items = value if isinstance(value, list) else [value]
    return value is not None and all(not isinstance(x, str) or activations.lookup(x) for x in items)


def _saved_as(name: str, saved: Mapping[str, Setting]) -> dict[str, Setting]:
    if name in saved:
        return {name: saved[name]}
    return {path: x for path, x in saved.items() if path.endswith(f"/{name}") and not path.startswith(CONFIG)}


def _is_comparable(first: Setting, second: Setting) -> bool:
    """A number may be saved for what the model holds as a list, or a name for what it holds as a flag."""
    if isinstance(first, int | float) and isinstance(second, int | float):
        return True
    return type(first) is type(second)


def _is_users(module: str) -> bool:
    return module.partition(".")[0] not in (*_FRAMEWORKS, *sys.stdlib_module_names) or module == "__main__"


def _is_module(thing: Live) -> bool:
    return any(is_a(thing, package, "Module") for package in ("torch", "flax", "equinox")) or is_a(
        thing, "keras", "Layer"
    )


def _parts(thing: Live) -> dict[int, Live]:
    """The model and the modules inside it, by their ids."""
    found, pending = {}, [thing]
    for _ in range(_MOST_OBJECTS):
        if not pending:
            break
        current = pending.pop()
        if isinstance(current, dict | list | tuple):
            pending += current.values() if isinstance(current, dict) else current[:_MOST_OBJECTS]
        elif _is_module(current) and id(current) not in found:
            found[id(current)] = current
            held = vars(current)
            pending += held["_modules"].values() if is_a(current, "torch", "Module") else held.values()
    return found


def _names(code: CodeType) -> Iterator[str]:
    """The attributes, globals and keys that a function may read."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
        elif isinstance(constant, str):
            yield constant


def _plain_items(table: Mapping[str, Live], read: set[str]) -> Iterator[tuple[str, Setting]]:
    """Of a dict, a Namespace or a config object among the values, the entries that the code names."""
    for name, value in table.items():
        if not isinstance(name, str) or name.startswith("_") or name == "training":
            continue
        if _is_plain(value):
            yield name, list(value) if isinstance(value, tuple) else value
        elif not (callable(value) or inspect.ismodule(value)):
            entries = value if isinstance(value, dict) else getattr(value, "__dict__", {})
            yield from _plain_items({k: x for k, x in entries.items() if k in read and _is_plain(x)}, read)


def _is_plain(value: Live) -> bool:
    items = value if type(value) in (list, tuple) and len(value) <= 64 else [value]
    return all(type(item) in (bool, int, float, str) for item in items) or value is None
