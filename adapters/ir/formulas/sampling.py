"""Reading an image between its entries."""

import math
from collections.abc import Callable

from .. import ops, sizes
from ..graph import Operand, Value, apply
from ..sizes import Size
from . import arithmetic, indexing, reductions, views
from .arithmetic import absolute, cast, clip, compare, where

# An entry's share in a place, by its distance from that.
Kernel = Callable[[Value], Value]


def triangle(distance: Value) -> Value:
    return arithmetic.maximum(1 - distance, 0)


def cubic(distance: Value, a: float = -0.5) -> Value:
    """Keys's kernel. `a` is its slope at 1."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return where(compare("less", distance, 1), near, where(compare("less", distance, 2), far, 0))


def lanczos(radius: int, distance: Value) -> Value:
    angle = arithmetic.maximum(distance, 1e-9) * math.pi  # its limit at 0 is 1
    waves = arithmetic.function("sin", angle) * arithmetic.function("sin", angle / radius)
    return where(compare("less", distance, radius), radius * waves / (angle * angle), 0)


def resampled(x: Value, axis: int, new: Size, ratio: Value, kernel: Kernel, antialias: bool) -> Value:
    """One axis at a new size, with `ratio` old entries to each new one.

    The shares inside the image sum to 1.
    """
    centres = (cast(views.arange(new), ratio.dtype) + 0.5) * ratio
    distance = absolute(views.unsqueeze(views.arange(x.size(axis)), 1) - centres + 0.5)
    shares = kernel(distance / arithmetic.maximum(ratio, 1) if antialias else distance)
    shares = cast(shares / reductions.reduce("sum", shares, [0]), x.dtype)
    return views.move_axis(apply(ops.MatMul(), views.move_axis(x, axis, -1), shares), -1, axis)


def grid_sample(op: ops.GridSample, x: Value, grid: Value) -> Value:
    """The entries round each place are gathered from the flattened image, and weighed."""
    points = views.regroup(grid, 1, grid.rank - 1, [-1])
    taps = [_taps(op, views.select(points, 2, -1 - axis), size) for axis, size in enumerate(x.shape[2:])]
    places, shares = taps[0]
    for size, (inner_places, inner_shares) in zip(x.shape[3:], taps[1:], strict=True):
        places = _pairs(places * size, inner_places, Value.__add__)
        shares = _pairs(shares, inner_shares, Value.__mul__)
    flat = views.reshape(places, [x.shape[0], 1, sizes.product(places.row)])
    entries = indexing.take_along_axis(views.regroup(x, 2, x.rank, [-1]), 2, flat)
    weighed = views.regroup(entries, 2, 3, places.row) * views.unsqueeze(shares, 1)
    return views.regroup(reductions.reduce("sum", weighed, [3]), 2, 3, grid.shape[1:-1])


def _pairs(outer: Value, inner: Value, combine: Callable[[Value, Value], Value]) -> Value:
    return views.regroup(combine(views.unsqueeze(outer, 3), views.unsqueeze(inner, 2)), 2, 4, [-1])


def _taps(op: ops.GridSample, grid: Value, size: Size) -> tuple[Value, Value]:
    """The indices and the shares of the entries on one axis, as [samples, points, taps]."""
    places = (grid + 1) / 2 * (size - 1) if op.align_corners else ((grid + 1) * size - 1) / 2
    places = views.unsqueeze(places if op.mode == "cubic" else _padded(op, places, size), 2)
    if op.mode == "nearest":
        indices = arithmetic.function("round", places)
        shares = views.full(indices.shape, 1, grid.dtype)
    elif op.mode == "linear":
        indices = arithmetic.function("floor", places) + views.arange(2)
        shares = 1 - absolute(places - indices)
    else:
        indices = arithmetic.function("floor", places) + (views.arange(4) - 1)
        shares, indices = cubic(absolute(places - indices), -0.75), _padded(op, indices, size)
    inside = clip(indices, 0, size - 1)
    # A NaN becomes any integer, so those are clipped too.
    return clip(cast(inside, "int64"), 0, size - 1), where(compare("equal", inside, indices), shares, 0)


def _padded(op: ops.GridSample, places: Value, size: Size) -> Value:
    if op.padding == "reflection":
        start, span = (0.0, sizes.maximum(size - 1, 1)) if op.align_corners else (-0.5, size)
        places = (
            start - absolute(arithmetic.combine("fmod", absolute(places - start), 2 * span) - span) + span
        )
    return places if op.padding == "zeros" else clip(places, 0, size - 1)


def even_places(size: Size, align_corners: bool, like: Value) -> Value:
    """The centres of an axis's entries, in a grid's terms."""
    steps: Operand = sizes.maximum(size - 1, 1) if align_corners else size
    return cast(views.arange(size) * 2 + (1 - size), like.dtype) / steps


def adaptive_windows(old: Size, new: Size) -> tuple[Value, Value]:
    """Where each window of an adaptive pool starts and stops, as [new, 1]."""
    counts = views.unsqueeze(views.arange(new), 1)
    stops = arithmetic.combine("floor_divide", (counts + 1) * old + (new - 1), new)
    return arithmetic.combine("floor_divide", counts * old, new), stops


def adaptive_taps(old: Size, new: Size) -> Value:
    """[new, taps]: what each of those windows reads. A short one repeats its last entry."""
    starts, stops = adaptive_windows(old, new)
    return arithmetic.minimum(starts + views.arange((old + new - 1) // new + 1), stops - 1)
