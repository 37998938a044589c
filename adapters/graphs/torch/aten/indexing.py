"""Operations that pick entries by index, or put new ones in their place."""

from collections.abc import Sequence

from ....errors import UnsupportedError
from ....ir import Operand, Size, Value, apply, ops, sizes
from ....ir.formulas import indexing, products, reductions, views
from ....ir.formulas.arithmetic import cast, clip, where
from .table import Argument, aten
from .views import end_of, flatten, movedim


@aten()
def embedding(weight: Value, indices: Value, *training_settings: Argument) -> Value:
    return indexing.take(weight, 0, indices)


@aten("index", "_unsafe_index")
def index(self: Value, indices: Sequence[Value | None]) -> Value:
    return indexing.index(self, indices)


@aten()
def index_select(self: Value, dim: int, index: Value) -> Value:
    return indexing.take(self, dim, views.with_rank(index, 1)) if self.rank else self


@aten()
def gather(self: Value, dim: int, index: Value, sparse_grad: bool = False) -> Value:
    picked = indexing.gather(views.with_rank(self, 1), dim, views.with_rank(index, 1))
    return views.reshape(picked, index.shape)


@aten()
def take_along_dim(self: Value, indices: Value, dim: int | None = None) -> Value:
    if dim is None:
        return indexing.take(flatten(self), 0, flatten(indices))
    return indexing.take_along_axis(self, dim, indices)


@aten()
def one_hot(self: Value, num_classes: Size = -1) -> Value:
    if num_classes == -1:
        raise UnsupportedError("`one_hot` without num_classes, and so a shape that depends on the data")
    return cast(indexing.one_hot(self, num_classes), "int64")


@aten()
def tril(self: Value, diagonal: Size = 0) -> Value:
    return apply(ops.Triangle("tril", diagonal), self)


@aten()
def triu(self: Value, diagonal: Size = 0) -> Value:
    return apply(ops.Triangle("triu", diagonal), self)


@aten()
def copy(self: Value, src: Operand, non_blocking: bool = False) -> Value:
    source = cast(src, self.dtype)
    while source.rank > self.rank and source.shape[0] == 1:
        source = views.squeeze(source, [0])
    return views.expand(source, self.shape)


@aten()
def fill(self: Value, value: Operand) -> Value:
    return copy(self, value)


@aten()
def zero(self: Value) -> Value:
    return copy(self, 0)


@aten()
def slice_scatter(
    self: Value, src: Value, dim: int = 0, start: Size | None = None, end: Size | None = None, step: int = 1
) -> Value:
    return indexing.put_slice(self, src, dim, start or 0, end_of(self, dim, end), step)


@aten()
def select_scatter(self: Value, src: Value, dim: int, index: Size) -> Value:
    return slice_scatter(self, views.unsqueeze(src, self.axis(dim)), dim, index, index + 1 or None)


@aten()
def scatter(self: Value, dim: int, index: Value, src: Operand, reduce: str | None = None) -> Value:
    if reduce not in (None, "add"):
        raise UnsupportedError("a `scatter` that multiplies")
    y = indexing.scatter(views.with_rank(self, 1), dim, views.with_rank(index, 1), src, reduce == "add")
    return views.reshape(y, self.shape)


@aten()
def scatter_add(self: Value, dim: int, index: Value, src: Value) -> Value:
    return scatter(self, dim, index, src, "add")


def _at(self: Value, dim: int, index: Value, new: Value, add: bool = False) -> Value:
    x = views.with_rank(self, 1)
    y = indexing.put(x, [*[None] * x.axis(dim), views.with_rank(index, 1)], new, add)
    return views.reshape(y, self.shape)


@aten()
def index_add(self: Value, dim: int, index: Value, source: Value, alpha: Operand = 1) -> Value:
    return _at(self, dim, index, source if alpha == 1 else source * cast(alpha, self.dtype), add=True)


@aten("index_copy", "index_fill")
def index_copy(self: Value, dim: int, index: Value, source: Operand) -> Value:
    return _at(self, dim, index, cast(source, self.dtype))


@aten()
def masked_scatter(self: Value, mask: Value, source: Value) -> Value:
    """The source is used up in order, through all the rows."""
    self, mask = views.broadcast_all([self, mask])
    places = reductions.running_sum(cast(flatten(mask), "int64"), 0) - 1
    picked = indexing.take(flatten(source), 0, clip(places, 0, sizes.product(source.shape) - 1))
    return where(mask, views.reshape(picked, self.shape), self)


@aten()
def diag_embed(self: Value, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Value:
    square = where(
        indexing.one_hot(views.arange(self.size(-1)), self.size(-1)), views.unsqueeze(self, -1), False
    )
    above, below = max(offset, 0), max(-offset, 0)
    return movedim(views.pad(square, {-2: [below, above], -1: [above, below]}), [-2, -1], [dim1, dim2])


@aten()
def diag(self: Value, diagonal: int = 0) -> Value:
    return diag_embed(self, diagonal) if self.rank == 1 else products.diagonal(self, diagonal, 0, 1)


@aten()
def index_put(self: Value, indices: Sequence[Value | None], values: Value, accumulate: bool = False) -> Value:
    """Through a mask that depends on the data, every chosen entry must get the same values."""
    (dim, mask), *others = ((dim, each) for dim, each in enumerate(indices) if each is not None)
    if others or mask.dtype not in ("bool", "uint8"):
        return indexing.put(self, indices, values, accumulate)
    after = self.rank - dim - mask.rank
    lead = max(values.rank - after, 0)
    if any(size != 1 for size in values.shape[:lead]):
        return indexing.put(self, indices, values, accumulate)
    new = cast(views.reshape(values, values.shape[lead:]), self.dtype)
    return where(
        views.regroup(mask, mask.rank, mask.rank, [1] * after), self + new if accumulate else new, self
    )
