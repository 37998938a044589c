"""A model of whole sequences, such as `Linear(LSTM(x)[0])`, run one step at a time.

It starts its own recurrent layers, so hooks pass their state in and out.
"""

from collections.abc import Callable, Sequence

from torch import nn

from ....graphs.outputs import Key
from ...blame import call_model
from ...kinds import Live
from ..arguments import Slot
from . import layouts


def state_slots(module: Live) -> list[Slot]:
    layers = layouts.recurrent_layers(module)
    slots = [slot for layer in layers for slot in layouts.state_slots(layer)]
    for place, slot in enumerate(slots):
        slot.name = f"hidden_{place}"
    return slots


def time_axes(module: Live) -> list[int]:
    """Where time may be in the model's input, the likelier first."""
    layers = layouts.recurrent_layers(module)
    if not layers or any(getattr(layer, "bidirectional", False) for layer in layers):
        return []
    return [1, 0] if getattr(layers[0], "batch_first", True) else [0, 1]


def step(
    module: Live, call: Callable[[Live], dict[Key, Live]], time_axis: int, x: Live, old: Sequence[Live]
) -> dict[Key, Live]:
    """The answers to a sequence of one step, and then the layers' new state."""
    pieces = iter(old)
    state = {
        layer: tuple(next(pieces) for _ in layouts.state_slots(layer))
        for layer in layouts.recurrent_layers(module)
    }

    def start(layer: Live, given: tuple[Live, ...], named: dict[str, Live]) -> Live:
        return (given[0], state[layer] if len(state[layer]) > 1 else state[layer][0]), {}

    def end(layer: Live, given: Live, result: Live) -> None:
        new = result if isinstance(layer, nn.RNNCellBase) else result[1]
        state[layer] = new if isinstance(new, tuple) else (new,)

    hooks = [layer.register_forward_pre_hook(start, with_kwargs=True) for layer in state]
    hooks += [layer.register_forward_hook(end) for layer in state]
    try:
        results = call(x.unsqueeze(time_axis))
    finally:
        for hook in hooks:
            hook.remove()
    new = [piece for pieces in state.values() for piece in pieces]
    answers = {
        key: call_model(y.squeeze, time_axis) for key, y in results.items() if not any(y is z for z in new)
    }
    return answers | {slot.name: y for slot, y in zip(state_slots(module), new, strict=True)}
