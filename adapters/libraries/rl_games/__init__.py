"""rl_games: its actor-critic models and SAC, as their players run them."""

from functools import partial

import numpy as np

from ... import ir
from ...configs.config import Config
from ...containers.checkpoint import Checkpoint, Data, dig
from ...ir import activations, ops
from ...ir.spaces import Box, Discrete
from ...ir.tensor import Tensor
from ...reading import Reading, Request
from ...weights.models import path_of
from ...wiring.assemble import Assembly
from .. import isaac, parts
from ..parts import PolicyBuilder, Steps, running, sizes
from ..parts.section import Section
from .network import NET, ActorCritic

# The player reads `mus` from each continuous model, so the tanh model's action has no tanh either.
_MODELS = (
    "continuous_a2c", "continuous_a2c_logstd", "continuous_a2c_tanh", "discrete_a2c", "multi_discrete_a2c",
)  # fmt: skip
_INPUT_NORMALISER = "running_mean_std"
_VALUE_NORMALISER = "value_mean_std"


def _is_sac(tree: Data) -> bool:
    """Other SAC code has the same layers, so rl_games' own entries must be there too."""
    if dig(tree, "actor", "trunk.0.weight") is None or dig(tree, "critic_target", "Q1.0.weight") is None:
        return False
    return any(key in tree for key in (_INPUT_NORMALISER, "frame", "log_alpha_optimizer"))


def matches(checkpoint: Checkpoint) -> bool:
    model = dig(checkpoint.tree, "model")
    if isinstance(model, dict):
        return any(f"{NET}." in str(name) for name in model)
    return _is_sac(checkpoint.tree)


def _params(config: Config | None) -> Section:
    """rl_games' own settings, which IsaacGymEnvs keeps under `train`."""
    nested = Section(config, "train.params")
    return nested if nested.exists else Section(config, "params")


def read(checkpoint: Checkpoint, request: Request) -> Reading:
    config = request.run_config(checkpoint, lambda found: _params(found).at("network").exists)
    if _is_sac(checkpoint.tree):
        tree = {key: checkpoint.tree[key] for key in ("actor", _INPUT_NORMALISER) if key in checkpoint.tree}
        return parts.reading("rl_games", checkpoint, tree, request, partial(_sac, _params(config)))
    tree = {path_of((name,)): tensor for name, tensor in checkpoint.tree["model"].items()}
    # Normalisers that are stored beside the model, as older releases do, replace those inside it.
    for key, path in ((_INPUT_NORMALISER, _INPUT_NORMALISER), ("reward_mean_std", _VALUE_NORMALISER)):
        for name, tensor in dig(checkpoint.tree, key, default={}).items():
            tree[path_of((path, name))] = tensor
    return parts.reading("rl_games", checkpoint, tree, request, partial(_actor_critic, _params(config)))


def _actor_critic(params: Section, net: PolicyBuilder) -> Assembly:
    if (model := params.get("model.name", _MODELS[0])) not in _MODELS:
        raise parts.unknown("model", model, net.weights.name)
    isaac.assume_without_config(net, params.at("network"), "rl_games' default settings")
    network = ActorCritic(net, params.at("network"))
    if not net.request.spec:
        network.check_kind()
    inputs = {
        name: _preprocess(net, params, _observe(net, name, normaliser, network), normaliser)
        for name, normaliser in _normalisers(net).items()
    }
    logits = net.network(inputs, lambda: network.add(inputs["obs"]))
    running.denormalise_value(net, _VALUE_NORMALISER)
    if params.at("config.central_value_config").exists:
        text = "training used a central critic with inputs of its own; `value` is the policy's own value head"
        net.note("warning", "value", text)
    if network.is_discrete or model.endswith("discrete_a2c"):
        return net.whole(lambda: _choose(net, params, network, logits))
    return net.whole(lambda: _clamp(net, params, logits))


def _sac(params: Section, net: PolicyBuilder) -> Assembly:
    isaac.assume_without_config(net, params.at("network"), "rl_games' default settings")
    isaac.note_environment(net)
    layers = net.weights.under("actor/trunk")
    mean = running.running_mean(net, _INPUT_NORMALISER)
    shape = sizes.flat_shape(net, "obs", mean, lambda: isaac.first_width(net, layers))
    x = _preprocess(net, params, sizes.observe_shape(net, "obs", shape), _INPUT_NORMALISER)

    def stored() -> None:
        if (name := params.get("network.name", "soft_actor_critic")) != "soft_actor_critic":
            raise parts.custom("network", name, net.weights.name)
        params.check_sizes("network.mlp.units", layers[:-1], net.weights.name)
        claims = params.activation("network.mlp.activation", "relu", "rl_games")
        net.outputs["logits"] = net.mlp(x, layers, claims, activate_last=False)

    def act() -> None:
        # The player clamps to the bounds and does not rescale, so only bounds inside +-1 have an effect.
        steps = Steps().tanh()
        if (bound := _action_limit(params)) < 1:
            steps.clip(-bound, bound)
        width = layers[-1].tensor("weight").shape[0] // 2
        net.continuous("action", Box.unbounded(width), parts.columns(logits, 0, width), steps)

    logits = net.network({"obs": x}, stored)
    return net.whole(act)


