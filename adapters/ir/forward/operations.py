"""The table from operations to NumPy."""

import itertools
from collections.abc import Callable, Sequence
from typing import assert_never

import numpy as np

from ...errors import CostlyLoopError, EndlessError
from .. import ops, shapes, work
from ..tensor import Array
from . import layers, windows
from .functions import activate, combine, converted, math_function

_MOST_TURNS = 10_000
_MOST_NUMBERS = 1 << 30  # that a loop may compute, once it has had the turns that were counted beforehand


def run(op: ops.Op, inputs: Sequence[Array]) -> tuple[Array, ...]:
    """The results. The operation's sizes must be numbers.

    A weight matrix may come as it is stored, since widening all of it at once would double the memory.
    """
    with np.errstate(all="ignore"):
        if isinstance(op, ops.Recurrent):
            return layers.recurrent(op, op.named(inputs))
        if isinstance(op, ops.Loop):
            return run_loop(op, inputs, run)
        return (np.asarray(_single(op, inputs)),)


def run_loop(
    op: ops.Loop, inputs: Sequence[Array], step: Callable[[ops.Op, Sequence[Array]], Sequence[Array]]
) -> tuple[Array, ...]:
    carries, sequences, rest = op.parts(inputs)
    history, computed = [], 0

    def counted(op: ops.Op, inputs: Sequence[Array]) -> Sequence[Array]:
        nonlocal computed
        results = step(op, inputs)
        computed += sum(x.size for x in results)
        return results

    for turn in range(len(sequences[0])) if op.kind == "scan" else itertools.count():
        if op.kind == "while" and not carries[0]:
            break
        is_costly = turn >= work.WHILE_TURNS and computed > _MOST_NUMBERS
        if op.kind == "while" and (is_costly or turn == _MOST_TURNS):
            raise (CostlyLoopError if is_costly else EndlessError)(
                f"a loop of the model does not end within {turn:,} turns on the inputs that it was "
                "checked on. Have its condition count the turns too."
            )
        results = op.walk([*carries, *(x[turn] for x in sequences), *rest], counted)
        carries = results[: op.carried]
        history.append(results[op.carried :])
    return (*carries, *map(np.stack, zip(*history, strict=True)))


