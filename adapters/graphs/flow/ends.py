"""A recorded graph's inputs, outputs and state, and the passes through it that tell them apart."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from msgspec import Struct

from ... import ir
from ...decisions import Choose
from ...errors import RefusedError, ShapeError, listing
from ...formats.weights.layers import Weights
from ...ir import ops
from ...ir.tensor import Tensor
from ...spec import spec
from ...spec.assemble import Wiring
from . import state
from .flow import AcrossBatchError, Batch, Flow, Graph, SamplingError, UnsupportedError, kind_of
from .joining import with_batch

# What a model returns, by its place among the results or by its key. An error stands for a result that
# cannot be exported, which matters only if it is asked for.
Key: TypeAlias = int | str
Results: TypeAlias = Mapping[Key, Flow | RefusedError]
Run: TypeAlias = Callable[[Graph, Sequence[Flow]], Results]


class Argument(Struct, frozen=True):
    """A tensor that the model takes. With no `batch_axis`, the model takes a single row."""

    name: str
    row: ops.Input
    batch_axis: int | None = 0


class Followed(Struct, frozen=True):
    """`state` has the arguments that turned out to be state, each with the result that renews it."""

    net: Wiring
    default: tuple[str, ...]
    state: Mapping[str, Key]
    inputs: Mapping[str, str]  # the port of each other argument
    outputs: Mapping[Key, str]
    batch_axes: Mapping[str, int]  # where the model has the batch in each output
    buffers: Sequence[str]  # those that turned out to be state


def port_names(rows: Mapping[Key, ir.Value | RefusedError]) -> dict[Key, str]:
    """The name of each result, for every framework. Keys stay as they are.

    Of a tuple, the first result that is wider than one number a row is `logits`, or else the very first.
    A float of one number a row beside it is `value`. Of several such, only the tuple's second can be.
    """
    places = {key: place for place, key in enumerate(rows) if isinstance(key, int)}
    names = {key: f"output_{places[key]}" if key in places else str(key) for key in rows}
    if not places:
        return names
    narrow = {key: x for key, x in rows.items() if isinstance(x, ir.Value) and x.shape in ((), (1,))}
    main = next((key for key in places if key not in narrow), next(iter(places)))
    names[main] = "logits"
    values = [key for key in places if key != main and key in narrow and narrow[key].dtype == "float32"]
    if len(values) > 1:
        values = [key for key in values if (places[main], places[key]) == (0, 1)]
    return names | dict.fromkeys(values, "value")


def follow(
    weights: Weights,
    choose: Choose,
    batch_size: int,
    arguments: Sequence[Argument],
    run: Run,
    renewed: Mapping[str, Key] | None = None,
    wanted: Sequence[str] = (),
) -> Followed:
    """Go through the graph. If that shows some arguments or buffers to be state, go through it again.

    `renewed` has the arguments that are state, each with its result, if the reader can tell them itself.
    `wanted` are the outputs that the user named, which lets the others be left out.
    """

    def go(
        pairs: Mapping[str, Key], buffers: Mapping[str, Tensor]
    ) -> tuple[Graph, list[Flow], Results, dict[str, str]]:
        g = Graph(Wiring(weights, choose), batch_size)
        plain = [argument.name for argument in arguments if argument.name not in pairs]
        ports = {name: name if len(plain) > 1 else "obs" for name in plain}
        inputs = {x.name: _enter(g, ports[x.name], x) for x in arguments if x.name in ports}
        recalled = {x.name: state.recall(g, x.row.shape, x.batch_axis) for x in arguments if x.name in pairs}
        kept = {path: state.recall_buffer(g, path, tensor) for path, tensor in buffers.items()}
        g.buffers |= {path: piece.flow for path, piece in kept.items()}
        flows = [inputs.get(x.name) or recalled[x.name].flow for x in arguments]
        results = run(g, flows)
        renewals = [(recalled[name], _flow(results[key])) for name, key in pairs.items()]
        state.renew(g, [*renewals, *((piece, _flow(g.written[path])) for path, piece in kept.items())])
        return g, flows, results, ports

    g, flows, results, ports = go({}, {})
    ends = {key: x for key, x in results.items() if isinstance(x, Flow)}
    pairs = renewed or state.pairs(g, {x.name: flow for x, flow in zip(arguments, flows, strict=True)}, ends)
    buffers = state.buffers(g, ends.values())
    if pairs or buffers:
        g, _, results, ports = go(pairs, buffers)
    answers = {key: x for key, x in results.items() if key not in pairs.values()}
    if any(x.batch_axis is not None for x in arguments):
        answers = {key: _with_found_batch(g, x) for key, x in answers.items()}
    names, default = name_outputs(g, answers or dict(list(results.items())[:1]), wanted)
    g.net.leave_out("not used by the module's forward", "")
    batched = {name: x.batch for key, name in names.items() if isinstance(x := results[key], Flow)}
    axes = {name: batch.axis for name, batch in batched.items() if batch}
    return Followed(g.net, default, pairs, ports, names, axes, list(buffers))


def refusal(source: str, error: RefusedError, remedy: str = "") -> RefusedError:
    """The whole message for what stopped a reader. The error's first note says where that was."""
    way_round = error.way_round if isinstance(error, UnsupportedError) else ""
    return RefusedError(f"{_explanation(source, error)}. {remedy or _remedy(error)}{way_round}")


