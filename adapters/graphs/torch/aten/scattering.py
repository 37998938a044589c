"""Operations that put new numbers in the place of some entries."""

from collections.abc import Callable, Sequence

from ....ir import Operand, Size, Value, ops, sizes
from ....ir.formulas import indexing, products, reductions, views
from ....ir.formulas.arithmetic import cast, clip, where
from .arithmetic import div
from .table import aten
from .views import end_of, flatten, movedim

_ACCUMULATIONS: dict[str, ops.Accumulation] = {
    "sum": "add", "mean": "add", "prod": "multiply", "amax": "maximum", "amin": "minimum",
}  # fmt: skip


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
def diagonal_scatter(self: Value, src: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    places = views.reshape(
        views.arange(self.size(dim1) * self.size(dim2)), [self.size(dim1), self.size(dim2)]
    )
    moved = movedim(self, [dim1, dim2], [-2, -1])
    flat = indexing.put(
        flatten(moved, -2), [*[None] * (self.rank - 2), products.diagonal(places, offset, 0, 1)], src
    )
    return movedim(views.reshape(flat, moved.shape), [-2, -1], [dim1, dim2])


@aten()
def scatter(
    self: Value, dim: int, index: Value, src: Operand, reduce: ops.Accumulation | None = None
) -> Value:
    y = indexing.scatter(views.with_rank(self, 1), dim, views.with_rank(index, 1), src, reduce)
    return views.reshape(y, self.shape)


@aten()
def scatter_add(self: Value, dim: int, index: Value, src: Value) -> Value:
    return scatter(self, dim, index, src, "add")


@aten()
def scatter_reduce(
    self: Value, dim: int, index: Value, src: Value, reduce: str, include_self: bool = True
) -> Value:
    return _reduced(
        lambda x, new, combine: scatter(x, dim, index, new, combine), self, src, reduce, include_self
    )


def _at(self: Value, dim: int, index: Value, new: Operand, combine: ops.Accumulation | None = None) -> Value:
    x = views.with_rank(self, 1)
    y = indexing.put(x, [*[None] * x.axis(dim), views.with_rank(index, 1)], cast(new, self.dtype), combine)
    return views.reshape(y, self.shape)


@aten()
def index_add(self: Value, dim: int, index: Value, source: Value, alpha: Operand = 1) -> Value:
    return _at(self, dim, index, source if alpha == 1 else source * cast(alpha, self.dtype), "add")


@aten("index_copy", "index_fill")
def index_copy(self: Value, dim: int, index: Value, source: Operand) -> Value:
    return _at(self, dim, index, source)


@aten()
def index_reduce(
    self: Value, dim: int, index: Value, source: Value, reduce: str, include_self: bool = True
) -> Value:
    return _reduced(
        lambda x, new, combine: _at(x, dim, index, new, combine), self, source, reduce, include_self
    )


def _reduced(write: Callable[..., Value], self: Value, new: Value, reduce: str, include_self: bool) -> Value:
    """`write` puts numbers at the indices. Without `include_self`, what was at those places is forgotten."""
    combine = _ACCUMULATIONS[reduce]
    if not include_self:  # any one of the new numbers is a fair start for the largest or the smallest
        self = write(self, {"add": 0, "multiply": 1}.get(combine, new), None)
    y = write(self, new, combine)
    if reduce != "mean":
        return y
    counts = write(views.full(self.shape, int(include_self), self.dtype), 1, "add")
    return div(y, clip(counts, 1, None), None if y.is_float else "floor")


@aten()
def put(self: Value, index: Value, source: Value, accumulate: bool = False) -> Value:
    y = indexing.put(flatten(self), [flatten(index)], flatten(source), "add" if accumulate else None)
    return views.reshape(y, self.shape)


@aten()
def masked_scatter(self: Value, mask: Value, source: Value) -> Value:
    """The source is used up in order, through all the rows."""
    self, mask = views.broadcast_all([self, mask])
    places = reductions.running_sum(cast(flatten(mask), "int64"), 0) - 1
    picked = indexing.take(flatten(source), 0, clip(places, 0, sizes.product(source.shape) - 1))
    return where(mask, views.reshape(picked, self.shape), self)


@aten()
def index_put(self: Value, indices: Sequence[Value | None], values: Value, accumulate: bool = False) -> Value:
    """Through a mask that depends on the data, every chosen entry must get the same values."""
    combine: ops.Accumulation | None = "add" if accumulate else None
    (dim, mask), *others = ((dim, each) for dim, each in enumerate(indices) if each is not None)
    if others or mask.dtype not in ("bool", "uint8"):
        return indexing.put(self, indices, values, combine)
    after = self.rank - dim - mask.rank
    lead = max(values.rank - after, 0)
    if any(size != 1 for size in values.shape[:lead]):
        return indexing.put(self, indices, values, combine)
    new = cast(views.reshape(values, values.shape[lead:]), self.dtype)
    return where(
        views.regroup(mask, mask.rank, mask.rank, [1] * after), self + new if accumulate else new, self
    )
