"""Adds operations to the graph, leaving out those that would change nothing."""

from . import ops
from .graph import Value, apply_all


def apply(op: ops.Op, *inputs: Value) -> Value:
    """Add a node with one result."""
    if isinstance(op, ops.Concat) and len(inputs) == 1:
        return inputs[0]
    if isinstance(op, ops.ToFloat) and inputs[0].dtype == "float32":
        return inputs[0]
    if isinstance(op, ops.ToInteger) and (integers := _before_floats(inputs[0])):
        return integers
    result = apply_all(op, *inputs)[0]
    if _keeps_every_entry_in_place(op) and result.shape == inputs[0].shape and None not in result.shape:
        return inputs[0]
    if inputs and isinstance(before := inputs[0].op, ops.Transpose):
        # Channel-last layers are wrapped in transposes; these two rules make neighbouring ones cancel.
        source = inputs[0].node.inputs[0]
        if isinstance(op, ops.Transpose) and [before.axes[i] for i in op.axes] == sorted(op.axes):
            return source
        if isinstance(op, ops.Activation) and not op.reads_last_axis:
            return apply_all(before, apply_all(op, source)[0])[0]
    return result


def _keeps_every_entry_in_place(op: ops.Op) -> bool:
    """Whether an operation that leaves the shape as it is leaves the numbers too."""
    return isinstance(op, ops.Reshape | ops.Expand) or (isinstance(op, ops.Slice) and op.step == 1)


def _before_floats(value: Value) -> Value | None:
    """The same numbers as int64, if they are integers that were only made floats and moved about."""
    moves = []
    while value.dtype != "int64":
        if not isinstance(value.op, ops.Arranging | ops.ToFloat) or len(value.node.inputs) != 1:
            return None
        if isinstance(value.op, ops.Arranging):
            moves.append(value.op)
        value = value.node.inputs[0]
    for move in reversed(moves):
        value = apply_all(move, value)[0]
    return value
