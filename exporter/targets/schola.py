"""Schola 1.1 to 2.0, for Unreal: flat float buffers that are bound by key, and one state of rank 3."""

from msgspec.structs import replace

from ..adapters import ir
from ..adapters.ir import ops, spaces
from ..adapters.ir.formulas import arithmetic
from . import fitting

_VERSIONS = ir.Note("caller", "network", "load it in Schola 1.1 to 2.0; Schola 2.1 needs --target schola-2.1")


def shape(network: ir.Network) -> ir.Network:
    fitting.require_actions(network, "schola")
    warnings = [
        ir.Note(
            "warning",
            "network",
            f"'{head.name}' is the raw mean, which training squashed or rescaled and Unreal does not",
        )
        for head in network.policy.heads
        if isinstance(head.space, spaces.Box)
        and any(not isinstance(step.op, ops.Clip | ops.Reshape) for step in head.steps)
    ]
    network = fitting.noted(ir.keep_only(network, map(_output, network.policy.heads)), _VERSIONS, *warnings)
    fitting.require_sizes(network, "schola")
    swaps: fitting.Swaps = {}
    inputs = tuple(fitting.flat_input(port, network, swaps, "schola") for port in network.inputs)
    return replace(fitting.packed_state(network, swaps, "state_in", "state_out"), inputs=inputs)


def _output(head: ir.Head) -> ir.Port:
    if isinstance(head.space, spaces.MultiBinary):
        return ir.Port(head.name, arithmetic.cast(head.action, "float32"), f"0 or 1 of {head.space}")
    scores = arithmetic.cast(head.scores, "float32")
    if isinstance(head.space, spaces.Box):
        return ir.Port(head.name, scores, f"raw means of {head.space}")
    parts = fitting.side_by_side(fitting.logit_blocks(head, head.space.sizes))
    return ir.Port(head.name, scores, f"logits of {head.space}", parts=parts)
