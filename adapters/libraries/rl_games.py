"""rl_games' actor-critic networks."""

from functools import partial

import numpy as np

from .. import ir
from ..configs.config import Config
from ..containers.checkpoint import Checkpoint, Data, dig
from ..ir import activations, ops
from ..ir.spaces import Box, Discrete
from ..reading import Reading, Request
from ..weights.models import path_of
from ..wiring import spec
from ..wiring.assemble import Assembly
from . import isaac, parts
from .parts import PolicyBuilder, Steps

_MODELS = ("continuous_a2c", "continuous_a2c_logstd", "discrete_a2c", "multi_discrete_a2c")
_NET = "a2c_network"


def matches(checkpoint: Checkpoint) -> bool:
    model = dig(checkpoint.tree, "model")
    return isinstance(model, dict) and any(f"{_NET}." in str(name) for name in model)


def read(checkpoint: Checkpoint, request: Request) -> Reading:
    config = request.run_config(checkpoint, lambda found: dig(found.tree, "params", "network") is not None)
    tree = {path_of((name,)): tensor for name, tensor in checkpoint.tree["model"].items()}
    tree |= {
        f"running_mean_std/{name}": tensor
        for name, tensor in dig(checkpoint.tree, "running_mean_std", default={}).items()
    }
    return parts.reading("rl_games", checkpoint, tree, request, partial(_build, config))


def _build(config: Config | None, net: PolicyBuilder) -> Assembly:
    def setting(key: str, default: Data = None) -> Data:
        return config.get(f"params.{key}", default) if config else default

    under, name = net.weights.under, net.weights.name
    if setting("model.name", _MODELS[0]) not in _MODELS:
        raise parts.unknown("model", setting("model.name"), name)
    if not net.request.spec:
        if setting("network.name", "actor_critic") != "actor_critic" or setting("network.mlp.d2rl"):
            raise parts.unknown(
                "network", "d2rl" if setting("network.mlp.d2rl") else setting("network.name"), name
            )
        if others := [x.path for x in under(_NET) if "rnn" in x.path or "cnn" in x.path]:
            raise parts.unknown("recurrent or convolutional layer", others[0], name)
    if config is None:
        isaac.assume_without_config(net, "rl_games' default settings")
    heads = under(f"{_NET}/mu") or under(f"{_NET}/logits")
    x = isaac.observe(net, [*under(f"{_NET}/actor_mlp"), *heads][0])
    if np.isfinite(limit := float(setting("env.clip_observations", np.inf))):
        x = parts.clipped(x, -limit, limit)
        net.note(
            "inside", "observation", f"clipping of the raw observation to +-{limit:g} (clip_observations)"
        )
    net.leave_out("left out by --normalizer none, or the critic's", "running_mean_std", "value_mean_std")
    if under("running_mean_std") and not net.request.no_normalizer:
        mean, variance = (net.weights.tensor(f"running_mean_std/running_{part}") for part in ("mean", "var"))
        x = net.normalise(x, mean, parts.deviation(variance, inside=1e-5), 5.0, "running_mean_std")

    def stored() -> None:
        parts.check_sizes(config, "params.network.mlp.units", under(f"{_NET}/actor_mlp"), name)
        claims = parts.configured(config, "params.network.mlp.activation", "elu", "Isaac Lab")
        actor = net.mlp(x, under(f"{_NET}/actor_mlp"), claims, activate_last=True)
        critic = (
            net.mlp(x, own, claims, activate_last=True) if (own := under(f"{_NET}/critic_mlp")) else actor
        )
        net.outputs["logits"] = net.add(spec.Concat(), *(net.dense(actor, head.path) for head in heads))
        value_activation = activations.parse(setting("network.value_activation", "None"), "value_activation")
        net.outputs["value"] = net.fixed(net.dense(critic, f"{_NET}/value"), value_activation)

    logits = net.network({"obs": x}, stored)
    if net.value and under("value_mean_std"):
        mean, variance = (net.weights.tensor(f"value_mean_std/running_{part}") for part in ("mean", "var"))
        net.value = ir.apply(
            ops.Affine(None, parts.deviation(variance, inside=1e-5), mean), parts.clipped(net.value, -5, 5)
        )
        net.note("inside", "value", "the inverse of the value normaliser")

    def act() -> None:
        if not under(f"{_NET}/mu"):
            sizes = tuple(head.tensor("weight").shape[0] for head in heads)
            return net.discrete(
                "action", Discrete(sizes, is_scalar=heads[0].path == f"{_NET}/logits"), logits
            )
        steps = Steps()
        squash = activations.parse(setting("network.space.continuous.mu_activation", "None"), "mu_activation")
        if squash != activations.IDENTITY:
            steps.then(f"{squash.kind} of the mean", squash)
        if setting("config.clip_actions", True):
            steps.clip(-1.0, 1.0, "clipping of the mean to +-1")
            if np.isfinite(bound := float(setting("env.clip_actions", np.inf))):
                steps.rescale(-bound, bound)
            else:
                net.note(
                    "caller",
                    "action",
                    "rescale the action from [-1, 1] to the environment's bounds, which are not saved",
                )
        elif np.isfinite(bound := float(setting("env.clip_actions", np.inf))):
            steps.clip(-bound, bound, f"clipping of the action to +-{bound:g} (clip_actions)")
        return net.continuous("action", Box.unbounded(logits.width), logits, steps)

    return net.whole(act)
