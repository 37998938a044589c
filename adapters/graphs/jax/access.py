"""What gathers and scatters share: windows that are kept in range, and JAX's axes as NumPy's indexing."""

from collections.abc import Mapping, Sequence
from functools import partial, reduce
from typing import TypeAlias

from msgspec import Struct

from ...ir import Size, Value, as_value, ops, shapes, sizes
from ...ir.formulas import arithmetic, indexing, views
from ...ir.formulas.arithmetic import compare, logic
from ...ir.shapes import Shape
from .arithmetic import code_numbers, widened

# An axis of what is read or written: ("index", an axis of the indices) or ("window", one of the operand).
Label: TypeAlias = tuple[str, int]


class Access(Struct, frozen=True):
    """As NumPy's `x.transpose(order)[indices]`, whose axes are `labels`."""

    order: list[int]
    indices: list[Value | None]
    labels: list[Label]


def size_in(x: Value) -> Size | None:
    """The one number that it holds, if that comes from the model's code or from an open size."""
    if isinstance(x.op, ops.SizeOf):
        return x.op.size
    numbers = code_numbers(x)
    return int(numbers.item()) if numbers is not None and numbers.size == 1 else None


def clamp(start: Value, last: Size) -> tuple[Value, Value | None]:
    """An index within 0 and `last`, and where it was so already. None stands for everywhere."""
    numbers = code_numbers(start)
    if numbers is not None and ((numbers >= 0) & (numbers <= sizes.bounds(last)[0])).all():
        return start, None
    if (size := size_in(start)) is not None:
        clamped = as_value(sizes.minimum(sizes.maximum(size, 0), last))
        return clamped, None if size_in(clamped) == size else compare("equal", clamped, size)
    start = as_value(start, "int64")
    clamped = arithmetic.clip(start, 0, last)
    return clamped, compare("equal", clamped, start)


def window_of(x: Value, axis: int, start: Value, length: Size) -> Value:
    """`length` entries from a start that is in range."""
    if (first := size_in(start)) is None or sizes.bounds(first)[1] < 0:
        return indexing.take(x, axis, run_from(views.reshape(start, []), length))
    return views.cut(x, axis, first, None if first + length == x.shape[axis] else first + length)


def run_from(start: Value, length: Size) -> Value:
    """The indices of a window, on a new last axis."""
    start = views.unsqueeze(as_value(start, "int64"), -1)
    return start if length == 1 else start + views.arange(length)


def window_starts(
    x: Value, given: Mapping[int, Value], lengths: Shape, unguarded: Sequence[int]
) -> tuple[dict[int, Value], Value | None]:
    """Where each window begins on the axes that it does not cover, and which windows are inside x."""
    starts, checks = {}, []
    for axis, length in enumerate(lengths):
        if axis in unguarded:
            starts[axis] = widened(given[axis], is_index=True)
        elif axis in given or length != x.shape[axis]:
            start, is_inside = clamp(widened(given.get(axis) or as_value(0)), x.shape[axis] - length)
            checks += [is_inside] if is_inside else []
            starts |= {axis: start} if length == 1 or length != x.shape[axis] else {}
    return starts, reduce(partial(logic, "and"), checks) if checks else None


def own_rows(x: Value, starts: dict[int, Value], rank: int) -> dict[int, int]:
    """In `x[:, arange(batch), best]`, the second axis goes along with an axis of the indices."""
    found: dict[int, int] = {}
    for axis, start in starts.items():
        source = start.node.inputs[0] if isinstance(start.op, ops.Reshape) else start
        if isinstance(source.op, ops.Range) and source.shape[0] == x.shape[axis] != 1 and len(starts) > 1:
            place = views.with_rank(start, rank).shape.index(x.shape[axis])
            found |= {} if place in found.values() else {axis: place}
    return found


def access_to(
    x: Value, starts: Mapping[int, Value], lengths: Shape, batching: Mapping[int, int], rank: int
) -> Access:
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
            start = run_from(start, lengths[window] if window == axis else 1)
        indices[axis] = start
    whole = [axis for axis in range(x.rank) if axis not in indices]
    before = [axis for axis in whole if axis < min(indices) and not paired]
    after = whole[len(before) :]
    labels = [("window", axis) for axis in (*before, *windows, *after)]
    labels[len(before) : len(before)] = [("index", place) for place in places]
    return Access([*before, *indices, *after], [*[None] * len(before), *indices.values()], labels)


def jax_labels(window_axes: Sequence[int], places: Sequence[int], rank: int) -> list[Label]:
    """The axes of a gather's result or a scatter's updates. The windows' are at these places."""
    labels = [("index", place) for place in range(rank)]
    for place, axis in zip(places, window_axes, strict=True):
        labels.insert(place, ("window", axis))
    return labels


def arranged(x: Value, old: Sequence[Label], new: Sequence[Label]) -> Value:
    """An axis that only one of the two has is of size 1."""
    lengths = dict(zip(old, x.shape, strict=True))
    order = sorted(range(x.rank), key=lambda axis: new.index(old[axis]) if old[axis] in new else -1)
    shared = [axis for axis in order if old[axis] in new]
    x = x if shared == sorted(shared) else views.permute(x, order)
    return views.reshape(x, [lengths.get(label, 1) for label in new])
