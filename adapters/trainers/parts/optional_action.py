"""An `action` output for a network whose default output stays its logits."""

from collections.abc import Sequence

from msgspec.structs import replace

from ... import ir
from ...ir.spaces import Space


def with_action(network: ir.Network, space: Space, action: ir.Value, steps: Sequence[str]) -> ir.Network:
    """`steps` say, for the manifest, how the action follows from the logits: one for each operation."""
    logits = network.output("logits")
    if logits is None or network.output("action"):
        return network
    before = set(ir.order([logits.value]))
    made = zip(steps, (node.op for node in ir.order([action]) if node not in before), strict=False)
    return replace(
        network,
        outputs=(*network.outputs, ir.Port("action", action, f"the deterministic action, {space}", "action")),
        heads=(ir.Head("action", space, logits.value, action, action, steps=tuple(made)),),
        notes=(*network.notes, *(ir.Note("inside", "action", step) for step in steps)),
    )
