"""Operations that pick entries by index."""

from collections.abc import Sequence

from ....errors import UnsupportedError
from ....ir import Size, Value, apply, ops
from ....ir.formulas import indexing, products, views
from ....ir.formulas.arithmetic import cast, where
from .selections import Selected
from .table import Argument, aten
from .views import flatten, movedim


@aten()
def embedding(weight: Value, indices: Value, *training_settings: Argument) -> Value:
    return indexing.take(weight, 0, indices)


@aten("index", "_unsafe_index")
def index(self: Value, indices: Sequence[Value | None]) -> Value | Selected:
    mask, *others = indices
    if mask and mask.dtype == "bool" and mask.rank == 2 and not mask.constant and not any(others):
        return Selected(self, mask)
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
def diagflat(self: Value, offset: int = 0) -> Value:
    return diag_embed(flatten(self), offset)


@aten()
def take(self: Value, index: Value) -> Value:
    return indexing.take(flatten(self), 0, index)
