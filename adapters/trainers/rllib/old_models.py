"""The old stack's default ModelV2 networks: fully connected, vision and complex input."""

import re
from collections.abc import Callable
from functools import partial

from msgspec import Struct

from ... import ir
from ...formats.containers.checkpoint import Data, dig
from ...formats.weights.layers import Layer, join
from ...ir.formulas import views
from ...ir.spaces import Spaces
from .. import parts
from ..parts import PolicyBuilder
from . import layers

_UNUSED = "made by the default model and never used by this policy"


class Model(Struct, frozen=True):
    """A default model's features, and the ways from them to its two outputs."""

    features: ir.Value
    logits: Callable[[], ir.Value]
    value: Callable[[], ir.Value]


def has_towers(net: PolicyBuilder) -> bool:
    """Whether the model is a ComplexInputNetwork, which has a sub-network for each observation."""
    return any(map(net.weights.under, ("post_fc_stack", "action_model/post_fc_stack")))


def require_torch(net: PolicyBuilder, what: str) -> None:
    if layers.is_tensorflow(net):
        raise parts.unknown("TensorFlow form of", what, net.weights.name)


def leave_out_critic(net: PolicyBuilder, root: str) -> None:
    names = ("_value_branch", "_value_branch_separate", "value_layer")
    net.leave_out(_UNUSED, *(join(root, name) for name in names))


def named(net: PolicyBuilder, root: str, pattern: str) -> list[Layer]:
    """The layers below `root` whose paths match, in numbered order. A pattern has both frameworks' names."""
    return [
        layer for layer in net.weights.under(root) if re.fullmatch(join(root, f"({pattern})"), layer.path)
    ]


def linear(net: PolicyBuilder, x: ir.Value, root: str, pattern: str) -> ir.Value:
    """Through the head that matches, if there is one."""
    return net.mlp(x, named(net, root, pattern), (), activate_last=False)


def default_model(net: PolicyBuilder, model: Data, spaces: Spaces, root: str = "") -> Model:
    """The default model that RLlib chose for the observation."""
    if dig(model, "use_attention"):
        raise parts.unknown("model setting", "use_attention", net.weights.name)
    if dig(model, "use_lstm"):
        for setting in ("lstm_use_prev_action", "lstm_use_prev_reward"):
            if dig(model, setting):
                raise parts.unknown("model setting", setting, net.weights.name)
        require_torch(net, "use_lstm")
    if has_towers(net):
        require_torch(net, "ComplexInputNetwork")
        return _complex_input(net, model, spaces, root)
    if len(net.inputs["obs"].row) == 3:
        return _tensorflow_vision(net, model) if layers.is_tensorflow(net) else _vision(net, model, root)
    return _fully_connected(net, model, root)


def _fully_connected(net: PolicyBuilder, model: Data, root: str) -> Model:
    has_own_hiddens = dig(model, "fcnet_hiddens", default=[256])
    activation = layers.activation(
        net, model, "fcnet_activation" if has_own_hiddens else "post_fcnet_activation"
    )
    obs = net.inputs["obs"]
    features = activation.mlp(net, obs, named(net, root, r"_hidden_layers/.*|fc_\d+"), activate_last=True)

    def logits() -> ir.Value:
        # Under no_final_linear torch keeps the head among the hidden layers, and TensorFlow activates it.
        head = named(net, root, r"_logits/.*|fc_out")
        x = activation.mlp(net, features, head, activate_last=bool(dig(model, "no_final_linear")))
        if dig(model, "free_log_std"):
            own = join(root, "_append_free_log_std/log_std")
            x = parts.with_log_std(net, x, own if own in net.weights.tensors else "log_std")
        return x

    def value() -> ir.Value:
        tower = named(net, root, r"_value_branch_separate/.*|fc_value_\d+")
        x = activation.mlp(net, obs, tower, activate_last=True) if tower else features
        return linear(net, x, root, r"_value_branch/.*|value_out")

    return Model(features, logits, value)


def _convolutions(net: PolicyBuilder, image: ir.Value, found: list[Layer], model: Data) -> ir.Value:
    convolutions = [layer for layer in found if layer.kind == "conv"]
    return layers.convolve(net, image, convolutions, model, pad_last=False)


