"""Packed sequences. They stay padded here, and a mask makes a recurrent layer pass the padding by."""

import itertools
from collections.abc import Callable
from functools import partial

from msgspec import Struct

from ....errors import UnsupportedError
from ....ir import Dim, Size, Value, as_value, ops, sizes
from ....ir.formulas import indexing, views
from ....ir.formulas.arithmetic import compare, maximum, where
from . import recurrent
from .table import TABLE as ON_TENSORS, Argument, aten

WHAT = "a packed sequence outside a recurrent layer, and so a shape that depends on the data"

_serials = itertools.count()


class Packed(Struct, frozen=True):
    """A packed sequence's `data`, as [rows, time, ...]."""

    padded: Value


class BatchSizes(Struct, frozen=True):
    """Its `batch_sizes`. `longest` stands for the longest of the `lengths`, which is at most `time`.

    torch refuses a length of 0, which counts as 1 here. It sorts the rows by their lengths. If that `order`
    is plain to see, they are kept as they were before.
    """

    lengths: Value
    order: Value | None
    time: Size
    longest: Dim

    def mask(self) -> Value:
        return compare("less", views.arange(self.time), views.unsqueeze(self.lengths, 1))

    def sorted(self, x: Value, axis: int) -> Value:
        return indexing.take(x, axis, self.order) if self.order else x

    def unsorted(self, x: Value, axis: int) -> Value:
        if not self.order or recurrent.is_zeros(x):
            return x
        if x.op == ops.Take(axis) and x.node.inputs[1] is self.order:
            return x.node.inputs[0]
        return indexing.take(x, axis, ON_TENSORS["argsort"](self.order))


@aten("_pack_padded_sequence")
def pack_padded_sequence(input: Value, lengths: Value, batch_first: bool) -> tuple[Packed, BatchSizes]:
    rows = int(not batch_first)
    padded, order = views.move_axis(input, rows, 0), None
    if isinstance(lengths.op, ops.Gather | ops.Take) and indexing.is_sorting(lengths.node.inputs[1]):
        for x, axis in ((input, rows), (padded, 0)):
            if not order and x.op == ops.Take(axis) and x.node.inputs[1] is lengths.node.inputs[1]:
                padded, (lengths, order) = views.move_axis(x.node.inputs[0], axis, 0), lengths.node.inputs
    longest = sizes.named(f"longest_{next(_serials)}")
    return Packed(padded), BatchSizes(maximum(lengths, 1), order, padded.size(1), longest)


def _recur(
    name: str, data: Packed, batch_sizes: BatchSizes, hx: Argument, *settings: Argument
) -> list[Argument]:
    pieces = [batch_sizes.unsorted(piece, 1) for piece in (hx if isinstance(hx, list) else [hx])]
    start = pieces if name == "lstm" else pieces[0]
    steps, *finals = ON_TENSORS[name](data.padded, start, *settings, True, mask=batch_sizes.mask())
    return [Packed(steps), *(batch_sizes.sorted(piece, 1) for piece in finals)]


def pad_packed_sequence(
    data: Packed, batch_sizes: BatchSizes, batch_first: bool, padding_value: float, total_length: Size
) -> tuple[Value, Value]:
    x = data.padded
    x = where(
        views.regroup(batch_sizes.mask(), 2, 2, [1] * (x.rank - 2)), x, as_value(padding_value, x.dtype)
    )
    if total_length in (-1, 0, batch_sizes.longest):
        x = indexing.take(x, 1, views.arange(batch_sizes.longest))
    else:
        x = views.pad(x, {1: (0, total_length - x.size(1))}, fill=padding_value)
    rows = int(not batch_first)
    return batch_sizes.sorted(views.move_axis(x, 0, rows), rows), batch_sizes.sorted(batch_sizes.lengths, 0)


def _first_batch_size(self: Argument, dim: int, index: int) -> Value:
    if not isinstance(self, BatchSizes) or index != 0:
        raise UnsupportedError(WHAT)
    return as_value(self.lengths.size(0))


def _on_each_step(name: str, *arguments: Argument) -> Packed:
    """An embedding or a dropout, which people apply to a packed sequence's `data`."""
    return Packed(ON_TENSORS[name](*(x.padded if isinstance(x, Packed) else x for x in arguments)))


TABLE: dict[str, Callable[..., Argument]] = {
    **{name: partial(_recur, name) for name in recurrent.CELLS},
    **{name: partial(_on_each_step, name) for name in ("embedding", "dropout", "linear", "relu", "tanh")},
    **dict.fromkeys(("detach", "cpu", "data", "alias"), lambda self: self),
    "_pad_packed_sequence": pad_packed_sequence,
    "select": _first_batch_size,
}
