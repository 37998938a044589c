"""The new stack's connector pipelines, from the environment to a module and back."""

from msgspec import Struct

from ... import ir
from ...decisions import assume
from ...errors import RefusedError, listing
from ...formats.containers.checkpoint import Data, Instance, class_name, dig
from ...ir.formulas import views
from ...ir.spaces import Box, Discrete, Space, Spaces
from .. import gym_spaces, parts
from ..parts import PolicyBuilder, outside
from . import actions, observations

# Connectors that only move data about.
_PLUMBING = {
    *("AddObservationsFromEpisodesToBatch", "AddTimeDimToBatchAndZeroPad", "AddStatesFromEpisodesToBatch"),
    *("AgentToModuleMapping", "BatchIndividualItems", "NumpyToTensor", "WriteObservationsToEpisodes"),
    *("GetActions", "TensorToNumpy", "UnBatchToIndividualItems", "ModuleToAgentUnmapping"),
    *("RemoveSingleTsTimeRankFromBatch", "ListifyDataForVectorEnv"),
}


class _Connector(Struct, frozen=True):
    name: str
    settings: Data


def observe(net: PolicyBuilder, module_space: Data, around: Data) -> ir.Value:
    """The graph's inputs, through the connectors. The module's own space is the one after them."""
    connectors = _pipeline(net, around, "env_to_module", known=("FlattenObservations", "MeanStdFilter"))
    if "config" not in around and not net.request.no_normalizer:
        why = "a module's folder does not record its connectors"
        remedy = "Export the algorithm's checkpoint, or say --normalizer none."
        assume(net.choose, "normalizer", "no observation filter", why, remedy, flags=("--normalizer", "none"))
    if sum(connector.name == "MeanStdFilter" for connector in connectors) > 1:
        raise _unsupported(net, "MeanStdFilter twice over")
    spaces = gym_spaces.leaves(module_space, "obs", is_sorted=True)
    takes_vector = all(len(space.shape) < 2 for space in spaces.values())
    # FlattenObservations may be limited to some agents, so the module's space says whether it applied.
    connectors = [each for each in connectors if takes_vector or each.name != "FlattenObservations"]
    if flattening := next((each for each in connectors if each.name == "FlattenObservations"), None):
        spaces = _environment_spaces(net, around, flattening, sum(space.width for space in spaces.values()))
    image = None if takes_vector else observations.lone_image(net, spaces)
    values = {name: image or net.observe(name, space) for name, space in spaces.items()}
    for connector in connectors:
        if connector.name == "FlattenObservations":
            kept = _kept(connector, spaces)
            flat = views.concat([_flatten(net, values[name], spaces[name]) for name in kept], 1)
            values, spaces = {"obs": flat}, {"obs": Box.unbounded(flat.width)}
        elif not net.request.no_normalizer:
            filtered = _filter(net, around).apply(net, list(values.values()), list(spaces.values()))
            values = dict(zip(values, filtered, strict=True))
    if image:
        return next(iter(values.values()))
    return views.concat(list(map(net.encode, values.values(), spaces.values())), 1)


def action_mapping(net: PolicyBuilder, spaces: Spaces, around: Data) -> actions.Mapping:
    """The saved pipeline says what happens to actions. Without one, the algorithm's config does."""
    listed = _pipeline(net, around, "module_to_env", known=("NormalizeAndClipActions",))
    if "module_to_env_connector" in around:
        settings = [connector.settings for connector in listed]
    elif "config" in around:
        is_added = dig(around, "config", "add_default_connectors_to_module_to_env_pipeline", default=True)
        settings = [around["config"]] if is_added else []
    else:
        settings = [{"normalize_actions": True}]
        if any(isinstance(space, Box) for space in spaces.values()):
            what = "normalize_actions, RLlib's default"
            why = "a module by itself does not record the algorithm's settings"
            remedy = "Export the algorithm's checkpoint, or confirm with --expect."
            assume(net.choose, "action_settings", what, why, remedy, "action", parts.EXPECT)
    # Each of these connectors starts again from the module's action, so the last that does anything counts.
    for each in reversed(settings):
        if dig(each, "normalize_actions"):
            return actions.Mapping(rescale=True, clip=False)
        if dig(each, "clip_actions"):
            return actions.Mapping(rescale=False, clip=True)
    return actions.Mapping(rescale=False, clip=False)


