"""Equal forms for what Unity's Sentis lacks, or imports and then computes in another way.

They hold for Sentis 2.1 to 2.4, on the CPU and in compute shaders.
"""

import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from ..adapters import ir
from ..adapters.ir import loops, ops, rebuilding
from ..adapters.ir.formulas import arithmetic, indexing, reductions, sampling, views
from ..adapters.ir.passes import lowering
from . import fitting

_MOST_AXES = 8
_MOST_UNROLLED = 128


def importable(network: ir.Network) -> ir.Network:
    network = ir.rewrite(lowering.lower(network), {}, _rule)
    for node in network.nodes():
        if ir.is_step(node) and (what := _obstacle(node)):
            raise fitting.misfit("unity", f"it has {what}, which Unity cannot compute")
    return network


def _obstacle(node: ir.Node) -> str | None:
    match node.op, node.inputs:
        case ops.Combine(kind), _ if kind.startswith("bitwise"):
            return f"a `{kind}` of integers"
        case ops.MatMul() | ops.Dense() | ops.TopK(), [x, *_] if not x.is_float:
            return f"a `{node.op.name}` of integers"
        case ops.Conv() | ops.ConvTranspose() | ops.Resize(), [x, *_] if x.rank > 5:
            return f"a `{node.op.name}` over {x.rank - 2} axes"
    rank = max(x.rank for x in node.results)
    return f"a tensor of {rank} axes" if rank > _MOST_AXES else None


def _rule(node: ir.Node, inputs: Sequence[ir.Value]) -> Sequence[ir.Value]:
    inputs = list(map(_as_plain_weight, inputs))
    if isinstance(node.op, ops.Loop):
        return _unrolled(node.op, inputs) or rebuilding.reapplied(node, inputs)
    if inputs and (equal := _equal_form(node.op, *inputs)):
        return [equal]
    return rebuilding.reapplied(node, inputs)


def _as_plain_weight(x: ir.Value) -> ir.Value:
    """The builder would keep a quantised weight behind its DequantizeLinear."""
    return ir.constant(x.constant, x.dtype) if x.constant and isinstance(x.op, ops.Dequantize) else x


def _equal_form(op: ops.Op, x: ir.Value, *others: ir.Value) -> ir.Value | None:
    match op:
        case ops.ConvTranspose() if op.groups > 1 or max(ops.each_axis(op.dilation, x.rank - 2)) > 1:
            return _as_conv(op, x, *others)
        case ops.Pool() if max(ops.each_axis(op.dilation, x.rank - 2)) > 1:
            return _dilated_max_pool(op, x)
        case ops.Pool() if x.rank > 4:  # the shaders have only one or two axes
            return _pool_by_axis(op, x)
        case ops.Resize(mode="cubic"):  # it would be nearest on the CPU, and linear in a shader
            return _resize_by_matrices(op, x)
        case ops.GridSample():  # newer than the opsets that Unity vouches for
            return sampling.grid_sample(op, x, *others)
        case ops.Scatter(combine) if combine:  # the shaders have no reduction
            return _combining_scatter(combine, x.axis(op.axis), x, *others)
        case ops.Cast("bool"):  # a truth value is an int32 there, so 0.5 would be false, and 2 stay 2
            return arithmetic.compare("not_equal", x, 0)
        case ops.Activation("relu") if not x.is_float:
            return arithmetic.maximum(x, 0)
        case ops.Quantize():
            scale, zero_point = others
            held = np.iinfo(zero_point.dtype)
            steps = arithmetic.function("round", x * (1 / scale)) + arithmetic.cast(zero_point, x.dtype)
            return arithmetic.cast(arithmetic.clip(steps, held.min, held.max), zero_point.dtype)
        case ops.Dequantize():
            scale, zero_point = others
            return (arithmetic.cast(x, "float32") - arithmetic.cast(zero_point, "float32")) * scale
    return None


