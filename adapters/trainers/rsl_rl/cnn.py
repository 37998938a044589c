"""rsl_rl's CNN encoders, one for each observation group that is an image, and mjlab's spatial softmax."""

import math

from ... import ir
from ...errors import RefusedError
from ...formats.containers.checkpoint import Data
from ...formats.weights.layers import Layer
from ...ir import shapes
from ...ir.formulas import reductions, views
from ...wiring.assemble import Wiring
from .. import parts
from ..parts import PolicyBuilder, sizes
from ..parts.section import Section
from . import mlp
from .towers import Tower

_AXES = "CHANNELS,HEIGHT,WIDTH"
_PADDINGS: dict[str, views.PadMode] = {
    "zeros": "constant",
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
}
_GLOBAL_POOLS = {"max": "global_max_pool", "avg": "global_average_pool"}


def observe(net: PolicyBuilder, tower: Tower, group: str) -> ir.Value:
    """An image, named after its group. Its size is not saved, and only global pooling can leave it open."""
    if shape := sizes.given_shape(net, group, 3):
        return sizes.observe_shape(net, group, shape)
    layers = net.weights.under(f"{tower.cnns}/{group}")
    is_pooled = _settings(net, tower, group).get("global_pool") in _GLOBAL_POOLS
    if not is_pooled or _has_grid(net, tower, group) or any(layer.kind == "layer_norm" for layer in layers):
        raise sizes.no_shape(net, group, _AXES)
    row = ir.Row((layers[0].tensor("weight").shape[1], None, None))
    return sizes.observe_shape(net, group, row.named(group))


def vector_width(net: PolicyBuilder, tower: Tower, images: dict[str, ir.Value]) -> int:
    """The width of the 1-D groups: what the MLP reads besides the images' features."""
    if net.request.spec and net.request.spec.inputs:
        declared = sizes.given_shape(net, "obs", 1)
        return declared[0] if declared and isinstance(declared[0], int) else 0
    trial = Wiring(net.weights, lambda decision: decision.claims[0].value)
    features = sum(_encode(trial, trial.input(group, x), tower, group).width for group, x in images.items())
    width = mlp.input_width(net, tower) - features
    if width < 0 or (width > 0 and tower.vector_groups == []):
        raise RefusedError(
            f"the images give {features} features, but the MLP in {net.weights.name} reads "
            f"{features + width}. Check the size of each image, and that the config is this run's."
        )
    return width


def join(net: PolicyBuilder, tower: Tower, vector: str) -> ir.Value:
    """The input named `vector`, if there is one, then the features of each image."""
    joined = [net.inputs[vector]] if vector in net.inputs and vector not in tower.images else []
    joined += [_encode(net, net.inputs[group], tower, group) for group in tower.images]
    return views.concat(joined, 1)


def _settings(net: Wiring, tower: Tower, group: str) -> Section:
    """One section may describe all of the CNNs, or each has its own."""
    if not tower.cnn_settings.exists:
        raise RefusedError(
            f"{net.weights.name} has a CNN, whose strides and padding only the run's config records. "
            "Give it with --config, or describe the network with --spec."
        )
    own = tower.cnn_settings.at(group)
    return own if isinstance(own.tree, dict) else tower.cnn_settings


def _encode(net: Wiring, x: ir.Value, tower: Tower, group: str) -> ir.Value:
    settings = _settings(net, tower, group)
    layers = net.weights.under(f"{tower.cnns}/{group}")
    claims = settings.activation_or_default("activation", "elu", "rsl_rl")
    convs = [layer for layer in layers if layer.kind == "conv"]
    for index, layer in enumerate(convs):
        x = _convolve(net, x, layer, settings, index, group)
        holder, _, number = layer.path.rpartition("/")
        if norm := net.weights.layers.get(f"{holder}/{int(number) + 1}"):
            x = parts.norm(net, x, norm)
        x = net.activate(x, claims)
        if _of_layer(settings, "max_pool", index, False):
            x = net.layer("max_pool", x, size=3, stride=2, padding=1)
    if _has_grid(net, tower, group):
        return _keypoints(net, x, tower, group, settings.number("spatial_softmax_temperature", 1.0))
    if pool := _GLOBAL_POOLS.get(settings.get("global_pool")):
        return net.layer(pool, x)
    return views.flatten(x)


def _grid_path(tower: Tower, group: str, axis: str) -> str:
    return f"{tower.cnns}/{group}/spatial_softmax/pos_{axis}"


def _has_grid(net: Wiring, tower: Tower, group: str) -> bool:
    """Whether it ends in a spatial softmax. mjlab then ignores `global_pool` and `spatial_softmax`."""
    return _grid_path(tower, group, "x") in net.weights.tensors


def _keypoints(net: Wiring, x: ir.Value, tower: Tower, group: str, temperature: float) -> ir.Value:
    """Each channel's expected row and column, under the softmax over its image."""
    rows = net.weights.tensor(_grid_path(tower, group, "x")).read().ravel()
    width = int((rows == rows[0]).sum())
    if x.shape[2:] != (trained := (rows.size // width, width)):
        raise RefusedError(
            f"the image '{group}' gives features of {shapes.show(x.shape[2:])}, but the spatial softmax in "
            f"{net.weights.name} was trained on {shapes.show(trained)}. Give the size that it was trained "
            f"on with --input {group}={_AXES}, and check that the config is this run's."
        )
    shares = reductions.softmax(views.regroup(x, 2, 4, [-1]) / temperature, -1)
    grid = (net.leaves.at(_grid_path(tower, group, axis)) for axis in "xy")
    return views.flatten(views.stack([reductions.reduce("sum", shares * places, [2]) for places in grid], 2))


def _of_layer(settings: Section, key: str, index: int, default: Data) -> Data:
    """A setting that is one value for all layers, or a list with one for each."""
    value = settings.get(key, default)
    return value[index] if isinstance(value, list) else value


def _convolve(net: Wiring, x: ir.Value, layer: Layer, settings: Section, index: int, group: str) -> ir.Value:
    stride, dilation = _of_layer(settings, "stride", index, 1), _of_layer(settings, "dilation", index, 1)
    mode = settings.get("padding")
    if mode not in _PADDINGS:
        return parts.conv(net, x, layer.path, parts.Slide(stride, "valid", dilation))
    reach = dilation * (layer.tensor("weight").shape[-1] - 1) + 1
    pads: list[int] = []
    for size in x.shape[2:]:
        remainders = [size % stride] if isinstance(size, int) else range(stride)
        options = {math.ceil((reach - stride - remainder) / 2) for remainder in remainders}
        if len(options) > 1:
            raise sizes.no_shape(net, group, _AXES)
        pads.append(options.pop())
    if mode != "zeros":
        x = views.pad(x, {axis: (pad, pad) for axis, pad in enumerate(pads, 2)}, _PADDINGS[mode])
        return parts.conv(net, x, layer.path, parts.Slide(stride, "valid", dilation))
    return parts.conv(net, x, layer.path, parts.Slide(stride, tuple(pads), dilation))
