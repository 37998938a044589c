"""Recurrent layers as ONNX nodes."""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto, helper

from ..adapters.ir import activations, ops, tensor
from .functions import activate
from .graph import Graph

# Where ONNX's gates (i, o, f, c and z, r, h) stand among the IR's.
GATE_ORDER = {"lstm": (0, 3, 1, 2), "gru": (1, 0, 2)}
_MOST_UNROLLED = 128


def recur(g: Graph, op: ops.Recurrent, x: str, state: Sequence[str], shape: ops.Shape) -> list[str]:
    """The layer's result, then its new state. `shape` is a row of x: [n] for one step, or [time, n]."""
    is_sequence, length = len(shape) == 2, shape[0]
    if not is_sequence:  # LSTM and GRU are no faster for one step, and several engines lack them
        new = _step(g, op, x, _start(g, op, x, state)[0], _weights(g, op.cell))
        return [new[0], *new]
    if _is_fused(g, op, length):
        steps, new = _fused(g, op, x, state)
    elif g.portable and length and length <= _MOST_UNROLLED:
        return _unrolled(g, op, x, state, length)
    else:
        steps, new = _scanned(g, op, x, state)
    return [g.add("Transpose", steps, perm=[1, 0, 2]) if op.every_step else new[0], *new]


def _is_fused(g: Graph, op: ops.Recurrent, length: int | None) -> bool:
    """Whether a sequence goes through ONNX's own LSTM or GRU."""
    cell = op.cell
    # onnx's evaluator ignores the `activations` attribute, so other gates are written out.
    is_standard = (op.gate, op.activation) == (activations.SIGMOID, activations.TANH)
    if not is_standard or cell.kind not in GATE_ORDER or op.is_masked or cell.projection:
        return False
    if cell.kind == "lstm" or not g.portable:
        return True
    # Unity has no GRU, and MNN gets the one that resets first wrong.
    return cell.reset_after and (length is None or length > _MOST_UNROLLED)


def _fused(g: Graph, op: ops.Recurrent, x: str, state: Sequence[str]) -> tuple[str, list[str]]:
    cell, order = op.cell, GATE_ORDER[op.cell.kind]

    def reordered(*parts: tensor.Array) -> tensor.Array:
        return np.concatenate([np.split(part, len(order))[gate] for part in parts for gate in order])

    state, _ = _start(g, op, x, state)  # without an initial state, tract aborts and OpenCV's GRU is wrong
    x = g.add("Transpose", x, perm=[1, 0, 2])  # onnxruntime only runs these operators time-major
    matrices = [
        g.matrix(tensor.derive((1, *w.shape), reordered, w), 1)
        for w in (cell.input_weight, cell.hidden_weight)
    ]
    biases = tensor.derive((1, 2 * cell.input_bias.size), reordered, cell.input_bias, cell.hidden_bias)
    initial = ["", *(g.reshape(piece, 1, -1, cell.units) for piece in state)]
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


def _weights(g: Graph, cell: ops.Cell) -> list[str]:
    weights = [g.matrix(cell.input_weight, 0), g.vector(cell.input_bias, "bias")]
    weights += [g.matrix(cell.hidden_weight, 0), g.vector(cell.hidden_bias, "bias")]
    return [*weights, g.vector(cell.projection, "projection")] if cell.projection else weights


def _start(g: Graph, op: ops.Recurrent, x: str, given: Sequence[str]) -> tuple[Sequence[str], list[str]]:
    """The first state, which is zeros unless it is given, and what is read at each step: x and any mask."""
    state, sequences = (given[:-1], [x, given[-1]]) if op.is_masked else (given, [x])
    if not state:
        zeros = {width: g.zeros(width, like=x) for width in dict.fromkeys(op.cell.state_widths)}
        state = [zeros[width] for width in op.cell.state_widths]
    return state, sequences


def _unrolled(g: Graph, op: ops.Recurrent, x: str, given: Sequence[str], length: int) -> list[str]:
    """A sequence as one copy of the step after another, with shared weights."""
    weights = _weights(g, op.cell)
    state, sequences = _start(g, op, x, given)
    history = []
    for time in range(length):
        now = [g.add("Flatten", g.slice(sequence, 1, time, time + 1)) for sequence in sequences]
        state = _advance(g, op, now, state, weights)
        history.append(state[0])
    if not op.every_step:
        return [state[0], *state]
    joined = g.add("Concat", *history, axis=1)
    return [g.reshape(joined, g.batch_size or 0, length, op.cell.state_widths[0]), *state]


def _scanned(g: Graph, op: ops.Recurrent, x: str, state: Sequence[str]) -> tuple[str, list[str]]:
    state, sequences = _start(g, op, x, state)
    carried, now = [g.name("state") for _ in state], [g.name("step") for _ in sequences]
    with g.subgraph() as nodes:
        # Weights are decoded in here, since OpenVINO lets a body read only initializers from outside.
        new = _advance(g, op, now, carried, _weights(g, op.cell))
        results = [*new, g.add("Identity", new[0])]
    inputs, outputs = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, None]) for name in names]
        for names in ([*carried, *now], results)
    )
    body = helper.make_graph(nodes, "step", inputs, outputs)
    time_major = [g.add("Transpose", sequence, perm=[1, 0, 2]) for sequence in sequences]
    *new, steps = g.add_many("Scan", len(results), *state, *time_major, body=body, num_scan_inputs=len(now))
    return steps, new


def _advance(
    g: Graph, op: ops.Recurrent, now: Sequence[str], state: Sequence[str], weights: Sequence[str]
) -> list[str]:
    """One step of a sequence. Where a mask is 0, the state stays as it was."""
    new = _step(g, op, now[0], state, weights)
    if not op.is_masked:
        return new
    is_skipped = g.add("Equal", now[1], g.constant(0))
    return [g.add("Where", is_skipped, *pair) for pair in zip(state, new, strict=True)]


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
