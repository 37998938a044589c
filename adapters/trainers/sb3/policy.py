"""A policy's networks and its action, from the settings that it was made with."""

from itertools import groupby

from ... import ir
from ...errors import ShapeError
from ...formats.containers.checkpoint import Data, Global, class_name, dig
from ...formats.weights.layers import Layer, clean_path
from ...ir import ops
from ...ir.formulas import arithmetic, reductions, views
from ...ir.spaces import Box, Discrete, MultiBinary, Space, Spaces
from ...wiring.assemble import NetworkAsRead
from .. import gym_spaces, parts, pickled_activations
from ..parts import PolicyBuilder, Steps
from ..pickled_activations import Nonlinearity
from .normalizer import Normalizer

NATURE_STRIDES = (4, 2, 1)

_PACKAGES = ("stable_baselines3", "sb3_contrib", "torchy_baselines")
_EXTRACTORS = ("FlattenExtractor", "NatureCNN", "CombinedExtractor")
_RENORM_ROLES = {"weight": "scale", "bias": "bias", "mean": "ra_mean", "variance": "ra_var"}


def is_theirs(kind: Data) -> bool:
    return isinstance(kind, Global) and kind.module.partition(".")[0] in _PACKAGES


def _is_known_extractor(kind: Data) -> bool:
    return kind is None or (is_theirs(kind) and kind.name in _EXTRACTORS)


def is_ars(net: PolicyBuilder) -> bool:
    """ARS's `action_net` is the whole network, and there is no critic."""
    return bool(net.weights.under("action_net/0")) and not net.weights.under("value_net")


def is_image(space: Space) -> bool:
    is_bytes = isinstance(space, Box) and space.dtype == "uint8" and len(space.shape) == 3
    return is_bytes and isinstance(space, Box) and bool((space.low == 0).all() and (space.high == 255).all())


def action_space(settings: Data) -> Space:
    (space,) = gym_spaces.leaves(settings["action_space"], "action").values()
    return space


def raw_observation(net: PolicyBuilder, name: str, space: Space, normalizer: Normalizer) -> ir.Value:
    """A graph input, as VecNormalize hands it to the policy."""
    x = net.observe(name, space, "uint8" if is_image(space) else "float32")
    if is_image(space):
        net.note("caller", "observation", f"give '{name}' in the saved space's layout, {list(space.shape)}")
    return normalizer.apply(net, name, space, x)


def build(net: PolicyBuilder, settings: Data, spaces: Spaces, normalizer: Normalizer) -> NetworkAsRead:
    is_off_policy = bool(net.weights.under("actor"))
    net.leave_out("a target network", "q_net_target", "quantile_net_target", "actor_target", "critic_target")
    net.leave_out("exploration noise", "sde_features_extractor", "actor/sde_features_extractor")
    if is_off_policy:
        net.leave_out("a critic that needs an action", "critic")
    normalizer.check_keys(spaces)
    inputs = {name: _observe(net, name, space, settings, normalizer) for name, space in spaces.items()}
    logits = net.network(inputs, lambda: _stored_network(net, settings))
    net.notes += normalizer.notes
    return net.whole(lambda: _act(net, logits, settings, is_off_policy))


def _observe(net: PolicyBuilder, name: str, space: Space, settings: Data, normalizer: Normalizer) -> ir.Value:
    x = raw_observation(net, name, space, normalizer)
    if is_image(space) and settings.get("normalize_images", True):
        net.note("inside", "observation", "division of images by 255")
        x = x * (1 / 255)
    return arithmetic.as_float(x) if len(space.shape) == 3 else net.encode(x, space, from_start=False)


def _stored_network(net: PolicyBuilder, settings: Data) -> None:
    under = net.weights.under
    if not _is_known_extractor(extractor := settings.get("features_extractor_class")):
        raise parts.unknown("feature extractor", class_name(extractor), net.weights.name)
    usual = Global("torch.nn", "Tanh" if under("value_net") else "ReLU")
    activation = pickled_activations.read(settings.get("activation_fn", usual), "activation_fn")
    if is_ars(net):
        features = _features(net, "features_extractor")
        net.outputs["logits"] = activation.mlp(net, features, under("action_net"), activate_last=False)
    elif under("action_net"):
        _actor_critic(net, activation, settings.get("share_features_extractor", True))
    elif under("actor"):
        _actor(net, activation, dig(settings, "batch_norm_eps", default=1e-3))
    else:
        _q_network(net, activation, action_space(settings).width)


