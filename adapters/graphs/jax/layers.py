"""Products, convolutions, pools and norms."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np

from ...errors import UnsupportedError
from ...ir import Dtype, Size, Value, apply, ops, shapes, sizes
from ...ir.formulas import indexing, layers, products, reductions, views
from ...ir.formulas.arithmetic import cast
from ...ir.shapes import Shape
from .table import TABLE, primitive

Axes: TypeAlias = Sequence[int]
Pads: TypeAlias = Sequence[Sequence[Size]]
# The axes of each side that are summed over, and those along which the products are stacked.
DotDimensions: TypeAlias = tuple[tuple[Axes, Axes], tuple[Axes, Axes]]

_WIDEST_PADDING = 1 << 12  # that a layer can state


@primitive()
def dot_general(lhs: Value, rhs: Value, dimension_numbers: DotDimensions, dtype: Dtype) -> Value:
    (lhs_summed, rhs_summed), (lhs_stacked, rhs_stacked) = dimension_numbers
    lhs, rhs = cast(lhs, dtype), cast(rhs, dtype)
    if not lhs_stacked and rhs.constant and rhs.is_float and not lhs.constant:
        return dense(lhs, rhs, None, dimension_numbers, is_weight_first=False)
    partners = dict(zip([*rhs_summed, *rhs_stacked], [*lhs_summed, *lhs_stacked], strict=True))
    first = list(range(lhs.rank))
    second = [partners.get(axis, lhs.rank + axis) for axis in range(rhs.rank)]
    free = [label for label in (*first, *second) if label not in partners.values()]
    return products.contract(lhs, first, rhs, second, [*lhs_stacked, *free])


@primitive()
def dense(
    lhs: Value, rhs: Value, bias: Value | None, dimension_numbers: DotDimensions, is_weight_first: bool
) -> Value:
    """A product with a stored tensor on either side, plus a flat bias."""
    sides = list(zip((lhs, rhs), dimension_numbers[0], strict=True))
    (x, x_summed), (weight, summed) = sides[::-1] if is_weight_first else sides
    kept = [axis for axis in range(x.rank) if axis not in x_summed]
    outer, width = [x.shape[axis] for axis in kept], sizes.product(map(weight.size, summed))
    # Without a time axis of one step before the batch, the product is one of matrices.
    leading = outer[1:] if len(outer) > 1 and outer[0] == 1 else outer
    x = views.reshape(views.permute(x, [*kept, *x_summed]), [*leading, width])
    made = [axis for axis in range(weight.rank) if axis not in summed]
    inner = [weight.shape[axis] for axis in made]
    if [*made, *summed] == list(range(weight.rank)):
        y = products.dense(x, views.reshape(weight, [sizes.product(inner), width]), bias, "out_in")
    else:
        matrix = views.reshape(views.permute(weight, [*summed, *made]), [width, sizes.product(inner)])
        y = products.dense(x, matrix, bias, "in_out")
    y = views.reshape(y, [*outer, *inner])
    return views.permute(y, [*range(len(kept), y.rank), *range(len(kept))]) if is_weight_first else y


@primitive()
def norm(
    x: Value,
    scale: Value | None = None,
    bias: Value | None = None,
    *,
    axes: int,
    epsilon: float,
    centred: bool,
) -> Value:
    return layers.layer_norm("layer" if centred else "rms", x, axes, scale, bias, epsilon)


@primitive()
def batch_norm(x: Value, scale: Value, bias: Value, mean: Value, variance: Value, epsilon: float) -> Value:
    y = layers.batch_norm(views.with_rank(x, 2), mean, variance, scale, bias, epsilon, "last")
    return views.reshape(y, x.shape)


@primitive()
def recurrent(x: Value, *operands: Value, op: ops.Recurrent) -> Value:
    """On [samples, time, n]. The operands are the four weights, and then any state to start from."""
    return layers.recurrent(op, x, operands[:4], operands[4:])[0]


@primitive()
def last_state(outputs: Value, place: int) -> Value:
    return outputs.node.results[1 + place]


def _once(values: Sequence[Any]) -> Any:
    """A setting that is the same for all axes is written once."""
    return values[0] if len(set(values)) == 1 else tuple(values)


def _padding(pads: Pads) -> Any:
    is_even = all(before == after for before, after in pads)
    return _once([before for before, _ in pads]) if is_even else tuple(map(tuple, pads))


def _is_same(image: Shape, window: ops.Window) -> bool:
    """Whether it is JAX's SAME padding, which depends on the image's size where there is a stride."""
    for n, span, stride, (before, after) in zip(
        image, window.spans, window.strides, window.pads, strict=True
    ):
        total = (n - 1) // stride * stride + span - n
        if before + after not in (total, sizes.maximum(total, 0)) or before != (before + after) // 2:
            return False
    return True


def _padded(x: Value, first: int, window: ops.Window, fill: float, most: Shape) -> tuple[Value, Any]:
    """x, whose image begins at the axis `first`, and a layer's `padding`. What that cannot say is done here."""
    if not window.is_fixed and _is_same(x.shape[first : first + len(window.size)], window):
        return x, "same"
    margins = zip(window.pads, most, strict=True)
    if window.is_fixed and all(0 <= n <= limit for pair, limit in margins for n in pair):
        return x, _padding(window.pads)
    return views.pad(x, dict(enumerate(window.pads, first)), fill=fill), "valid"


