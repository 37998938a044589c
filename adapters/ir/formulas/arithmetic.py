"""Arithmetic on each number by itself. Values have `+`, `-`, `*` and `/` of their own."""

import math

import numpy as np

from .. import activations, ops
from ..dtypes import Dtype
from ..graph import Operand, Value, apply, as_value


def combine(kind: ops.Combination, a: Operand, b: Operand) -> Value:
    return apply(ops.Combine(kind), a, b)


def compare(relation: ops.Comparison, a: Operand, b: Operand) -> Value:
    return apply(ops.Compare(relation), a, b)


def logic(connective: ops.Connective, a: Operand, b: Operand) -> Value:
    return apply(ops.Logic(connective), a, b)


def logical_not(x: Operand) -> Value:
    return apply(ops.Not(), x)


def where(condition: Operand, a: Operand, b: Operand) -> Value:
    return apply(ops.Where(), condition, a, b)


def cast(x: Operand, dtype: Dtype) -> Value:
    return as_value(x, dtype)


def as_float(x: Operand) -> Value:
    """Floats as they are, and anything else as float32."""
    value = as_value(x)
    return value if value.is_float else cast(value, "float32")


def function(name: ops.Function, x: Operand) -> Value:
    value = as_value(x)
    if name in ("floor", "ceil", "round") and not value.is_float:
        return value
    return apply(ops.Math(name), value)


def activate(x: Value, kind: str, *parameters: float) -> Value:
    """One of `activations.PARAMETERS`. Those that only clip leave integers as they are."""
    activation = activations.make(kind, *parameters)
    if kind in ("relu", "hard_tanh") and not x.is_float:
        low, high = activation.parameters or (0, None)
        return clip(x, int(low), None if high is None else int(high))
    return apply(activation, x)


def absolute(x: Operand) -> Value:
    return apply(ops.Signed("abs"), x)


def sign(x: Operand) -> Value:
    return apply(ops.Signed("sign"), x)


def maximum(a: Operand, b: Operand) -> Value:
    return combine("maximum", a, b)


def minimum(a: Operand, b: Operand) -> Value:
    return combine("minimum", a, b)


def clip(x: Value, low: Operand | None, high: Operand | None) -> Value:
    if x.is_float:
        return apply(ops.Clip(), x, -math.inf if low is None else low, math.inf if high is None else high)
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def power(base: Operand, exponent: Operand) -> Value:
    if isinstance(base, Value) and not isinstance(exponent, Value) and exponent == 2:
        base = as_float(base) if isinstance(exponent, float) else base
        return base * base
    return combine("power", base, exponent)


def sqrt(x: Operand) -> Value:
    return function("sqrt", x)


def rsqrt(x: Operand) -> Value:
    return function("reciprocal", sqrt(x))


def exp(x: Operand) -> Value:
    return function("exp", x)


def log(x: Operand) -> Value:
    return function("log", x)


def expm1(x: Value) -> Value:
    """exp(x) - 1 would lose every digit of a small x."""
    return activate(x / 2, "tanh") * (exp(x) + 1)


def log1p(x: Value) -> Value:
    """1 + x is rounded, so its logarithm is scaled back by what that did to x."""
    x = as_float(x)
    total = x + 1
    rounded = total - 1
    is_small = compare("less", absolute(x), 0.5)
    correction = where(is_small, x / where(compare("equal", rounded, 0), 1, rounded), 1)
    return where(compare("equal", rounded, 0), x, log(total) * correction)


def logaddexp(a: Value, b: Value) -> Value:
    larger = maximum(a, b)
    gap = where(compare("equal", a, b), 0, minimum(a, b) - larger)  # inf - inf would be NaN
    return larger + log1p(exp(gap))


def is_negative(x: Value) -> Value:
    """Whether the sign bit is set, as it is in -0.0."""
    if not x.is_float:
        return compare("less", x, 0)
    return logic("or", compare("less", x, 0), compare("less", 1 / x, 0))


def atan2(y: Value, x: Value) -> Value:
    y, x = as_float(y), as_float(x)
    is_origin = logic("and", compare("equal", y, 0), compare("equal", x, 0))
    angle = function("atan", y / where(is_origin, 1, x))
    turned = where(is_negative(y), angle - math.pi, angle + math.pi)
    return where(is_negative(x), turned, angle)


def trunc(x: Value) -> Value:
    return where(compare("less", x, 0), function("ceil", x), function("floor", x)) if x.is_float else x


def round_half_away(x: Value) -> Value:
    whole = trunc(x)
    return where(compare("greater_equal", absolute(x - whole), 0.5), whole + sign(x), whole)


def is_nan(x: Value) -> Value:
    return compare("not_equal", x, x)


def is_inf(x: Value) -> Value:
    return compare("equal", absolute(x), math.inf)


def is_finite(x: Value) -> Value:
    return compare("less", absolute(x), math.inf)


def nan_to_num(x: Value, nan: float | None, posinf: float | None, neginf: float | None) -> Value:
    """Without a number, NaN becomes 0 and an infinity the dtype's largest."""
    if not x.is_float:
        return x
    largest = float(np.finfo(x.dtype).max)
    y = where(is_nan(x), nan or 0.0, x)
    y = where(compare("equal", x, math.inf), largest if posinf is None else posinf, y)
    return where(compare("equal", x, -math.inf), -largest if neginf is None else neginf, y)


def bitwise(connective: ops.Connective, a: Operand, b: Operand) -> Value:
    if as_value(a).dtype == as_value(b).dtype == "bool":
        return logic(connective, a, b)
    if connective == "and" and isinstance(b, int) and b > 0 and b & (b + 1) == 0:  # the lowest bits
        is_within = b < np.iinfo(dtype).max if (dtype := as_value(a).dtype) != "bool" else False
        if is_within:
            return combine("remainder", a, b + 1)
    kinds: dict[str, ops.Combination] = {"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"}
    return combine(kinds[connective], a, b)


def bitwise_not(x: Value) -> Value:
    return logical_not(x) if x.dtype == "bool" else -1 - x


def shift_left(x: Value, bits: Operand) -> Value:
    return x * combine("power", cast(2, x.dtype), bits)


def shift_right(x: Value, bits: Operand) -> Value:
    """It keeps the sign. The highest bit is no positive number, so the last step is taken apart."""
    halved = combine("floor_divide", x, 2)
    shifted = combine("floor_divide", halved, combine("power", cast(2, x.dtype), maximum(bits, 1) - 1))
    return where(compare("equal", bits, 0), x, shifted)


def copysign(x: Operand, sign_of: Operand) -> Value:
    size = absolute(as_float(x))
    return size * where(is_negative(as_value(sign_of)), cast(-1, size.dtype), 1)


def hypot(a: Value, b: Value) -> Value:
    """The squares themselves could overflow."""
    a, b = absolute(a), absolute(b)
    longer, shorter = maximum(a, b), minimum(a, b)
    ratio = where(compare("equal", a, b), 1, shorter / longer)
    return longer * sqrt(ratio * ratio + 1)
