"""Operations that rank entries, or look for them."""

import math
from collections.abc import Iterable
from functools import partial

from ....ir import Operand, Size, Value, as_value, ops
from ....ir.formulas import indexing, reductions, views
from ....ir.formulas.arithmetic import cast, combine, compare, function, is_nan, logical_not, maximum, where
from .arithmetic import promoted
from .table import TABLE, Argument, aten
from .views import flatten

# How a quantile's rank gives the two entries that it lies between.
_ROUNDINGS: dict[str, tuple[ops.Function, ops.Function]] = {
    "linear": ("floor", "ceil"), "midpoint": ("floor", "ceil"), "lower": ("floor", "floor"),
    "higher": ("ceil", "ceil"), "nearest": ("round", "round"),
}  # fmt: skip


@aten()
def topk(
    self: Value, k: Size, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Value, Value]:
    return reductions.top_k(self, k, dim, largest) if self.rank else (self, cast(0, "int64"))


@aten()
def sort(self: Value, dim: int = -1, descending: bool = False, stable: bool = False) -> tuple[Value, Value]:
    return topk(self, self.size(dim), dim, largest=descending)


@aten()
def argsort(self: Value, dim: int = -1, descending: bool = False, stable: bool = False) -> Value:
    return sort(self, dim, descending)[1]


@aten()
def msort(self: Value) -> Value:
    return sort(self, 0)[0]


def _at(ranked: Iterable[Value], dim: int, places: Value, keepdim: bool) -> tuple[Value, ...]:
    """The entries and the indices at one place of each sorted line."""
    picked = (indexing.take_along_axis(x, dim, views.with_rank(places, x.rank)) for x in ranked)
    return tuple(x if keepdim else views.squeeze(x, [dim]) for x in picked)


def _nan_last(self: Value, dim: int) -> tuple[tuple[Value, Value], Value]:
    """Sorted, and the count of the numbers before the first NaN."""
    x = views.with_rank(self, 1)
    if not x.is_float:
        return sort(x, dim), as_value(x.size(dim))
    count = reductions.reduce("sum", compare("equal", x, x), [dim], keep=True)
    return sort(where(is_nan(x), math.inf, x), dim), count


@aten()
def kthvalue(self: Value, k: Size, dim: int = -1, keepdim: bool = False) -> tuple[Value, ...]:
    last = (views.cut(x, dim, -1) for x in topk(views.with_rank(self, 1), k, dim, largest=False))
    return tuple(x if keepdim and self.rank else views.squeeze(x, [dim]) for x in last)


@aten()
def median(self: Value, dim: int | None = None, keepdim: bool = False) -> Argument:
    """The lower of two middle entries. Its overloads are of all entries, and along an axis."""
    return (
        median(flatten(self), 0)[0]
        if dim is None
        else kthvalue(self, (self.size(dim) + 1) // 2, dim, keepdim)
    )


@aten()
def nanmedian(self: Value, dim: int | None = None, keepdim: bool = False) -> Argument:
    if dim is None:
        return nanmedian(flatten(self), 0)[0]
    (_, order), count = _nan_last(self, dim)
    ranked = indexing.gather(views.with_rank(self, 1), dim, order), order
    return _at(ranked, dim, combine("truncate_divide", count - 1, 2), keepdim and self.rank > 0)


@aten()
def mode(self: Value, dim: int = -1, keepdim: bool = False) -> tuple[Value, ...]:
    """The smallest of the commonest entries, and the index of the last one like it."""
    x = views.with_rank(self, 1)
    ranked = sort(x, dim)
    places = views.positions(x, dim)
    is_first = compare("not_equal", ranked[0], views.roll(ranked[0], dim, 1))
    run_lengths = places - reductions.running(maximum, where(is_first, places, 0), dim)
    return _at(
        ranked, dim, reductions.arg_extreme("max", run_lengths, dim, keep=True), keepdim and self.rank > 0
    )


def quantile(
    skips_nan: bool,
    self: Value,
    q: Operand,
    dim: int | None = None,
    keepdim: bool = False,
    interpolation: str = "linear",
) -> Value:
    """The quantiles are on a new first axis, unless `q` is one number."""
    x = flatten(self) if dim is None else views.move_axis(views.with_rank(self, 1), dim, -1)
    (ranked, _), count = _nan_last(x, -1)
    shares = cast(q, x.dtype)
    ranks = views.with_rank(shares, 1) * maximum(count - 1, 0)
    below, above = (function(name, ranks) for name in _ROUNDINGS[interpolation])
    y = low = indexing.gather(ranked, -1, cast(below, "int64"))
    if interpolation in ("linear", "midpoint"):
        high = indexing.gather(ranked, -1, cast(above, "int64"))
        y = low + (high - low) * (ranks - below if interpolation == "linear" else 0.5)
    y = where(compare("less", count, 1 if skips_nan else x.size(-1)), math.nan, y)
    kept = [1 if dim is None or axis == self.axis(dim) else n for axis, n in enumerate(self.shape)]
    return views.reshape(views.move_axis(y, -1, 0), [*shares.shape, *(kept if keepdim else x.shape[:-1])])


TABLE.update(quantile=partial(quantile, False), nanquantile=partial(quantile, True))


@aten()
def searchsorted(
    sorted_sequence: Value,
    self: Operand,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Value | None = None,
) -> Value:
    entries = sorted_sequence if sorter is None else indexing.gather(sorted_sequence, -1, sorter)
    places = indexing.search_sorted(*promoted(entries, self), right or side == "right")
    return cast(places, "int32" if out_int32 else "int64")


@aten()
def bucketize(self: Operand, boundaries: Value, out_int32: bool = False, right: bool = False) -> Value:
    return searchsorted(boundaries, self, out_int32, right)


@aten()
def isin(
    elements: Operand, test_elements: Operand, assume_unique: bool = False, invert: bool = False
) -> Value:
    is_equal = compare("equal", views.unsqueeze(as_value(elements), -1), flatten(as_value(test_elements)))
    is_in = reductions.any_of(is_equal, [-1])
    return logical_not(is_in) if invert else is_in
