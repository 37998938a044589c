"""Each IR operation as ONNX nodes, in forms that both onnxruntime and onnx's evaluator get right."""

from collections.abc import Sequence
from itertools import accumulate
from typing import assert_never

import numpy as np
from onnx import TensorProto

from ..adapters import ir
from ..adapters.ir import ops, shapes, tensor
from . import windows
from .functions import activate
from .graph import LOWEST, Graph, as_float32
from .recurrent import recur

_COMBINE = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "maximum": "Max",
    "minimum": "Min",
    "power": "Pow",
}
_REDUCE = {
    "mean": "ReduceMean",
    "sum": "ReduceSum",
    "product": "ReduceProd",
    "max": "ReduceMax",
    "min": "ReduceMin",
}
_COMPARE = {"equal": "Equal", "less": "Less", "greater": "Greater"}


def emit(g: Graph, node: ir.Node, inputs: Sequence[str]) -> list[str]:
    """The names of a node's results."""
    if isinstance(node.op, ops.Fold | ops.Unfold):
        return [g.reshape(inputs[0], -1, *shapes.known(node.results()[0].shape))]
    if isinstance(node.op, ops.Recurrent):
        return recur(g, node.op, inputs[0], inputs[1:], node.inputs[0].shape)
    if isinstance(node.op, ops.Reshape) and g.batch_size and None not in (row := node.results()[0].shape):
        return [g.reshape(inputs[0], g.batch_size, *shapes.known(row))]
    return [_single(g, node.op, inputs[0], inputs, len(node.inputs[0].shape) + 1)]


def _single(g: Graph, op: ops.Op, x: str, inputs: Sequence[str], rank: int) -> str:
    match op:
        case ops.Constant():
            return _constant(g, op, x)
        case ops.MatMul():
            return g.add("MatMul", *inputs)
        case ops.Unary(function):
            return g.add(function.capitalize(), x)
        case ops.Compare(relation):
            return _compare(g, relation, inputs)
        case ops.Logic(connective):
            return g.add(connective.capitalize(), *inputs)
        case ops.Where():
            return g.add("Where", *inputs)
        case ops.RunningSum(axis):
            return g.add("CumSum", x, g.constant(axis + 1, "int64"))
        case ops.Dense():
            return _dense(g, op, x, rank)
        case ops.Activation():
            return activate(g, op, x, rank)
        case ops.PRelu(slope):
            return g.add("PRelu", x, g.vector(slope, "slope"))
        case ops.Affine():
            return _affine(g, op, x)
        case ops.LayerNorm():
            return _layer_norm(g, op, x, rank)
        case ops.Clip(low, high):
            return _clip(g, x, low.exact(), high.exact())
        case ops.Combine(kind):
            return g.add(_COMBINE[kind], *inputs)
        case ops.Reduce(reduction, axes, keep):
            return g.reduce(_REDUCE[reduction], x, [a + 1 for a in axes], keep)
        case ops.Concat(axis):
            return g.add("Concat", *inputs, axis=axis + 1)
        case ops.Slice(axis, start, stop, step):
            return g.slice(x, axis + 1, start, stop, step)
        case ops.Expand(shape):
            return g.add("Expand", x, g.integers(1, *shape))
        case ops.Take(axis, indices):
            return g.add("Gather", x, g.numbers(indices, "indices", "int64"), axis=axis + 1)
        case ops.Gather(axis):
            return g.add("GatherElements", *inputs, axis=axis + 1)
        case ops.Pad(pads, mode, fill):
            sizes = g.integers(*(size for side in (0, 1) for size in (0, *(pair[side] for pair in pads))))
            return (
                g.add("Pad", x, sizes, g.constant(fill))
                if mode == "constant"
                else g.add("Pad", x, sizes, mode=mode)
            )
        case ops.Upsample(factors):
            return windows.upsample(g, x, factors)
        case ops.ToInteger():
            return g.add("Cast", x, to=TensorProto.INT64)
        case ops.Reshape(shape):
            return g.add("Flatten", x) if shape == (-1,) else g.reshape(x, 0, *shape)
        case ops.Transpose(axes):
            return g.add("Transpose", x, perm=[0, *(axis + 1 for axis in axes)])
        case ops.ToFloat():
            return g.add("Cast", x, to=TensorProto.FLOAT)
        case ops.OneHot(sizes, start):
            columns = g.add(
                "Gather", g.reshape(x, 0, -1), g.integers(*np.repeat(range(len(sizes)), sizes)), axis=1
            )
            choices = g.integers(*(start + i for size in sizes for i in range(size)))
            return g.add("Cast", g.add("Equal", columns, choices), to=TensorProto.FLOAT)
        case ops.ArgMax():
            return _argmax(g, op, inputs, rank)
        case ops.Positive():
            return g.add("Cast", g.add("Greater", x, g.constant(0)), to=TensorProto.INT64)
        case ops.Embedding(table):
            return g.add("Gather", g.matrix(table, 0), x)
        case ops.Conv():
            return windows.conv(g, op, x)
        case ops.ConvTranspose():
            return windows.conv_transpose(g, op, x)
        case ops.Pool():
            return windows.pool(g, op, x)
        case ops.Input() | ops.Known() | ops.Fold() | ops.Unfold() | ops.Recurrent():
            raise TypeError(f"{type(op).__name__} is not emitted here")
    assert_never(op)


