"""What the three trainers in Isaac Lab's run layout share."""

from .. import ir
from ..decisions import assume
from ..ir.spaces import Box
from ..weights.layers import Layer
from . import parts
from .parts import PolicyBuilder


def observe(net: PolicyBuilder, first: Layer) -> ir.Value:
    """The observation, whose space these trainers do not save."""
    net.note("unknown", "action", "the environment's action scale and offsets, and the order of its joints")
    return net.observe("obs", Box.unbounded(parts.reads(first, net.weights)))


def assume_without_config(net: PolicyBuilder, what: str, stage: ir.Stage = "network") -> None:
    remedy = "Give it with --config, or confirm with --expect."
    assume(net.choose, "missing_config", what, "no params/agent.yaml was found", remedy, stage)


def critic_shares_input(net: PolicyBuilder, first: Layer, *paths: str) -> bool:
    """Whether the critic can read `obs`. If not, its weights at these paths are left out."""
    if parts.reads(first, net.weights) != net.observations[0].value.width:
        net.missing["value"] = "its critic reads other, privileged observations"
        net.leave_out("a critic that reads privileged observations", *paths)
        return False
    what = "that the critic reads the policy's observation"
    why = "a critic may be given privileged observations of the same width"
    assume(net.choose, "critic_input", what, why, "Confirm with --expect.", "value")
    return True
