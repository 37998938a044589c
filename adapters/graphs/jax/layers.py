"""Products, convolutions, pools and norms."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal, TypeAlias

from ...spec import spec
from ..flow import arithmetic, layers, products, views
from ..flow.flow import Flow, Graph, UnsupportedError
from .arithmetic import mul
from .table import TABLE, primitive

Axes: TypeAlias = Sequence[int]
# The axes of each side that are summed over, and those along which the products are stacked.
DotDimensions: TypeAlias = tuple[tuple[Axes, Axes], tuple[Axes, Axes]]


@primitive()
def dot_general(g: Graph, lhs: Flow, rhs: Flow, dimension_numbers: DotDimensions) -> Flow:
    (lhs_summed, rhs_summed), (lhs_stacked, rhs_stacked) = dimension_numbers
    partners = dict(zip([*rhs_summed, *rhs_stacked], [*lhs_summed, *lhs_stacked], strict=True))
    first = list(range(lhs.rank))
    second = [partners.get(dim, lhs.rank + dim) for dim in range(rhs.rank)]
    free = [label for label in (*first, *second) if label not in partners.values()]
    return products.contract(g, lhs, first, rhs, second, [*lhs_stacked, *free])


@primitive()
def dense(g: Graph, lhs: Flow, rhs: Flow, bias: Flow, dimension_numbers: DotDimensions) -> Flow:
    """A product with a stored tensor on either side, plus a flat bias."""
    sides = list(zip((lhs, rhs), dimension_numbers[0], strict=True))
    (x, x_summed), (weight, summed) = sides if rhs.is_shared else sides[::-1]
    kept = [dim for dim in range(x.rank) if dim not in x_summed]
    width = math.prod(map(x.size, x_summed))
    x = views.regroup(g, views.permute(g, x, [*kept, *x_summed]), len(kept), x.rank, [width])
    made = [dim for dim in range(weight.rank) if dim not in summed]
    sizes = [weight.size(dim) for dim in made]
    if [*made, *summed] == list(range(weight.rank)):
        y = products.dense(g, x, views.reshape(g, weight, [math.prod(sizes), width]), bias, "out_in")
    else:
        matrix = views.reshape(g, views.permute(g, weight, [*summed, *made]), [width, math.prod(sizes)])
        y = products.dense(g, x, matrix, bias, "in_out")
    y = views.regroup(g, y, len(kept), y.rank, sizes)
    return y if rhs.is_shared else views.permute(g, y, [*range(len(kept), y.rank), *range(len(kept))])


@primitive()
def norm(
    g: Graph,
    x: Flow,
    scale: Flow | None = None,
    bias: Flow | None = None,
    *,
    axes: int,
    epsilon: float,
    centred: bool,
) -> Flow:
    x, _ = arithmetic.along(g, x, range(-axes, 0), "a norm")
    entry = spec.LayerNorm if centred else spec.RmsNorm
    weights = g.weights(weight=scale, bias=bias) if scale else None
    return g.add(entry(weights=weights, epsilon=epsilon, axes=axes if axes > 1 else None), x)


@primitive()
def batch_norm(
    g: Graph, x: Flow, scale: Flow, bias: Flow, mean: Flow, variance: Flow, epsilon: float
) -> Flow:
    x, _ = arithmetic.along(g, x, [-1], "a norm")
    weights = g.weights(weight=scale, bias=bias, mean=mean, variance=variance)
    return g.add(spec.BatchNorm(weights=weights, epsilon=epsilon, channels=g.channels("last")), x)


def _once(values: Sequence[Any]) -> Any:
    """A setting that is the same for all axes is written once."""
    return values[0] if len(set(values)) == 1 else list(values)


def _padding(pairs: Sequence[Sequence[int]]) -> Any:
    if all(before == after for before, after in pairs):
        return _once([before for before, _ in pairs])
    return [list(pair) for pair in pairs]


@primitive()
def conv_general_dilated(
    g: Graph,
    x: Flow,
    kernel: Flow,
    bias: Flow | None = None,
    *,
    window_strides: Axes,
    padding: Sequence[Axes],
    lhs_dilation: Axes,
    rhs_dilation: Axes,
    dimension_numbers: Mapping[str, Axes],
    feature_group_count: int,
    batch_group_count: int,
) -> Flow:
    """Each of the `dimension_numbers` lists the batch or output axis, the channels, then the image's axes."""
    if x.rank not in (3, 4) or batch_group_count != 1:
        raise UnsupportedError("a convolution that is neither 1-D nor 2-D")
    given, stored, wanted = (dimension_numbers[f"{side}_spec"] for side in ("lhs", "rhs", "out"))
    channels: spec.Channels = "last" if given[1] == x.rank - 1 else "first"
    order = [0, *range(2, x.rank), 1] if channels == "last" else list(range(x.rank))
    x = views.permute(g, x, [given[role] for role in order])
    common: dict[str, Any] = {"dilation": _once(rhs_dilation), "channels": g.channels(channels)}
    entry: spec.Entry
    if set(lhs_dilation) == {1}:
        for dim, (before, after) in enumerate(padding, order.index(2)):
            x = views.cut(g, x, dim, max(-before, 0), after if after < 0 else None)
        layout: spec.Layout = "out_in" if stored[0] == 0 else "in_out"
        kernel = views.permute(
            g, kernel, stored if layout == "out_in" else [*stored[2:], stored[1], stored[0]]
        )
        entry = spec.Conv(
            weights=g.weights(weight=kernel, bias=bias),
            stride=_once(window_strides),
            padding=_padding([[max(n, 0) for n in pair] for pair in padding]),
            groups=feature_group_count,
            layout=g.layout(layout),
            **common,
        )
    else:  # a transposed convolution, as a plain one over an input with gaps
        kernel = views.permute(g, kernel, [stored[1], stored[0], *stored[2:]])
        cuts = []
        for dim, ((before, after), spread) in enumerate(zip(padding, rhs_dilation, strict=True), 2):
            kernel, reach = views.reverse(g, kernel, dim), (kernel.size(dim) - 1) * spread
            cuts.append((reach - before, reach - after))
        if set(window_strides) != {1} or feature_group_count != 1 or any(before < 0 for before, _ in cuts):
            raise UnsupportedError("a transposed convolution with groups, two strides or very wide padding")
        entry = spec.ConvTranspose(
            weights=g.weights(weight=kernel, bias=bias),
            stride=_once(lhs_dilation),
            padding=_padding([(before, max(after, 0)) for before, after in cuts]),
            output_padding=_once([max(-after, 0) for _, after in cuts]),
            layout=g.layout("out_in"),
            **common,
        )
    y = layers.apply(g, entry, x)
    return views.permute(g, y, [order.index(wanted.index(dim)) for dim in range(y.rank)])