def _flattened(image: ir.Value) -> ir.Value:
    """The old stack flattens with the channels first."""
    return views.flatten(views.move_axis(image, -1, 1))


def _pointwise(net: PolicyBuilder, image: ir.Value, head: Layer) -> ir.Value:
    return _flattened(net.layer("conv", image, weights=head.path, channels="last"))


def _vision(net: PolicyBuilder, model: Data, root: str) -> Model:
    obs, stack = net.inputs["obs"], named(net, root, r"_convs/.*")
    image = _convolutions(net, obs, stack, model)
    features = _flattened(image)

    def logits() -> ir.Value:
        head = named(net, root, r"_logits/.*")
        if head and head[0].kind == "conv":
            return _pointwise(net, image, head[0])
        # RLlib leaves the last of these hidden layers without its activation.
        hidden = [layer for layer in stack if layer.kind != "conv"]
        x = layers.activation(net, model, "post_fcnet_activation").mlp(net, features, hidden, False)
        return linear(net, x, root, r"_logits/.*")

    def value() -> ir.Value:
        if tower := named(net, root, r"_value_branch_separate/.*"):
            return _pointwise(net, _convolutions(net, obs, tower[:-1], model), tower[-1])
        return linear(net, features, root, r"_value_branch/.*")

    return Model(features, logits, value)


def _tensorflow_vision(net: PolicyBuilder, model: Data) -> Model:
    """`conv_out` is the last filter under no_final_linear. Otherwise it is the first layer after them."""
    obs, is_all_activated = net.inputs["obs"], bool(dig(model, "no_final_linear"))
    filters, (conv_out,) = named(net, "", r"conv\d+"), named(net, "", "conv_out")
    later = named(net, "", r"post_fcnet_\d+")
    activation = layers.activation(net, model, "post_fcnet_activation")
    image = _convolutions(net, obs, [*filters, conv_out] if is_all_activated else filters, model)
    if later and not is_all_activated:
        image = net.activate(net.layer("conv", image, weights=conv_out.path), activation.claims)
    features = activation.mlp(net, _flattened(image), later[:-1], activate_last=True)

    def logits() -> ir.Value:
        if later or is_all_activated:
            return activation.mlp(net, features, later[-1:], activate_last=is_all_activated)
        return _pointwise(net, image, conv_out)

    def value() -> ir.Value:
        if tower := named(net, "", r"conv_value_\d+"):
            return _pointwise(net, _convolutions(net, obs, tower, model), net.weights.layer("conv_value_out"))
        return net.dense(features, "value_out")

    return Model(features, logits, value)


def _complex_input(net: PolicyBuilder, model: Data, spaces: Spaces, root: str) -> Model:
    """Each part of the observation goes through a network of its own, and their results are joined."""
    net.leave_out("a second name of a sub-network", *(join(root, n) for n in ("cnns", "one_hot", "flatten")))
    towers = []
    pieces = views.split(net.inputs["obs"], [space.width for space in spaces.values()], 1)
    for index, (space, x) in enumerate(zip(spaces.values(), pieces, strict=True)):
        if stack := named(net, root, rf"cnn_{index}/_convs/.*"):
            image = views.regroup(x, 1, 2, space.shape)
            towers.append(_flattened(_convolutions(net, image, stack, model)))
        else:
            hidden = named(net, root, rf"(one_hot|flatten)_{index}/_hidden_layers/.*")
            towers.append(layers.activation(net, model, "fcnet_activation").mlp(net, x, hidden, True))
        for kind in ("cnn", "one_hot", "flatten"):
            leave_out_critic(net, join(root, f"{kind}_{index}"))
    leave_out_critic(net, join(root, "post_fc_stack"))
    joined = views.concat(towers, 1)
    hidden = named(net, root, r"post_fc_stack/_hidden_layers/.*")
    features = layers.activation(net, model, "post_fcnet_activation").mlp(net, joined, hidden, True)
    head = partial(linear, net, features, root)
    return Model(features, partial(head, r"logits_layer/.*"), partial(head, r"value_layer/.*"))
