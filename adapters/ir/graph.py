"""An immutable graph of values."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from .. import limits
from ..errors import ShapeError
from . import ops, shapes


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    """One use of an operation."""

    op: ops.Op
    inputs: tuple[Value, ...] = field(repr=False)

    def results(self) -> tuple[Value, ...]:
        dtype = self.op.result_dtype(*(value.dtype for value in self.inputs))
        found = self.op.result_shapes(*(value.shape for value in self.inputs))
        return tuple(Value(self, index, shape, dtype) for index, shape in enumerate(found))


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
    for value in inputs:
        if value.dtype not in op.reads:
            raise ShapeError(f"it cannot read {value.dtype} values")
    results = Node(op, inputs).results()
    shape = results[0].shape
    if any(n is not None and n < 1 for n in shape):
        raise ShapeError(f"{shapes.show(shape)} holds nothing")
    size = shapes.size(shape) or 0
    # A stored tensor has limits of its own, and so has whatever is no larger than what it is made from.
    if not isinstance(op, ops.Known) and all(size > (shapes.size(value.shape) or 0) for value in inputs):
        limits.VALUE_SIZE.check(size, f"a value of shape {shapes.show(shape)}")
    return results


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
    return {origin for node in nodes for tensor in node.op.tensors() for origin in tensor.origins}
