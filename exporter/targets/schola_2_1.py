"""Schola 2.1, for Unreal: ports that are bound as raw bytes, so each has exactly its space's type."""

from msgspec.structs import replace

from ..adapters import ir
from ..adapters.ir import spaces
from ..adapters.ir.formulas import arithmetic
from . import fitting, schola


def shape(network: ir.Network) -> ir.Network:
    network = schola.with_actuators(network, "schola-2.1")
    network = ir.keep_only(network, map(_output, network.policy.heads))
    fitting.require_sizes(network, "schola-2.1")
    swaps: fitting.Swaps = {}
    inputs = tuple(_input(port, network, swaps) for port in network.inputs)
    return fitting.without_mask(replace(ir.rewrite(network, swaps), inputs=inputs), "Schola")


def _output(head: ir.Head) -> ir.Port:
    """Schola hands a Box action on as it is, so the library's squashing and clipping stay inside."""
    value = head.action
    if isinstance(head.space, spaces.MultiBinary):
        value = arithmetic.compare("greater", head.scores, 0)
    elif value.is_float:
        value = arithmetic.cast(value, "float32")
    return ir.Port(head.name, value, f"the deterministic action, {head.space}", "action")


def _input(port: ir.Port, network: ir.Network, swaps: fitting.Swaps) -> ir.Port:
    old = port.value
    if isinstance(port.space, spaces.MultiBinary):
        new = ir.Row(old.row, "bool").input()
        swaps[old] = arithmetic.cast(new, old.dtype)
    elif old.dtype in ("uint8", "float64"):
        new = ir.Row(old.row).input()
        swaps[old] = fitting.from_floats(new, port, network)
    else:
        return port
    return replace(port, value=new)
