"""Python's arithmetic on sizes, as a program's nodes and its guards do it."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple, TypeAlias

from ....errors import OpenSizeError, UnsupportedError
from ....ir import Condition, Dim, Dtype, Size, Value, ops, shapes, sizes
from ....ir.formulas import arithmetic

_LARGEST = 1e30
_FINEST = 1 << 12  # a float with at most this denominator is multiplied without rounding


class Real(NamedTuple):
    """A float that is computed from open sizes. `ratio` is its numerator and denominator, if it is one."""

    as_value: Callable[[Dtype], Value]
    names: tuple[str, ...]
    ratio: tuple[Size, Size] | None


class Truth(NamedTuple):
    """A comparison of open sizes, with conditions that are enough for it to hold, and for it to fail."""

    holds: tuple[Condition, ...]
    fails: tuple[Condition, ...]

    def as_value(self) -> Value:
        if len(self.holds) != 1 or len(self.fails) != 1:
            raise UnsupportedError("a branch on several comparisons of dynamic sizes")
        (test,) = self.holds
        return arithmetic.compare(_COMPARISONS[test.relation], test.left, test.right)


Scalar: TypeAlias = bool | int | float | Dim | Real | Truth

_RELATIONS: Mapping[str, tuple[sizes.Relation, sizes.Relation]] = {
    "eq": ("==", "!="), "ne": ("!=", "=="), "lt": ("<", ">="), "le": ("<=", ">"), "gt": (">", "<="),
    "ge": (">=", "<"),
}  # fmt: skip
_COMPARISONS: Mapping[sizes.Relation, ops.Comparison] = {
    "==": "equal", "!=": "not_equal", "<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal",
}  # fmt: skip
_ON_NUMBERS: Mapping[str, Callable[..., Scalar]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "truediv", "mod", "neg")},
    **{name: getattr(operator, name) for name in (*_RELATIONS, "and_", "or_", "pos")},
    **{name: getattr(math, name) for name in ("trunc", "floor", "ceil", "sqrt")},
    "pow": lambda a, b: a**b if abs(b) < 64 else math.pow(a, b),
    "float": float,
    "int": int,
    "max": max,
    "min": min,
    "not": operator.not_,
    "ite": lambda test, a, b: a if test else b,
}
_ON_VALUES: Mapping[str, Callable[..., Value]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "neg")},
    "float": lambda x: x,
    "pow": arithmetic.power,
    "sqrt": arithmetic.sqrt,
    "max": arithmetic.maximum,
    "min": arithmetic.minimum,
}


def compute(function: str, operands: Sequence[Scalar]) -> Scalar:
    """`function` is named as in `operator` or `math`, or as torch's `sym_` functions are."""
    name = function.lstrip("_").removeprefix("sym_")
    is_scalar = all(
        isinstance(x, Dim | Real | Truth) or (isinstance(x, int | float) and abs(x) < _LARGEST)
        for x in operands
    )
    if name not in _ON_NUMBERS or not is_scalar:
        raise UnsupportedError(f"`{function}` on sizes")
    if all(isinstance(x, int | float) for x in operands):
        return _ON_NUMBERS[name](*operands)
    if name in ("and_", "or_", "not") and all(isinstance(x, bool | Truth) for x in operands):
        return _logic(name, *map(truth, operands))
    whole = [x for x in operands if isinstance(x, int | Dim)]
    if len(whole) == len(operands) and (size := _of_sizes(name, whole)) is not None:
        return size
    return _of_reals(name, [_real(x) for x in operands])


