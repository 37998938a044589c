"""Schola 1.1 to 2.0, for Unreal: flat float buffers that are bound by key, and one state of rank 3."""

from msgspec.structs import replace

from ..adapters import ir
from ..adapters.ir import ops, spaces
from ..adapters.ir.formulas import arithmetic
from ..adapters.wiring import merged_actions
from . import fitting

_VERSIONS = ir.Note("caller", "network", "load it in Schola 1.1 to 2.0; Schola 2.1 needs --target schola-2.1")
_MAY_BE_MERGED = ir.Note(
    "unknown",
    "network",
    "whether the agent has a Dict of actuators (if so, Unreal needs them named, as in "
    "--actions move=continuous:2,turn=continuous:1)",
)


def shape(network: ir.Network) -> ir.Network:
    network = with_actuators(network, "schola")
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


def with_actuators(network: ir.Network, target: str) -> ir.Network:
    """With a head for each actuator. Unreal looks each port up among the keys of the agent's Dict."""
    fitting.require_actions(network, target)
    heads = network.policy.heads
    if isinstance(merged := heads[0], merged_actions.MergedHead):
        heads = tuple(merged_actions.split(merged, merged.actions))
    elif merged.name == "action" and len(heads) == 1:
        network = fitting.noted(network, _MAY_BE_MERGED)
    sensors, actuators = [port.name for port in network.inputs], [head.name for head in heads]
    for name in sensors + actuators:
        if name in sensors and name in actuators:
            reason = f"a sensor and an actuator are both called '{name}', and ONNX names must be unique"
            raise fitting.misfit(target, reason, "Rename the actuator in Unreal and in the action space.")
        if name.startswith(("state_in", "state_out")):
            text = f"Schola takes '{name}' for recurrent state, so rename it in Unreal and with --rename"
            network = fitting.noted(network, ir.Note("warning", "network", text))
        elif "." in name:
            text = f"if '{name}' is a key of a nested Dict, Schola cannot bind it until that Dict is flat"
            network = fitting.noted(network, ir.Note("warning", "network", text))
    return replace(network, policy=replace(network.policy, heads=heads))


def _output(head: ir.Head) -> ir.Port:
    if isinstance(head.space, spaces.MultiBinary):
        return ir.Port(head.name, arithmetic.cast(head.action, "float32"), f"0 or 1 of {head.space}")
    scores = arithmetic.cast(head.scores, "float32")
    if isinstance(head.space, spaces.Box):
        return ir.Port(head.name, scores, f"raw means of {head.space}")
    parts = fitting.side_by_side(fitting.logit_blocks(head, head.space.sizes))
    return ir.Port(head.name, scores, f"logits of {head.space}", parts=parts)
