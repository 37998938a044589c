"""Operations that join, repeat, pad or shuffle tensors."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate

from ....ir import Operand, Size, Value, consulting, shapes
from ....ir.formulas import indexing, reductions, views
from .table import TABLE, Argument, aten, number
from .views import flatten

_PAD_MODES: dict[str, views.PadMode] = {
    "constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap",
}  # fmt: skip


@aten("cat", "concat", "concatenate")
def cat(tensors: Sequence[Value], dim: int = 0) -> Value:
    """An empty vector may be joined to anything."""
    filled = [x for x in tensors if x.shape != (0,)]
    return views.concat(filled, dim) if filled else tensors[0]


@aten()
def stack(tensors: Sequence[Value], dim: int = 0) -> Value:
    return views.stack(tensors, dim)


@aten()
def hstack(tensors: Sequence[Value]) -> Value:
    return cat([views.with_rank(x, 1) for x in tensors], int(tensors[0].rank > 1))


def at_least(rank: int, self: Argument) -> Argument:
    """Of one tensor, or of each in a list. A third axis comes last."""
    if not isinstance(self, Value):
        return [at_least(rank, x) for x in self]
    x = views.with_rank(self, min(rank, 2))
    return views.unsqueeze(x, 2) if x.rank < rank else x


TABLE.update({f"atleast_{rank}d": partial(at_least, rank) for rank in (1, 2, 3)})


@aten("vstack", "row_stack")
def vstack(tensors: Sequence[Value]) -> Value:
    return cat(at_least(2, tensors), 0)


@aten()
def dstack(tensors: Sequence[Value]) -> Value:
    return cat(at_least(3, tensors), 2)


@aten()
def column_stack(tensors: Sequence[Value]) -> Value:
    return cat([x if x.rank > 1 else views.reshape(x, [-1, 1]) for x in tensors], 1)


@aten()
def broadcast_tensors(tensors: Sequence[Value]) -> list[Value]:
    return views.broadcast_all(tensors)


@aten()
def meshgrid(tensors: Sequence[Value], indexing: str = "ij") -> list[Value]:
    places = list(range(len(tensors)))
    if indexing == "xy":
        places[:2] = places[:2][::-1]
    lines = zip(tensors, places, strict=True)
    return views.broadcast_all([views.reshape(x, shapes.put((1,) * len(tensors), i, -1)) for x, i in lines])


@aten("repeat", "tile")
def repeat(self: Value, repeats: Sequence[Size]) -> Value:
    self = views.with_rank(self, len(repeats))
    for dim, times in enumerate(repeats, start=self.rank - len(repeats)):
        self = views.repeat(self, dim, times)
    return self


@aten()
def repeat_interleave(
    self: Value, repeats: Size | Value | None = None, dim: int | None = None, output_size: Size | None = None
) -> Value:
    """Without `repeats`, `self` has the counts, and the result is the index of each repeated entry."""
    if repeats is None:
        if output_size is None:
            output_size = int(consulting.read(self, "a `repeat_interleave` with a count").sum())
        return indexing.search_sorted(reductions.running_sum(self, 0), views.arange(output_size), True)
    x, dim = (flatten(self), 0) if dim is None else (self, dim)
    if not isinstance(repeats, Value):
        return views.repeat(x, dim, repeats, is_interleaved=True)
    return indexing.take(
        x, dim, repeat_interleave(views.expand(repeats, [x.size(dim)]), output_size=output_size)
    )


@aten()
def cartesian_prod(tensors: Sequence[Value]) -> Value:
    return tensors[0] if len(tensors) == 1 else stack(list(map(flatten, meshgrid(tensors))), 1)


@aten()
def block_diag(tensors: Sequence[Value]) -> Value:
    blocks = at_least(2, tensors)
    ends = list(accumulate(x.size(1) for x in blocks))
    return cat(
        [views.pad(x, {1: (end - x.size(1), ends[-1] - end)}) for x, end in zip(blocks, ends, strict=True)]
    )


@aten()
def flip(self: Value, dims: Sequence[int]) -> Value:
    for dim in dims:
        self = views.reverse(self, dim)
    return self


TABLE.update(flipud=partial(flip, dims=[0]), fliplr=partial(flip, dims=[1]))


@aten()
def rot90(self: Value, k: int = 1, dims: Sequence[int] = (0, 1)) -> Value:
    for _ in range(k % 4):
        self = views.swap_axes(views.reverse(self, dims[1]), *dims)
    return self


@aten()
def roll(self: Value, shifts: Sequence[Size], dims: Sequence[int] = ()) -> Value:
    if not dims:
        return views.reshape(roll(flatten(self), shifts, [0]), self.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        self = views.roll(self, dim, shift)
    return self


@aten()
def pad(self: Value, pad: Sequence[Size], mode: str = "constant", value: Operand | None = None) -> Value:
    """torch lists the last axis first."""
    margins = {-1 - i: pad[2 * i : 2 * i + 2] for i in range(len(pad) // 2)}
    fill = number(value or 0)
    return views.pad(self, margins, _PAD_MODES[mode], fill if type(fill) is int else float(fill))


@aten()
def constant_pad_nd(self: Value, margins: Sequence[Size], value: Operand = 0) -> Value:
    return pad(self, margins, "constant", value)


def _regrouped(x: Value, parts: Sequence[Size], order: Sequence[int], result: Sequence[Size]) -> Value:
    """Cut the last axes into parts, reorder those, and merge them again."""
    start = x.rank - len(result)
    x = views.regroup(x, start, x.rank, parts)
    x = views.permute(x, [*range(start), *(start + place for place in order)])
    return views.regroup(x, start, x.rank, result)


@aten()
def pixel_shuffle(self: Value, upscale_factor: int) -> Value:
    (c, h, w), k = self.shape[-3:], upscale_factor
    return _regrouped(self, [c // k**2, k, k, h, w], [0, 3, 1, 4, 2], [c // k**2, h * k, w * k])


@aten()
def pixel_unshuffle(self: Value, downscale_factor: int) -> Value:
    (c, h, w), k = self.shape[-3:], downscale_factor
    return _regrouped(self, [c, h // k, k, w // k, k], [0, 2, 4, 1, 3], [c * k**2, h // k, w // k])


@aten()
def channel_shuffle(self: Value, groups: int) -> Value:
    apart = views.regroup(self, 1, 2, [groups, self.size(1) // groups])
    return views.regroup(views.swap_axes(apart, 1, 2), 1, 3, [self.size(1)])


def _enter_padding(name: str, mode: str) -> None:
    for rank in (1, 2, 3):
        TABLE[f"{name}_pad{rank}d"] = lambda self, padding: pad(self, padding, mode)


_enter_padding("reflection", "reflect")
_enter_padding("replication", "replicate")
