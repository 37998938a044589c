"""rsl_rl's deterministic action: the mean of its distribution."""

import numpy as np

from ... import ir
from ...decisions import Claim, Decision
from ...ir.formulas import arithmetic
from ...ir.spaces import Box
from .. import parts
from ..parts import PolicyBuilder, Steps
from ..parts.section import Section
from .mlp import class_at
from .towers import Tower

_KINDS = ("Gaussian", "HeteroscedasticGaussian", "SquashedGaussian", "Beta")
_DEVIATIONS = {"std", "log_std", "logstd", "std_param", "log_std_param"}


def act(net: PolicyBuilder, logits: ir.Value, tower: Tower, settings: Section) -> None:
    """A Gaussian's head is the mean. Any other has two numbers for each action, one half after the other."""
    kind, steps = _kind(net, tower, logits.width), Steps()
    width = logits.width if kind == "Gaussian" else logits.width // 2
    mean = parts.columns(logits, 0, width)
    if kind == "SquashedGaussian":
        stored = (net.leaves.at(f"distribution/range_{part}") for part in ("scale", "offset"))
        steps.tanh().then(parts.scaling("rescaling to the action range", *stored))
    elif kind == "Beta":
        plus_one = arithmetic.activate(logits, "softplus") + 1
        a, b = parts.columns(plus_one, 0, width), parts.columns(plus_one, width, 2 * width)
        mean = a / (a + b)
        low, high = np.asarray(tower.settings.get("distribution_cfg.action_range", [-1, 1]), float)
        text = "the Beta mean, mapped onto the action range"
        steps.then(parts.scaling(text, ir.literal(high - low), ir.literal(low)))
    limit = action_limit(settings)
    steps.clip(-limit, limit, f"clipping of the action to +-{limit:g} (clip_actions)")
    net.continuous("action", Box.unbounded(width), mean, steps)


def action_limit(settings: Section) -> float:
    return (
        np.inf if isinstance(settings.get("clip_actions"), bool) else settings.number("clip_actions", np.inf)
    )


def _kind(net: PolicyBuilder, tower: Tower, width: int) -> str:
    settings = tower.settings
    leaves = {name.rpartition("/")[2] for name in net.weights.tensors}
    named = class_at(settings, "distribution_cfg.class_name")
    kind = named.removesuffix("Distribution") if named else "Gaussian"
    if kind not in _KINDS:
        raise parts.unknown("distribution", named, net.weights.name)
    if "range_scale" in leaves:
        return "SquashedGaussian"
    if leaves & _DEVIATIONS or width % 2:
        return "Gaussian"
    if tower.prefix:
        # Up to release 3 there is always a deviation, so one that is not stored is in the head.
        return "Gaussian" if settings.get("state_dependent_std") is False else "HeteroscedasticGaussian"
    if not named and settings.flag("state_dependent_std") and settings.flag("stochastic", default=True):
        kind = "HeteroscedasticGaussian"  # release 4 has switches in place of distribution_cfg
    claims = (Claim(kind, settings.basis),) if settings.exists else ()
    remedy = "Give the run's params/agent.yaml with --config, or recorded samples with --expect."
    options = ("HeteroscedasticGaussian", "Beta", "Gaussian")
    return net.choose(
        Decision("distribution", "", claims, remedy, lambda: options, "action", flags=parts.CONFIG)
    )
