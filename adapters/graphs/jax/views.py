"""Primitives that only rearrange numbers."""

from collections.abc import Sequence

from ...spec import spec
from ..flow import arithmetic, joining, views
from ..flow.flow import Flow, Graph, UnsupportedError
from .program import Shape
from .table import TABLE, primitive

TABLE |= {
    "expand": lambda g, x, shape: views.expand(g, x, shape),
    "transpose": lambda g, x, permutation: views.permute(g, x, permutation),
    "cut": lambda g, x, axis, start, stop: views.cut(g, x, axis, start, stop),
    "select": lambda g, x, axis, index: views.select(g, x, axis, index),
    "concatenate": lambda g, *parts, dimension: joining.concat(g, parts, dimension),
    "stack": lambda g, *parts, axis: joining.stack(g, parts, axis),
}


@primitive()
def reshape(g: Graph, x: Flow, shape: Shape, dimensions: Sequence[int] = ()) -> Flow:
    x = views.permute(g, x, dimensions) if dimensions else x
    # A time axis of one step before the batch stays out of the graph this way.
    if x.batch and shape == (1, *x.shape):
        return views.unsqueeze(g, x, 0)
    if x.batch and x.shape == (1, *shape):
        return views.squeeze(g, x, [0])
    return views.reshape(g, x, shape)


@primitive("slice")
def slice_(
    g: Graph, x: Flow, start_indices: Sequence[int], limit_indices: Sequence[int], strides: Sequence[int] = ()
) -> Flow:
    for dim, (start, stop) in enumerate(zip(start_indices, limit_indices, strict=True)):
        x = views.cut(g, x, dim, start, stop, strides[dim] if strides else 1)
    return x


@primitive()
def rev(g: Graph, x: Flow, dimensions: Sequence[int]) -> Flow:
    for dim in dimensions:
        x = views.reverse(g, x, dim)
    return x


@primitive()
def tile(g: Graph, x: Flow, reps: Sequence[int]) -> Flow:
    for dim, times in enumerate(reps):
        x = views.repeat(g, x, dim, times)
    return x


@primitive()
def iota(g: Graph, shape: Shape, dimension: int) -> Flow:
    line = [size if dim == dimension else 1 for dim, size in enumerate(shape)]
    return views.expand(g, views.reshape(g, views.arange(g, shape[dimension]), line), shape)


@primitive()
def pad(g: Graph, x: Flow, fill: Flow, padding_config: Sequence[Sequence[int]]) -> Flow:
    if any(between for _, _, between in padding_config):
        raise UnsupportedError("padding between the entries of an axis")
    pairs = {dim: [before, after] for dim, (before, after, _) in enumerate(padding_config) if before or after}
    if not pairs:
        return x
    x, axes = arithmetic.along(g, x, list(pairs), "padding")
    by_axis = dict(zip(axes, pairs.values(), strict=True))
    pads = [by_axis.get(axis, [0, 0]) for axis in range(min(axes), len(x.value.shape))]
    return g.add(spec.Pad(pads=pads, fill=float(g.read(fill, "a value to pad with"))), x, kind=x.kind)