@primitive()
def conv_general_dilated(
    x: Value,
    kernel: Value,
    bias: Value | None = None,
    *,
    window_strides: tuple[int, ...],
    padding: tuple[tuple[Size, Size], ...],
    lhs_dilation: Axes,
    rhs_dilation: tuple[int, ...],
    dimension_numbers: Mapping[str, Axes],
    feature_group_count: int,
    batch_group_count: int,
) -> Value:
    """Each of the `dimension_numbers` lists the batch or output axis, the channels, then the image's axes."""
    if not 3 <= x.rank <= 5 or batch_group_count != 1 or not x.is_float:
        raise UnsupportedError(
            "a convolution of integers, with groups of samples, or with more than three axes"
        )
    given, stored, wanted = (dimension_numbers[f"{side}_spec"] for side in ("lhs", "rhs", "out"))
    channels: ops.Channels = "last" if given[1] == x.rank - 1 else "first"
    order = [0, *range(2, x.rank), 1] if channels == "last" else list(range(x.rank))
    x = views.permute(x, [given[role] for role in order])
    size = shapes.known([kernel.shape[axis] for axis in stored[2:]])
    window = ops.Window(size, window_strides, rhs_dilation, padding)
    common: dict[str, Any] = {"dilation": _once(rhs_dilation), "channels": channels}
    op: ops.Conv | ops.ConvTranspose
    if set(lhs_dilation) == {1}:
        x, margins = _padded(x, order.index(2), window, 0, (_WIDEST_PADDING,) * len(size))
        layout: ops.Layout = "out_in" if stored[0] == 0 else "in_out"
        kernel = views.permute(kernel, stored if layout == "out_in" else [*stored[2:], stored[1], stored[0]])
        op = ops.Conv(
            stride=_once(window_strides), padding=margins, groups=feature_group_count, layout=layout, **common
        )
    else:  # a transposed convolution, as a plain one over an input with gaps
        kernel = views.permute(kernel, [stored[1], stored[0], *stored[2:]])
        for axis in range(2, kernel.rank):
            kernel = views.reverse(kernel, axis)
        cuts = [
            [span - 1 - n for n in pair] for span, pair in zip(window.spans, window.fixed_pads, strict=True)
        ]
        if set(window_strides) != {1} or feature_group_count != 1 or any(before < 0 for before, _ in cuts):
            raise UnsupportedError("a transposed convolution with groups, two strides or very wide padding")
        op = ops.ConvTranspose(
            stride=_once(lhs_dilation),
            padding=_padding([(before, max(after, 0)) for before, after in cuts]),
            output_padding=_once([max(-after, 0) for _, after in cuts]),
            **common,
        )
    y = layers.with_roles(op, x, kernel, bias)
    return views.permute(y, [order.index(wanted.index(axis)) for axis in range(y.rank)])


