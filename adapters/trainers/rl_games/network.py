"""rl_games' `actor_critic` network: convolutions, then an MLP with a recurrent layer on either side."""

from itertools import product

from msgspec import Struct

from ... import ir
from ...decisions import Basis, Claim, Decision
from ...errors import RefusedError
from ...formats.weights.layers import Layer
from ...ir import activations
from ...ir.formulas import views
from .. import isaac, parts
from ..parts import PolicyBuilder
from ..parts.section import Section

NET = "a2c_network"
_CONVOLUTIONS = ("conv2d", "conv2d_flatten", "conv1d")


class _Tower(Struct, frozen=True):
    """The layers from the observation to a head."""

    cnn: list[Layer]
    mlp: list[Layer]
    rnn: list[Layer]
    rnn_norm: list[Layer]


class _Placement(Struct, frozen=True):
    """Where the recurrent layer stands, and whether the features are joined to its input and its output."""

    before_mlp: bool
    concat_input: bool
    concat_output: bool

    def __str__(self) -> str:
        joined = [name for name in ("concat_input", "concat_output") if getattr(self, name)]
        place = "the RNN before the MLP" if self.before_mlp else "the RNN after the MLP"
        return f"{place}, with {' and '.join(joined)}" if joined else place


def mlp(net: PolicyBuilder, x: ir.Value, layers: list[Layer], claims: parts.Claims) -> ir.Value:
    """Hidden layers. A norm stands after the activation."""
    for layer in layers:
        x = (
            net.activate(net.dense(x, layer.path), claims)
            if layer.kind == "dense"
            else parts.norm(net, x, layer)
        )
    return x


