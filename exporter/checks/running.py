"""Runs a written model in an engine, as its network is run: by port, through time from a zero state."""

from collections.abc import Sequence

from ..adapters import ir
from ..adapters.ir import stepping, tensor
from . import engines
from .rollout import Feeds, rows_in


def run(
    engine: engines.Engine, graph: ir.Graph, names: Sequence[str], feeds: Feeds, turn: int | None = None
) -> Feeds:
    """The named results, with their batch first. With `turn`, the engine gets so many rows at a time."""
    swapped = {port.name for port in graph.all_outputs if port.batch_axis}

    def run_part(part: Feeds) -> Feeds:
        state = {(x.old.name, x.new.name): zeros(x.old, rows_in(graph, part)) for x in graph.states}
        results = stepping.step_through(engine, names, part, state)
        return {name: x.swapaxes(1, 2) if name in swapped else x for name, x in results.items()}

    return engines.in_turns(run_part, feeds, turn) if turn else run_part(feeds)


def zeros(port: ir.Port, rows: int) -> tensor.Array:
    return stepping.zero_state(port.dimensions(rows), rows, port.value.dtype)
