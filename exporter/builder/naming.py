"""What each part of a network is called, after the checkpoint's layers and the ports."""

import re
from collections.abc import Iterable

from ..adapters import ir
from ..adapters.ir import ops


def scopes(network: ir.Network) -> dict[ir.Node, str]:
    """A path for each node. A layer has its own, and a step has its neighbour's: `obs/clip`, `fc1/tanh`."""
    nodes = network.nodes()
    endings = _endings(network)
    places = {port.value.node: port.name for port in network.all_inputs}
    ranks = {node: rank for rank, node in enumerate(nodes)}
    found: dict[ir.Node, str] = {}
    for node in nodes:
        if not node.inputs:
            continue
        before = places[max((value.node for value in node.inputs), key=ranks.__getitem__)]
        owner = _owner(node)
        places[node] = owner if owner and not _is_normaliser(node) else before
        found[node] = owner or f"{endings.get(node, before)}/{_step(node.op)}"
    return found


def _endings(network: ir.Network) -> dict[ir.Node, str]:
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
    origins = sorted(ir.origins([node]))
    if len(origins) == 1 and not node.op.matrices():
        return origins[0]
    return _shared_start(origin.split("/")[:-1] for origin in origins)


def _shared_start(paths: Iterable[list[str]]) -> str:
    shared = []
    for parts in zip(*paths, strict=False):
        if len(set(parts)) > 1:
            break
        shared.append(parts[0])
    return "/".join(shared)


def _is_normaliser(node: ir.Node) -> bool:
    return isinstance(node.op, ops.Affine) and node.op.mean is not None and node.op.shift is None


def _step(op: ops.Op) -> str:
    match op:
        case ops.Activation(name) | ops.Unary(name):
            return name
        case ops.Combine(kind) | ops.Reduce(kind) | ops.Compare(kind) | ops.Logic(kind):
            return kind
        case ops.Affine(mean):
            return "normalise" if mean else "rescale"
        case ops.Pool(pooling):
            return f"{pooling}_pool"
        case ops.ArgMax() | ops.MatMul() | ops.PRelu():
            return type(op).__name__.lower()
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", type(op).__name__).lower()
