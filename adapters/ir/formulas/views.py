"""Rearranging, splitting, joining and making tensors."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Literal

from .. import ops, shapes, sizes
from ..dtypes import Dtype
from ..graph import Operand, Value, apply, as_value
from ..sizes import Size

PadMode = Literal["constant", "reflect", "edge", "wrap", "symmetric"]


def reshape(x: Value, shape: Sequence[Size]) -> Value:
    """One size may be -1."""
    return apply(ops.Reshape(tuple(shape)), x)


def regroup(x: Value, start: int, stop: int, new: Sequence[Size]) -> Value:
    """Reshape the axes from `start` to before `stop`, and leave the others alone."""
    return reshape(x, [*x.shape[:start], *new, *x.shape[stop:]])


def flatten(x: Value) -> Value:
    """Each row as a vector."""
    return apply(ops.Flatten(), x)


def unsqueeze(x: Value, axis: int) -> Value:
    axis = shapes.axis_of([*x.shape, 1], axis)
    return regroup(x, axis, axis, [1])


def squeeze(x: Value, axes: Iterable[int]) -> Value:
    """Drop those of these axes whose size is 1. An open size stays."""
    dropped = set(map(x.axis, axes))
    return reshape(x, [n for axis, n in enumerate(x.shape) if axis not in dropped or n != 1])


def with_rank(x: Value, rank: int) -> Value:
    """With axes of size 1 in front."""
    return regroup(x, 0, 0, [1] * (rank - x.rank))


def permute(x: Value, axes: Iterable[int]) -> Value:
    return apply(ops.Transpose(tuple(map(x.axis, axes))), x)


def move_axis(x: Value, axis: int, place: int) -> Value:
    order = [other for other in range(x.rank) if other != x.axis(axis)]
    order.insert(x.axis(place), x.axis(axis))
    return permute(x, order) if x.rank else x


def swap_axes(x: Value, first: int, second: int) -> Value:
    swapped = {x.axis(first): x.axis(second), x.axis(second): x.axis(first)}
    return permute(x, [swapped.get(axis, axis) for axis in range(x.rank)])


def cut(x: Value, axis: int, start: Size = 0, stop: Size | None = None, step: int = 1) -> Value:
    """x[start:stop:step] along one axis."""
    return apply(ops.Slice(start, stop, step, axis=shapes.axis_of(x.shape, axis)), x)


def select(x: Value, axis: int, index: Size) -> Value:
    """One entry of an axis, which is dropped."""
    size = x.shape[shapes.axis_of(x.shape, axis)]
    if not isinstance(size, int) or not isinstance(index, int):
        return apply(ops.Take(x.axis(axis)), x, index)
    shapes.require(-size <= index < size, f"an axis of {size} entries has no index {index}")
    return squeeze(cut(x, axis, index, index + 1 or None), [axis])


def split(x: Value, lengths: Sequence[Size], axis: int) -> list[Value]:
    fits = shapes.agree(sum(lengths), x.size(axis))
    shapes.require(fits, f"{x.size(axis)} entries cannot be split into {list(lengths)}")
    return [cut(x, axis, start, stop) for start, stop in pairwise([0, *accumulate(lengths)])]


def reverse(x: Value, axis: int) -> Value:
    return x if x.size(axis) == 1 else cut(x, axis, -1, None, -1)


def roll(x: Value, axis: int, shift: Size) -> Value:
    edge = -shift % x.size(axis) if x.size(axis) else 0
    return x if edge == 0 else concat([cut(x, axis, edge), cut(x, axis, 0, edge)], axis)


def concat(parts: Sequence[Value], axis: int) -> Value:
    return apply(ops.Concat(axis=shapes.axis_of(parts[0].shape, axis)), *parts)


def stack(parts: Sequence[Value], axis: int) -> Value:
    return concat([unsqueeze(x, axis) for x in parts], axis)


def expand(x: Value, shape: Sequence[Size]) -> Value:
    """Broadcast to just this shape, in which -1 leaves a size as it is."""
    problem = f"{shapes.show(x.shape)} cannot be expanded to {shapes.show(shape)}"
    shapes.require(len(shape) >= x.rank, problem)
    old = (*[1] * (len(shape) - x.rank), *x.shape)
    shapes.require(all(size == 1 or new != 1 for size, new in zip(old, shape, strict=True)), problem)
    return apply(
        ops.Expand(tuple(1 if new in (-1, size) else new for size, new in zip(old, shape, strict=True))), x
    )


def broadcast_all(values: Sequence[Value]) -> list[Value]:
    shape = shapes.broadcast(*(x.shape for x in values))
    return [expand(x, shape) for x in values]


def repeat(x: Value, axis: int, times: Size, is_interleaved: bool = False) -> Value:
    """A whole axis several times over, or with `is_interleaved` each of its entries."""
    if times == 1:
        return x
    axis = x.axis(axis)
    if x.shape[axis] == 1:
        return expand(x, shapes.put(x.shape, axis, times))
    place = axis + 1 if is_interleaved else axis
    apart = unsqueeze(x, place)
    return regroup(
        expand(apart, shapes.put(apart.shape, place, times)), axis, axis + 2, [x.shape[axis] * times]
    )


def pad(
    x: Value, margins: Mapping[int, Sequence[Size]], mode: PadMode = "constant", fill: float = 0
) -> Value:
    """`margins` has the (before, after) of some axes. A negative number crops."""
    by_axis = {x.axis(axis): tuple(pair) for axis, pair in margins.items() if any(pair)}
    pads = tuple(by_axis.get(axis, (0, 0)) for axis in range(min(by_axis, default=x.rank), x.rank))
    return apply(ops.Pad(pads, mode, fill), x)


def full(shape: Sequence[Size], number: Operand, dtype: Dtype | None = None) -> Value:
    return expand(as_value(number, dtype), shape)


def arange(size: Size) -> Value:
    """0, 1, ..., size - 1 as int64."""
    return apply(ops.Range(sizes.maximum(size, 0) if isinstance(size, int) else size))


def positions(x: Value, axis: int) -> Value:
    """0, 1, 2 and so on along one axis of x, shaped to broadcast against it."""
    return reshape(arange(x.size(axis)), [x.size(axis), *[1] * (x.rank - x.axis(axis) - 1)])