def _normalisers(net: PolicyBuilder) -> dict[str, str]:
    """The path of each input's normaliser. Only a custom network, so only a spec, takes a Dict."""
    written = net.request.spec
    if written and len(written.inputs) > 1:
        return {key: f"{_INPUT_NORMALISER}/running_mean_std/{key}" for key in written.inputs}
    return {"obs": _INPUT_NORMALISER}


def _observe(net: PolicyBuilder, name: str, normaliser: str, network: ActorCritic) -> ir.Value:
    isaac.note_environment(net)
    mean = running.running_mean(net, normaliser)
    if network.image_rank:
        shape = mean.shape if mean else sizes.given_shape(net, name, network.image_rank)
        if shape is None:
            raise sizes.no_shape(net, name, network.image_axes)
    else:
        shape = sizes.flat_shape(net, name, mean, network.input_width)
    example = net.request.examples.get(name)
    if example and example.dtype == "uint8":
        net.note("inside", "observation", "division of uint8 observations by 255")
        pixels = ir.apply(ops.ToFloat(), sizes.observe_shape(net, name, shape, "uint8"))
        return ir.apply(ops.Affine(scale=Tensor.of(1 / 255)), pixels)
    if len(shape) > 1:
        text = f"divide '{name}' by 255 if the environment gives it as uint8, which is not recorded"
        net.note("caller", "observation", text)
    return sizes.observe_shape(net, name, shape)


def _preprocess(net: PolicyBuilder, params: Section, x: ir.Value, normaliser: str) -> ir.Value:
    """The clip of Isaac Lab's wrapper or of an IsaacGymEnvs task, then the normaliser."""
    task = Section(params.config, "task.env")
    limit = params.number("env.clip_observations", task.number("clipObservations", np.inf))
    if np.isfinite(limit):
        x = parts.clipped(x, -limit, limit)
        text = f"clipping of the raw observation to +-{limit:g} (clip_observations)"
        net.note("inside", "observation", text)
    if params.get("config.normalize_input") is True and not net.weights.under(_INPUT_NORMALISER):
        isaac.require_statistics(net, params.where("config.normalize_input"))
    return running.normalise_running(net, x, normaliser)


def _action_limit(params: Section) -> float:
    """What the environment clips actions to: Isaac Lab's setting, or IsaacGymEnvs'."""
    return params.number("env.clip_actions", Section(params.config, "task.env").number("clipActions", np.inf))


def _choose(net: PolicyBuilder, params: Section, network: ActorCritic, logits: ir.Value) -> None:
    if params.get("config.use_action_masks") is True:
        text = "the run masked illegal actions (use_action_masks); --action-mask adds an input for the mask"
        net.note("unknown", "action", text)
    branches = [head for head in network.heads if head.path.removeprefix(f"{NET}/logits/").isdecimal()]
    if branches:
        net.discrete("action", Discrete(tuple(head.tensor("weight").shape[0] for head in branches)), logits)
    elif params.get("model.name") == "multi_discrete_a2c":
        net.missing["action"] = "the sizes of its MultiDiscrete action are not saved"
    else:
        net.discrete("action", Discrete((logits.width,), is_scalar=True), logits)


def _clamp(net: PolicyBuilder, params: Section, mean: ir.Value) -> None:
    steps = Steps()
    key = "network.space.continuous.mu_activation"
    squash = activations.parse(params.get(key, "None"), params.where(key))
    if squash != activations.IDENTITY:
        steps.then(f"{squash.kind} of the mean", squash)
    limit = _action_limit(params)
    clipping = f"clipping of the action to +-{limit:g} (clip_actions)"
    if not params.flag("config.clip_actions", default=True):
        steps.clip(-limit, limit, clipping)
    elif Section(params.config, "task.env").exists:
        # An IsaacGymEnvs task has the bounds +-1, whatever it clips to.
        steps.clip(-1.0, 1.0, "clipping of the mean to +-1")
        if limit < 1:
            steps.clip(-limit, limit, clipping)
    elif np.isfinite(limit):
        steps.clip(-1.0, 1.0, "clipping of the mean to +-1").rescale(-limit, limit)
    else:
        steps.clip(-1.0, 1.0, "clipping of the mean to +-1")
        text = "rescale the action from [-1, 1] to the environment's bounds, which are not saved"
        net.note("caller", "action", text)
    net.continuous("action", Box.unbounded(mean.width), mean, steps)