def _as_conv(op: ops.ConvTranspose, x: ir.Value, weight: ir.Value, *bias: ir.Value) -> ir.Value:
    """A convolution with the mirrored kernel, over the image with zeros between its entries."""
    window = op.window(x.shape[2:], weight.shape)
    axes = zip(window.strides, window.spans, window.pads, op.extra(window), strict=True)
    for axis, (stride, span, (before, after), extra) in enumerate(axes, 2):
        spread = views.pad(views.unsqueeze(x, axis + 1), {axis + 1: (0, stride - 1)})
        x = views.regroup(spread, axis, axis + 2, [x.shape[axis] * stride])
        x = views.pad(x, {axis: (span - 1 - before, span - stride - after + extra)})
        weight = views.reverse(weight, axis)
    by_group = views.swap_axes(views.regroup(weight, 0, 1, [op.groups, -1]), 1, 2)
    kernel = views.regroup(by_group, 0, 2, [-1])
    return ir.apply(ops.Conv(dilation=window.dilations, groups=op.groups), x, kernel, *bias)


def _dilated_max_pool(op: ops.Pool, x: ir.Value) -> ir.Value:
    window = op.window(x.shape[2:])
    x = views.pad(x, dict(enumerate(window.pads, 2)), fill=-math.inf)
    for axis, slide in enumerate(zip(window.size, window.strides, window.dilations, strict=True), 2):
        x = reductions.reduce("max", indexing.windows(x, axis, *slide), [axis + 1])
    return x


def _pool_by_axis(op: ops.Pool, x: ir.Value) -> ir.Value:
    """Each axis in turn is the height of an image, with those before it as channels."""
    window = op.window(x.shape[2:])
    axes = zip(window.size, window.strides, window.fixed_pads, strict=True)
    for axis, (size, stride, (before, after)) in enumerate(axes, 2):
        image = views.regroup(views.regroup(x, axis + 1, x.rank, [-1]), 1, axis, [-1])
        pooled = ir.apply(ops.Pool(op.kind, (size, 1), (stride, 1), ((before, after), (0, 0))), image)
        x = views.reshape(pooled, [*x.shape[:axis], pooled.shape[2], *x.shape[axis + 1 :]])
    return x


def _resize_by_matrices(op: ops.Resize, x: ir.Value) -> ir.Value:
    """Resizing is linear, so an axis's matrix is the resized identity."""
    count = x.rank - 2
    axes = zip(ops.each_axis(op.size, count), ops.each_axis(op.factor, count), strict=True)
    for axis, (size, factor) in enumerate(axes, 2):
        identity = ir.literal(np.eye(int(x.shape[axis]))[None], x.dtype)
        matrix = views.select(ir.apply(replace(op, size=size, factor=factor), identity), 0, 0)
        x = views.move_axis(ir.apply(ops.MatMul(), views.move_axis(x, axis, -1), matrix), -1, axis)
    return x


def _combining_scatter(
    combine: ops.Accumulation, axis: int, x: ir.Value, indices: ir.Value, updates: ir.Value
) -> ir.Value:
    """Each update is spread over the whole axis, with a number that changes nothing at the other places."""
    size, spread = x.shape[axis], views.unsqueeze(x, axis)
    places = views.unsqueeze(arithmetic.combine("remainder", indices, size), axis + 1)
    is_hit = arithmetic.compare("equal", places, views.positions(spread, axis + 1))
    forms: dict[ops.Accumulation, tuple[ops.Reduction, ir.Operand]] = {
        "add": ("sum", 0),
        "multiply": ("product", 1),
        "maximum": ("max", spread),
        "minimum": ("min", spread),
    }
    reduction, neutral = forms[combine]
    each = arithmetic.where(is_hit, views.unsqueeze(updates, axis + 1), neutral)
    return arithmetic.combine(combine, x, reductions.reduce(reduction, each, [axis]))


def _unrolled(op: ops.Loop, inputs: Sequence[ir.Value]) -> list[ir.Value] | None:
    """A scan of a known, modest length, as one copy of its body after another."""
    carries, sequences, outer = op.parts(inputs)
    length = sequences[0].shape[0] if sequences else None
    if not isinstance(length, int) or not 0 < length <= _MOST_UNROLLED:
        return None
    body, history = loops.opened(op, inputs), []
    for time in range(length):
        given = [*carries, *(views.select(sequence, 0, time) for sequence in sequences)]
        swaps = {x: x for x in outer} | dict(zip(body.own, given, strict=True))
        new = rebuilding.rebuild(body.results, swaps, _rule)
        carries = [new[y] for y in body.results[: op.carried]]
        history.append([new[y] for y in body.results[op.carried :]])
    return [*carries, *(views.stack(entries, 0) for entries in zip(*history, strict=True))]
