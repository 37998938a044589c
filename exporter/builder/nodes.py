"""Each primitive as ONNX nodes, in forms that both onnxruntime and onnx's evaluator get right."""

from itertools import accumulate
from typing import assert_never

import numpy as np

from ..adapters import ir
from ..adapters.ir import dtypes, ops
from . import arithmetic, arranging, sums, windows
from .functions import activate
from .graph import LOWEST, Graph
from .inputs import Inputs, is_written_out
from .loops import loop
from .recurrent import recur


class Emitter:
    """`names` has the name in the model of each value that has been written."""

    def __init__(self, g: Graph) -> None:
        self._g = g
        self.names: dict[ir.Value, str] = {}

    def name(self, value: ir.Value) -> str:
        if value.constant and is_written_out(value, self._g.portable):
            return self._g.numbers(value.constant, "constant", value.dtype)
        if value not in self.names:
            self.emit(value.node)
        return self.names[value]

    def emit(self, node: ir.Node) -> None:
        g, op, inputs = self._g, node.op, Inputs(self._g, node, self.name)
        if isinstance(op, ops.Loop):
            self.names |= zip(node.results, loop(g, op, node, self.names, self.name), strict=True)
            return
        names = recur(g, op, inputs) if isinstance(op, ops.Recurrent) else [_single(g, op, inputs)]
        # A result of the dtype of an input that was converted is converted back.
        dtype = node.results[0].dtype
        is_converted = not isinstance(op, ops.Compare) and any(
            x.dtype == dtype != inputs.dtype(place) for place, x in enumerate(node.inputs)
        )
        self.names |= zip(node.results, (g.cast(x, dtype) if is_converted else x for x in names), strict=True)


def _single(g: Graph, op: ops.Op, inputs: Inputs) -> str:
    if isinstance(op, ops.SizeOf | ops.Range):
        return g.scalar(op.size) if isinstance(op, ops.SizeOf) else g.range(op.size)
    x, result = inputs.values[0], inputs.node.results[0]
    match op:
        case ops.Activation():
            return activate(g, op, inputs[0], x.rank, inputs.dtype(0))
        case ops.Math(name) | ops.Signed(name) | ops.Logic(name):
            return g.add(name.capitalize(), *inputs.all())
        case ops.Not() | ops.Where() | ops.MatMul() | ops.PRelu():
            return g.add(type(op).__name__, *inputs.all())
        case ops.Combine(kind):
            return arithmetic.combine(g, kind, inputs)
        case ops.Divide():
            return g.add("Div", *inputs.all())
        case ops.Compare(relation):
            return arithmetic.compare(g, relation, *inputs.all())
        case ops.Cast(to):
            is_wrapped = x.is_float and dtypes.is_integer(to) and to not in ("int32", "int64")
            return g.cast(g.cast(inputs[0], "int64") if is_wrapped else inputs[0], to)
        case ops.Clip():
            return arithmetic.clip(g, inputs)
        case ops.Quantize() | ops.Dequantize():
            return arithmetic.quantization(g, op, inputs)
        case ops.Reduce():
            return arithmetic.reduce(g, op, inputs)
        case ops.RunningSum(axis=axis):
            return sums.running(g, x, inputs[0], x.axis(axis))
        case ops.ArgExtreme(extreme, keep, axis=axis):
            return g.add(f"Arg{extreme.capitalize()}", inputs[0], axis=x.axis(axis), keepdims=int(keep))
        case ops.TopK(k, largest, axis=axis):
            return g.add_many("TopK", 2, inputs[0], g.integers(k), axis=x.axis(axis), largest=int(largest))[1]
        case ops.Reshape():
            return arranging.reshape(g, inputs[0], x.shape, result.shape)
        case ops.Transpose(axes):
            return g.add("Transpose", inputs[0], perm=axes)
        case ops.Expand():
            return arranging.expand(g, op, inputs)
        case ops.Slice(start, stop, step, axis=axis):
            return g.slice(inputs[0], x.axis(axis), start, stop, step)
        case ops.Concat(axis=axis):
            return g.add("Concat", *inputs.all(), axis=x.axis(axis))
        case ops.Take(axis):
            return g.add("Gather", *inputs.all(), axis=x.axis(axis))
        case ops.Gather(axis=axis):
            return g.add("GatherElements", *inputs.all(), axis=x.axis(axis))
        case ops.Scatter():
            return arranging.scatter(g, op, inputs)
        case ops.Pad():
            return arranging.pad(g, op, inputs)
        case ops.Triangle():
            return arranging.triangle(g, op, inputs)
        case ops.Dense():
            return _dense(g, op, inputs)
        case ops.Embedding():
            return g.add("Gather", inputs[1], inputs[0])
        case ops.LayerNorm():
            return _layer_norm(g, op, inputs)
        case ops.Conv() | ops.ConvTranspose():
            return windows.conv(g, op, inputs)
        case ops.Pool():
            return windows.pool(g, op, inputs)
        case ops.Resize():
            return windows.resize(g, op, inputs)
        case ops.GridSample():
            return windows.grid_sample(g, op, inputs)
        case ops.OneHot(sizes, start):
            owners = g.integers(*np.repeat(range(len(sizes)), sizes))
            columns = g.add("Gather", g.reshape(inputs[0], 0, -1), owners, axis=1)
            choices = g.integers(*(start + i for size in sizes for i in range(size)))
            return g.cast(g.add("Equal", columns, choices), "float32")
        case ops.BestChoice():
            return _best_choice(g, op, inputs)
        case ops.Positive():
            return g.cast(g.add("Greater", inputs[0], g.constant(0, x.dtype)), "int64")
    if isinstance(op, ops.Input | ops.Constant | ops.Recurrent | ops.Loop | ops.Composite):
        raise TypeError(f"{type(op).__name__} is not emitted here")
    assert_never(op)


