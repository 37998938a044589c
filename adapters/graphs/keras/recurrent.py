"""Recurrent layers, and the wrappers that run a layer both ways or on each step."""

from collections.abc import Sequence

from msgspec.structs import replace

from ... import ir
from ...formats.containers.checkpoint import Data
from ...formats.weights.keras_config import directions
from ...spec import spec
from ..flow import arithmetic, joining, layers, views
from ..flow.flow import Flow
from . import activations, formulas
from .call import GIVE_THE_CODE, Call, Table, listed
from .nodes import leaves

CELLS: dict[str, type[spec.Recurrent]] = {
    "LSTMCell": spec.Lstm,
    "GRUCell": spec.Gru,
    "SimpleRNNCell": spec.Rnn,
}


def _entry(
    call: Call,
    activation: Data = "tanh",
    recurrent_activation: Data = None,
    inner_activation: Data = "sigmoid",  # Keras 1's name for it
    reset_after: bool = False,
) -> spec.Recurrent:
    kind = CELLS[call.kind]
    extra: dict[str, Data] = {"reset_after": reset_after} if kind is spec.Gru else {}
    if kind is not spec.Rnn:
        extra["gate_activation"] = activations.text(call, recurrent_activation or inner_activation)
    return kind(weights=call.weights(), cell_activation=activations.text(call, activation), **extra)


def _cells(call: Call) -> list[spec.Recurrent]:
    """An entry for each cell of a stack, or for a lone cell."""
    if call.is_custom:
        raise call.refusal("is a custom cell, whose code is not in the file", GIVE_THE_CODE)
    if call.kind == "StackedRNNCells":
        return [entry for cell in call.config["cells"] for entry in _cells(call.child(cell))]
    if call.kind not in CELLS:
        raise call.refusal("is a cell of no supported kind", GIVE_THE_CODE)
    call.refuse_training()
    return [call.apply(_entry, [], call.config)]


def rnn(
    call: Call,
    sequences: Data,
    initial_state: Data = None,
    mask: Data = None,
    *,
    return_sequences: bool = False,
    return_state: bool = False,
    go_backwards: bool = False,
    stateful: bool = False,
    unroll: bool = False,
    zero_output_for_mask: bool = False,
    time_major: bool = False,
    cell: Data = None,
    **of_own_cell: Data,
) -> Data:
    g = call.g
    x, state, given_mask = _inputs(call, sequences, initial_state, mask)
    if cell:
        call.apply(lambda call: None, [], of_own_cell)
    cells = _cells(call.child(cell) if cell else call.as_kind(f"{call.kind}Cell", of_own_cell))
    if time_major:
        if given_mask:
            raise call.refusal("sets time_major and is given a mask, which is not supported")
        x = views.swap_axes(g, x, 0, 1)
    kept = given_mask and formulas.truth(g, given_mask)
    if go_backwards:
        x, kept = views.reverse(g, x, 1), kept and views.reverse(g, kept, 1)
    finals: list[Flow] = []
    for index, entry in enumerate(cells):
        is_sequence = return_sequences or index < len(cells) - 1
        entry = replace(
            entry,
            sequence="all" if is_sequence else "last",
            stateful=stateful and not state,
            masked=bool(kept),
        )
        count = 2 if isinstance(entry, spec.Lstm) else 1
        own = state[len(finals) : len(finals) + count]
        x, *ends = _run(call, entry, [x, *own, *([kept] if kept else [])], count)
        finals += ends
    if kept and zero_output_for_mask:
        x = _zeroed(call, x, kept)
    elif kept and (state or stateful) and (call.is_keras2 or unroll):
        # Until the first step that counts, these give zeros in place of the initial state.
        x = _zeroed(call, x, formulas.truth(g, arithmetic.running_sum(g, kept, 1)))
    if kept and unroll and zero_output_for_mask and not call.is_keras2:
        call.note("expect zeros at the masked steps of an unrolled layer, which Keras on JAX leaves out")
    if time_major and return_sequences:
        x = views.swap_axes(g, x, 0, 1)
    call.masked(x, given_mask if return_sequences and _passes_masks_on(call) else None)
    return [x, *finals] if return_state else x


