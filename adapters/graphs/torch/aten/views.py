"""Operations that rearrange or split a tensor. In torch, most of them share its memory."""

from collections.abc import Sequence
from itertools import pairwise

from ....errors import OpenSizeError, UnsupportedError
from ....ir import Dim, Size, Value, consulting, shapes, sizes
from ....ir.formulas import indexing, products, reductions, views
from ....ir.formulas.arithmetic import compare, where
from .table import Argument, Dims, aten, dims_of

_OPEN_END = 1 << 62  # an open end is written as the largest int64


@aten("alias", "detach", "lift_fresh", "cpu", "data", "positive", "resolve_conj", "resolve_neg", is_view=True)
@aten("contiguous", "clone", "lift_fresh_copy")
def identity(self: Value, memory_format: Argument = None) -> Value:
    return self


@aten("view", "_unsafe_view", is_view=True)
@aten("reshape")
def reshape(self: Value, shape: Sequence[Size]) -> Value:
    if isinstance(shape, int):
        raise UnsupportedError("the bits of one dtype as another")
    return views.reshape(self, shape)


@aten("view_as", is_view=True)
@aten("reshape_as")
def reshape_as(self: Value, other: Value) -> Value:
    return views.reshape(self, other.shape)


@aten("flatten", "ravel")
def flatten(self: Value, start_dim: int = 0, end_dim: int = -1) -> Value:
    start, stop = self.axis(start_dim), self.axis(end_dim) + 1
    return views.regroup(self, start, stop, [sizes.product(self.shape[start:stop])])


@aten(is_view=True)
def unflatten(self: Value, dim: int, sizes: Sequence[Size]) -> Value:
    return views.regroup(self, self.axis(dim), self.axis(dim) + 1, sizes)


@aten(is_view=True)
def unsqueeze(self: Value, dim: int) -> Value:
    return views.unsqueeze(self, dim)


@aten(is_view=True)
def squeeze(self: Value, dim: Dims = None) -> Value:
    return self if dim == [] else views.squeeze(self, dims_of(self, dim))


@aten(is_view=True)
def permute(self: Value, dims: Sequence[int]) -> Value:
    return views.permute(self, dims)


@aten("transpose", "swapaxes", "swapdims", is_view=True)
def transpose(self: Value, dim0: int, dim1: int) -> Value:
    return views.swap_axes(self, dim0, dim1)


@aten("t", "numpy_T", is_view=True)
def t(self: Value) -> Value:
    return views.permute(self, range(self.rank)[::-1])


@aten("mT", is_view=True)
def matrix_transpose(self: Value) -> Value:
    return views.swap_axes(self, -2, -1)


@aten("movedim", "moveaxis", is_view=True)
def movedim(self: Value, source: int | Sequence[int], destination: int | Sequence[int]) -> Value:
    sources, places = ([x] if isinstance(x, int) else x for x in (source, destination))
    order = [dim for dim in range(self.rank) if dim not in map(self.axis, sources)]
    for place, dim in sorted(zip(map(self.axis, places), sources, strict=True)):
        order.insert(place, dim)
    return views.permute(self, order) if self.rank else self


def end_of(x: Value, dim: int, end: Size | None) -> Size | None:
    """None for a slice that runs to the end of its axis."""
    return None if end == x.size(dim) or (isinstance(end, int) and end >= _OPEN_END) else end


@aten("slice", is_view=True)
def cut(
    self: Value, dim: int = 0, start: Size | None = None, end: Size | None = None, step: int = 1
) -> Value:
    return views.cut(self, dim, start or 0, end_of(self, dim, end), step)


@aten(is_view=True)
def narrow(self: Value, dim: int, start: Size | Value, length: Size) -> Value:
    if isinstance(start, Value):
        first = where(compare("less", start, 0), start + self.size(dim), start)
        return indexing.take(self, dim, views.arange(length) + first)
    start = start + self.size(dim) if start < 0 else start
    return cut(self, dim, start, start + length)


