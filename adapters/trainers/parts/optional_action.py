"""An `action` output for a network whose default output stays its logits."""

from collections.abc import Sequence

from msgspec.structs import replace

from ... import ir
from ...ir.spaces import Space


def with_action(network: ir.Network, space: Space, steps: Sequence[ir.Step]) -> ir.Network:
    """`steps` lead from the logits to the action."""
    logits = network.output("logits")
    if logits is None or network.output("action"):
        return network
    action = logits.value
    for step in steps:
        action = step.after(action)
    head = ir.Head("action", space, logits.value, action, action, steps=tuple(steps))
    return replace(
        network,
        outputs=(*network.outputs, ir.Port("action", action, f"the deterministic action, {space}", "action")),
        policy=replace(network.policy, heads=(head,)),
        notes=(*network.notes, *(ir.Note("inside", "action", step.text) for step in steps)),
    )
