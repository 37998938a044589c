"""Primitives that read or write at indices. JAX clamps an index that is out of range, fills in, or drops."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Literal, TypeAlias

import numpy as np

from ...errors import UnsupportedError
from ...ir import Value, apply, as_value, ops
from ...ir.formulas import arithmetic, indexing, views
from ...ir.formulas.arithmetic import where
from ...ir.shapes import Shape
from .access import (
    access_to,
    arranged,
    clamp,
    jax_labels,
    own_rows,
    run_from,
    size_in,
    window_of,
    window_starts,
)
from .arithmetic import code_numbers, widened
from .table import TABLE, primitive

# The fields of JAX's GatherDimensionNumbers or ScatterDimensionNumbers.
Dimensions: TypeAlias = Mapping[str, Sequence[int]]


@primitive()
def dynamic_slice(x: Value, *starts: Value, slice_sizes: Shape) -> Value:
    for axis, (start, length) in enumerate(zip(starts, slice_sizes, strict=True)):
        if length != x.shape[axis]:
            x = window_of(x, axis, clamp(widened(start), x.shape[axis] - length)[0], length)
    return x


@primitive()
def dynamic_update_slice(x: Value, update: Value, *starts: Value) -> Value:
    axis = next((axis for axis in range(x.rank) if update.shape[axis] != x.shape[axis]), None)
    if axis is None:
        return update
    length = update.shape[axis]
    start, _ = clamp(widened(starts[axis]), x.shape[axis] - length)
    band = dynamic_update_slice(window_of(x, axis, start, length), update, *starts)
    if (first := size_in(start)) is None:
        return indexing.put(x, [*[None] * axis, run_from(start, length)], band)
    return indexing.put_slice(x, band, axis, first, first + length)


@primitive()
def take_along(x: Value, indices: Value, axis: int) -> Value:
    return indexing.gather(x, axis, widened(indices))


def _as_slice(x: Value, axis: int, indices: Value) -> Value | None:
    """Beside an open size, JAX writes a slice with a step as a gather."""
    numbers = code_numbers(indices)
    if numbers is None or numbers.ndim != 1 or len(steps := set(np.diff(numbers).tolist())) != 1:
        return None
    step = steps.pop()
    is_slice = step > 0 and numbers[0] >= 0
    return views.cut(x, axis, int(numbers[0]), int(numbers[-1]) + 1, step) if is_slice else None


@primitive()
def gather(
    x: Value,
    *columns: Value,
    dimension_numbers: Dimensions,
    slice_sizes: Shape,
    mode: str,
    fill_value: float = math.nan,
    unguarded: Sequence[int],
    index_shape: Shape,
    shape: Shape,
) -> Value:
    numbers, rank = dimension_numbers, len(index_shape)
    given = dict(zip(numbers["start_index_map"], columns, strict=True))
    batching = dict(
        zip(numbers["operand_batching_dims"], numbers["start_indices_batching_dims"], strict=True)
    )
    windows = [axis for axis in range(x.rank) if axis not in (*batching, *numbers["collapsed_slice_dims"])]
    wanted = jax_labels(windows, numbers["offset_dims"], rank)
    lengths = tuple(x.shape[axis] if axis in batching else n for axis, n in enumerate(slice_sizes))
    if mode == "PROMISE_IN_BOUNDS" and not rank:  # a Python slice, whose start JAX has put within the axis
        unguarded = [*unguarded, *(a for a in given if a in windows and _is_open(given[a]))]
    starts, is_inside = window_starts(x, given, lengths, unguarded)
    for axis in [axis for axis, start in starts.items() if not start.rank]:
        x = window_of(x, axis, starts.pop(axis), lengths[axis])
    batching |= own_rows(x, starts, rank)
    starts = {axis: start for axis, start in starts.items() if axis not in batching}
    if not starts and not batching:
        y = arranged(x, [("window", axis) for axis in range(x.rank)], wanted)
    elif _is_along_axis(x, starts, batching, lengths, rank):
        y = indexing.take_along_axis(x, min(starts), views.with_rank(starts[min(starts)], rank))
        y = arranged(y, [("index", place) for place in range(rank)], wanted)
    else:
        access = access_to(x, starts, lengths, batching, rank)
        x, (*whole, last) = views.permute(x, access.order), access.indices
        part = _as_slice(x, len(whole), last) if last and not any(whole) else None
        y = arranged(part or indexing.index(x, access.indices), access.labels, wanted)
    if is_inside and mode == "FILL_OR_DROP":
        is_inside = arranged(views.with_rank(is_inside, rank), jax_labels([], [], rank), wanted)
        y = where(is_inside, y, as_value(fill_value, y.dtype))
    return _spread(y, shape)


def _is_open(start: Value) -> bool:
    return isinstance(widened(start).op, ops.SizeOf)


def _spread(x: Value, shape: Shape) -> Value:
    """Broadcast. An open size that is only spelled otherwise is left as it is."""
    return apply(
        ops.Expand(tuple(new if old == 1 else 1 for old, new in zip(x.shape, shape, strict=True))), x
    )


def _is_along_axis(
    x: Value, starts: Mapping[int, Value], batching: Mapping[int, int], lengths: Shape, rank: int
) -> bool:
    """Whether it is take_along_axis."""
    others = {axis: axis for axis in range(x.rank) if axis not in starts}
    return len(starts) == 1 and rank == x.rank > 1 and batching == others and lengths[min(starts)] == 1


def _scatter(
    kind: ops.Accumulation | Literal["subtract"] | None,
    x: Value,
    updates: Value,
    *columns: Value,
    dimension_numbers: Dimensions,
    mode: str,
    unguarded: Sequence[int],
    index_shape: Shape,
    update_jaxpr: object = None,
) -> Value:
    """`x.at[...]`. Of several numbers that are set at one place, the last is kept."""
    if update_jaxpr and not kind:
        raise UnsupportedError("`.at[...].apply`")
    numbers, rank, shape = dimension_numbers, len(index_shape), x.shape
    given = dict(zip(numbers["scatter_dims_to_operand_dims"], columns, strict=True))
    batching = dict(
        zip(numbers["operand_batching_dims"], numbers["scatter_indices_batching_dims"], strict=True)
    )
    windows = [axis for axis in range(x.rank) if axis not in (*batching, *numbers["inserted_window_dims"])]
    labels = jax_labels(windows, numbers["update_window_dims"], rank)
    extents = dict(zip(labels, updates.shape, strict=True))
    lengths = tuple(
        n if axis in batching else extents.get(("window", axis), 1) for axis, n in enumerate(shape)
    )
    starts, is_inside = window_starts(x, given, lengths, unguarded)
    is_inside = None if mode == "CLIP" else is_inside
    if not rank:
        corner = [starts.get(axis) or as_value(0) for axis in range(x.rank)]
        old, new = dynamic_slice(x, *corner, slice_sizes=lengths), views.reshape(updates, lengths)
        new = arithmetic.combine(kind, old, new) if kind else new
        return dynamic_update_slice(x, where(is_inside, new, old) if is_inside else new, *corner)
    batching |= own_rows(x, starts, rank)
    starts = {axis: start for axis, start in starts.items() if axis not in batching}
    if not starts:  # the windows cover the axes that they are placed on
        axis = next((axis for axis in range(x.rank) if axis not in batching), None)
        if axis is None:
            raise UnsupportedError("`.at[...]` with no axis to write along")
        starts[axis] = as_value(0)
    spare = min(starts)
    if is_inside:  # what is dropped goes to further entries, which are cut off again
        x = views.pad(x, {spare: (0, lengths[spare])})
        starts[spare] = where(is_inside, starts[spare], shape[spare])
    free = [1 if place in batching.values() else n for place, n in enumerate(index_shape)]
    starts[spare] = apply(ops.Expand(tuple(free)), starts[spare])
    access = access_to(x, starts, lengths, batching, rank)
    x, updates = views.permute(x, access.order), arranged(updates, labels, access.labels)
    if kind == "subtract":
        kind, updates = "add", -updates
    y = indexing.put(x, access.indices, updates, kind)
    y = views.permute(y, [access.order.index(axis) for axis in range(y.rank)])
    return views.cut(y, spare, 0, -lengths[spare]) if is_inside else y


TABLE |= {
    "scatter": partial(_scatter, None),
    "scatter-add": partial(_scatter, "add"),
    "scatter-sub": partial(_scatter, "subtract"),
    "scatter-mul": partial(_scatter, "multiply"),
    "scatter-min": partial(_scatter, "minimum"),
    "scatter-max": partial(_scatter, "maximum"),
}
