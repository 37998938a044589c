"""Arithmetic, comparison and logic on each number."""

import math
from functools import partial
from typing import get_args

from ....errors import UnsupportedError
from ....ir import Operand, Value, as_value, ops
from ....ir.formulas import arithmetic
from ....ir.formulas.arithmetic import as_float, cast, combine, compare, function, logic
from ....ir.graph import common_dtype
from .table import TABLE, Argument, aten, dtype_for


def promoted(a: Operand, b: Operand) -> tuple[Value, Value]:
    """Both in the dtype that they have together."""
    dtype = common_dtype(a, b)
    return cast(a, dtype), cast(b, dtype)


def _times(other: Operand, alpha: Operand, beside: Operand) -> Operand:
    return other if alpha == 1 else promoted(other, beside)[0] * alpha


@aten()
def add(self: Operand, other: Operand, alpha: Operand = 1) -> Value:
    return combine("add", self, _times(other, alpha, self))


@aten("sub", "subtract")
def sub(self: Operand, other: Operand, alpha: Operand = 1) -> Value:
    return combine("subtract", self, _times(other, alpha, self))


@aten()
def rsub(self: Operand, other: Operand, alpha: Operand = 1) -> Value:
    return sub(other, self, alpha)


@aten("mul", "multiply")
def mul(self: Operand, other: Operand) -> Value:
    return combine("multiply", self, other)


@aten("div", "divide", "true_divide")
def div(self: Operand, other: Operand, rounding_mode: str | None = None) -> Value:
    if rounding_mode is None:
        return self / other if isinstance(self, Value) else self / as_value(other)
    return combine("floor_divide" if rounding_mode == "floor" else "truncate_divide", self, other)


@aten("neg", "negative")
def neg(self: Value) -> Value:
    return -self


@aten()
def pow(self: Operand, exponent: Operand) -> Value:
    return arithmetic.power(self, exponent)


@aten()
def square(self: Value) -> Value:
    return self * self


@aten("round")
def rounded(self: Value, decimals: int = 0) -> Value:
    scale = 10.0 ** abs(decimals)
    if decimals > 0:
        return function("round", self * scale) / scale
    return function("round", self / scale) * scale if decimals else function("round", self)


def _logarithm(base: float, self: Value) -> Value:
    return arithmetic.log(self) * (1 / math.log(base))


@aten()
def lerp(self: Value, end: Value, weight: Operand) -> Value:
    return self + (end - self) * weight


@aten()
def addcmul(self: Value, tensor1: Value, tensor2: Value, value: Operand = 1) -> Value:
    return add(self, tensor1 * tensor2, value)


@aten()
def addcdiv(self: Value, tensor1: Value, tensor2: Value, value: Operand = 1) -> Value:
    return add(self, tensor1 / tensor2, value)


@aten("clamp", "clip")
def clamp(self: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    for bound in (min, max):
        self = self if bound is None else promoted(self, bound)[0]
    return arithmetic.clip(self, min, max)


@aten()
def clamp_min(self: Value, min: Operand) -> Value:
    return clamp(self, min=min)


@aten()
def clamp_max(self: Value, max: Operand) -> Value:
    return clamp(self, max=max)


@aten()
def where(condition: Value, self: Operand | None = None, other: Operand | None = None) -> Value:
    if self is None or other is None:
        raise UnsupportedError("`where` with one argument, and so a shape that depends on the data")
    return arithmetic.where(condition, self, other)


@aten()
def masked_fill(self: Value, mask: Value, value: Operand) -> Value:
    return where(mask, cast(value, self.dtype), self)


@aten()
def nan_to_num(
    self: Value, nan: float | None = None, posinf: float | None = None, neginf: float | None = None
) -> Value:
    return arithmetic.nan_to_num(self, nan, posinf, neginf)


def stated_dtype(settings: tuple[Argument, ...], dtype: int | None) -> int | None:
    """Among the arguments of the overloads of `to`, the dtype is the first that is a plain number."""
    return next((setting for setting in (dtype, *settings[:2]) if type(setting) is int), None)


@aten("to", "_to_copy")
def to(self: Value, *settings: Argument, dtype: int | None = None, **placement: Argument) -> Value:
    if settings and isinstance(settings[0], Value):
        return type_as(self, settings[0])
    return cast(self, dtype_for(stated_dtype(settings, dtype), self.dtype))


@aten()
def type_as(self: Value, other: Value) -> Value:
    return cast(self, other.dtype)


TABLE.update({name: partial(function, name) for name in get_args(ops.Function) if name != "round"})
TABLE.update({name: partial(combine, name) for name in ("floor_divide", "remainder", "fmod")})
TABLE.update(
    abs=arithmetic.absolute,
    sign=arithmetic.sign,
    trunc=arithmetic.trunc,
    rsqrt=arithmetic.rsqrt,
    expm1=lambda self: arithmetic.expm1(as_float(self)),
    log1p=arithmetic.log1p,
    log2=partial(_logarithm, 2),
    log10=partial(_logarithm, 10),
    logaddexp=arithmetic.logaddexp,
    atan2=arithmetic.atan2,
    arctan2=arithmetic.atan2,
    maximum=arithmetic.maximum,
    minimum=arithmetic.minimum,
    isnan=arithmetic.is_nan,
    isinf=arithmetic.is_inf,
    isfinite=arithmetic.is_finite,
    logical_not=arithmetic.logical_not,
    bitwise_not=arithmetic.bitwise_not,
)
TABLE.update({f"arc{name}": TABLE[f"a{name}"] for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")})
TABLE.update({name: partial(compare, name) for name in get_args(ops.Comparison) if name != "equal"})
TABLE.update(absolute=arithmetic.absolute, fix=arithmetic.trunc)
TABLE.update(eq=partial(compare, "equal"), ne=partial(compare, "not_equal"))
TABLE.update(lt=partial(compare, "less"), le=partial(compare, "less_equal"))
TABLE.update(gt=partial(compare, "greater"), ge=partial(compare, "greater_equal"))
for _name in get_args(ops.Connective):
    TABLE[f"logical_{_name}"] = partial(logic, _name)
    TABLE[f"bitwise_{_name}"] = TABLE[f"__{_name}__"] = partial(arithmetic.bitwise, _name)
TABLE["bitwise_left_shift"] = TABLE["__lshift__"] = arithmetic.shift_left
TABLE["bitwise_right_shift"] = TABLE["__rshift__"] = arithmetic.shift_right
