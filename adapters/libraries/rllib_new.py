"""RLlib's new API stack: RLModules, with the connectors round them."""

import re
from functools import partial

from .. import ir
from ..containers.checkpoint import Checkpoint, Data, Global, Instance, class_name, dig
from ..decisions import assume
from ..errors import RefusedError, listing
from ..guessing.infer import dueling
from ..ir import ops
from ..ir.spaces import Box, Spaces
from ..reading import Reading, Request
from ..wiring import spec
from ..wiring.assemble import Assembly
from . import gym_spaces, parts, rllib_shared
from .parts import PolicyBuilder

_MODULES = re.compile(r"(?:Default)?(PPO|APPO|IMPALA|DQN|SAC)(?:Rainbow)?TorchRLModule")
# Connectors that only move data about.
_PLUMBING = {
    *("AddObservationsFromEpisodesToBatch", "AddTimeDimToBatchAndZeroPad", "AddStatesFromEpisodesToBatch"),
    *("AgentToModuleMapping", "BatchIndividualItems", "NumpyToTensor", "WriteObservationsToEpisodes"),
    *("GetActions", "TensorToNumpy", "UnBatchToIndividualItems", "ModuleToAgentUnmapping"),
    *("RemoveSingleTsTimeRankFromBatch", "ListifyDataForVectorEnv", "NormalizeAndClipActions"),
}
_DEFAULTS = {"fcnet_activation": "tanh", "head_fcnet_activation": "relu"}


def matches(checkpoint: Checkpoint) -> bool:
    return checkpoint.format == "rllib (new stack)"


def policies(checkpoint: Checkpoint) -> list[str]:
    return list(checkpoint.tree)


def read(checkpoint: Checkpoint, request: Request) -> Reading:
    module = checkpoint.tree[request.policy]
    return parts.reading(
        "rllib", checkpoint, module["weights"], request, partial(_build, module["made"], checkpoint.extras)
    )


def _build(made: Data, around: Data, net: PolicyBuilder) -> Assembly:
    kind, settings = made["class"], made["ctor_args_and_kwargs"][1]
    family = (
        _MODULES.fullmatch(class_name(kind))
        if isinstance(kind, Global) and kind.module.startswith("ray.")
        else None
    )
    catalog = settings.get("catalog_class")
    if not net.request.spec and (family is None or (catalog and not str(catalog).startswith("ray."))):
        raise parts.unknown(
            "module or catalog class", class_name(catalog if family else kind), net.weights.name
        )
    for path in {path.partition("/")[0] for path in net.weights.tensors}:
        if re.match(r"_?target_|qf|_old_", path):
            net.leave_out("a target network, or a critic that needs an action", path)
    net.leave_out(
        "a bound on the log deviation", *(p for p in net.weights.tensors if p.endswith("clip_param_const"))
    )
    actions = gym_spaces.leaves(settings["action_space"], "action", is_sorted=True)
    net.bare_input = _observe(net, settings["observation_space"], around)
    stored = _dqn if family and family[1] == "DQN" else partial(_policy, actions)
    logits = net.network({"obs": net.bare_input}, lambda: stored(net, settings.get("model_config")))
    if settings.get("inference_only"):
        net.missing["value"] = "an inference-only module has no critic"
    _connectors(net, around, "module_to_env", known=())
    if "config" not in around and any(isinstance(space, Box) for space in actions.values()):
        why = "a module's folder does not record the algorithm's settings"
        assume(
            net.choose,
            "action_settings",
            "normalize_actions, RLlib's default",
            why,
            "Export the algorithm's checkpoint.",
            "action",
        )
    unsquash = dig(around, "config", "normalize_actions", default=True)
    clip = not unsquash and dig(around, "config", "clip_actions", default=False)
    return net.whole(lambda: rllib_shared.act(net, actions, logits, unsquash, clip))


def _connectors(net: PolicyBuilder, around: Data, side: str, known: tuple[str, ...]) -> list[str]:
    """The connectors of a pipeline that change the numbers, all of which must be known."""
    if (
        f"{side}_connector" not in around
        and dig(around, "config", f"_{side}_connector")
        and not net.request.no_normalizer
    ):
        raise RefusedError(
            f"{net.weights.name} has custom {side} connectors, but was saved without a local env runner and "
            "so lacks their state. Save it with one, or say --normalizer none and apply them yourself."
        )
    listed = dig(around, f"{side}_connector", "1", "connectors", default=[])
    kinds = [entry.kind if isinstance(entry, Instance) else entry[0] for entry in listed]
    for kind in kinds:
        if not str(kind).startswith("ray.") or class_name(kind) not in (*_PLUMBING, *known):
            raise parts.unknown("connector", class_name(kind), net.weights.name)
    return [class_name(kind) for kind in kinds if class_name(kind) in known]