def _pool(
    kind: Literal["max", "min", "sum", "mean"],
    x: Value,
    window_dimensions: Shape,
    window_strides: Shape,
    padding: Sequence[tuple[Size, Size]],
    base_dilation: Axes,
    window_dilation: Axes,
    rows: Size,
) -> Value:
    """JAX gives a window on every axis. Those on which it does nothing count as samples and channels."""
    if set(base_dilation) - {1}:
        raise UnsupportedError("a pool over an image with gaps")
    axes = enumerate(zip(window_dimensions, window_strides, padding, strict=True))
    image = [axis for axis, (size, stride, pads) in axes if (size, stride, *pads) != (1, 1, 0, 0)]
    if not image:
        return x
    size, strides, dilations = (
        shapes.known([setting[axis] for axis in image])
        for setting in (window_dimensions, window_strides, window_dilation)
    )
    window = ops.Window(size, strides, dilations, tuple(padding[axis] for axis in image))
    if x.dtype != "float32" or len(image) > 3 or (kind in ("sum", "mean") and set(dilations) != {1}):
        return _of_windows(kind, x, image, window)
    others = [axis for axis in range(x.rank) if axis not in image]
    channel = [axis for axis in others if not shapes.has_batch(x.shape[axis]) and x.shape[axis] != rows][-1:]
    samples, is_last = [axis for axis in others if axis not in channel], channel == [x.rank - 1]
    order = [*samples, *image, *channel] if is_last else [*samples, *channel, *image]
    outer = [x.shape[axis] for axis in samples]
    y = views.regroup(views.permute(x, order), 0, len(samples), [sizes.product(outer)])
    y = y if channel else views.unsqueeze(y, 1)
    y = _pooled(kind, y, window, "last" if is_last else "first")
    y = views.regroup(y, 0, 1 if channel else 2, outer)
    return views.permute(y, [order.index(axis) for axis in range(x.rank)])


def _pooled(kind: str, x: Value, window: ops.Window, channels: ops.Channels) -> Value:
    if kind == "min":
        return -_pooled("max", -x, window, channels)
    widest = tuple(span - 1 for span in window.spans)
    x, padding = _padded(x, 1 if channels == "last" else 2, window, _neutral(kind, x.dtype), widest)
    common: dict[str, Any] = {"stride": _once(window.strides), "padding": padding, "channels": channels}
    if kind == "max":
        return apply(ops.Pool("max", _once(window.size), dilation=_once(window.dilations), **common), x)
    divisor = 1 if kind == "sum" else None
    return apply(ops.Pool("average", _once(window.size), count_padding=True, divisor=divisor, **common), x)


def _of_windows(kind: ops.Reduction, x: Value, image: Axes, window: ops.Window) -> Value:
    """A pool that ONNX has no operator for."""
    x = views.pad(x, dict(zip(image, window.pads, strict=True)), fill=_neutral(kind, x.dtype))
    for axis, *settings in zip(image, window.size, window.strides, window.dilations, strict=True):
        x = reductions.reduce(kind, indexing.windows(x, axis, *settings), [axis + 1])
    return x


def _neutral(kind: str, dtype: Dtype) -> float:
    if kind in ("sum", "mean"):
        return 0
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if "int" in dtype else (-math.inf, math.inf)
    return (kind == "min") if dtype == "bool" else low if kind == "max" else high


TABLE |= {
    "reduce_window_max": partial(_pool, "max"),
    "reduce_window_min": partial(_pool, "min"),
    "reduce_window_sum": partial(_pool, "sum"),
    "average_pool": partial(_pool, "mean"),
}
