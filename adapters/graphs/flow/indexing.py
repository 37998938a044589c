"""Picking entries by indices, which may be fixed or computed."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from ...ir import shapes
from ...spec import spec
from . import arithmetic, views
from .flow import AcrossBatchError, Batch, Flow, Graph, UnsupportedError
from .joining import alike


def take(g: Graph, x: Flow, dim: int, indices: Flow) -> Flow:
    """The entries of one axis at the indices, whose shape takes that axis's place."""
    dim = x.dim(dim)
    if indices.is_shared:
        x, (axis,) = arithmetic.along(g, x, [dim], "indexing")
        value = g.net.add(spec.Take(indices=g.net.reference(indices.value), axis=axis), x.value)
        return x.shifted(value, indices.rank - 1 if x.batch and dim < x.batch.axis else 0)
    x = views.move_axis(g, x, dim, 0)
    if x.is_shared:
        picked = lookup(g, views.reshape(g, arithmetic.cast(g, x, "float"), [x.size(0), -1]), indices)
        picked = views.regroup(g, picked, indices.rank, indices.rank + 1, shapes.known(x.shape[1:]))
    else:
        picked = _from_own_row(g, g.unbatched(x, "indexing"), g.unbatched(indices, "indexing"))
    rest = list(range(indices.rank, picked.rank))
    return views.permute(
        g, picked.like(picked.value, x.kind), [*rest[:dim], *range(indices.rank), *rest[dim:]]
    )


def lookup(g: Graph, table: Flow, tokens: Flow) -> Flow:
    """The rows of a stored table."""
    shapes.require(tokens.kind != "float", "a table is indexed with floats")
    return g.add(spec.Embedding(weights=g.weights(weight=table)), tokens)


def gather(g: Graph, x: Flow, dim: int, indices: Flow) -> Flow:
    """torch's gather: the indices have the result's shape, and say where on one axis each entry is."""
    for other, size in enumerate(indices.shape):
        if other != x.dim(dim) and size != x.shape[other]:
            x = views.cut(g, x, other, 0, size)
    x, indices = alike(g, [x, indices])
    x, (axis,) = arithmetic.along(g, x, [dim], "a gather")
    return g.add(spec.Gather(axis=axis), x, g.opened(indices, dim), kind=x.kind)


def index(g: Graph, x: Flow, indices: Sequence[Flow | None]) -> Flow:
    """NumPy's indexing by arrays. None takes a whole axis."""
    given = {dim: _positions(g, each) for dim, each in enumerate(indices) if each is not None}
    first = min(given)
    if list(given) != list(range(first, first + len(given))):
        raise UnsupportedError("indexing by tensors on axes that are not next to each other")
    if x.batch and x.batch.axis in given:
        if first != 0 or x.batch != Batch(x.batch.size) or len(given) < 2:
            raise AcrossBatchError("indexing")
        own = _as_zeros(g, given.pop(0))
        flat = arithmetic.combine(g, "add", _flattened(g, x, given), own)
        return _from_own_row(g, views.regroup(g, x, 1, 1 + len(given), [-1]), flat)
    if len(given) == 1:
        return take(g, x, first, given[first])
    return take(g, views.regroup(g, x, first, first + len(given), [-1]), first, _flattened(g, x, given))


def _positions(g: Graph, indices: Flow) -> Flow:
    if indices.kind != "bool":
        return indices
    mask = g.read(indices, "a selection by a mask, and so a shape")
    if mask.ndim != 1:
        raise UnsupportedError("a selection by a mask of several axes")
    return g.literal(np.flatnonzero(mask))


def _as_zeros(g: Graph, rows: Flow) -> Flow:
    """Indices that pick each row's own entry, as the 0 that they are within that row."""
    if rows.kind == "row number":
        return replace(rows, kind="int")
    numbers = rows.constant.read() if rows.is_shared and rows.constant else None
    if (
        numbers is None
        or numbers.ravel().tolist() != list(range(g.batch_size))
        or g.batch_size not in rows.shape
    ):
        raise AcrossBatchError("indexing")
    return Flow(
        views.full(g, [1] * (rows.rank - 1), 0).value,
        Batch(g.batch_size, rows.shape.index(g.batch_size)),
        "int",
    )


def _flattened(g: Graph, x: Flow, indices: dict[int, Flow]) -> Flow:
    """Indices on neighbouring axes, as indices on those axes merged into one."""
    (_, flat), *others = indices.items()
    for dim, each in others:
        is_negative = arithmetic.compare(g, "less", each, 0)
        each = arithmetic.where(g, is_negative, arithmetic.combine(g, "add", each, x.size(dim)), each)
        flat = arithmetic.combine(g, "add", arithmetic.combine(g, "multiply", flat, x.size(dim)), each)
    return flat


def _from_own_row(g: Graph, x: Flow, indices: Flow) -> Flow:
    """Each row of the indices picks from the first axis of the same row of x."""
    indices = g.opened(indices)
    if indices.constant:
        value = g.net.add(spec.Take(indices=g.net.reference(indices.value), axis=0), x.value)
        return indices.like(value, x.kind)
    rest = shapes.known(x.value.shape[1:])
    column = g.reshaped(indices.value, [-1, *[1] * len(rest)])
    picked = g.net.add(spec.Gather(axis=0), x.value, g.net.add(spec.Expand(shape=[1, *rest]), column))
    return indices.like(g.reshaped(picked, [*indices.value.shape, *rest]), x.kind)
