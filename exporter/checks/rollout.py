"""The IR's float64 answers over time."""

from collections.abc import Mapping, Sequence

from ..adapters import ir
from ..adapters.ir import evaluate, stepping, tensor

# Arrays by port name, each [time, batch, ...].
Feeds = dict[str, tensor.Array]


def rollout(
    network: ir.Network, wanted: Sequence[ir.Value], feeds: Feeds, step: evaluate.Step = evaluate.run
) -> dict[ir.Value, tensor.Array]:
    """The wanted values at each time step, from a zero state that is fed back."""

    def call(ends: Sequence[ir.Value], given: Mapping[ir.Value, tensor.Array]) -> list[tensor.Array]:
        return evaluate.forward(ends, given, step)

    rows = next(iter(feeds.values())).shape[1]
    state = {
        (piece.old.value, piece.new.value): stepping.zero_state([rows, *piece.old.value.shape], rows)
        for piece in network.states
    }
    return stepping.step_through(
        call, wanted, {port.value: feeds[port.name] for port in network.inputs}, state
    )
