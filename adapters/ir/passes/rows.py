"""Follows the batch through a graph, to tell whether each row is answered by itself."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...errors import AcrossBatchError
from .. import loops, ops, shapes, sizes
from ..graph import Node, Value, is_constant, order
from ..network import Graph
from ..sizes import BATCH, Size


class Place(NamedTuple):
    """The axis that holds the batch. It may hold more, as when the heads of attention are merged into it.

    Each row then has `inner` entries in a run. That is None where all entries of the axis are the same.
    """

    axis: int
    inner: Size | None = 1


def is_rowwise(graph: Graph) -> bool:
    """Whether every port has the batch first, and no row depends on another or on their number."""
    known: dict[str, bool] = vars(graph)  # a graph never changes, and the checks ask this often
    if "is_rowwise" not in known:
        ports = [port.value for port in (*graph.all_inputs, *graph.all_outputs) if not graph.is_idle(port)]
        known["is_rowwise"] = all(map(is_batch_first, ports)) and places_in(ports) is not None
    return known["is_rowwise"]


def is_batch_first(x: Value) -> bool:
    return x.shape[:1] == (BATCH,) and not any(map(shapes.has_batch, x.row))


def places_in(ends: Iterable[Value]) -> dict[Value, Place] | None:
    """Where each value up to the ends has an open batch, if it has one. None if rows affect each other."""
    places: dict[Value, Place] = {}
    for node in order(ends):
        if isinstance(node.op, ops.Loop) and not is_constant(node):
            if (of_loop := _of_loop(node.op, node)) is None:
                return None
            places |= of_loop
            continue
        try:
            place = (
                _of_open_batch(node, [places.get(x) for x in node.inputs]) if not is_constant(node) else None
            )
        except AcrossBatchError:
            return None
        places |= {value: place for value in node.results if place}
    return places


def _of_loop(op: ops.Loop, node: Node) -> dict[Value, Place] | None:
    """A loop keeps the rows apart if its body does, and if it does not run along them."""
    starts, sequences, _ = op.parts(node.inputs)
    axes = {
        x: [axis for axis, n in enumerate(x.shape) if shapes.has_batch(n)]
        for x in (*starts, *sequences, *node.results)
    }
    is_plain = all([x.shape[axis] for axis in found] in ([], [BATCH]) for x, found in axes.items())
    if not is_plain or any(0 in axes[x] for x in sequences):
        return None
    if places_in(loops.opened(op, node.inputs).results) is None:
        return None
    return {y: Place(axes[y][0]) for y in node.results if axes[y]}


def _of_open_batch(node: Node, places: Sequence[Place | None]) -> Place | None:
    axes = [axis for axis, size in enumerate(node.results[0].shape) if shapes.has_batch(size)]
    is_counted = any(map(shapes.has_batch, node.op.open_sizes()))
    if isinstance(node.op, ops.Input) and len(axes) < 2:
        return Place(axes[0]) if axes else None
    if len(axes) > 1 or (is_counted and not isinstance(node.op, ops.Reshape | ops.Expand | ops.Slice)):
        raise AcrossBatchError
    if any(places):
        place = followed(node, places, BATCH)
        if is_counted and isinstance(node.op, ops.Slice) and node.inputs[0].axis(node.op.axis) != place.axis:
            raise AcrossBatchError
        return place
    if is_counted and not isinstance(node.op, ops.Expand):
        raise AcrossBatchError
    return Place(axes[0], None) if axes else None


def followed(node: Node, places: Sequence[Place | None], rows: Size) -> Place:
    """Where a node's result has a batch of `rows`, given where its inputs have it."""
    op, result = node.op, node.results[0]
    batched = [
        (x, place, kept) for x, place, kept in zip(node.inputs, places, kept_axes(node), strict=True) if place
    ]
    x, place, _ = batched[0]
    if isinstance(op, ops.Reshape | ops.Flatten):
        return _after_reshape(x.shape, place, result.shape, rows)
    inners = {place.inner for _, place, _ in batched} - {None}
    what = f"`{op.name}`"
    if len(inners) > 1:
        raise AcrossBatchError(what)
    inner = next(iter(inners), None)
    if isinstance(op, ops.Concat | ops.Slice) and {place.axis for _, place, _ in batched} == {
        result.axis(op.axis)
    }:
        # Whole runs of the batch, as where two batches go through one layer together.
        ends = (op.start, op.stop or 0) if isinstance(op, ops.Slice) else ()
        is_whole = all(sizes.exact_quotient(end, rows * (inner or 1)) is not None for end in ends)
        if rows == 1 or not all(places) or not is_whole or (isinstance(op, ops.Slice) and op.step != 1):
            raise AcrossBatchError(what)
        return Place(place.axis, inner or 1)
    axes = {kept[place.axis] for _, place, kept in batched}
    axis = axes.pop()
    if axes or axis is None or any(x.shape[place.axis] != result.shape[axis] for x, place, _ in batched):
        raise AcrossBatchError(what)
    return Place(axis, inner)


