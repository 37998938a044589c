"""Inputs at which exporters go wrong: zeros, round numbers, fully masked rows and large integers."""

import numpy as np

from ..adapters import ir
from ..adapters.ir import ops, spaces, tensor
from ..adapters.ir.passes import rows as row_analysis
from . import domains, inputs
from .rollout import Feeds

_KINDS_OF_ROW = 8


def at_edges(graph: ir.Graph, feeds: Feeds, most_rows: int = _KINDS_OF_ROW) -> Feeds | None:
    """None for a graph that has no step and no division, and so no edge."""
    nodes = graph.nodes()
    masks = [x.name for x in graph.inputs if x.value.dtype == "bool" or inputs.is_mask(x, nodes)]
    if not masks and not any(map(_has_edge, filter(ir.is_step, nodes))):
        return None
    is_rowwise, found = row_analysis.is_rowwise(graph), {}
    for port in graph.inputs:
        x = (feeds[port.name][:, :most_rows] if is_rowwise else feeds[port.name]).copy()
        for row in range(x.shape[1] if x.ndim > 1 and not isinstance(port.space, spaces.Discrete) else 0):
            if port.name in masks:  # which of the two means "hidden" differs between models
                x[:, row] = row % 2 if row < 2 else x[:, row]
            elif port.value.is_float:
                x[:, row] = _rounded(x[:, row], row % _KINDS_OF_ROW)
            elif row == 2:
                x[:, row] = 0
        found[port.name] = x
    return found if domains.can_run(graph, found) else None


def _has_edge(node: ir.Node) -> bool:
    op = node.op
    is_choice = isinstance(op, ops.BestChoice | ops.Positive)
    divides = op.name in ("divide", "remainder", "fmod") and not (
        op.name == "divide" and node.inputs[1].constant
    )
    return not is_choice and (op.jumps or op.has_limited_domain or divides or isinstance(op, ops.Where))


def _rounded(x: tensor.Array, kind: int) -> tensor.Array:
    """Whole numbers, zeros, tenths and halves. Rounding leaves zeros of both signs."""
    if kind == 1:
        return np.zeros_like(x)
    every_other = np.arange(x.size).reshape(x.shape) % 2 == kind % 2
    steps = (1, 1, 10, 2)[kind % 4]
    return np.asarray(np.round(x * steps) / steps * (every_other if kind >= 6 else 1))


def with_large_integers(graph: ir.Graph, feeds: Feeds) -> Feeds | None:
    """Far more digits than a float has, in each input that is computed with and that no table bounds."""
    random, nodes, large = np.random.RandomState(0), graph.nodes(), {}
    for port in graph.inputs:
        x = port.value
        if x.dtype in ("int32", "int64", "uint32") and port.space is None and not inputs.is_mask(port, nodes):
            carriers, bound = inputs.reach(x, nodes, {})
            if bound is None and any(isinstance(y.op, ops.Combine) and not y.is_float for y in carriers):
                bits = np.iinfo(x.dtype).bits - 2
                shape = feeds[port.name].shape
                large[port.name] = (
                    random.randint(1 << bits, size=shape, dtype=np.int64)
                    >> random.randint(bits // 2, size=shape)
                ).astype(x.dtype)
    return feeds | large if large and domains.can_run(graph, feeds | large) else None
