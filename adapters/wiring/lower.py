"""One spec entry to IR nodes, with the source framework's layout and defaults."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, cast

import numpy as np

from .. import ir
from ..errors import RefusedError, ShapeError
from ..ir import activations, ops
from ..ir.shapes import show
from ..ir.tensor import Array, Tensor, derive
from ..weights import torch
from ..weights.layers import Layer, Weights
from . import spec

# Old and new value of each piece of recurrent state, with its kind.
Memory = list[tuple[ir.Value, ir.Value, str]]


def lower(entry: spec.Entry, inputs: Sequence[ir.Value], weights: Weights, memory: Memory) -> ir.Value:
    """The entry's result, before its activation. New state is appended to `memory`."""
    joins = isinstance(entry, spec.Add | spec.Store)
    if joins != (len(inputs) > 1) and not isinstance(entry, spec.Concat):
        raise ShapeError(
            f"it reads {'several layers' if joins else 'one layer'}, but `from` has {len(inputs)}"
        )
    if isinstance(entry, spec.Embedding):
        return ir.apply(ops.Embedding(_matrix(_layer(entry.weights, weights))), inputs[0])
    if isinstance(entry, spec.Constant):
        return ir.apply(ops.Constant(_repeated(weights.tensor(entry.weights), entry.size)), inputs[0])
    x, *others = (ir.apply(ops.ToFloat(), value) for value in inputs)
    match entry:
        case spec.Dense():
            layer = _layer(entry.weights, weights)
            out_first = entry.layout == "out_in" if entry.layout else weights.framework.out_first
            return ir.apply(ops.Dense(_matrix(layer), layer.tensors.get("bias"), out_first), x)
        case spec.Conv() | spec.MaxPool() | spec.GlobalMaxPool():
            return _spatial(entry, x, weights)
        case spec.BatchNorm():
            return _batch_norm(entry, x, weights)
        case spec.LayerNorm():
            return _layer_norm(entry, x, weights)
        case spec.Standardize():
            mean, variance = map(_layer(entry.weights, weights).tensor, ("mean", "variance"))
            scale = derive(variance.shape, lambda v: 1 / np.maximum(np.sqrt(v), 1e-7), variance)
            return ir.apply(ops.Affine(mean, scale), x)
        case spec.PRelu():
            slope = _layer(entry.weights, weights).tensor("weight")
            return ir.apply(ops.PRelu(_per_channel(slope, x, weights.framework.channels)), x)
        case spec.Lstm():
            return _recurrent(entry, x, weights, memory)
        case spec.Add():
            combine = ops.Combine(cast(Any, spec.op_name(entry)))
            return reduce(lambda a, b: ir.apply(combine, a, b), others, x)
        case spec.Concat():
            return ir.apply(ops.Concat(_axis(entry.axis, x)), x, *others)
        case spec.Scale():
            parts = (_numbers(part, weights) for part in (entry.mean, entry.factor, entry.shift))
            return ir.apply(ops.Affine(*parts), x)
        case spec.Clip():
            low, high = _numbers(entry.low, weights), _numbers(entry.high, weights)
            return ir.apply(ops.Clip(low or Tensor.of(-np.inf), high or Tensor.of(np.inf)), x)
        case spec.Flatten():
            return x if len(x.shape) == 1 else ir.apply(ops.Reshape((-1,)), x)
        case spec.Reshape():
            return ir.apply(ops.Reshape(tuple(entry.shape)), x)
        case spec.Transpose():
            return ir.apply(ops.Transpose(tuple(entry.axes)), x)
        case spec.Slice():
            return ir.apply(ops.Slice(_axis(entry.axis, x), entry.start, entry.stop), x)
        case spec.Mean():
            return ir.apply(ops.Reduce("mean", (_axis(entry.axis, x),), keep=True), x)
        case spec.Recall():
            return ir.apply(ops.Input(tuple(entry.shape)))
        case spec.Store():
            if not isinstance(x.op, ops.Input) or x.shape != others[0].shape:
                raise ShapeError("it needs a `recall` and a layer of the same shape")
            memory.append((x, others[0], "buffer"))
            return others[0]
        case spec.ArgMax():
            return ir.apply(ops.ArgMax((x.width,), is_scalar=True), x)
    return x


def refuse_unsupported(layer: Layer, source: str) -> None:
    if layer.kind == "unsupported":
        raise RefusedError(
            f"'{layer.path}' in {source} is {layer.problem}, which cannot be exported. "
            "Use the framework's own exporter, or --weights to choose a part without it."
        )


