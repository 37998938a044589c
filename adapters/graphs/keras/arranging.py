"""The operations of keras.ops that move, pick or repeat numbers."""

from itertools import pairwise
from typing import Literal, get_args

import numpy as np

from ... import ir, limits
from ...errors import UnsupportedError
from ...formats.containers.checkpoint import Data
from ...ir import Value, consulting, dtypes, forward, ops, shapes
from ...ir.formulas import arithmetic, indexing, views
from ...ir.tensor import Array
from . import formulas
from .call import Call, Function, Table, listed

_ON_SIZES = (ops.Combine, ops.Concat, ops.Reduce, ops.Reshape, ops.Slice, ops.Take)


def integers(given: Data) -> Data:
    """An argument that decides a shape, as sizes. Keras 2 can compute one in the graph, from tf.shape."""
    if isinstance(given, list):
        return list(map(integers, given))
    if isinstance(given, Value):
        return _sizes(given).tolist()
    return given.astype(np.int64).tolist() if isinstance(given, np.ndarray) else given


def _sizes(x: Value) -> Array:
    """An array of Python's integers and open sizes, on which NumPy computes with their own operators."""
    found: dict[Value, Array] = {}
    for node in ir.order([x]):
        y = node.results[0]
        inputs = [] if y.constant else [found[each] for each in node.inputs]
        if isinstance(node.op, ops.SizeOf):
            found[y] = np.array(node.op.size, object)
        elif y.constant or y.is_float or not isinstance(node.op, (ops.Cast, *_ON_SIZES)):
            found[y] = consulting.read(y, "a shape").astype(np.int64).astype(object)
        elif isinstance(node.op, ops.Take):
            found[y] = np.array(inputs[0].take(inputs[1].astype(np.int64), node.op.axis), object)
        else:
            found[y] = (
                inputs[0] if isinstance(node.op, ops.Cast) else forward.run(node.op, inputs)[0].astype(object)
            )
    return found[x]


def along(x: Value, axis: int | None) -> tuple[Value, int]:
    """Without an axis, an operation works on all entries as one vector."""
    return (views.reshape(x, [-1]), 0) if axis is None else (x, axis)


def _shape(call: Call, given: Data, x: Value) -> list[ir.Size]:
    """A shape whose first size may spell out the batch that the model fixed. None keeps a size."""
    shape = [-1 if size is None else size for size in listed(integers(given))]
    if shape[:1] == [call.walk.stated_batch] and x.shape[:1] == (ir.BATCH,):
        shape[0] = ir.BATCH
    return shape


def reshape(call: Call, x: Value, newshape: Data) -> Value:
    return views.reshape(x, _shape(call, newshape, x))


def broadcast_to(call: Call, x: Data, shape: Data) -> Value:
    return views.expand(call.tensor(x), _shape(call, shape, call.tensor(x)))


def transpose(call: Call, x: Value, axes: Data = None) -> Value:
    return views.permute(x, range(x.rank)[::-1] if axes is None else axes)


def moveaxis(call: Call, x: Value, source: Data, destination: Data) -> Value:
    moves = sorted(zip(map(x.axis, listed(destination)), map(x.axis, listed(source)), strict=True))
    order = [axis for axis in range(x.rank) if axis not in map(x.axis, listed(source))]
    for place, axis in moves:
        order.insert(place, axis)
    return views.permute(x, order)


def expand_dims(call: Call, x: Value, axis: Data) -> Value:
    rank = x.rank + len(listed(axis))
    for place in sorted(each % rank for each in listed(axis)):
        x = views.unsqueeze(x, place)
    return x


def squeeze(call: Call, x: Value, axis: Data = None) -> Value:
    return views.squeeze(x, formulas.axes_of(x, axis))


def concatenate(call: Call, xs: Data, axis: int = 0) -> Value:
    return views.concat(call.promoted(*listed(xs)), axis)


def stack(call: Call, x: Data, axis: int = 0) -> Value:
    return views.stack(call.promoted(*x), axis)


def hstack(call: Call, xs: list[Value]) -> Value:
    return concatenate(call, xs, 1 if xs[0].rank > 1 else 0)


def unstack(call: Call, x: Value, num: int | None = None, axis: int = 0) -> list[Value]:
    return [views.select(x, axis, index) for index in range(num or x.size(axis))]


