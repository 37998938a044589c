"""Layers that normalise or rescale."""

import numpy as np

from ...formats.containers.checkpoint import Data
from ...formats.weights.keras_config import RENORM_STATISTICS
from ...formats.weights.layers import join
from ...spec import spec
from ..flow import arithmetic, views
from ..flow.flow import Flow
from . import formulas
from .call import Call, Table


def _on_axes(call: Call, entry: spec.Entry, x: Flow, dims: list[int]) -> Flow:
    """Apply an entry that acts on the last axes to these axes."""
    x, _ = arithmetic.along(call.g, x, dims, "a normalisation")
    moved, back = formulas.moved_last(call.g, x, dims)
    return views.permute(call.g, call.g.add(entry, moved), back)


def batch_normalization(
    call: Call, inputs: Flow, epsilon: float, axis: Data = -1, mask: Data = None, renorm: bool = False
) -> Flow:
    """The mask and `renorm` change only how the statistics are gathered."""
    dims, weights = formulas.dims_of(inputs, axis), call.weights()
    if len(dims) > 1:
        raise call.refusal("normalises several axes, which is not supported")
    if renorm:
        unused = (join(weights, name) for name in RENORM_STATISTICS)
        call.g.net.leave_out("statistics that renorm uses only in training", *unused)
    if dims == [1] and inputs.rank > 2:
        return call.each_row(spec.BatchNorm(weights=weights, epsilon=epsilon, channels="first"), inputs)
    return _on_axes(call, spec.BatchNorm(weights=weights, epsilon=epsilon), inputs, dims)


def layer_normalization(
    call: Call,
    inputs: Flow,
    epsilon: float,
    axis: Data = -1,
    center: bool = True,
    scale: bool = True,
    rms_scaling: bool = False,
) -> Flow:
    if rms_scaling:
        raise call.refusal("sets rms_scaling, whose formula differs between Keras releases")
    kind = spec.RmsNorm if call.kind == "RMSNormalization" else spec.LayerNorm
    dims = formulas.dims_of(inputs, axis)
    entry = kind(weights=call.weights() if center or scale else None, epsilon=epsilon, axes=len(dims))
    return _on_axes(call, entry, inputs, dims)


def group_normalization(
    call: Call,
    inputs: Flow,
    groups: int,
    epsilon: float,
    axis: int = -1,
    center: bool = True,
    scale: bool = True,
) -> Flow:
    if call.is_keras2 and inputs in call.masks:
        raise call.refusal("is given a mask, which is not supported")
    if inputs.dim(axis) not in (1, inputs.rank - 1):
        raise call.refusal("groups an axis that is neither the first nor the last, which is not supported")
    entry = spec.GroupNorm(
        weights=call.weights() if center or scale else None,
        epsilon=epsilon,
        groups=inputs.size(axis) if groups == -1 else groups,
        channels=None if inputs.dim(axis) == inputs.rank - 1 else "first",
    )
    return call.each_row(entry, inputs)


def unit_normalization(call: Call, inputs: Flow, axis: Data = -1) -> Flow:
    least_square = 1e-12 if call.is_keras2 else 1e-24
    return formulas.unit_length(call.g, inputs, formulas.dims_of(inputs, axis), least_square)


def normalization(
    call: Call, inputs: Flow, axis: Data = -1, mean: Data = None, variance: Data = None, invert: bool = False
) -> Flow:
    """A `mean` and `variance` that the config states are among the weights too, so no spec repeats them."""
    entry = spec.Standardize(weights=call.weights(), invert=bool(invert))
    return _on_axes(call, entry, inputs, [] if axis is None else formulas.dims_of(inputs, axis))


def rescaling(call: Call, inputs: Flow, scale: Data, offset: Data = 0) -> Flow:
    entry = spec.Scale(factor=np.asarray(scale).tolist(), shift=np.asarray(offset).tolist() or None)
    return call.g.add(entry, inputs)


LAYERS: Table = {
    "BatchNormalization": batch_normalization,
    "GroupNormalization": group_normalization,
    "LayerNormalization": layer_normalization,
    "Normalization": normalization,
    "RMSNormalization": layer_normalization,
    "Rescaling": rescaling,
    "UnitNormalization": unit_normalization,
}
