"""RLlib's old API stack: a Policy, with its preprocessor and connectors."""

import re
from functools import partial

from ... import ir
from ...decisions import Basis, Claim, Decision
from ...errors import RefusedError
from ...formats.containers.checkpoint import Checkpoint, Data, Global, class_name, dig
from ...ir.formulas import views
from ...ir.spaces import Box, Discrete, Space, Spaces
from ...reading import Reading, Request
from ...wiring.assemble import NetworkAsRead
from .. import Trainer, gym_spaces, parts
from ..parts import PolicyBuilder, outside
from . import actions, observations, old_algorithms, old_models

_POLICIES = re.compile(
    r"(PPO|APPO|IMPALA|Impala|VTrace|A[23]C|PG|MARWIL|BC|DQN|SAC|CQL)(Torch|TF[12]?)Policy(_\w+)?"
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
_ATARI_RAM = (128,)
_ATARI_SCREEN = (210, 160, 3)


def matches(checkpoint: Checkpoint) -> bool:
    return checkpoint.format == "rllib (old stack)"


def policies(checkpoint: Checkpoint) -> list[str]:
    return list(checkpoint.tree)


def read(checkpoint: Checkpoint, request: Request) -> Reading:
    state = checkpoint.tree[request.policy]
    weights = state["weights"]
    if not isinstance(weights, dict):
        raise RefusedError(
            f"{checkpoint.name} is an eager TensorFlow policy, whose weights have no names. "
            "Use RLlib's own export."
        )
    if len(scopes := {name.partition("/")[0] for name in weights}) == 1 and scopes != set(weights):
        # TensorFlow puts the policy's id before each name.
        weights = {name.partition("/")[2]: tensor for name, tensor in weights.items()}
    is_live = checkpoint.path is None
    return parts.reading("rllib", checkpoint, weights, request, partial(_build, state, is_live))


def surround(checkpoint: Checkpoint, request: Request, bare: Reading) -> Reading:
    states = (
        [checkpoint.tree[request.policy]] if request.policy in checkpoint.tree else checkpoint.tree.values()
    )
    kinds = {
        class_name(dig(x, "policy_spec", "config", "observation_filter", default="NoFilter")) for x in states
    }
    steps = [outside.Step(f"the run passed it through a {kind}") for kind in sorted(kinds - {"NoFilter"})]
    return outside.doubted(bare, request, steps)


def _build(state: Data, is_live: bool, net: PolicyBuilder) -> NetworkAsRead:
    described, name = state["policy_spec"], net.weights.name
    config, kind = described["config"], class_name(described["policy_class"]).rpartition(".")[2]
    is_custom = bool(dig(config, "model", "custom_model"))
    is_sac = "SAC" in kind or kind.startswith("CQL")
    if not (net.request.spec or is_custom or _is_rllibs(described["policy_class"])):
        raise parts.unknown("policy class", class_name(described["policy_class"]), name)
    if distribution := dig(config, "model", "custom_action_dist"):
        raise parts.unknown("action distribution", class_name(distribution), name)
    if preprocessor := dig(config, "model", "custom_preprocessor"):
        raise parts.unknown("preprocessor", class_name(preprocessor), name)
    connectors = _connectors(net, state)
    original = dig(described, "observation_space", "original_space", "space")
    space = original or described["observation_space"]["space"]
    spaces = gym_spaces.leaves(space, "obs", is_sorted=True)
    # Without the preprocessor, the model takes the parts by sorted key however they were declared.
    if original is not None and list(spaces) != list(declared := gym_spaces.leaves(space, "obs")):
        spaces = _in_joined_order(net, spaces, declared, is_live)
    net.bare_input = _observe(net, spaces, config, connectors, is_preprocessed=original is not None)
    if is_sac:
        stored = partial(old_algorithms.sac, net, config, spaces)
    elif is_custom:
        stored = partial(old_algorithms.custom, net, config)
    elif kind.startswith("DQN"):
        stored = partial(old_algorithms.dqn, net, config, spaces)
    else:
        stored = partial(old_algorithms.policy, net, config, spaces)
    logits = net.network({"obs": net.bare_input}, stored)
    action_spaces = gym_spaces.leaves(described["action_space"]["space"], "action", is_sorted=True)
    mapping = _action_mapping(net, config, connectors, is_sac)
    return net.whole(lambda: actions.act(net, action_spaces, logits, mapping))


def _is_rllibs(policy_class: Data) -> bool:
    """A class is saved as itself, by its path, or by the name under which RLlib registers it."""
    path = str(policy_class) if isinstance(policy_class, Global) else class_name(policy_class)
    module, _, name = path.rpartition(".")
    return module.partition(".")[0] in ("", "ray") and _POLICIES.fullmatch(name) is not None


def _connectors(net: PolicyBuilder, state: Data) -> dict[str, Data]:
    """The state of each saved connector by its name. A policy that never ran in a worker has none."""
    pipelines = [dig(state, "connector_configs", side, "1", default=[]) for side in ("agent", "action")]
    connectors = {name: settings for pipeline in pipelines for name, settings in pipeline}
    if strangers := [name for name in connectors if name not in _CONNECTORS]:
        raise parts.unknown("connector", strangers[0], net.weights.name)
    return connectors


def _action_mapping(net: PolicyBuilder, config: Data, connectors: Data, is_sac: bool) -> actions.Mapping:
    is_normalised = dig(config, "normalize_actions", default=True)
    is_squashed = is_sac and is_normalised
    if is_squashed and dig(config, "_use_beta_distribution"):
        raise parts.unknown("action distribution", "Beta (_use_beta_distribution)", net.weights.name)
    if "ConvertToNumpyConnector" in connectors:  # it begins every saved pipeline of action connectors
        return actions.Mapping(
            "NormalizeActionsConnector" in connectors, "ClipActionsConnector" in connectors, is_squashed
        )
    return actions.Mapping(is_normalised, dig(config, "clip_actions", default=False), is_squashed)


def _in_joined_order(net: PolicyBuilder, spaces: Spaces, declared: Spaces, is_live: bool) -> Spaces:
    """The preprocessor sorts a plain dict's keys and keeps an OrderedDict's. No file says which it got."""
    if old_models.has_towers(net) and not net.request.spec:
        raise RefusedError(
            f"{net.weights.name} declares the observation's keys unsorted. RLlib then joins its parts in one "
            f"order and cuts them apart in another, so what each of {len(spaces)} sub-networks saw is not "
            "known. Use RLlib's own export."
        )
    options = {f"the keys joined as {', '.join(order)}": order for order in (spaces, declared)}
    by_sorting, as_declared = options
    # Each part goes through the preprocessor of the part declared in its place, which needs the same layout.
    may_sort = all(
        (type(a), a.width) == (type(b), b.width)
        for a, b in zip(spaces.values(), declared.values(), strict=True)
    )
    if not may_sort and not any("." in name for name in spaces):
        return declared
    why = "they were declared unsorted, and RLlib sorts them unless the environment gives an OrderedDict"
    if is_live:  # it is run on what we have joined, so it would confirm either order
        raise RefusedError(
            f"the order of the observation's keys in {net.weights.name} is not known, as {why}. Save its "
            "checkpoint, and export that with --expect."
        )
    claims = (Claim(by_sorting if may_sort else as_declared, Basis.GUESS, why),)
    remedy = "Give recorded samples with --expect."
    return options[net.choose(Decision("key_order", "", claims, remedy, options.keys, flags=parts.EXPECT))]


def _observe(
    net: PolicyBuilder, spaces: Spaces, config: Data, connectors: Data, is_preprocessed: bool
) -> ir.Value:
    """The preprocessor makes one array of floats, which is then filtered. Without it each part is."""
    if is_preprocessed and any(space.shape == _ATARI_SCREEN for space in spaces.values()):
        raise parts.unknown("preprocessor", "GenericPixelPreprocessor, which resizes", net.weights.name)
    mean_std = None if net.request.no_normalizer else _filter(net, config, connectors)
    is_guessed = bool(dig(config, "model", "custom_model")) and not net.request.spec
    if not (is_preprocessed or is_guessed) and (image := observations.lone_image(net, spaces)):
        values = [image]
    else:
        values = [_flat(net, name, space, is_preprocessed) for name, space in spaces.items()]
    filtered = list(spaces.values())
    if is_preprocessed:
        values = [views.concat(values, 1)]
        filtered = [Box.unbounded(values[0].width)]
    if mean_std:
        values = mean_std.apply(net, values, filtered)
    return views.concat(values, 1)


def _flat(net: PolicyBuilder, name: str, space: Space, is_preprocessed: bool) -> ir.Value:
    # Only the preprocessor subtracts a Discrete's start; the model's own one-hot does not.
    x = net.encode(net.observe(name, space), space, from_start=is_preprocessed or bool(net.request.spec))
    if is_preprocessed and space.shape == _ATARI_RAM and not isinstance(space, Discrete):
        net.note("inside", "observation", "(x - 128) / 128, as RLlib takes 128 numbers for Atari RAM")
        return (x - 128) / 128
    return x


def _filter(net: PolicyBuilder, config: Data, connectors: Data) -> observations.Filter | None:
    if state := next((connectors[name] for name in _FILTERS if name in connectors), None):
        return observations.Filter(state["running_stats"], state["demean"], state["destd"], state["clip"])
    if (kind := dig(config, "observation_filter", default="NoFilter")) != "NoFilter":
        raise RefusedError(
            f"{net.weights.name} was trained with the filter {class_name(kind)}, but the policy holds no "
            "statistics. Save it with connectors enabled, or say --normalizer none and filter the "
            "observations yourself."
        )
    return None


TRAINER = Trainer(matches, read, surround, policies)
