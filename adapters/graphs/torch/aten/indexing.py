"""Operations that pick entries by index, or put new ones in their place."""

from collections.abc import Sequence

import numpy as np

from .... import limits
from ....ir import shapes
from ...flow import arithmetic, indexing, joining, views
from ...flow.arithmetic import combine, compare, where
from ...flow.flow import AcrossBatchError, Flow, Graph, Operand, UnsupportedError
from .table import Argument, EmptyError, aten
from .views import cut


def positions(g: Graph, x: Flow, dim: int) -> Flow:
    """0, 1, 2 and so on along one axis of x, shaped to broadcast against it."""
    if x.holds_batch(dim):
        raise AcrossBatchError("indexing")
    return views.reshape(g, views.arange(g, x.size(dim)), [-1, *[1] * (x.rank - x.dim(dim) - 1)])


@aten()
def embedding(g: Graph, weight: Flow, indices: Flow, *training_settings: Argument) -> Flow:
    return indexing.lookup(g, weight, indices)


@aten("index", "_unsafe_index")
def index(g: Graph, self: Flow, indices: Sequence[Flow | None]) -> Flow:
    return indexing.index(g, self, indices)


@aten()
def index_select(g: Graph, self: Flow, dim: int, index: Flow) -> Flow:
    return indexing.take(g, self, dim, index if index.rank else views.unsqueeze(g, index, 0))


@aten()
def gather(g: Graph, self: Flow, dim: int, index: Flow, sparse_grad: bool = False) -> Flow:
    return indexing.gather(g, self, dim, index)


@aten()
def take_along_dim(g: Graph, self: Flow, indices: Flow, dim: int) -> Flow:
    """A gather whose other axes are broadcast."""
    dim = self.dim(dim)
    shape = shapes.broadcast(shapes.put(self.shape, dim, 1), shapes.put(indices.shape, dim, 1))
    self, indices = (views.expand(g, x, shapes.put(shape, dim, -1)) for x in (self, indices))
    return indexing.gather(g, self, dim, indices)


@aten()
def diagonal(g: Graph, self: Flow, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Flow:
    rows, columns = self.size(dim1), self.size(dim2)
    first_row, first_column = max(-offset, 0), max(offset, 0)
    start, count = first_row * columns + first_column, min(rows - first_row, columns - first_column)
    if count < 1:
        raise EmptyError
    others = [dim for dim in range(self.rank) if dim not in (self.dim(dim1), self.dim(dim2))]
    flat = views.regroup(g, views.permute(g, self, [*others, dim1, dim2]), len(others), self.rank, [-1])
    return views.cut(g, flat, -1, start, start + (count - 1) * (columns + 1) + 1, columns + 1)


@aten()
def one_hot(g: Graph, self: Flow, num_classes: int = -1) -> Flow:
    if num_classes < 0:
        raise UnsupportedError("`one_hot` without num_classes, and so a shape that depends on the data")
    return arithmetic.cast(
        g, compare(g, "equal", views.unsqueeze(g, self, -1), views.arange(g, num_classes)), "int"
    )


@aten()
def unfold(g: Graph, self: Flow, dimension: int, size: int, step: int) -> Flow:
    starts = np.arange(0, self.size(dimension) - size + 1, step)
    limits.VALUE_SIZE.check(starts.size * size, "an `unfold`")
    windows = indexing.take(g, self, dimension, g.literal(starts[:, None] + np.arange(size)))
    return views.move_axis(g, windows, self.dim(dimension) + 1, -1)


def _triangle(g: Graph, x: Flow, diagonal: int, is_lower: bool) -> Flow:
    offsets = combine(g, "subtract", positions(g, x, -1), positions(g, x, -2))
    is_kept = compare(g, "less_equal" if is_lower else "greater_equal", offsets, diagonal)
    return where(g, is_kept, x, False if x.kind == "bool" else 0)


@aten()
def tril(g: Graph, self: Flow, diagonal: int = 0) -> Flow:
    return _triangle(g, self, diagonal, is_lower=True)


@aten()
def triu(g: Graph, self: Flow, diagonal: int = 0) -> Flow:
    return _triangle(g, self, diagonal, is_lower=False)


@aten()
def copy(g: Graph, self: Flow, src: Operand, non_blocking: bool = False) -> Flow:
    source = arithmetic.cast(g, g.flow(src), self.kind)
    while source.rank > self.rank and source.shape[0] == 1:
        source = views.squeeze(g, source, [0])
    return views.expand(g, source, self.shape)


@aten()
def fill(g: Graph, self: Flow, value: Operand) -> Flow:
    return copy(g, self, value)


@aten()
def zero(g: Graph, self: Flow) -> Flow:
    return copy(g, self, 0)


@aten()
def slice_scatter(
    g: Graph,
    self: Flow,
    src: Flow,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Flow:
    if cut(g, self, dim, start, end, step).shape == self.shape:
        return src
    size = self.size(dim)
    replaced = range(size)[start:end:step]
    if step == 1:
        before = [views.cut(g, self, dim, 0, replaced.start)] if replaced.start else []
        after = [views.cut(g, self, dim, replaced.stop)] if replaced.stop < size else []
        return joining.concat(g, [*before, src, *after], dim)
    order = np.arange(size)
    order[replaced] = size + np.arange(len(replaced))
    return indexing.take(g, joining.concat(g, [self, src], dim), dim, g.literal(order))


@aten()
def select_scatter(g: Graph, self: Flow, src: Flow, dim: int, index: int) -> Flow:
    return slice_scatter(g, self, views.unsqueeze(g, src, self.dim(dim)), dim, index, index + 1 or None)


@aten()
def scatter(g: Graph, self: Flow, dim: int, index: Flow, src: Operand) -> Flow:
    fits = shapes.put(self.shape, self.dim(dim), 0) == shapes.put(index.shape, self.dim(dim), 0)
    if not fits or index.size(dim) > 64:
        raise UnsupportedError("a `scatter` into part of a tensor, or of more than 64 entries a row")
    for place in range(index.size(dim)):
        is_chosen = compare(g, "equal", views.cut(g, index, dim, place, place + 1), positions(g, self, dim))
        self = where(
            g, is_chosen, views.cut(g, src, dim, place, place + 1) if isinstance(src, Flow) else src, self
        )
    return self


@aten()
def index_put(
    g: Graph, self: Flow, indices: Sequence[Flow | None], values: Flow, accumulate: bool = False
) -> Flow:
    """x[mask] = number, or x[:, columns] = values for fixed columns."""
    given = {dim: each for dim, each in enumerate(indices) if each is not None}
    (dim, chosen), *others = given.items()
    if not others and not accumulate and chosen.kind == "bool" and shapes.size(values.shape) == 1:
        while dim + chosen.rank < self.rank:
            chosen = views.unsqueeze(g, chosen, -1)
        return arithmetic.cast(g, where(g, chosen, views.reshape(g, values, []), self), self.kind)
    if others or accumulate or chosen.kind == "bool" or chosen.rank != 1:
        raise UnsupportedError("an assignment through these indices")
    order = np.arange(self.size(dim))
    order[g.read(chosen, "an assignment through indices")] = self.size(dim) + np.arange(chosen.size(0))
    new = views.expand(g, values, shapes.put(self.shape, dim, chosen.size(0)))
    return indexing.take(g, joining.concat(g, [self, new], dim), dim, g.literal(order))
