"""Convolutions and pools."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np

from ...errors import UnsupportedError
from ...ir import Dtype, Size, Value, apply, ops, shapes, sizes
from ...ir.formulas import indexing, layers, reductions, views
from ...ir.shapes import Shape
from .table import TABLE, primitive

Axes: TypeAlias = Sequence[int]
Pads: TypeAlias = Sequence[Sequence[Size]]

_WIDEST_PADDING = 1 << 12  # that a layer can state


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
    """x, whose image begins at axis `first`, and a layer's `padding`. What that cannot say is done here."""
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
