"""Arithmetic, comparison and logic on each number."""

import math
from collections.abc import Callable
from functools import partial
from typing import get_args

from ....ir import ops
from ...flow import arithmetic
from ...flow.arithmetic import combine, compare, function, logic
from ...flow.flow import Flow, Graph, Operand, UnsupportedError
from .table import TABLE, Argument, aten, kind_for

LARGEST = (2 - 2.0**-23) * 2.0**127  # of float32


def _times(g: Graph, x: Operand, factor: Operand) -> Operand:
    if isinstance(x, Flow) or isinstance(factor, Flow):
        return x if factor == 1 else mul(g, x, factor)
    return x * factor


@aten()
def add(g: Graph, self: Operand, other: Operand, alpha: Operand = 1) -> Flow:
    return combine(g, "add", self, _times(g, other, alpha))


@aten("sub", "subtract")
def sub(g: Graph, self: Operand, other: Operand, alpha: float = 1) -> Flow:
    if g.flow(self).constant and not g.flow(other).constant:
        return add(g, self, other, -alpha)
    return combine(g, "subtract", self, _times(g, other, alpha))


@aten()
def rsub(g: Graph, self: Operand, other: Operand, alpha: float = 1) -> Flow:
    return sub(g, other, self, alpha)


@aten("mul", "multiply")
def mul(g: Graph, self: Operand, other: Operand) -> Flow:
    return combine(g, "multiply", self, other)


@aten("div", "divide", "true_divide")
def div(g: Graph, self: Operand, other: Operand, rounding_mode: str | None = None) -> Flow:
    if rounding_mode is None:
        return combine(g, "divide", self, other)
    a, b = g.flow(self), g.flow(other)
    is_whole = "float" not in (a.kind, b.kind)
    if is_whole:  # a quotient that should be whole may be rounded to just below that, so keep off the edge
        a = add(g, a, mul(g, function(g, "sign", b if rounding_mode == "floor" else a), 0.25))
    quotient = combine(g, "divide", a, b)
    rounded = function(g, "floor", quotient) if rounding_mode == "floor" else trunc(g, quotient)
    return rounded.like(rounded.value, "int" if is_whole else "float")


@aten()
def floor_divide(g: Graph, self: Operand, other: Operand) -> Flow:
    return div(g, self, other, "floor")


@aten()
def remainder(g: Graph, self: Operand, other: Operand) -> Flow:
    return sub(g, self, mul(g, div(g, self, other, "floor"), other))


@aten()
def fmod(g: Graph, self: Operand, other: Operand) -> Flow:
    return sub(g, self, mul(g, div(g, self, other, "trunc"), other))


@aten()
def trunc(g: Graph, self: Flow) -> Flow:
    return mul(g, function(g, "sign", self), function(g, "floor", function(g, "abs", self)))


@aten("neg", "negative")
def neg(g: Graph, self: Flow) -> Flow:
    return mul(g, self, -1)


@aten()
def pow(g: Graph, self: Operand, exponent: Operand) -> Flow:
    return combine(g, "power", self, exponent)


@aten()
def square(g: Graph, self: Flow) -> Flow:
    return pow(g, self, 2)


@aten()
def rsqrt(g: Graph, self: Flow) -> Flow:
    return function(g, "reciprocal", function(g, "sqrt", self))


@aten()
def exp(g: Graph, self: Flow) -> Flow:
    return arithmetic.activate(g, self, "exp")


@aten()
def expm1(g: Graph, self: Flow) -> Flow:
    return sub(g, exp(g, self), 1)


@aten()
def log1p(g: Graph, self: Flow) -> Flow:
    return function(g, "log", add(g, self, 1))


def _logarithm(base: float, g: Graph, self: Flow) -> Flow:
    return mul(g, function(g, "log", self), 1 / math.log(base))


@aten("atanh", "arctanh")
def atanh(g: Graph, self: Flow) -> Flow:
    return mul(g, function(g, "log", div(g, add(g, self, 1), sub(g, 1, self))), 0.5)


@aten("atan2", "arctan2")
def atan2(g: Graph, self: Flow, other: Flow) -> Flow:
    is_origin = logic(g, "and", compare(g, "equal", self, 0), compare(g, "equal", other, 0))
    angle = function(g, "atan", div(g, self, where(g, is_origin, 1.0, other)))
    turn = where(g, compare(g, "less", self, 0), -math.pi, math.pi)
    return where(g, compare(g, "less", other, 0), add(g, angle, turn), angle)


@aten()
def lerp(g: Graph, self: Flow, end: Flow, weight: Operand) -> Flow:
    return add(g, self, mul(g, sub(g, end, self), weight))


@aten()
def addcmul(g: Graph, self: Flow, tensor1: Flow, tensor2: Flow, value: float = 1) -> Flow:
    return add(g, self, mul(g, tensor1, tensor2), value)


