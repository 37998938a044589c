"""The old stack's ModelV2 networks, and what each algorithm puts on top of them."""

import re
from collections.abc import Callable
from functools import partial

from msgspec import Struct

from ... import ir
from ...containers.checkpoint import Data, class_name, dig
from ...decisions import Basis, Claim
from ...guessing.arrange import arrange_layers
from ...guessing.infer import Evidence, dueling
from ...ir import activations
from ...ir.spaces import Spaces
from ...weights.layers import Layer, join
from ...wiring import spec
from .. import parts
from ..parts import PolicyBuilder
from . import layers

_UNUSED = "made by the default model and never used by this policy"


class _Body(Struct, frozen=True):
    """A default model's features, and the ways from them to its two outputs."""

    features: ir.Value
    logits: Callable[[], ir.Value]
    value: Callable[[], ir.Value]


def policy(net: PolicyBuilder, config: Data, spaces: Spaces) -> None:
    """PPO and the other policy gradients: a default model, perhaps inside the LSTM wrapper."""
    model = dig(config, "model")
    body = _body(net, model, spaces)
    if net.weights.under("lstm"):
        net.leave_out("saved but never used behind an LSTM", "_value_branch_separate")
        x = net.recur(body.features, "lstm")
        net.outputs["logits"] = _linear(net, x, "", r"_logits_branch/.*")
        net.outputs["value"] = _linear(net, x, "", r"_value_branch/.*")
    else:
        net.outputs["logits"] = body.logits()
        net.outputs["value"] = body.value()


def sac(net: PolicyBuilder, config: Data, spaces: Spaces) -> None:
    """The actor is a default model of its own, whose settings are laid over the policy's."""
    model = dig(config, "model") | dig(config, "policy_model_config", default={})
    if custom_model := dig(config, "model", "custom_model") or model.get("custom_model"):
        raise parts.unknown("custom SAC model", class_name(custom_model), net.weights.name)
    _require_torch(net, "SAC")
    net.leave_out("a critic that needs an action", "q_net", "twin_q_net")
    net.leave_out("the entropy's weight in training", "log_alpha", "log_alpha_prime", "target_entropy")
    _leave_out_critic(net, "action_model")
    net.outputs["logits"] = _body(net, model, spaces, "action_model").logits()


def dqn(net: PolicyBuilder, config: Data, spaces: Spaces) -> None:
    atoms = layers.atoms_of(net, config)
    _require_torch(net, "DQN")
    _leave_out_critic(net, "")
    net.leave_out("not used without dueling", "value_module")
    x = _body(net, dig(config, "model"), spaces).logits()
    q = _stream(net, x, "advantage_module", "A")
    if atoms > 1:
        scores = net.add(spec.Reshape(shape=[-1, atoms]), q)
        if dig(config, "dueling"):
            value = net.add(spec.Reshape(shape=[1, atoms]), _stream(net, x, "value_module", "V"))
            scores = net.add(spec.Add(), value, layers.centred(net, scores))
        q = layers.expected_value(net, scores, config)
    elif dig(config, "dueling"):
        q = dueling(net, q, _stream(net, x, "value_module", "V"))
    net.outputs["logits"] = q


def custom(net: PolicyBuilder, config: Data) -> None:
    why = f"the custom model {class_name(dig(config, 'model', 'custom_model'))} records no activation"
    evidence = Evidence((), Claim(activations.RELU, Basis.GUESS, why))
    arrange_layers(net.weights, evidence).wire(net, net.inputs["obs"])


def has_towers(net: PolicyBuilder) -> bool:
    """Whether the model is a ComplexInputNetwork, which has a sub-network for each observation."""
    return any(map(net.weights.under, ("post_fc_stack", "action_model/post_fc_stack")))


def _stream(net: PolicyBuilder, x: ir.Value, module: str, letter: str) -> ir.Value:
    """One of DQN's two heads. With `hiddens=[]` it is empty, and the model's output is Q itself."""
    for index, layer in enumerate(_named(net, module, r"dueling_.*")):
        x = net.fixed(net.dense(x, layer.path), activations.RELU)
        if (norm := f"{module}/LayerNorm_{letter}_{index}") in net.weights.layers:  # for ParameterNoise
            x = net.add(spec.LayerNorm(weights=norm), x)
    return _linear(net, x, module, rf"{letter}/.*")


def _require_torch(net: PolicyBuilder, what: str) -> None:
    if layers.is_tensorflow(net):
        raise parts.unknown("TensorFlow form of", what, net.weights.name)


def _leave_out_critic(net: PolicyBuilder, root: str) -> None:
    names = ("_value_branch", "_value_branch_separate", "value_layer")
    net.leave_out(_UNUSED, *(join(root, name) for name in names))


def _named(net: PolicyBuilder, root: str, pattern: str) -> list[Layer]:
    """The layers below `root` whose paths match, in numbered order. A pattern has both frameworks' names."""
    return [
        layer for layer in net.weights.under(root) if re.fullmatch(join(root, f"({pattern})"), layer.path)
    ]


def _linear(net: PolicyBuilder, x: ir.Value, root: str, pattern: str) -> ir.Value:
    """Through the head that matches, if there is one."""
    return net.mlp(x, _named(net, root, pattern), (), activate_last=False)


