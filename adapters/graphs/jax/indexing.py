"""Primitives that read or write at indices."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from ...ir import ops
from ...ir.tensor import Array
from ..flow import arithmetic, indexing, joining, views
from ..flow.flow import Flow, Graph, UnsupportedError
from .program import Shape
from .table import TABLE, primitive

# The fields of JAX's GatherDimensionNumbers or ScatterDimensionNumbers.
Dimensions: TypeAlias = Mapping[str, Sequence[int]]


@primitive()
def pick(
    g: Graph, x: Flow, *indices: Flow, dimension_numbers: Dimensions, slice_sizes: Shape, shape: Shape
) -> Flow:
    """A `gather` with a tensor of indices for each axis that it indexes."""
    numbers, index_shape = dimension_numbers, [indices[0].size(dim) for dim in range(indices[0].rank)]
    given: dict[int, Flow] = {}
    pairs = zip(numbers["operand_batching_dims"], numbers["start_indices_batching_dims"], strict=True)
    for dim, place in pairs:
        line = [size if axis == place else 1 for axis, size in enumerate(index_shape)]
        given[dim] = views.reshape(g, views.arange(g, x.size(dim)), line)
    for dim, starts in zip(numbers["start_index_map"], indices, strict=True):
        if not 1 < slice_sizes[dim] == x.size(dim):  # a window over the whole axis can only start at 0
            given[dim] = starts
    if not given or any(slice_sizes[dim] != 1 for dim in given):
        raise UnsupportedError("a gather of whole windows")
    dims = sorted(given, key=lambda dim: (not x.holds_batch(dim), dim))
    rest = [dim for dim in range(x.rank) if dim not in given]
    for dim in rest:
        x = views.cut(g, x, dim, 0, slice_sizes[dim])
    first = dims[0] if len(dims) == 1 else 0
    x = views.permute(g, x, [*rest[:first], *dims, *rest[first:]])
    picked = indexing.index(g, x, [*[None] * first, *(given[dim] for dim in dims)])
    # Its axes are rest[:first], those of the indices, and rest[first:]. JAX says where each goes.
    windows = [dim for dim in range(x.rank) if dim not in numbers["collapsed_slice_dims"]]
    windows = [dim for dim in windows if dim not in numbers["operand_batching_dims"]]
    place_of = dict(zip(windows, numbers["offset_dims"], strict=True))
    others = [place for place in range(len(shape)) if place not in numbers["offset_dims"]]
    places = [place_of.get(dim, -1) for dim in rest]
    order = np.argsort([*places[:first], *others, *places[first:]]).tolist()
    picked = views.permute(g, picked, order)
    return picked if picked.shape == shape else views.reshape(g, picked, shape)


def _start(g: Graph, start: Flow, size: int, whole: int) -> int:
    """JAX moves a window that would stick out."""
    return min(max(int(g.read(start, "a place in a tensor")), 0), whole - size)


@primitive()
def dynamic_slice(g: Graph, x: Flow, *starts: Flow, slice_sizes: Shape) -> Flow:
    for dim, (start, size) in enumerate(zip(starts, slice_sizes, strict=True)):
        if size == x.size(dim):
            continue
        if start.is_shared:
            first = _start(g, start, size, x.size(dim))
            x = views.cut(g, x, dim, first, first + size)
        else:
            start = arithmetic.clip(g, start, 0, x.size(dim) - size)
            x = indexing.take(g, x, dim, arithmetic.combine(g, "add", start, views.arange(g, size)))
    return x


@primitive()
def dynamic_update_slice(g: Graph, x: Flow, update: Flow, *starts: Flow) -> Flow:
    partial_dims = [dim for dim in range(x.rank) if update.shape[dim] != x.shape[dim]]
    if not partial_dims:
        return update
    dim, size = partial_dims[0], update.size(partial_dims[0])
    first = _start(g, starts[dim], size, x.size(dim))
    band = dynamic_update_slice(g, views.cut(g, x, dim, first, first + size), update, *starts)
    return _written(g, x, dim, np.arange(first, first + size), band)


def _written(g: Graph, x: Flow, dim: int, places: Array, update: Flow) -> Flow:
    """x with the update's entries at these places of one axis."""
    sources = np.arange(x.size(dim))
    sources[places] = x.size(dim) + np.arange(len(places))
    return indexing.take(g, joining.concat(g, [x, update], dim), dim, g.literal(sources))


def _scatter(
    combining: ops.Arithmetic | None,
    g: Graph,
    x: Flow,
    indices: Flow,
    update: Flow,
    dimension_numbers: Dimensions,
) -> Flow:
    """`x.at[...]`, with fixed indices on one axis."""
    dims, windows = dimension_numbers["scatter_dims_to_operand_dims"], dimension_numbers["update_window_dims"]
    starts = g.read(indices, "a place to write to").astype(np.int64)
    is_window = len(dims) == 1 and dims[0] not in dimension_numbers["inserted_window_dims"]
    if len(dims) != 1 or dimension_numbers["operand_batching_dims"] or starts.ndim > (1 if is_window else 2):
        raise UnsupportedError("`.at[...]` with indices on several axes")
    dim, places = dims[0], starts.ravel()
    if is_window:
        places = places[0] + np.arange(update.size(dim))
    elif starts.ndim == 1:
        update = views.unsqueeze(g, update, dim)
    else:
        update = views.move_axis(g, update, next(d for d in range(update.rank) if d not in windows), dim)
    is_whole = all(update.shape[other] == x.shape[other] for other in range(x.rank) if other != dim)
    if not is_whole or len(set(places) & set(range(x.size(dim)))) != len(places):
        raise UnsupportedError("`.at[...]` with indices that repeat, are out of range or lie on several axes")
    if combining:
        update = arithmetic.combine(g, combining, indexing.take(g, x, dim, g.literal(places)), update)
    return _written(g, x, dim, places, update)


TABLE |= {
    "scatter": partial(_scatter, None),
    "scatter-add": partial(_scatter, "add"),
    "scatter-mul": partial(_scatter, "multiply"),
}
