"""skrl 1 and 2: any agent with a policy or a Q-network, alone or one of several."""

import re
from functools import partial

from ... import ir
from ...decisions import Basis, Claim, Decision
from ...errors import RefusedError
from ...formats.containers.checkpoint import Checkpoint, Data, dig
from ...ir.spaces import Box, Discrete
from ...reading import Reading, Request
from ...wiring.assemble import NetworkAsRead
from .. import Trainer, isaac, parts
from ..parts import PolicyBuilder, Steps, outside, sizes
from ..parts.section import Section
from . import expressions
from .models import Model
from .scalers import Scalers

_ACTORS = ("policy", "q_network")
# The action space of each model class. skrl takes the names in any letter case.
_SPACES = {
    "gaussianmixin": "Box",
    "multivariategaussianmixin": "Box",
    "deterministicmixin": "Box",
    "categoricalmixin": "Discrete",
    "multicategoricalmixin": "MultiDiscrete",
}
_STATED_SPACES = {"continuous": "Box", "discrete": "Discrete"}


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
    is_one_of_many = bool(policies(checkpoint))
    agent = checkpoint.tree[request.policy] if is_one_of_many else checkpoint.tree
    config = request.trainers_config(
        checkpoint, lambda found: any(dig(found.tree, "models", key) for key in _ACTORS)
    )
    tree = {
        key: value
        for key, value in agent.items()
        if key in (*_ACTORS, "value") or key.endswith("_preprocessor")
    }
    return parts.reading("skrl", checkpoint, tree, request, partial(_build, Section(config), is_one_of_many))


def surround(checkpoint: Checkpoint, request: Request, bare: Reading) -> Reading:
    agents = policies(checkpoint)
    agent = next((name for name in agents if f"{bare.weights.chosen}/".startswith(f"{name}/")), None)
    root = f"{re.escape(agent)}/" if agent else "(.*/)?"
    steps = outside.saved_statistics(checkpoint, f"^{root}observation_preprocessor/running_mean$")
    steps = steps or outside.saved_statistics(checkpoint, f"^{root}state_preprocessor/running_mean$")
    return outside.doubted(bare, request, steps)


def _build(settings: Section, is_one_of_many: bool, net: PolicyBuilder) -> NetworkAsRead:
    role = next(key for key in _ACTORS if net.weights.under(key))
    actor, critic = Model(net, settings.at("models"), role), Model(net, settings.at("models"), "value")
    scalers = Scalers(net, settings.at("agent"), is_one_of_many)
    isaac.assume_without_config(net, actor.settings, "a linear output and default scalers")
    isaac.note_environment(net)
    net.leave_out("the critic", "value")
    net.leave_out("a second copy of the shared model", *actor.other_head, *critic.other_head)

    scaler = scalers.of_input(actor.reads)
    shape = actor.input_shape(scalers.mean(scaler))
    x = scalers.scale(sizes.observe_shape(net, "obs", shape), scaler)

    def value() -> ir.Value:
        _class_of(net, critic)
        scalers.check_class("value")
        return critic.run(net.inputs["obs"])

    def stored() -> None:
        net.outputs["logits"] = actor.run(net.inputs["obs"])
        if critic.layers and _reads_policy_input(net, settings, actor, critic, scalers):
            isaac.optional_value(net, value, "value")

    logits = net.network({"obs": x}, stored)
    _finish_value(net, critic, scalers)
    return net.whole(lambda: _act(net, logits, actor))


def _reads_policy_input(
    net: PolicyBuilder, settings: Section, actor: Model, critic: Model, scalers: Scalers
) -> bool:
    """Whether `value` is a function of `obs`. If not, the critic is left out."""
    if critic.is_shared:
        return True
    is_said = bool(actor.reads and critic.reads)
    is_alike = is_said and critic.reads == actor.reads
    # Release 1's MAPPO gives its critic the state of all agents, whatever the config calls that input.
    may_be_central = str(settings.get("agent.class")).lower() == "mappo" and not scalers.is_release_2
    if scalers.is_release_2:
        reads_state = not is_alike if is_said else scalers.has("state")
    else:
        reads_state = scalers.has("shared_state")
    if reads_state:
        isaac.lacks_value(net, "its critic reads a separate state", "value")
        return False
    if not critic.takes(net.inputs["obs"]):
        isaac.lacks_value(net, "its critic reads other, privileged observations", "value")
        return False
    if may_be_central or not is_alike:
        isaac.assume_critic_input(net)
    return True


def _finish_value(net: PolicyBuilder, critic: Model, scalers: Scalers) -> None:
    """The value's output expression, then the inverse of its scaler."""
    if net.value:
        try:
            for step in critic.output_steps():
                net.value = step.after(net.value)
                net.note("inside", "value", step.text)
        except RefusedError as error:
            net.missing["value"], net.value = str(error).removesuffix("."), None
            del net.outputs["value"]
    scalers.unscale_value()


def _act(net: PolicyBuilder, logits: ir.Value, actor: Model) -> None:
    space, output = _space(net, actor), actor.output_steps()
    if space == "MultiDiscrete":
        net.missing["action"] = "MultiCategoricalMixin does not save the sizes of its MultiDiscrete action"
    elif space == "Discrete":
        if not all(map(expressions.keeps_order, output)):
            for step in output:
                logits = step.after(logits)
                net.note("inside", "action", step.text)
        net.discrete("action", Discrete((logits.width,), is_scalar=True), logits)
    else:
        is_deterministic = str(actor.settings.get("class")).lower() == "deterministicmixin"
        key = "clip_actions" if is_deterministic else "clip_mean_actions"
        if actor.settings.get(key) is True:
            text = f"clip the action to the environment's bounds ({key}), which are not saved"
            net.note("caller", "action", text)
        net.continuous("action", Box.unbounded(logits.width), logits, Steps(output))


def _class_of(net: PolicyBuilder, model: Model) -> str:
    """The class that the config names, if any, in lower case. It must be one of skrl's own."""
    named = model.settings.get("class", "")
    if named and str(named).lower() not in _SPACES:
        raise parts.custom("model class", named, net.weights.name)
    return str(named).lower()


def _space(net: PolicyBuilder, actor: Model) -> str:
    named = _class_of(net, actor)
    claims = [Claim(_SPACES[named], actor.settings.basis)] if named else []
    if actor.role == "q_network":
        claims = [Claim("Discrete", Basis.CHECKPOINT)]
    elif f"{actor.role}/log_std_parameter" in net.weights.tensors:
        claims = [Claim("Box", Basis.CHECKPOINT)]
    elif not claims and (stated := net.request.actions):
        claims = [Claim(_STATED_SPACES.get(stated, "MultiDiscrete"), Basis.CONFIG)]
    remedy = "Give the run's params/agent.yaml with --config, or else --actions or --expect."
    options = ("Box", "Discrete")
    return net.choose(
        Decision("action_space", "", tuple(claims), remedy, lambda: options, "action", flags=parts.ACTIONS)
    )


TRAINER = Trainer(matches, read, surround, policies)
