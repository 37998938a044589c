"""Layers that both API stacks build alike: activations, convolutions and distributional Q values."""

from collections.abc import Sequence

import numpy as np

from ... import ir
from ...errors import RefusedError
from ...formats.containers.checkpoint import Data, Global, dig, stated
from ...formats.weights.layers import Layer
from ...ir.formulas import reductions, views
from .. import parts, pickled_activations
from ..parts import PolicyBuilder
from ..pickled_activations import Nonlinearity

_DEFAULT_ACTIVATIONS = {
    "fcnet_activation": "tanh",
    "post_fcnet_activation": "relu",
    "head_fcnet_activation": "relu",
    "conv_activation": "relu",
}
# The filters that RLlib chooses for a square image when none are set: channels, kernel and stride.
_DEFAULT_FILTERS = {
    96: ((16, 8, 4), (32, 4, 2), (256, 11, 2)),
    84: ((16, 8, 4), (32, 4, 2), (256, 11, 1)),
    64: ((16, 4, 2), (32, 4, 2), (64, 4, 2), (128, 4, 2)),
    42: ((16, 4, 2), (32, 4, 2), (256, 11, 1)),
    10: ((16, 5, 2), (32, 5, 2)),
}


def is_tensorflow(net: PolicyBuilder) -> bool:
    return not net.weights.framework.out_first


def activation(net: PolicyBuilder, model: Data, key: str) -> Nonlinearity:
    """The activation that a model's config names or holds. None means that there is none."""
    stored = stated(model, key, default=_DEFAULT_ACTIVATIONS[key])
    if stored == "PReLU":
        stored = Global("torch.nn", stored)
    if stored is None or isinstance(stored, str):
        return Nonlinearity(parts.recorded(stored, key, "keras2" if is_tensorflow(net) else "torch"))
    return pickled_activations.read(stored, key)


def convolve(
    net: PolicyBuilder, x: ir.Value, layers: Sequence[Layer], model: Data, pad_last: bool
) -> ir.Value:
    """A channel-last image through `conv_filters`. A filter pads unless its fourth item says otherwise."""
    claims = activation(net, model, "conv_activation").claims
    for layer, (_, _, stride, *padding) in zip(layers, _filters(net, x, layers, model), strict=True):
        is_padded = padding in ([], ["same"]) and (pad_last or layer is not layers[-1])
        strides = _pair(stride)
        if is_padded and not is_tensorflow(net):
            x = _cropped(x, _kernel(net, layer), strides)
        mode = "same" if is_padded else "valid"
        x = net.layer("conv", x, weights=layer.path, stride=strides, padding=mode, channels="last")
        x = net.activate(x, claims)
    return x


def _kernel(net: PolicyBuilder, layer: Layer) -> list[int]:
    shape = layer.tensor("weight").shape
    return list(shape[:2] if is_tensorflow(net) else shape[2:])


def _pair(size: Data) -> list[int]:
    return [int(n) for n in size] if isinstance(size, list | tuple) else [int(size)] * 2


def _filters(net: PolicyBuilder, x: ir.Value, layers: Sequence[Layer], model: Data) -> Data:
    """The filters' settings, checked against the weights, since only they tell the strides."""
    side = int(x.shape[2])
    filters = dig(model, "conv_filters") or _DEFAULT_FILTERS.get(side, ())
    kernels = [_kernel(net, layer) for layer in layers]
    if kernels != [_pair(settings[1]) for settings in filters]:
        raise RefusedError(
            f"{net.weights.name} has convolutions of {kernels}, which are neither its conv_filters nor "
            "RLlib's known defaults, so their strides are not known. Describe the network with --spec."
        )
    return filters


def _cropped(x: ir.Value, kernel: Sequence[int], strides: Sequence[int]) -> ir.Value:
    """Where a stride is longer than its kernel, RLlib's torch padding is negative and cuts the image."""
    for axis, (size, stride) in enumerate(zip(kernel, strides, strict=True), start=1):
        if (padding := size - 1 - (x.shape[axis] - 1) % stride) < 0:
            x = views.cut(x, axis, -(padding // 2))
    return x


def atoms_of(net: PolicyBuilder, config: Data) -> int:
    """How many atoms a DQN's distribution has; 1 if it has none."""
    if dig(config, "noisy"):
        raise parts.unknown("DQN setting", "noisy (its layers sample even in evaluation)", net.weights.name)
    return int(dig(config, "num_atoms", default=1))


def by_action(q: ir.Value, atoms: int) -> ir.Value:
    """A head's scores as [batch, actions, atoms]."""
    return views.regroup(q, 1, 2, [-1, atoms])


def centred(scores: ir.Value) -> ir.Value:
    """The scores of each atom, less their mean over the actions."""
    return scores - reductions.reduce("mean", scores, [1], keep=True)


def expected_value(scores: ir.Value, config: Data) -> ir.Value:
    """Each action's Q value, from the scores of its atoms, which lie from v_min to v_max."""
    support = ir.literal(np.linspace(dig(config, "v_min"), dig(config, "v_max"), scores.width))
    return reductions.reduce("sum", reductions.softmax(scores, -1) * support, [-1])
