"""Shorter ways to write an operation. `apply` tries them as it adds a node, so every graph has had them."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from . import dtypes, ops, shapes

if TYPE_CHECKING:
    from .graph import Value


class Instead(NamedTuple):
    """Another operation with the same result. Without one, that is the first input itself."""

    op: ops.Op | None
    inputs: tuple[Value, ...]


def simplified(op: ops.Op, inputs: tuple[Value, ...], shape: shapes.Shape) -> Instead | None:
    """`shape` is the result's."""
    x = inputs[0]
    before, earlier = x.op, x.node.inputs
    match op:
        case ops.Reshape() | ops.Flatten() | ops.Expand() | ops.Slice(step=1) if shape == x.shape:
            return Instead(None, inputs)
        case ops.Reshape() | ops.Flatten() if isinstance(before, ops.Reshape | ops.Flatten):
            return Instead(ops.Reshape(shape), earlier)
        case ops.Expand() if isinstance(before, ops.Expand):
            return Instead(ops.Expand(shape), earlier)
        case ops.Expand() if [n for n in shape if n != 1] == [n for n in x.shape if n != 1]:
            return Instead(ops.Reshape(shape), inputs)
        case ops.Transpose(axes):
            return _transpose(axes, x, shape)
        case ops.Concat() if len(inputs) == 1:
            return Instead(None, inputs)
        case ops.Concat(axis=axis) if any(part.shape[axis] == 0 for part in inputs):
            return Instead(op, tuple(part for part in inputs if part.shape[axis] != 0) or inputs[:1])
        case ops.Slice(step=1) if isinstance(before, ops.Concat):
            return _part_of_concat(op, before, x)
        case ops.Pad(pads) if not any(map(any, pads)):
            return Instead(None, inputs)
        case ops.Cast(to) if to == x.dtype:
            return Instead(None, inputs)
        case ops.Cast() if isinstance(before, ops.Cast) and _loses_nothing(earlier[0].dtype, x.dtype):
            return Instead(op, earlier)
        case ops.Dense(layout) if inputs[1].op == ops.Transpose((1, 0)):
            flipped = replace(op, layout="in_out" if layout == "out_in" else "out_in")
            return Instead(flipped, (x, inputs[1].node.inputs[0], *inputs[2:]))
        case ops.Softmax(axis=axis, log=log) if axis in (-1, x.rank - 1):
            return Instead(ops.Activation("log_softmax" if log else "softmax"), inputs)
    return None


def _transpose(axes: tuple[int, ...], x: Value, shape: shapes.Shape) -> Instead | None:
    if isinstance(x.op, ops.Transpose):
        return Instead(ops.Transpose(tuple(x.op.axes[axis] for axis in axes)), x.node.inputs)
    moved = [axis for axis in axes if x.shape[axis] != 1]
    # An image with one channel keeps its transposes, so that those of neighbouring layers cancel.
    if moved == sorted(moved) and (shape == x.shape or x.rank < 4) and not (x.rank == 2 and x.constant):
        return Instead(ops.Reshape(shape), (x,))
    return Instead(None, (x,)) if list(axes) == sorted(axes) else None


def _part_of_concat(cut: ops.Slice, joined: ops.Concat, x: Value) -> Instead | None:
    """State is stacked and taken apart again, as is a batch that went through a layer with another."""
    parts, axis = x.node.inputs, cut.axis % x.rank
    if joined.axis % x.rank != axis or not shapes.is_known((x.shape[axis], cut.start, cut.stop or 0)):
        return None
    kept, start = range(x.shape[axis])[cut.start : cut.stop], 0
    for part in parts:
        if (
            kept == range(start, start := start + int(part.shape[axis]))
            and part.shape[:axis] == x.shape[:axis]
        ):
            return Instead(None, (part,))
    return None


def _loses_nothing(old: str, new: str) -> bool:
    is_widened = (old, new) == ("float32", "float64") or (new == "int64" and dtypes.is_integer(old))
    return old == "bool" or (is_widened and old != "uint64")
