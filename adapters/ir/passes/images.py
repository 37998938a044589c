"""The expansions of the operations on images."""

import math

from msgspec.structs import replace

from .. import ops, shapes, sizes
from ..formulas import indexing, layers, reductions, sampling, views
from ..formulas.arithmetic import cast, compare, logic
from ..graph import Value, apply
from ..sizes import Size


def expand(op: ops.WindowOp | ops.Resize, x: Value, *weights: Value) -> Value:
    """One step towards primitives."""
    if op.channels == "last":
        y = apply(replace(op, channels="first"), views.move_axis(x, -1, 1), *weights)
        return views.move_axis(y, 1, -1)
    match op:
        case ops.Conv(layout="in_out") | ops.ConvTranspose(layout="in_out"):
            kernel = views.permute(weights[0], [-1, -2, *range(x.rank - 2)])
            return apply(replace(op, layout="out_in"), x, kernel, *weights[1:])
        case ops.Conv():
            padded = views.pad(x, dict(enumerate(op.window(x.shape[2:], weights[0].shape).pads, 2)))
            return apply(replace(op, padding="valid"), padded, *weights)
        case ops.ConvTranspose():
            window = op.window(x.shape[2:], weights[0].shape)
            ends = zip(window.pads, op.extra(window), strict=True)
            margins = {axis: (-a, extra - b) for axis, ((a, b), extra) in enumerate(ends, 2)}
            y = views.pad(apply(replace(op, padding="valid", output_padding=0), x, weights[0]), margins)
            return y + layers.per_channel(weights[1], y, "first") if weights[1:] else y
        case ops.Pool():
            return _pool(op, x)
        case ops.GlobalPool(kind, keep):
            return reductions.reduce("max" if kind == "max" else "mean", x, range(2, x.rank), keep)
        case ops.AdaptivePool():
            return _adaptive_pool(op, x)
        case ops.Resize():
            return _antialiased(op, x)
    raise TypeError(f"{type(op).__name__} has no expansion")


def _antialiased(op: ops.Resize, x: Value) -> Value:
    kernel = sampling.triangle if op.mode == "linear" else sampling.cubic
    axes = zip(x.shape[2:], op.shape_of(x.shape)[2:], ops.each_axis(op.factor, x.rank - 2), strict=True)
    for axis, (old, new, factor) in reversed(list(enumerate(axes, 2))):
        if op.align_corners:
            ratio = cast(old - 1 if new != 1 else 0, x.dtype) / sizes.maximum(new - 1, 1)
        else:
            ratio = cast(1 / factor, x.dtype) if factor else cast(old, x.dtype) / new
        if new != old:
            x = sampling.resampled(x, axis, new, ratio, kernel, antialias=True)
    return x


def _pool(op: ops.Pool, x: Value) -> Value:
    """The padding is made first, where it counts or depends on the image's size."""
    window = op.window(x.shape[2:])
    bare = replace(op, padding="valid", ceil=False, count_padding=False, divisor=None)
    margins = dict(enumerate(window.pads, 2))
    if op.kind == "max":
        return apply(bare, views.pad(x, margins, fill=-math.inf))
    y = apply(bare, views.pad(x, margins))
    if op.divisor:
        return y * (math.prod(window.size) / op.divisor)
    counted = (
        replace(op, ceil=False).window(x.shape[2:]).pads if op.count_padding else [(0, 0)] * len(margins)
    )
    if counted == window.pads:
        return y
    # The share of each window that counts.
    ones = views.full(
        [1, 1, *(n + sum(pair) for n, pair in zip(x.shape[2:], counted, strict=True))], 1, x.dtype
    )
    rest = [(a - c, b - d) for (a, b), (c, d) in zip(window.pads, counted, strict=True)]
    return y / apply(bare, views.pad(ones, dict(enumerate(rest, 2))))


def _adaptive_pool(op: ops.AdaptivePool, x: Value) -> Value:
    image, result = x.shape[2:], op.shape_of(x.shape)[2:]
    if set(result) == {1}:
        return apply(ops.GlobalPool(op.kind, keep=True), x)
    if shapes.is_known((*image, *result)) and all(
        old % new == 0 for old, new in zip(image, result, strict=True)
    ):
        return apply(
            ops.Pool(op.kind, tuple(int(old // new) for old, new in zip(image, result, strict=True))), x
        )
    for axis, new in enumerate(result, 2):
        if new != x.shape[axis]:
            x = _adaptive_axis(op, x, axis, new)
    return x


def _adaptive_axis(op: ops.AdaptivePool, x: Value, axis: int, new: Size) -> Value:
    old = x.shape[axis]
    if op.kind == "max":
        return reductions.reduce("max", indexing.take(x, axis, sampling.adaptive_taps(old, new)), [axis + 1])
    starts, stops = sampling.adaptive_windows(old, new)
    entries = views.arange(old)
    is_inside = logic("and", compare("less_equal", starts, entries), compare("less", entries, stops))
    shares = views.swap_axes(cast(is_inside, x.dtype) / (stops - starts), 0, 1)
    return views.move_axis(apply(ops.MatMul(), views.move_axis(x, axis, -1), shares), -1, axis)
