"""Turns composites into primitives, and computes each value once. Only such a graph is built or run."""

import math
from collections.abc import Hashable, Sequence

import numpy as np
from msgspec.structs import replace

from ...errors import RefusedError, listing
from .. import loops, ops, shapes, work
from ..formulas import arithmetic, indexing, layers, products, reductions, sampling, views
from ..formulas.arithmetic import cast, compare, where
from ..graph import Node, Value, apply, literal, whole_order
from ..network import AnyGraph, rewrite
from ..rebuilding import reapplied, rebuild
from . import images

_FLOAT32_ROUNDING = 2.0**-24


def lower(graph: AnyGraph) -> AnyGraph:
    graph = rewrite(graph, {}, _Lowering().rule)
    outputs = [port.value for port in graph.all_outputs]
    work.check(whole_order(outputs), outputs)
    return graph


def lowered(values: Sequence[Value]) -> list[Value]:
    new = rebuild(values, {}, _Lowering().rule)
    outputs = [new[value] for value in values]
    work.check(whole_order(outputs), outputs)
    return outputs


class _Lowering:
    def __init__(self) -> None:
        self._made: dict[Hashable, Sequence[Value]] = {}

    def rule(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        if isinstance(node.op, ops.Input):
            return node.results
        key = (node.op, getattr(node.op, "decision", None), *map(_identity, inputs))
        if key not in self._made:
            self._made[key] = self._primitives(node, inputs)
        return self._made[key]

    def _primitives(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        if isinstance(node.op, ops.Loop):
            own, results = loops.opened(node.op, inputs)
            new = rebuild(results, {x: x for x in inputs}, self.rule)
            starts, sequences, _ = node.op.parts(inputs)
            return loops.closed(node.op.kind, starts, sequences, loops.Body(own, [new[y] for y in results]))
        if node.op.is_composite(*(x.shape for x in inputs)):
            expanded = _expand(node.op, *inputs)
            return [rebuild([expanded], {x: x for x in inputs}, self.rule)[expanded]]
        match node.op, inputs:
            case ops.Activation(), [x] if isinstance(x.op, ops.Transpose) and not node.op.reads_last_axis:
                # Layers with their channels last are wrapped in transposes, and so neighbours' cancel.
                return [apply(x.op, apply(node.op, x.node.inputs[0]))]
            case ops.Dense() | ops.Conv() | ops.ConvTranspose(), [x, weight, *bias] if isinstance(
                weight.op, ops.Dequantize
            ):
                return [_quantised_layer(node.op, x, weight, *bias)]
            case ops.ArgExtreme("max", keep, axis=1 | -1), [x] if x.rank == 2 and x.is_float:
                if isinstance(x.shape[1], int):  # the checks know when such a choice is a tie
                    return [apply(ops.BestChoice((x.shape[1],), is_scalar=not keep), x)]
        return reapplied(node, inputs)


def _quantised_layer(op: ops.Op, x: Value, weight: Value, bias: Value | None = None) -> Value:
    """onnxruntime would round a bias of the layer's own to integers, and so too the input of a MatMul."""
    if isinstance(op, ops.Dense):
        y = views.regroup(apply(op, views.reshape(x, [-1, x.size(-1)]), weight), 0, 1, x.shape[:-1])
        return y + bias if bias else y
    y = apply(op, x, weight)
    return y + layers.per_channel(bias, y, "first") if bias else y


def _identity(x: Value) -> Hashable:
    """Equal numbers from the model's code are one value."""
    if x.constant and x.constant.size == 1 and not x.constant.origins:
        return (x.dtype, x.shape, x.constant.read().tobytes())
    return x


def _expand(op: ops.Op, x: Value, *others: Value) -> Value:
    match op:
        case ops.Flatten():
            return views.reshape(x, op.shape_of(x.shape))
        case ops.Softmax(log, axis=axis):
            return views.move_axis(reductions.softmax(views.move_axis(x, axis, -1), -1, log), -1, axis)
        case ops.PRelu():
            return apply(ops.PRelu(), x, layers.per_channel(others[0], x, "first"))
        case ops.Pad():
            return _pad(op, x)
        case ops.Scale():
            return _scale(x, *others)
        case ops.Standardize(invert):
            mean, deviation = others[0], arithmetic.maximum(arithmetic.sqrt(others[1]), 1e-7)
            return x * deviation + mean if invert else _scale(x, mean, 1 / deviation)
        case ops.LayerNorm():
            return _layer_norm(op, x, others)
        case ops.BatchNorm():
            return _batch_norm(op, x, *(layers.per_channel(part, x, op.channels) for part in others))
        case ops.GroupNorm():
            return _group_norm(op, x, others)
        case ops.Resume():
            return _resume(x, *others)
        case ops.GridSample():
            return sampling.grid_sample(op, x, *others)
        case ops.Attention():
            return _attention(op, x, *others)
        case (
            ops.Conv()
            | ops.ConvTranspose()
            | ops.Pool()
            | ops.GlobalPool()
            | ops.AdaptivePool()
            | ops.Resize()
        ):
            return images.expand(op, x, *others)
    raise TypeError(f"{type(op).__name__} has no expansion")


def _is_number(x: Value | None, number: float) -> bool:
    """Whether it is absent, or only stands for a weight that is."""
    return x is None or bool(
        x.constant and not x.shape and not x.constant.origins and x.constant.read() == number
    )


def _scale(
    x: Value, mean: Value | None = None, factor: Value | None = None, shift: Value | None = None
) -> Value:
    if mean and not _is_number(mean, 0):
        x = _centred(x, mean, factor)
    x = x * factor if factor and not _is_number(factor, 1) else x
    return x + shift if shift and not _is_number(shift, 0) else x


def _centred(x: Value, mean: Value, factor: Value | None) -> Value:
    """One float32 constant loses the digits that matter when a mean is large beside its deviation."""
    if not (mean.constant and mean.constant.dtype == "float64" and x.dtype == "float32"):
        return x - mean
    exact = mean.constant.exact()
    with np.errstate(all="ignore"):
        remainder = exact - exact.astype(np.float32)
        effect = np.abs(remainder * (factor.constant.exact() if factor and factor.constant else 1))
    if not effect.max(initial=0) > _FLOAT32_ROUNDING:
        return x - mean
    return x - apply(ops.Combine("add"), mean, 0.0) - literal(remainder)  # the sum is rounded to float32


def _pad(op: ops.Pad, x: Value) -> Value:
    """Cropping comes first for the modes that copy entries, as in torch."""
    pads = dict(enumerate(op.pads, x.rank - len(op.pads)))
    crops = {axis: [n if isinstance(n, int) and n < 0 else 0 for n in pair] for axis, pair in pads.items()}
    if any(map(any, crops.values())):
        added = {axis: [n - crop for n, crop in zip(pads[axis], crops[axis], strict=True)] for axis in pads}
        is_first = op.mode == "wrap"
        x = x if is_first else views.pad(x, added, op.mode, op.fill)
        for axis, (before, after) in crops.items():
            x = views.cut(x, axis, -before, after or None)
        return views.pad(x, added, op.mode, op.fill) if is_first else x
    for axis, (first, last) in pads.items():
        if first or last:
            size = x.shape[axis]
            period = size if op.mode == "wrap" else 2 * size
            places = arithmetic.combine("remainder", views.arange(size + first + last) - first, period)
            x = indexing.take(x, axis, where(compare("less", places, size), places, period - 1 - places))
    return x


def _layer_norm(op: ops.LayerNorm, x: Value, weights: Sequence[Value]) -> Value:
    rank = op.rank(x.shape, *(part.shape for part in weights))
    if shapes.is_known(x.shape[-rank:]):
        full = [views.expand(part, x.shape[-rank:]) for part in weights or [cast(1, x.dtype)]]
        return apply(op, x, *full)
    axes = range(-rank, 0)
    if op.kind == "layer":
        y = layers.standardized(x, axes, op.epsilon)
    else:
        y = x / arithmetic.sqrt(reductions.reduce("mean", x * x, axes, keep=True) + op.epsilon)
    return _scale(y, None, *weights)


def _batch_norm(
    op: ops.BatchNorm,
    x: Value,
    mean: Value,
    variance: Value,
    weight: Value | None = None,
    bias: Value | None = None,
) -> Value:
    factor = cast(weight or 1.0, "float64") / arithmetic.sqrt(cast(variance, "float64") + op.epsilon)
    if not op.fused:
        return _scale(x, mean, cast(factor, x.dtype), bias)
    shift = cast(bias or 0.0, "float64") - cast(mean, "float64") * factor
    return x * cast(factor, x.dtype) + cast(shift, x.dtype)


def _group_norm(op: ops.GroupNorm, x: Value, weights: Sequence[Value]) -> Value:
    if op.channels == "last":
        y = apply(replace(op, channels="first"), views.move_axis(x, -1, 1), *weights)
        return views.move_axis(y, 1, -1)
    grouped = views.regroup(x, 1, x.rank, [op.groups, -1])
    y = views.reshape(layers.standardized(grouped, [2], op.epsilon), x.shape)
    return _scale(y, None, *(layers.per_channel(part, x, "first") for part in weights))


def _attention(op: ops.Attention, q: Value, k: Value, v: Value, mask: Value | None = None) -> Value:
    scores = apply(ops.MatMul(), q, views.swap_axes(k, -1, -2))
    if op.scale is None:
        width = q.shape[-1]
        scores = scores * (1 / math.sqrt(width) if isinstance(width, int) else arithmetic.rsqrt(width))
    elif op.scale != 1:
        scores = scores * op.scale
    added = None
    if mask:
        added = where(mask, cast(0, q.dtype), -math.inf) if mask.dtype == "bool" else cast(mask, q.dtype)
    if op.causal:
        future = apply(ops.Triangle("triu", 1), views.full(scores.shape[-2:], -math.inf, q.dtype))
        added = added + future if added else future
    can_look = None
    if mask and added:
        can_look = compare("greater", reductions.reduce("max", added, [-1], keep=True), -math.inf)
        if can_look.constant and can_look.constant.read().all():
            can_look = None
        else:
            added = where(can_look, added, 0)
    y = products.matmul(reductions.softmax(scores + added if added else scores, -1), v)
    return y * cast(can_look, y.dtype) if can_look else y


def _resume(state: Value, start: Value, is_running: Value) -> Value:
    """The consumer feeds zeros. Adding the start to those would lose small numbers beside a large start."""
    (rows,) = lowered([views.reshape(start, [-1, *state.row])])
    if rows.constant is None:
        raise RefusedError("the start of a piece of state depends on an input. Give it stored numbers.")
    numbers = rows.constant.read()
    if (numbers != numbers[0]).any():
        raise RefusedError(
            f"the state {listing(rows.constant.origins or ['of the model'])} was saved with other numbers "
            "for each row of a batch, but a graph starts every row alike. Reset the model, and save it again."
        )
    if not numbers.any():
        return state
    is_running = views.reshape(cast(is_running, "bool"), [state.shape[0], *[1] * len(state.row)])
    return where(is_running, state, cast(views.cut(rows, 0, 0, 1), state.dtype))