def _of_sizes(name: str, operands: Sequence[Size]) -> Scalar | None:
    match name, operands:
        case "add" | "sub" | "mul" | "floordiv" | "neg", _:
            return _ON_NUMBERS[name](*operands)
        case "mod", [a, b]:
            shared = _shared_factor(a, b)
            return a // shared % (b // shared) * shared
        case "max" | "min", [a, b]:
            return sizes.maximum(a, b) if name == "max" else sizes.minimum(a, b)
        case "pow", [a, int(times)] if 0 <= times <= 8:
            return sizes.product([a] * times)
        case "trunc" | "floor" | "ceil" | "int" | "pos", [a]:
            return a
        case _, [a, b] if name in _RELATIONS:
            shared = _shared_factor(a, b)
            holds, fails = (Condition(a // shared, each, b // shared) for each in _RELATIONS[name])
            return Truth((holds,), (fails,)) if holds.verdict() is None else bool(holds.verdict())
    return None


def _shared_factor(a: Size, b: Size) -> Size:
    """The open sizes that divide both. torch leaves the batch on both sides of what it asks of a reshape."""
    shared: Size = 1
    for factor in sizes.names(a, b).values():
        more = shared * Dim({(factor,): 1})
        if factor.low > 0 and None not in (sizes.exact_quotient(a, more), sizes.exact_quotient(b, more)):
            shared = more
    return shared


def _real(x: Scalar) -> Real:
    if isinstance(x, Real):
        return x
    if isinstance(x, Truth):
        raise OpenSizeError(sizes.names(*(side for each in x.holds for side in (each.left, each.right))))
    names = tuple(sizes.names(x)) if isinstance(x, Dim) else ()
    ratio = x.as_integer_ratio() if isinstance(x, float) else (x, 1)
    return Real(lambda dtype: arithmetic.cast(x, dtype), names, ratio if ratio[1] <= _FINEST else None)


def _of_reals(name: str, operands: Sequence[Real]) -> Scalar:
    names = tuple(dict.fromkeys(each for x in operands for each in x.names))
    ratios = [x.ratio for x in operands if x.ratio]
    if name in _ON_VALUES:
        made = cache(lambda dtype: _ON_VALUES[name](*(x.as_value(dtype) for x in operands)))
        return Real(made, names, _ratio(name, ratios) if len(ratios) == len(operands) else None)
    match name, ratios if len(ratios) == len(operands) else None:
        case "trunc" | "int", [(above, below)] if shapes.assume(above, ">=", 0):
            return above // below
        case "floor", [(above, below)]:
            return above // below
        case "ceil", [(above, below)]:
            return (above + below - 1) // below
        case _, [(a, b), (c, d)] if name in _RELATIONS:
            return compute(name, [a * d, c * b])
    raise OpenSizeError(names)


def _ratio(name: str, ratios: Sequence[tuple[Size, Size]]) -> tuple[Size, Size] | None:
    """A quotient is rounded unless it is by a power of two, so whatever is made from it is no ratio."""
    if not all(isinstance(below, int) and _FINEST % below == 0 for _, below in ratios):
        return None
    match name, ratios:
        case "float", [ratio]:
            return ratio
        case "add" | "sub", [(a, b), (c, d)]:
            return a * d + c * b if name == "add" else a * d - c * b, b * d
        case "mul", [(a, b), (c, d)]:
            return a * c, b * d
        case "truediv", [(a, b), (c, d)] if sizes.bounds(c)[0] > 0:
            return a * d, b * c
    return None


def truth(x: Scalar) -> Truth:
    never = (Condition(0, "==", 1),)
    if not isinstance(x, bool | Truth):
        raise UnsupportedError("a size as a truth value")
    return x if isinstance(x, Truth) else Truth((), never) if x else Truth(never, ())


def _logic(name: str, a: Truth, b: Truth | None = None) -> Truth:
    if b is None:
        return Truth(a.fails, a.holds)
    if name == "and_":
        return Truth(a.holds + b.holds, min(a.fails, b.fails, key=_narrowness))
    return Truth(min(a.holds, b.holds, key=_narrowness), a.fails + b.fails)


def _narrowness(conditions: Sequence[Condition]) -> tuple[bool, int]:
    """Of two ways for a guard to hold, a graph keeps one: that of the trace, and no equality if it can."""
    factors = sizes.names(*(side for each in conditions for side in (each.left, each.right)))
    traced = {name: size.traced for name, size in factors.items() if size.traced is not None}
    is_broken = any(each.resolved(traced).verdict() is False for each in conditions)
    return is_broken, sum(each.relation == "==" for each in conditions)


def needed(conditions: Sequence[Condition]) -> list[Condition]:
    """Without those that only repeat what torch takes for granted: that each open size is at least 2."""

    def is_granted(condition: Condition) -> bool:
        factors = sizes.names(condition.left, condition.right).items()
        from_two = {name: sizes.named(name, 2) for name, size in factors if size.low < 2}
        return True in (condition.verdict(), condition.resolved(from_two).verdict())

    return [condition for condition in dict.fromkeys(conditions) if not is_granted(condition)]
