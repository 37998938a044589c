"""What `model.save` writes: a whole agent, which names its policy's class."""

from functools import partial

from ...containers.checkpoint import Checkpoint, Data, class_name, dig
from ...reading import Reading, Request
from ...wiring.assemble import Assembly
from .. import parts
from ..parts import PolicyBuilder
from . import policy
from .normalizer import Normalizer, find_normalizer

TAKES_NORMALIZER = True


def matches(checkpoint: Checkpoint) -> bool:
    return checkpoint.format == "stable-baselines3"


def read(checkpoint: Checkpoint, request: Request) -> Reading:
    is_on_policy = any(str(key).startswith("action_net") for key in checkpoint.tree)
    build = partial(_build, checkpoint.extras, find_normalizer(checkpoint, request, is_on_policy))
    return parts.reading("stable-baselines3", checkpoint, checkpoint.tree, request, build)


def _build(data: Data, normalizer: Normalizer, net: PolicyBuilder) -> Assembly:
    kind = data["policy_class"]
    if not (net.request.spec or policy.is_theirs(kind)):
        raise parts.unknown("policy class", class_name(kind), net.weights.name)
    settings = {key: data[key] for key in ("observation_space", "action_space")}
    if class_name(kind) == "ARSLinearPolicy":
        settings["squash_output"] = False
    if not net.weights.under("actor"):  # only the off-policy algorithms copy this into policy_kwargs
        settings["use_sde"] = data.get("use_sde", False)
    settings |= dig(data, "policy_kwargs", default={})
    net.needs_mask = "Maskable" in class_name(kind)
    return policy.build(net, settings, normalizer)
