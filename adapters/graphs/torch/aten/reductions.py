"""Operations that compute along axes."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np

from ....ir import Value, literal
from ....ir.formulas import arithmetic, indexing, reductions, views
from ....ir.formulas.arithmetic import cast
from ....ir.formulas.reductions import reduce
from .table import TABLE, Argument, Dims, aten, dims_of, dtype_for

Extreme = Literal["max", "min"]


def to_add_up(x: Value, dtype: int | None) -> Value:
    """Unless they are given a dtype, integers of any width are added up as int64."""
    return cast(x, dtype_for(dtype, x.dtype if x.is_float else "int64"))


@aten()
def mean(self: Value, dim: Dims = None, keepdim: bool = False, dtype: int | None = None) -> Value:
    return reduce("mean", cast(self, dtype_for(dtype, self.dtype)), dims_of(self, dim), keepdim)


@aten("sum")
def total(self: Value, dim: Dims = None, keepdim: bool = False, dtype: int | None = None) -> Value:
    x = to_add_up(self, dtype)
    return cast(reduce("sum", x, dims_of(self, dim), keepdim), x.dtype)


@aten()
def prod(self: Value, dim: Dims = None, keepdim: bool = False, dtype: int | None = None) -> Value:
    x = to_add_up(self, dtype)
    return cast(reduce("product", x, dims_of(self, dim), keepdim), x.dtype)


@aten()
def amax(self: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    return reduce("max", self, dims_of(self, dim), keepdim)


@aten()
def amin(self: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    return reduce("min", self, dims_of(self, dim), keepdim)


def arg_extreme(kind: Extreme, self: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    if dim is not None:
        return reductions.arg_extreme(kind, self, dim, keepdim)
    best = reductions.arg_extreme(kind, views.reshape(self, [1, -1]), 1)
    return views.reshape(best, [1] * self.rank if keepdim else [])


def extreme(kind: Extreme, self: Value, dim: int | Value | None = None, keepdim: bool = False) -> Argument:
    """Its overloads are of two tensors, of all entries, and along an axis with the indices."""
    if isinstance(dim, Value):
        return arithmetic.combine("maximum" if kind == "max" else "minimum", self, dim)
    values = reduce(kind, self, dims_of(self, dim), keepdim)
    return values if dim is None else (values, arg_extreme(kind, self, dim, keepdim))


TABLE.update(argmax=partial(arg_extreme, "max"), argmin=partial(arg_extreme, "min"))
TABLE.update(max=partial(extreme, "max"), min=partial(extreme, "min"))


@aten()
def aminmax(self: Value, dim: int | None = None, keepdim: bool = False) -> tuple[Value, Value]:
    return amin(self, dim, keepdim), amax(self, dim, keepdim)


@aten()
def count_nonzero(self: Value, dim: Dims = None) -> Value:
    return total(cast(self, "bool"), dim)


@aten()
def nansum(self: Value, dim: Dims = None, keepdim: bool = False, dtype: int | None = None) -> Value:
    return total(arithmetic.where(arithmetic.is_nan(self), False, self), dim, keepdim, dtype)


def _truths(kind: Extreme, self: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    """`any` and `all`. Of uint8 they give uint8."""
    y = reduce(kind, cast(self, "bool"), [] if dim == [] else dims_of(self, dim), keepdim)
    return cast(y, "uint8") if self.dtype == "uint8" else y


TABLE.update(any=partial(_truths, "max"), all=partial(_truths, "min"))


@aten()
def var_mean(
    self: Value,
    dim: Dims = None,
    unbiased: bool = True,
    keepdim: bool = False,
    correction: float | None = None,
) -> tuple[Value, Value]:
    if isinstance(dim, bool):  # the overload without axes
        return var_mean(self, None, dim)
    correction = int(unbiased) if correction is None else correction
    return reductions.variance(self, dims_of(self, dim), keepdim, correction), mean(self, dim, keepdim)


@aten()
def std_mean(self: Value, *settings: Argument, **named: Argument) -> tuple[Value, Value]:
    variance, centre = var_mean(self, *settings, **named)
    return arithmetic.sqrt(variance), centre


@aten()
def var(self: Value, *settings: Argument, **named: Argument) -> Value:
    return var_mean(self, *settings, **named)[0]


@aten()
def std(self: Value, *settings: Argument, **named: Argument) -> Value:
    return std_mean(self, *settings, **named)[0]


@aten()
def logsumexp(self: Value, dim: Dims, keepdim: bool = False) -> Value:
    return reductions.logsumexp(self, dims_of(self, dim), keepdim)


@aten("linalg_vector_norm", "norm")
def norm(
    self: Value, ord: float | None = 2, dim: Dims = None, keepdim: bool = False, dtype: int | None = None
) -> Value:
    x = cast(self, dtype_for(dtype, self.dtype))
    return reductions.norm(x, 2 if ord is None else ord, dims_of(self, dim), keepdim)


@aten()
def frobenius_norm(self: Value, dim: Sequence[int], keepdim: bool = False) -> Value:
    return norm(self, 2, dim, keepdim)


@aten()
def mse_loss(self: Value, target: Value, reduction: int = 1) -> Value:
    """Curiosity models use it without a reduction, which is 0. The mean is 1, and the sum is 2."""
    squares = arithmetic.power(self - target, 2)
    return squares if reduction == 0 else (mean if reduction == 1 else total)(squares)


@aten()
def cosine_similarity(x1: Value, x2: Value, dim: int = 1, eps: float = 1e-8) -> Value:
    a, b = (
        x / arithmetic.clip(norm(x, 2, dim, keepdim=True), eps, None) for x in views.broadcast_all([x1, x2])
    )
    return total(a * b, dim)


@aten()
def pairwise_distance(x1: Value, x2: Value, p: float = 2, eps: float = 1e-6, keepdim: bool = False) -> Value:
    return norm(x1 - x2 + eps, p, -1, keepdim)


@aten("cdist", "_cdist_forward")
def cdist(x1: Value, x2: Value, p: float = 2, compute_mode: int | None = None) -> Value:
    return norm(views.unsqueeze(x1, -2) - views.unsqueeze(x2, -3), p, -1)


@aten("pdist", "_pdist_forward")
def pdist(self: Value, p: float = 2) -> Value:
    first, second = map(literal, np.triu_indices(int(self.size(0)), 1))
    return norm(indexing.take(self, 0, first) - indexing.take(self, 0, second), p, -1)


@aten()
def dist(self: Value, other: Value, p: float = 2) -> Value:
    return norm(self - other, p)


@aten()
def nanmean(self: Value, dim: Dims = None, keepdim: bool = False, dtype: int | None = None) -> Value:
    return nansum(self, dim, keepdim, dtype) / total(arithmetic.compare("equal", self, self), dim, keepdim)
