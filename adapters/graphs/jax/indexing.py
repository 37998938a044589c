"""Primitives that read or write at indices. JAX clamps an index that is out of range, fills in, or drops."""

import math
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from typing import TypeAlias

import numpy as np
from msgspec import Struct

from ...errors import UnsupportedError
from ...ir import Size, Value, apply, as_value, ops, shapes, sizes
from ...ir.formulas import arithmetic, indexing, views
from ...ir.formulas.arithmetic import compare, logic, where
from ...ir.shapes import Shape
from .arithmetic import code_numbers, widened
from .table import TABLE, primitive

# The fields of JAX's GatherDimensionNumbers or ScatterDimensionNumbers.
Dimensions: TypeAlias = Mapping[str, Sequence[int]]
# An axis of what is read or written: ("index", an axis of the indices) or ("window", one of the operand).
Label: TypeAlias = tuple[str, int]


class _Access(Struct, frozen=True):
    """As NumPy's `x.transpose(order)[indices]`, whose axes are `labels`."""

    order: list[int]
    indices: list[Value | None]
    labels: list[Label]


def _size_in(x: Value) -> Size | None:
    """The one number that it holds, if that comes from the model's code or from an open size."""
    if isinstance(x.op, ops.SizeOf):
        return x.op.size
    numbers = code_numbers(x)
    return int(numbers.item()) if numbers is not None and numbers.size == 1 else None


def _clamped(start: Value, last: Size) -> tuple[Value, Value | None]:
    """An index within 0 and `last`, and where it was so already. None stands for everywhere."""
    numbers = code_numbers(start)
    if numbers is not None and ((numbers >= 0) & (numbers <= sizes.bounds(last)[0])).all():
        return start, None
    if (size := _size_in(start)) is not None:
        clamped = as_value(sizes.minimum(sizes.maximum(size, 0), last))
        return clamped, None if _size_in(clamped) == size else compare("equal", clamped, size)
    start = as_value(start, "int64")
    clamped = arithmetic.clip(start, 0, last)
    return clamped, compare("equal", clamped, start)


def _window(x: Value, axis: int, start: Value, length: Size) -> Value:
    """`length` entries from a start that is in range."""
    if (first := _size_in(start)) is None or sizes.bounds(first)[1] < 0:
        return indexing.take(x, axis, _run(views.reshape(start, []), length))
    return views.cut(x, axis, first, None if first + length == x.shape[axis] else first + length)


def _run(start: Value, length: Size) -> Value:
    """The indices of a window, on a new last axis."""
    start = views.unsqueeze(as_value(start, "int64"), -1)
    return start if length == 1 else start + views.arange(length)


@primitive()
def dynamic_slice(x: Value, *starts: Value, slice_sizes: Shape) -> Value:
    for axis, (start, length) in enumerate(zip(starts, slice_sizes, strict=True)):
        if length != x.shape[axis]:
            x = _window(x, axis, _clamped(widened(start), x.shape[axis] - length)[0], length)
    return x


@primitive()
def dynamic_update_slice(x: Value, update: Value, *starts: Value) -> Value:
    axis = next((axis for axis in range(x.rank) if update.shape[axis] != x.shape[axis]), None)
    if axis is None:
        return update
    length = update.shape[axis]
    start, _ = _clamped(widened(starts[axis]), x.shape[axis] - length)
    band = dynamic_update_slice(_window(x, axis, start, length), update, *starts)
    if (first := _size_in(start)) is None:
        return indexing.put(x, [*[None] * axis, _run(start, length)], band)
    return indexing.put_slice(x, band, axis, first, first + length)


@primitive()
def take_along(x: Value, indices: Value, axis: int) -> Value:
    return indexing.gather(x, axis, widened(indices))


def _starts(
    x: Value, given: Mapping[int, Value], lengths: Shape, unguarded: Sequence[int]
) -> tuple[dict[int, Value], Value | None]:
    """Where each window begins on the axes that it does not cover, and which windows are inside x."""
    starts, checks = {}, []
    for axis, length in enumerate(lengths):
        if axis in unguarded:
            starts[axis] = widened(given[axis], is_index=True)
        elif axis in given or length != x.shape[axis]:
            start, is_inside = _clamped(widened(given.get(axis) or as_value(0)), x.shape[axis] - length)
            checks += [is_inside] if is_inside else []
            starts |= {axis: start} if length == 1 or length != x.shape[axis] else {}
    return starts, reduce(partial(logic, "and"), checks) if checks else None


def _access(
    x: Value, starts: Mapping[int, Value], lengths: Shape, batching: Mapping[int, int], rank: int
) -> _Access:
    """`batching` has the axes of x that go along with an axis of the indices, which have `rank` axes."""
    windows = [axis for axis in starts if lengths[axis] != 1]
    # The batch comes first, in x and in the indices, which shows that each row reads only itself.
    paired = sorted(batching, key=lambda axis: (not shapes.has_batch(x.shape[axis]), axis))
    places = [*map(batching.__getitem__, paired), *(n for n in range(rank) if n not in batching.values())]
    indices = {}
    for place, axis in enumerate(paired):
        indices[axis] = views.reshape(
            views.arange(x.shape[axis]), [-1, *[1] * (rank + len(windows) - place - 1)]
        )
    for axis, start in starts.items():
        start = views.permute(views.with_rank(start, rank), places)
        for window in windows:
            start = _run(start, lengths[window] if window == axis else 1)
        indices[axis] = start
    whole = [axis for axis in range(x.rank) if axis not in indices]
    before = [axis for axis in whole if axis < min(indices) and not paired]
    after = whole[len(before) :]
    labels = [("window", axis) for axis in (*before, *windows, *after)]
    labels[len(before) : len(before)] = [("index", place) for place in places]
    return _Access([*before, *indices, *after], [*[None] * len(before), *indices.values()], labels)