def _observe(net: PolicyBuilder, space: Data, around: Data) -> ir.Value:
    connectors = _connectors(net, around, "env_to_module", known=("FlattenObservations", "MeanStdFilter"))
    if "config" not in around and not net.request.no_normalizer:
        why = "a module's folder does not record its connectors"
        assume(
            net.choose,
            "normalizer",
            "no observation filter",
            why,
            "Export the algorithm's checkpoint, or say --normalizer none.",
        )
    if "FlattenObservations" in connectors:  # the module's own space is the one after the connectors
        space = dig(around, "env_to_module_connector", "0", "0")
        if dig(around, "config", "policies") and set(dig(around, "config", "policies")) != {"default_policy"}:
            space = _agents_own(net, dig(space, "spaces"), "observation space")
    spaces = gym_spaces.leaves(space, "obs", is_sorted=True)
    values = [net.observe(name, part) for name, part in spaces.items()]
    is_flat = False
    for connector in connectors:
        if connector == "FlattenObservations":
            values, is_flat = [ir.apply(ops.Concat(0), *map(net.encode, values, spaces.values()))], True
        elif not net.request.no_normalizer:
            state = _agents_own(net, around["filter"], "filter")
            settings = (state["de_mean_to_zero"], state["de_std_to_one"], state["clip_by_value"])
            pairs = zip(values, state["running_stats"], strict=True)
            values = [rllib_shared.mean_std_filter(net, x, statistics, *settings) for x, statistics in pairs]
    return values[0] if is_flat else ir.apply(ops.Concat(0), *map(net.encode, values, spaces.values()))


def _agents_own(net: PolicyBuilder, by_agent: Data, what: str) -> Data:
    """Connectors keep things by agent, and only code says which agent uses which module."""
    if len(by_agent) == 1:
        return next(iter(by_agent.values()))
    if (policy := net.request.policy) not in by_agent:
        raise RefusedError(
            f"{net.weights.name} keeps a {what} for each of the agents {listing(by_agent)}, and does not "
            f"record which of them uses '{policy}'. "
            "Export the module's own folder, and apply the connectors yourself."
        )
    why = "the mapping from agents to modules is code"
    assume(
        net.choose,
        "agent_mapping",
        f"that agent '{policy}' uses the module of its name",
        why,
        "Confirm with --expect.",
    )
    return by_agent[policy]


def _stack(net: PolicyBuilder, x: ir.Value, part: str, config: Data, is_encoder: bool) -> ir.Value:
    key = "fcnet_activation" if is_encoder else "head_fcnet_activation"
    claims = parts.recorded(dig(config, key, default=_DEFAULTS[key]), key)
    return net.mlp(x, net.weights.under(f"{part}/net/mlp"), claims, activate_last=is_encoder, epsilon=1e-3)


def _encode(net: PolicyBuilder, part: str, config: Data) -> ir.Value:
    if others := [
        layer.path
        for layer in net.weights.under(part)
        if not re.search(r"/net/mlp/|/(lstm|gru)$", layer.path)
    ]:
        raise parts.unknown("encoder layer", others[0], net.weights.name)
    x = _stack(net, _stack(net, net.inputs["obs"], part, config, True), f"{part}/tokenizer", config, True)
    return net.recur(net.recur(x, f"{part}/lstm"), f"{part}/gru")


def _policy(actions: Spaces, net: PolicyBuilder, config: Data) -> None:
    under = net.weights.under
    encoder = next(part for part in ("encoder/encoder", "encoder/actor_encoder", "pi_encoder") if under(part))
    features = _encode(net, encoder, config)
    logits = _stack(net, features, "pi", config, is_encoder=False)
    if "pi/log_std" in net.weights.tensors:
        logits = net.add(spec.Concat(), logits, net.add(spec.Constant(weights="pi/log_std"), logits))
    bound = net.weights.tensors.get("pi/log_std_clip_param_const")
    if bound and isinstance(actions.get("action"), Box):
        half, limit = logits.width // 2, float(bound.read().item())
        spread = net.add(spec.Clip(low=-limit, high=limit), net.add(spec.Slice(start=half), logits))
        logits = net.add(spec.Concat(), net.add(spec.Slice(stop=half), logits), spread)
    net.outputs["logits"] = logits
    if under("vf/net"):
        features = (
            _encode(net, "encoder/critic_encoder", config) if under("encoder/critic_encoder") else features
        )
        net.outputs["value"] = _stack(net, features, "vf", config, is_encoder=False)


def _dqn(net: PolicyBuilder, config: Data) -> None:
    if dig(config, "num_atoms", default=1) > 1 or dig(config, "noisy"):
        raise parts.unknown(
            "distribution", "of a noisy or distributional DQN (num_atoms > 1)", net.weights.name
        )
    features = _encode(net, "encoder", config)
    q = _stack(net, features, "af", config, is_encoder=False)
    net.outputs["logits"] = (
        dueling(net, q, _stack(net, features, "vf", config, False)) if net.weights.under("vf/net") else q
    )