def _single(op: ops.Op, inputs: Sequence[Array]) -> Array:
    x: Array = inputs[0] if inputs else np.empty(0)
    match op:
        case ops.SizeOf(size):
            return np.asarray(size, np.int64)
        case ops.Range(size):
            return np.arange(int(size), dtype=np.int64)
        case ops.Activation():
            return activate(op, x)
        case ops.Math(function):
            return math_function(function, x)
        case ops.Signed(name) | ops.Compare(name) | ops.Triangle(name):
            settings = [op.diagonal] if isinstance(op, ops.Triangle) else []
            return np.asarray(getattr(np, name)(*inputs, *settings))
        case ops.Combine(kind):
            return combine(kind, *inputs)
        case ops.Divide():
            return x / inputs[1]
        case ops.Logic(connective):
            return np.asarray(getattr(np, f"logical_{connective}")(*inputs))
        case ops.Not():
            return ~x
        case ops.Where():
            return np.where(x, inputs[1], inputs[2])
        case ops.Cast(to):
            return converted(x, to)
        case ops.Clip():
            return np.asarray(np.minimum(np.maximum(x, inputs[1]), inputs[2]))
        case ops.PRelu():
            return np.where(x > 0, x, inputs[1] * x)
        case ops.Quantize():
            # As the frameworks do it: in float32, and with the scale's inverse.
            steps = np.rint(x.astype(np.float32) * (1 / inputs[1].astype(np.float32)))
            held = np.iinfo(inputs[2].dtype)
            return np.asarray((steps + inputs[2]).clip(held.min, held.max), inputs[2].dtype)
        case ops.Dequantize():
            return np.asarray((x.astype(np.float64) - inputs[2]) * inputs[1])
        case ops.Reduce(reduction, axes, keep):
            reduce = np.prod if reduction == "product" else getattr(np, reduction)
            return np.asarray(reduce(x, axes, keepdims=keep)).astype(x.dtype)
        case ops.RunningSum(axis=axis):
            return np.cumsum(x, axis, x.dtype)
        case ops.ArgExtreme(extreme, keep, axis=axis):
            return np.asarray(getattr(np, f"arg{extreme}")(x, axis, keepdims=keep), np.int64)
        case ops.TopK(k, largest, axis=axis):
            keys = x if not largest else -x if x.dtype.kind == "f" else ~x
            return np.argsort(keys, axis, kind="stable").take(range(k), axis)
        case ops.Reshape(shape):
            return x.reshape(shapes.known(shape))
        case ops.Transpose(axes):
            return x.transpose(axes)
        case ops.Expand(shape):
            return np.broadcast_to(x, np.broadcast_shapes(x.shape, shapes.known(shape)))
        case ops.Slice(start, stop, step, axis=axis):
            return x[(slice(None),) * (axis % x.ndim) + (slice(start, stop, step),)]
        case ops.Concat(axis=axis):
            return np.concatenate(inputs, axis)
        case ops.Take(axis):
            return np.asarray(x.take(inputs[1], axis))
        case ops.Gather(axis=axis):
            return np.take_along_axis(x, inputs[1], axis)
        case ops.Scatter():
            return _scatter(op, *inputs)
        case ops.Pad():
            return _pad(op, x)
        case ops.Dense():
            return layers.dense(op, *inputs)
        case ops.MatMul():
            return np.asarray(x @ inputs[1])
        case ops.Embedding():
            return inputs[1][x].astype(np.float64)
        case ops.LayerNorm():
            return layers.layer_norm(op, *inputs)
        case ops.Conv():
            return windows.conv(op, *inputs)
        case ops.ConvTranspose():
            return windows.conv_transpose(op, *inputs)
        case ops.Pool():
            return windows.pool(op, x)
        case ops.Resize():
            return windows.resize(op, x)
        case ops.GridSample():
            return windows.grid_sample(op, *inputs)
        case ops.OneHot(sizes, start):
            picks = x.reshape(len(x), -1) - start
            return np.hstack([picks[:, [i]] == np.arange(n) for i, n in enumerate(sizes)]).astype(np.float64)
        case ops.BestChoice(sections, is_scalar):
            scores = np.where(inputs[1] > 0, x, -np.inf) if len(inputs) > 1 else x
            best = [part.argmax(-1) for part in np.split(scores, np.cumsum(sections)[:-1], -1)]
            return np.asarray(best[0]) if is_scalar else np.stack(best, 1)
        case ops.Positive():
            return (x > 0).astype(np.int64)
    if isinstance(op, ops.Input | ops.Constant | ops.Recurrent | ops.Loop | ops.Composite):
        raise TypeError(f"{type(op).__name__} is not computed here")
    assert_never(op)


def _scatter(op: ops.Scatter, x: Array, indices: Array, updates: Array) -> Array:
    places: list[Array] = list(np.indices(indices.shape, sparse=True))
    places[op.axis] = indices
    y = x.copy()
    if op.combine:
        getattr(np, op.combine).at(y, tuple(places), updates)
    else:
        y[tuple(places)] = updates
    return y


def _pad(op: ops.Pad, x: Array) -> Array:
    pads = np.array([*[(0, 0)] * (x.ndim - len(op.pads)), *op.pads])
    if op.mode == "constant":
        y = np.pad(x, pads.clip(0), constant_values=converted(np.asarray(op.fill), x.dtype.name))
    else:
        y = np.pad(x, pads.clip(0), op.mode)
    return y[
        tuple(slice(before, n - after) for n, (before, after) in zip(y.shape, (-pads).clip(0), strict=True))
    ]
