"""The operations that move numbers, as ONNX nodes."""

from collections.abc import Sequence

import numpy as np

from ..adapters import ir
from ..adapters.ir import ops, shapes, tensor
from .graph import Graph
from .inputs import SMALL_CONSTANT, Inputs, is_written_out

# What ScatterElements calls each, and from which opset on.
_REDUCTIONS = {"add": ("add", 16), "multiply": ("mul", 16), "maximum": ("max", 18), "minimum": ("min", 18)}


def reshape(g: Graph, x: str, old: Sequence[ir.Size], new: Sequence[ir.Size]) -> str:
    """0 keeps a size and -1 is worked out, so most reshapes need no shape to be computed."""
    old, new = [list(map(g.resolved, shape)) for shape in (old, new)]
    if len(new) == 2 and old[:1] == new[:1] and isinstance(new[0], ir.Dim):
        return g.add("Flatten", x)
    spelled = [0 if isinstance(n, ir.Dim) and old[axis:][:1] == [n] else n for axis, n in enumerate(new)]
    if open_sizes := [n for n in spelled if isinstance(n, ir.Dim)]:
        spelled[spelled.index(max(open_sizes, key=lambda size: len(size.text)))] = -1
    return g.reshape(x, *spelled)


def expand(g: Graph, op: ops.Expand, inputs: Inputs) -> str:
    x, rank = inputs.values[0], inputs.node.results[0].rank
    shape = [*[1] * (rank - len(op.shape)), *map(g.resolved, op.shape)]
    whole = list(map(g.resolved, inputs.node.results[0].shape))
    if (
        (row := x.constant) and shapes.is_known(whole) and shapes.count(whole) <= SMALL_CONSTANT
    ):  # a fixed batch
        known = shapes.known(whole)
        repeated = tensor.Tensor(known, row.dtype, lambda: np.broadcast_to(row.read(), known), row.origins)
        return g.numbers(repeated, "rows", x.dtype)
    if x.constant and is_written_out(x, g.portable):  # tract cannot add an axis
        name = g.numbers(x.constant.reshape(*[1] * (rank - x.rank), *x.constant.shape), "row", x.dtype)
    else:
        name = (
            inputs[0]
            if x.rank == rank
            else reshape(g, inputs[0], x.shape, [*[1] * (rank - x.rank), *x.shape])
        )
    return name if set(shape) <= {1} else g.add("Expand", name, g.integers(*shape))


def pad(g: Graph, op: ops.Pad, inputs: Inputs) -> str:
    pads = [*[(0, 0)] * (inputs.values[0].rank - len(op.pads)), *op.pads]
    if op.mode == "constant":
        return g.pad(inputs[0], pads, g.constant(op.fill, inputs.dtype(0)))
    return g.add(
        "Pad", inputs[0], g.integers(*(pair[side] for side in (0, 1) for pair in pads)), mode=op.mode
    )


def scatter(g: Graph, op: ops.Scatter, inputs: Inputs) -> str:
    settings = {}
    if op.combine:
        reduction, opset = _REDUCTIONS[op.combine]
        g.require_opset(opset, "combines numbers by their indices")
        settings["reduction"] = reduction
    return g.add("ScatterElements", *inputs.all(), axis=inputs.values[0].axis(op.axis), **settings)


def triangle(g: Graph, op: ops.Triangle, inputs: Inputs) -> str:
    if g.opset >= 14 and not g.portable and inputs.dtype(0) != "int32":
        return g.add("Trilu", inputs[0], g.scalar(op.diagonal), upper=int(op.kind == "triu"))
    rows, columns = inputs.values[0].shape[-2:]
    offsets = g.add("Sub", g.range(columns), g.reshape(g.range(rows), -1, 1))
    is_dropped = g.add("Less" if op.kind == "triu" else "Greater", offsets, g.scalar(op.diagonal))
    return g.add("Where", is_dropped, g.constant(0, inputs.dtype(0)), inputs[0])
