"""Recurrent layers as ONNX nodes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper

from ..adapters import ir
from ..adapters.ir import activations, ops, tensor
from .functions import activate
from .graph import Graph
from .inputs import Inputs

# Where ONNX's gates (i, o, f, c and z, r, h) stand among the IR's.
GATE_ORDER = {"lstm": (0, 3, 1, 2), "gru": (1, 0, 2)}
_MOST_UNROLLED = 128


class _Layer(NamedTuple):
    """`places` says which of the inputs is which."""

    op: ops.Recurrent
    inputs: Inputs
    places: ops.RecurrentInputs[int]
    widths: tuple[int, ...]
    gate: ops.Activation
    squash: ops.Activation

    def weights(self) -> list[str]:
        at = self.places
        order = (at.weight_ih, at.bias_ih, at.weight_hh, at.bias_hh, *filter(None, [at.projection]))
        return [self.inputs[place] for place in order]


def recur(g: Graph, op: ops.Recurrent, inputs: Inputs) -> list[str]:
    """The layer's result, then its new state."""
    functions = (activations.parse(name, "a cell") for name in (op.gate_activation, op.cell_activation))
    widths = op.state_widths(inputs.values[2].shape)
    layer = _Layer(op, inputs, op.named(range(len(inputs.values))), widths, *functions)
    if not op.sequence:  # LSTM and GRU are no faster for one step, and several engines lack them
        new = _step(g, layer, inputs[0], _start(g, layer), layer.weights())
        return [new[0], *new]
    length = inputs.values[0].shape[1]
    is_short = isinstance(length, int) and length <= _MOST_UNROLLED
    if _is_fused(g, layer, is_short):
        steps, new = _fused(g, layer)
    elif g.portable and is_short:
        return _unrolled(g, layer, int(length))
    else:
        steps, new = _scanned(g, layer)
    return [g.add("Transpose", steps, perm=[1, 0, 2]) if op.sequence == "all" else new[0], *new]


def _is_fused(g: Graph, layer: _Layer, is_short: bool) -> bool:
    """Whether a sequence goes through ONNX's own LSTM or GRU."""
    op = layer.op
    # onnx's evaluator ignores the `activations` attribute, so other gates are written out.
    is_standard = (layer.gate, layer.squash) == (activations.SIGMOID, activations.TANH)
    is_stored = all(weight.constant for weight in layer.inputs.values[1:5])
    if not (is_standard and is_stored) or op.kind not in GATE_ORDER or op.masked or op.projected:
        return False
    if op.kind == "lstm" or not g.portable:
        return True
    # Unity has no GRU, and MNN gets the one that resets first wrong.
    return op.reset_after and not is_short


def _fused(g: Graph, layer: _Layer) -> tuple[str, list[str]]:
    op, order, units = layer.op, GATE_ORDER[layer.op.kind], layer.widths[0]
    weight_ih, weight_hh, bias_ih, bias_hh = ir.weights_of(layer.inputs.node)[
        bool(layer.inputs.values[0].constant) :
    ][:4]

    def reordered(*parts: tensor.Array) -> tensor.Array:
        return np.concatenate([np.split(part, len(order))[gate] for part in parts for gate in order])

    state = _start(g, layer)  # without an initial state, tract aborts and OpenCV's GRU is wrong
    x = g.add("Transpose", layer.inputs[0], perm=[1, 0, 2])  # onnxruntime only runs these time-major
    matrices = [g.matrix(tensor.derive((1, *w.shape), reordered, w), 1) for w in (weight_ih, weight_hh)]
    biases = tensor.derive((1, 2 * bias_ih.size), reordered, bias_ih, bias_hh)
    initial = ["", *(g.reshape(piece, 1, -1, units) for piece in state)]
    extra = {"linear_before_reset": int(op.reset_after)} if op.kind == "gru" else {}
    given = [x, *matrices, g.numbers(biases, "bias", "float32"), *initial]
    steps, *new = g.add_many(op.kind.upper(), 1 + len(state), *given, hidden_size=units, **extra)
    return g.reshape(steps, 0, -1, units), [g.reshape(piece, -1, units) for piece in new]