def _pool(
    kind: Literal["max", "min", "sum", "average"],
    g: Graph,
    x: Flow,
    window_dimensions: Axes,
    window_strides: Axes,
    padding: Sequence[Axes],
    base_dilation: Axes,
    window_dilation: Axes,
) -> Flow:
    """JAX gives a window on every axis. Those on which it does nothing count as channels."""
    if kind == "min":
        window = (window_dimensions, window_strides, padding, base_dilation, window_dilation)
        return mul(g, _pool("max", g, mul(g, x, -1), *window), -1)
    axes = zip(window_dimensions, window_strides, padding, strict=True)
    image = [dim for dim, (size, stride, pads) in enumerate(axes) if (size, stride, *pads) != (1, 1, 0, 0)]
    if not image:
        return x
    is_dilated = set(base_dilation) != {1} or (kind != "max" and set(window_dilation) != {1})
    if len(image) > 2 or is_dilated:
        raise UnsupportedError("a pool that is dilated or has more than two axes")
    x = g.unbatched(x, "a pool") if any(map(x.holds_batch, image)) else x
    samples = [x.batch.axis] if x.batch else []
    others = [dim for dim in range(x.rank) if dim not in (*samples, *image)]
    channels: spec.Channels = "last" if others[-1:] == [x.rank - 1] else "first"
    order = [*samples, *image, *others] if channels == "last" else [*samples, *others, *image]
    place = len(samples) + (len(image) if channels == "last" else 0)
    settings: dict[str, Any] = {
        "size": _once([window_dimensions[dim] for dim in image]),
        "stride": _once([window_strides[dim] for dim in image]),
        "padding": _padding([padding[dim] for dim in image]),
        "channels": g.channels(channels),
    }
    entry: spec.Entry = spec.MaxPool(dilation=_once([window_dilation[dim] for dim in image]), **settings)
    if kind != "max":
        entry = spec.AveragePool(count_padding=True, divisor=1 if kind == "sum" else None, **settings)
    sizes = [x.size(dim) for dim in others]
    y = views.regroup(g, views.permute(g, x, order), place, place + len(others), [math.prod(sizes)])
    y = layers.apply(g, entry, y, len(image) + 1)
    y = views.regroup(g, y, place, place + 1, sizes)
    return views.permute(g, y, [order.index(dim) for dim in range(x.rank)])


TABLE |= {
    "reduce_window_max": partial(_pool, "max"),
    "reduce_window_min": partial(_pool, "min"),
    "reduce_window_sum": partial(_pool, "sum"),
    "average_pool": partial(_pool, "average"),
}
