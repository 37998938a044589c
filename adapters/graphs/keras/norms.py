"""Layers that normalise or rescale."""

from collections.abc import Callable

import numpy as np

from ...formats.containers.checkpoint import Data
from ...formats.weights.keras_config import RENORM_STATISTICS
from ...formats.weights.layers import join
from ...ir import Value, ops
from ...ir.formulas import arithmetic, layers, views
from . import formulas
from .call import Call, Table
from .formulas import axes_of


def _on_axes(x: Value, axes: list[int], norm: Callable[[Value], Value]) -> Value:
    """Apply a norm of the last axes to these axes."""
    order = [*(axis for axis in range(x.rank) if axis not in axes), *axes]
    return views.permute(norm(views.permute(x, order)), map(order.index, range(x.rank)))


def _gamma_and_beta(call: Call) -> tuple[Value | None, Value | None]:
    has_gamma, has_beta = (call.config.get(key, True) for key in ("scale", "center"))
    return call.stored("gamma") if has_gamma else None, call.stored("beta") if has_beta else None


def batch_normalization(
    call: Call, inputs: Value, epsilon: float, axis: Data = -1, mask: Data = None, renorm: bool = False
) -> Value:
    """The mask and `renorm` change only how the statistics are gathered."""
    axes = axes_of(inputs, axis)
    if len(axes) > 1:
        raise call.refusal("normalises several axes, which is not supported")
    if renorm:
        unused = (join(call.weights(), name) for name in RENORM_STATISTICS)
        call.net.leave_out("statistics that renorm uses only in training", *unused)
    weights = call.stored("moving_mean"), call.stored("moving_variance"), *_gamma_and_beta(call)
    if axes == [1] and inputs.rank > 2:
        return layers.batch_norm(inputs, *weights, epsilon, "first")
    return _on_axes(inputs, axes, lambda x: layers.batch_norm(x, *weights, epsilon, "last"))


def layer_normalization(
    call: Call, inputs: Value, epsilon: float, axis: Data = -1, rms_scaling: bool = False
) -> Value:
    if rms_scaling:
        raise call.refusal("sets rms_scaling, whose formula differs between Keras releases")
    axes, weights = axes_of(inputs, axis), _gamma_and_beta(call)
    return _on_axes(inputs, axes, lambda x: layers.layer_norm("layer", x, len(axes), *weights, epsilon))


def rms_normalization(call: Call, inputs: Value, epsilon: float, axis: Data = -1) -> Value:
    axes, scale = axes_of(inputs, axis), call.stored("scale")
    return _on_axes(inputs, axes, lambda x: layers.layer_norm("rms", x, len(axes), scale, None, epsilon))


def group_normalization(call: Call, inputs: Value, groups: int, epsilon: float, axis: int = -1) -> Value:
    if call.is_keras2 and call.given["inputs"].mask:
        raise call.refusal("is given a mask, which is not supported")
    if inputs.axis(axis) not in (1, inputs.rank - 1):
        raise call.refusal("groups an axis that is neither the first nor the last, which is not supported")
    count = int(inputs.size(axis)) if groups == -1 else groups
    channels: ops.Channels = "last" if inputs.axis(axis) == inputs.rank - 1 else "first"
    return layers.group_norm(inputs, count, *_gamma_and_beta(call), epsilon, channels)


def unit_normalization(call: Call, inputs: Value, axis: Data = -1) -> Value:
    least_square = 1e-12 if call.is_keras2 else 1e-24
    return formulas.unit_length(inputs, axes_of(inputs, axis), least_square)


def normalization(
    call: Call, inputs: Value, axis: Data = -1, mean: Data = None, variance: Data = None, invert: bool = False
) -> Value:
    """A `mean` and `variance` that the config states are among the weights too, so no spec repeats them."""
    return _on_axes(
        arithmetic.cast(inputs, call.dtype),
        [] if axis is None else axes_of(inputs, axis),
        lambda x: call.net.layer("standardize", x, weights=call.weights(), invert=bool(invert)),
    )


def rescaling(call: Call, inputs: Value, scale: Data, offset: Data = 0) -> Value:
    x = arithmetic.cast(inputs, call.dtype)
    x = x if np.array_equal(scale, 1) else x * call.tensor(scale, call.dtype)
    return x if np.array_equal(offset, 0) else x + call.tensor(offset, call.dtype)


LAYERS: Table = {
    "BatchNormalization": batch_normalization,
    "GroupNormalization": group_normalization,
    "LayerNormalization": layer_normalization,
    "Normalization": normalization,
    "RMSNormalization": rms_normalization,
    "Rescaling": rescaling,
    "UnitNormalization": unit_normalization,
}