def _features(net: PolicyBuilder, extractor: str) -> ir.Value:
    """Each part of the observation flattened, or through a NatureCNN where one is stored."""
    features = []
    for name, x in net.inputs.items():
        places = (f"{extractor}/extractors/{clean_path(name)}", extractor)
        if cnn := next((place for place in places if f"{place}/cnn/0" in net.weights.layers), None):
            for layer, stride in zip(net.weights.under(f"{cnn}/cnn"), NATURE_STRIDES, strict=True):
                x = arithmetic.activate(net.layer("conv", x, weights=layer.path, stride=stride), "relu")
            x = arithmetic.activate(net.dense(views.flatten(x), f"{cnn}/linear/0"), "relu")
        features.append(views.flatten(x))
    return views.concat(features, 1)


def _actor_critic(net: PolicyBuilder, activation: Nonlinearity, is_shared: bool) -> None:
    under = net.weights.under

    def hidden(x: ir.Value, name: str) -> ir.Value:
        return activation.mlp(net, x, under(f"mlp_extractor/{name}"), activate_last=True)

    copies = ("pi_features_extractor", "vf_features_extractor") if is_shared else ("features_extractor",)
    net.leave_out("a second name of the feature extractor", *copies)
    features = _features(net, "features_extractor" if is_shared else "pi_features_extractor")
    actor = net.recur(features, "lstm_actor")
    critic = features if is_shared else _features(net, "vf_features_extractor")
    if under("lstm_critic"):
        critic = net.recur(critic, "lstm_critic")
    elif under("lstm_actor"):
        critic = net.dense(critic, "critic") if under("critic") else actor
    trunk = hidden(actor, "shared_net")
    critic = trunk if critic is actor else hidden(critic, "shared_net")
    net.outputs["logits"] = net.dense(hidden(trunk, "policy_net"), "action_net")
    net.outputs["value"] = net.dense(hidden(critic, "value_net"), "value_net")


def _q_network(net: PolicyBuilder, activation: Nonlinearity, choices: int) -> None:
    name = "quantile_net" if net.weights.under("quantile_net") else "q_net"
    x = _features(net, f"{name}/features_extractor")
    x = activation.mlp(net, x, net.weights.under(f"{name}/{name}"), activate_last=False)
    if name == "quantile_net":
        x = reductions.reduce("mean", views.regroup(x, 1, 2, [-1, choices]), [1])
    net.outputs["logits"] = x


def _actor(net: PolicyBuilder, activation: Nonlinearity, renorm_epsilon: float) -> None:
    """TD3 keeps all its layers in `mu`. CrossQ has a batch renormalisation round each of its hidden ones."""

    def is_renorm(layer: Layer) -> bool:
        return f"{layer.path}/ra_var" in net.weights.tensors

    x = _features(net, "actor/features_extractor")
    for are_renorms, layers in groupby(net.weights.under("actor/latent_pi"), is_renorm):
        if are_renorms:
            (renorm,) = layers
            roles = {role: f"{renorm.path}/{name}" for role, name in _RENORM_ROLES.items()}
            x = net.layer("batch_norm", x, weights=roles, epsilon=renorm_epsilon)
        else:
            x = activation.mlp(net, x, list(layers), activate_last=True)
    net.outputs["logits"] = activation.mlp(net, x, net.weights.under("actor/mu"), activate_last=False)


def _act(net: PolicyBuilder, logits: ir.Value, settings: Data, is_off_policy: bool) -> None:
    space = action_space(settings)
    if isinstance(space, MultiBinary) and (net.needs_mask or logits.width == 2 * space.width):
        space = Discrete((2,) * space.width)  # MaskablePPO has a logit for off and one for on
    if isinstance(space, Discrete):
        net.discrete("action", space, logits)
    elif isinstance(space, Box):
        net.continuous("action", space, logits, _steps(net, space, settings, is_off_policy))
    elif logits.row == space.shape:
        action = ir.apply(ops.Positive(), logits)
        net.note("inside", "action", "1 where a logit is positive")
        net.heads.append(ir.Head("action", space, logits, action, action))
    else:
        raise ShapeError(f"the head gives {logits.width} numbers but the action space is {space}")


def _steps(net: PolicyBuilder, space: Box, settings: Data, is_off_policy: bool) -> Steps:
    steps = Steps()
    if is_off_policy:
        if settings.get("use_sde") and (limit := settings.get("clip_mean", 2.0)) > 0:
            steps.clip(-limit, limit, f"clipping of the mean to +-{limit:g}")
        return steps.tanh().rescale(space.low, space.high)
    if not settings.get("squash_output", is_ars(net)):
        return steps.clip(space.low, space.high)
    # Before 2.2 PPO could have squash_output without gSDE, and then rescaled a mean that was never squashed.
    if is_ars(net) or settings.get("use_sde"):
        steps.tanh()
    return steps.rescale(space.low, space.high)
