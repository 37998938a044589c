"""The settings of a model: its constructors' arguments, its attributes, and the globals that it reads."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from types import CodeType, FrameType, FunctionType

from ...formats.weights.hyperparameters import Setting
from ...guessing.syntax import is_activation
from ..blame import attributed
from ..kinds import Live, file_of, is_a

_FRAMEWORKS = ("torch", "flax", "equinox", "keras", "jax", "jaxlib", "numpy", "exporter")
_MOST_OBJECTS = 20_000
_MOST_DEPTH = 3  # of a config within a config
_MOST_ITEMS = 64


class Settings:
    """Notes each setting while a model is made, and gives it the value in `changes` if it has one there.

    Names are in lower case. `values` has all that the model has under each name. `own` are the names in
    the user's files, as against an installed package's, and `activations` those that hold a function or a
    class. `words` are the short texts in the user's code, which a setting may be compared with. `undo`
    takes the changes back.
    """

    def __init__(self, changes: Mapping[str, Setting] | None = None) -> None:
        self.changes = changes or {}
        self.undo = ExitStack()
        self._import: FrameType | None = None
        self._seen: dict[int, Live] = {}
        self.values: dict[str, list[Setting]] = {}
        self.own: set[str] = set()
        self.activations: set[str] = set()
        self.words: set[str] = set()

    @contextmanager
    def watching_calls(self) -> Iterator[None]:
        """Go through the arguments, defaults too, of each constructor and each function of the user's."""
        before = sys.getprofile()
        sys.setprofile(self._on_call)
        try:
            yield
        finally:
            sys.setprofile(before)

    def change_globals(self, names: dict[str, Live]) -> None:
        """Before a model is made. Which of them it reads is known only afterwards."""
        if self.changes:
            self._visit_table(names, names.__setitem__, is_own=True)

    def visit_model(self, thing: Live, with_globals: bool = True) -> None:
        functions = [thing] if isinstance(thing, FunctionType) else []
        thing = thing.__self__ if inspect.ismethod(thing) else thing
        agent = [thing] if _may_be_a_config(thing) else []
        for part in (*agent, *_parts(list(vars(thing).values()) if agent else thing)):
            kinds = [kind for kind in type(part).__mro__ if _is_foreign(kind.__module__)]
            held = {name: x for kind in reversed(kinds) for name, x in vars(kind).items()}
            functions += [x for x in map(_unwrapped, held.values()) if x and _is_own(x.__module__)]
            if kinds:
                fixed = {name: x for name, x in held.items() if _as_setting(x) is not _NO_SETTING}
                for name in (fixed.keys() - vars(part).keys()) if self.changes else ():
                    self.undo.callback(part.__dict__.pop, name, None)  # a change hides the class's value
                table = fixed | vars(part) | vars(part).get("_modules", {})
                self._visit_table(table, partial(_assign, part), _is_own(kinds[0].__module__))
        if with_globals:
            for function in _reached(functions):
                self._visit_globals(function)

    def _visit_globals(self, function: FunctionType) -> None:
        self.words.update(x for x in _constants(function.__code__) if x.isidentifier())
        names = function.__globals__
        read = {name: names[name] for name in _names(function.__code__) if name in names}
        self._visit_table(read, names.__setitem__, is_own=True)

    def _on_call(self, frame: FrameType, event: str, _: object) -> None:
        if self._import or frame.f_code.co_name == "_find_and_load":  # what it makes is not the model's
            is_over = event == "return" and frame is self._import
            self._import = None if is_over else self._import or frame
            return
        if event != "call":
            return
        module, code = frame.f_globals.get("__name__", ""), frame.f_code
        if module.startswith("namedtuple_") and frame.f_back:  # generated code, which is its caller's
            module = frame.f_back.f_globals.get("__name__", "")
        if not _is_foreign(module):
            return
        if (is_own := _is_own(module)) or code.co_name == "__init__":
            given = frame.f_locals  # what a profiler writes to it, the function gets
            self._visit_arguments(code, given, is_own)

    @attributed()  # it runs within the model's call
    def _visit_arguments(self, code: CodeType, given: Live, is_own: bool) -> None:
        self._visit_table(dict(given), given.__setitem__, is_own)
        if is_own and (name := inspect.getargs(code).varkw):  # as in kwargs.get("scale", 1)
            absent = dict.fromkeys(word for word in _constants(code) if word not in given[name])
            self._visit_table(absent, given[name].__setitem__, is_own)

    def _visit_table(
        self, table: Mapping[Live, Live], assign: Callable[[str, Live], None], is_own: bool, depth: int = 0
    ) -> None:
        for name, value in list(table.items()):
            if not isinstance(name, str) or name.startswith("_") or name == "training":
                continue
            if (setting := _as_setting(value)) is not _NO_SETTING:
                self._note(name.lower(), setting, callable(value), is_own)
                if name.lower() in self.changes and not callable(value):
                    self.undo.callback(assign, name, value)
                    new = self.changes[name.lower()]
                    assign(name, tuple(new) if isinstance(value, tuple) and isinstance(new, list) else new)
            elif depth < _MOST_DEPTH and id(value) not in self._seen and len(self._seen) < _MOST_OBJECTS:
                self._seen[id(value)] = value
                if isinstance(value, dict):
                    self._visit_table(value, value.__setitem__, is_own, depth + 1)
                elif _may_be_a_config(value):
                    self._visit_table(vars(value), partial(_assign, value), is_own, depth + 1)

    def _note(self, name: str, value: Setting, is_code: bool, is_own: bool) -> None:
        if value not in self.values.setdefault(name, []):
            self.values[name].append(value)
        if is_own:
            self.own.add(name)
        if is_code:
            self.activations.add(name)


