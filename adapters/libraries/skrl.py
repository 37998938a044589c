"""skrl 1 and 2."""

import re
from functools import partial

from .. import ir
from ..configs.config import Config
from ..containers.checkpoint import Checkpoint, Data, dig
from ..decisions import Basis, Claim, Decision
from ..guessing.orders import likely_orders
from ..guessing.units import from_layers
from ..ir import activations, ops
from ..ir.spaces import Box, Discrete
from ..reading import Reading, Request
from ..weights.layers import Layer
from ..wiring.assemble import Assembly
from . import isaac, parts
from .parts import PolicyBuilder, Steps

_ACTORS = ("policy", "q_network")
_KINDS = {
    "GaussianMixin": "Box",
    "MultivariateGaussianMixin": "Box",
    "DeterministicMixin": "Box",
    "CategoricalMixin": "Discrete",
}


def _is_agent(tree: Data) -> bool:
    actor = next((tree[key] for key in _ACTORS if key in tree), None) if isinstance(tree, dict) else None
    if not isinstance(actor, dict):
        return False
    marks = any(re.search(r"_container\.\d|^log_std_parameter$", str(name)) for name in actor)
    return marks or any(str(key).endswith("_preprocessor") for key in tree)


def matches(checkpoint: Checkpoint) -> bool:
    return _is_agent(checkpoint.tree) or bool(policies(checkpoint))


def policies(checkpoint: Checkpoint) -> list[str]:
    tree = checkpoint.tree
    return list(tree) if isinstance(tree, dict) and all(map(_is_agent, tree.values())) else []


def read(checkpoint: Checkpoint, request: Request) -> Reading:
    agent = checkpoint.tree[request.policy] if policies(checkpoint) else checkpoint.tree
    config = request.run_config(
        checkpoint, lambda found: any(dig(found.tree, "models", key) for key in _ACTORS)
    )
    tree = {
        key: value
        for key, value in agent.items()
        if key in (*_ACTORS, "value") or key.endswith("_preprocessor")
    }
    return parts.reading("skrl", checkpoint, tree, request, partial(_build, config))


def _build(config: Config | None, net: PolicyBuilder) -> Assembly:
    role = next(key for key in _ACTORS if net.weights.under(key))
    if config is None:
        isaac.assume_without_config(net, "a linear output and default scalers")
    actor, critic = _layers(net, role), _layers(net, "value")
    net.leave_out(
        "a second copy of a shared model, or the critic's",
        "value",
        f"{role}/value_layer",
        "value_preprocessor",
    )
    net.leave_out("the scaler of the critic's own input", "state_preprocessor", "amp_state_preprocessor")
    raw = isaac.observe(net, actor[0])
    is_new = bool(net.weights.under("observation_preprocessor"))
    if is_new and config and config.get(f"models.{role}.network.0.input") == "STATES":
        raise parts.unknown("policy input", "STATES beside separate observations", net.weights.name)
    x = _scale(net, raw, "observation_preprocessor" if is_new else "state_preprocessor", config)
    reads_state = is_new and bool(net.weights.under("state_preprocessor"))
    if reads_state:
        net.missing["value"] = "its critic reads a separate state"

    def stored() -> None:
        net.outputs["logits"] = _run(net, x, role, actor, config)
        if critic and not reads_state and isaac.critic_shares_input(net, critic[0]):
            net.outputs["value"] = _run(net, x, "value", critic, config)

    logits = net.network({"obs": x}, stored)
    if net.value and net.weights.under("value_preprocessor"):
        mean, variance = (
            net.weights.tensor(f"value_preprocessor/running_{part}") for part in ("mean", "variance")
        )
        limit = _setting(config, "value_preprocessor", "clip_threshold", 5.0)
        net.value = ir.apply(
            ops.Affine(None, parts.deviation(variance), mean), parts.clipped(net.value, -limit, limit)
        )
        net.note("inside", "value", "the inverse of the value scaler")
    return net.whole(lambda: _act(net, logits, role, config))


def _setting(config: Config | None, scaler: str, key: str, default: float) -> float:
    return float(config.get(f"agent.{scaler}_kwargs.{key}", default)) if config else default


