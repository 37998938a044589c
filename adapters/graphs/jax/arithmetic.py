"""Primitives that compute on each number by itself, or along axes."""

import math
from collections.abc import Callable
from functools import partial
from typing import get_args

import numpy as np

from ...errors import UnsupportedError
from ...ir import Dtype, Operand, Value, apply, dtypes, ops
from ...ir.formulas import arithmetic, reductions
from ...ir.formulas.arithmetic import cast, combine, compare, logic
from ...ir.shapes import Shape
from ...ir.tensor import Array
from .table import TABLE, primitive

_COMBINATIONS: dict[str, ops.Combination] = {
    "add": "add", "add_any": "add", "sub": "subtract", "max": "maximum", "min": "minimum", "pow": "power",
}  # fmt: skip
_COMPARISONS: dict[str, ops.Comparison] = {
    "eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater",
    "ge": "greater_equal",
}  # fmt: skip


def _running(combination: Callable[[Value, Value], Value], x: Value, axis: int, reverse: bool) -> Value:
    return reductions.running(combination, x, axis, reverse)


TABLE |= {name: partial(combine, kind) for name, kind in _COMBINATIONS.items()}
TABLE |= {name: partial(compare, relation) for name, relation in _COMPARISONS.items()}
TABLE |= {name: partial(arithmetic.bitwise, name) for name in get_args(ops.Connective)}
TABLE |= {name: partial(arithmetic.function, name) for name in get_args(ops.Function) if name != "reciprocal"}
TABLE |= {
    "mul": lambda x, y, dtype: cast(x, dtype) * cast(y, dtype),
    "neg": lambda x: -x,
    "square": lambda x: x * x,
    "integer_pow": lambda x, y: arithmetic.power(x, y),
    "abs": arithmetic.absolute,
    "sign": arithmetic.sign,
    "not": arithmetic.bitwise_not,
    "tanh": lambda x: arithmetic.activate(x, "tanh"),
    "logistic": lambda x: arithmetic.activate(x, "sigmoid"),
    "exp2": lambda x: arithmetic.exp(x * math.log(2)),
    "expm1": arithmetic.expm1,
    "log1p": arithmetic.log1p,
    "erfc": lambda x: 1 - arithmetic.function("erf", x),
    "rsqrt": arithmetic.rsqrt,
    "atan2": arithmetic.atan2,
    "is_finite": arithmetic.is_finite,
    "clamp": lambda low, x, high: arithmetic.clip(x, low, high),
    "clip": arithmetic.clip,
    "activation": lambda x, kind, parameters: arithmetic.activate(x, kind, *parameters),
    "softmax": reductions.softmax,
    "mean": partial(reductions.reduce, "mean"),
    "reduce_sum": partial(reductions.reduce, "sum"),
    "reduce_prod": partial(reductions.reduce, "product"),
    "reduce_max": partial(reductions.reduce, "max"),
    "reduce_min": partial(reductions.reduce, "min"),
    "reduce_or": lambda x, axes: reductions.any_of(_truth_values(x), axes),
    "reduce_and": lambda x, axes: reductions.all_of(_truth_values(x), axes),
    "cumsum": lambda x, axis, reverse: reductions.running_sum(x, axis, reverse),
    "cumprod": partial(_running, Value.__mul__),
    "cummax": partial(_running, arithmetic.maximum),
    "cummin": partial(_running, arithmetic.minimum),
    "cumlogsumexp": partial(_running, arithmetic.logaddexp),
    "lt_to": lambda a, b: logic(
        "or", compare("less", a, b), compare("less", *map(arithmetic.is_nan, (a, b)))
    ),
    "le_to": lambda a, b: logic("or", compare("less_equal", a, b), arithmetic.is_nan(b)),
    "cbrt": lambda x: arithmetic.sign(x) * arithmetic.power(arithmetic.absolute(x), 1 / 3),
    "argmax": lambda x, axes: reductions.arg_extreme("max", x, axes[0]),
    "argmin": lambda x, axes: reductions.arg_extreme("min", x, axes[0]),
}


def code_numbers(x: Value) -> Array | None:
    """Its numbers, if they come from the model's code alone."""
    return x.constant.read() if x.constant and not x.constant.origins else None