def _after_reshape(old: shapes.Shape, place: Place, new: shapes.Shape, rows: Size) -> Place:
    """What follows the batch in memory is the same before and after, and that shows its new axis."""
    after = (place.inner or old[place.axis] // rows) * sizes.product(old[place.axis + 1 :])
    fitting = []
    for axis, size in enumerate(new):
        inner = sizes.exact_quotient(after, sizes.product(new[axis + 1 :]))
        if inner and sizes.exact_quotient(size, inner * rows) is not None and (rows != 1 or size == 1):
            fitting.append(Place(axis, inner))
    if not fitting:
        raise AcrossBatchError("a reshape that moves numbers")
    # At a batch of one, several axes of size 1 may stand side by side. The likeliest is where it was.
    return fitting[0] if fitting[0].axis == 0 or Place(place.axis) not in fitting else Place(place.axis)


def kept_axes(node: Node) -> list[Sequence[int | None]]:
    """For each axis of each input, the result's axis whose entries are computed from its entries one to one.

    None is for an axis along which entries affect each other.
    """
    op, rank = node.op, node.results[0].rank
    x, mixed = node.inputs[0], [[None] * each.rank for each in node.inputs]

    def aligned(count: int, last: int = 0) -> list[int | None]:
        return [*range(rank - count, rank - last), *[None] * min(last, count)]

    def without(dropped: Sequence[int]) -> list[int | None]:
        kept = [axis for axis in range(x.rank) if axis not in dropped]
        return [
            None if axis in dropped else axis if rank == x.rank else kept.index(axis)
            for axis in range(x.rank)
        ]

    match op:
        case ops.Activation() if op.reads_last_axis:
            return [aligned(rank, 1)]
        case ops.PRelu():
            return [aligned(rank), *mixed[1:]]
        case ops.Elementwise() | ops.Expand():
            return [aligned(each.rank) for each in node.inputs]
        case ops.Reduce(axes=axes):
            return [without(list(map(x.axis, axes)))]
        case ops.AlongAxis(axis=axis):
            return [without([x.axis(axis)])] * len(node.inputs)
        case ops.Transpose(axes):
            return [[axes.index(axis) for axis in range(rank)]]
        case ops.Take(axis):
            axis, count = x.axis(axis), node.inputs[1].rank
            return [[*range(axis), None, *range(axis + count, rank)], range(axis, axis + count)]
        case ops.Embedding():
            return [range(x.rank), mixed[1]]
        case ops.Pad(pads):
            padded = [axis for axis, pair in enumerate(pads, rank - len(pads)) if any(pair)]
            return [without(padded)]
        case ops.Triangle():
            return [aligned(rank, 2)]
        case ops.Dense():
            return [aligned(rank, 1), *mixed[1:]]
        case ops.LayerNorm():
            return [aligned(rank, op.rank(*(each.shape for each in node.inputs))), *mixed[1:]]
        case ops.MatMul():
            return [aligned(x.rank, 1), [*aligned(node.inputs[1].rank, 2)[:-1], rank - 1]]
        case ops.Attention():
            return [aligned(each.rank, 2) for each in node.inputs]
        case ops.BatchNorm(channels=channels):
            return [without([1 if channels == "first" else rank - 1]), *mixed[1:]]
        case ops.OnSamples():
            return [
                [0, *axes[1:]] if is_sample else axes
                for axes, is_sample in zip(mixed, samples_among(op, len(mixed)), strict=True)
            ]
    return [*mixed]


def samples_among(op: ops.Op, count: int) -> list[bool]:
    """Which inputs of a layer that takes samples have them too. The others are its weights."""
    weights = len(op.roles) - (isinstance(op, ops.Recurrent) and not op.projected)
    return [not 0 < place <= weights for place in range(count)]
