"""Stacks of convolutions, whose strides and padding only a config or the trainer's code can give."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import asdict

from ... import ir
from ...errors import RefusedError
from ...formats.weights.layers import Layer
from ...ir import ops
from ...wiring.assemble import Wiring
from .settings import Claims, unknown


class Slide(Struct, frozen=True):
    """How one convolution moves over its input."""

    stride: ops.Counts = 1
    padding: ops.Padding = "valid"
    dilation: ops.Counts = 1


def conv(net: Wiring, x: ir.Value, path: str, slide: Slide) -> ir.Value:
    return net.layer("conv", x, weights=path, **asdict(slide))


def norm(net: Wiring, x: ir.Value, layer: Layer) -> ir.Value:
    """A batch or layer norm, with the framework's default epsilon."""
    if layer.kind in ("batch_norm", "layer_norm"):
        return net.layer(layer.kind, x, weights=layer.path)
    raise unknown("layer", layer.path, net.weights.name)


def conv_stack(
    net: Wiring, x: ir.Value, layers: Sequence[Layer], slides: Sequence[Slide], claims: Claims
) -> ir.Value:
    """Convolutions, each with its slide and then an activation, and any norms between them. Not flattened."""
    count = sum(layer.kind == "conv" for layer in layers)
    if count != len(slides):
        raise RefusedError(
            f"{net.weights.name} has {count} convolutions where its settings describe {len(slides)}. "
            "Give the config of this run with --config, or describe the network with --spec."
        )
    remaining = iter(slides)
    for layer in layers:
        if layer.kind == "conv":
            x = net.activate(conv(net, x, layer.path, next(remaining)), claims)
        else:
            x = norm(net, x, layer)
    return x
