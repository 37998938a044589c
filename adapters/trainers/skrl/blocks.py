"""The blocks of a config's `network`: each has an input expression, and layers in a container of its own."""

import re

from msgspec import Struct

from ... import ir
from ...formats.containers.checkpoint import Data
from ...formats.weights.layers import Layer
from ...ir.formulas import views
from .. import parts
from ..parts import PolicyBuilder
from ..parts.section import Section
from . import expressions, hidden

_CONV_ARGUMENTS = ("out_channels", "kernel_size", "stride", "padding", "bias")
_CONV_KEYS = (*_CONV_ARGUMENTS, "in_channels", "features", "strides", "use_bias", "dilation", "groups")


class Block(Struct, frozen=True):
    """`layers` are the stored ones, in order. That leaves out a head that skrl put in the container."""

    settings: Section
    layers: list[Layer]

    @property
    def name(self) -> str:
        return str(self.settings.get("name"))

    @property
    def source(self) -> str:
        return str(self.settings.get("input")).replace("Shape.", "")

    @property
    def entries(self) -> list[Data]:
        return list(self.settings.at("layers").tree or [])

    @property
    def activations(self) -> list[Data]:
        """The name after each layer that has weights. `flatten` has none, and takes no activation."""
        named = hidden.for_each(self.settings.get("activations"), len(self.entries))
        return [name for name, entry in zip(named, self.entries, strict=False) if not _is_flatten(entry)]

    def check_source(self, net: PolicyBuilder) -> None:
        """Parts of a Dict observation and one-hots need a space, which is not saved."""
        if re.search(r"""["']|one_hot_encoding""", self.source):
            raise parts.unknown("network input", self.source, net.weights.name)

    def run(self, net: PolicyBuilder, values: dict[str, ir.Value], stage: ir.Stage) -> ir.Value:
        """Add the block, which reads some of the values and becomes one of them."""
        with expressions.refusing("network input", self.source, net.weights.name):
            x = expressions.evaluate_input(expressions.parse(self.source), values)
        claims = hidden.named_claims(net, self.settings, self.layers, self.activations, stage)
        remaining = zip(self.layers, claims, strict=True)
        for entry in self.entries:
            if _is_flatten(entry):
                x = _flatten(net, x, entry)
            else:
                layer, claimed = next(remaining)
                x = _convolve(net, x, layer, entry) if layer.kind == "conv" else net.dense(x, layer.path)
                x = net.activate(x, claimed)
        values[self.name] = x
        return x


def _is_flatten(entry: Data) -> bool:
    return isinstance(entry, str) or (isinstance(entry, dict) and "flatten" in entry)


def _flatten(net: PolicyBuilder, x: ir.Value, entry: Data) -> ir.Value:
    arguments = entry["flatten"] if isinstance(entry, dict) else {}
    if isinstance(arguments, list):
        arguments = dict(zip(("start_dim", "end_dim"), arguments, strict=False))
    if (arguments.get("start_dim", 1), arguments.get("end_dim", -1)) != (1, -1):
        raise parts.unknown("layer", entry, net.weights.name)
    return views.flatten(x)


def _convolve(net: PolicyBuilder, x: ir.Value, layer: Layer, entry: Data) -> ir.Value:
    arguments = entry["conv2d"]
    if isinstance(arguments, list):
        arguments = dict(zip(_CONV_ARGUMENTS, arguments, strict=False))
    if others := arguments.keys() - set(_CONV_KEYS):
        raise parts.unknown("conv2d setting", min(others), net.weights.name)
    padding = arguments.get("padding", 0)
    return net.layer(
        "conv",
        x,
        weights=layer.path,
        stride=arguments.get("stride", arguments.get("strides", 1)),
        padding=padding.lower() if isinstance(padding, str) else padding,
        dilation=arguments.get("dilation", 1),
        groups=arguments.get("groups", 1),
    )
