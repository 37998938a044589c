"""The table of keras.ops, by the class names that a config gives. Python's operators are among them."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Literal, get_args

from ...errors import UnsupportedError
from ...formats.containers.checkpoint import Data
from ...ir import Value, dtypes, ops
from ...ir.formulas import arithmetic, products, reductions, spectra, views
from . import activations, arranging, attention, formulas
from .arranging import along
from .call import Call, Function, Table, listed
from .formulas import axes_of

# On each number


def _unary(formula: Callable[[Value], Value]) -> Function:
    return lambda call, x: formula(call.tensor(x))


def _math(name: ops.Function) -> Function:
    """Even `floor` and `ceil` give floats."""
    return _unary(lambda x: arithmetic.function(name, arithmetic.as_float(x)))


def _binary(formula: Callable[[Value, Value], Value]) -> Function:
    return lambda call, x1, x2: formula(*call.promoted(x1, x2))


def _divide_no_nan(a: Value, b: Value) -> Value:
    return arithmetic.where(b, a / arithmetic.where(b, b, 1), 0)


def power(call: Call, x1: Data, x2: Data) -> Value:
    base, exponent = call.promoted(x1, x2)
    return arithmetic.power(base, x2 if isinstance(x2, int | float) else exponent)


def clip(call: Call, x: Value, x_min: Data, x_max: Data) -> Value:
    x, *_ = call.promoted(x, *(bound for bound in (x_min, x_max) if bound is not None))
    return arithmetic.clip(
        x, *(None if bound is None else call.tensor(bound, x.dtype) for bound in (x_min, x_max))
    )


def where(call: Call, condition: Data, x1: Data = None, x2: Data = None) -> Value:
    if x1 is None or x2 is None:
        raise UnsupportedError("the places where a condition holds, a shape that depends on the data")
    return arithmetic.where(call.tensor(condition), *call.promoted(x1, x2))


def cast(call: Call, x: Data, dtype: str | None = None) -> Value:
    return call.tensor(x) if dtype is None else call.cast(call.tensor(x), dtypes.of(dtype))


def full_like(call: Call, x: Value, fill_value: Data, dtype: str | None = None) -> Value:
    return views.full(x.shape, call.tensor(fill_value, dtypes.of(dtype or x.dtype)))


def round_(call: Call, x: Value, decimals: int = 0) -> Value:
    if not decimals or (decimals > 0 and not x.is_float):
        return arithmetic.function("round", x)
    return arithmetic.cast(arithmetic.function("round", x * 10.0**decimals) / 10.0**decimals, x.dtype)


# Along axes


@cache
def _reduction(kind: ops.Reduction) -> Function:
    def operation(
        call: Call, x: Value, axis: Data = None, keepdims: bool = False, dtype: Data = None
    ) -> Value:
        is_narrow = x.dtype in ("bool", "int8", "int16", "uint8", "uint16")
        if kind in ("sum", "product") and is_narrow and not call.is_keras2:
            dtype = dtype or ("uint32" if x.dtype.startswith("u") else "int32")
        return reductions.reduce(kind, cast(call, x, dtype), axes_of(x, axis), keepdims)

    return operation


def _over_axes(formula: Callable[[Value, list[int], bool], Value]) -> Function:
    return lambda call, x, axis=None, keepdims=False: formula(x, axes_of(x, axis), keepdims)


def _as_indices(call: Call, indices: Value) -> Value:
    return indices if call.is_keras2 else arithmetic.cast(indices, "int32")


def _arg_extreme(kind: Literal["max", "min"]) -> Function:
    def operation(call: Call, x: Value, axis: int | None = None, keepdims: bool = False) -> Value:
        indices = reductions.arg_extreme(kind, *along(x, axis), keepdims)
        return _as_indices(call, views.with_rank(indices, x.rank) if keepdims else indices)

    return operation


def cumsum(call: Call, x: Value, axis: int | None = None, dtype: str | None = None) -> Value:
    return reductions.running_sum(
        *along(cast(call, x, dtype or ("int32" if x.dtype == "bool" else None)), axis)
    )


def cumprod(call: Call, x: Value, axis: int | None = None, dtype: str | None = None) -> Value:
    return reductions.running(
        Value.__mul__, *along(cast(call, x, dtype or ("int32" if x.dtype == "bool" else None)), axis)
    )


def rfft(call: Call, x: Value, fft_length: int | None = None) -> list[Value]:
    z = spectra.rfft(spectra.to_length(x, -1, fft_length or x.size(-1)), -1)
    return [z.real, z.imag]


def irfft(call: Call, x: list[Value], fft_length: int | None = None) -> Value:
    length = fft_length or 2 * (x[0].size(-1) - 1)
    return spectra.irfft(spectra.Complex(*x), -1, length) / length


def _sorted(x: Value, axis: int | None) -> tuple[Value, Value]:
    x, axis = along(x, axis)
    return reductions.top_k(x, x.size(axis), axis, largest=False)


def top_k(call: Call, x: Value, k: int, sorted: bool = True, is_stable: bool = True) -> list[Value]:
    """Where Keras leaves the order open, it is the sorted and stable one."""
    entries, indices = reductions.top_k(x, k, -1)
    return [entries, _as_indices(call, indices)]


def norm(call: Call, x: Value, ord: Data = None, axis: Data = None, keepdims: bool = False) -> Value:
    axes, is_default = axes_of(x, axis), ord in (None, "fro", "euclidean")
    if not is_default and (len(axes) > 1 or isinstance(ord, str)):
        raise UnsupportedError(f"a matrix norm of order {ord}")
    return reductions.norm(x, 2 if is_default else ord, axes, keepdims)


def normalize(call: Call, x: Value, axis: Data = -1, order: int = 2, epsilon: float | None = None) -> Value:
    least = 1e-7 if epsilon is None else epsilon
    if order == 2:
        return formulas.unit_length(x, axes_of(x, axis), least**2)
    return x / arithmetic.maximum(norm(call, x, order, axis, keepdims=True), least)


# Products


def _factors(call: Call, *operands: Data) -> list[Value]:
    """Keras 3 sums the products of int8 in int32."""
    factors = call.promoted(*operands)
    return (
        [call.tensor(x, "int32") for x in factors]
        if factors[0].dtype == "int8" and not call.is_keras2
        else factors
    )


def matmul(call: Call, x1: Data, x2: Data) -> Value:
    return products.matmul(*_factors(call, x1, x2))


def einsum(call: Call, *operands: Data, subscripts: str) -> Value:
    return products.einsum(subscripts, _factors(call, *operands))


def tensordot(call: Call, x1: Data, x2: Data, axes: Data = 2) -> Value:
    a, b = call.promoted(x1, x2)
    first, second = (
        (range(a.rank - axes, a.rank), range(axes)) if isinstance(axes, int) else map(listed, axes)
    )
    return products.tensordot(a, b, first, second)


def dot(call: Call, x1: Data, x2: Data) -> Value:
    return tensordot(call, x1, x2, [-1, -2 if call.tensor(x2).rank > 1 else 0])


def _camel(name: str) -> str:
    return name.title().replace("_", "")


_FUNCTIONS: dict[str, ops.Function] = {
    "Arccos": "acos", "Arcsin": "asin", "Arctan": "atan", "Ceil": "ceil", "Cos": "cos", "Cosh": "cosh",
    "Erf": "erf", "Floor": "floor", "Log": "log", "Reciprocal": "reciprocal", "Sin": "sin",
    "Arcsinh": "asinh", "Arccosh": "acosh", "Arctanh": "atanh", "Sinh": "sinh", "Sqrt": "sqrt", "Tan": "tan",
}  # fmt: skip
_COMBINATIONS: dict[str, ops.Combination] = {
    "Add": "add", "FloorDivide": "floor_divide", "Maximum": "maximum", "Minimum": "minimum",
    "Mod": "remainder", "Multiply": "multiply", "Subtract": "subtract",
}  # fmt: skip
OPERATIONS: Table = {
    **activations.OPERATIONS,
    **arranging.OPERATIONS,
    **{name: _math(function) for name, function in _FUNCTIONS.items()},
    **{name: _binary(partial(arithmetic.combine, kind)) for name, kind in _COMBINATIONS.items()},
    **{_camel(kind): _binary(partial(arithmetic.compare, kind)) for kind in get_args(ops.Comparison)},
    **{
        f"Logical{kind.title()}": _binary(partial(arithmetic.logic, kind))
        for kind in get_args(ops.Connective)
    },
    **dict.fromkeys(("Abs", "Absolute"), _unary(arithmetic.absolute)),
    **dict.fromkeys(("Divide", "TrueDivide"), _binary(lambda a, b: a / b)),
    "Arctan2": _binary(arithmetic.atan2),
    "Logaddexp": _binary(lambda a, b: arithmetic.logaddexp(*map(arithmetic.as_float, (a, b)))),
    "Hypot": _binary(lambda a, b: arithmetic.hypot(*map(arithmetic.as_float, (a, b)))),
    "Cumprod": cumprod,
    "Isnan": _unary(arithmetic.is_nan),
    "Isinf": _unary(arithmetic.is_inf),
    "Isfinite": _unary(arithmetic.is_finite),
    "Trunc": _unary(arithmetic.trunc),
    "RFFT": rfft,
    "IRFFT": irfft,
    "All": _over_axes(reductions.all_of),
    "Amax": _reduction("max"),
    "Amin": _reduction("min"),
    "Any": _over_axes(reductions.any_of),
    "Argmax": _arg_extreme("max"),
    "Argmin": _arg_extreme("min"),
    "Argsort": lambda call, x, axis=-1: _as_indices(call, _sorted(x, axis)[1]),
    "Cast": cast,
    "Clip": clip,
    "ConvertToTensor": cast,
    "Copy": lambda call, x: x,
    "Cumsum": cumsum,
    "DivideNoNan": _binary(_divide_no_nan),
    "Dot": dot,
    "DotProductAttention": attention.dot_product_attention,
    "Einsum": einsum,
    "Expm1": _unary(arithmetic.expm1),
    "FullLike": full_like,
    "Log10": _unary(lambda x: arithmetic.log(x) / math.log(10)),
    "Log1p": _unary(arithmetic.log1p),
    "Log2": _unary(lambda x: arithmetic.log(x) / math.log(2)),
    "LogicalNot": _unary(arithmetic.logical_not),
    "Logsumexp": _over_axes(reductions.logsumexp),
    "Matmul": matmul,
    "Max": _reduction("max"),
    "Mean": _reduction("mean"),
    "Min": _reduction("min"),
    "Negative": _unary(lambda x: -x),
    "Norm": norm,
    "Normalize": normalize,
    "OnesLike": lambda call, x, dtype=None: full_like(call, x, 1, dtype),
    "Power": power,
    "Prod": _reduction("product"),
    "Round": round_,
    "Rsqrt": _unary(arithmetic.rsqrt),
    "Sign": _unary(arithmetic.sign),
    "Sort": lambda call, x, axis=-1: _sorted(x, axis)[0],
    "Square": _unary(lambda x: x * x),
    "Std": _over_axes(lambda x, axes, keep: arithmetic.sqrt(reductions.variance(x, axes, keep))),
    "StopGradient": lambda call, variable: variable,
    "Sum": _reduction("sum"),
    "Tensordot": tensordot,
    "TopK": top_k,
    "Var": _over_axes(reductions.variance),
    "Where": where,
    "ZerosLike": lambda call, x, dtype=None: full_like(call, x, 0, dtype),
}