@aten()
def addcdiv(g: Graph, self: Flow, tensor1: Flow, tensor2: Flow, value: float = 1) -> Flow:
    return add(g, self, div(g, tensor1, tensor2), value)


@aten()
def logaddexp(g: Graph, self: Flow, other: Flow) -> Flow:
    larger = maximum(g, self, other)
    gap = where(
        g, compare(g, "equal", self, other), 0.0, sub(g, minimum(g, self, other), larger)
    )  # inf - inf
    return add(g, larger, log1p(g, exp(g, gap)))


@aten("clamp", "clip")
def clamp(g: Graph, self: Flow, min: Operand | None = None, max: Operand | None = None) -> Flow:
    return arithmetic.clip(g, self, min, max)


@aten()
def clamp_min(g: Graph, self: Flow, min: Operand) -> Flow:
    return clamp(g, self, min=min)


@aten()
def clamp_max(g: Graph, self: Flow, max: Operand) -> Flow:
    return clamp(g, self, max=max)


@aten()
def maximum(g: Graph, self: Flow, other: Flow) -> Flow:
    return combine(g, "maximum", self, other)


@aten()
def minimum(g: Graph, self: Flow, other: Flow) -> Flow:
    return combine(g, "minimum", self, other)


@aten()
def where(g: Graph, condition: Flow, self: Operand | None = None, other: Operand | None = None) -> Flow:
    if self is None or other is None:
        raise UnsupportedError("`where` with one argument, and so a shape that depends on the data")
    return arithmetic.where(g, condition, self, other)


@aten()
def masked_fill(g: Graph, self: Flow, mask: Flow, value: Operand) -> Flow:
    return arithmetic.cast(g, where(g, mask, value, self), self.kind)


@aten()
def isnan(g: Graph, self: Flow) -> Flow:
    return compare(g, "not_equal", self, self)


@aten()
def isinf(g: Graph, self: Flow) -> Flow:
    return compare(g, "equal", function(g, "abs", self), math.inf)


@aten()
def isfinite(g: Graph, self: Flow) -> Flow:
    return compare(g, "less", function(g, "abs", self), math.inf)


@aten()
def nan_to_num(
    g: Graph, self: Flow, nan: float | None = None, posinf: float | None = None, neginf: float | None = None
) -> Flow:
    x = where(g, isnan(g, self), nan or 0.0, self)
    x = where(g, compare(g, "equal", x, math.inf), LARGEST if posinf is None else posinf, x)
    return where(g, compare(g, "equal", x, -math.inf), -LARGEST if neginf is None else neginf, x)


@aten("to", "_to_copy")
def to(g: Graph, self: Flow, *settings: Argument, dtype: int | None = None, **placement: Argument) -> Flow:
    """Of its overloads' arguments, only the dtype matters. It is the first that is a plain number."""
    if settings and isinstance(settings[0], Flow):
        return type_as(g, self, settings[0])
    codes = [setting for setting in (dtype, *settings[:2]) if type(setting) is int]
    return arithmetic.cast(g, self, kind_for(codes[0] if codes else None, self.kind))


@aten()
def type_as(g: Graph, self: Flow, other: Flow) -> Flow:
    return arithmetic.cast(g, self, other.kind)


def _function(name: ops.Function) -> Callable[[Graph, Flow], Flow]:
    return lambda g, self: function(g, name, g.flow(self))


def _relation(relation: ops.Relation) -> Callable[[Graph, Flow, Operand], Flow]:
    return lambda g, self, other: compare(g, relation, self, other)


def _logical(connective: ops.Connective, g: Graph, *operands: Operand) -> Flow:
    return logic(g, connective, *operands)


def _bitwise(connective: ops.Connective, g: Graph, *operands: Operand) -> Flow:
    """With one truth value among them, `and` sees only the lowest bit of an integer."""
    flows = [g.flow(x) for x in operands]
    if all(x.kind == "bool" for x in flows):
        return logic(g, connective, *flows)
    if connective == "and" and any(x.kind == "bool" for x in flows):
        return arithmetic.cast(
            g, logic(g, "and", *(x if x.kind == "bool" else remainder(g, x, 2) for x in flows)), "int"
        )
    raise UnsupportedError("arithmetic on the bits of integers")


TABLE.update({name: _function(name) for name in get_args(ops.Function)})
TABLE.update(log2=partial(_logarithm, 2), log10=partial(_logarithm, 10))
TABLE.update(eq=_relation("equal"), lt=_relation("less"), gt=_relation("greater"))
TABLE.update(ne=_relation("not_equal"), le=_relation("less_equal"), ge=_relation("greater_equal"))
for _connective in get_args(ops.Connective):
    TABLE[f"logical_{_connective}"] = partial(_logical, _connective)
    TABLE[f"bitwise_{_connective}"] = partial(_bitwise, _connective)
TABLE.update(__and__=TABLE["bitwise_and"], __or__=TABLE["bitwise_or"], __xor__=TABLE["bitwise_xor"])
