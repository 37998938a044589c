"""Python's own operations, as TorchScript's code applies them to sizes, settings, texts and lists.

Where TorchScript differs from Python, these follow TorchScript. One that raises ValueError, TypeError or
an ArithmeticError is not modelled for those operands.
"""

import math
import operator
from collections.abc import Callable

from msgspec import Struct

from ....errors import RefusedError, ShapeError, UnsupportedError
from ....formats.containers.checkpoint import Data

_LONGEST = 1024
_INT64 = range(-(1 << 63), 1 << 63)
_MATH = (
    "acos", "asin", "atan", "atan2", "cos", "cosh", "erf", "exp", "expm1", "fabs", "fmod", "isfinite",
    "isinf", "isnan", "log", "log10", "log1p", "pow", "sin", "sinh", "sqrt", "tan", "tanh", "floor", "ceil",
)  # fmt: skip


class Device(Struct, frozen=True):
    """A `torch.device`, such as `cuda:0`."""

    name: str


class Template(str):
    """A text whose `{}` could not be filled as TorchScript fills them. It serves only as a message."""


def _numbers_only(function: Callable[..., Data]) -> Callable[..., Data]:
    def guarded(*operands: Data) -> Data:
        if not all(isinstance(x, int | float) for x in operands):
            raise TypeError("arithmetic on something that is no number")
        result = function(*operands)
        if isinstance(result, int) and int(result) not in _INT64:
            raise OverflowError("an integer of more than 64 bits")
        return result

    return guarded


def _flat(function: Callable[..., Data]) -> Callable[..., Data]:
    """For operations that look at a list's items. Nested lists that share their parts can take for ever."""

    def guarded(*operands: Data) -> Data:
        items = [item for x in operands for item in (x if isinstance(x, list | tuple) else [x])]
        if not all(isinstance(x, int | float | str | Device | None) for x in items):
            raise TypeError("a list of tensors or of lists")
        return function(*operands)

    return guarded


def _add(a: Data, b: Data) -> Data:
    """Lists and texts are joined too, as in `x.shape[:-1] + (heads, size)`."""
    if isinstance(a, list | str) and len(a) + len(b) <= _LONGEST:
        return a + b
    return _numbers_only(operator.add)(a, b)


def _mul(a: Data, b: Data) -> Data:
    items, count = (b, a) if isinstance(b, list) else (a, b)
    if isinstance(items, list) and len(items) * count <= _LONGEST:
        return items * count
    return _numbers_only(operator.mul)(a, b)


def _floordiv(a: float, b: float) -> float:
    """Of floats it is the floor of the rounded quotient: `1.0 // 0.1` is 10, and 9 in Python."""
    return a // b if isinstance(a, int) and isinstance(b, int) else float(math.floor(a / b))


def _remainder(a: float, b: float) -> float:
    return a % b if isinstance(a, int) and isinstance(b, int) else math.fmod(b + math.fmod(a, b), b)


def _shift(function: Callable[[int, int], int]) -> Callable[..., Data]:
    def shifted(a: int, count: int) -> int:
        if count > 63:
            raise OverflowError("a shift by more than 63 bits")
        return function(a, count)

    return _numbers_only(shifted)


def _extreme(function: Callable[..., Data]) -> Callable[..., Data]:
    """Beside a float, an integer becomes one."""

    def chosen(*operands: Data) -> Data:
        result = function(*operands)
        return float(result) if any(isinstance(x, float) for x in operands) else result

    return _flat(chosen)


def _int(x: Data) -> Data:
    return _numbers_only(int)(x) if isinstance(x, float | bool | str) else x


def _format(template: str, *values: Data) -> str:
    first, *rest = template.split("{}")
    if len(rest) != len(values) or not all(type(x) in (int, str) for x in values):
        return Template(template)
    text = first + "".join(f"{value}{part}" for value, part in zip(values, rest, strict=True))
    return text if len(text) <= _LONGEST else Template(template)


def _extend(items: list[Data], more: list[Data]) -> list[Data]:
    items[:] = _add(items, more)
    return items


def _append(items: list[Data], item: Data) -> list[Data]:
    items.append(item)
    return items