def _body(net: PolicyBuilder, model: Data, spaces: Spaces, root: str = "") -> _Body:
    """The default model that RLlib chose for the observation."""
    if dig(model, "use_attention"):
        raise parts.unknown("model setting", "use_attention", net.weights.name)
    if dig(model, "use_lstm"):
        for setting in ("lstm_use_prev_action", "lstm_use_prev_reward"):
            if dig(model, setting):
                raise parts.unknown("model setting", setting, net.weights.name)
        _require_torch(net, "use_lstm")
    if has_towers(net):
        _require_torch(net, "ComplexInputNetwork")
        return _complex_input(net, model, spaces, root)
    if len(net.inputs["obs"].shape) == 3:
        _require_torch(net, "VisionNetwork")
        return _vision(net, model, root)
    return _fully_connected(net, model, root)


def _fully_connected(net: PolicyBuilder, model: Data, root: str) -> _Body:
    has_own_hiddens = dig(model, "fcnet_hiddens", default=[256])
    activation = layers.activation(
        net, model, "fcnet_activation" if has_own_hiddens else "post_fcnet_activation"
    )
    obs = net.inputs["obs"]
    features = activation.mlp(net, obs, _named(net, root, r"_hidden_layers/.*|fc_\d+"), activate_last=True)

    def logits() -> ir.Value:
        # Under no_final_linear torch keeps the head among the hidden layers, and TensorFlow activates it.
        head = _named(net, root, r"_logits/.*|fc_out")
        x = activation.mlp(net, features, head, activate_last=bool(dig(model, "no_final_linear")))
        if dig(model, "free_log_std"):
            own = join(root, "_append_free_log_std/log_std")
            log_std = spec.Constant(weights=own if own in net.weights.tensors else "log_std")
            x = net.add(spec.Concat(), x, net.add(log_std, x))
        return x

    def value() -> ir.Value:
        tower = _named(net, root, r"_value_branch_separate/.*|fc_value_\d+")
        x = activation.mlp(net, obs, tower, activate_last=True) if tower else features
        return _linear(net, x, root, r"_value_branch/.*|value_out")

    return _Body(features, logits, value)


def _convolutions(net: PolicyBuilder, image: ir.Value, found: list[Layer], model: Data) -> ir.Value:
    convolutions = [layer for layer in found if layer.kind == "conv"]
    return layers.convolve(net, image, convolutions, model, pad_last=False)


def _flattened(net: PolicyBuilder, image: ir.Value) -> ir.Value:
    """The old stack flattens with the channels first."""
    return net.add(spec.Flatten(), net.add(spec.Transpose(axes=[2, 0, 1]), image))


def _pointwise(net: PolicyBuilder, image: ir.Value, head: Layer) -> ir.Value:
    return _flattened(net, net.add(spec.Conv(weights=head.path, channels="last"), image))


def _vision(net: PolicyBuilder, model: Data, root: str) -> _Body:
    obs, stack = net.inputs["obs"], _named(net, root, r"_convs/.*")
    image = _convolutions(net, obs, stack, model)
    features = _flattened(net, image)

    def logits() -> ir.Value:
        head = _named(net, root, r"_logits/.*")
        if head and head[0].kind == "conv":
            return _pointwise(net, image, head[0])
        # RLlib leaves the last of these hidden layers without its activation.
        hidden = [layer for layer in stack if layer.kind != "conv"]
        x = layers.activation(net, model, "post_fcnet_activation").mlp(net, features, hidden, False)
        return _linear(net, x, root, r"_logits/.*")

    def value() -> ir.Value:
        if tower := _named(net, root, r"_value_branch_separate/.*"):
            return _pointwise(net, _convolutions(net, obs, tower[:-1], model), tower[-1])
        return _linear(net, features, root, r"_value_branch/.*")

    return _Body(features, logits, value)


def _complex_input(net: PolicyBuilder, model: Data, spaces: Spaces, root: str) -> _Body:
    """Each part of the observation goes through a network of its own, and their results are joined."""
    net.leave_out("a second name of a sub-network", *(join(root, n) for n in ("cnns", "one_hot", "flatten")))
    towers, start = [], 0
    for index, space in enumerate(spaces.values()):
        x = net.add(spec.Slice(start=start, stop=start + space.width), net.inputs["obs"])
        start += space.width
        if stack := _named(net, root, rf"cnn_{index}/_convs/.*"):
            image = net.add(spec.Reshape(shape=list(space.shape)), x)
            towers.append(_flattened(net, _convolutions(net, image, stack, model)))
        else:
            hidden = _named(net, root, rf"(one_hot|flatten)_{index}/_hidden_layers/.*")
            towers.append(layers.activation(net, model, "fcnet_activation").mlp(net, x, hidden, True))
        for kind in ("cnn", "one_hot", "flatten"):
            _leave_out_critic(net, join(root, f"{kind}_{index}"))
    _leave_out_critic(net, join(root, "post_fc_stack"))
    joined = net.add(spec.Concat(), *towers) if len(towers) > 1 else towers[0]
    hidden = _named(net, root, r"post_fc_stack/_hidden_layers/.*")
    features = layers.activation(net, model, "post_fcnet_activation").mlp(net, joined, hidden, True)
    head = partial(_linear, net, features, root)
    return _Body(features, partial(head, r"logits_layer/.*"), partial(head, r"value_layer/.*"))
