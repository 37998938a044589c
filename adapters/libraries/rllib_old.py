"""RLlib's old API stack: Policy and ModelV2, in torch and TensorFlow."""

import re
from functools import partial

from .. import ir
from ..containers.checkpoint import Checkpoint, Data, class_name, dig
from ..decisions import Basis, Claim
from ..errors import RefusedError
from ..guessing.arrange import arrange_layers
from ..guessing.infer import Evidence, dueling
from ..ir import activations, ops
from ..ir.spaces import Space
from ..ir.tensor import Tensor
from ..reading import Reading, Request
from ..weights.layers import Layer
from ..wiring import spec
from ..wiring.assemble import Assembly
from . import gym_spaces, parts, rllib_shared
from .parts import PolicyBuilder

_POLICIES = re.compile(
    r"(PPO|APPO|I[Mm][Pp][Aa][Ll][Aa]|VTrace|A[23]C|PG|MARWIL|BC|DQN)(Torch|TF[12]?)Policy(_\w+)?"
)
_FILTERS = ("MeanStdObservationFilterAgentConnector", "ConcurrentMeanStdObservationFilterAgentConnector")
_CONNECTORS = (
    "ObsPreprocessorConnector",
    "StateBufferConnector",
    "ViewRequirementAgentConnector",
    "ClipRewardAgentConnector",
    "ConvertToNumpyConnector",
    "NormalizeActionsConnector",
    "ClipActionsConnector",
    "ImmutableActionsConnector",
    *_FILTERS,
)
_UNSUPPORTED = ("use_attention", "lstm_use_prev_action", "lstm_use_prev_reward")


def matches(checkpoint: Checkpoint) -> bool:
    return checkpoint.format == "rllib (old stack)"


def policies(checkpoint: Checkpoint) -> list[str]:
    return list(checkpoint.tree)


def read(checkpoint: Checkpoint, request: Request) -> Reading:
    state = checkpoint.tree[request.policy]
    weights = state["weights"]
    if not isinstance(weights, dict):
        raise parts.unknown("unnamed weights of", dig(state, "policy_spec", "policy_class"), checkpoint.name)
    if len(scopes := {name.partition("/")[0] for name in weights}) == 1 and scopes != set(weights):
        # TensorFlow puts the policy's id before each name.
        weights = {name.partition("/")[2]: tensor for name, tensor in weights.items()}
    return parts.reading("rllib", checkpoint, weights, request, partial(_build, state))


def _build(state: Data, net: PolicyBuilder) -> Assembly:
    described, name = state["policy_spec"], net.weights.name
    config, kind = described["config"], class_name(described["policy_class"]).rpartition(".")[2]
    model = dig(config, "model")
    if not (net.request.spec or dig(model, "custom_model") or _POLICIES.fullmatch(kind)) or "SAC" in kind:
        raise parts.unknown("policy class", kind, name)
    if distribution := dig(model, "custom_action_dist"):
        raise parts.unknown("action distribution", class_name(distribution), name)
    if preprocessor := dig(model, "custom_preprocessor"):
        raise parts.unknown("preprocessor", class_name(preprocessor), name)
    net.bare_input = _filter(net, _preprocess(net, described["observation_space"], config), state, config)
    stored = _custom if dig(model, "custom_model") else _dqn if kind.startswith("DQN") else _fully_connected
    logits = net.network({"obs": net.bare_input}, lambda: stored(net, config))
    actions = gym_spaces.leaves(described["action_space"]["space"], "action", is_sorted=True)
    unsquash = dig(config, "normalize_actions", default=True)
    clip = dig(config, "clip_actions", default=False)
    return net.whole(lambda: rllib_shared.act(net, actions, logits, unsquash, clip))


def _preprocess(net: PolicyBuilder, stored: Data, config: Data) -> ir.Value:
    original = dig(stored, "original_space", "space")
    spaces = gym_spaces.leaves(original or stored["space"], "obs", is_sorted=True)
    if list(spaces) != list(gym_spaces.leaves(original or stored["space"], "obs")):
        warning = (
            "the observation's keys were declared unsorted; they are joined sorted, "
            "unless the env gave an OrderedDict"
        )
        net.note("warning", "observation", warning)

    def encoded(name: str, space: Space) -> ir.Value:
        x = net.encode(net.observe(name, space), space)
        if original is None or space.shape != (128,) or isinstance(x.op, ops.OneHot):
            return x
        net.note("inside", "observation", "(x - 128) / 128, as RLlib takes 128 numbers for Atari RAM")
        return ir.apply(ops.Affine(Tensor.of(128.0), Tensor.of(1 / 128)), x)

    return ir.apply(ops.Concat(0), *(encoded(name, space) for name, space in spaces.items()))


