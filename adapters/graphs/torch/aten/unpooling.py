"""Where a max pool found its values, and the unpooling that puts them back there."""

import math
from collections.abc import Sequence

import numpy as np

from .... import limits
from ....ir import shapes
from ....ir.tensor import Array
from ...flow import arithmetic, indexing, joining, views
from ...flow.arithmetic import combine, compare, reduce, where
from ...flow.flow import Flow, Graph
from .table import Argument, aten


def max_pool_indices(
    rank: int,
    g: Graph,
    pooled: Flow,
    self: Flow,
    kernel_size: Argument,
    stride: Argument = (),
    padding: Argument = 0,
    dilation: Argument = 1,
    ceil_mode: bool = False,
) -> Flow:
    """The place of each window's first maximum, counted through one channel."""
    lengths, counts = shapes.known(self.shape[-rank:]), shapes.known(pooled.shape[-rank:])
    settings = [
        np.broadcast_to(each, rank) for each in (kernel_size, stride or kernel_size, padding, dilation)
    ]
    taps = [_taps(*axis) for axis in zip(lengths, counts, *settings, strict=True)]
    places = g.literal(taps[0])
    if rank == 2:
        rows = g.literal(taps[0][:, None, :, None] * lengths[1])
        places = combine(g, "add", rows, g.literal(taps[1][None, :, None, :]))
        places = views.reshape(g, places, [*counts, -1])
    windows = indexing.take(g, views.regroup(g, self, self.rank - rank, self.rank, [-1]), -1, places)
    best = arithmetic.argmax(g, windows, -1, keep=True)
    is_best = compare(g, "equal", best, views.arange(g, places.size(-1)))
    return reduce(g, "sum", where(g, is_best, places, 0), [windows.rank - 1])


def _taps(length: int, count: int, kernel: int, stride: int, padding: int, dilation: int) -> Array:
    """[windows, kernel]: what each window reads. In the padding it reads its nearest entry again."""
    taps = stride * np.arange(count)[:, None] - padding + dilation * np.arange(kernel)
    first = np.where(taps >= 0, taps, length - 1).min(1, keepdims=True)
    last = np.where(taps < length, taps, 0).max(1, keepdims=True)
    return np.asarray(np.clip(taps, first, last))


@aten()
def max_unpool2d(g: Graph, self: Flow, indices: Flow, output_size: Sequence[int]) -> Flow:
    """Each place looks for the last entry that names it, so the work grows with the square of the image."""
    values, places = (views.regroup(g, x, x.rank - 2, x.rank, [-1]) for x in (self, indices))
    count, size = values.size(-1), math.prod(output_size)
    limits.VALUE_SIZE.check(math.prod(shapes.known(values.value.shape)) * size, "a max unpooling")
    targets = views.unsqueeze(g, views.arange(g, size), 1)
    is_named = compare(g, "equal", views.unsqueeze(g, places, -2), targets)
    numbers = combine(g, "add", views.arange(g, count), 1)
    sources = reduce(g, "max", where(g, is_named, numbers, 0), [values.rank])
    padded = joining.concat(g, [views.cut(g, values, -1, 0, 1), values], -1)
    found = where(g, compare(g, "greater", sources, 0), indexing.gather(g, padded, -1, sources), 0.0)
    return views.regroup(g, found, found.rank - 1, found.rank, output_size)
