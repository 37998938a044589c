"""Operations that make a tensor from sizes alone. Their device and layout do not matter."""

import math
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from .... import limits
from ....errors import SamplingError, UnsupportedError
from ....ir import Dim, Dtype, Operand, Size, Value, as_value, literal, sizes
from ....ir.formulas import arithmetic, indexing, views
from ....ir.formulas.arithmetic import cast, compare, function, where
from .table import CODES, TABLE, Argument, aten, dtype_for, number

_LONGEST_LIST = 4096


@aten()
def full(size: Sequence[Size], fill_value: Operand, dtype: int | None = None, **placement: Argument) -> Value:
    return views.full(size, fill_value, dtype_for(dtype, as_value(fill_value).dtype))


@aten()
def new_full(
    self: Value, size: Sequence[Size], fill_value: Operand, dtype: int | None = None, **placement: Argument
) -> Value:
    return views.full(size, fill_value, dtype_for(dtype, self.dtype))


@aten()
def full_like(self: Value, fill_value: Operand, dtype: int | None = None, **placement: Argument) -> Value:
    return new_full(self, self.shape, fill_value, dtype)


def _enter_fillers(name: str, value: float) -> None:
    """`zeros`, `new_zeros` and `zeros_like`, and their kin."""
    TABLE[name] = lambda size, **settings: full(size, value, **settings)
    TABLE[f"new_{name}"] = lambda self, size, **settings: new_full(self, size, value, **settings)
    TABLE[f"{name}_like"] = lambda self, **settings: full_like(self, value, **settings)


_enter_fillers("zeros", 0.0)
_enter_fillers("ones", 1.0)
_enter_fillers("empty", 0.0)


@aten()
def empty_permuted(size: Sequence[Size], physical_layout: Argument, **settings: Argument) -> Value:
    return full(size, 0.0, **settings)


@aten()
def scalar_tensor(s: Operand, dtype: int | None = None, **placement: Argument) -> Value:
    return cast(s, dtype_for(dtype, "float32"))


def _is_number_or_row(item: Argument) -> bool:
    """Deeper lists can share their parts, and so be far larger than the file."""
    row = item if isinstance(item, list) else [item]
    return len(row) <= _LONGEST_LIST and all(isinstance(entry, int | float) for entry in row)


@aten("tensor", "as_tensor")
def tensor(data: Argument, dtype: int | None = None, **placement: Argument) -> Value:
    if isinstance(data, list) and any(isinstance(item, Value | Dim) for item in data):
        data = views.stack([as_value(item) for item in data], 0)
    elif isinstance(data, list) and len(data) <= _LONGEST_LIST and all(map(_is_number_or_row, data)):
        return literal(data, dtype_for(dtype, literal(data).dtype))
    return cast(data, dtype_for(dtype, as_value(data).dtype))


def _working_dtype(count: Size, dtype: Dtype) -> Dtype:
    """torch spaces numbers in float64. Small engines lack that, so it is used only where it is folded."""
    return "float64" if isinstance(count, int) or dtype != "float32" else dtype


@aten()
def arange(*bounds: Operand, dtype: int | None = None, **placement: Argument) -> Value:
    """Its overloads are (end), (start, end) and (start, end, step)."""
    given = [*[0] * (len(bounds) == 1), *bounds, 1][:3]
    result = dtype_for(dtype, "float32" if any(as_value(x).is_float for x in given) else "int64")
    start, end, stride = (
        int(x) if isinstance(x, float) and x.is_integer() else x for x in map(number, given)
    )
    if any(isinstance(x, float) for x in (start, end, stride)):
        x = cast(views.arange(math.ceil((float(end) - start) / stride)), "float64")
    else:
        x = views.arange(sizes.exact_quotient(end - start, stride) or -((start - end) // stride))
    x = x if stride == 1 else x * stride
    return cast(x if start == 0 else x + start, result)


@aten()
def linspace(
    start: Operand, end: Operand, steps: Size, dtype: int | None = None, **placement: Argument
) -> Value:
    """As in torch, the second half is counted back from the end."""
    result = dtype_for(dtype, "float32")
    first, last, places = (cast(x, _working_dtype(steps, result)) for x in (start, end, views.arange(steps)))
    if not as_value(0, result).is_float:
        first, last = (cast(cast(x, result), x.dtype) for x in (first, last))
    step = (last - first) / sizes.maximum(steps - 1, 1)
    is_early = compare("less", places, sizes.maximum(steps // 2, 1))
    return cast(
        where(is_early, first + step * places, last - step * (cast(steps - 1, step.dtype) - places)), result
    )


@aten()
def logspace(
    start: Operand,
    end: Operand,
    steps: Size,
    base: float = 10,
    dtype: int | None = None,
    **placement: Argument,
) -> Value:
    result = dtype_for(dtype, "float32")
    exponents = linspace(start, end, steps, CODES[_working_dtype(steps, result)])
    return cast(arithmetic.power(float(base), exponents), result)


def _cosine_window(weights: Sequence[float], length: Size, periodic: bool, dtype: int | None) -> Value:
    """A sum of cosines, with alternating signs."""
    result = dtype_for(dtype, "float32")
    if length == 1:
        return views.full([1], 1, result)
    turns = cast(views.arange(length), _working_dtype(length, result)) / (length if periodic else length - 1)
    waves = (function("cos", turns * (2 * math.pi * k)) * (-1) ** k * x for k, x in enumerate(weights))
    return cast(reduce(Value.__add__, waves), result)


@aten()
def hann_window(
    window_length: Size, periodic: bool = True, dtype: int | None = None, **placement: Argument
) -> Value:
    return _cosine_window([0.5, 0.5], window_length, periodic, dtype)


@aten()
def hamming_window(
    window_length: Size,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    dtype: int | None = None,
    **placement: Argument,
) -> Value:
    return _cosine_window([alpha, beta], window_length, periodic, dtype)


@aten()
def blackman_window(
    window_length: Size, periodic: bool = True, dtype: int | None = None, **placement: Argument
) -> Value:
    return _cosine_window([0.42, 0.5, 0.08], window_length, periodic, dtype)


def _triangle_indices(
    name: str, row: int, col: int, offset: int = 0, dtype: int | None = None, **placement: Argument
) -> Value:
    limits.VALUE_SIZE.check(row * col, f"a `{name}`")
    return literal(getattr(np, name)(row, offset, col), dtype_for(dtype, "int64"))


TABLE.update({name: partial(_triangle_indices, name) for name in ("tril_indices", "triu_indices")})


@aten()
def eye(n: Size, m: Size | None = None, dtype: int | None = None, **placement: Argument) -> Value:
    return cast(indexing.one_hot(views.arange(n), n if m is None else m), dtype_for(dtype, "float32"))


def _sample(*arguments: Argument, **settings: Argument) -> UnsupportedError:
    """The error is the result, so it is raised only if an output needs the sample."""
    return SamplingError("a random sample")


SAMPLERS = (
    "rand", "randn", "randint", "rand_like", "randn_like", "randint_like", "normal", "normal_functional",
    "uniform", "bernoulli", "multinomial", "exponential", "poisson", "randperm", "_standard_gamma",
    "_sample_dirichlet",
)  # fmt: skip
TABLE.update(dict.fromkeys(SAMPLERS, _sample))