def _dense(g: Graph, op: ops.Dense, inputs: Inputs) -> str:
    x, weight, *bias = inputs.all()
    is_out_first = op.layout == "out_in"
    if inputs.values[0].rank == 2:
        return g.add("Gemm", x, weight, *bias, **({"transB": 1} if is_out_first else {}))
    product = g.add("MatMul", x, g.add("Transpose", weight, perm=[1, 0]) if is_out_first else weight)
    return g.add("Add", product, *bias) if bias else product


def _layer_norm(g: Graph, op: ops.LayerNorm, inputs: Inputs) -> str:
    x, scale, *bias = inputs.all()
    rank, count, dtype = inputs.values[0].rank, inputs.values[1].rank, inputs.dtype(0)
    # Unity ignores its axis and demands a bias, and its statistics are float32.
    if g.opset >= 17 and op.kind == "layer" and not g.portable and dtype == "float32":
        return g.add("LayerNormalization", x, scale, *bias, axis=-count, epsilon=op.epsilon)
    axes = range(rank - count, rank)
    x = g.add("Sub", x, g.reduce("ReduceMean", x, axes, keep=True)) if op.kind == "layer" else x
    variance = g.reduce("ReduceMean", g.add("Mul", x, x), axes, keep=True)
    x = g.add(
        "Mul", g.add("Div", x, g.add("Sqrt", g.add("Add", variance, g.constant(op.epsilon, dtype)))), scale
    )
    return g.add("Add", x, *bias) if bias else x


def _best_choice(g: Graph, op: ops.BestChoice, inputs: Inputs) -> str:
    x, *masks = inputs.all()
    for mask in masks:
        zero, lowest = (g.constant(number, inputs.dtype(0)) for number in (0, LOWEST))
        x = g.add("Where", g.add("Greater", mask, zero), x, lowest)
    if len(op.sections) == 1:
        return g.add("ArgMax", x, axis=1, keepdims=int(not op.is_scalar))
    parts = [
        g.slice(x, 1, end - size, end) for end, size in zip(accumulate(op.sections), op.sections, strict=True)
    ]
    return g.add("Concat", *(g.add("ArgMax", part, axis=1, keepdims=1) for part in parts), axis=1)
