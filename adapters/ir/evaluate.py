"""The IR's own forward pass, in float64 NumPy. It shares no code with the ONNX builder."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias, assert_never

import numpy as np

from .. import ir
from . import ops
from .tensor import Array

Step: TypeAlias = Callable[[ops.Op, Sequence[Array]], tuple[Array, ...]]

_BLOCK = 1 << 18  # weights are widened to float64 this many at a time
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.ravel().tolist()), np.float64, x.size).reshape(x.shape)


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _log_softmax(x: Array) -> Array:
    shifted: Array = x - x.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))


_ACTIVATIONS: dict[str, Callable[..., Array]] = {
    "identity": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
    "elu": lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x)),
    "selu": lambda x: _SELU_SCALE * np.where(x > 0, x, _SELU_ALPHA * np.expm1(x)),
    "gelu": lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x))) / 2,
    "silu": lambda x: x * _sigmoid(x),
    "leaky_relu": lambda x, slope: np.where(x > 0, x, slope * x),
    "sigmoid": _sigmoid,
    "softplus": _softplus,
    "mish": lambda x: x * np.tanh(_softplus(x)),
    "celu": lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x / alpha)),
    "softsign": lambda x: x / (1 + np.abs(x)),
    "exp": np.exp,
    "hard_sigmoid": lambda x, slope: np.clip(slope * x + 0.5, 0, 1),
    "hard_swish": lambda x, slope: x * np.clip(slope * x + 0.5, 0, 1),
    "hard_tanh": np.clip,
    "threshold_relu": lambda x, slope, edge, cap: np.where(x > edge, np.minimum(x, cap), slope * (x - edge)),
    "softmax": lambda x: np.exp(_log_softmax(x)),
    "log_softmax": _log_softmax,
}


def activate(activation: ops.Activation, x: Array) -> Array:
    return _ACTIVATIONS[activation.kind](x, *activation.parameters)


def run(op: ops.Op, inputs: Sequence[Array]) -> tuple[Array, ...]:
    """The results of one operation on a batch."""
    with np.errstate(all="ignore"):
        if isinstance(op, ops.Recurrent):
            return _recurrent(op, inputs[0], inputs[1:])
        return (_single(op, inputs[0], inputs),)


def forward(wanted: Sequence[ir.Value], feeds: Mapping[ir.Value, Array], step: Step = run) -> list[Array]:
    """Compute values from the graph's inputs."""
    results: dict[ir.Node, tuple[Array, ...]] = {
        value.node: (array.astype(np.float64) if value.dtype == "float32" else array,)
        for value, array in feeds.items()
    }
    for node in ir.order(wanted):
        if node.inputs:
            results[node] = step(node.op, [results[value.node][value.index] for value in node.inputs])
    return [results[value.node][value.index] for value in wanted]


def _single(op: ops.Op, x: Array, inputs: Sequence[Array]) -> Array:
    rows = len(x)
    match op:
        case ops.Constant(row):
            return np.broadcast_to(row.exact(), (rows, *row.shape))
        case ops.Dense():
            return _dense(op, x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], -1)
        case ops.Activation():
            return activate(op, x)
        case ops.PRelu(slope):
            return np.where(x > 0, x, slope.exact() * x)
        case ops.Affine(mean, scale, shift):
            x = x - mean.exact() if mean else x
            x = x * scale.exact() if scale else x
            return x + shift.exact() if shift else x
        case ops.LayerNorm(scale, bias, epsilon, centred):
            last = tuple(range(-scale.ndim, 0))
            x = x - x.mean(last, keepdims=True) if centred else x
            x = x / np.sqrt((x * x).mean(last, keepdims=True) + epsilon) * scale.exact()
            return np.asarray(x + bias.exact() if bias else x)
        case ops.Clip(low, high):
            return np.asarray(np.clip(x, low.exact(), high.exact()))
        case ops.Combine(kind):
            return np.asarray(getattr(np, kind)(x, inputs[1]))
        case ops.Reduce(reduction, axes, keep):
            return np.asarray(getattr(np, reduction)(x, tuple(axis + 1 for axis in axes), keepdims=keep))
        case ops.Concat(axis):
            return np.concatenate(inputs, axis + 1)
        case ops.Slice(axis, start, stop):
            return x[(slice(None),) * (axis + 1) + (slice(start, stop),)]
        case ops.Reshape(shape):
            return x.reshape(rows, *shape)
        case ops.Transpose(axes):
            return x.transpose(0, *(axis + 1 for axis in axes))
        case ops.ToFloat():
            return x.astype(np.float64)
        case ops.OneHot(sizes, start):
            indices = x.reshape(rows, -1) - start
            return np.hstack([indices[:, [i]] == np.arange(n) for i, n in enumerate(sizes)]).astype(
                np.float64
            )
        case ops.ArgMax(sections, is_scalar):
            scores = np.where(inputs[1] > 0, x, -np.inf) if len(inputs) > 1 else x
            best = [part.argmax(1) for part in np.split(scores, np.cumsum(sections)[:-1], 1)]
            return np.asarray(best[0]) if is_scalar else np.stack(best, 1)
        case ops.Positive():
            return (x > 0).astype(np.int64)
        case ops.Embedding(table):
            return np.asarray(table.read()[x], np.float64)
        case ops.Conv():
            return _conv(op, x)
        case ops.Pool():
            return _pool(op, x)
        case ops.Input() | ops.Recurrent():
            raise TypeError(f"{type(op).__name__} is not computed here")
    assert_never(op)


