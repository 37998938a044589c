"""State that a model keeps between calls: in its buffers, or in arguments that it returns renewed."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from msgspec import Struct

from ... import ir
from ...formats.weights.layers import Weights
from ...ir import ops, shapes
from ...ir.tensor import Tensor
from ...spec import spec
from . import views
from .flow import Batch, Flow, Graph, UnsupportedError, kind_of
from .joining import alike, stack

Key = TypeVar("Key")

_STATE_WORD = re.compile(r"[hc](xs?)?|\w*(hidden|carry|states?$)\w*|cell|mem(ory|ories)?|history")


class Recalled(Struct, frozen=True):
    """A tensor of state. One of [layers, batch, units] has a port for each layer."""

    flow: Flow
    ports: Sequence[Flow]
    is_layered: bool


def is_state_name(name: str) -> bool:
    """Whether one of its words is a word for state, as in `h0`, `rnn_hxs` or `prevHidden`."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    return any(_STATE_WORD.fullmatch(word.lower()) for word in words)


def is_layered(shape: Sequence[int | None], batch_size: int, weights: Weights) -> bool:
    """Whether it is [layers, batch, units], with as many units as one of the recurrent layers has."""
    hidden = (x.shape for path, x in weights.tensors.items() if "weight_hh" in path and x.ndim == 2)
    units = {size for rows, columns in hidden for size in (columns, rows // 4)}
    return len(shape) == 3 and shape[1] == batch_size and shape[2] in units


def recall(g: Graph, row: ops.Shape, batch_axis: int | None, start: Flow | None = None) -> Recalled:
    """`start` is what an episode begins with, if that may be other than zeros."""

    def piece(shape: list[int], start: Flow | None) -> ir.Value:
        return g.net.add(spec.Recall(shape=shape, start=g.net.reference(start.value) if start else None))

    sizes = list(shapes.known(row))
    if batch_axis == 1 and len(sizes) == 2:
        starts = [start and views.select(g, start, 0, layer) for layer in range(sizes[0])]
        layers = [Flow(piece(sizes[1:], each), Batch(g.batch_size)) for each in starts]
        return Recalled(stack(g, layers, 0), layers, is_layered=True)
    flow = Flow(piece(sizes, start), None if batch_axis is None else Batch(g.batch_size, batch_axis))
    return Recalled(flow, [flow], is_layered=False)


def recall_buffer(g: Graph, path: str, stored: Tensor) -> Recalled:
    """A spec names a saved buffer even if it holds zeros, since a later checkpoint's may not."""
    shape = stored.shape
    if path in g.net.weights.tensors:
        start: Flow | None = g.stored(path)
    else:
        start = g.literal(stored.read()) if stored.read().any() else None
    if is_layered(shape, g.batch_size, g.net.weights):
        recalled = recall(g, (shape[0], shape[2]), 1, start)
    elif len(shape) > 1 and shape[0] == g.batch_size:
        recalled = recall(g, shape[1:], 0, start)
    elif g.batch_size == 1:
        recalled = recall(g, shape, None, start)
    else:
        raise UnsupportedError(f"the buffer '{path}' as state that all rows of a batch share")
    flow = recalled.flow.like(recalled.flow.value, kind_of(stored.dtype))
    return Recalled(flow, recalled.ports, recalled.is_layered)


def settled(value: ir.Value) -> ir.Value:
    """The value itself, where it has only been reshaped and reshaped back."""
    source = value
    while isinstance(source.op, ops.Reshape):
        source = source.node.inputs[0]
        if source.shape == value.shape:
            value = source
    return value


def renew(g: Graph, renewals: Sequence[tuple[Recalled, Flow]]) -> None:
    """Store the new state. The ports of recurrent layers come first, in the order in which those run."""
    stores = []
    for old, new in renewals:
        problem = f"state of {shapes.show(old.flow.shape)} is renewed as {shapes.show(new.shape)}"
        shapes.require(shapes.size(new.shape) == shapes.size(old.flow.shape), problem)
        new = new if new.shape == old.flow.shape else views.reshape(g, new, old.flow.shape)
        parts = (
            [views.select(g, new, 0, layer) for layer in range(len(old.ports))] if old.is_layered else [new]
        )
        for port, part in zip(old.ports, parts, strict=True):
            row = settled(g.reshaped(alike(g, [port, part])[1].value, port.value.shape))
            stores.append((port.value, g.final_states.get(row, row)))
    order = {value: place for place, value in enumerate(dict.fromkeys(g.final_states.values()))}
    for old_value, new_value in sorted(stores, key=lambda pair: order.get(pair[1], len(order))):
        g.net.add(spec.Store(), old_value, new_value)


def buffers(g: Graph, results: Iterable[Flow]) -> dict[str, Tensor]:
    """The buffers that were written to, and whose old numbers the results need now or in a later call."""
    ends = [x.value for x in results]
    found: list[str] = []
    while True:
        renewals = [x.value for x in map(g.written.get, found) if isinstance(x, Flow)]
        # Numbers that come from the code leave no trace in the graph, so such a buffer counts as needed.
        read = ir.origins(ir.order([*ends, *renewals])) | g.unstored_tensors.keys()
        if (needed := sorted(read & g.written.keys())) == found:
            return {path: g.unstored_tensors.get(path) or g.net.weights.tensors[path] for path in found}
        found = needed


def pairs(g: Graph, arguments: Mapping[str, Flow], results: Mapping[Key, Flow]) -> dict[str, Key]:
    """The arguments that are state, each with the result that renews it.

    A matching shape is not enough: Q(s, a) may return two numbers for an action of one. So the argument
    must be a recurrent layer's state, or be named as state.
    """
    floats = {name: x for name, x in arguments.items() if x.kind == "float"}
    if len(arguments) < 2:
        return {}
    sources = {key: _sources(g, x.value) for key, x in results.items()}
    found: dict[str, Key] = {}

    def free(x: Flow) -> list[Key]:
        return [key for key, y in results.items() if key not in found.values() and y.shape == x.shape]

    for final in dict.fromkeys(g.final_states.values()):
        inputs = final.node.inputs
        start = set(ir.order(inputs[final.index :][:1])) - set(ir.order(inputs[:1]))
        for name, x in floats.items():
            renewing = [key for key in free(x) if final in sources[key]]
            if name not in found and x.value.node in start and renewing and len(found) < len(arguments) - 1:
                found[name] = renewing[-1]
    has_answer = len(results) > len(found) + 1
    for place, (name, x) in enumerate(floats.items()):
        is_observation = place == 0 and re.fullmatch(r"states?", name)
        if name in found or is_observation or not is_state_name(name) or not has_answer:
            continue
        renewing = [key for key in free(x) if x.value.node in ir.order([results[key].value])]
        later = [key for key in renewing if place == 0 or key != next(iter(results))]
        if later and len(found) < min(len(arguments), len(results)) - 1:
            found[name] = later[0]
    return {name: found[name] for name in arguments if name in found}


def _sources(g: Graph, value: ir.Value) -> set[ir.Value]:
    """The values whose numbers this one holds unchanged."""
    found, pending = set(), [value]
    while pending:
        if (value := pending.pop()) not in found:
            found |= {value, g.final_states.get(value, value)}
            if value.op.is_exact:
                pending += value.node.inputs
    return found
