"""A skrl model: built from a config's `network`, from the lists of release 1.2, or written by hand."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ... import ir
from ...containers.checkpoint import Data
from ...decisions import CONFIRM_OR_SPEC, Basis, Claim, assume
from ...errors import RefusedError
from ...guessing.orders import likely_orders
from ...guessing.units import from_layers
from ...ir import activations
from ...weights import names
from ...weights.layers import Layer, parent
from .. import isaac, parts
from ..parts import PolicyBuilder, sizes
from ..parts.section import Section
from . import expressions


class Model:
    """The model that is stored under a role. A shared one is stored whole under both of its roles."""

    def __init__(self, net: PolicyBuilder, models: Section, role: str) -> None:
        self.net = net
        self.role = role
        self.stage: ir.Stage = "value" if role == "value" else "network"
        self.settings = models.at(role)
        stored = [layer for layer in net.weights.under(role) if layer.kind != "other"]
        self.is_shared = _is_shared(net)
        other = "actor" if role == "value" else "critic"
        is_two_headed = self.is_shared and role != "q_network"
        self.other_head = [
            layer.path for layer in stored if is_two_headed and names.role(self._name(layer)) == other
        ]
        self.layers = [layer for layer in stored if layer.path not in self.other_head]
        # A shared model's hidden layers are built from the first role's settings alone.
        listed = [key for key in models.tree or () if key != "separate"]
        self.trunk = models.at(listed[0]) if self.is_shared and listed else self.settings
        count = len(self.trunk.at("network").tree or ())
        self.blocks = [self.trunk.at(f"network.{index}") for index in range(count)]

    @property
    def reads(self) -> set[str]:
        """Which of OBSERVATIONS and STATES the config gives it, if the config says."""
        texts = [str(block.get("input")) for block in self.blocks] or [str(self.trunk.get("input_shape"))]
        return {word for text in texts for word in re.findall("OBSERVATIONS|STATES", text)}

    def input_width(self) -> int:
        """The width of the observation, from a layer that reads it whole."""
        if self._is_described:
            whole = [block for block in self.blocks if _input(block) in ("OBSERVATIONS", "STATES")]
            if whole or self.net.request.spec:
                return isaac.first_width(self.net, self._container(whole[0]) if whole else [])
            self._check_blocks()
            given = sizes.given_shape(self.net, "obs", 1)
            return given[0] if given and given[0] else isaac.first_width(self.net, [])
        return isaac.first_width(self.net, self._chain())

    def takes(self, x: ir.Value) -> bool:
        """False if the model is known to read another width."""
        try:
            return self.input_width() == x.width
        except RefusedError:
            return True

    def run(self, x: ir.Value) -> ir.Value:
        """The model up to its last layer, without its output expression."""
        if self._is_described:
            return self._run_blocks(x)
        layers = self._chain()
        self._assume_forward(layers)
        hidden = [layer for layer in layers[:-1] if layer.kind == "dense"]
        claims = dict(zip(hidden, self._claims(hidden, self._listed_activations(hidden)), strict=True))
        for layer in layers:
            x = self.net.dense(x, layer.path) if layer.kind == "dense" else self.net.recur(x, layer.path)
            if layer in claims:
                x = self.net.activate(x, claims[layer])
        return x

    def output_steps(self) -> list[expressions.Step]:
        text = self._output()
        with self._reading("output expression", text):
            node = expressions.parse(text)
            variables = [*sorted(expressions.names(node) & {"ACTIONS", "ONE"}), *self._block_names[-1:]]
            return expressions.output_steps(node, variables[0] if variables else "")

    def _output(self) -> str:
        settings = self.settings
        if settings.get("output"):
            return str(settings.get("output"))
        # Release 1.2 ends in tanh unless told otherwise. Later ones read the same keys, without that default.
        is_1_2 = settings.has("hiddens") and not any("_container/" in layer.path for layer in self.layers)
        default = "tanh" if is_1_2 and not settings.has("output_activation") else None
        activation, scale = settings.get("output_activation", default), settings.number("output_scale", 1)
        text = f"{activation}(ACTIONS)" if activation else "ACTIONS"
        return text if scale == 1 else f"{scale} * {text}"

    def _name(self, layer: Layer) -> str:
        return layer.path.removeprefix(f"{self.role}/")

    @property
    def _block_names(self) -> list[str]:
        return [str(block.get("name")) for block in self.blocks]

    def _container(self, block: Section) -> list[Layer]:
        return self.net.weights.under(f"{self.role}/{block.get('name')}_container")

    @property
    def _is_described(self) -> bool:
        """Whether the config's `network` is what built the stored layers."""
        return any(self._container(block) for block in self.blocks)

    @contextmanager
    def _reading(self, kind: str, text: str) -> Iterator[None]:
        try:
            yield
        except expressions.UnsupportedError:
            raise parts.unknown(kind, text, self.net.weights.name) from None

    def _check_blocks(self) -> None:
        for block in self.blocks:
            for layer in self._container(block):
                if layer.kind != "dense":
                    raise parts.unknown("layer", f"{layer.path} ({layer.kind})", self.net.weights.name)
            if re.search(r"""["']|one_hot_encoding|permute""", _input(block)):
                raise parts.unknown("network input", _input(block), self.net.weights.name)

    def _run_blocks(self, x: ir.Value) -> ir.Value:
        net = self.net
        self._check_blocks()
        values = {"OBSERVATIONS": x, "STATES": x}
        has_head = bool(re.search("ACTIONS|ONE", self._output()))
        head = net.weights.under(f"{self.role}/{self.role}_layer")
        for block in self.blocks:
            with self._reading("network input", _input(block)):
                x = expressions.evaluate_input(net, expressions.parse(_input(block)), values)
            layers = self._container(block)
            if block is self.blocks[-1] and has_head and not head:
                layers, head = layers[:-1], layers[-1:]
            named = _block_activations(block)
            if len(named) != len(layers):
                raise _contradiction(block.where("layers"), len(named), layers, net)
            for layer, claims in zip(layers, self._claims(layers, named), strict=True):
                x = net.activate(net.dense(x, layer.path), claims)
            values[str(block.get("name"))] = x
        return net.dense(x, head[0].path) if head else x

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
            raise parts.unknown("model", f"'{self.role}', whose layers form no single chain", source)
        return [held[unit.path] for unit in chains[0]]

    def _assume_forward(self, layers: list[Layer]) -> None:
        """No file records the forward of a hand-written recurrent model."""
        if any(layer.cells for layer in layers):
            what = f"that '{self.role}' chains {', '.join(map(self._name, layers))}"
            why = "a hand-written model's forward is not saved"
            assume(self.net.choose, f"{self.role}_forward", what, why, CONFIRM_OR_SPEC, self.stage)

    def _listed_activations(self, hidden: list[Layer]) -> list[Data] | None:
        """The activations that a config lists for a chain, if it does."""
        if self.blocks:
            named = [name for block in self.blocks for name in _block_activations(block)]
        elif self.trunk.has("hidden_activation"):
            named = _for_each(self.trunk.get("hidden_activation"), len(hidden))
        else:
            return None
        if len(named) != len(hidden):
            raise _contradiction(self.trunk.where("network"), len(named), hidden, self.net)
        return named

    def _claims(self, layers: Sequence[Layer], named: list[Data] | None) -> list[parts.Claims]:
        """The evidence on the activation after each layer."""
        default = parts.configured(None, "", "elu", "Isaac Lab")
        config = self.trunk.config
        follows = [self._has_activation(layer) for layer in layers]
        if named is None or config is None:
            linear = [Claim(activations.IDENTITY, Basis.CHECKPOINT)]
            return [linear if has is False else default for has in follows]
        # A fork or a later release may know more names, which shows in the numbering.
        built = {name for name, has in zip(named, follows, strict=True) if has}
        found: list[parts.Claims] = []
        for layer, name, has in zip(layers, named, follows, strict=True):
            is_known = str(name).lower() in expressions.ACTIVATIONS or name in built
            if name and "_container/" in layer.path and (has is False or not is_known):
                text = (
                    f"{config.name} names the activation '{name}', but skrl built none, so none is exported"
                )
                self.net.note("warning", self.stage, text)
                found.append([Claim(activations.IDENTITY, Basis.CHECKPOINT)])
            else:
                found.append([*config.claim("activations", name or "identity", "torch"), *default])
        return found

    def _has_activation(self, layer: Layer) -> bool | None:
        """Whether a container's numbering leaves room for a module after this layer, where that shows."""
        holder, _, number = layer.path.rpartition("/")
        later = [other for other in self.net.weights.under(holder) if parent(other.path) == holder]
        if not holder.endswith("_container") or layer is later[-1]:
            return None
        return f"{holder}/{int(number) + 1}" not in self.net.weights.layers