def _layer(where: str | dict[str, str] | None, weights: Weights) -> Layer:
    if isinstance(where, str):
        refuse_unsupported(layer := weights.layer(where), weights.name)
        return layer
    tensors = {role: weights.tensor(path) for role, path in (where or {}).items()}
    known = ("weight", "bias", "mean", "variance", "weight_ih", "weight_hh", "bias_ih", "bias_hh")
    if unknown := set(tensors) - set(known):
        raise ShapeError(f"'{min(unknown)}' is no role of a tensor; the roles are {', '.join(known)}")
    cell = torch.cell(tensors) if {"weight_ih", "weight_hh"} <= set(tensors) else None
    return Layer("weights", cell.kind if cell else "other", tensors, (cell,) if cell else ())


def _matrix(layer: Layer) -> Tensor:
    if (weight := layer.tensor("weight")).ndim != 2:
        raise ShapeError(f"its weight is {show(weight.shape)}, not a matrix")
    if not weight.is_float:
        raise RefusedError(
            f"'{layer.path}' holds {weight.dtype} weights. Save the model before quantising it."
        )
    return weight


def _axis(axis: int, x: ir.Value) -> int:
    if not -len(x.shape) <= axis < len(x.shape):
        raise ShapeError(f"{show(x.shape)} has no axis {axis}")
    return axis % len(x.shape)


def _numbers(numbers: spec.Numbers | None, weights: Weights) -> Tensor | None:
    if numbers is None:
        return None
    try:
        return Tensor.of(np.asarray(numbers, np.float64))
    except (ValueError, TypeError):
        if not isinstance(numbers, str):
            raise ShapeError("its list of numbers is ragged, or holds something else") from None
    tensor = weights.tensor(numbers)
    return tensor.reshape(*tensor.shape[1:]) if tensor.ndim > 1 and tensor.shape[0] == 1 else tensor


def _repeated(tensor: Tensor, size: int | None) -> Tensor:
    size = size or tensor.size
    if tensor.size not in (1, size):
        raise ShapeError(f"{tensor.size} stored numbers cannot be repeated to {size}")
    return derive((size,), lambda values: np.broadcast_to(values.ravel(), (size,)), tensor)


def _per_channel(tensor: Tensor, x: ir.Value, channels: spec.Channels) -> Tensor:
    """A vector of one number a channel, shaped to broadcast against x."""
    if channels == "last" or tensor.ndim != 1:
        return tensor
    return tensor.reshape(tensor.size, *[1] * (len(x.shape) - 1))


def _epsilon(entry: spec.Norm, weights: Weights) -> float:
    return weights.framework.epsilons[spec.op_name(entry)] if entry.epsilon is None else entry.epsilon


def _batch_norm(entry: spec.BatchNorm, x: ir.Value, weights: Weights) -> ir.Value:
    layer, epsilon = _layer(entry.weights, weights), _epsilon(entry, weights)
    mean, variance = layer.tensor("mean"), layer.tensor("variance")

    def scale(variance: Array, gain: Array) -> Array:
        return gain / np.sqrt(variance + epsilon)

    gain = layer.tensors.get("weight") or Tensor.of(1.0)
    parts = (mean, derive(variance.shape, scale, variance, gain), layer.tensors.get("bias"))
    channels = entry.channels or weights.framework.channels
    return ir.apply(ops.Affine(*(part and _per_channel(part, x, channels) for part in parts)), x)


def _layer_norm(entry: spec.LayerNorm, x: ir.Value, weights: Weights) -> ir.Value:
    tensors = _layer(entry.weights, weights).tensors
    scale, bias = tensors.get("weight"), tensors.get("bias")
    sizes = x.shape[-(entry.axes or (scale or bias or Tensor.of([1])).ndim) :]
    if scale is None:
        if None in sizes:
            raise ShapeError(f"the size of {show(x.shape)} is not known")
        scale = Tensor.of(np.ones(cast(tuple[int, ...], sizes)))
    if scale.ndim != len(sizes):
        raise ShapeError(f"its weights do not have {len(sizes)} axes")
    return ir.apply(
        ops.LayerNorm(scale, bias, _epsilon(entry, weights), not isinstance(entry, spec.RmsNorm)), x
    )


