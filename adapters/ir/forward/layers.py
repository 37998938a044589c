"""Dense, normalising and recurrent layers."""

from collections.abc import Sequence
from typing import assert_never

import numpy as np

from .. import activations, ops
from ..tensor import Array
from .functions import activate

BLOCK = 1 << 18  # weights are widened, and windows laid out, about this many numbers at a time


def dense(op: ops.Dense, x: Array, weight: Array, bias: Array | None = None) -> Array:
    is_out_first = op.layout == "out_in"
    flat = x.reshape(-1, x.shape[-1])
    y = np.zeros((len(flat), weight.shape[0 if is_out_first else 1]))
    height = max(len(flat), BLOCK // weight.shape[1], 1)
    for start in range(0, len(weight), height):
        rows = slice(start, start + height)
        block = weight[rows].astype(np.float64)
        if is_out_first:
            y[:, rows] = flat @ block.T
        else:
            y += flat[:, rows] @ block
    if bias is not None:
        y += bias
    return y.reshape(*x.shape[:-1], y.shape[1])


def layer_norm(op: ops.LayerNorm, x: Array, weight: Array, bias: Array | None = None) -> Array:
    last = tuple(range(-weight.ndim, 0))
    if op.kind == "layer":
        x = x - x.mean(last, keepdims=True)
    x = x / np.sqrt((x * x).mean(last, keepdims=True) + op.epsilon) * weight
    return np.asarray(x if bias is None else x + bias)


def recurrent(op: ops.Recurrent, given: ops.RecurrentInputs[Array]) -> tuple[Array, ...]:
    x, weight = given.x, given.weight_hh.astype(np.float64).T
    state = list(given.state) or [
        np.zeros((len(x), width)) for width in op.state_widths(given.weight_hh.shape)
    ]
    drive = x.reshape(len(x), -1, x.shape[-1]) @ given.weight_ih.astype(np.float64).T + given.bias_ih
    functions = [activations.parse(name, "a cell") for name in (op.gate_activation, op.cell_activation)]
    history = []
    for t in range(drive.shape[1]):
        new = _step(op, functions, drive[:, t], state, weight, given.bias_hh)
        if given.projection is not None:
            new[0] = new[0] @ given.projection.T
        if given.mask is not None:
            new = [np.where(given.mask[:, t, None] != 0, a, b) for a, b in zip(new, state, strict=True)]
        state = new
        history.append(state[0])
    return (np.stack(history, 1) if op.sequence == "all" else state[0], *state)


def _step(
    op: ops.Recurrent,
    functions: Sequence[ops.Activation],
    now: Array,
    state: Sequence[Array],
    w: Array,
    b: Array,
) -> list[Array]:
    (gate, squash), h = functions, state[0]
    match op.kind:
        case "rnn":
            return [activate(squash, now + h @ w + b)]
        case "lstm":
            i, f, g, o = np.split(now + h @ w + b, 4, axis=1)
            c = activate(gate, f) * state[1] + activate(gate, i) * activate(squash, g)
            return [activate(gate, o) * activate(squash, c), c]
        case "gru":
            n = slice(2 * h.shape[1], None)
            r, z = np.split(activate(gate, (now + h @ w + b)[:, : n.start]), 2, axis=1)
            recalled = r * (h @ w[:, n] + b[n]) if op.reset_after else (r * h) @ w[:, n] + b[n]
            return [(1 - z) * activate(squash, now[:, n] + recalled) + z * h]
    assert_never(op.kind)
