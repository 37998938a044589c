"""rsl_rl's recurrent memory and the network after it: an MLP, or a ResidualMLP."""

import re

from ... import ir
from ...decisions import Claim
from ...errors import RefusedError
from ...formats.containers.checkpoint import Global
from ...ir import activations
from .. import isaac, parts
from ..parts import PolicyBuilder
from ..parts.section import Section
from .towers import Tower


def class_at(settings: Section, key: str) -> str | None:
    """The class that a setting names. Only rsl_rl's own, such as `rsl_rl.models:Name`, lose their package."""
    if (named := settings.get(key)) is None:
        return None
    if isinstance(pickled := settings.at(key).tree, Global):
        named = pickled
    *package, name = re.split("[.:]", str(named))
    return name if package[:1] in ([], ["rsl_rl"]) else str(named)


def input_width(net: PolicyBuilder, tower: Tower) -> int:
    """The width that the tower reads, after any CNNs."""
    paths = (tower.memory, f"{tower.mlp}/input_layer", tower.mlp)
    return isaac.first_width(net, [layer for path in paths for layer in net.weights.under(path)])


def critic_width(net: PolicyBuilder, tower: Tower) -> int | None:
    """As `input_width`, but None for custom layers, which must not keep the actor from being exported."""
    try:
        return input_width(net, tower)
    except RefusedError:
        return None


def run(net: PolicyBuilder, x: ir.Value, tower: Tower) -> ir.Value:
    custom = tower.settings.at("network_cfg")
    if (named := class_at(custom, "class_name")) not in (None, "MLP", "ResidualMLP"):
        raise parts.custom("network_cfg class", named, net.weights.name)
    x = net.recur(x, tower.memory)
    if net.weights.under(f"{tower.mlp}/input_layer") and net.weights.under(f"{tower.mlp}/output_norm"):
        return _residual(net, x, tower.mlp)
    if custom.exists:
        x = _mlp(net, x, tower.mlp, custom, "hidden_dims")
        last = custom.get("last_activation", "identity")
        return ir.apply(activations.parse(last, custom.where("last_activation"), "rsl_rl"), x)
    return _mlp(net, x, tower.mlp, tower.settings, f"{tower.prefix}hidden_dims")


def _mlp(net: PolicyBuilder, x: ir.Value, path: str, settings: Section, sizes: str) -> ir.Value:
    layers = net.weights.under(path)
    for layer in layers:
        if not layer.path.removeprefix(f"{path}/").isdecimal():
            raise parts.unknown("network layer", layer.path, net.weights.name)
    settings.check_sizes(sizes, layers[:-1], net.weights.name)
    claims = settings.activation_or_default("activation", "elu", "rsl_rl")
    is_release_1 = Section(settings.config).has("runner.policy_class_name")
    if is_release_1 and settings.get("activation") == "crelu":
        claims = [Claim(activations.RELU, settings.basis, "release 1 builds ReLU for crelu")]
    return net.mlp(x, layers, claims, activate_last=False)


def _residual(net: PolicyBuilder, x: ir.Value, path: str) -> ir.Value:
    x = net.dense(net.layer("batch_norm", x, weights=f"{path}/input_norm"), f"{path}/input_layer")
    for layer in net.weights.under(f"{path}/blocks"):
        block, _, name = layer.path.rpartition("/")
        if name == "linear1":
            inner = x
            for half in (1, 2):
                inner = net.dense(inner, f"{block}/linear{half}")
                inner = net.layer("batch_norm", inner, weights=f"{block}/norm{half}")
                inner = net.stated(inner, activations.RELU)
            x = x + inner
    x = net.layer("rms_norm", x, weights=f"{path}/output_norm", epsilon=1e-6)
    return net.dense(x, f"{path}/output_layer")