def _compare(g: Graph, relation: ops.Relation, inputs: Sequence[str]) -> str:
    """`a <= b` is not `not a > b`, which would be true of NaN."""
    if relation in _COMPARE:
        return g.add(_COMPARE[relation], *inputs)
    if relation == "not_equal":
        return g.add("Not", g.add("Equal", *inputs))
    strict = _COMPARE[relation.removesuffix("_equal")]
    return g.add("Or", g.add(strict, *inputs), g.add("Equal", *inputs))


def _constant(g: Graph, op: ops.Constant, like: str) -> str:
    row = op.row
    if not op.is_repeated:
        return g.numbers(row, "row", op.dtype)
    return g.repeat(g.numbers(row.reshape(1, *row.shape), "row", op.dtype), row.shape, like)


def _dense(g: Graph, op: ops.Dense, x: str, rank: int) -> str:
    weight = g.matrix(op.weight, op.matrices()["weight"])
    bias = [g.vector(op.bias, "bias")] if op.bias else []
    if rank == 2:
        return g.add("Gemm", x, weight, *bias, **({"transB": 1} if op.transposed else {}))
    product = g.add("MatMul", x, g.add("Transpose", weight, perm=[1, 0]) if op.transposed else weight)
    return g.add("Add", product, *bias) if bias else product


def _affine(g: Graph, op: ops.Affine, x: str) -> str:
    if op.mean:
        # One float32 constant loses the digits that matter when a mean is large beside its deviation.
        x = g.add("Sub", x, g.vector(op.mean, "mean"))
        remainder = op.mean.exact() - as_float32(op.mean)
        if np.abs(remainder * (op.scale.exact() if op.scale else 1)).max() > 2.0**-24:
            x = g.add("Sub", x, g.vector(tensor.Tensor.of(remainder), "mean_remainder"))
    x = g.add("Mul", x, g.vector(op.scale, "scale")) if op.scale else x
    return g.add("Add", x, g.vector(op.shift, "shift")) if op.shift else x


def _layer_norm(g: Graph, op: ops.LayerNorm, x: str, rank: int) -> str:
    scale, bias = g.vector(op.scale, "scale"), [g.vector(op.bias, "bias")] if op.bias else []
    if g.opset >= 17 and op.centred and not g.portable:  # Unity ignores its axis, and demands a bias
        return g.add("LayerNormalization", x, scale, *bias, axis=-op.scale.ndim, epsilon=op.epsilon)
    axes = range(rank - op.scale.ndim, rank)
    x = g.add("Sub", x, g.reduce("ReduceMean", x, axes, keep=True)) if op.centred else x
    variance = g.reduce("ReduceMean", g.add("Mul", x, x), axes, keep=True)
    x = g.add("Mul", g.add("Div", x, g.add("Sqrt", g.add("Add", variance, g.constant(op.epsilon)))), scale)
    return g.add("Add", x, *bias) if bias else x


def _clip(g: Graph, x: str, low: tensor.Array, high: tensor.Array) -> str:
    low, high = (np.clip(bound, LOWEST, -LOWEST) for bound in (low, high))
    if low.min() == low.max() and high.min() == high.max():
        return g.add("Clip", x, g.constant(low.min()), g.constant(high.min()))
    # onnxruntime refuses a Clip whose bounds are vectors.
    return g.add("Min", g.add("Max", x, g.constant(low)), g.constant(high))


def _argmax(g: Graph, op: ops.ArgMax, inputs: Sequence[str], rank: int) -> str:
    x = inputs[0]
    if len(inputs) > 1:
        x = g.add("Where", g.add("Greater", inputs[1], g.constant(0)), x, g.constant(LOWEST))
    if len(op.sections) == 1:
        return g.add("ArgMax", x, axis=rank - 1, keepdims=int(not op.is_scalar))
    parts = [
        g.slice(x, 1, end - size, end) for end, size in zip(accumulate(op.sections), op.sections, strict=True)
    ]
    return g.add("Concat", *(g.add("ArgMax", part, axis=1, keepdims=1) for part in parts), axis=1)
