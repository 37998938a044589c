"""The common IR: an immutable graph of values."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from .. import limits
from ..errors import ShapeError
from . import ops, shapes

_KEEP_DTYPE = (ops.Reshape, ops.Slice, ops.Transpose)
_READ_INTEGERS = (ops.ToFloat, ops.OneHot, ops.Embedding)


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    """One use of an operation."""

    op: ops.Op
    inputs: tuple[Value, ...] = field(repr=False)


@dataclass(frozen=True, slots=True)
class Value:
    """One result of a node: a batch of rows of this shape."""

    node: Node
    index: int
    shape: ops.Shape
    dtype: str

    @property
    def op(self) -> ops.Op:
        return self.node.op

    @property
    def width(self) -> int:
        """The size of the last axis."""
        if not self.shape or self.shape[-1] is None:
            raise ShapeError(f"the width of {shapes.show(self.shape)} is not known")
        return self.shape[-1]


def apply_all(op: ops.Op, *inputs: Value) -> tuple[Value, ...]:
    """Add a node, checking its inputs, and give its results."""
    if isinstance(op, ops.Input):
        dtype = op.dtype
    elif isinstance(op, _KEEP_DTYPE):
        dtype = inputs[0].dtype
    else:
        dtype = "int64" if isinstance(op, ops.ArgMax | ops.Positive) else "float32"
        for value in () if isinstance(op, ops.Constant) else inputs:
            if (value.dtype == "float32") == isinstance(op, _READ_INTEGERS):
                raise ShapeError(f"it cannot read {value.dtype} values")
    node = Node(op, inputs)
    results = shapes.infer(op, [value.shape for value in inputs])
    if any(n is not None and n < 1 for n in results[0]):
        raise ShapeError(f"{shapes.show(results[0])} holds nothing")
    limits.VALUE_SIZE.check(shapes.size(results[0]) or 0, f"a value of shape {shapes.show(results[0])}")
    return tuple(Value(node, index, shape, dtype) for index, shape in enumerate(results))


def apply(op: ops.Op, *inputs: Value) -> Value:
    """Add a node with one result, unless it would change nothing."""
    if isinstance(op, ops.Concat) and len(inputs) == 1:
        return inputs[0]
    if isinstance(op, ops.ToFloat) and inputs[0].dtype == "float32":
        return inputs[0]
    result = apply_all(op, *inputs)[0]
    if (
        isinstance(op, ops.Reshape | ops.Slice)
        and result.shape == inputs[0].shape
        and None not in result.shape
    ):
        return inputs[0]
    if inputs and isinstance(before := inputs[0].op, ops.Transpose):
        # Channel-last layers are wrapped in transposes; these two rules make neighbouring ones cancel.
        source = inputs[0].node.inputs[0]
        if isinstance(op, ops.Transpose) and [before.axes[i] for i in op.axes] == sorted(op.axes):
            return source
        if isinstance(op, ops.Activation) and "softmax" not in op.kind:
            return apply_all(before, apply_all(op, source)[0])[0]
    return result


def order(values: Iterable[Value]) -> list[Node]:
    """The nodes that the values depend on, each after its inputs."""
    done: dict[Node, None] = {}
    stack = [(value.node, False) for value in reversed(list(values))]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            done[node] = None
        elif node not in done:
            stack.append((node, True))
            stack.extend((value.node, False) for value in reversed(node.inputs))
    return list(done)


def origins(nodes: Iterable[Node]) -> set[str]:
    """The names of the stored tensors that these nodes compute with."""
    return {origin for node in nodes for tensor in ops.tensors(node.op) for origin in tensor.origins}
