"""rl_games: its actor-critic models and SAC, as their players run them."""

from functools import partial

import numpy as np

from ... import ir
from ...decisions import Basis, Claim, Decision
from ...formats.configs.config import Config
from ...formats.containers.checkpoint import Checkpoint, Data, dig
from ...formats.weights.models import path_of
from ...ir import activations
from ...ir.formulas import arithmetic
from ...ir.spaces import Box, Discrete
from ...reading import Reading, Request
from ...wiring.assemble import NetworkAsRead
from .. import Trainer, isaac, parts
from ..parts import PolicyBuilder, Steps, outside, running, sizes
from ..parts.section import Section
from .network import NET, ActorCritic, mlp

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


def _config(checkpoint: Checkpoint, request: Request) -> Config | None:
    return request.trainers_config(checkpoint, lambda found: _params(found).at("network").exists)


def read(checkpoint: Checkpoint, request: Request) -> Reading:
    config = _config(checkpoint, request)
    if _is_sac(checkpoint.tree):
        tree = {key: checkpoint.tree[key] for key in ("actor", _INPUT_NORMALISER) if key in checkpoint.tree}
        # Release 1.6.1 saved neither of these.
        is_recent = any(key in checkpoint.tree for key in (_INPUT_NORMALISER, "log_alpha"))
        return parts.reading("rl_games", checkpoint, tree, request, partial(_sac, _params(config), is_recent))
    tree = {path_of((name,)): tensor for name, tensor in checkpoint.tree["model"].items()}
    # Normalisers that are stored beside the model, as older releases do, replace those inside it.
    for key, path in ((_INPUT_NORMALISER, _INPUT_NORMALISER), ("reward_mean_std", _VALUE_NORMALISER)):
        for name, tensor in dig(checkpoint.tree, key, default={}).items():
            tree[path_of((path, name))] = tensor
    return parts.reading("rl_games", checkpoint, tree, request, partial(_actor_critic, _params(config)))


def surround(checkpoint: Checkpoint, request: Request, bare: Reading) -> Reading:
    params = _params(_config(checkpoint, request))
    steps = outside.saved_statistics(checkpoint, rf"^(model/)?{_INPUT_NORMALISER}/(.*/)?running_mean$")
    if np.isfinite(limit := _observation_limit(params)):
        steps.append(outside.Step(f"the run's config clips it to +-{limit:g}"))
    if np.isfinite(limit := _action_limit(params)) and not params.at("network.space.discrete").exists:
        steps.append(outside.Step(f"the run's config maps it to +-{limit:g}", "action"))
    return outside.doubted(bare, request, steps)


def _actor_critic(params: Section, net: PolicyBuilder) -> NetworkAsRead:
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
    logits = net.network(inputs, lambda: network.add(net.inputs["obs"]))
    running.denormalise_value(net, _VALUE_NORMALISER)
    if params.at("config.central_value_config").exists:
        text = "training used a central critic with inputs of its own; `value` is the policy's own value head"
        net.note("warning", "value", text)
    if network.is_discrete or model.endswith("discrete_a2c"):
        return net.whole(lambda: _choose(net, params, network, logits))
    return net.whole(lambda: _clamp(net, params, logits))


def _sac(params: Section, is_recent: bool, net: PolicyBuilder) -> NetworkAsRead:
    if (model := params.get("model.name", "soft_actor_critic")) != "soft_actor_critic":
        raise parts.unknown("model", model, net.weights.name)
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
        net.outputs["logits"] = net.dense(mlp(net, net.inputs["obs"], layers[:-1], claims), layers[-1].path)

    def act() -> None:
        steps, limit = Steps().tanh(), _action_limit(params)
        if is_recent or _bound(params) in (1, np.inf) or _sac_rescales(net):
            _onto_bounds(net, params, steps)
        elif limit < 1:
            steps.clip(-limit, limit)
        width = layers[-1].tensor("weight").shape[0] // 2
        net.continuous("action", Box.unbounded(width), parts.columns(logits, 0, width), steps)

    logits = net.network({"obs": x}, stored)
    return net.whole(act)


def _sac_rescales(net: PolicyBuilder) -> bool:
    """Since 1.6.5, training rescales the tanh to the bounds. Before, it only clamped it to them."""
    options = ("that the action is rescaled to its bounds", "that the action is only clamped to its bounds")
    why = "rl_games does so since 1.6.5, though a checkpoint without a normaliser may be from 1.6.1"
    claims = (Claim(options[0], Basis.DEFAULT, why),)
    remedy = "Confirm with --expect."
    decision = Decision("action_settings", "", claims, remedy, lambda: options, "action", flags=parts.EXPECT)
    return net.choose(decision) == options[0]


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
        return sizes.observe_shape(net, name, shape, "uint8") * (1 / 255)
    if len(shape) > 1:
        text = f"divide '{name}' by 255 if the environment gives it as uint8, which is not recorded"
        net.note("caller", "observation", text)
    return sizes.observe_shape(net, name, shape)


def _preprocess(net: PolicyBuilder, params: Section, x: ir.Value, normaliser: str) -> ir.Value:
    """The clip of Isaac Lab's wrapper or of an IsaacGymEnvs task, then the normaliser."""
    if np.isfinite(limit := _observation_limit(params)):
        x = arithmetic.clip(x, -limit, limit)
        text = f"clipping of the raw observation to +-{limit:g} (clip_observations)"
        net.note("inside", "observation", text)
    if params.get("config.normalize_input") is True and not net.weights.under(_INPUT_NORMALISER):
        isaac.require_statistics(net, params.where("config.normalize_input"))
    return running.normalise_running(net, x, normaliser)


def _observation_limit(params: Section) -> float:
    task = Section(params.config, "task.env")
    return params.number("env.clip_observations", task.number("clipObservations", np.inf))


def _bound(params: Section) -> float:
    """The action space's bound, or infinity if no file has it. An IsaacGymEnvs task's is 1."""
    return 1.0 if Section(params.config, "task.env").exists else _action_limit(params)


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
        steps.then(ir.Step(f"{squash.kind} of the mean", squash))
    if params.flag("config.clip_actions", default=True):
        _onto_bounds(net, params, steps.clip(-1.0, 1.0, "clipping of the mean to +-1"))
    else:
        _environments_clip(params, steps)
    net.continuous("action", Box.unbounded(mean.width), mean, steps)


def _onto_bounds(net: PolicyBuilder, params: Section, steps: Steps) -> None:
    """From [-1, 1] to the action that the environment takes."""
    if np.isinf(bound := _bound(params)):
        text = "rescale the action from [-1, 1] to the environment's bounds, which are not saved"
        net.note("caller", "action", text)
    elif bound != 1:
        steps.rescale(-bound, bound)
    elif _action_limit(params) < 1:
        _environments_clip(params, steps)


def _environments_clip(params: Section, steps: Steps) -> None:
    limit = _action_limit(params)
    steps.clip(-limit, limit, f"clipping of the action to +-{limit:g} (clip_actions)")


TRAINER = Trainer(matches, read, surround)