def _is_shared(net: PolicyBuilder) -> bool:
    """A shared model has a value head under the policy's role."""
    paths = [layer.path.removeprefix("policy/") for layer in net.weights.under("policy")]
    heads = [name for name in paths if names.role(name) == "critic"]
    if net.weights.under("value"):
        return any(f"value/{name}" in net.weights.layers for name in heads)
    return "value_layer" in heads


def _input(block: Section) -> str:
    return str(block.get("input")).replace("Shape.", "")


def _for_each(named: Data, count: int) -> list[Data]:
    """One name for each layer, from a name, a list of one, an empty list, or a full list."""
    listed = named if isinstance(named, list) else [named]
    return listed if len(listed) > 1 else (listed or [None]) * count


def _block_activations(block: Section) -> list[Data]:
    """The activation after each linear layer of a block. `flatten` has no weights, and takes none."""
    layers = block.at("layers").tree or []
    named = _for_each(block.get("activations"), len(layers))
    return [name for name, layer in zip(named, layers, strict=False) if "flatten" not in str(layer).lower()]


def _contradiction(where: str, count: int, layers: Sequence[Layer], net: PolicyBuilder) -> RefusedError:
    return RefusedError(
        f"{where} contradicts the weights: it describes {count} hidden layers, but {net.weights.name} has "
        f"{len(layers)}. Give the config of this run with --config, or use --no-config."
    )