def _pipeline(net: PolicyBuilder, around: Data, side: str, known: tuple[str, ...]) -> list[_Connector]:
    """The connectors of a pipeline that change the numbers, all of which must be known."""
    is_lost = f"{side}_connector" not in around and dig(around, "config", f"_{side}_connector")
    if is_lost and not net.request.no_normalizer:
        raise RefusedError(
            f"{net.weights.name} has custom {side} connectors, but was saved without a local env runner and "
            "so lacks their state. Save it with one, or say --normalizer none and apply them yourself."
        )
    found = []
    for kind, settings in _saved(around, side):
        if not str(kind).startswith("ray.") or class_name(kind) not in (*_PLUMBING, *known):
            raise _unsupported(net, class_name(kind))
        if class_name(kind) in known:
            found.append(_Connector(class_name(kind), settings))
    return found


def _saved(around: Data, side: str) -> list[tuple[Data, Data]]:
    """Older releases pickled each connector itself, and newer ones its class, arguments and keywords."""
    entries = dig(around, f"{side}_connector", "1", "connectors", default=[])
    return [(x.kind, x.attributes) if isinstance(x, Instance) else (x[0], x[2]) for x in entries]


def steps_before_module(around: Data) -> list[outside.Step]:
    """The connectors that change an observation's numbers, and not only its layout."""
    if "env_to_module_connector" not in around and dig(around, "config", "_env_to_module_connector"):
        return [outside.Step("the run had connectors of its own")]
    names = [class_name(kind) for kind, _ in _saved(around, "env_to_module")]
    changing = [name for name in names if name not in (*_PLUMBING, "FlattenObservations")]
    return [outside.Step(f"the run passed it through {listing(changing)}")] if changing else []


def _unsupported(net: PolicyBuilder, connector: str) -> RefusedError:
    return RefusedError(
        f"{net.weights.name} uses the connector {connector}, which is not supported. Export the module's own "
        f"folder, learner_group/learner/rl_module/{net.request.policy}, with --normalizer none, and apply "
        "the connectors yourself."
    )


def _environment_spaces(net: PolicyBuilder, around: Data, flattening: _Connector, width: int) -> Spaces:
    """What was flattened to `width`. It does not matter which agent's it is, if all that fit are alike."""
    space = dig(around, "env_to_module_connector", "0", "0")
    if set(dig(around, "config", "policies", default=())) - {"default_policy"}:
        by_agent = dig(space, "spaces")
        each = [gym_spaces.leaves(own, "obs", is_sorted=True) for own in by_agent.values()]
        fitting = [own for own in each if sum(own[name].width for name in _kept(flattening, own)) == width]
        if fitting and all(_layout(own) == _layout(fitting[0]) for own in fitting):
            return fitting[0]
        space = _agents_own(net, by_agent, "observation space")
    return gym_spaces.leaves(space, "obs", is_sorted=True)


def _kept(flattening: _Connector, spaces: Spaces) -> list[str]:
    removed = dig(flattening.settings, "keys_to_remove", default=[])
    return [name for name in spaces if name.partition(".")[0] not in removed]


def _layout(spaces: Spaces) -> list[tuple[str, object]]:
    return [(name, space.shape if isinstance(space, Box) else space) for name, space in spaces.items()]


def _flatten(net: PolicyBuilder, x: ir.Value, space: Space) -> ir.Value:
    """RLlib does not subtract a Discrete's start: it indexes the one-hot, so -1 sets the last place."""
    flat = net.encode(x, space)
    if not isinstance(space, Discrete) or not space.start:
        return flat
    return views.concat([views.roll(part, 1, space.start) for part in views.split(flat, space.sizes, 1)], 1)


def _filter(net: PolicyBuilder, around: Data) -> observations.Filter:
    state = _agents_own(net, around["filter"], "filter")
    return observations.Filter(
        state["running_stats"], state["de_mean_to_zero"], state["de_std_to_one"], state["clip_by_value"]
    )


def _agents_own(net: PolicyBuilder, by_agent: Data, what: str) -> Data:
    """Connectors keep things by agent, and only code says which agent uses which module."""
    if len(by_agent) == 1:
        return next(iter(by_agent.values()))
    if (policy := net.request.policy) not in by_agent:
        raise RefusedError(
            f"{net.weights.name} keeps a {what} for each of the agents {listing(by_agent)}, and does not "
            f"record which of them uses '{policy}'. "
            "Export the module's own folder with --normalizer none, and apply the connectors yourself."
        )
    assumed = f"that agent '{policy}' uses the module of its name"
    why = "the mapping from agents to modules is code"
    assume(net.choose, "agent_mapping", assumed, why, "Confirm with --expect.", flags=parts.EXPECT)
    return by_agent[policy]
