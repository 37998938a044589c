"""State that a model keeps between calls: in its buffers, or in arguments that it returns renewed."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from msgspec import Struct

from .. import ir
from ..errors import RefusedError, UnsupportedError
from ..formats.weights.layers import Weights
from ..ir import dtypes, ops, shapes
from ..ir.formulas import views
from ..ir.tensor import Tensor
from .scope import Scope

Key = TypeVar("Key")

_STATE_WORD = re.compile(r"[hc](xs?)?|\w*(hidden|carry|states?$)\w*|cell|mem(ory|ories)?|history")


class Recalled(Struct, frozen=True):
    """A tensor of state, as the model sees it. One of [layers, batch, units] has a piece for each layer."""

    whole: ir.Value
    pieces: Sequence[ir.Value]
    batch_axis: int | None


def is_state_name(name: str) -> bool:
    """Whether one of its words is a word for state, as in `h0`, `rnn_hxs` or `prevHidden`."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    return any(_STATE_WORD.fullmatch(word.lower()) for word in words)


def is_layered(shape: Sequence[ir.Size | None], batch_size: ir.Size, weights: Weights) -> bool:
    """Whether it is [layers, batch, units], with as many units as one of the recurrent layers has."""
    hidden = (x.shape for path, x in weights.tensors.items() if "weight_hh" in path and x.ndim == 2)
    units = {size for rows, columns in hidden for size in (columns, rows // 4)}
    return len(shape) == 3 and shape[1] == batch_size and shape[2] in units


def recall(scope: Scope, row: ir.Row, batch_axis: int | None, start: ir.Value | None = None) -> Recalled:
    """`start` is what an episode begins with, if that may be other than zeros."""
    memory, shape = scope.net.memory, shapes.known(row.named("state"))
    if batch_axis is None and scope.rows != 1:
        raise UnsupportedError("state that all rows of a batch share")
    if batch_axis == 1 and len(shape) == 2:
        starts = [start and views.select(start, 0, layer) for layer in range(shape[0])]
        layers = [memory.recall(shape[1:], row.dtype, each) for each in starts]
        return Recalled(views.stack(layers, 0), layers, batch_axis)
    piece = memory.recall(shape, row.dtype, start)
    whole = views.squeeze(piece, [0]) if batch_axis is None else views.move_axis(piece, 0, batch_axis)
    return Recalled(whole, [piece], batch_axis)


def recall_buffer(scope: Scope, path: str, stored: Tensor) -> Recalled:
    """A spec names a saved buffer even if it holds zeros, since a later checkpoint's may not."""
    shape, dtype = stored.shape, dtypes.of(stored.dtype)
    if path in scope.net.weights.tensors:
        start: ir.Value | None = scope.stored(path)
    else:
        start = ir.literal(stored.read(), dtype) if stored.read().any() else None
    if is_layered(shape, scope.rows, scope.net.weights):
        return recall(scope, ir.Row((shape[0], shape[2]), dtype), 1, start)
    if len(shape) > 1 and shape[0] == scope.rows:
        return recall(scope, ir.Row(shape[1:], dtype), 0, start)
    if scope.rows != 1:
        raise UnsupportedError(f"the buffer '{path}' as state that all rows of a batch share")
    return recall(scope, ir.Row(shape, dtype), None, start)


def value_of(result: ir.Value | RefusedError) -> ir.Value:
    if isinstance(result, RefusedError):
        raise result
    return result


def renew(scope: Scope, renewals: Sequence[tuple[Recalled, ir.Value | RefusedError]]) -> None:
    """Store the new state. The pieces of recurrent layers come first, in the order in which those run."""
    stores: list[tuple[ir.Value, ir.Value]] = []
    for old, result in renewals:
        new = value_of(result)
        problem = f"state of {shapes.show(old.whole.shape)} is renewed as {shapes.show(new.shape)}"
        shapes.require(shapes.count(new.shape) == shapes.count(old.whole.shape), problem)
        new = views.reshape(new, old.whole.shape)
        if old.batch_axis == 1 and new.rank == 3:
            parts = [views.select(new, 0, layer) for layer in range(len(old.pieces))]
        else:
            parts = [
                views.unsqueeze(new, 0) if old.batch_axis is None else views.move_axis(new, old.batch_axis, 0)
            ]
        stores += zip(old.pieces, parts, strict=True)
    places = {value: place for place, value in enumerate(_final_states(new for _, new in stores))}
    for piece, new in sorted(stores, key=lambda pair: places.get(pair[1], len(places))):
        scope.net.memory.store(piece, new)


def _final_states(ends: Iterable[ir.Value]) -> list[ir.Value]:
    """The h and the c in which each recurrent layer ends."""
    return [x for node in ir.order(ends) if isinstance(node.op, ops.Recurrent) for x in node.results[1:]]


def buffers(scope: Scope, results: Iterable[ir.Value]) -> dict[str, Tensor]:
    """The buffers that were written to, and whose old numbers the results need now or in a later call."""
    ends = list(results)
    found: list[str] = []
    while True:
        renewals = [x for x in map(scope.written.get, found) if isinstance(x, ir.Value)]
        # Numbers that come from the code leave no trace in the graph, so such a buffer counts as needed.
        read = ir.origins(ir.order([*ends, *renewals])) | scope.unstored_tensors.keys()
        if (needed := sorted(read & scope.written.keys())) == found:
            return {
                path: scope.unstored_tensors.get(path) or scope.net.weights.tensors[path] for path in found
            }
        found = needed


def pairs(arguments: Mapping[str, ir.Value], results: Mapping[Key, ir.Value]) -> dict[str, Key]:
    """The arguments that are state, each with the result that renews it.

    A matching shape is not enough: Q(s, a) may return two numbers for an action of one. So the argument
    must be a recurrent layer's state, or be named as state.
    """
    if len(arguments) < 2:
        return {}
    ports = {name: ir.order([x])[0] for name, x in arguments.items() if x.is_float}
    sources = {key: _sources(x) for key, x in results.items()}
    found: dict[str, Key] = {}

    def free(name: str) -> list[Key]:
        return [
            key
            for key, y in results.items()
            if key not in found.values() and y.shape == arguments[name].shape
        ]

    for final in _final_states(results.values()):
        op, inputs = final.op, final.node.inputs
        state = op.named(inputs).state if isinstance(op, ops.Recurrent) else ()
        start = set(ir.order(state[final.index - 1 :][:1])) - set(ir.order(inputs[:1]))
        for name, port in ports.items():
            renewing = [key for key in free(name) if final in sources[key]]
            if name not in found and port in start and renewing and len(found) < len(arguments) - 1:
                found[name] = renewing[-1]
    has_answer = len(results) > len(found) + 1
    for place, (name, port) in enumerate(ports.items()):
        is_observation = place == 0 and re.fullmatch(r"states?", name)
        if name in found or is_observation or not is_state_name(name) or not has_answer:
            continue
        renewing = [key for key in free(name) if port in ir.order([results[key]])]
        later = [key for key in renewing if place == 0 or key != next(iter(results))]
        if later and len(found) < min(len(arguments), len(results)) - 1:
            found[name] = later[0]
    return {name: found[name] for name in arguments if name in found}


def _sources(value: ir.Value) -> set[ir.Value]:
    """The values whose numbers this one holds unchanged."""
    found, pending = set(), [value]
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            if value.op.is_exact:
                pending += value.node.inputs
    return found
