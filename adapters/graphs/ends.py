"""A recorded graph's inputs, outputs and state, and the passes through it that tell them apart."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from .. import ir
from ..decisions import Choose
from ..errors import AcrossBatchError, RefusedError, UnsupportedError
from ..formats.weights.layers import Weights
from ..ir import consulting, ops, shapes
from ..ir.formulas import views
from ..ir.passes import rows as row_analysis
from ..ir.passes.freeing import Freeing
from ..ir.tensor import Tensor
from ..wiring.assemble import NetworkAsRead, Wiring
from . import outputs, refusals, state
from .outputs import Key, Results
from .scope import Scope

# One pass through the graph, on a value for each argument.
Run: TypeAlias = Callable[[Scope, Sequence[ir.Value]], Results]
# A result with its batch first, and the axis on which the model has that.
BatchFirst: TypeAlias = Callable[[ir.Value], tuple[ir.Value, int | None]]


class Argument(Struct, frozen=True):
    """A tensor that the model takes. Its port has the batch first, wherever the model has it.

    With no `batch_axis`, `row` is the whole tensor. At a batch of one it is then a single row, and its port
    gains a batch. At any other, its port has none.
    """

    name: str
    row: ir.Row
    batch_axis: int | None = 0


class Recorded(Struct, frozen=True):
    """A graph, as its reader offers it. `rows` is `ir.BATCH`, or the one size of batch that it holds for.

    `conditions` are what its file states of the open sizes. `renewed` has the arguments that are state, each
    with its result, if the reader can tell them itself.
    """

    rows: ir.Size
    arguments: Sequence[Argument]
    run: Run
    conditions: Sequence[ir.Condition] = ()
    renewed: Mapping[str, Key] | None = None
    may_skip_weights: bool = True  # or else a weight that the graph does not read is refused
    keeps_names: bool = False  # or else a lone input is `obs`


class Wanted(Struct, frozen=True):
    """The outputs that the user named, which lets others be left out, and the --batch-size."""

    outputs: Sequence[str] = ()
    batch_size: int | None = None


class GraphEnds(Struct, frozen=True):
    """`state` has the arguments that turned out to be state, each with the result that renews it."""

    net: Wiring
    default: tuple[str, ...]
    state: Mapping[str, Key]
    inputs: Mapping[str, str]  # the port of each other argument
    outputs: Mapping[Key, str]
    batch_axes: Mapping[str, int]  # where the model has the batch in each output
    buffers: Sequence[str]  # those that turned out to be state
    confirm: Callable[[], None]

    @property
    def is_rowwise(self) -> bool:
        """Whether each row of the default outputs is answered by itself."""
        ends = [self.net.outputs[name] for name in self.default]
        return all(map(row_analysis.is_batch_first, ends)) and row_analysis.places_in(ends) is not None

    def as_read(self) -> NetworkAsRead:
        network = replace(self.net.bare_network(), default=self.default)
        return replace(self.net.finish(network), confirm=self.confirm)


def wire(recorded: Recorded, weights: Weights, choose: Choose, wanted: Wanted) -> GraphEnds:
    """Go through the graph. If that shows some arguments or buffers to be state, go through it again.

    Raises UnsupportedError or ShapeError, of which `refusals.refusal` makes a whole message.
    """
    scope, given, results = _pass(recorded, Wiring(weights, choose), {}, {})
    values = {key: x for key, x in results.items() if isinstance(x, ir.Value)}
    pairs = state.pairs(given, values) if recorded.renewed is None else recorded.renewed
    buffers = state.buffers(scope, values.values())
    if pairs or buffers:
        scope, _, results = _pass(recorded, Wiring(weights, choose), pairs, buffers)
    answers = {key: x for key, x in results.items() if key not in pairs.values()} or dict(
        list(results.items())[:1]
    )
    if not answers:
        raise UnsupportedError("a forward that returns no tensor")
    if recorded.rows == 1 and all(x.batch_axis is None for x in recorded.arguments):
        answers = {
            key: views.unsqueeze(x, 0) if isinstance(x, ir.Value) and x.rank else x
            for key, x in answers.items()
        }
    net = scope.net
    net.conditions += recorded.conditions
    if recorded.may_skip_weights:
        net.leave_out("not used by the module's forward", "")
    names, default, axes, confirm = _with_any_batch(scope, answers, wanted)
    if all(x.batch_axis is None for x in recorded.arguments):
        axes = {}
    return GraphEnds(net, default, pairs, _ports(recorded, pairs), names, axes, list(buffers), confirm)


def _ports(recorded: Recorded, pairs: Mapping[str, Key]) -> dict[str, str]:
    plain = [argument.name for argument in recorded.arguments if argument.name not in pairs]
    return {name: name if len(plain) > 1 or recorded.keeps_names else "obs" for name in plain}


def _pass(
    recorded: Recorded, net: Wiring, pairs: Mapping[str, Key], buffers: Mapping[str, Tensor]
) -> tuple[Scope, dict[str, ir.Value], Results]:
    scope, ports = Scope(net, recorded.rows), _ports(recorded, pairs)
    net.memory.rows = recorded.rows
    recalled = {
        x.name: state.recall(scope, x.row, x.batch_axis) for x in recorded.arguments if x.name in pairs
    }
    kept = {path: state.recall_buffer(scope, path, tensor) for path, tensor in buffers.items()}
    scope.buffers |= {path: piece.whole for path, piece in kept.items()}
    given = {
        x.name: recalled[x.name].whole if x.name in pairs else _enter(scope, ports[x.name], x)
        for x in recorded.arguments
    }
    with consulting.noted_in(net.consulted):
        results = recorded.run(scope, list(given.values()))
    renewals = [(recalled[name], results[key]) for name, key in pairs.items()]
    state.renew(scope, [*renewals, *((piece, scope.written[path]) for path, piece in kept.items())])
    return scope, given, results


def _enter(scope: Scope, port: str, argument: Argument) -> ir.Value:
    row, axis = argument.row, argument.batch_axis
    if axis is None and scope.rows != 1:
        return scope.net.input(port, ir.apply(ops.Input(row.named(port), row.dtype)))
    value = scope.net.input(port, row.input(port, scope.rows))
    scope.batched.append(value)
    if axis:
        _note_moved_batch(scope.net, port, axis)
    return views.squeeze(value, [0]) if axis is None else views.move_axis(value, 0, axis)


def _note_moved_batch(net: Wiring, port: str, axis: int) -> None:
    text = f"keep the batch first in '{port}', although the model has it on axis {axis}"
    net.notes.append(ir.Note("caller", "network", text))


def _with_any_batch(
    scope: Scope, results: Results, wanted: Wanted
) -> tuple[Mapping[Key, str], tuple[str, ...], dict[str, int], Callable[[], None]]:
    """Name the outputs, and free a fixed batch. If that fails, --batch-size can ask to keep it."""
    net, rows = scope.net, scope.rows
    if not isinstance(rows, int):
        is_shared = len(scope.batched) < len(net.inputs)
        return *_name(net, results, partial(_open_batch_first, may_move=not is_shared), wanted), lambda: None
    pieces = net.memory.pieces()
    inputs = {x: ir.Row(x.row, x.dtype).input() for x in (*scope.batched, *pieces)}
    freeing = Freeing(inputs, rows)
    recorded = dict(net.inputs)
    try:
        for name, x in recorded.items():
            if x in inputs:
                net.input(name, inputs[x])
        freed = {
            inputs[old]: views.reshape(freeing.batch_first(new)[0], inputs[old].shape)
            for old, new in pieces.items()
        }
        names, default, axes = _name(net, results, freeing.batch_first, wanted, freed)
    except AcrossBatchError as error:
        if wanted.batch_size == rows:
            net.inputs |= recorded
            return *_name(net, results, lambda x: (x, 0), wanted), lambda: None
        error.way_round = (
            f" Or keep the batch that it was recorded with: add --batch-size {rows}.{error.way_round}"
        )
        raise

    def confirm() -> None:
        try:
            freeing.confirm([*(x for x in results.values() if isinstance(x, ir.Value)), *pieces.values()])
        except AcrossBatchError as error:
            raise refusals.refusal(net.weights.name, error) from error

    return names, default, axes, confirm


def _open_batch_first(x: ir.Value, may_move: bool) -> tuple[ir.Value, int | None]:
    """A result that no input affects is repeated for each row. One that mixes rows stays as it is."""
    axes = [axis for axis, size in enumerate(x.shape) if shapes.has_batch(size)]
    if not axes and not any(isinstance(node.op, ops.Input) for node in ir.order([x])):
        is_one_row = x.shape[:1] == (1,)
        return views.expand(x, [ir.BATCH, *(x.row if is_one_row else x.shape)]), 0 if is_one_row else None
    if (
        may_move
        and len(axes) == 1
        and axes[0]
        and x.shape[axes[0]] == ir.BATCH
        and row_analysis.places_in([x])
    ):
        return views.move_axis(x, axes[0], 0), axes[0]
    return x, 0


def _name(
    net: Wiring,
    results: Results,
    batch_first: BatchFirst,
    wanted: Wanted,
    pieces: Mapping[ir.Value, ir.Value] | None = None,
) -> tuple[Mapping[Key, str], tuple[str, ...], dict[str, int]]:
    """Put the results among the outputs. Gives their names, the default ones, and the model's batch axes."""
    ends: dict[Key, ir.Value | RefusedError] = {}
    axes: dict[Key, int | None] = {}
    for key, result in results.items():
        try:
            ends[key], axes[key] = batch_first(state.value_of(result))
        except RefusedError as error:
            ends[key] = error
    ends = {
        key: UnsupportedError("an empty result") if isinstance(x, ir.Value) and 0 in x.shape else x
        for key, x in ends.items()
    }
    names = outputs.port_names(ends)
    default = outputs.default(ends, names, wanted.outputs)
    pieces = net.memory.pieces() if pieces is None else pieces
    values = [x for x in ends.values() if isinstance(x, ir.Value)]
    new = net.with_stated_activations([*values, *pieces.values()])
    net.memory.replace({old: new[x] for old, x in pieces.items()})
    for key, x in ends.items():
        if isinstance(x, RefusedError):
            net.missing[names[key]] = refusals.explanation("the model", x)
            continue
        is_critic = names[key] == "value" and isinstance(key, int)
        net.outputs[names[key]] = views.reshape(new[x], [x.shape[0], 1]) if is_critic else new[x]
        if axis := axes[key]:
            _note_moved_batch(net, names[key], axis)
    return names, default, {names[key]: axis for key, axis in axes.items() if axis is not None}
