"""Stable-Baselines3 and sb3-contrib."""

from functools import partial

from .. import ir
from ..containers.checkpoint import Checkpoint, Data, Global, class_name, dig
from ..errors import ShapeError
from ..ir import activations, ops
from ..ir.spaces import Box, Discrete, MultiBinary, Space
from ..ir.tensor import Tensor
from ..reading import Reading, Request
from ..weights.layers import clean_path
from ..wiring import spec
from ..wiring.assemble import Assembly
from . import gym_spaces, parts
from .parts import Claims, PolicyBuilder, Steps
from .sb3_normalizer import Normalizer, find_normalizer

_PACKAGES = ("stable_baselines3", "sb3_contrib", "torchy_baselines")
_EXTRACTORS = ("FlattenExtractor", "NatureCNN", "CombinedExtractor")
_NATURE_STRIDES = {"0": 4, "2": 2, "4": 1}


def matches(checkpoint: Checkpoint) -> bool:
    return checkpoint.format == "stable-baselines3"


def read(checkpoint: Checkpoint, request: Request) -> Reading:
    normalizer = find_normalizer(checkpoint, request)
    return parts.reading(
        "stable-baselines3",
        checkpoint,
        checkpoint.tree,
        request,
        partial(_build, checkpoint.extras, normalizer),
    )


def _is_theirs(kind: Data) -> bool:
    return isinstance(kind, Global) and kind.module.partition(".")[0] in _PACKAGES


def _build(data: Data, normalizer: Normalizer, net: PolicyBuilder) -> Assembly:
    options, kind = dig(data, "policy_kwargs", default={}), data["policy_class"]
    has = {path.partition("/")[0] for path in net.weights.layers}
    family = next((f for f in ("action_net", "q_net", "quantile_net", "actor") if f in has), None)
    extractor = options.get("features_extractor_class")
    if not net.request.spec:
        if family is None or not _is_theirs(kind) or class_name(kind).startswith(("ARS", "CrossQ")):
            raise parts.unknown("policy class", class_name(kind), net.weights.name)
        if extractor and not (_is_theirs(extractor) and extractor.name in _EXTRACTORS):
            raise parts.unknown("feature extractor", class_name(extractor), net.weights.name)
    net.leave_out("a target network", "q_net_target", "quantile_net_target", "actor_target", "critic_target")
    net.leave_out("a critic that needs an action", *(["critic"] if family == "actor" else []))
    net.leave_out("exploration noise", "sde_features_extractor", "actor/sde_features_extractor")
    spaces = gym_spaces.leaves(data["observation_space"], "obs")
    normalizer.check_keys(spaces)
    inputs = {name: _observe(net, name, space, options, normalizer) for name, space in spaces.items()}
    (space,) = gym_spaces.leaves(data["action_space"], "action").values()
    chosen = options.get("activation_fn", Global("torch.nn", "Tanh" if family == "action_net" else "ReLU"))
    is_torchs = isinstance(chosen, Global) and chosen.module.startswith("torch.nn")
    claims = parts.recorded(
        class_name(chosen) if is_torchs else f"custom {class_name(chosen)}", "activation_fn"
    )
    stored = {"action_net": _actor_critic, "actor": _actor}.get(
        family or "", partial(_q_network, family, space)
    )
    logits = net.network(inputs, lambda: stored(net, claims, options))
    net.needs_mask = "Maskable" in class_name(kind)
    net.notes += normalizer.notes
    return net.whole(lambda: _act(net, space, logits, options, is_off_policy=family == "actor"))


def _observe(net: PolicyBuilder, name: str, space: Space, options: Data, normalizer: Normalizer) -> ir.Value:
    is_bytes = isinstance(space, Box) and space.dtype == "uint8" and len(space.shape) == 3
    is_image = is_bytes and isinstance(space, Box) and (space.low == 0).all() and (space.high == 255).all()
    x = normalizer.apply(net, name, net.observe(name, space, "uint8" if is_image else "float32"))
    if is_image:
        net.note("caller", "observation", f"give '{name}' in the saved space's layout, {list(space.shape)}")
    if is_image and options.get("normalize_images", True):
        net.note("inside", "observation", "division of images by 255")
        x = ir.apply(ops.Affine(scale=Tensor.of(1 / 255)), ir.apply(ops.ToFloat(), x))
    return ir.apply(ops.ToFloat(), x) if len(space.shape) == 3 else net.encode(x, space, from_start=False)


