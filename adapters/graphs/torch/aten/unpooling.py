"""Where a max pool found its values, and the unpooling that puts them back there."""

from collections.abc import Sequence

from ....ir import Dim, Size, Value, ops, sizes
from ....ir.formulas import indexing, reductions, views
from ....ir.formulas.arithmetic import clip, compare, where
from .table import Argument, aten


def max_pool_indices(x: Value, pooled: Value, window: ops.Window) -> Value:
    rank = len(window.size)
    return places_of_maxima(
        x, [_taps(x.size(i - rank), pooled.size(i - rank), window, i) for i in range(rank)]
    )


def places_of_maxima(x: Value, taps_by_axis: Sequence[Value]) -> Value:
    """The place of each window's first maximum, counted through one channel."""
    rank = len(taps_by_axis)
    places: Value | None = None
    for axis, taps in enumerate(taps_by_axis):
        ones = [1] * (rank - 1 - axis)
        taps = views.reshape(taps, [taps.size(0), *[1] * (rank - 1), taps.size(1), *ones])
        places = taps if places is None else places * x.size(axis - rank) + taps
    places = views.regroup(places or x, rank, 2 * rank, [-1])
    windows = indexing.take(views.regroup(x, x.rank - rank, x.rank, [-1]), -1, places)
    best = reductions.arg_extreme("max", windows, -1, keep=True)
    return views.squeeze(indexing.take_along_axis(views.with_rank(places, best.rank), -1, best), [-1])


def _taps(length: Size, count: Size, window: ops.Window, axis: int) -> Value:
    """[windows, kernel]: what each window reads. In the padding it reads its nearest entry again."""
    starts = views.unsqueeze(views.arange(count), 1) * window.strides[axis] - window.pads[axis][0]
    taps = starts + views.arange(window.size[axis]) * window.dilations[axis]
    first = reductions.reduce("min", where(compare("less", taps, 0), length - 1, taps), [1], keep=True)
    last = reductions.reduce("max", where(compare("less", taps, length), taps, 0), [1], keep=True)
    return clip(taps, first, last)


@aten("max_unpool2d", "max_unpool3d")
def max_unpool(self: Value, indices: Value, output_size: Sequence[Size], *window: Argument) -> Value:
    start = self.rank - len(output_size)
    values, places = (views.regroup(x, start, x.rank, [-1]) for x in (self, indices))
    zeros = views.full([*self.shape[:start], sizes.product(output_size)], 0, self.dtype)
    if isinstance(count := zeros.size(-1), Dim):  # at some sizes the pool's input is larger than the result
        places = clip(places, None, count - 1)
    return views.regroup(indexing.scatter(zeros, -1, places, values), start, start + 1, output_size)
