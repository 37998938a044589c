"""Recurrent layers and cells."""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from ....ir import Value, ops, shapes
from ....ir.formulas import layers, views
from .table import TABLE, Argument, TrainingModeError

CELLS = {
    "lstm": ops.Recurrent("lstm"),
    "gru": ops.Recurrent("gru"),
    "rnn_tanh": ops.Recurrent("rnn"),
    "rnn_relu": ops.Recurrent("rnn", cell_activation="relu"),
}


def is_zeros(x: Value) -> bool:
    """Stored zeros do not count: in another checkpoint they are a learned start, or a buffer of state."""
    while isinstance(x.op, ops.Expand | ops.Reshape | ops.Slice | ops.Transpose):
        x = x.node.inputs[0]
    return x.constant is not None and not x.constant.origins and not x.constant.read().any()


def _state(op: ops.Recurrent, hx: Argument) -> list[Value]:
    """Nothing, if it starts from zeros."""
    pieces = list(hx) if op.kind == "lstm" else [hx]
    return [] if all(map(is_zeros, pieces)) else pieces


def cell(op: ops.Recurrent, input: Value, hx: Argument, *weights: Value | None) -> Argument:
    _, *new = layers.recurrent(op, input, weights, _state(op, hx))
    return tuple(new) if op.kind == "lstm" else new[0]


def stacked(
    op: ops.Recurrent,
    input: Value,
    hx: Argument,
    params: Sequence[Value],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
    *,
    mask: Value | None = None,
) -> tuple[Value, ...]:
    if train and dropout and num_layers > 1:
        raise TrainingModeError("dropout between recurrent layers")
    shapes.require(input.rank == 3, f"a recurrent layer takes three axes, not {input.rank}")
    pieces, directions = _state(op, hx), 2 if bidirectional else 1
    count = len(params) // (num_layers * directions)
    x = input if batch_first else views.swap_axes(input, 0, 1)
    finals = []
    for layer in range(num_layers):
        results = []
        for index in range(layer * directions, (layer + 1) * directions):
            is_reversed = index % directions == 1
            own = params[index * count : (index + 1) * count]
            weights = own if has_biases else [*own[:2], None, None, *own[2:]]
            start = [views.select(piece, 0, index) for piece in pieces]
            ordered = views.reverse(x, 1) if is_reversed else x
            kept = views.reverse(mask, 1) if mask and is_reversed else mask
            steps, *final = layers.over_time(replace(op, sequence="all"), ordered, weights, start, kept)
            results.append(views.reverse(steps, 1) if is_reversed else steps)
            finals.append(final)
        x = views.concat(results, -1)
    x = x if batch_first else views.swap_axes(x, 0, 1)
    return (x, *(views.stack(each, 0) for each in zip(*finals, strict=True)))


for _name, _op in CELLS.items():
    TABLE[_name] = partial(stacked, _op)
    TABLE[f"{_name}_cell"] = partial(cell, _op)