def _inputs(call: Call, sequences: Data, state: Data, mask: Data) -> tuple[Flow, list[Flow], Flow | None]:
    """Keras 2 records the initial state as further inputs, each with a mask of its own."""
    x, *pieces = (call.tensor(each) for each in leaves([sequences, state]) if each is not None)
    first = listed(mask)[0]
    return x, pieces, None if first is None else call.tensor(first)


def _passes_masks_on(call: Call) -> bool:
    return call.release < (3, 16)


def _run(call: Call, entry: spec.Recurrent, flows: Sequence[Flow], count: int) -> list[Flow]:
    """The layer's result, then each piece of its last state."""
    net = call.g.net

    def sample(values: Sequence[ir.Value]) -> list[ir.Value]:
        y = net.add(entry, *values)
        parts = (spec.FinalState(part="h"), spec.FinalState(part="c"))
        return [y, *(net.add(part, y) for part in parts[:count])]

    return layers.each_sample(call.g, flows, sample)


def _zeroed(call: Call, y: Flow, kept: Flow) -> Flow:
    """With zeros at the steps that are not kept. A y without a time axis is the last step."""
    kept = views.unsqueeze(call.g, kept, 2) if y.rank == 3 else views.cut(call.g, kept, 1, -1)
    return arithmetic.where(call.g, kept, y, 0.0)


def bidirectional(
    call: Call,
    sequences: Data,
    initial_state: Data = None,
    mask: Data = None,
    *,
    layer: Data,
    backward_layer: Data = None,
    merge_mode: str | None = "concat",
) -> Data:
    g = call.g
    x, state, kept = _inputs(call, sequences, initial_state, mask)
    x, half = (
        x.like(x.value),
        len(state) // 2,
    )  # the two directions see no mask but the one that they are given
    first, second = directions(layer, backward_layer, call.release)
    forward, *ends = listed(call.inner(first, x, initial_state=state[:half], mask=kept))
    backward, *other_ends = listed(call.inner(second, x, initial_state=state[half:], mask=kept))
    if is_sequence := layer["config"].get("return_sequences"):
        backward = views.reverse(g, backward, 0 if layer["config"].get("time_major") else 1)
    match merge_mode:
        case None:
            merged = [forward, backward]
        case "concat":
            merged = [joining.concat(g, [forward, backward], -1)]
        case "sum":
            merged = [formulas.add(g, forward, backward)]
        case "mul":
            merged = [formulas.multiply(g, forward, backward)]
        case "ave":
            merged = [formulas.divide(g, formulas.add(g, forward, backward), 2)]
        case _:
            raise call.refusal(f"sets merge_mode to {merge_mode}, which is not supported")
    for y in merged:
        call.masked(y, kept if is_sequence and _passes_masks_on(call) else None)
    results = [*merged, *ends, *other_ends]
    return results if len(results) > 1 else results[0]


def time_distributed(call: Call, inputs: Flow, layer: Data, mask: Flow | None = None) -> Flow:
    g = call.g
    if _ignores_leading_axes(layer):  # so the number of steps need not be known
        y: Flow = call.inner(layer, inputs.like(inputs.value))
        own_mask = call.masks.pop(y, None)
    else:
        leading = formulas.sizes(inputs, 0, 2)
        steps = call.masked(views.regroup(g, inputs, 0, 2, [-1]), mask and views.regroup(g, mask, 0, 2, [-1]))
        each = call.inner(layer, steps)
        y, own_mask = views.regroup(g, each, 0, 1, leading), call.masks.get(each)
        own_mask = own_mask and views.regroup(g, own_mask, 0, 1, leading)
    if call.is_keras2:
        mask = own_mask or (mask and formulas.any_of(g, mask, range(2, mask.rank)))
    return call.masked(y, mask if _passes_masks_on(call) else None)


def _ignores_leading_axes(layer: Data) -> bool:
    kind, activation = layer["class_name"], layer["config"].get("activation")
    if isinstance(activation, dict) and activation["class_name"] in ("Softmax", "PReLU"):
        return False
    return kind in ("Activation", "Dense", "Dropout", "ELU", "Embedding", "LeakyReLU", "ReLU", "Rescaling")


LAYERS: Table = {
    **dict.fromkeys(("GRU", "LSTM", "RNN", "SimpleRNN"), rnn),
    "Bidirectional": bidirectional,
    "TimeDistributed": time_distributed,
}
