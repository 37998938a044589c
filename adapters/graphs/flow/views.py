"""Operations that only rearrange one tensor."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

from msgspec.structs import replace

from ...ir import shapes
from ...spec import spec
from .flow import ANY_BATCH, AcrossBatchError, Batch, Flow, Graph


def reshape(g: Graph, x: Flow, shape: Sequence[int | None]) -> Flow:
    """One size may be -1. None stands for a size that is not known yet, and counts as that."""
    spelled = [-1 if n is None else n for n in shape]
    sizes = shapes.reshaped(x.shape, spelled)
    if g.batch_size == 1 and not x.is_shared:
        return _reshape_one_row(g, x, spelled, sizes)
    if x.batch is None:
        return x.like(g.reshaped(x.value, spelled))
    # What follows the batch in memory is the same before and after, and that shows its new axis.
    new, inner = shapes.known(sizes), x.batch.inner or x.size(x.batch.axis) // x.batch.size
    after = inner * math.prod(shapes.known(x.shape[x.batch.axis + 1 :]))
    for axis, size in enumerate(new):
        inner, remainder = divmod(after, math.prod(new[axis + 1 :]))
        if inner and not remainder and size % (inner * x.batch.size) == 0:
            held = size // x.batch.size
            row = [*spelled[:axis], *([held] if held > 1 else []), *spelled[axis + 1 :]]
            return Flow(g.reshaped(x.value, row), Batch(x.batch.size, axis, held > 1, inner), x.kind)
    raise AcrossBatchError("a reshape that moves numbers")


def _reshape_one_row(g: Graph, x: Flow, spelled: list[int], sizes: shapes.Shape) -> Flow:
    """Any axis of size 1 could be the batch now. It is followed only where it is first, or has not moved."""
    if sizes[:1] == (1,) or (sizes[:1] == (None,) and x.batch and x.batch.axis == 0):
        axis = 0
    elif x.batch and sizes[: x.batch.axis + 1] == x.shape[: x.batch.axis + 1]:
        axis = x.batch.axis
    else:
        return Flow(g.reshaped(x.value, spelled), None, x.kind)
    g.is_batch_unsure |= x.batch is None or 1 in (
        *sizes[max(axis - 1, 0) : axis],
        *sizes[axis + 1 : axis + 2],
    )
    return Flow(g.reshaped(x.value, spelled[:axis] + spelled[axis + 1 :]), Batch(1, axis), x.kind)


def regroup(g: Graph, x: Flow, start: int, stop: int, sizes: Sequence[int]) -> Flow:
    """Reshape the axes from `start` to before `stop`, and leave the others alone."""
    others = (*x.shape[:start], *x.shape[stop:])
    new = shapes.reshaped(x.shape[start:stop], sizes) if None in others else sizes
    if x.batch and start <= x.batch.axis < stop:
        return reshape(g, x, [*x.shape[:start], *new, *x.shape[stop:]])
    if start < x.lead or (x.lead and x.batch and start == x.batch.axis):
        x = g.opened(x)
    is_before_batch = x.batch is not None and stop <= x.batch.axis
    skipped = x.lead + (1 if x.batch and not x.batch.is_merged and not is_before_batch else 0)
    row = [*x.value.shape[: start - skipped], *new, *x.value.shape[stop - skipped :]]
    return x.shifted(g.reshaped(x.value, row), len(sizes) - (stop - start) if is_before_batch else 0)


def unsqueeze(g: Graph, x: Flow, dim: int) -> Flow:
    dim = shapes.axis_of([*x.shape, 1], dim)
    if x.batch and not x.batch.is_merged and dim <= x.lead == x.batch.axis:
        return replace(x.shifted(x.value, 1), lead=x.lead + 1)
    if x.batch is None and dim == 0 and not x.is_shared:
        g.is_batch_unsure = True
        return replace(x, batch=Batch(1))
    return regroup(g, x, dim, dim, [1])


def squeeze(g: Graph, x: Flow, dims: Sequence[int]) -> Flow:
    """Drop those of these axes whose size is 1."""
    dropped = sorted({x.dim(dim) for dim in dims if x.shape[x.dim(dim) :][:1] == (1,)})
    inside = [x.axis(dim) for dim in dropped if dim >= x.lead and not x.holds_batch(dim)]
    value = g.reshaped(x.value, [n for axis, n in enumerate(x.value.shape) if axis not in inside])
    lead = x.lead - sum(dim < x.lead for dim in dropped)
    if x.batch is None:
        return x.like(value)
    if x.batch.axis not in dropped:
        return replace(x.shifted(value, -sum(dim < x.batch.axis for dim in dropped)), lead=lead)
    # A batch of one is gone. An axis of size 1 before it does just as well.
    return Flow(value, Batch(1, lead - 1), x.kind, lead - 1) if lead else Flow(value, None, x.kind)


def permute(g: Graph, x: Flow, dims: Sequence[int]) -> Flow:
    order = [x.dim(dim) for dim in dims]
    shapes.require(sorted(order) == list(range(x.rank)), f"{list(dims)} is no order of {x.rank} axes")
    if order[: x.lead + 1] != list(range(x.lead + 1)):
        x = g.opened(x)
    whole = replace(x, batch=None) if x.batch and x.batch.is_merged else x
    axes = [whole.axis(dim) for dim in order[x.lead :] if not whole.holds_batch(dim)]
    value = x.value if axes == sorted(axes) else g.net.add(spec.Transpose(axes=axes), x.value)
    if x.is_shared and order == [1, 0]:
        g.transposes[value] = x
    return x.shifted(value, order.index(x.batch.axis) - x.batch.axis if x.batch else 0)


def move_axis(g: Graph, x: Flow, dim: int, place: int) -> Flow:
    order = [other for other in range(x.rank) if other != x.dim(dim)]
    order.insert(x.dim(place), x.dim(dim))
    return permute(g, x, order)


def swap_axes(g: Graph, x: Flow, first: int, second: int) -> Flow:
    order = list(range(x.rank))
    if order:
        order[x.dim(first)], order[x.dim(second)] = x.dim(second), x.dim(first)
    return permute(g, x, order)


def cut(g: Graph, x: Flow, dim: int, start: int = 0, stop: int | None = None, step: int = 1) -> Flow:
    """x[start:stop:step] along one axis."""
    size = x.shape[x.dim(dim)]
    if (start, stop, step) == (0, None, 1) or (size and range(size)[start:stop:step] == range(size)):
        return x
    if x.batch and x.batch.is_merged and x.holds_batch(dim) and step == 1:
        # Whole runs of the batch, as where several batches were joined and are now split again.
        kept, run = range(x.size(dim))[start:stop], x.batch.size * max(x.batch.inner, 1)
        if kept.start % run == 0 and kept.stop % run == 0:
            runs = regroup(g, x, x.batch.axis, x.batch.axis + 1, [-1, run])
            runs = cut(g, runs, x.batch.axis, kept.start // run, kept.stop // run)
            return regroup(g, runs, x.batch.axis, x.batch.axis + 2, [-1])
    x = g.opened(x, dim)
    if x.holds_batch(dim):
        raise AcrossBatchError("a slice")
    return x.like(g.net.add(spec.Slice(start=start, stop=stop, step=step, axis=x.axis(dim)), x.value))


def select(g: Graph, x: Flow, dim: int, index: int) -> Flow:
    size = x.shape[x.dim(dim)]
    shapes.require(size is None or -size <= index < size, f"an axis of {size} entries has no index {index}")
    if x.dim(dim) == 0 and x.value in g.stacks and x.lead == 0 and len(g.stacks[x.value]) == size:
        part = g.stacks[x.value][index]
        if part.shape == x.shape[1:] and not x.holds_batch(0):
            return replace(part, kind=x.kind)
    return squeeze(g, cut(g, x, dim, index, index + 1 or None), [dim])


def split(g: Graph, x: Flow, sizes: Sequence[int], dim: int) -> list[Flow]:
    shapes.require(sum(sizes) == x.size(dim), f"{x.size(dim)} entries cannot be split into {list(sizes)}")
    return [cut(g, x, dim, start, stop) for start, stop in pairwise([0, *accumulate(sizes)])]


def reverse(g: Graph, x: Flow, dim: int) -> Flow:
    return cut(g, x, dim, -1, None, -1)


def expand(g: Graph, x: Flow, shape: Sequence[int | None]) -> Flow:
    """Broadcast to a shape, in which -1 and None leave a size as it is."""
    shapes.require(len(shape) >= x.rank, f"{shapes.show(x.shape)} cannot be expanded to {shapes.show(shape)}")
    while x.rank < len(shape):
        x = unsqueeze(g, x, 0)
    growing = {dim: n for dim, n in enumerate(shape) if n is not None and n not in (-1, x.shape[dim])}
    for dim in growing:
        shapes.require(
            x.shape[dim] == 1, f"{shapes.show(x.shape)} cannot be expanded to {shapes.show(shape)}"
        )
    if not growing:
        return x
    x = g.unbatched(x) if any(map(x.holds_batch, growing)) else g.opened(x, *growing)
    batches = [dim for dim, n in growing.items() if g.batch_size == ANY_BATCH and n % ANY_BATCH == 0]
    if batches and (x.batch or len(batches) > 1):
        raise AcrossBatchError("an expansion")
    row = [1] * len(x.value.shape)
    for dim, n in growing.items():
        row[x.axis(dim)] = n // ANY_BATCH if dim in batches else n
    x = x.like(g.net.add(spec.Expand(shape=row), x.value)) if max(row) > 1 else x
    if not batches:
        return x
    if row[batches[0]] > 1:
        return replace(x, batch=Batch(ANY_BATCH, batches[0], is_merged=True, inner=0))
    return replace(squeeze(g, x, batches), batch=Batch(ANY_BATCH, batches[0]))


def repeat(g: Graph, x: Flow, dim: int, times: int, is_interleaved: bool = False) -> Flow:
    """A whole axis several times over, or with `is_interleaved` each of its entries."""
    if times == 1:
        return x
    dim = x.dim(dim)
    place = dim + 1 if is_interleaved else dim
    sizes: list[int | None] = [None] * (x.rank + 1)
    sizes[place] = times
    return regroup(g, expand(g, unsqueeze(g, x, place), sizes), dim, dim + 2, [-1])


def full(g: Graph, shape: Sequence[int | None], number: float) -> Flow:
    return expand(g, g.flow(number), shapes.known(shape))


def arange(g: Graph, size: int) -> Flow:
    """0, 1, ..., size - 1."""
    if g.batch_size == ANY_BATCH and size % ANY_BATCH == 0:
        if size != ANY_BATCH:
            raise AcrossBatchError("a range")
        return Flow(g.net.number(0), Batch(ANY_BATCH), "row number")
    return Flow(g.net.add(spec.Range(size=size)), None, "int")
