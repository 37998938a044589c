"""Operations that rearrange, split, join or repeat tensors."""

from collections.abc import Sequence
from itertools import pairwise

from ....ir import shapes
from ....spec import spec
from ...flow import arithmetic, joining, views
from ...flow.flow import Flow, Graph, UnsupportedError
from .table import Argument, Dims, EmptyError, aten, dims_of

_OPEN_END = 1 << 62  # an open end is written as the largest int64


@aten("alias", "detach", "lift_fresh", "cpu", "data", "contiguous", "clone", "lift_fresh_copy")
def identity(g: Graph, self: Flow, memory_format: Argument = None) -> Flow:
    return self


@aten("view", "reshape", "_unsafe_view")
def reshape(g: Graph, self: Flow, shape: Sequence[int | None]) -> Flow:
    if isinstance(shape, int):
        raise UnsupportedError("the bits of one dtype as another")
    return views.reshape(g, self, shape)


@aten("view_as", "reshape_as")
def reshape_as(g: Graph, self: Flow, other: Flow) -> Flow:
    return views.reshape(g, self, other.shape)


@aten()
def flatten(g: Graph, self: Flow, start_dim: int = 0, end_dim: int = -1) -> Flow:
    return views.regroup(g, self, self.dim(start_dim), self.dim(end_dim) + 1, [-1])


@aten()
def unflatten(g: Graph, self: Flow, dim: int, sizes: Sequence[int]) -> Flow:
    return views.regroup(g, self, self.dim(dim), self.dim(dim) + 1, shapes.spelled(sizes))


@aten()
def unsqueeze(g: Graph, self: Flow, dim: int) -> Flow:
    return views.unsqueeze(g, self, dim)


@aten()
def squeeze(g: Graph, self: Flow, dim: Dims = None) -> Flow:
    return self if dim == [] else views.squeeze(g, self, dims_of(self, dim))


@aten()
def permute(g: Graph, self: Flow, dims: Sequence[int]) -> Flow:
    return views.permute(g, self, dims)


@aten("transpose", "swapaxes")
def transpose(g: Graph, self: Flow, dim0: int, dim1: int) -> Flow:
    return views.swap_axes(g, self, dim0, dim1)


@aten("t", "numpy_T")
def t(g: Graph, self: Flow) -> Flow:
    return views.permute(g, self, range(self.rank)[::-1])


@aten("mT")
def matrix_transpose(g: Graph, self: Flow) -> Flow:
    return views.swap_axes(g, self, -2, -1)


@aten("movedim", "moveaxis")
def movedim(g: Graph, self: Flow, source: int | Sequence[int], destination: int | Sequence[int]) -> Flow:
    sources, places = ([x] if isinstance(x, int) else x for x in (source, destination))
    order = [dim for dim in range(self.rank) if dim not in map(self.dim, sources)]
    for place, dim in sorted(zip(map(self.dim, places), sources, strict=True)):
        order.insert(place, dim)
    return views.permute(g, self, order)


