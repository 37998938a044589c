"""Recurrent layers as ONNX nodes."""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto, helper

from ..adapters.ir import activations, ops, tensor
from .functions import activate
from .graph import Graph

# Where ONNX's gates (i, o, f, c and z, r, h) stand among the IR's.
GATE_ORDER = {"lstm": (0, 3, 1, 2), "gru": (1, 0, 2)}


def recur(g: Graph, op: ops.Recurrent, x: str, state: Sequence[str], is_sequence: bool) -> list[str]:
    """The layer's result, then its new state."""
    # onnx's evaluator ignores the `activations` attribute, so other gates are written out.
    is_standard = (op.gate, op.activation) == (activations.SIGMOID, activations.TANH)
    if is_standard and op.cell.kind in GATE_ORDER and not op.is_masked and not op.cell.projection:
        steps, new = _fused(g, op, x, state, is_sequence)
    else:
        steps, new = _written_out(g, op, x, state, is_sequence)
    return [g.add("Transpose", steps, perm=[1, 0, 2]) if is_sequence and op.every_step else new[0], *new]


def _fused(
    g: Graph, op: ops.Recurrent, x: str, state: Sequence[str], is_sequence: bool
) -> tuple[str, list[str]]:
    cell, order = op.cell, GATE_ORDER[op.cell.kind]

    def reordered(*parts: tensor.Array) -> tensor.Array:
        return np.concatenate([np.split(part, len(order))[gate] for part in parts for gate in order])

    # onnxruntime only runs these operators time-major.
    x = (
        g.add("Transpose", x, perm=[1, 0, 2])
        if is_sequence
        else g.reshape(x, 1, -1, cell.input_weight.shape[1])
    )
    matrices = [
        g.matrix(tensor.derive((1, *w.shape), reordered, w), 1)
        for w in (cell.input_weight, cell.hidden_weight)
    ]
    biases = tensor.derive((1, 2 * cell.input_bias.size), reordered, cell.input_bias, cell.hidden_bias)
    initial = ["", *(g.reshape(piece, 1, -1, cell.units) for piece in state)] if state else []
    extra = {"linear_before_reset": int(cell.reset_after)} if cell.kind == "gru" else {}
    steps, *new = g.add_many(
        cell.kind.upper(),
        1 + len(cell.state_names),
        x,
        *matrices,
        g.vector(biases, "bias"),
        *initial,
        hidden_size=cell.units,
        **extra,
    )
    return g.reshape(steps, 0, -1, cell.units), [g.reshape(piece, -1, cell.units) for piece in new]


def _written_out(
    g: Graph, op: ops.Recurrent, x: str, state: Sequence[str], is_sequence: bool
) -> tuple[str, list[str]]:
    cell = op.cell
    weights = [g.matrix(cell.input_weight, 0), g.vector(cell.input_bias, "bias")]
    weights += [g.matrix(cell.hidden_weight, 0), g.vector(cell.hidden_bias, "bias")]
    if cell.projection:
        weights.append(g.vector(cell.projection, "projection"))
    state, sequences = (state[:-1], [x, state[-1]]) if op.is_masked else (state, [x])
    if not state:
        zeros = {
            width: g.repeat(g.constant(0), [width], like=x) for width in dict.fromkeys(cell.state_widths)
        }
        state = [zeros[width] for width in cell.state_widths]
    if not is_sequence:
        return "", _step(g, op, x, state, weights)
    carried, now = [g.name("state") for _ in state], [g.name("step") for _ in sequences]
    with g.subgraph() as nodes:
        new = _step(g, op, now[0], carried, weights)
        if op.is_masked:
            is_skipped = g.add("Equal", now[1], g.constant(0))
            new = [g.add("Where", is_skipped, *pair) for pair in zip(carried, new, strict=True)]
        results = [*new, g.add("Identity", new[0])]
    inputs, outputs = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, None]) for name in names]
        for names in ([*carried, *now], results)
    )
    body = helper.make_graph(nodes, "step", inputs, outputs)
    time_major = [g.add("Transpose", sequence, perm=[1, 0, 2]) for sequence in sequences]
    *new, steps = g.add_many("Scan", len(results), *state, *time_major, body=body, num_scan_inputs=len(now))
    return steps, new


def _step(g: Graph, op: ops.Recurrent, x: str, state: Sequence[str], weights: Sequence[str]) -> list[str]:
    units, h = op.cell.units, state[0]

    def part(gates: str, index: int) -> str:
        return g.slice(gates, 1, index * units, (index + 1) * units)

    def recall(hidden: str) -> str:
        return g.add("Gemm", hidden, *weights[2:4], transB=1)

    driven, recalled = g.add("Gemm", x, *weights[:2], transB=1), recall(h)
    total = g.add("Add", driven, recalled)
    if op.cell.kind == "rnn":
        return [activate(g, op.activation, total, 2)]
    gates = activate(g, op.gate, total, 2)
    if op.cell.kind == "lstm":
        written = g.add("Mul", part(gates, 0), activate(g, op.activation, part(total, 2), 2))
        c = g.add("Add", g.add("Mul", part(gates, 1), state[1]), written)
        new = g.add("Mul", part(gates, 3), activate(g, op.activation, c, 2))
        return [g.add("Gemm", new, weights[4], transB=1) if op.cell.projection else new, c]
    reset = part(gates, 0)
    memory = (
        g.add("Mul", reset, part(recalled, 2))
        if op.cell.reset_after
        else part(recall(g.add("Mul", reset, h)), 2)
    )
    candidate = activate(g, op.activation, g.add("Add", part(driven, 2), memory), 2)
    return [g.add("Add", candidate, g.add("Mul", part(gates, 1), g.add("Sub", h, candidate)))]
