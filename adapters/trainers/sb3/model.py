"""What `model.save` writes: a whole agent, which names its policy's class."""

from functools import partial

from msgspec.structs import asdict, replace

from ...formats.containers.checkpoint import Checkpoint, Data, class_name, dig
from ...formats.containers.sb3_zip import decoded
from ...reading import Reading, Request
from ...wiring.assemble import NetworkAsRead
from ...wiring.merged_actions import MergedHead
from .. import Trainer, gym_spaces, parts
from ..parts import PolicyBuilder
from . import policy, traced
from .finding import find_normalizer
from .normalizer import Normalizer

# Schola trains the Dict of an agent's actuators as one space, and saves the Dict under this name.
_ACTUATORS = "__unmerged_action_space"


def matches(checkpoint: Checkpoint) -> bool:
    return checkpoint.format == "stable-baselines3"


def read(checkpoint: Checkpoint, request: Request) -> Reading:
    build = partial(_build, checkpoint.extras.settings, normalizer_of(checkpoint, request).settled())
    return parts.reading("stable-baselines3", checkpoint, checkpoint.tree, request, build)


def surround(checkpoint: Checkpoint, request: Request, bare: Reading) -> Reading:
    spaces = gym_spaces.leaves(checkpoint.extras.settings["observation_space"], "obs")
    return traced.surround(normalizer_of(checkpoint, request), spaces, request, bare)


def normalizer_of(checkpoint: Checkpoint, request: Request) -> Normalizer:
    """For a zip of Stable-Baselines3 or of SBX, whose PPO calls its critic `vf`."""
    is_on_policy = any(str(key).partition(".")[0] in ("action_net", "vf") for key in checkpoint.tree)
    return find_normalizer(checkpoint, request, checkpoint.extras.settings["observation_space"], is_on_policy)


def _build(data: Data, normalizer: Normalizer, net: PolicyBuilder) -> NetworkAsRead:
    kind = data["policy_class"]
    if not (net.request.spec or policy.is_theirs(kind)):
        raise parts.unknown("policy class", class_name(kind), net.weights.name)
    settings = {"action_space": data["action_space"]}
    if class_name(kind) == "ARSLinearPolicy":
        settings["squash_output"] = False
    if not net.weights.under("actor"):  # only the off-policy algorithms copy this into policy_kwargs
        settings["use_sde"] = data.get("use_sde", False)
    settings |= dig(data, "policy_kwargs", default={})
    net.needs_mask = "Maskable" in class_name(kind)
    as_read = policy.build(net, settings, gym_spaces.leaves(data["observation_space"], "obs"), normalizer)
    if not data.get(_ACTUATORS):
        return as_read
    actions = gym_spaces.leaves(decoded(data[_ACTUATORS], f"{_ACTUATORS} in {net.weights.name}"), "action")
    acting = as_read.network.policy
    heads = tuple(MergedHead(**asdict(head), actions=actions) for head in acting.heads)
    return replace(as_read, network=replace(as_read.network, policy=replace(acting, heads=heads)))


TRAINER = Trainer(matches, read, surround, takes_normalizer=True)
