"""The IR's float64 answers over time."""

from collections.abc import Mapping, Sequence

from ..adapters import ir
from ..adapters.ir import evaluate, stepping, tensor
from ..adapters.ir.passes import rows as row_analysis

# Arrays by port name, each with a first axis for the time and then its whole shape.
Feeds = dict[str, tensor.Array]


def rows_in(graph: ir.Graph, feeds: Feeds) -> int:
    """The size of the batch in these inputs, or 1 for a graph that has none."""
    first = {port.value: feeds[port.name][0] for port in graph.inputs}
    return evaluate.sizes_in(first).get(ir.BATCH.text, 1)


def first_rows(graph: ir.Graph, feeds: Feeds, count: int) -> Feeds:
    """All of them, if the rows affect each other."""
    return {name: x[:, :count] for name, x in feeds.items()} if row_analysis.is_rowwise(graph) else feeds


def rollout(
    graph: ir.Graph, wanted: Sequence[ir.Value], feeds: Feeds, step: evaluate.Step = evaluate.run
) -> dict[ir.Value, tensor.Array]:
    """The wanted values at each time step, from a zero state that is fed back."""

    def call(ends: Sequence[ir.Value], given: Mapping[ir.Value, tensor.Array]) -> list[tensor.Array]:
        return evaluate.compute(ends, given, step)

    rows = rows_in(graph, feeds)
    state = {
        (piece.old.value, piece.new.value): stepping.zero_state(
            piece.old.value.shape, rows, piece.old.value.dtype
        )
        for piece in graph.states
    }
    return stepping.step_through(call, wanted, {port.value: feeds[port.name] for port in graph.inputs}, state)
