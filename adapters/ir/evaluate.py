"""The IR's own forward pass, in float64 NumPy. It shares no code with the ONNX builder."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias, assert_never

import numpy as np

from . import ops, shapes
from .forward import layers
from .forward.functions import activate as activate, unary
from .graph import Node, Value, order
from .tensor import Array

Step: TypeAlias = Callable[[ops.Op, Sequence[Array]], tuple[Array, ...]]


def run(op: ops.Op, inputs: Sequence[Array]) -> tuple[Array, ...]:
    """The results of one operation on a batch."""
    with np.errstate(all="ignore"):
        if isinstance(op, ops.Recurrent):
            return layers.recurrent(op, inputs[0], inputs[1:])
        return (_single(op, inputs[0], inputs),)


def forward(wanted: Sequence[Value], feeds: Mapping[Value, Array], step: Step = run) -> list[Array]:
    """Compute values from the graph's inputs. A result is let go once its last reader has run."""
    results: dict[Node, tuple[Array, ...]] = {
        value.node: (array.astype(np.float64) if value.dtype == "float32" else array,)
        for value, array in feeds.items()
    }
    nodes = [node for node in order(wanted) if node.inputs]
    readers = Counter(value.node for value in (*wanted, *(x for node in nodes for x in node.inputs)))
    for node in nodes:
        results[node] = step(node.op, [results[value.node][value.index] for value in node.inputs])
        for value in node.inputs:
            readers[value.node] -= 1
            if not readers[value.node]:
                del results[value.node]
    return [results[value.node][value.index] for value in wanted]


def _single(op: ops.Op, x: Array, inputs: Sequence[Array]) -> Array:
    rows = len(x)
    match op:
        case ops.Constant(row, dtype):
            return np.broadcast_to(row.exact() if dtype == "float32" else row.read(), (rows, *row.shape))
        case ops.Dense():
            return layers.dense(op, x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], -1)
        case ops.MatMul():
            return np.asarray(x @ inputs[1])
        case ops.LayerNorm():
            return layers.layer_norm(op, x)
        case ops.Embedding(table):
            return np.asarray(table.read()[x], np.float64)
        case ops.Conv():
            return layers.conv(op, x)
        case ops.ConvTranspose():
            return layers.conv_transpose(op, x, shapes.known(op.result_shape(x.shape[1:])))
        case ops.Pool():
            return layers.pool(op, x)
        case ops.Activation():
            return activate(op, x)
        case ops.Unary(function):
            return unary(function, x)
        case ops.PRelu(slope):
            return np.where(x > 0, x, slope.exact() * x)
        case ops.Affine(mean, scale, shift):
            x = x - mean.exact() if mean else x
            x = x * scale.exact() if scale else x
            return x + shift.exact() if shift else x
        case ops.Clip(low, high):
            return np.asarray(np.clip(x, low.exact(), high.exact()))
        case ops.Combine(name) | ops.Compare(name):
            return np.asarray(getattr(np, name)(*inputs))
        case ops.Logic(connective):
            return np.asarray(getattr(np, f"logical_{connective}")(*inputs))
        case ops.Where():
            return np.where(x, inputs[1], inputs[2])
        case ops.Reduce(reduction, axes, keep):
            reduce = np.prod if reduction == "product" else getattr(np, reduction)
            return np.asarray(reduce(x, tuple(axis + 1 for axis in axes), keepdims=keep))
        case ops.RunningSum(axis):
            return np.cumsum(x, axis + 1)
        case ops.Concat(axis):
            return np.concatenate(inputs, axis + 1)
        case ops.Slice(axis, start, stop, stride):
            return x[(slice(None),) * (axis + 1) + (slice(start, stop, stride),)]
        case ops.Reshape(shape):
            return x.reshape(rows, *shape)
        case ops.Fold():
            return x.reshape(-1, *x.shape[2:])
        case ops.Unfold(count):
            return x.reshape(-1, count, *x.shape[1:])
        case ops.Transpose(axes):
            return x.transpose(0, *(axis + 1 for axis in axes))
        case ops.Expand(shape):
            return np.broadcast_to(x, np.broadcast_shapes(x.shape, shape))
        case ops.Take(axis, indices):
            return np.asarray(x.take(indices.read(), axis + 1))
        case ops.Gather(axis):
            return np.take_along_axis(x, inputs[1], axis + 1)
        case ops.Pad(pads, mode, fill):
            if mode == "constant":
                return np.pad(x, [(0, 0), *pads], constant_values=fill)
            return np.pad(x, [(0, 0), *pads], mode)
        case ops.Upsample(factors):
            for axis, factor in enumerate(factors, start=2):
                x = x.repeat(factor, axis)
            return x
        case ops.ToFloat():
            return x.astype(np.float64)
        case ops.ToInteger():
            return x.astype(np.int64)
        case ops.OneHot(sizes, start):
            picks = x.reshape(rows, -1) - start
            return np.hstack([picks[:, [i]] == np.arange(n) for i, n in enumerate(sizes)]).astype(np.float64)
        case ops.ArgMax(sections, is_scalar):
            scores = np.where(inputs[1] > 0, x, -np.inf) if len(inputs) > 1 else x
            best = [part.argmax(-1) for part in np.split(scores, np.cumsum(sections)[:-1], -1)]
            return np.asarray(best[0]) if is_scalar else np.stack(best, 1)
        case ops.Positive():
            return (x > 0).astype(np.int64)
        case ops.Input() | ops.Known() | ops.Recurrent():
            raise TypeError(f"{type(op).__name__} is not computed here")
    assert_never(op)