@aten("slice")
def cut(
    g: Graph, self: Flow, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Flow:
    size = self.shape[self.dim(dim)]
    if size and not self.holds_batch(dim) and not range(size)[start:end:step]:
        raise EmptyError
    return views.cut(g, self, dim, start or 0, None if end is None or end >= _OPEN_END else end, step)


@aten()
def narrow(g: Graph, self: Flow, dim: int, start: int, length: int) -> Flow:
    return views.cut(g, self, dim, start, start + length or None)


@aten()
def select(g: Graph, self: Flow, dim: int, index: int) -> Flow:
    return views.select(g, self, dim, index)


@aten("split", "split_with_sizes", "unsafe_split")
def split(g: Graph, self: Flow, split_size: int | Sequence[int], dim: int = 0) -> list[Flow]:
    if isinstance(split_size, int):
        total = self.size(dim)
        split_size = [min(split_size, total - start) for start in range(0, total, split_size)]
    return views.split(g, self, split_size, dim)


@aten("chunk", "unsafe_chunk")
def chunk(g: Graph, self: Flow, chunks: int, dim: int = 0) -> list[Flow]:
    return split(g, self, -(-self.size(dim) // chunks), dim)


@aten()
def tensor_split(g: Graph, self: Flow, sections: int | Sequence[int], dim: int = 0) -> list[Flow]:
    """Its overloads take a number of parts, or the places to cut at."""
    if isinstance(sections, int):
        size, longer = divmod(self.size(dim), sections)
        shapes.require(size > 0, f"{self.size(dim)} entries cannot be split into {sections} parts")
        return views.split(g, self, [size + 1] * longer + [size] * (sections - longer), dim)
    return [views.cut(g, self, dim, start, stop) for start, stop in pairwise([0, *sections, self.size(dim)])]


@aten()
def unbind(g: Graph, self: Flow, dim: int = 0) -> list[Flow]:
    return [views.select(g, self, dim, index) for index in range(self.size(dim))]


@aten("cat", "concat", "concatenate")
def cat(g: Graph, tensors: Sequence[Flow], dim: int = 0) -> Flow:
    return joining.concat(g, tensors, dim)


@aten()
def stack(g: Graph, tensors: Sequence[Flow], dim: int = 0) -> Flow:
    return joining.stack(g, tensors, dim)


@aten()
def hstack(g: Graph, tensors: Sequence[Flow]) -> Flow:
    return joining.concat(g, tensors, min(tensors[0].rank - 1, 1))


@aten("expand", "broadcast_to")
def expand(g: Graph, self: Flow, size: Sequence[int | None], implicit: bool = False) -> Flow:
    return views.expand(g, self, size)


@aten()
def expand_as(g: Graph, self: Flow, other: Flow) -> Flow:
    if None in other.shape:  # adding zeros broadcasts to a size that is not known yet
        zeros = arithmetic.combine(g, "multiply", arithmetic.compare(g, "equal", other, other), 0)
        return arithmetic.cast(g, arithmetic.combine(g, "add", self, zeros), self.kind)
    return views.expand(g, self, other.shape)


@aten()
def broadcast_tensors(g: Graph, tensors: Sequence[Flow]) -> list[Flow]:
    rank = max(x.rank for x in tensors)
    shape = shapes.broadcast(*((*[1] * (rank - x.rank), *x.shape) for x in tensors))
    return [views.expand(g, x, shape) for x in tensors]


@aten()
def meshgrid(g: Graph, tensors: Sequence[Flow], indexing: str = "ij") -> list[Flow]:
    places = list(range(len(tensors)))
    if indexing == "xy":
        places[:2] = places[:2][::-1]
    lines = [
        views.reshape(g, x, shapes.put((1,) * len(tensors), place, -1))
        for x, place in zip(tensors, places, strict=True)
    ]
    return broadcast_tensors(g, lines)


@aten("repeat", "tile")
def repeat(g: Graph, self: Flow, repeats: Sequence[int]) -> Flow:
    while self.rank < len(repeats):
        self = views.unsqueeze(g, self, 0)
    for dim, times in enumerate(repeats, start=self.rank - len(repeats)):
        self = views.repeat(g, self, dim, times)
    return self


@aten()
def repeat_interleave(
    g: Graph, self: Flow, repeats: int, dim: int | None = None, output_size: Argument = None
) -> Flow:
    if not isinstance(repeats, int):
        raise UnsupportedError("`repeat_interleave` with a count for each entry")
    return views.repeat(g, flatten(g, self) if dim is None else self, dim or 0, repeats, is_interleaved=True)


@aten()
def flip(g: Graph, self: Flow, dims: Sequence[int]) -> Flow:
    for dim in dims:
        self = views.reverse(g, self, dim)
    return self


@aten()
def roll(g: Graph, self: Flow, shifts: Sequence[int], dims: Sequence[int]) -> Flow:
    for shift, dim in zip(shifts, dims, strict=True):
        g.flow(shift)  # refuses the size of the batch
        if edge := -shift % self.size(dim):
            self = joining.concat(g, [views.cut(g, self, dim, edge), views.cut(g, self, dim, 0, edge)], dim)
    return self


@aten("pad", "constant_pad_nd")
def pad(
    g: Graph, self: Flow, pad: Sequence[int], mode: str | float = "constant", value: float | None = None
) -> Flow:
    """torch lists the last axis first. `constant_pad_nd` has its value where `pad` has its mode."""
    if not isinstance(mode, str):
        value, mode = float(mode), "constant"
    pairs = {
        -1 - i: [pad[2 * i], pad[2 * i + 1]] for i in range(len(pad) // 2) if pad[2 * i] or pad[2 * i + 1]
    }
    if not pairs:
        return self
    self, axes = arithmetic.along(g, self, list(pairs), "padding")
    by_axis = dict(zip(axes, pairs.values(), strict=True))
    pads = [by_axis.get(axis, [0, 0]) for axis in range(min(axes), len(self.value.shape))]
    modes: dict[str, Argument] = {"replicate": "edge", "circular": "wrap"}
    return g.add(spec.Pad(pads=pads, mode=modes.get(mode, mode), fill=value or 0), self, kind=self.kind)


def _regrouped(g: Graph, x: Flow, parts: Sequence[int], order: Sequence[int], result: Sequence[int]) -> Flow:
    """Cut the last axes into parts, reorder those, and merge them again."""
    start = x.rank - len(result)
    x = views.regroup(g, x, start, x.rank, parts)
    x = views.permute(g, x, [*range(start), *(start + place for place in order)])
    return views.regroup(g, x, start, x.rank, result)


@aten()
def pixel_shuffle(g: Graph, self: Flow, upscale_factor: int) -> Flow:
    (c, h, w), k = shapes.known(self.shape[-3:]), upscale_factor
    return _regrouped(g, self, [c // k**2, k, k, h, w], [0, 3, 1, 4, 2], [c // k**2, h * k, w * k])


@aten()
def pixel_unshuffle(g: Graph, self: Flow, downscale_factor: int) -> Flow:
    (c, h, w), k = shapes.known(self.shape[-3:]), downscale_factor
    return _regrouped(g, self, [c, h // k, k, w // k, k], [0, 2, 4, 1, 3], [c * k**2, h // k, w // k])


@aten()
def channel_shuffle(g: Graph, self: Flow, groups: int) -> Flow:
    apart = views.regroup(g, self, 1, 2, [groups, self.size(1) // groups])
    return views.regroup(g, views.swap_axes(g, apart, 1, 2), 1, 3, [self.size(1)])