@aten(is_view=True)
def select(self: Value, dim: int, index: Size) -> Value:
    return views.select(self, dim, index)


@aten(is_view=True)
def diagonal(self: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    return products.diagonal(self, offset, dim1, dim2)


@aten(is_view=True)
def linalg_diagonal(A: Value, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Value:
    return diagonal(A, offset, dim1, dim2)


@aten(is_view=True)
def unfold(self: Value, dimension: int, size: int, step: int) -> Value:
    windows = indexing.windows(self, dimension, size, step)
    return views.move_axis(windows, self.axis(dimension) + 1, -1)


def _as_traced(count: Size) -> int:
    """A number of tensors cannot stay open, so the graph holds only where it is the traced one."""
    traced = {name: size.traced for name, size in sizes.names(count).items() if size.traced is not None}
    if isinstance(number := sizes.resolve(count, traced), Dim):
        raise OpenSizeError(sizes.names(count))
    shapes.assume(count, "==", number)
    return number


def _in_parts(x: Value, length: Size, count: int, dim: int) -> list[Value]:
    """The last part has what is left."""
    return views.split(x, [*[length] * (count - 1), x.size(dim) - length * (count - 1)], dim)


@aten("split", "split_with_sizes", "unsafe_split", is_view=True)
def split(self: Value, split_size: Size | Sequence[Size], dim: int = 0) -> list[Value]:
    if not isinstance(split_size, int | Dim):
        return views.split(self, split_size, dim)
    count = sizes.exact_quotient(self.size(dim), split_size) or (self.size(dim) - 1) // split_size + 1
    return _in_parts(self, split_size, max(_as_traced(count), 1), dim)


@aten("chunk", "unsafe_chunk", is_view=True)
def chunk(self: Value, chunks: int, dim: int = 0) -> list[Value]:
    total = self.size(dim)
    length = (total + chunks - 1) // chunks
    if isinstance(total, int) and total:
        return split(self, length, dim)
    shapes.assume(total, ">", length * (chunks - 1))  # or else there are fewer chunks
    return _in_parts(self, length, chunks, dim)


@aten(is_view=True)
def tensor_split(self: Value, sections: Argument, dim: int = 0) -> list[Value]:
    """Its overloads take a number of parts, or the places to cut at."""
    if isinstance(sections, Value):
        sections = consulting.read(sections, "a split").tolist()
    if isinstance(sections, int):
        return views.split(self, [(self.size(dim) - 1 - i) // sections + 1 for i in range(sections)], dim)
    return [cut(self, dim, start, stop) for start, stop in pairwise([0, *sections, self.size(dim)])]


@aten(is_view=True)
def hsplit(self: Value, sections: int | Sequence[Size]) -> list[Value]:
    return tensor_split(self, sections, min(self.rank - 1, 1))


@aten(is_view=True)
def vsplit(self: Value, sections: int | Sequence[Size]) -> list[Value]:
    return tensor_split(self, sections, 0)


@aten(is_view=True)
def dsplit(self: Value, sections: int | Sequence[Size]) -> list[Value]:
    return tensor_split(self, sections, 2)


@aten(is_view=True)
def unbind(self: Value, dim: int = 0) -> list[Value]:
    return [views.select(self, dim, index) for index in range(self.size(dim))]


@aten("expand", "broadcast_to", is_view=True)
def expand(self: Value, size: Sequence[Size], implicit: bool = False) -> Value:
    return views.expand(self, size)


@aten(is_view=True)
def expand_as(self: Value, other: Value) -> Value:
    return views.expand(self, other.shape)


@aten()
def sum_to_size(self: Value, size: Sequence[Size]) -> Value:
    wanted = [*[1] * (self.rank - len(size)), *size]
    axes = [axis for axis, n in enumerate(wanted) if n != self.shape[axis]]
    return views.reshape(reductions.reduce("sum", self, axes), size)
