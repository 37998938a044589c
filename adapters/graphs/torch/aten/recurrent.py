"""Recurrent layers and cells."""

from collections.abc import Sequence
from functools import partial

from .... import ir
from ....ir import shapes
from ....spec import spec
from ...flow import joining, layers, state, views
from ...flow.flow import AcrossBatchError, Batch, Flow, Graph
from .table import TABLE, Argument, in_training_mode

_KINDS: dict[str, tuple[type[spec.Recurrent], str]] = {
    "lstm": (spec.Lstm, "tanh"),
    "gru": (spec.Gru, "tanh"),
    "rnn_tanh": (spec.Rnn, "tanh"),
    "rnn_relu": (spec.Rnn, "relu"),
}


def _are_zeros(pieces: Sequence[Flow]) -> bool:
    """Stored zeros do not count: in another checkpoint they are a learned start, or a buffer of state."""
    return all(x.constant and not x.constant.origins and not x.constant.read().any() for x in pieces)


def _run(name: str, g: Graph, x: Flow, start: Sequence[Flow], weights: dict[str, Flow | None]) -> list[Flow]:
    """One layer in one direction, on [samples, time, n] or one step. Gives every h, then the state."""
    kind, activation = _KINDS[name]
    is_sequence = x.rank == 3
    entry = kind(
        weights=g.weights(**weights), sequence="all" if is_sequence else None, cell_activation=activation
    )

    def layer(values: Sequence[ir.Value]) -> list[ir.Value]:
        steps = g.net.add(entry, values[0], *map(state.settled, values[1:]))
        h = (
            g.net.add(spec.Flatten(), g.net.add(spec.Slice(start=-1, axis=0), steps))
            if is_sequence
            else steps
        )
        g.final_states[h] = g.net.add(spec.FinalState(), steps)
        if name != "lstm":
            return [steps, h]
        c = g.net.add(spec.FinalState(part="c"), steps)
        g.final_states[c] = c
        return [steps, h, c]

    return layers.each_sample(g, [x, *start], layer)


def cell(name: str, g: Graph, input: Flow, hx: Argument, *parameters: Flow | None) -> Argument:
    start = list(hx) if name == "lstm" else [hx]
    weights = dict(zip(("weight_ih", "weight_hh", "bias_ih", "bias_hh"), parameters, strict=False))
    if _are_zeros(start):  # a step from zeros is a sequence of one, which has no state to take
        _, *new = _run(name, g, views.regroup(g, input, 1, 2, [1, -1]), [], weights)
    else:
        _, *new = _run(name, g, input, start, weights)
    return tuple(new) if name == "lstm" else new[0]


def stacked(
    name: str,
    g: Graph,
    input: Flow,
    hx: Argument,
    params: Sequence[Flow],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Flow, ...]:
    if train and dropout and num_layers > 1:
        raise in_training_mode(g, "dropout between recurrent layers")
    shapes.require(input.rank == 3, f"a recurrent layer takes three axes, not {input.rank}")
    pieces = list(hx) if name == "lstm" else [hx]
    pieces = [] if _are_zeros(pieces) else pieces
    directions = 2 if bidirectional else 1
    count = len(params) // (num_layers * directions)
    roles = ("weight_ih", "weight_hh", *(("bias_ih", "bias_hh") if has_biases else ()), "weight_hr")
    is_step = _is_one_step(input, batch_first) and bool(
        pieces or not input.holds_batch(1 if batch_first else 0)
    )
    if is_step:
        x = Flow(g.reshaped(input.value, [-1] if pieces else [1, -1]), Batch(g.batch_size))
    else:
        x = input if batch_first else views.swap_axes(g, input, 0, 1)
        if x.holds_batch(1):
            raise AcrossBatchError("a recurrent layer that runs")
    finals = []
    for layer in range(num_layers):
        results = []
        for index in range(layer * directions, (layer + 1) * directions):
            is_reversed = index % directions == 1 and not is_step
            start = [views.select(g, piece, 0, index) for piece in pieces]
            weights: dict[str, Flow | None] = dict(zip(roles, params[index * count :][:count], strict=False))
            steps, *final = _run(name, g, views.reverse(g, x, 1) if is_reversed else x, start, weights)
            results.append(views.reverse(g, steps, 1) if is_reversed else steps)
            finals.append(final)
        x = joining.concat(g, results, -1)
    if is_step:
        x = input.like(g.reshaped(x.value, [*[1] * (len(input.value.shape) - 1), -1]), "float")
    elif not batch_first:
        x = views.swap_axes(g, x, 0, 1)
    return (x, *(joining.stack(g, each, 0) for each in zip(*finals, strict=True)))


def _is_one_step(x: Flow, batch_first: bool) -> bool:
    """Whether each row is one step. At a batch of one, either axis of size 1 may be the batch."""
    time, samples = (1, 0) if batch_first else (0, 1)
    return (
        x.batch is not None
        and not x.batch.is_merged
        and x.shape[time] == 1
        and x.shape[samples] == x.batch.size
    )


for _name in _KINDS:
    TABLE[_name] = partial(stacked, _name)
    TABLE[f"{_name}_cell"] = partial(cell, _name)
