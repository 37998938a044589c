"""Dense, windowed and recurrent layers, in float64."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import assert_never

import numpy as np

from .. import ops
from ..tensor import Array
from .functions import activate

_BLOCK = 1 << 18  # weights are widened, and windows laid out, about this many numbers at a time


def dense(op: ops.Dense, x: Array) -> Array:
    weight = op.weight.read()
    y = np.zeros((len(x), weight.shape[0 if op.transposed else 1]))
    height = max(1, _BLOCK // weight.shape[1])
    for start in range(0, len(weight), height):
        rows = slice(start, start + height)
        block = weight[rows].astype(np.float64)
        if op.transposed:
            y[:, rows] = x @ block.T
        else:
            y += x[:, rows] @ block
    return y + op.bias.exact() if op.bias else y


def _taps(window: ops.Window, x: Array, fill: float) -> Iterator[tuple[tuple[int, ...], Array]]:
    """For each position in the kernel, what lies under it at every placement of the window."""
    is_padded = any(map(any, window.pads))
    padded = np.pad(x, [(0, 0), (0, 0), *window.pads], constant_values=fill) if is_padded else x
    axes = list(zip(padded.shape[2:], window.size, window.strides, window.dilations, strict=True))
    for position in itertools.product(*map(range, window.size)):
        picks = [
            slice(i * dilation, n - (k - 1 - i) * dilation, stride)
            for i, (n, k, stride, dilation) in zip(position, axes, strict=True)
        ]
        yield position, padded[(slice(None), slice(None), *picks)]


def conv(op: ops.Conv, x: Array) -> Array:
    """One product for each block of rows, with everything under the window laid out in a column."""
    kernel = op.weight.exact().reshape(op.groups, op.weight.shape[0] // op.groups, -1)
    taps = [tap for _, tap in _taps(op.window, x, 0)]
    image = taps[0].shape[2:]
    y = np.empty((len(x), *kernel.shape[:2], math.prod(image)))
    height = max(1, _BLOCK // (len(taps) * math.prod(taps[0].shape[1:])))
    for start in range(0, len(x), height):
        rows = slice(start, start + height)
        columns = np.stack([tap[rows] for tap in taps], 2) if len(taps) > 1 else taps[0][rows]
        np.matmul(kernel, columns.reshape(len(columns), op.groups, kernel.shape[2], -1), out=y[rows])
    if op.bias:
        y += op.bias.exact().reshape(op.groups, -1, 1)
    return y.reshape(len(x), -1, *image)


def pool(op: ops.Pool, x: Array) -> Array:
    if op.kind == "max":
        return functools.reduce(np.maximum, (tap for _, tap in _taps(op.window, x, -np.inf)))
    count = sum(tap for _, tap in _taps(op.window, np.ones_like(x[:1, :1]), float(op.count_padding)))
    return np.asarray(sum(tap for _, tap in _taps(op.window, x, 0)) / count)


def conv_transpose(op: ops.ConvTranspose, x: Array, result: tuple[int, ...]) -> Array:
    weight, window, image = op.weight.exact(), op.window, x.shape[2:]
    whole = [size + sum(pads) for size, pads in zip(result[1:], window.pads, strict=True)]
    total = np.zeros((len(x), result[0], *whole))
    grouped = x.reshape(len(x), op.groups, -1, math.prod(image))
    for position in itertools.product(*map(range, window.size)):
        kernel = (
            np.moveaxis(weight, (0, 1), (-2, -1))[position]
            .reshape(op.groups, -1, weight.shape[1])
            .swapaxes(1, 2)
        )
        axes = zip(position, image, window.strides, window.dilations, strict=True)
        places = [slice(i * gap, i * gap + (n - 1) * stride + 1, stride) for i, n, stride, gap in axes]
        total[:, :, *places] += (kernel @ grouped).reshape(len(x), -1, *image)
    kept = [slice(before, before + size) for size, (before, _) in zip(result[1:], window.pads, strict=True)]
    total = total[:, :, *kept]
    return total + op.bias.exact().reshape(-1, *[1] * len(image)) if op.bias else total


def layer_norm(op: ops.LayerNorm, x: Array) -> Array:
    last = tuple(range(-op.scale.ndim, 0))
    if op.centred:
        x = x - x.mean(last, keepdims=True)
    x = x / np.sqrt((x * x).mean(last, keepdims=True) + op.epsilon) * op.scale.exact()
    return np.asarray(x + op.bias.exact() if op.bias else x)


def recurrent(op: ops.Recurrent, x: Array, others: Sequence[Array]) -> tuple[Array, ...]:
    cell = op.cell
    given = others[:-1] if op.is_masked else others
    state = list(given) or [np.zeros((len(x), width)) for width in cell.state_widths]
    drive = x.reshape(len(x), -1, x.shape[-1]) @ cell.input_weight.exact().T + cell.input_bias.exact()
    weight, bias = cell.hidden_weight.exact().T, cell.hidden_bias.exact()
    history = []
    for t in range(drive.shape[1]):
        new = _step(op, drive[:, t], state, weight, bias)
        if op.is_masked:
            new = [np.where(others[-1][:, t] != 0, a, b) for a, b in zip(new, state, strict=True)]
        state = new
        history.append(state[0])
    return (np.stack(history, 1) if op.every_step and x.ndim == 3 else state[0], *state)


def _step(op: ops.Recurrent, now: Array, state: Sequence[Array], w: Array, b: Array) -> list[Array]:
    cell, h = op.cell, state[0]
    match cell.kind:
        case "rnn":
            return [activate(op.activation, now + h @ w + b)]
        case "lstm":
            i, f, g, o = np.split(now + h @ w + b, 4, axis=1)
            c = activate(op.gate, f) * state[1] + activate(op.gate, i) * activate(op.activation, g)
            h = activate(op.gate, o) * activate(op.activation, c)
            return [h @ cell.projection.exact().T if cell.projection else h, c]
        case "gru":
            n = slice(2 * cell.units, None)
            r, z = np.split(activate(op.gate, (now + h @ w + b)[:, : n.start]), 2, axis=1)
            recalled = r * (h @ w[:, n] + b[n]) if cell.reset_after else (r * h) @ w[:, n] + b[n]
            return [(1 - z) * activate(op.activation, now[:, n] + recalled) + z * h]
    assert_never(cell.kind)
