"""Python's own operations, which TorchScript's code applies to sizes, settings and lists."""

import math
import operator
from collections.abc import Callable

from ....containers.checkpoint import Data


def _numbers_only(function: Callable[..., Data]) -> Callable[..., Data]:
    def guarded(*operands: Data) -> Data:
        if not all(isinstance(x, int | float) and abs(x) < 1e30 for x in operands):
            raise ValueError("arithmetic on something that is no ordinary number")
        return function(*operands)

    return guarded


def _flat(function: Callable[..., Data]) -> Callable[..., Data]:
    """Comparing nested lists that share their parts can be made to take for ever."""

    def guarded(*operands: Data) -> Data:
        if any(
            isinstance(item, list | tuple | dict)
            for x in operands
            if isinstance(x, list | tuple)
            for item in x
        ):
            raise ValueError("a comparison of nested lists")
        return function(*operands)

    return guarded


def _add(a: Data, b: Data) -> Data:
    """Lists are joined too, as in `x.shape[:-1] + (heads, size)`."""
    if isinstance(a, list) and isinstance(b, list) and len(a) + len(b) <= 1024:
        return a + b
    return _numbers_only(operator.add)(a, b)


def _extend(items: list[Data], more: list[Data]) -> list[Data]:
    items[:] = _add(items, more)
    return items


# What changes a list or a dict in place, whatever it holds. `add_` is `+=`.
CHANGES: dict[str, Callable[..., Data]] = {
    "append": list.append,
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
OTHER_CHANGES = ("remove", "sort", "popitem", "mul_")

PYTHON: dict[str, Callable[..., Data]] = {
    **{name: _flat(getattr(operator, name)) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{name: _numbers_only(getattr(operator, name)) for name in ("sub", "mul", "neg", "floordiv")},
    "add": _add,
    "div": _numbers_only(operator.truediv),
    "remainder": _numbers_only(operator.mod),
    "sqrt": _numbers_only(lambda x: x**0.5),
    "__not__": operator.not_,
    "__and__": lambda a, b: a and b,
    "__or__": lambda a, b: a or b,
    "__contains__": _flat(operator.contains),
    "__getitem__": operator.getitem,
    "__range_length": lambda start, stop, step: len(range(start, stop, step)),
    "__derive_index": _numbers_only(lambda index, start, step: start + index * step),
    "len": len,
    "list": list,
    "slice": lambda items, start=None, stop=None, step=1: items[start:stop:step],
    "sum": lambda items: _numbers_only(lambda *numbers: sum(numbers))(*items),
    "min": min,
    "max": max,
    "bool": bool,
    "float": float,
    **dict.fromkeys(("int", "Int"), lambda x: int(x) if isinstance(x, float) else x),
    **dict.fromkeys(("NumToTensor", "TupleIndex"), lambda x, *index: x[index[0]] if index else x),
    "ScalarImplicit": lambda x: x,
    "pow": _numbers_only(math.pow),
    "floor": _numbers_only(math.floor),
    "ceil": _numbers_only(math.ceil),
    "log": _numbers_only(math.log),
    "any": any,
    "all": all,
    "dict": dict,
    "keys": lambda table: list(table.keys()),
    "values": lambda table: list(table.values()),
}
