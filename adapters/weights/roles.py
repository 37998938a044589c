"""What names say about a layer's part in an actor-critic model."""

import re
from typing import Literal, TypeAlias

from .layers import words

Role: TypeAlias = Literal["actor", "critic", "noise", "shared"]

_ACTOR = {"actor", "policy", "pi", "action", "actions", "logits", "mu", "mean", "advantage", "adv"}
_CRITIC = {"critic", "critics", "value", "values", "val", "vf", "v", "baseline", "qf"}
_NOISE = {"std", "logstd", "stds", "sigma", "logvar", "stddev"}
_OPTIMISER = re.compile(r"(^|_)(opt|optim|optimi[sz]er)s?(_?states?(_dicts?)?)?\d*$|^trace$", re.IGNORECASE)


def role(path: str) -> Role:
    """The nearest name decides: `actor_critic/critic/0` is the critic's, and `policy/log_std` is noise."""
    for part in reversed(path.split("/")):
        named = set(words(part))
        if named & _NOISE and not named & {"mean", "mu"}:
            return "noise"
        if bool(named & _ACTOR) != bool(named & _CRITIC):
            return "actor" if named & _ACTOR else "critic"
    return "shared"


def is_optimiser(name: str) -> bool:
    return _OPTIMISER.search(name) is not None