def _dense(op: ops.Dense, x: Array) -> Array:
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
    padded = np.pad(x, [(0, 0), (0, 0), *window.pads], constant_values=fill)
    axes = list(zip(padded.shape[2:], window.size, window.strides, window.dilations, strict=True))
    for position in itertools.product(*map(range, window.size)):
        picks = [
            slice(i * dilation, n - (k - 1 - i) * dilation, stride)
            for i, (n, k, stride, dilation) in zip(position, axes, strict=True)
        ]
        yield position, padded[(slice(None), slice(None), *picks)]


def _conv(op: ops.Conv, x: Array) -> Array:
    weight = op.weight.exact()
    total: Array = np.zeros(())
    for position, tap in _taps(op.window, x, 0):
        kernel = np.moveaxis(weight, (0, 1), (-2, -1))[position].reshape(op.groups, -1, weight.shape[1])
        product = kernel @ tap.reshape(len(x), op.groups, weight.shape[1], -1)
        total = total + product.reshape(len(x), len(weight), *tap.shape[2:])
    return total + op.bias.exact().reshape(-1, *[1] * len(op.window.size)) if op.bias else total


def _pool(op: ops.Pool, x: Array) -> Array:
    if op.kind == "max":
        return np.asarray(np.max([tap for _, tap in _taps(op.window, x, -np.inf)], axis=0))
    count = sum(tap for _, tap in _taps(op.window, np.ones_like(x[:1, :1]), float(op.count_padding)))
    return np.asarray(sum(tap for _, tap in _taps(op.window, x, 0)) / count)


def _recurrent(op: ops.Recurrent, x: Array, state: Sequence[Array]) -> tuple[Array, ...]:
    cell = op.cell
    w, b = cell.hidden_weight.exact().T, cell.hidden_bias.exact()
    drive = x.reshape(len(x), -1, x.shape[-1]) @ cell.input_weight.exact().T + cell.input_bias.exact()
    zeros = np.zeros((len(x), cell.units))
    h, c = (*state, zeros, zeros)[:2]
    history = []
    for now in drive.swapaxes(0, 1):
        if cell.kind == "lstm":
            i, f, g, o = np.split(now + h @ w + b, 4, axis=1)
            c = activate(op.gate, f) * c + activate(op.gate, i) * activate(op.activation, g)
            h = activate(op.gate, o) * activate(op.activation, c)
        else:
            n = slice(2 * cell.units, None)
            r, z = np.split(activate(op.gate, (now + h @ w + b)[:, : n.start]), 2, axis=1)
            recalled = r * (h @ w[:, n] + b[n]) if cell.reset_after else (r * h) @ w[:, n] + b[n]
            h = (1 - z) * activate(op.activation, now[:, n] + recalled) + z * h
        history.append(h)
    result = np.stack(history, 1) if op.every_step and x.ndim == 3 else h
    return (result, h, c) if cell.kind == "lstm" else (result, h)