def _jax_labels(window_axes: Sequence[int], places: Sequence[int], rank: int) -> list[Label]:
    """The axes of a gather's result or a scatter's updates. The windows' are at these places."""
    labels = [("index", place) for place in range(rank)]
    for place, axis in zip(places, window_axes, strict=True):
        labels.insert(place, ("window", axis))
    return labels


def _arranged(x: Value, old: Sequence[Label], new: Sequence[Label]) -> Value:
    """An axis that only one of the two has is of size 1."""
    lengths = dict(zip(old, x.shape, strict=True))
    order = sorted(range(x.rank), key=lambda axis: new.index(old[axis]) if old[axis] in new else -1)
    shared = [axis for axis in order if old[axis] in new]
    x = x if shared == sorted(shared) else views.permute(x, order)
    return views.reshape(x, [lengths.get(label, 1) for label in new])


def _own_rows(x: Value, starts: dict[int, Value], rank: int) -> dict[int, int]:
    """In `x[:, arange(batch), best]`, the second axis goes along with an axis of the indices."""
    found: dict[int, int] = {}
    for axis, start in starts.items():
        source = start.node.inputs[0] if isinstance(start.op, ops.Reshape) else start
        if isinstance(source.op, ops.Range) and source.shape[0] == x.shape[axis] != 1 and len(starts) > 1:
            place = views.with_rank(start, rank).shape.index(x.shape[axis])
            found |= {} if place in found.values() else {axis: place}
    return found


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
    wanted = _jax_labels(windows, numbers["offset_dims"], rank)
    lengths = tuple(x.shape[axis] if axis in batching else n for axis, n in enumerate(slice_sizes))
    if mode == "PROMISE_IN_BOUNDS" and not rank:  # a Python slice, whose start JAX has put within the axis
        unguarded = [*unguarded, *(a for a in given if a in windows and _is_open(given[a]))]
    starts, is_inside = _starts(x, given, lengths, unguarded)
    for axis in [axis for axis, start in starts.items() if not start.rank]:
        x = _window(x, axis, starts.pop(axis), lengths[axis])
    batching |= _own_rows(x, starts, rank)
    starts = {axis: start for axis, start in starts.items() if axis not in batching}
    if not starts and not batching:
        y = _arranged(x, [("window", axis) for axis in range(x.rank)], wanted)
    elif _is_along_axis(x, starts, batching, lengths, rank):
        y = indexing.take_along_axis(x, min(starts), views.with_rank(starts[min(starts)], rank))
        y = _arranged(y, [("index", place) for place in range(rank)], wanted)
    else:
        access = _access(x, starts, lengths, batching, rank)
        x, (*whole, last) = views.permute(x, access.order), access.indices
        y = _as_slice(x, len(whole), last) if last and not any(whole) else None
        y = _arranged(y or indexing.index(x, access.indices), access.labels, wanted)
    if is_inside and mode == "FILL_OR_DROP":
        is_inside = _arranged(views.with_rank(is_inside, rank), _jax_labels([], [], rank), wanted)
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
    kind: ops.Combination | None,
    x: Value,
    updates: Value,
    *columns: Value,
    dimension_numbers: Dimensions,
    mode: str,
    unique_indices: bool,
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
    labels = _jax_labels(windows, numbers["update_window_dims"], rank)
    extents = dict(zip(labels, updates.shape, strict=True))
    lengths = tuple(
        n if axis in batching else extents.get(("window", axis), 1) for axis, n in enumerate(shape)
    )
    starts, is_inside = _starts(x, given, lengths, unguarded)
    is_inside = None if mode == "CLIP" else is_inside
    if not rank:
        corner = [starts.get(axis) or as_value(0) for axis in range(x.rank)]
        old, new = dynamic_slice(x, *corner, slice_sizes=lengths), views.reshape(updates, lengths)
        new = arithmetic.combine(kind, old, new) if kind else new
        return dynamic_update_slice(x, where(is_inside, new, old) if is_inside else new, *corner)
    batching |= _own_rows(x, starts, rank)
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
    access = _access(x, starts, lengths, batching, rank)
    x, updates = views.permute(x, access.order), _arranged(updates, labels, access.labels)
    if kind in ("add", "subtract"):
        updates = -updates if kind == "subtract" else updates
    elif kind:
        if not (unique_indices or sizes.product(free) == 1 or _are_distinct(starts, lengths)):
            raise UnsupportedError("`.at[...].multiply`, `.min` or `.max` with indices that may repeat")
        updates = arithmetic.combine(kind, indexing.index(x, access.indices), updates)
    y = indexing.put(x, access.indices, updates, add=kind in ("add", "subtract"))
    y = views.permute(y, [access.order.index(axis) for axis in range(y.rank)])
    return views.cut(y, spare, 0, -lengths[spare]) if is_inside else y


def _are_distinct(starts: Mapping[int, Value], lengths: Shape) -> bool:
    columns = [numbers for start in starts.values() if (numbers := code_numbers(start)) is not None]
    if len(columns) < len(starts) or any(lengths[axis] != 1 for axis in starts):
        return False
    places = np.stack(np.broadcast_arrays(*columns), -1).reshape(-1, len(columns))
    return len(np.unique(places, axis=0)) == len(places)


TABLE |= {
    "scatter": partial(_scatter, None),
    "scatter-add": partial(_scatter, "add"),
    "scatter-sub": partial(_scatter, "subtract"),
    "scatter-mul": partial(_scatter, "multiply"),
    "scatter-min": partial(_scatter, "minimum"),
    "scatter-max": partial(_scatter, "maximum"),
}
