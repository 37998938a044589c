"""RLlib's new API stack: the default RLModules."""

import re
from functools import partial

from ... import ir
from ...formats.containers.checkpoint import Checkpoint, Data, Global, class_name
from ...guessing.dueling import dueling
from ...ir.formulas import arithmetic, views
from ...ir.spaces import Box, Spaces
from ...reading import Reading, Request
from ...wiring.assemble import NetworkAsRead
from .. import Trainer, gym_spaces, parts
from ..parts import PolicyBuilder, outside
from . import actions, connectors, layers

_MODULES = re.compile(r"(?:Default)?(PPO|APPO|IMPALA|BC|DQN|DQNRainbow|SAC|CQL|IQL|TQC)TorchRLModule")
_LIKE_SAC = ("SAC", "CQL", "IQL", "TQC")
_ENCODERS = ("encoder/encoder", "encoder/actor_encoder", "pi_encoder", "_encoder", "encoder")
_CRITIC_ENCODERS = ("encoder/critic_encoder", "vf_encoder")
_LAYER_NORM_EPSILON = 1e-3


def matches(checkpoint: Checkpoint) -> bool:
    return checkpoint.format == "rllib (new stack)"


def policies(checkpoint: Checkpoint) -> list[str]:
    return list(checkpoint.tree)


def read(checkpoint: Checkpoint, request: Request) -> Reading:
    module = checkpoint.tree[request.policy]
    return parts.reading(
        "rllib",
        checkpoint,
        module["weights"],
        request,
        partial(_build, module["made"], checkpoint.extras.settings),
    )


def surround(checkpoint: Checkpoint, request: Request, bare: Reading) -> Reading:
    return outside.doubted(bare, request, connectors.steps_before_module(checkpoint.extras.settings))


def _build(made: Data, around: Data, net: PolicyBuilder) -> NetworkAsRead:
    settings = made["ctor_args_and_kwargs"][1]
    model = settings.get("model_config")
    for path in {path.partition("/")[0] for path in net.weights.tensors}:
        if re.match(r"_?target_|qf|_old_", path):
            net.leave_out("a target network, or a critic that needs an action", path)
    bounds = (path for path in net.weights.tensors if path.endswith("clip_param_const"))
    net.leave_out("a bound on the log deviation", *bounds)
    spaces = gym_spaces.leaves(settings["action_space"], "action", is_sorted=True)
    net.bare_input = connectors.observe(net, settings["observation_space"], around)

    def stored() -> None:
        algorithm = _algorithm(net, made["class"], settings.get("catalog_class"))
        if algorithm.startswith("DQN"):
            _dqn(net, model, centres_actions=algorithm == "DQNRainbow")
        else:
            _policy(net, model, spaces, is_sac=algorithm in _LIKE_SAC)

    logits = net.network({"obs": net.bare_input}, stored)
    if settings.get("inference_only"):
        net.missing["value"] = "an inference-only module has no critic"
    mapping = connectors.action_mapping(net, spaces, around)
    return net.whole(lambda: actions.act(net, spaces, logits, mapping))


def _algorithm(net: PolicyBuilder, module: Data, catalog: Data) -> str:
    """Whose default module this is."""
    is_rllibs = isinstance(module, Global) and module.module.startswith("ray.")
    if not is_rllibs or (found := _MODULES.fullmatch(module.name)) is None:
        raise parts.unknown("module class", class_name(module), net.weights.name)
    if catalog and not str(catalog).startswith("ray."):
        raise parts.unknown("catalog class", class_name(catalog), net.weights.name)
    return found[1]


def _head(net: PolicyBuilder, x: ir.Value, part: str, model: Data) -> ir.Value:
    activation = layers.activation(net, model, "head_fcnet_activation")
    return activation.mlp(net, x, net.weights.under(f"{part}/net/mlp"), False, _LAYER_NORM_EPSILON)


def _encode(net: PolicyBuilder, part: str, model: Data) -> ir.Value:
    """An MLP or a CNN, which a recurrent encoder holds as its tokenizer."""
    under, x = net.weights.under, net.inputs["obs"]
    for layer in under(part):
        if not re.search(r"/net/(mlp|0/cnn)/|/(lstm|gru)$", layer.path):
            raise parts.unknown("encoder layer", layer.path, net.weights.name)
    stack = f"{part}/tokenizer" if under(f"{part}/tokenizer") else part
    if convolutions := [layer for layer in under(f"{stack}/net/0/cnn") if layer.kind == "conv"]:
        x = views.flatten(layers.convolve(net, x, convolutions, model, pad_last=True))
    else:
        activation = layers.activation(net, model, "fcnet_activation")
        x = activation.mlp(net, x, under(f"{stack}/net/mlp"), True, _LAYER_NORM_EPSILON)
    return net.recur(net.recur(x, f"{part}/lstm"), f"{part}/gru")


def _policy(net: PolicyBuilder, model: Data, spaces: Spaces, is_sac: bool) -> None:
    under = net.weights.under
    features = _encode(net, next(filter(under, _ENCODERS)), model)
    head = "_pi_head" if under("_pi_head") else "pi"
    logits = _head(net, features, head, model)
    if f"{head}/log_std" in net.weights.tensors:
        logits = parts.with_log_std(net, logits, f"{head}/log_std")
    bound = net.weights.tensors.get(f"{head}/log_std_clip_param_const")
    if bound and not is_sac and isinstance(spaces.get("action"), Box):  # SAC's head never applies its bound
        logits = _clip_log_std(logits, float(bound.read().item()))
    net.outputs["logits"] = logits
    if under("vf/net"):
        if critic := next(filter(under, _CRITIC_ENCODERS), None):
            features = _encode(net, critic, model)
        net.outputs["value"] = _head(net, features, "vf", model)


def _clip_log_std(logits: ir.Value, limit: float) -> ir.Value:
    half = logits.width // 2
    log_std = arithmetic.clip(views.cut(logits, 1, half), -limit, limit)
    return views.concat([views.cut(logits, 1, 0, half), log_std], 1)


def _dqn(net: PolicyBuilder, model: Data, centres_actions: bool) -> None:
    """With atoms, dueling shifts all of an action's atoms alike, which a softmax ignores.

    The older DQNRainbow module also subtracts each atom's mean over the actions, which matters.
    """
    atoms, is_dueling = layers.atoms_of(net, model), bool(net.weights.under("vf/net"))
    features = _encode(net, "encoder", model)
    q = _head(net, features, "af", model)
    if atoms > 1:
        net.leave_out("it shifts all atoms alike, which their softmax ignores", "vf")
        scores = layers.by_action(q, atoms)
        if is_dueling and centres_actions:
            scores = layers.centred(scores)
        q = layers.expected_value(scores, model)
    elif is_dueling:
        q = dueling(q, _head(net, features, "vf", model))
    net.outputs["logits"] = q


TRAINER = Trainer(matches, read, surround, policies)
