"""Computing along axes."""

import math
from collections.abc import Callable, Iterable
from typing import Literal

from .. import loops, ops, shapes, sizes
from ..graph import Value, apply
from ..sizes import Size
from . import arithmetic, indexing, views
from .arithmetic import cast, compare, where


def reduce(kind: ops.Reduction, x: Value, axes: Iterable[int], keep: bool = False) -> Value:
    """With no axes, x is left as it is. The largest and the smallest of truth values are truth values."""
    listed = tuple(sorted(set(map(x.axis, axes)))) if x.rank else ()
    if not listed:
        return arithmetic.as_float(x) if kind == "mean" else x
    y = apply(ops.Reduce(kind, listed, keep), x)
    return cast(y, x.dtype) if kind in ("max", "min") else y


def any_of(x: Value, axes: Iterable[int], keep: bool = False) -> Value:
    return reduce("max", cast(x, "bool"), axes, keep)


def all_of(x: Value, axes: Iterable[int], keep: bool = False) -> Value:
    return reduce("min", cast(x, "bool"), axes, keep)


def running_sum(x: Value, axis: int, is_reversed: bool = False) -> Value:
    if is_reversed:
        return views.reverse(running_sum(views.reverse(x, axis), axis), axis)
    return apply(ops.RunningSum(axis=x.axis(axis)), x) if x.rank else x


def running(
    combine: Callable[[Value, Value], Value], x: Value, axis: int, is_reversed: bool = False
) -> Value:
    """Each entry combined with all before it. `combine` takes the earlier first, and must be associative."""
    if is_reversed:
        return views.reverse(running(combine, views.reverse(x, axis), axis), axis)
    if not isinstance(length := x.size(axis), int):

        def step(total: Value, entry: Value, place: Value) -> list[Value]:
            return [where(compare("equal", place, 0), entry, combine(total, entry))] * 2

        entries = views.move_axis(x, axis, 0)
        _, totals = loops.scan(step, [views.select(entries, 0, 0)], [entries, views.arange(length)])
        return views.move_axis(totals, 0, axis)
    reach = 1
    while reach < length:  # each round doubles the number of entries that a total holds
        later = combine(views.cut(x, axis, 0, -reach), views.cut(x, axis, reach))
        x, reach = views.concat([views.cut(x, axis, 0, reach), later], axis), 2 * reach
    return x


def softmax(x: Value, axis: int, log: bool = False) -> Value:
    return views.reshape(apply(ops.Softmax(log, axis=x.axis(axis)), views.with_rank(x, 1)), x.shape)


def logsumexp(x: Value, axes: Iterable[int], keep: bool = False) -> Value:
    """An infinite peak is not subtracted, so that a row which is all masked gives -inf and not NaN."""
    x, axes = arithmetic.as_float(x), list(axes)
    peak = reduce("max", x, axes, keep=True)
    peak = where(arithmetic.is_finite(peak), peak, 0)
    y = arithmetic.log(reduce("sum", arithmetic.exp(x - peak), axes, keep=True)) + peak
    return y if keep else views.squeeze(y, axes)


def variance(x: Value, axes: Iterable[int], keep: bool = False, correction: float = 0) -> Value:
    """The sum of the squared deviations, over their number less `correction`."""
    axes = list(axes)
    centred = x - reduce("mean", x, axes, keep=True)
    if not correction:
        return reduce("mean", centred * centred, axes, keep)
    count = sizes.product(map(x.size, set(map(x.axis, axes))))
    shapes.require(sizes.bounds(count)[1] > correction, "a variance needs more than one number")
    return reduce("sum", centred * centred, axes, keep) / (cast(count, centred.dtype) - correction)


def norm(x: Value, order: float, axes: Iterable[int], keep: bool = False) -> Value:
    """The norm of the vectors that the axes hold."""
    x = arithmetic.as_float(x)
    if order == 2:
        return arithmetic.sqrt(reduce("sum", x * x, axes, keep))
    size = arithmetic.absolute(x)
    if math.isinf(order):
        return reduce("max" if order > 0 else "min", size, axes, keep)
    if order in (0, 1):
        return reduce("sum", size if order else cast(compare("not_equal", x, 0), x.dtype), axes, keep)
    return arithmetic.power(reduce("sum", arithmetic.power(size, order), axes, keep), 1 / order)


def arg_extreme(kind: Literal["max", "min"], x: Value, axis: int, keep: bool = False) -> Value:
    """The index of the first entry that is the largest, or the smallest."""
    return apply(ops.ArgExtreme(kind, keep and x.rank > 0, axis=x.axis(axis)), views.with_rank(x, 1))


def top_k(x: Value, k: Size, axis: int, largest: bool = True) -> tuple[Value, Value]:
    """The entries and their indices. With k as large as the axis, this is a stable sort."""
    indices = apply(ops.TopK(k, largest, axis=x.axis(axis)), x)
    return indexing.gather(x, axis, indices), indices