def _spatial(entry: spec.Conv | spec.MaxPool | spec.GlobalMaxPool, x: ir.Value, weights: Weights) -> ir.Value:
    rank, framework = len(x.shape) - 1, weights.framework
    if rank not in (1, 2):
        raise ShapeError(f"it takes channels with one or two spatial axes, but is given {show(x.shape)}")
    is_last = (entry.channels or framework.channels) == "last"
    if is_last:
        x = ir.apply(ops.Transpose((rank, *range(rank))), x)
    if isinstance(entry, spec.GlobalMaxPool):
        is_mean = isinstance(entry, spec.GlobalAveragePool)
        y = ir.apply(ops.Reduce("mean" if is_mean else "max", tuple(range(1, rank + 1)), entry.keep), x)
    elif isinstance(entry, spec.Conv):
        layer = _layer(entry.weights, weights)
        if (kernel := layer.tensor("weight")).ndim != rank + 2:
            raise ShapeError(
                f"its kernel {show(kernel.shape)} does not fit an input with {rank} spatial axes"
            )
        kernel = kernel if framework.out_first else kernel.transpose(rank + 1, rank, *range(rank))
        padding = framework.conv_padding if entry.padding is None else entry.padding
        window = _window(list(kernel.shape[2:]), entry.stride, entry.dilation, padding, x)
        y = ir.apply(ops.Conv(kernel, layer.tensors.get("bias"), window, entry.groups), x)
    else:
        pool = ops.Pool("max", _window(entry.size, entry.stride or entry.size, 1, entry.padding, x))
        if any(max(pads) >= size for pads, size in zip(pool.window.pads, pool.window.size, strict=True)):
            raise ShapeError("its padding is as large as its window")
        if isinstance(entry, spec.AveragePool):
            counts = framework.name != "keras" if entry.count_padding is None else entry.count_padding
            pool = replace(pool, kind="average", count_padding=counts)
        y = ir.apply(pool, x)
    return ir.apply(ops.Transpose((*range(1, rank + 1), 0)), y) if is_last and len(y.shape) > 1 else y


def _window(
    size: spec.Sizes, stride: spec.Sizes, dilation: spec.Sizes, padding: spec.Padding, x: ir.Value
) -> ops.Window:
    image = x.shape[1:]

    def each(setting: Any) -> tuple[Any, ...]:
        return tuple(setting) if isinstance(setting, list) else (setting,) * len(image)

    sizes, strides, dilations, pads = map(each, (size, stride, dilation, padding))
    if {len(part) for part in (sizes, strides, dilations, pads)} != {len(image)}:
        raise ShapeError(f"its size, stride, dilation and padding need {len(image)} numbers each, or one")
    pairs = []
    for n, k, step, spread, pad in zip(image, sizes, strides, dilations, pads, strict=True):
        if pad == "same":
            if n is None and step > 1:
                raise ShapeError(
                    "'same' padding with a stride depends on the image's size, which is not known"
                )
            total = max(spread * (k - 1) - ((n or 1) - 1) % step, 0)
            pairs.append((total // 2, total - total // 2))
        else:
            pairs.append(
                (0, 0) if pad == "valid" else (pad, pad) if isinstance(pad, int) else (pad[0], pad[1])
            )
    return ops.Window(sizes, strides, dilations, tuple(pairs))


def _recurrent(entry: spec.Lstm, x: ir.Value, weights: Weights, memory: Memory) -> ir.Value:
    layer = _layer(entry.weights, weights)
    if layer.kind != spec.op_name(entry):
        raise ShapeError(f"its weights are those of a layer of kind {layer.kind}")
    if len(x.shape) != (2 if entry.sequence else 1):
        raise ShapeError(
            f"it takes {'[time, n]' if entry.sequence else 'one step'} but is given {show(x.shape)}"
        )
    gate = activations.parse(entry.gate_activation or weights.framework.gate, "gate_activation")
    activation = activations.parse(entry.cell_activation, "cell_activation")
    for cell in layer.cells:
        every_step = entry.sequence == "all" or (entry.sequence == "last" and cell is not layer.cells[-1])
        if isinstance(entry, spec.Gru) and entry.reset_after is not None:
            cell = replace(cell, reset_after=entry.reset_after)
        kinds = cell.state_names if entry.stateful or not entry.sequence else ()
        old = [ir.apply(ops.Input((cell.units,))) for _ in kinds]
        x, *new = ir.apply_all(ops.Recurrent(cell, gate, activation, every_step), x, *old)
        memory += zip(old, new, kinds, strict=False)
    return x
