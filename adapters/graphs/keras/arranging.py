"""The operations of keras.ops that move, pick or repeat numbers."""

from itertools import pairwise

import numpy as np

from ...formats.containers.checkpoint import Data
from ...ir import shapes
from ...spec import spec
from ..flow import arithmetic, indexing, joining, views
from ..flow.flow import AcrossBatchError, Flow, UnsupportedError
from . import formulas
from .call import Call, Table, listed


def integers(call: Call, given: Data) -> Data:
    """An argument that decides a shape, as plain numbers. Keras 2 can compute one in the graph."""
    if isinstance(given, list):
        return [integers(call, item) for item in given]
    if isinstance(given, Flow):
        given = call.g.read(given, "a shape")
    return given.astype(np.int64).tolist() if isinstance(given, np.ndarray) else given


def _shape(call: Call, given: Data, x: Flow) -> list[int | None]:
    """A shape whose first size may spell out the batch that the model fixed."""
    first, *rest = listed(integers(call, given))
    return [x.shape[0] if first is not None and first == call.stated_batch and x.batch else first, *rest]


def reshape(call: Call, x: Flow, newshape: Data) -> Flow:
    shape = _shape(call, newshape, x)
    if None in x.shape and shape[0] == x.shape[0]:
        return call.each_row(spec.Reshape(shape=shapes.spelled(shape[1:])), x)
    return views.reshape(call.g, x, shape)


def broadcast_to(call: Call, x: Data, shape: Data) -> Flow:
    return views.expand(call.g, call.tensor(x), _shape(call, shape, call.tensor(x)))


def transpose(call: Call, x: Flow, axes: Data = None) -> Flow:
    return views.permute(call.g, x, range(x.rank)[::-1] if axes is None else axes)


def moveaxis(call: Call, x: Flow, source: Data, destination: Data) -> Flow:
    moves = sorted(zip(map(x.dim, listed(destination)), map(x.dim, listed(source)), strict=True))
    order = [dim for dim in range(x.rank) if dim not in map(x.dim, listed(source))]
    for place, dim in moves:
        order.insert(place, dim)
    return views.permute(call.g, x, order)


def expand_dims(call: Call, x: Flow, axis: Data) -> Flow:
    rank = x.rank + len(listed(axis))
    for dim in sorted(each % rank for each in listed(axis)):
        x = views.unsqueeze(call.g, x, dim)
    return x


def squeeze(call: Call, x: Flow, axis: Data = None) -> Flow:
    return views.squeeze(call.g, x, formulas.dims_of(x, axis))


def concatenate(call: Call, xs: Data, axis: int = 0) -> Flow:
    return joining.concat(call.g, list(map(call.tensor, listed(xs))), axis)


def stack(call: Call, x: Data, axis: int = 0) -> Flow:
    return joining.stack(call.g, list(map(call.tensor, x)), axis)


def hstack(call: Call, xs: list[Flow]) -> Flow:
    return concatenate(call, xs, 1 if xs[0].rank > 1 else 0)


def unstack(call: Call, x: Flow, num: int | None = None, axis: int = 0) -> list[Flow]:
    x, _ = arithmetic.along(call.g, x, [axis], "a split")
    return [views.select(call.g, x, axis, index) for index in range(num or x.size(axis))]