_NO_SETTING: Live = object()


def _as_setting(value: Live) -> Setting:
    """An activation counts as its name."""
    if type(value) in (list, tuple):
        is_plain = len(value) <= _MOST_ITEMS and all(type(x) in (bool, int, float, str) for x in value)
        return list(value) if is_plain else _NO_SETTING
    if value is None or type(value) in (bool, int, float, str):
        plain: Setting = value
        return plain
    name = getattr(value, "__name__", type(value).__name__) if callable(value) else ""
    return name if isinstance(name, str) and is_activation(name) else _NO_SETTING


def _assign(holder: Live, name: str, value: Live) -> None:
    with suppress(AttributeError):  # a frozen dataclass allows this way, and a property none
        object.__setattr__(holder, name, value)


def _is_foreign(module: str | None) -> bool:
    """Whether it is neither Python's, nor a framework's, nor ours."""
    top = (module or "builtins").partition(".")[0]
    return top == "__main__" or (top not in _FRAMEWORKS and top not in sys.stdlib_module_names)


def _is_own(module: str | None) -> bool:
    file = str(file_of(module))
    return _is_foreign(module) and "site-packages" not in file and "dist-packages" not in file


def _is_module(thing: Live) -> bool:
    is_layer = is_a(thing, "keras", "Layer")
    return is_layer or any(is_a(thing, package, "Module") for package in ("torch", "flax", "equinox"))


def _may_be_a_config(value: Live) -> bool:
    kind = type(value)
    is_plain = _is_foreign(kind.__module__) or kind.__name__.endswith("Namespace")
    return is_plain and hasattr(value, "__dict__") and not callable(value) and not _is_module(value)


def _parts(thing: Live) -> list[Live]:
    """The model and the modules inside it."""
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
    return list(found.values())


def _unwrapped(value: Live) -> FunctionType | None:
    function = inspect.unwrap(value) if isinstance(value, FunctionType) else None
    return function if isinstance(function, FunctionType) else None


def _reached(functions: list[FunctionType]) -> list[FunctionType]:
    """With the functions of the user's that these call."""
    found = list(dict.fromkeys(functions))
    for function in found:
        called = (_unwrapped(function.__globals__.get(name)) for name in set(_names(function.__code__)))
        found += [x for x in called if x and _is_own(x.__module__) and x not in found]
    return found


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _names(code: CodeType) -> Iterator[str]:
    return (name for each in _codes(code) for name in each.co_names)


def _constants(code: CodeType) -> Iterator[str]:
    return (x for each in _codes(code) for x in each.co_consts if isinstance(x, str))