def _filter(net: PolicyBuilder, x: ir.Value, state: Data, config: Data) -> ir.Value:
    pipelines = [dig(state, "connector_configs", side, "1", default=[]) for side in ("agent", "action")]
    connectors = {name: settings for pipeline in pipelines for name, settings in pipeline}
    if strangers := [name for name in connectors if name not in _CONNECTORS]:
        raise parts.unknown("connector", strangers[0], net.weights.name)
    settings = next((connectors[name] for name in _FILTERS if name in connectors), None)
    if net.request.no_normalizer:
        return x
    if settings:
        statistics = settings["running_stats"][0]
        return rllib_shared.mean_std_filter(
            net, x, statistics, settings["demean"], settings["destd"], settings["clip"]
        )
    if (kind := dig(config, "observation_filter", default="NoFilter")) != "NoFilter":
        raise RefusedError(
            f"{net.weights.name} was trained with the filter {class_name(kind)}, but the policy holds no "
            "statistics. Save it with connectors enabled, or say --normalizer none and filter the "
            "observations yourself."
        )
    return x


def _named(net: PolicyBuilder, pattern: str) -> list[Layer]:
    """The layers under either framework's name for a part, in numbered order."""
    return [layer for layer in net.weights.under("") if re.fullmatch(pattern, layer.path)]


def _trunk(net: PolicyBuilder, model: Data, pattern: str) -> ir.Value:
    if settings := [
        key for key in _UNSUPPORTED if dig(model, key) and (key == "use_attention" or dig(model, "use_lstm"))
    ]:
        raise parts.unknown("model setting", settings[0], net.weights.name)
    if other := _named(net, r"(_convs|conv\d|cnn_\d|flatten_\d|post_fc_stack).*"):
        raise parts.unknown("vision or complex-input network", other[0].path, net.weights.name)
    key = "fcnet_activation" if dig(model, "fcnet_hiddens", default=[256]) else "post_fcnet_activation"
    return net.mlp(
        net.inputs["obs"], _named(net, pattern), parts.recorded(dig(model, key), key), activate_last=True
    )


def _fully_connected(net: PolicyBuilder, config: Data) -> None:
    model = dig(config, "model")
    if dig(model, "no_final_linear"):
        raise parts.unknown("model setting", "no_final_linear", net.weights.name)
    x = critic = net.recur(_trunk(net, model, r"_hidden_layers/.*|fc_\d+"), "lstm")
    if net.weights.under("lstm"):
        net.leave_out("saved but never used behind an LSTM", "_value_branch_separate")
    elif _named(net, separate := r"_value_branch_separate/.*|fc_value_\d+"):
        critic = _trunk(net, model, separate)
    logits = net.mlp(x, _named(net, r"_logits(_branch)?/.*|fc_out"), (), activate_last=False)
    if dig(model, "free_log_std"):
        logits = net.add(spec.Concat(), logits, net.add(spec.Constant(weights="log_std"), logits))
    net.outputs["logits"] = logits
    net.outputs["value"] = net.mlp(
        critic, _named(net, r"_value_branch/.*|value_out"), (), activate_last=False
    )


def _dqn(net: PolicyBuilder, config: Data) -> None:
    if dig(config, "num_atoms", default=1) > 1 or dig(config, "noisy"):
        raise parts.unknown(
            "distribution", "of a noisy or distributional DQN (num_atoms > 1)", net.weights.name
        )
    net.leave_out(
        "left by the default model and never used by DQN", "_value_branch", "_value_branch_separate"
    )
    x = net.mlp(
        _trunk(net, dig(config, "model"), r"_hidden_layers/.*"), _named(net, r"_logits/.*"), (), False
    )

    def stream(module: str, letter: str) -> ir.Value:
        y = x
        for layer in _named(net, rf"{module}/dueling_.*"):
            y = net.fixed(net.dense(y, layer.path), activations.RELU)
        return net.dense(y, f"{module}/{letter}/_model/0")

    q = stream("advantage_module", "A")
    net.leave_out("not used without dueling", "value_module")
    net.outputs["logits"] = dueling(net, q, stream("value_module", "V")) if dig(config, "dueling") else q


def _custom(net: PolicyBuilder, config: Data) -> None:
    why = f"the custom model {class_name(dig(config, 'model', 'custom_model'))} records no activation"
    evidence = Evidence((), Claim(activations.RELU, Basis.GUESS, why))
    arrange_layers(net.weights, evidence).wire(net, net.inputs["obs"])
