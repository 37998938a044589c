"""Entries that move, pick or repeat numbers."""

from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from ... import ir, limits
from ...ir import folding, ops, shapes
from ...ir.tensor import Tensor
from ..scope import Scope
from .entry import MANY, Entry, Numbers, Size, as_float, as_integer


def _arranged(op: ops.Op, x: ir.Value) -> ir.Value:
    """Integer inputs become floats at their first layer, whichever kind that is."""
    is_kept = x.dtype == "bool" or folding.tensor_of(x)
    return folding.apply(op, x if is_kept else as_float(x))


class Flatten(Entry, tag="flatten", frozen=True, kw_only=True):
    """Flatten each row, in the order in which its axes stand."""

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        x = inputs[0]
        return as_float(x) if len(x.shape) == 1 else _arranged(ops.Reshape((-1,)), x)


class Reshape(Entry, tag="reshape", frozen=True, kw_only=True):
    """One size may be -1."""

    shape: list[int]

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        return _arranged(ops.Reshape(tuple(self.shape)), inputs[0])


class Transpose(Entry, tag="transpose", frozen=True, kw_only=True):
    """Reorder the axes after the batch, counted from 0."""

    axes: list[int]

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        return _arranged(ops.Transpose(tuple(self.axes)), inputs[0])


class Fold(Entry, tag="fold", frozen=True, kw_only=True):
    """Later layers take each entry of the first axis by itself, until an `unfold`."""

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        return ir.apply(ops.Fold(), scope.varying(as_float(inputs[0])))


class Unfold(Entry, tag="unfold", frozen=True, kw_only=True):
    """Collects the `count` entries that a `fold` parted, along a new first axis."""

    count: Size

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        return ir.apply(ops.Unfold(self.count), scope.varying(as_float(inputs[0])))


class Slice(Entry, tag="slice", frozen=True, kw_only=True):
    """x[start:stop:step] on one axis. With a start and a step of -1, it reverses the axis."""

    start: int = 0
    stop: int | None = None
    step: int = 1
    axis: int = -1

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        shapes.require(self.step != 0, "its step is 0")
        axis = shapes.axis_of(inputs[0].shape, self.axis)
        return _arranged(ops.Slice(axis, self.start, self.stop, self.step), inputs[0])


class Concat(Entry, tag="concat", frozen=True, kw_only=True):
    """Join the layers in `from`."""

    arity = (1, MANY)

    axis: int = -1

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        return folding.apply(ops.Concat(shapes.axis_of(inputs[0].shape, self.axis)), *map(as_float, inputs))


class Expand(Entry, tag="expand", frozen=True, kw_only=True):
    """Repeat the axes of size 1 to these sizes. A size of 1 here leaves its axis as it is."""

    shape: list[Size]

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        x = inputs[0]
        if missing := len(self.shape) - len(x.shape):
            shapes.require(missing > 0, f"{shapes.show(x.shape)} has more axes than its shape")
            x = _arranged(ops.Reshape((*[1] * missing, *shapes.spelled(x.shape))), x)
        return _arranged(ops.Expand(tuple(self.shape)), x)


class Take(Entry, tag="take", frozen=True, kw_only=True):
    """The entries of one axis at fixed indices, whose shape takes that axis's place."""

    indices: Numbers
    axis: int = -1

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        given = scope.tensor(self.indices) if isinstance(self.indices, str) else scope.numbers(self.indices)
        indices = Tensor(given.shape, "int64", lambda: given.read().astype(np.int64), given.origins)
        return _arranged(ops.Take(shapes.axis_of(inputs[0].shape, self.axis), indices), inputs[0])

    def references(self) -> list[str]:
        return [self.indices] if isinstance(self.indices, str) else []


class Gather(Entry, tag="gather", frozen=True, kw_only=True):
    """`from` names values, then indices into one of their axes. The result has the indices' shape."""

    arity = (2, 2)

    axis: int = -1

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        x, indices = inputs
        return folding.apply(ops.Gather(shapes.axis_of(x.shape, self.axis)), as_float(x), as_integer(indices))


class Pad(Entry, tag="pad", frozen=True, kw_only=True):
    """A [before, after] pair for each of the last axes. A negative number crops."""

    pads: list[Annotated[list[int], Meta(min_length=2, max_length=2)]]
    mode: Literal["constant", "reflect", "edge", "wrap", "symmetric"] = "constant"
    fill: float = 0

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        x = as_float(inputs[0])
        shapes.require(len(self.pads) <= len(x.shape), f"{shapes.show(x.shape)} has fewer axes than it pads")
        pairs = [[0, 0]] * (len(x.shape) - len(self.pads)) + self.pads
        added = tuple((max(before, 0), max(after, 0)) for before, after in pairs)
        if self.mode == "wrap" or self.mode == "symmetric":
            for axis, pair in enumerate(added):
                if any(pair):
                    (size,) = shapes.known(x.shape[axis : axis + 1])
                    limits.VALUE_SIZE.check(size + sum(pair), "a padded axis")
                    x = folding.apply(ops.Take(axis, Tensor.of(np.pad(np.arange(size), pair, self.mode))), x)
        elif any(map(any, added)):
            x = folding.apply(ops.Pad(added, self.mode, self.fill), x)
        for axis, (before, after) in enumerate(pairs):
            if min(before, after) < 0:
                x = folding.apply(ops.Slice(axis, max(-before, 0), after if after < 0 else None), x)
        return x