def _remedy(error: RefusedError) -> str:
    if isinstance(error, AcrossBatchError):
        return (
            "An exported graph answers each row by itself. If the first axis is not the batch, save the "
            "model with its batch first, or export it with the batch declared dynamic."
        )
    if isinstance(error, SamplingError):
        return (
            "A graph cannot draw one. Trace a method or submodule that gives the mean, the logits or the "
            "distribution, with --method; if there is none, add one in a subclass."
        )
    if isinstance(error, UnsupportedError):
        return "Rewrite that part with what docs/operations.md lists, or use the framework's own exporter."
    return "Check the shapes of its inputs, which --input can give."


def _explanation(source: str, error: RefusedError) -> str:
    place = "".join(f" {note}" for note in getattr(error, "__notes__", [])[:1])
    if isinstance(error, UnsupportedError):
        return f"{source} cannot be exported: it uses {str(error).rstrip(',')}{place}"
    if isinstance(error, ShapeError):
        return f"the shapes in {source} do not fit{place}: {str(error).rstrip('.')}"
    return str(error).rstrip(".")


def _flow(result: Flow | RefusedError) -> Flow:
    if isinstance(result, RefusedError):
        raise result
    return result


def _enter(g: Graph, port: str, argument: Argument) -> Flow:
    value = g.net.input(port, ir.apply(argument.row))
    if argument.batch_axis:
        _note_moved_batch(g, port, argument.batch_axis)
    batch = None if argument.batch_axis is None else Batch(g.batch_size, argument.batch_axis)
    return Flow(value, batch, kind_of(value.dtype))


def _note_moved_batch(g: Graph, port: str, axis: int) -> None:
    text = f"keep the batch first in '{port}', although the model has it on axis {axis}"
    g.net.notes.append(ir.Note("caller", "network", text))


def _with_found_batch(g: Graph, x: Flow | RefusedError) -> Flow | RefusedError:
    """A batch of one may be lost or mistaken on the way. In a result it is a first axis of size 1."""
    if not isinstance(x, Flow) or g.batch_size != 1 or x.rank < 2 or x.shape[0] != 1:
        return x
    return x if x.batch and x.batch.axis == x.lead else with_batch(g, g.unbatched(x), Batch(1))


def name_outputs(
    g: Graph, results: Results, wanted: Sequence[str] = ()
) -> tuple[Mapping[Key, str], tuple[str, ...]]:
    """Name the outputs. Gives each result's name, and those that are exported by default."""
    if not results:
        raise UnsupportedError("a forward that returns no tensor")
    rows: dict[Key, ir.Value | RefusedError] = {}
    for key, result in results.items():
        try:
            rows[key] = _row(g, _flow(result))
        except RefusedError as error:
            rows[key] = error
    names = port_names(rows)
    is_tuple = "logits" in names.values() and not any(isinstance(key, str) for key in results)
    default = ("logits",) if is_tuple else tuple(names.values())
    default = _exportable({names[key]: row for key, row in rows.items()}, default, wanted)
    for key, row in rows.items():
        name, result = names[key], results[key]
        if isinstance(row, RefusedError):
            g.net.missing[name] = _explanation("the model", row)
            continue
        if isinstance(result, Flow) and result.batch and result.batch.axis > result.lead:
            _note_moved_batch(g, name, result.batch.axis)
        g.net.outputs[name] = state.settled(g.reshaped(row, [1])) if is_tuple and name == "value" else row
    return names, default


def _exportable(
    rows: Mapping[str, ir.Value | RefusedError], default: tuple[str, ...], wanted: Sequence[str]
) -> tuple[str, ...]:
    """The default outputs. If one cannot be exported, those that the user named stand in for them."""
    errors = {name: row for name, row in rows.items() if isinstance(row, RefusedError)}
    if not errors.keys() & default:
        return default
    # An `action` that the model does not return itself is made from its logits.
    asked = ("logits" if name == "action" and name not in rows else name for name in wanted)
    chosen = tuple(name for name in asked if name in rows) or default
    failed = next((name for name in chosen if name in errors), None)
    if failed is None:
        return chosen
    error, others = errors[failed], [name for name in rows if name not in errors]
    way_round = f" Or leave '{failed}' out: give --outputs any of {listing(others, 20)}." if others else ""
    if isinstance(error, UnsupportedError):
        error.way_round = way_round
    elif not isinstance(error, ShapeError):  # its message is whole already
        raise RefusedError(f"{error}{way_round}") from error
    raise error


def _row(g: Graph, x: Flow) -> ir.Value:
    """One row of a result, in the dtype that the model gives it."""
    if x.kind == "row number" or (
        x.batch and x.batch.is_merged and x.batch.inner not in (0, x.value.shape[x.batch.axis])
    ):
        raise AcrossBatchError("a result that is laid out")
    value = x.value
    if x.is_shared and x.shape[:1] in ((g.batch_size,), (1,)):
        value = with_batch(g, x, Batch(g.batch_size)).value
    dtype = {"float": "float32", "int": "int64", "bool": "bool"}[x.kind]
    return value if value.dtype == dtype else g.net.add(spec.Cast(to=dtype), value)  # type: ignore[arg-type]