class ActorCritic:
    """The stored network, and the `network` section of its config."""

    def __init__(self, net: PolicyBuilder, settings: Section) -> None:
        self.net = net
        self.settings = settings
        self.heads = self._under("mu") or self._under("logits")
        self.is_discrete = bool(self._under("logits"))
        self.actor = _Tower(
            self._under("actor_cnn"),
            self._under("actor_mlp"),
            self._under("a_rnn") or self._under("rnn"),
            self._under("a_layer_norm") or self._under("layer_norm"),
        )
        self.critic = _Tower(*map(self._under, ("critic_cnn", "critic_mlp", "c_rnn", "c_layer_norm")))

    @property
    def image_rank(self) -> int:
        """How many axes the convolutions' input has, or 0 without convolutions."""
        kernels = [layer.tensor("weight") for layer in self.actor.cnn if layer.kind == "conv"]
        return kernels[0].ndim - 1 if kernels else 0

    @property
    def image_axes(self) -> str:
        if self.image_rank == 2:
            return "CHANNELS,LENGTH"
        return "HEIGHT,WIDTH,CHANNELS" if self._is_channel_last else "CHANNELS,HEIGHT,WIDTH"

    def check_kind(self) -> None:
        """Refuse the networks that rl_games builds in other ways."""
        source = self.net.weights.name
        if (name := self.settings.get("name", "actor_critic")) != "actor_critic":
            raise parts.custom("network", name, source)
        if not self.heads:
            raise parts.custom("custom network", f"whose head is neither {NET}/mu nor {NET}/logits", source)
        if not self.actor.cnn:
            return
        if not self.settings.at("cnn").exists:
            raise RefusedError(
                f"{source} has convolutions, whose strides and padding only the run's config records. "
                "Give it with --config, or describe the network with --spec."
            )
        if (kind := self.settings.get("cnn.type")) not in _CONVOLUTIONS:
            raise parts.unknown("convolution type", kind, source)
        if self.settings.get("normalization") == "layer_norm":
            raise RefusedError(
                f"{source} has layer_norm in its convolutions, which rl_games computes over the whole batch, "
                "so the action for one observation depends on the others. Use the library's own player."
            )

    def input_width(self) -> int:
        """The width of a flat observation, from the layer that reads it."""
        tower = self.actor
        if not tower.rnn:
            return isaac.first_width(self.net, [*self._linears(tower), *self.heads])
        return self._features(self._placement(None))

    def add(self, x: ir.Value) -> None:
        """Add the network, and name its outputs."""
        net = self.net
        self.settings.check_sizes("mlp.units", self.actor.mlp, net.weights.name)
        if self.image_rank == 3 and self._is_channel_last:
            x = views.move_axis(x, -1, 1)
        actor = self._tower(x, self.actor)
        is_separate = bool(self.critic.cnn or self.critic.mlp or self.critic.rnn)
        critic = self._tower(x, self.critic) if is_separate else actor
        net.outputs["logits"] = views.concat([net.dense(actor, head.path) for head in self.heads], 1)
        named = self.settings.get("value_activation", "None")
        activation = activations.parse(named, self.settings.where("value_activation"))
        net.outputs["value"] = ir.apply(activation, net.dense(critic, f"{NET}/value"))

    @property
    def _is_channel_last(self) -> bool:
        return self.settings.flag("cnn.permute_input", default=True)

    def _under(self, part: str) -> list[Layer]:
        return self.net.weights.under(f"{NET}/{part}")

    def _linears(self, tower: _Tower) -> list[Layer]:
        return [layer for layer in tower.mlp if layer.kind == "dense"]

    def _tower(self, x: ir.Value, tower: _Tower) -> ir.Value:
        net = self.net
        features = self._convolve(x, tower.cnn) if tower.cnn else x
        if not tower.rnn:
            return self._mlp(features, tower)
        placement = self._placement(features.width)
        x = features if placement.before_mlp else self._mlp(features, tower)
        if placement.concat_input:
            x = views.concat([x, features], 1)
        x = net.recur(x, tower.rnn[0].path)
        for layer in tower.rnn_norm:
            x = parts.norm(net, x, layer)
        if placement.concat_output:
            x = views.concat([x, features], 1)
        return self._mlp(x, tower) if placement.before_mlp else x

    def _convolve(self, x: ir.Value, layers: list[Layer]) -> ir.Value:
        cnn = self.settings.at("cnn")
        convs = [cnn.at(f"convs.{index}") for index in range(len(cnn.at("convs").tree))]
        slides = [parts.Slide(conv.get("strides", 1), conv.get("padding", 0)) for conv in convs]
        x = parts.conv_stack(self.net, x, layers, slides, cnn.activation("activation", "relu", "rl_games"))
        return views.flatten(x)

    def _mlp(self, x: ir.Value, tower: _Tower) -> ir.Value:
        net = self.net
        claims = self.settings.activation("mlp.activation", "elu", "Isaac Lab")
        linears = self._linears(tower)
        if linears and "/linears/" in linears[0].path:
            return self._d2rl(x, linears, claims)
        return mlp(net, x, tower.mlp, claims)

    def _d2rl(self, features: ir.Value, linears: list[Layer], claims: parts.Claims) -> ir.Value:
        """Each later layer also reads the features. Only the first has its norm after the activation."""
        net = self.net

        def normed(x: ir.Value, linear: Layer) -> ir.Value:
            norm = net.weights.layers.get(linear.path.replace("/linears/", "/norm_layers/"))
            return parts.norm(net, x, norm) if norm else x

        first, *later = linears
        x = normed(net.activate(net.dense(features, first.path), claims), first)
        for linear in later:
            joined = views.concat([x, features], 1)
            x = net.activate(normed(net.dense(joined, linear.path), linear), claims)
        return x

    def _placement(self, features: int | None) -> _Placement:
        """The placement that the layers' widths allow, and that the config agrees with."""
        net, said = self.net, self.settings.at("rnn")
        if self.actor.rnn[0].kind not in ("lstm", "gru"):
            raise parts.unknown("recurrent layer", self.actor.rnn[0].path, net.weights.name)
        placements = [_Placement(*switches) for switches in product((False, True), repeat=3)]
        fitting = [one for one in placements if self._fits(one) and features in (None, self._features(one))]
        if said.exists:
            # concat_output always shows in the widths, and releases before 1.6.5 ignore the key.
            before = said.flag("before_mlp") and bool(self.actor.mlp)
            joined = said.flag("concat_input") and not said.flag("before_mlp")
            fitting = [one for one in fitting if (one.before_mlp, one.concat_input) == (before, joined)]
        if not fitting:
            raise RefusedError(
                f"the widths of the recurrent layer in {net.weights.name} do not fit "
                f"{said.where('before_mlp') if said.exists else 'any network that rl_games builds'}. "
                "Give the config of this run with --config, or describe the network with --spec."
            )
        claims = (Claim(fitting[0], Basis.CHECKPOINT),) if len(fitting) == 1 else ()
        remedy = "Give the run's config with --config, or recorded samples with --expect."
        return net.choose(Decision("rnn_placement", "", claims, remedy, lambda: fitting, flags=parts.CONFIG))

    def _features(self, placement: _Placement) -> int:
        """The width of the features, were this the placement."""
        linears = self._linears(self.actor)
        if linears and not placement.before_mlp:
            return parts.reads(linears[0], self.net.weights)
        rnn_reads = parts.reads(self.actor.rnn[0], self.net.weights)
        return rnn_reads // 2 if placement.concat_input else rnn_reads

    def _fits(self, placement: _Placement) -> bool:
        weights, linears, rnn = self.net.weights, self._linears(self.actor), self.actor.rnn[0]
        features = self._features(placement)
        rnn_gives = rnn.cells[-1].units + (features if placement.concat_output else 0)
        if placement.before_mlp:
            return (
                not placement.concat_input and bool(linears) and parts.reads(linears[0], weights) == rnn_gives
            )
        mlp_gives = linears[-1].tensor("weight").shape[0] if linears else features
        rnn_reads = mlp_gives + (features if placement.concat_input else 0)
        return parts.reads(rnn, weights) == rnn_reads and parts.reads(self.heads[0], weights) == rnn_gives
