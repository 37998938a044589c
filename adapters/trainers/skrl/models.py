"""A skrl model: built from a config's `network`, from the lists of release 1.2, or written by hand."""

import re

from ... import ir
from ...decisions import CONFIRM_OR_SPEC, FORWARD, Basis, Claim, Decision
from ...errors import RefusedError
from ...formats.weights import names
from ...formats.weights.layers import Layer
from ...guessing.orders import likely_orders
from ...guessing.units import from_layers
from ...ir.shapes import Shape
from ...ir.tensor import Tensor
from .. import isaac, parts
from ..parts import PolicyBuilder, sizes
from ..parts.section import Section
from . import expressions, hidden
from .blocks import Block


class Model:
    """The model that is stored under a role. A shared one is stored whole under both of its roles."""

    def __init__(self, net: PolicyBuilder, models: Section, role: str) -> None:
        self.net = net
        self.role = role
        self.stage: ir.Stage = "value" if role == "value" else "network"
        self.settings = models.at(role)
        self.is_shared = _is_shared(net)
        self.other_head = (
            _heads(net, role, "actor" if role == "value" else "critic") if self.is_shared else []
        )
        stored = [layer for layer in net.weights.under(role) if layer.kind != "other"]
        self.layers = [layer for layer in stored if layer.path not in self.other_head]
        # A shared model's hidden layers are built from the first role's settings alone.
        listed = [key for key in models.tree or () if key != "separate"]
        self.trunk = models.at(listed[0]) if self.is_shared and listed else self.settings
        self.head = net.weights.under(f"{role}/{role}_layer")
        self.blocks = [self._block(index) for index in range(len(self.trunk.at("network").tree or ()))]
        # Whether the config's `network` is what built the stored layers.
        is_only_a_head = bool(self.blocks and self.head) and self.layers == self.head
        self.is_described = is_only_a_head or any(block.layers for block in self.blocks)
        if self.is_described and not self.head and re.search("ACTIONS|ONE", self._output()):
            self.head = [self.blocks[-1].layers.pop()]

    @property
    def reads(self) -> set[str]:
        """Which of OBSERVATIONS and STATES the config gives it, if the config says."""
        texts = [block.source for block in self.blocks] or [str(self.trunk.get("input_shape"))]
        return {word for text in texts for word in re.findall("OBSERVATIONS|STATES", text)}

    def input_shape(self, mean: Tensor | None) -> Shape:
        """The observation's shape. A scaler's `mean` is flat, so it does not show an image's."""
        net = self.net
        if not net.request.spec:
            for block in self.blocks:
                block.check_source(net)
        if self.is_described and any(layer.kind == "conv" for layer in self.layers):
            if shape := sizes.given_shape(net, "obs", 3):
                return shape
            is_permuted = any("permute" in block.source for block in self.blocks)
            raise sizes.no_shape(
                net, "obs", "HEIGHT,WIDTH,CHANNELS" if is_permuted else "CHANNELS,HEIGHT,WIDTH"
            )
        return sizes.flat_shape(net, "obs", mean, self._input_width)

    def takes(self, x: ir.Value) -> bool:
        """False if the model is known to read another width."""
        try:
            return x.rank > 2 or self._input_width() == x.width
        except RefusedError:
            return True

    def run(self, x: ir.Value) -> ir.Value:
        """The model up to its last layer, without its output expression."""
        net = self.net
        if self.is_described:
            values = {"OBSERVATIONS": x, "STATES": x}
            for block in self.blocks:
                x = block.run(net, values, self.stage)
            return net.dense(x, self.head[0].path) if self.head else x
        layers = self._chain()
        if self.role != "value" and not self._is_instantiated:
            why = "the forward of a hand-written skrl model is not saved"
            chain = Claim("a plain chain", Basis.CONVENTION, why)
            net.choose(Decision(FORWARD, "", (chain,), CONFIRM_OR_SPEC, flags=parts.EXPECT))
        inner = [layer for layer in layers[:-1] if layer.kind == "dense"]
        claims = dict(zip(inner, self._claims(inner), strict=True))
        for layer in layers:
            x = net.dense(x, layer.path) if layer.kind == "dense" else net.recur(x, layer.path)
            if layer in claims:
                x = net.activate(x, claims[layer])
        return x

    def output_steps(self) -> list[ir.Step]:
        """The output expression, whose variable is the head, or the last block if there is no head."""
        text = self._output()
        with expressions.refusing("output expression", text, self.net.weights.name):
            node = expressions.parse(text)
            tokens = expressions.names(node) & {"ACTIONS", "ONE"}
            variable = self.blocks[-1].name if self.blocks and not tokens else min(tokens, default="")
            return expressions.output_steps(node, variable)

    @property
    def _is_instantiated(self) -> bool:
        """Whether skrl built it from a config, be that config at hand or not."""
        return self.trunk.has("hiddens") or any(map(hidden.is_contained, self.layers))

    def _block(self, index: int) -> Block:
        settings = self.trunk.at(f"network.{index}")
        return Block(settings, self.net.weights.under(f"{self.role}/{settings.get('name')}_container"))

    def _output(self) -> str:
        settings = self.settings
        if settings.get("output"):
            return str(settings.get("output"))
        # Release 1.2 ends in tanh unless told otherwise. Later ones read the same keys, without that default.
        is_1_2 = settings.has("hiddens") and not any(map(hidden.is_contained, self.layers))
        default = "tanh" if is_1_2 and not settings.has("output_activation") else None
        activation, scale = settings.get("output_activation", default), settings.number("output_scale", 1)
        text = f"{activation}(ACTIONS)" if activation else "ACTIONS"
        return text if scale == 1 else f"{scale} * {text}"

    def _input_width(self) -> int:
        """The width of the observation, from a layer that reads it whole."""
        if not self.is_described:
            return isaac.first_width(self.net, self._chain())
        for block in self.blocks:
            layers = block.layers + self.head if block is self.blocks[-1] else block.layers
            if layers and block.source in ("OBSERVATIONS", "STATES"):
                return isaac.first_width(self.net, layers)
        given = sizes.given_shape(self.net, "obs", 1)
        if not given or not isinstance(given[0], int):
            raise sizes.no_shape(self.net, "obs", "WIDTH")
        return given[0]

    def _chain(self) -> list[Layer]:
        """The layers in running order, as their widths and names show it."""
        source = self.net.weights.name
        held = {layer.path: layer for layer in self.layers}
        for layer in self.layers:
            if layer.kind not in ("dense", "lstm", "gru"):
                raise parts.unknown("layer", f"{layer.path} ({layer.problem or layer.kind})", source)
        units = [unit for unit in from_layers(self.net.weights) if unit.path in held and unit.role != "noise"]
        chains = likely_orders(units, "made")[0] if units else []
        if len(chains) != 1:
            raise parts.custom("model", f"'{self.role}', whose layers form no single chain", source)
        return [held[unit.path] for unit in chains[0]]

    def _claims(self, layers: list[Layer]) -> list[parts.Claims]:
        """The evidence on the activation after each hidden layer of a chain."""
        if self.blocks:
            named = [name for block in self.blocks for name in block.activations]
        elif self.trunk.has("hidden_activation"):
            named = hidden.for_each(self.trunk.get("hidden_activation"), len(layers))
        else:
            return hidden.unnamed_claims(self.net, layers)
        return hidden.named_claims(self.net, self.trunk, layers, named, self.stage)


def _heads(net: PolicyBuilder, role: str, part: names.Role) -> list[str]:
    """The layers under a role whose own names say that they are the actor's, or the critic's."""
    layers = [layer for layer in net.weights.under(role) if not hidden.is_contained(layer)]
    return [layer.path for layer in layers if names.role(layer.path.removeprefix(f"{role}/")) == part]


def _is_shared(net: PolicyBuilder) -> bool:
    """A shared model has a value head under the policy's role."""
    heads = _heads(net, "policy", "critic")
    if net.weights.under("value"):
        return any(path.replace("policy", "value", 1) in net.weights.layers for path in heads)
    return "policy/value_layer" in heads