def widened(x: Value, is_index: bool = False) -> Value:
    """Integers as they were before they became JAX's int32, where that changed none of them.

    An input may be too large for int32, but then it `is_index` of no axis either way.
    """
    if isinstance(x.op, ops.Reshape | ops.Expand | ops.Transpose | ops.Slice) and x.dtype == "int32":
        source = widened(x.node.inputs[0], is_index)
        return x if source is x.node.inputs[0] else apply(x.op, source)
    if x.op != ops.Cast("int32") or (source := x.node.inputs[0]).dtype != "int64":
        return x
    is_small = isinstance(source.op, ops.ArgExtreme | ops.TopK | ops.Range | ops.SizeOf)
    return source if is_small or is_index else x


def _truth_values(x: Value) -> Value:
    if x.dtype != "bool":
        raise UnsupportedError("a reduction of the bits of integers")
    return x


def _unless(condition: Value, exception: Operand, usual: Value) -> Value:
    """A `where` that leaves no trace if the model's code rules the exception out."""
    known = code_numbers(condition)
    return usual if known is not None and not known.any() else arithmetic.where(condition, exception, usual)


@primitive()
def convert_element_type(x: Value, dtype: Dtype) -> Value:
    """A float that an integer cannot hold becomes the nearest one, and NaN becomes 0."""
    if not x.is_float or not dtypes.is_integer(dtype):
        return cast(widened(x), dtype)
    limits = np.iinfo(dtype)
    too_large = np.asarray(limits.max + 1.0, x.dtype)
    highest = math.floor(np.nextafter(too_large, 0))
    y = cast(arithmetic.clip(_unless(arithmetic.is_nan(x), 0, x), limits.min * 1.0, highest * 1.0), dtype)
    if highest == limits.max:
        return y
    return _unless(compare("greater_equal", x, float(too_large)), cast(limits.max, dtype), y)


@primitive()
def div(x: Value, y: Value) -> Value:
    """An integer that is divided by 0 has all its bits set."""
    return x / y if x.is_float else _unless(compare("equal", y, 0), -1, combine("truncate_divide", x, y))


@primitive()
def rem(x: Value, y: Value) -> Value:
    return combine("fmod", x, y) if x.is_float else _unless(compare("equal", y, 0), x, combine("fmod", x, y))


def _shift_count(bits: Value) -> tuple[Value, Value]:
    """A count within the dtype's width, and where the real one was not. A negative one counts as large."""
    last = np.iinfo(bits.dtype).bits - 1
    is_beyond = logic("or", compare("less", bits, 0), compare("greater", bits, last))
    return _unless(is_beyond, last, bits), is_beyond


@primitive()
def shift_left(x: Value, y: Value) -> Value:
    bits, is_beyond = _shift_count(y)
    return _unless(is_beyond, 0, arithmetic.shift_left(x, bits))


@primitive()
def shift_right_arithmetic(x: Value, y: Value) -> Value:
    signed = dtypes.of(x.dtype.removeprefix("u"))
    return arithmetic.shift_right(cast(x, signed), cast(_shift_count(y)[0], signed))


@primitive()
def shift_right_logical(x: Value, y: Value) -> Value:
    unsigned, (bits, is_beyond) = dtypes.of(f"u{x.dtype.removeprefix('u')}"), _shift_count(y)
    return _unless(is_beyond, 0, arithmetic.shift_right(cast(x, unsigned), cast(bits, unsigned)))


@primitive("round")
def round_(x: Value, rounding_method: str) -> Value:
    is_to_even = rounding_method == "TO_NEAREST_EVEN"
    return arithmetic.function("round", x) if is_to_even else arithmetic.round_half_away(x)


@primitive()
def select_n(which: Value, *cases: Value) -> Value:
    if which.dtype == "bool" and len(cases) == 2:
        return arithmetic.where(which, cases[1], cases[0])
    chosen = cases[0]
    for index, case in enumerate(cases[1:], 1):
        chosen = arithmetic.where(compare("greater_equal", which, index), case, chosen)
    return chosen


@primitive()
def top_k(x: Value, axis: int, largest: bool, shape: Shape) -> Value:
    """The indices alone."""
    return reductions.top_k(x, shape[axis], axis, largest)[1]