def _features(net: PolicyBuilder, extractor: str) -> ir.Value:
    """Each part of the observation flattened, or through a NatureCNN where one is stored."""
    features = []
    for name, x in net.inputs.items():
        places = (f"{extractor}/extractors/{clean_path(name)}", extractor)
        if cnn := next((place for place in places if f"{place}/cnn/0" in net.weights.layers), None):
            for index, stride in _NATURE_STRIDES.items():
                x = net.fixed(
                    net.add(spec.Conv(weights=f"{cnn}/cnn/{index}", stride=stride), x), activations.RELU
                )
            x = net.fixed(net.dense(net.add(spec.Flatten(), x), f"{cnn}/linear/0"), activations.RELU)
        features.append(net.add(spec.Flatten(), x) if len(x.shape) > 1 else x)
    return net.add(spec.Concat(), *features) if len(features) > 1 else features[0]


def _actor_critic(net: PolicyBuilder, claims: Claims, options: Data) -> None:
    under = net.weights.under
    is_shared = options.get("share_features_extractor", True)
    copies = ("pi_features_extractor", "vf_features_extractor") if is_shared else ("features_extractor",)
    net.leave_out("a second name of the feature extractor", *copies)
    features = _features(net, "features_extractor" if is_shared else "pi_features_extractor")
    actor = net.recur(features, "lstm_actor")
    critic = features if is_shared else _features(net, "vf_features_extractor")
    if under("lstm_critic"):
        critic = net.recur(critic, "lstm_critic")
    elif under("lstm_actor"):
        critic = net.dense(critic, "critic") if under("critic") else actor
    trunk = net.mlp(actor, under("mlp_extractor/shared_net"), claims, activate_last=True)
    critic = trunk if critic is actor else net.mlp(critic, under("mlp_extractor/shared_net"), claims, True)
    net.outputs["logits"] = net.dense(
        net.mlp(trunk, under("mlp_extractor/policy_net"), claims, True), "action_net"
    )
    net.outputs["value"] = net.dense(
        net.mlp(critic, under("mlp_extractor/value_net"), claims, True), "value_net"
    )


def _q_network(family: str | None, space: Space, net: PolicyBuilder, claims: Claims, options: Data) -> None:
    x = _features(net, f"{family}/features_extractor")
    x = net.mlp(x, net.weights.under(f"{family}/{family}"), claims, activate_last=False)
    if family == "quantile_net":
        x = net.add(
            spec.Flatten(), net.add(spec.Mean(axis=0), net.add(spec.Reshape(shape=[-1, space.width]), x))
        )
    net.outputs["logits"] = x


def _actor(net: PolicyBuilder, claims: Claims, options: Data) -> None:
    layers = [*net.weights.under("actor/latent_pi"), *net.weights.under("actor/mu")]
    net.outputs["logits"] = net.mlp(
        _features(net, "actor/features_extractor"), layers, claims, activate_last=False
    )


def _act(net: PolicyBuilder, space: Space, logits: ir.Value, options: Data, is_off_policy: bool) -> None:
    if isinstance(space, MultiBinary) and net.needs_mask:
        space = Discrete((2,) * space.width)
    if isinstance(space, Discrete):
        return net.discrete("action", space, logits)
    if isinstance(space, MultiBinary):
        if logits.shape != space.shape:
            raise ShapeError(f"the head gives {logits.width} numbers but the action space is {space}")
        action = ir.apply(ops.Positive(), logits)
        net.note("inside", "action", "1 where a logit is positive")
        return net.heads.append(ir.Head("action", space, logits, action, action))
    steps = Steps()
    if is_off_policy and options.get("use_sde") and (limit := options.get("clip_mean", 2.0)) > 0:
        steps.clip(-limit, limit, f"clipping of the mean to +-{limit:g}")
    if is_off_policy or options.get("squash_output"):
        steps.tanh().rescale(space.low, space.high)
    else:
        steps.clip(space.low, space.high)
    return net.continuous("action", space, logits, steps)