def split(call: Call, x: Flow, indices_or_sections: Data, axis: int = 0) -> list[Flow]:
    x, _ = arithmetic.along(call.g, x, [axis], "a split")
    cuts = integers(call, indices_or_sections)
    if isinstance(cuts, int):
        return views.split(call.g, x, [x.size(axis) // cuts] * cuts, axis)
    return [views.cut(call.g, x, axis, start, stop) for start, stop in pairwise([0, *cuts, x.size(axis)])]


def flip(call: Call, x: Flow, axis: Data = None) -> Flow:
    for dim in formulas.dims_of(x, axis):
        x = views.reverse(call.g, x, dim)
    return x


def roll(call: Call, x: Flow, shift: Data, axis: Data = None) -> Flow:
    if axis is None:
        raise AcrossBatchError("a roll")
    for by, dim in np.broadcast(shift, axis):
        x, _ = arithmetic.along(call.g, x, [int(dim)], "a roll")
        x = take(call, x, np.roll(np.arange(x.size(int(dim))), by), int(dim))
    return x


def tile(call: Call, x: Data, repeats: Data) -> Flow:
    tiled, counts = call.tensor(x), listed(integers(call, repeats))
    while tiled.rank < len(counts):
        tiled = views.unsqueeze(call.g, tiled, 0)
    for dim, times in enumerate(counts, tiled.rank - len(counts)):
        tiled = views.repeat(call.g, tiled, dim, times)
    return tiled


def repeat(call: Call, x: Flow, repeats: Data, axis: int | None = None) -> Flow:
    if axis is None:
        raise AcrossBatchError("a repetition")
    if isinstance(counts := integers(call, repeats), int):
        return views.repeat(call.g, x, axis, counts, is_interleaved=True)
    x, _ = arithmetic.along(call.g, x, [axis], "a repetition")
    return take(call, x, np.repeat(np.arange(x.size(axis)), counts), axis)


def pad(call: Call, x: Flow, pad_width: Data, mode: Data = "constant", constant_values: Data = None) -> Flow:
    first, *pairs = np.broadcast_to(integers(call, pad_width), (x.rank, 2)).tolist()
    if any(first):
        raise AcrossBatchError("padding")
    if mode.lower() not in ("constant", "reflect", "symmetric", "edge", "wrap"):
        raise UnsupportedError(f"padding of the mode {mode}")
    fill = 0.0 if constant_values is None else call.g.read(call.tensor(constant_values), "padding").item()
    return call.each_row(spec.Pad(pads=pairs, mode=mode.lower(), fill=fill), x)


def _indices(call: Call, given: Data) -> Flow:
    indices = call.tensor(given)
    return indices if indices.kind == "bool" else arithmetic.cast(call.g, indices, "int")


def take(call: Call, x: Data, indices: Data, axis: int | None = None) -> Flow:
    source = call.tensor(x)
    if axis is None:
        source = views.reshape(call.g, source, [-1])
    return indexing.take(call.g, source, axis or 0, _indices(call, indices))


def take_along_axis(call: Call, x: Flow, indices: Data, axis: int | None = None) -> Flow:
    if axis is None:
        raise AcrossBatchError("a gather")
    picks = _indices(call, indices)
    spread = [None if dim == x.dim(axis) or picks.shape[dim] != 1 else n for dim, n in enumerate(x.shape)]
    return indexing.gather(call.g, x, axis, views.expand(call.g, picks, spread))


def get_item(call: Call, x: Data, key: Data) -> Data:
    """x[key]. A slice is a mapping of its start, stop and step."""
    if isinstance(x, list):  # the sizes from tf.shape
        return x[_slice(call, key)] if isinstance(key, dict) else x[key]
    g, items = call.g, listed(key)
    picks = [item for item in items if item is not None and item is not Ellipsis]
    arrays = [item for item in picks if not isinstance(item, int | dict)]
    if arrays and sum(not isinstance(item, dict) for item in picks) > 1:
        raise UnsupportedError("an array as an index beside another index")
    dim, skipped = 0, x.rank - len(picks)
    for item in items:
        rank = x.rank
        if item is Ellipsis:
            dim += skipped
            continue
        if item is None:
            x = views.unsqueeze(g, x, dim)
        elif isinstance(item, dict):
            part = _slice(call, item)
            first = 0 if (part.step or 1) > 0 else -1
            x = views.cut(g, x, dim, first if part.start is None else part.start, part.stop, part.step or 1)
        elif isinstance(item, int):
            x = views.select(g, x, dim, item)
        else:
            x = indexing.index(g, x, [*[None] * dim, _indices(call, item)])
        dim += 1 if item is None else 1 + x.rank - rank
    return x


def _slice(call: Call, bounds: dict[str, Data]) -> slice:
    return slice(*(integers(call, bounds[name]) for name in ("start", "stop", "step")))


def triangle(call: Call, x: Flow, k: int, is_lower: bool) -> Flow:
    g = call.g
    x, _ = arithmetic.along(g, x, [-2, -1], "a triangle")
    ahead = formulas.subtract(
        g, views.arange(g, x.size(-1)), views.unsqueeze(g, views.arange(g, x.size(-2)), 1)
    )
    return arithmetic.where(
        g, arithmetic.compare(g, "less_equal" if is_lower else "greater_equal", ahead, k), x, 0
    )


def one_hot(call: Call, x: Flow, num_classes: int, axis: int | None = -1) -> Flow:
    g = call.g
    hits = arithmetic.compare(g, "equal", views.unsqueeze(g, x, -1), views.arange(g, num_classes))
    return views.move_axis(g, arithmetic.cast(g, hits, "float"), -1, -1 if axis is None else axis)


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
    "Swapaxes": lambda call, x, axis1, axis2: views.swap_axes(call.g, x, axis1, axis2),
    "Take": take,
    "TakeAlongAxis": take_along_axis,
    "Tile": tile,
    "Transpose": transpose,
    "Tril": lambda call, x, k=0: triangle(call, x, k, is_lower=True),
    "Triu": lambda call, x, k=0: triangle(call, x, k, is_lower=False),
    "Unstack": unstack,
}