def _start(g: Graph, layer: _Layer) -> list[str]:
    """The first state, which is zeros unless it is given."""
    if layer.places.state:
        return [layer.inputs[place] for place in layer.places.state]
    rows = g.resolved(layer.inputs.values[0].shape[0])
    zeros = {width: g.constant(np.zeros((1, width))) for width in layer.widths}  # tract cannot add an axis
    if rows != 1:
        zeros = {width: g.add("Expand", row, g.integers(rows, width)) for width, row in zeros.items()}
    return [zeros[width] for width in layer.widths]


def _sequences(g: Graph, layer: _Layer) -> list[str]:
    """What is read at each step: x and any mask."""
    masks = [g.reshape(layer.inputs[layer.places.mask], 0, 0, 1)] if layer.places.mask else []
    return [layer.inputs[0], *masks]


def _unrolled(g: Graph, layer: _Layer, length: int) -> list[str]:
    """A sequence as one copy of the step after another, with shared weights."""
    weights, state, sequences = layer.weights(), _start(g, layer), _sequences(g, layer)
    history = []
    for time in range(length):
        now = [g.add("Flatten", g.slice(sequence, 1, time, time + 1)) for sequence in sequences]
        state = _advance(g, layer, now, state, weights)
        history.append(state[0])
    if layer.op.sequence == "last":
        return [state[0], *state]
    rows = g.resolved(layer.inputs.values[0].shape[0])
    joined = g.add("Concat", *history, axis=1)
    return [g.reshape(joined, rows if isinstance(rows, int) else 0, length, layer.widths[0]), *state]


def _scanned(g: Graph, layer: _Layer) -> tuple[str, list[str]]:
    state, sequences = _start(g, layer), _sequences(g, layer)
    carried, now = [g.name("state") for _ in state], [g.name("step") for _ in sequences]
    with g.subgraph() as nodes:
        # Weights are decoded in here, since OpenVINO lets a body read only initializers from outside.
        new = _advance(g, layer, now, carried, layer.weights())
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
    g: Graph, layer: _Layer, now: Sequence[str], state: Sequence[str], weights: Sequence[str]
) -> list[str]:
    """One step of a sequence. Where a mask is 0, the state stays as it was."""
    new = _step(g, layer, now[0], state, weights)
    if not layer.op.masked:
        return new
    is_skipped = g.add("Equal", now[1], g.constant(0))
    return [g.add("Where", is_skipped, *pair) for pair in zip(state, new, strict=True)]


def _step(g: Graph, layer: _Layer, x: str, state: Sequence[str], weights: Sequence[str]) -> list[str]:
    op, units, h = layer.op, layer.widths[-1], state[0]

    def part(gates: str, index: int) -> str:
        return g.slice(gates, 1, index * units, (index + 1) * units)

    def recall(hidden: str) -> str:
        return g.add("Gemm", hidden, *weights[2:4], transB=1)

    driven, recalled = g.add("Gemm", x, *weights[:2], transB=1), recall(h)
    total = g.add("Add", driven, recalled)
    if op.kind == "rnn":
        return [activate(g, layer.squash, total, 2)]
    gates = activate(g, layer.gate, total, 2)
    if op.kind == "lstm":
        written = g.add("Mul", part(gates, 0), activate(g, layer.squash, part(total, 2), 2))
        c = g.add("Add", g.add("Mul", part(gates, 1), state[1]), written)
        new = g.add("Mul", part(gates, 3), activate(g, layer.squash, c, 2))
        return [g.add("Gemm", new, weights[4], transB=1) if op.projected else new, c]
    reset = part(gates, 0)
    memory = (
        g.add("Mul", reset, part(recalled, 2)) if op.reset_after else part(recall(g.add("Mul", reset, h)), 2)
    )
    candidate = activate(g, layer.squash, g.add("Add", part(driven, 2), memory), 2)
    return [g.add("Add", candidate, g.add("Mul", part(gates, 1), g.add("Sub", h, candidate)))]