# What changes a list or a dict in place, whatever it holds. `add_` is `+=`.
CHANGES: dict[str, Callable[..., Data]] = {
    "append": _append,
    "extend": _extend,
    "add_": _extend,
    "insert": list.insert,
    "reverse": list.reverse,
    "update": dict.update,
    "setdefault": dict.setdefault,
    "pop": lambda items, *which: items.pop(*which),
    "clear": lambda items: items.clear(),
    "_set_item": operator.setitem,
}
OTHER_CHANGES = ("remove", "sort", "popitem", "mul_", "Delete")

# These only move a container's items, so those may be anything.
ON_CONTAINERS: dict[str, Callable[..., Data]] = {
    "__getitem__": operator.getitem,
    "TupleIndex": operator.getitem,
    "len": len,
    "list": list,
    "copy": lambda items: items.copy(),
    "slice": lambda items, start=None, stop=None, step=1: items[start:stop:step],
    "dict": dict,
    "get": dict.get,
    "keys": lambda table: list(table.keys()),
    "values": lambda table: list(table.values()),
    "items": lambda table: list(table.items()),
}

PYTHON: dict[str, Callable[..., Data]] = {
    **ON_CONTAINERS,
    **{name: _flat(getattr(operator, name)) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{name: _numbers_only(getattr(operator, name)) for name in ("sub", "neg", "abs")},
    **{name: _numbers_only(getattr(operator, name)) for name in ("__and__", "__or__", "__xor__")},
    **{name: _numbers_only(getattr(math, name)) for name in _MATH},
    "__lshift__": _shift(operator.lshift),
    "__rshift__": _shift(operator.rshift),
    "add": _add,
    "mul": _mul,
    "div": _numbers_only(operator.truediv),
    "floordiv": _numbers_only(_floordiv),
    "remainder": _numbers_only(_remainder),
    "round": _numbers_only(lambda x: float(round(x))),
    "__not__": _numbers_only(operator.not_),
    "__contains__": lambda items, item: _flat(operator.contains)(
        list(items) if isinstance(items, dict) else items, item
    ),
    "__range_length": lambda start, stop, step: len(range(start, stop, step)),
    "__derive_index": _numbers_only(lambda index, start, step: start + index * step),
    "sum": lambda items: _numbers_only(lambda *numbers: sum(numbers))(*items),
    "min": _extreme(min),
    "max": _extreme(max),
    "any": _flat(any),
    "all": _flat(all),
    "bool": _numbers_only(bool),
    "float": float,
    **dict.fromkeys(("int", "Int"), _int),
    "ScalarImplicit": lambda x: x,
    "format": _format,
    "find": str.find,  # `in` is written so
    "device": Device,
    "type": lambda device: device.name.partition(":")[0],
}


def on_container(name: str, arguments: list[Data]) -> Data:
    if errors := [x for x in arguments[1:2] if isinstance(x, RefusedError)]:
        return errors[0]
    if any(isinstance(x, Template) for x in arguments):
        return UnsupportedError("a text that is formatted from more than integers and texts")
    try:
        return ON_CONTAINERS[name](*arguments)
    except LookupError as error:
        raise ShapeError(f"it takes an item that its {type(arguments[0]).__name__} does not have") from error
    except (TypeError, AttributeError):
        return UnsupportedError(f"Python's `{name.strip('_')}` on these values")


def apply(name: str, arguments: list[Data], keywords: dict[str, Data]) -> Data:
    """What is not known exactly gives an error as its result, which is raised where that is used."""
    items = [item for x in arguments for item in (x if isinstance(x, list | tuple) else [x])]
    if name not in ("add", "mul") or not any(isinstance(x, list) for x in arguments):
        if errors := [x for x in items if isinstance(x, RefusedError)]:
            return errors[0]
        if any(isinstance(x, Template) for x in items):
            return UnsupportedError("a text that is formatted from more than integers and texts")
    try:
        return PYTHON[name](*arguments, **keywords)
    except (ValueError, TypeError, ArithmeticError, LookupError, AttributeError) as error:
        return UnsupportedError(f"Python's `{name.strip('_')}` on these values ({error})")
