"""What each part of a network is called, after the checkpoint's layers and the ports."""

from collections.abc import Iterable

from ..adapters import ir
from ..adapters.ir import ops


def scopes(network: ir.Graph) -> dict[ir.Node, str]:
    """A path for each node. A layer has its own, and a step has its neighbour's: `obs/clip`, `fc1/tanh`."""
    nodes = network.nodes()
    endings = _endings(network)
    places = {port.value.node: port.name for port in network.all_inputs}
    ports = set(places.values())
    ranks = {node: rank for rank, node in enumerate(nodes)}
    found: dict[ir.Node, str] = {}
    for node in filter(ir.is_step, nodes):
        earlier = [value.node for value in node.inputs if not value.constant]
        before = places[max(earlier, key=ranks.__getitem__)] if earlier else "sizes"
        owner = _owner(node)
        is_normaliser = before in ports and isinstance(node.op, ops.Elementwise)
        places[node] = owner if owner and not is_normaliser else before
        step = node.op.kind if isinstance(node.op, ops.Activation) else node.op.name
        step = "argmax" if isinstance(node.op, ops.BestChoice) else step
        found[node] = owner or f"{endings.get(node, before)}/{step}"
    return found


def _endings(network: ir.Graph) -> dict[ir.Node, str]:
    """The output that each node after the last layers serves, where it serves only one."""
    layers = [node for node in network.nodes() if node.op.matrices()]
    inner = set(ir.order(value for node in layers for value in node.inputs))
    names: dict[ir.Value, str] = {}
    for port in network.all_outputs:
        names.setdefault(port.value, port.name)
    served: dict[ir.Node, list[str]] = {}
    for value, name in names.items():
        for node in ir.order([value]):
            served.setdefault(node, []).append(name)
    return {node: outputs[0] for node, outputs in served.items() if len(outputs) == 1 and node not in inner}


def _owner(node: ir.Node) -> str:
    """The path that a node's stored tensors share."""
    origins = sorted(ir.origins(value.node for value in node.inputs))
    shared = _shared_start(origin.split("/")[:-1] for origin in origins)
    return shared or (origins[0] if len(origins) == 1 and not node.op.matrices() else "")


def _shared_start(paths: Iterable[list[str]]) -> str:
    shared = []
    for parts in zip(*paths, strict=False):
        if len(set(parts)) > 1:
            break
        shared.append(parts[0])
    return "/".join(shared)
