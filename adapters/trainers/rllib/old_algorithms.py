"""What each of the old stack's algorithms puts on top of its model."""

from ... import ir
from ...decisions import Basis, Claim
from ...formats.containers.checkpoint import Data, class_name, dig
from ...guessing.arrange import arrange_layers
from ...guessing.dueling import dueling
from ...guessing.infer import Evidence
from ...ir import activations
from ...ir.formulas import arithmetic
from ...ir.spaces import Spaces
from .. import parts
from ..parts import PolicyBuilder
from . import layers, old_models


def policy(net: PolicyBuilder, config: Data, spaces: Spaces) -> None:
    """PPO and the other policy gradients: a default model, perhaps inside the LSTM wrapper."""
    model = dig(config, "model")
    body = old_models.default_model(net, model, spaces)
    if net.weights.under("lstm"):
        net.leave_out("saved but never used behind an LSTM", "_value_branch_separate")
        x = net.recur(body.features, "lstm")
        net.outputs["logits"] = old_models.linear(net, x, "", r"_logits_branch/.*")
        net.outputs["value"] = old_models.linear(net, x, "", r"_value_branch/.*")
    else:
        net.outputs["logits"] = body.logits()
        net.outputs["value"] = body.value()


def sac(net: PolicyBuilder, config: Data, spaces: Spaces) -> None:
    """The actor is a default model of its own, whose settings are laid over the policy's."""
    model = dig(config, "model") | dig(config, "policy_model_config", default={})
    if custom_model := dig(config, "model", "custom_model") or model.get("custom_model"):
        raise parts.unknown("custom SAC model", class_name(custom_model), net.weights.name)
    old_models.require_torch(net, "SAC")
    net.leave_out("a critic that needs an action", "q_net", "twin_q_net")
    net.leave_out("the entropy's weight in training", "log_alpha", "log_alpha_prime", "target_entropy")
    old_models.leave_out_critic(net, "action_model")
    net.outputs["logits"] = old_models.default_model(net, model, spaces, "action_model").logits()


def dqn(net: PolicyBuilder, config: Data, spaces: Spaces) -> None:
    atoms = layers.atoms_of(net, config)
    old_models.require_torch(net, "DQN")
    old_models.leave_out_critic(net, "")
    net.leave_out("not used without dueling", "value_module")
    x = old_models.default_model(net, dig(config, "model"), spaces).logits()
    q = _stream(net, x, "advantage_module", "A")
    if atoms > 1:
        scores = layers.by_action(q, atoms)
        if dig(config, "dueling"):
            scores = layers.by_action(_stream(net, x, "value_module", "V"), atoms) + layers.centred(scores)
        q = layers.expected_value(scores, config)
    elif dig(config, "dueling"):
        q = dueling(q, _stream(net, x, "value_module", "V"))
    net.outputs["logits"] = q


def custom(net: PolicyBuilder, config: Data) -> None:
    why = f"the custom model {class_name(dig(config, 'model', 'custom_model'))} records no activation"
    evidence = Evidence((), Claim(activations.RELU, Basis.GUESS, why))
    arrange_layers(net.weights, evidence).wire(net, net.inputs["obs"])


def _stream(net: PolicyBuilder, x: ir.Value, module: str, letter: str) -> ir.Value:
    """One of DQN's two heads. With `hiddens=[]` it is empty, and the model's output is Q itself."""
    for index, layer in enumerate(old_models.named(net, module, r"dueling_.*")):
        x = arithmetic.activate(net.dense(x, layer.path), "relu")
        if (norm := f"{module}/LayerNorm_{letter}_{index}") in net.weights.layers:  # for ParameterNoise
            x = net.layer("layer_norm", x, weights=norm)
    return old_models.linear(net, x, module, rf"{letter}/.*")
