"""Recurrent layers."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from ...formats.containers.checkpoint import Data
from ...ir import Value, ops
from ...ir.formulas import arithmetic, reductions, views
from . import activations, windows
from .call import GIVE_THE_CODE, Call, Masked, Table, channels, listed
from .nodes import leaves

CELLS: dict[str, ops.CellKind] = {"LSTMCell": "lstm", "GRUCell": "gru", "SimpleRNNCell": "rnn"}
_CONV_LSTMS = ("ConvLSTM1D", "ConvLSTM2D", "ConvLSTM3D")


class Steps(NamedTuple):
    """What a cell is run on. Without a `state` it starts from zeros, or if `stateful` from its ports."""

    x: Value
    state: Sequence[Value]
    kept: Value | None
    stateful: bool
    is_sequence: bool


# It gives its result, then each piece of its last state. It takes as many pieces of `state` as it has.
Cell: TypeAlias = Callable[[Steps], Sequence[Value]]


def _dense_cell(
    call: Call,
    activation: Data = "tanh",
    recurrent_activation: Data = None,
    inner_activation: Data = "sigmoid",  # Keras 1's name for it
    reset_after: bool = False,
) -> Cell:
    kind = CELLS[call.kind]
    settings: dict[str, Data] = {"cell_activation": activations.text(call, activation)}
    if kind != "rnn":
        settings["gate_activation"] = activations.text(call, recurrent_activation or inner_activation)
    if kind == "gru":
        settings["reset_after"] = reset_after

    def run(steps: Steps) -> Sequence[Value]:
        y = call.net.layer(
            kind,
            steps.x,
            *steps.state[: 2 if kind == "lstm" else 1],
            *filter(None, [steps.kept]),
            weights=call.weights(),
            sequence="all" if steps.is_sequence else "last",
            stateful=steps.stateful,
            masked=bool(steps.kept),
            **settings,
        )
        return y.node.results

    return run


def _conv_cell(
    call: Call,
    strides: list[int],
    padding: str,
    dilation_rate: list[int],
    activation: Data,
    recurrent_activation: Data,
    data_format: str | None = None,
) -> Cell:
    """ONNX has no such operator, so it is written out for each step."""
    axis = 1 if channels(data_format) == "first" else -1
    window: dict[str, Data] = {
        "data_format": data_format,
        "stride": strides,
        "padding": padding,
        "dilation": dilation_rate,
    }
    weights, hidden = (call.stored("kernel"), call.optional("bias")), call.stored("recurrent_kernel")

    def step(gates: Value, h: Value, c: Value) -> list[Value]:
        gates = gates + windows.slide(call, "conv", h, hidden, data_format=data_format, padding="same")
        i, f, g, o = views.split(gates, [h.size(axis)] * 4, axis)
        i, f, o = (activations.apply(call, gate, recurrent_activation) for gate in (i, f, o))
        c = f * c + i * activations.apply(call, g, activation)
        return [o * activations.apply(call, c, activation), c]

    def run(steps: Steps) -> Sequence[Value]:
        frames = (views.select(steps.x, 1, t) for t in range(steps.x.size(1)))
        inputs = [windows.slide(call, "conv", x, *weights, **window) for x in frames]
        like = views.cut(inputs[0], axis, 0, hidden.size(-2))
        ports = [call.net.memory.recall(like.row, like.dtype) for _ in "hc"] if steps.stateful else []
        state, outputs = steps.state[:2] or ports or [views.full(like.shape, 0, like.dtype)] * 2, []
        for t, gates in enumerate(inputs):
            new = step(gates, *state)
            if steps.kept:
                new = [
                    _where_kept(views.select(steps.kept, 1, t), *pair)
                    for pair in zip(new, state, strict=True)
                ]
            state = new
            outputs.append(state[0])
        for port, last in zip(ports, state, strict=False):
            call.net.memory.store(port, last)
        return [views.stack(outputs, 1) if steps.is_sequence else state[0], *state]

    return run


def _cells(call: Call) -> list[Cell]:
    """Each cell of a stack, or a lone cell."""
    if call.is_custom:
        raise call.refusal("is a custom cell, whose code is not in the file", GIVE_THE_CODE)
    if call.kind == "StackedRNNCells":
        return [cell for each in call.config["cells"] for cell in _cells(call.child(each))]
    is_conv = call.kind.removesuffix("Cell") in _CONV_LSTMS
    if call.kind not in CELLS and not is_conv:
        raise call.refusal("is a cell of no supported kind", GIVE_THE_CODE)
    call.refuse_training()
    return [call.apply(_conv_cell if is_conv else _dense_cell, [], call.config)]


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
    x, state, given_mask = inputs_of(call, sequences, initial_state, mask)
    if cell:
        call.apply(lambda call: None, [], of_own_cell)
    cells = _cells(call.child(cell) if cell else call.as_kind(f"{call.kind}Cell", of_own_cell))
    if time_major:
        if given_mask:
            raise call.refusal("sets time_major and is given a mask, which is not supported")
        x = views.swap_axes(x, 0, 1)
    kept = given_mask and arithmetic.cast(given_mask, "bool")
    if go_backwards:
        x, kept = views.reverse(x, 1), kept and views.reverse(kept, 1)
    finals: list[Value] = []
    for index, run in enumerate(cells):
        is_sequence = return_sequences or index < len(cells) - 1
        x, *ends = run(Steps(x, state[len(finals) :], kept, stateful and not state, is_sequence))
        finals += ends
    if kept and (zero_output_for_mask or ((state or stateful) and (call.is_keras2 or unroll))):
        # Otherwise only the steps before the first that counts give zeros, in place of the initial state.
        shown = kept if zero_output_for_mask else reductions.running_sum(kept, 1)
        x = _where_kept(shown if return_sequences else views.select(shown, 1, -1), x, 0)
    if kept and unroll and zero_output_for_mask and not call.is_keras2:
        call.note("expect zeros at the masked steps of an unrolled layer, which Keras on JAX leaves out")
    if time_major and return_sequences:
        x = views.swap_axes(x, 0, 1)
    y = Masked(x, given_mask if return_sequences and passes_masks_on(call) else None)
    return [y, *finals] if return_state else y


def inputs_of(
    call: Call, sequences: Data, state: Data, mask: Data
) -> tuple[Value, list[Value], Value | None]:
    """Keras 2 records the initial state as further inputs, each with a mask of its own."""
    x, *pieces = (call.tensor(each) for each in leaves([sequences, state]) if each is not None)
    first = listed(mask)[0]
    return x, pieces, None if first is None else call.tensor(first)


def passes_masks_on(call: Call) -> bool:
    return call.release < (3, 16)


def _where_kept(kept: Value, y: Value, otherwise: Value | int) -> Value:
    return arithmetic.where(views.reshape(kept, [*kept.shape, *[1] * (y.rank - kept.rank)]), y, otherwise)


LAYERS: Table = dict.fromkeys(("GRU", "LSTM", "RNN", "SimpleRNN", *_CONV_LSTMS), rnn)
