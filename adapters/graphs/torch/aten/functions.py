"""Functions of each number that are short formulas of others."""

import math

from ....ir import Operand, Value
from ....ir.formulas import arithmetic
from ....ir.formulas.arithmetic import absolute, as_float, cast, compare, function, is_nan, logic, where
from .arithmetic import promoted
from .table import TABLE, aten


@aten()
def exp2(self: Value) -> Value:
    return arithmetic.power(2.0, self)


@aten()
def erfc(self: Value) -> Value:
    return 1 - function("erf", self)


@aten()
def frac(self: Value) -> Value:
    return self - arithmetic.trunc(self)


@aten()
def deg2rad(self: Value) -> Value:
    return self * (math.pi / 180)


@aten()
def rad2deg(self: Value) -> Value:
    return self * (180 / math.pi)


@aten()
def sinc(self: Value) -> Value:
    is_zero = compare("equal", self, 0)
    angle = where(is_zero, 1, self) * math.pi
    return where(is_zero, 1, function("sin", angle) / angle)


@aten()
def logit(self: Value, eps: float | None = None) -> Value:
    x = as_float(self)
    if eps is not None and eps >= 0:
        x = where(compare("less", x, eps), eps, arithmetic.clip(x, None, 1 - eps))
    return arithmetic.log(x / (1 - x))


@aten()
def xlogy(self: Operand, other: Operand) -> Value:
    x, y = map(as_float, promoted(self, other))
    return where(logic("and", compare("equal", x, 0), compare("equal", y, y)), 0, x * arithmetic.log(y))


@aten()
def heaviside(self: Value, values: Value) -> Value:
    return where(compare("equal", self, 0), values, cast(compare("greater", self, 0), self.dtype))


@aten()
def ldexp(self: Value, other: Value) -> Value:
    return self * exp2(other)


@aten()
def float_power(self: Operand, exponent: Operand) -> Value:
    return arithmetic.power(cast(self, "float64"), cast(exponent, "float64"))


@aten()
def logaddexp2(self: Value, other: Value) -> Value:
    return arithmetic.logaddexp(self * math.log(2), other * math.log(2)) / math.log(2)


@aten()
def fmax(self: Value, other: Value) -> Value:
    return where(logic("or", compare("greater", self, other), is_nan(other)), self, other)


@aten()
def fmin(self: Value, other: Value) -> Value:
    return where(logic("or", compare("less", self, other), is_nan(other)), self, other)


@aten()
def isclose(
    self: Value, other: Value, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Value:
    gap = absolute(as_float(self) - other)
    is_near = logic(
        "and", arithmetic.is_finite(gap), compare("less_equal", gap, absolute(other * rtol) + atol)
    )
    is_close = logic("or", compare("equal", self, other), is_near)
    return logic("or", is_close, logic("and", is_nan(self), is_nan(other))) if equal_nan else is_close


TABLE.update(
    hypot=arithmetic.hypot,
    copysign=arithmetic.copysign,
    signbit=arithmetic.is_negative,
    sgn=arithmetic.sign,
    isposinf=lambda self: compare("equal", self, math.inf),
    isneginf=lambda self: compare("equal", self, -math.inf),
)
