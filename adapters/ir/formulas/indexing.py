"""Picking entries by indices, and putting others in their place."""

from collections.abc import Mapping, Sequence

import numpy as np

from ...errors import UnsupportedError
from .. import consulting, ops, shapes, sizes
from ..graph import Operand, Value, apply, as_value, literal
from ..sizes import Size
from . import arithmetic, views
from .arithmetic import cast, compare, where

_LONGEST_AXIS = 1 << 28


def take(x: Value, axis: int, indices: Value) -> Value:
    """The entries of one axis at the indices, whose shape takes that axis's place."""
    if x.op == ops.Take(x.axis(axis)) and _undoes(indices, x.node.inputs[1]):
        return x.node.inputs[0]
    if x.constant and x.is_float and x.rank == 2 and x.axis(axis) == 0 and not indices.constant:
        return apply(ops.Embedding(), indices, x)
    return apply(ops.Take(x.axis(axis)), x, indices)


def is_sorting(order: Value) -> bool:
    """Whether these are the indices that sort a vector, so that each is there once."""
    return isinstance(order.op, ops.TopK) and order.rank == 1 and order.shape == order.node.inputs[0].shape


def _undoes(indices: Value, order: Value) -> bool:
    """Whether they take back a sorting, as after the rows of a batch have been sorted by their lengths."""
    if not is_sorting(order) or indices.shape != order.shape:
        return False
    if isinstance(indices.op, ops.TopK):
        return not indices.op.largest and indices.node.inputs[0] is order
    is_scattered = indices.op == ops.Scatter(axis=0) and indices.node.inputs[1] is order
    return is_scattered and _counts_up(indices.node.inputs[2])


def _counts_up(x: Value) -> bool:
    """Whether it holds 0, 1, 2 and so on."""
    if x.constant and not x.constant.origins:
        return np.array_equal(x.constant.read().ravel(), np.arange(x.constant.size))
    while isinstance(x.op, ops.Reshape):
        x = x.node.inputs[0]
    return isinstance(x.op, ops.Range)


def gather(x: Value, axis: int, indices: Value) -> Value:
    """torch's gather: the indices have the result's shape, and say where on one axis each entry is."""
    for other, size in enumerate(indices.shape):
        if other != x.axis(axis) and size != x.size(other):
            x = views.cut(x, other, 0, size)
    return apply(ops.Gather(axis=x.axis(axis)), x, indices)


def take_along_axis(x: Value, axis: int, indices: Value) -> Value:
    """A gather whose other axes are broadcast."""
    shape = shapes.broadcast(shapes.put(x.shape, axis, 1), shapes.put(indices.shape, axis, 1))
    x, indices = (views.expand(each, shapes.put(shape, axis, -1)) for each in (x, indices))
    return gather(x, axis, indices)


def scatter(
    x: Value, axis: int, indices: Value, updates: Operand, combine: ops.Accumulation | None = None
) -> Value:
    """torch's scatter: the indices and the updates may be smaller than x on the other axes too."""
    new = as_value(updates, x.dtype)
    for other, size in enumerate(indices.shape if new.rank else ()):
        new = views.cut(new, other, 0, size)
    for other, size in enumerate(indices.shape):
        if other != x.axis(axis) and shapes.is_known((size, x.size(other))) and size != x.size(other):
            part = scatter(views.cut(x, other, 0, size), axis, indices, new, combine)
            return put_slice(x, part, other, 0, size)
    return apply(ops.Scatter(combine, axis=x.axis(axis)), x, indices, views.expand(new, indices.shape))


def put_slice(
    x: Value, new: Value, axis: int, start: Size = 0, stop: Size | None = None, step: int = 1
) -> Value:
    """x, with x[start:stop:step] along one axis replaced."""
    new, size = cast(new, x.dtype), x.size(axis)
    if step == 1:
        if shapes.sliced(size, start, stop, step) == 0:
            return x
        after = [] if stop is None else [views.cut(x, axis, stop)]
        return views.concat([views.cut(x, axis, 0, start), new, *after], axis)
    return put(x, [*[None] * x.axis(axis), views.cut(views.arange(size), 0, start, stop, step)], new)


def one_hot(x: Value, count: Size) -> Value:
    """Truth values, on a new last axis."""
    return compare("equal", views.unsqueeze(x, -1), views.arange(count))


def windows(x: Value, axis: int, size: int, step: int, dilation: int = 1) -> Value:
    """Sliding windows. Two axes take that axis's place: their number, and then their entries."""
    count = (x.size(axis) - dilation * (size - 1) - 1) // step + 1
    return take(x, axis, views.unsqueeze(views.arange(count) * step, 1) + views.arange(size) * dilation)


def index(x: Value, indices: Sequence[Value | None]) -> Value:
    """NumPy's indexing by arrays. None takes a whole axis."""
    x, given, first = _side_by_side(x, indices)
    if len(given) == 1:
        return take(x, first, given[0])
    if first == 0 and _picks_own_rows(x, given):
        rows, places, shape = _within_rows(x, given)
        return views.reshape(gather(rows, 1, places), shape)
    merged = views.regroup(x, first, first + len(given), [-1])
    return take(merged, first, _flattened(x.shape[first:], given))