def _scale(net: PolicyBuilder, x: ir.Value, scaler: str, config: Config | None) -> ir.Value:
    if not net.weights.under(scaler) or net.request.no_normalizer:
        net.leave_out("left out by --normalizer none", scaler)
        return x
    mean, variance = (net.weights.tensor(f"{scaler}/running_{part}") for part in ("mean", "variance"))
    deviation = parts.deviation(variance, outside=_setting(config, scaler, "epsilon", 1e-8))
    return net.normalise(
        x, mean, deviation, _setting(config, scaler, "clip_threshold", 5.0), "RunningStandardScaler"
    )


def _layers(net: PolicyBuilder, role: str) -> list[Layer]:
    """A model's layers in running order. A shared model is stored whole under both roles."""
    other = "policy_layer" if role == "value" else "value_layer"
    held = {
        layer.path: layer
        for layer in net.weights.under(role)
        if layer.kind != "other" and other not in layer.path
    }
    if strangers := [layer for layer in held.values() if layer.kind != "dense"]:
        raise parts.unknown("layer", f"{strangers[0].path} ({strangers[0].kind})", net.weights.name)
    units = [unit for unit in from_layers(net.weights) if unit.path in held and unit.role != "noise"]
    chains = likely_orders(units, "made")[0] if units else [()]
    if len(chains) != 1 and role != "value":
        raise parts.unknown("model", "whose layers form no single chain", net.weights.name)
    return [held[unit.path] for unit in chains[0]] if len(chains) == 1 else []


def _run(net: PolicyBuilder, x: ir.Value, role: str, layers: list[Layer], config: Config | None) -> ir.Value:
    default = parts.configured(None, "", "elu", "Isaac Lab")
    # Before 1.3 a config had one list of activations in place of `network`.
    named: list[Data] = list(config.get(f"models.{role}.hidden_activation", [])) if config else []
    previous = "STATES|OBSERVATIONS"
    for index, block in enumerate(dig(config.tree, "models", role, "network", default=[]) if config else []):
        if not re.fullmatch(previous, str(block.get("input"))):
            raise parts.unknown("network input", block.get("input"), net.weights.name)
        previous = re.escape(str(block["name"]))
        chosen = config and config.get(f"models.{role}.network.{index}.activations")
        chosen = chosen if isinstance(chosen, list) else [chosen]
        named += (
            chosen * len(block["layers"]) if len(chosen) == 1 else chosen or [None] * len(block["layers"])
        )
    if config and len(named) not in (0, len(layers) - 1):
        raise parts.unknown(
            "network description of", f"{len(named)} hidden layers for {len(layers) - 1} stored", config.name
        )
    for index, layer in enumerate(layers[:-1]):
        claims = config.claim("activations", named[index] or "identity", "torch") if config and named else []
        x = net.activate(net.dense(x, layer.path), [*claims, *default])
    return net.dense(x, layers[-1].path)


def _act(net: PolicyBuilder, logits: ir.Value, role: str, config: Config | None) -> None:
    named = config.get(f"models.{role}.class") if config else None
    if named and named not in _KINDS:
        raise parts.unknown("model class", named, net.weights.name)
    claims = [Claim(_KINDS[named], config.basis)] if config and named else []
    if role == "q_network" or f"{role}/log_std_parameter" in net.weights.tensors:
        claims = [Claim("Discrete" if role == "q_network" else "Box", Basis.CHECKPOINT)]
    remedy = "Give the run's params/agent.yaml with --config."
    if (
        net.choose(Decision("action_space", "", tuple(claims), remedy, lambda: ("Box", "Discrete"), "action"))
        == "Discrete"
    ):
        return net.discrete("action", Discrete((logits.width,), is_scalar=True), logits)
    steps = Steps()
    output = str(config.get(f"models.{role}.output", "ACTIONS")) if config else "ACTIONS"
    if config and (older := config.get(f"models.{role}.output_activation")):
        output = f"{older}(ACTIONS)"
    if config and (scale := config.get(f"models.{role}.output_scale", 1)) != 1:
        output = f"{scale} * {output}"
    if output != "ACTIONS":
        call = re.fullmatch(r"(\w+)\(ACTIONS\)", output)
        if not (activation := call and activations.lookup(call[1])):
            raise parts.unknown("output expression", output, net.weights.name)
        steps.then(f"{activation.kind} of the output", activation)
    key = "clip_actions" if named == "DeterministicMixin" else "clip_mean_actions"
    if config and config.get(f"models.{role}.{key}") is True:
        net.note(
            "caller", "action", f"clip the action to the environment's bounds ({key}), which are not saved"
        )
    return net.continuous("action", Box.unbounded(logits.width), logits, steps)
