"""Primitives that compute on each number by itself, or along axes."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import get_args

from ...ir import ops
from ..flow import arithmetic, views
from ..flow.flow import Flow, Graph, Operand, UnsupportedError, kind_of
from .table import TABLE, primitive


def _binary(kind: ops.Arithmetic) -> Callable[[Graph, Operand, Operand], Flow]:
    return lambda g, x, y: arithmetic.combine(g, kind, x, y)


def _function(name: ops.Function) -> Callable[[Graph, Flow], Flow]:
    return lambda g, x: arithmetic.function(g, name, x)


def _relation(relation: ops.Relation) -> Callable[[Graph, Operand, Operand], Flow]:
    return lambda g, x, y: arithmetic.compare(g, relation, x, y)


def _logic(connective: ops.Connective, g: Graph, *operands: Flow) -> Flow:
    if any(x.kind != "bool" for x in operands):
        raise UnsupportedError("arithmetic on the bits of integers")
    return arithmetic.logic(g, connective, *operands)


def _reduce(kind: ops.Reduction, g: Graph, x: Flow, axes: Sequence[int], keep: bool = False) -> Flow:
    return arithmetic.reduce(g, kind, x, axes, keep)


add, sub, mul, divide = _binary("add"), _binary("subtract"), _binary("multiply"), _binary("divide")
power, less = _binary("power"), _relation("less")

TABLE |= {name: _function(name) for name in get_args(ops.Function) if name not in ("reciprocal", "round")}
TABLE |= {name: partial(_logic, name) for name in get_args(ops.Connective)}
TABLE |= {
    "add": add,
    "add_any": add,
    "sub": sub,
    "mul": mul,
    "pow": power,
    "max": _binary("maximum"),
    "min": _binary("minimum"),
    "eq": _relation("equal"),
    "ne": _relation("not_equal"),
    "lt": less,
    "le": _relation("less_equal"),
    "gt": _relation("greater"),
    "ge": _relation("greater_equal"),
    "neg": lambda g, x: mul(g, x, -1),
    "square": lambda g, x: mul(g, x, x),
    "tanh": lambda g, x: arithmetic.activate(g, x, "tanh"),
    "logistic": lambda g, x: arithmetic.activate(g, x, "sigmoid"),
    "exp": lambda g, x: arithmetic.activate(g, x, "exp"),
    "exp2": lambda g, x: arithmetic.activate(g, mul(g, x, math.log(2)), "exp"),
    "expm1": lambda g, x: sub(g, arithmetic.activate(g, x, "exp"), 1),
    "log1p": lambda g, x: arithmetic.function(g, "log", add(g, x, 1)),
    "erfc": lambda g, x: sub(g, 1, arithmetic.function(g, "erf", x)),
    "rsqrt": lambda g, x: arithmetic.function(g, "reciprocal", arithmetic.function(g, "sqrt", x)),
    "is_finite": lambda g, x: less(g, arithmetic.function(g, "abs", x), math.inf),
    "clamp": lambda g, low, x, high: arithmetic.clip(g, x, low, high),
    "clip": arithmetic.clip,
    "mean": partial(_reduce, "mean"),
    "reduce_sum": partial(_reduce, "sum"),
    "reduce_prod": partial(_reduce, "product"),
    "reduce_max": partial(_reduce, "max"),
    "reduce_min": partial(_reduce, "min"),
    "reduce_or": lambda g, x, axes: less(g, 0, _reduce("max", g, x, axes)),
    "reduce_and": lambda g, x, axes: less(g, 0, _reduce("min", g, x, axes)),
}


@primitive()
def activation(g: Graph, x: Flow, kind: str, parameters: Sequence[float]) -> Flow:
    return arithmetic.activate(g, x, kind, *parameters)


@primitive()
def softmax(g: Graph, x: Flow, axis: int, log: bool) -> Flow:
    return arithmetic.softmax(g, x, axis, log)


@primitive()
def convert_element_type(g: Graph, x: Flow, dtype: str) -> Flow:
    return arithmetic.cast(g, x, kind_of(dtype))


@primitive()
def div(g: Graph, x: Flow, y: Flow, dtype: str) -> Flow:
    return divide(g, x, y) if kind_of(dtype) == "float" else _whole_quotient(g, x, y)


@primitive()
def rem(g: Graph, x: Flow, y: Flow, dtype: str) -> Flow:
    is_float = kind_of(dtype) == "float"
    times = arithmetic.cast(g, divide(g, x, y), "int") if is_float else _whole_quotient(g, x, y)
    return sub(g, x, mul(g, times, y))


def _whole_quotient(g: Graph, x: Flow, y: Flow) -> Flow:
    """Half a step away from zero keeps an exact quotient from being rounded to just below itself."""
    nudged = add(g, x, mul(g, arithmetic.function(g, "sign", x), 0.5))
    return arithmetic.cast(g, divide(g, nudged, y), "int")


@primitive()
def integer_pow(g: Graph, x: Flow, y: int) -> Flow:
    return power(g, x, y)


@primitive("round")
def round_(g: Graph, x: Flow, rounding_method: str) -> Flow:
    if rounding_method == "TO_NEAREST_EVEN":
        return arithmetic.function(g, "round", x)
    size = arithmetic.function(g, "floor", add(g, arithmetic.function(g, "abs", x), 0.5))
    return mul(g, size, arithmetic.function(g, "sign", x))


@primitive()
def atanh(g: Graph, x: Flow) -> Flow:
    return mul(g, arithmetic.function(g, "log", divide(g, add(g, 1, x), sub(g, 1, x))), 0.5)


@primitive()
def asinh(g: Graph, x: Flow) -> Flow:
    root = arithmetic.function(g, "sqrt", add(g, mul(g, x, x), 1))
    size = arithmetic.function(g, "log", add(g, arithmetic.function(g, "abs", x), root))
    return mul(g, size, arithmetic.function(g, "sign", x))


@primitive()
def atan2(g: Graph, y: Flow, x: Flow) -> Flow:
    is_upright = arithmetic.compare(g, "equal", x, 0)
    angle = arithmetic.function(g, "atan", divide(g, y, arithmetic.where(g, is_upright, 1, x)))
    half_turn = arithmetic.where(g, less(g, y, 0), -math.pi, math.pi)
    angle = arithmetic.where(g, less(g, x, 0), add(g, angle, half_turn), angle)
    return arithmetic.where(g, is_upright, mul(g, arithmetic.function(g, "sign", y), math.pi / 2), angle)


@primitive()
def select_n(g: Graph, which: Flow, *cases: Flow) -> Flow:
    if which.kind == "bool":
        return arithmetic.where(g, which, cases[1], cases[0])
    chosen = cases[0]
    for index, case in enumerate(cases[1:], 1):
        chosen = arithmetic.where(g, arithmetic.compare(g, "equal", which, index), case, chosen)
    return chosen


@primitive()
def cumsum(g: Graph, x: Flow, axis: int, reverse: bool) -> Flow:
    if not reverse:
        return arithmetic.running_sum(g, x, axis)
    return views.reverse(g, arithmetic.running_sum(g, views.reverse(g, x, axis), axis), axis)


@primitive()
def argmax(g: Graph, x: Flow, axes: Sequence[int]) -> Flow:
    return arithmetic.argmax(g, x, axes[0])


@primitive()
def argmin(g: Graph, x: Flow, axes: Sequence[int]) -> Flow:
    return arithmetic.argmax(g, mul(g, x, -1), axes[0])