def put(
    x: Value, indices: Sequence[Value | None], new: Value, combine: ops.Accumulation | None = None
) -> Value:
    """x, with what `index` would pick replaced by `new`, which is broadcast to that."""
    moved, given, first = _side_by_side(x, indices)
    if first == 0 and len(given) > 1 and _picks_own_rows(moved, given):
        merged, places, shape = _within_rows(moved, given)
        axis = 1
    else:
        merged, axis = views.regroup(moved, first, first + len(given), [-1]), first
        flat = _flattened(moved.shape[first:], given)
        shape = shapes.put(merged.shape, axis, *flat.shape)
        column = views.reshape(flat, [sizes.product(flat.shape), *[1] * (merged.rank - axis - 1)])
        places = views.expand(column, shapes.put(merged.shape, axis, -1))
    while new.rank > len(shape) and new.shape[0] == 1:
        new = views.squeeze(new, [0])
    updates = views.reshape(views.expand(new, shape), places.shape)
    y = views.reshape(scatter(merged, axis, places, updates, combine), moved.shape)
    order = _indexed_first(x, _by_axis(indices))
    return y if moved is x else views.permute(y, [order.index(axis) for axis in range(x.rank)])


def _by_axis(indices: Sequence[Value | None]) -> dict[int, Value]:
    """A mask stands for the indices of its true entries, on as many axes as it has."""
    found: dict[int, Value] = {}
    axis = 0
    for each in indices:
        if each is not None and each.dtype in ("bool", "uint8"):
            if not each.rank:
                raise UnsupportedError("indexing by a single truth value")
            mask = consulting.read(each, "a selection by a mask, and so a shape")
            found |= {axis + offset: literal(places) for offset, places in enumerate(np.nonzero(mask))}
            axis += each.rank
        else:
            found |= {} if each is None else {axis: cast(each, "int64") if not each.is_float else each}
            axis += 1
    return found


def _indexed_first(x: Value, given: Mapping[int, Value]) -> list[int]:
    return [*given, *(axis for axis in range(x.rank) if axis not in given)]


def _side_by_side(x: Value, indices: Sequence[Value | None]) -> tuple[Value, list[Value], int]:
    """x with its indexed axes next to each other, their indices, and the first of those axes."""
    given = _by_axis(indices)
    shapes.require(bool(given) and max(given) < x.rank, f"{shapes.show(x.shape)} has too few axes to index")
    if max(given) - min(given) < len(given):
        return x, list(given.values()), min(given)
    return views.permute(x, _indexed_first(x, given)), list(given.values()), 0


def _flattened(shape: shapes.Shape, indices: Sequence[Value]) -> Value:
    """Indices on the first axes of a shape, as indices on those axes merged into one."""
    flat = indices[0]
    for size, each in zip(shape[1:], indices[1:], strict=False):
        flat = flat * size + where(compare("less", each, 0), each + size, each)
    return flat


def _picks_own_rows(x: Value, indices: Sequence[Value]) -> bool:
    """Whether it is x[arange(len(x)), ...], which keeps the rows of a batch apart."""
    rows, shape = indices[0], shapes.broadcast(*(each.shape for each in indices))
    return rows.shape == (x.shape[0], *[1] * (len(shape) - 1)) and shape[0] == x.shape[0] and _counts_up(rows)


def _within_rows(x: Value, indices: Sequence[Value]) -> tuple[Value, Value, shapes.Shape]:
    """x as [rows, entries, ...], the places to gather on its second axis, and the shape of the result."""
    shape = shapes.broadcast(*(each.shape for each in indices))
    rows, rest = views.regroup(x, 1, len(indices), [-1]), x.shape[len(indices) :]
    flat = views.expand(_flattened(x.shape[1:], indices[1:]), shape)
    column = views.reshape(flat, [shape[0], sizes.product(shape[1:]), *[1] * len(rest)])
    return rows, views.expand(column, [-1, -1, *rest]), (*shape, *rest)


def search_sorted(entries: Value, x: Value, is_right: bool) -> Value:
    """Where each number belongs on the last axis of `entries`, by halving.

    It goes after its equals `is_right`.
    """
    length = entries.size(-1)
    low, high = (views.full(x.shape, end, "int64") for end in (0, length))
    for _ in range(int(min(sizes.bounds(length)[1], _LONGEST_AXIS)).bit_length()):
        middle = arithmetic.combine("truncate_divide", low + high, 2)
        inside = arithmetic.minimum(middle, length - 1)
        found = take(entries, 0, inside) if entries.rank == 1 else gather(entries, -1, inside)
        is_before = compare("greater" if is_right else "greater_equal", found, x)
        low, high = (
            where(is_before, low, arithmetic.minimum(middle + 1, high)),
            where(is_before, middle, high),
        )
    return low