def split(call: Call, x: Value, indices_or_sections: Data, axis: int = 0) -> list[Value]:
    cuts = integers(indices_or_sections)
    if isinstance(cuts, int):
        return views.split(x, [x.size(axis) // cuts] * cuts, axis)
    return [views.cut(x, axis, start or 0, stop) for start, stop in pairwise([0, *cuts, None])]


def flip(call: Call, x: Value, axis: Data = None) -> Value:
    for place in formulas.axes_of(x, axis):
        x = views.reverse(x, place)
    return x


def roll(call: Call, x: Value, shift: Data, axis: Data = None) -> Value:
    y = along(x, axis)[0]
    for by, each in np.broadcast(shift, axis or 0):
        y = views.roll(y, int(each), int(by))
    return views.reshape(y, x.shape)


def tile(call: Call, x: Data, repeats: Data) -> Value:
    tiled, counts = call.tensor(x), listed(integers(repeats))
    tiled = views.with_rank(tiled, len(counts))
    for place, times in enumerate(counts, tiled.rank - len(counts)):
        tiled = views.repeat(tiled, place, times)
    return tiled


def repeat(call: Call, x: Value, repeats: Data, axis: int | None = None) -> Value:
    (x, axis), counts = along(x, axis), listed(integers(repeats))
    if len(counts) == 1:
        return views.repeat(x, axis, counts[0], is_interleaved=True)
    shapes.require(
        shapes.agree(x.size(axis), len(counts)), f"it has {len(counts)} counts for {x.size(axis)} entries"
    )
    limits.VALUE_SIZE.check(sum(counts), "a repetition")
    return take(call, x, np.repeat(np.arange(len(counts)), counts), axis)


def pad(
    call: Call, x: Value, pad_width: Data, mode: Data = "constant", constant_values: Data = None
) -> Value:
    pairs = np.broadcast_to(np.array(integers(pad_width), object), (x.rank, 2)).tolist()
    if mode.lower() not in get_args(views.PadMode):
        raise UnsupportedError(f"padding of the mode {mode}")
    fill = consulting.read(call.tensor(0 if constant_values is None else constant_values, x.dtype), "padding")
    return views.pad(x, dict(enumerate(pairs)), mode.lower(), float(fill.item()))


def take(call: Call, x: Data, indices: Data, axis: int | None = None) -> Value:
    return indexing.take(*along(call.tensor(x), axis), call.tensor(indices, "int64"))


def take_along_axis(call: Call, x: Data, indices: Data, axis: int | None = None) -> Value:
    return indexing.take_along_axis(*along(call.tensor(x), axis), call.tensor(indices, "int64"))


def get_item(call: Call, x: Value, key: Data) -> Value:
    """x[key]. A slice is a mapping of its start, stop and step."""
    items = listed(key)
    picks = [item for item in items if item is not None and item is not Ellipsis]
    arrays = [item for item in picks if not isinstance(item, int | dict)]
    if arrays and sum(not isinstance(item, dict) for item in picks) > 1:
        raise UnsupportedError("an array as an index beside another index")
    axis, skipped = 0, x.rank - len(picks)
    for item in items:
        rank = x.rank
        if item is Ellipsis:
            axis += skipped
            continue
        if item is None:
            x = views.unsqueeze(x, axis)
        elif isinstance(item, dict):
            start, stop, step = integers([item["start"], item["stop"], item["step"] or 1])
            x = views.cut(x, axis, (0 if step > 0 else -1) if start is None else start, stop, int(step))
        elif isinstance(item, int):
            x = views.select(x, axis, item)
        else:
            indices = call.tensor(item)
            indices = indices if indices.dtype == "bool" else arithmetic.cast(indices, "int64")
            x = indexing.index(x, [*[None] * axis, indices])
        axis += 1 if item is None else 1 + x.rank - rank
    return x


def _triangle(kind: Literal["tril", "triu"]) -> Function:
    return lambda call, x, k=0: ir.apply(ops.Triangle(kind, k), x)


def one_hot(call: Call, x: Value, num_classes: int, axis: int | None = -1, dtype: str | None = None) -> Value:
    hits = arithmetic.cast(indexing.one_hot(x, num_classes), dtypes.of(dtype or "float32"))
    return views.move_axis(hits, -1, -1 if axis is None else axis)


OPERATIONS: Table = {
    "BroadcastTo": broadcast_to,
    "Concatenate": concatenate,
    "ExpandDims": expand_dims,
    "Flip": flip,
    "GetItem": get_item,
    "Hstack": hstack,
    "Moveaxis": moveaxis,
    "OneHot": one_hot,
    "Pad": pad,
    "Repeat": repeat,
    "Reshape": reshape,
    "Roll": roll,
    "Split": split,
    "Squeeze": squeeze,
    "Stack": stack,
    "Swapaxes": lambda call, x, axis1, axis2: views.swap_axes(x, axis1, axis2),
    "Take": take,
    "TakeAlongAxis": take_along_axis,
    "Tile": tile,
    "Transpose": transpose,
    "Tril": _triangle("tril"),
    "Triu": _triangle("triu"),
    "Unstack": unstack,
}
