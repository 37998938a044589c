"""SBX: Stable-Baselines3's zips and VecNormalize, with Flax networks."""

from functools import partial

from .. import ir
from ..formats.containers.checkpoint import Checkpoint, Data, Global, Instance, class_name, dig
from ..ir.formulas import arithmetic, views
from ..ir.spaces import Box, Discrete, MultiBinary
from ..reading import Reading, Request
from ..wiring.assemble import NetworkAsRead
from . import Trainer, gym_spaces, parts, pickled_activations
from .parts import Claims, PolicyBuilder, Steps
from .sb3 import model as sb3_model, policy as sb3_policy
from .sb3.normalizer import Normalizer

_RENORM_EPSILON = 1e-3


def matches(checkpoint: Checkpoint) -> bool:
    return checkpoint.format == "stable-baselines3" and isinstance(
        checkpoint.extras.settings.get("policy"), Instance
    )


def read(checkpoint: Checkpoint, request: Request) -> Reading:
    normalizer = sb3_model.normalizer_of(checkpoint, request).settled()
    build = partial(_build, checkpoint.extras.settings["policy"], normalizer)
    return parts.reading("sbx", checkpoint, checkpoint.tree, request, build)


def _build(policy: Instance, normalizer: Normalizer, net: PolicyBuilder) -> NetworkAsRead:
    net.leave_out("a target network", "actor_target", "qf_target", "qf1_target", "qf2_target")
    if net.weights.under("actor"):
        net.leave_out("a critic that needs an action", "qf", "qf1", "qf2", "qf_batch_stats")
    obs = _observe(net, policy, normalizer)
    logits = net.network({"obs": obs}, lambda: _stored_network(net, policy))
    net.notes += normalizer.notes
    return net.whole(lambda: _act(net, policy, logits))


def _observe(net: PolicyBuilder, policy: Instance, normalizer: Normalizer) -> ir.Value:
    """SBX makes no one-hots: a discrete observation goes in as a number."""
    spaces = gym_spaces.leaves(dig(policy, "observation_space"), "obs")
    normalizer.check_keys(spaces)
    values = [
        arithmetic.as_float(sb3_policy.raw_observation(net, name, space, normalizer))
        for name, space in spaces.items()
    ]
    if len(values) == 1 and len(values[0].row) == 3:
        return values[0]
    return views.concat([views.flatten(x) for x in values], 1)


def _stored_network(net: PolicyBuilder, policy: Instance) -> None:
    under = net.weights.under
    root = "actor" if under("actor") else "qf"
    modules = [dig(policy, name) for name in (root, "vf") if under(name)]
    extractors = filter(None, (dig(module, "features_extractor") for module in modules))
    for kind in (policy.kind, *(module.kind for module in modules), *extractors):
        if not (isinstance(kind, Global) and kind.module.startswith("sbx.")):
            raise parts.unknown("class", class_name(kind), net.weights.name)
    stored = dig(
        modules[0], "activation_fn", default=Global("jax.nn", "relu")
    )  # early releases had only ReLU
    claims = pickled_activations.read(stored, "activation_fn").claims
    is_gaussian = root == "actor" and not under("vf") and not policy.kind.module.startswith("sbx.td3")
    dense = [layer.path for layer in under(root) if layer.path.startswith(f"{root}/Dense_")]
    if is_gaussian:
        net.leave_out("exploration noise", dense.pop())
    if under(f"{root}/SimbaResidualBlock_0"):
        features = _simba(net, claims, dense[0])
    else:
        features = _hidden(net, claims, root, dense[:-1], dig(modules[0], "use_batch_norm", default=False))
    net.outputs["logits"] = net.dense(features, dense[-1])
    if under("vf"):
        *hidden, head = (layer.path for layer in under("vf") if layer.path.startswith("vf/Dense_"))
        net.outputs["value"] = net.dense(_hidden(net, claims, "vf", hidden, is_normalised=False), head)


def _hidden(net: PolicyBuilder, claims: Claims, root: str, dense: list[str], is_normalised: bool) -> ir.Value:
    """An MLP, perhaps behind a NatureCNN. CrossQ normalises its input, and again after each activation."""
    x = net.inputs["obs"]
    if net.weights.under(cnn := f"{root}/NatureCNN_0"):
        x = views.move_axis(x * (1 / 255), 1, -1)
        for index, stride in enumerate(sb3_policy.NATURE_STRIDES):
            x = net.activate(parts.conv(net, x, f"{cnn}/Conv_{index}", parts.Slide(stride)), claims)
        dense = [f"{cnn}/Dense_0", *dense]
    x = views.flatten(x)
    if is_normalised:
        x = _normalised(net, x, root, 0)
    else:
        net.leave_out("not used without batch_norm_actor", f"{root}/BatchRenorm_0", f"{root}_batch_stats")
    for index, path in enumerate(dense, start=1):
        x = net.activate(net.dense(x, path), claims)
        if is_normalised:
            x = _normalised(net, x, root, index)
    return x


def _simba(net: PolicyBuilder, claims: Claims, first: str) -> ir.Value:
    """Residual blocks that begin with a norm. CrossQ's has one more norm, on the input."""
    x = views.flatten(net.inputs["obs"])
    normalises_input = bool(net.weights.under("actor/BatchRenorm_1"))
    if normalises_input:
        x = _normalised(net, x, "actor", 0)
    x = net.dense(x, first)
    index = 0
    while net.weights.under(block := f"actor/SimbaResidualBlock_{index}"):
        hidden = net.activate(net.dense(_normalised(net, x, block, 0), f"{block}/Dense_0"), claims)
        x = x + net.dense(hidden, f"{block}/Dense_1")
        index += 1
    return _normalised(net, x, "actor", 1 if normalises_input else 0)


def _normalised(net: PolicyBuilder, x: ir.Value, module: str, index: int) -> ir.Value:
    """Through a module's layer norm or batch renormalisation of this number."""
    if (path := f"{module}/LayerNorm_{index}") in net.weights.layers:
        return net.layer("layer_norm", x, weights=path)
    path = f"{module}/BatchRenorm_{index}"
    statistics = path.replace("actor", "actor_batch_stats", 1)
    net.leave_out("a limit that only training uses", f"{statistics}/r_max", f"{statistics}/d_max")
    roles = {
        "weight": f"{path}/scale",
        "bias": f"{path}/bias",
        "mean": f"{statistics}/mean",
        "variance": f"{statistics}/var",
    }
    return net.layer("batch_norm", x, weights=roles, epsilon=_RENORM_EPSILON)


def _act(net: PolicyBuilder, policy: Data, logits: ir.Value) -> None:
    space = sb3_policy.action_space(policy.attributes)
    if isinstance(space, MultiBinary):
        space = Discrete((2,) * space.width)
    if not isinstance(space, Box):
        net.discrete("action", space, logits)
        return
    steps = Steps()
    if not net.weights.under("vf"):
        steps.tanh().rescale(space.low, space.high)
    elif dig(policy, "_squash_output"):
        steps.clip(-1, 1, "clipping of the mean to +-1").rescale(space.low, space.high)
    else:
        steps.clip(space.low, space.high)
    net.continuous("action", space, logits, steps)


TRAINER = Trainer(matches, read, sb3_model.surround, takes_normalizer=True)
