"""Schola 2.1, for Unreal: ports that are bound as raw bytes, so each has exactly its space's type."""

from msgspec.structs import replace

from ..adapters import ir
from ..adapters.ir import ops, spaces
from . import fitting


def shape(network: ir.Network) -> ir.Network:
    fitting.require_actions(network, "schola-2.1")
    network = ir.keep_only(network, map(_output, network.heads))
    fitting.require_sizes(network, "schola-2.1")
    swaps: fitting.Swaps = {}
    inputs = tuple(_input(port, network, swaps) for port in network.inputs)
    return fitting.without_mask(replace(ir.rewrite(network, swaps), inputs=inputs), "Schola")


def _output(head: ir.Head) -> ir.Port:
    """Schola hands a Box action on as it is, so the library's squashing and clipping stay inside."""
    value = head.action
    if isinstance(head.space, spaces.MultiBinary):
        zero = ir.apply(ops.Constant(fitting.ZERO.reshape(1), is_repeated=False), head.scores)
        value = ir.apply(ops.Compare("greater"), head.scores, zero)
    return ir.Port(head.name, value, f"the deterministic action, {head.space}", "action")


def _input(port: ir.Port, network: ir.Network, swaps: fitting.Swaps) -> ir.Port:
    old = port.value.op
    if not isinstance(old, ops.Input):
        return port
    if isinstance(old.space, spaces.MultiBinary):
        new = ir.apply(replace(old, dtype="bool"))
    elif old.dtype == "uint8":
        new = ir.apply(replace(old, dtype="float32"))
    else:
        return port
    swaps |= dict.fromkeys(fitting.as_floats(port, network), ir.apply(ops.ToFloat(), new))
    return replace(port, value=new)
