"""Runs the real model as a network is run: by port, with the batch first, through time from a zero state."""

import math
from collections.abc import Mapping

import numpy as np

from ... import ir
from ...errors import CheckError
from ...graphs.ends import Argument, GraphEnds
from ...ir import evaluate, shapes, sizes
from ...ir.tensor import Array
from .model import Trace

Feeds = dict[str, Array]


def run(trace: Trace, wired: GraphEnds, network: ir.Network, feeds: Feeds) -> Feeds:
    """The model's answers for the network's outputs. Both sides have a first axis for the time."""
    given = {port.value: feeds[port.name][0] for port in network.inputs}
    numbers = evaluate.sizes_in(given)
    has_batch = any(argument.batch_axis is not None for argument in trace.arguments)
    rows = numbers.get(ir.BATCH.text, trace.rows or 1)
    size = (trace.rows or rows) if has_batch else 1
    numbers[ir.BATCH.text] = size
    if size == rows:
        return _episode(trace, wired, network, feeds, numbers)
    batched = [port.name for port in network.inputs if port.value.shape[:1] == (ir.BATCH,)]
    parts = []
    for start in range(0, rows, size):
        picked = {name: feeds[name][:, np.arange(start, start + size) % rows] for name in batched}
        parts.append(_episode(trace, wired, network, feeds | picked, numbers))
    return {name: np.concatenate([part[name] for part in parts], 1)[:, :rows] for name in parts[0]}


def _episode(
    trace: Trace, wired: GraphEnds, network: ir.Network, feeds: Feeds, numbers: dict[str, int]
) -> Feeds:
    keys = {name: key for key, name in wired.outputs.items()}
    fed = {x: feeds[port] for x in trace.arguments if (port := wired.inputs.get(x.name)) in feeds}
    # State starts at zeros. An input that the chosen outputs do not read stays so.
    now = {x.name: _as_taken(x, _zeros(x, _own_sizes(fed) | numbers)) for x in trace.arguments}
    trace.reset()
    history: list[Feeds] = []
    for t in range(len(next(iter(feeds.values())))):
        now |= {x.name: _as_taken(x, values[t]) for x, values in fed.items()}
        results = trace.call(list(now.values()))
        now |= {name: results[key].reshape(now[name].shape) for name, key in wired.state.items()}
        history.append({x.name: _as_port(results[keys[x.name]], x, numbers, wired) for x in network.outputs})
    return {name: np.stack([step[name] for step in history]) for name in history[0]}


def _own_sizes(fed: Mapping[Argument, Array]) -> dict[str, int]:
    """By the names that the arguments have for them, which the ports may have lost."""
    pairs = (zip(x.row.shape[::-1], values.shape[::-1], strict=False) for x, values in fed.items())
    return {size.text: n for row in pairs for size, n in row if isinstance(size, ir.Dim)}


def _zeros(argument: Argument, numbers: Mapping[str, int]) -> Array:
    row = argument.row.named(argument.name)
    traced = {name: size.traced or int(size.low) for name, size in sizes.names(*row).items()}
    shape = [sizes.resolve(size, traced | dict(numbers)) for size in (ir.BATCH, *row)]
    return np.zeros(shapes.known(shape), argument.row.dtype)


def _as_taken(argument: Argument, values: Array) -> Array:
    if argument.batch_axis is not None:
        values = np.moveaxis(values, 0, argument.batch_axis)
    elif values.ndim > len(argument.row.shape):
        values = values[0]
    return np.array(values, argument.row.dtype, order="C")


def _as_port(result: Array, port: ir.Port, numbers: Mapping[str, int], wired: GraphEnds) -> Array:
    shape = shapes.known([sizes.resolve(size, numbers) for size in port.value.shape])
    axis = wired.batch_axes.get(port.name)
    if axis and result.ndim == len(shape):
        result = np.moveaxis(result, axis, 0)
    if result.size == math.prod(shape):
        return result.reshape(shape)
    if port.value.shape[:1] == (ir.BATCH,) and result.size == math.prod(shape[1:]):  # all rows share it
        return np.broadcast_to(result.reshape(shape[1:]), shape)
    raise CheckError(
        f"the model gives {shapes.show(result.shape)} as '{port.name}', where its trace gives "
        f"{shapes.show(shape)}. Its forward may do something that a trace cannot see. If it does not, please "
        "report this."
    )


def examples_by_port(examples: Mapping[str, Array], wired: GraphEnds, network: ir.Network) -> Feeds:
    """The user's inputs as one step, or nothing if they do not cover the network's inputs."""
    named = {wired.inputs.get(name): x for name, x in examples.items()}
    fitting = [
        x for x in network.inputs if x.name in named and shapes.admits(x.value.shape, named[x.name].shape)
    ]
    feeds = {port.name: named[port.name][None] for port in fitting}
    is_whole = len(feeds) == len(network.inputs) and len({x.shape[1] for x in feeds.values()}) == 1
    return feeds if is_whole else {}
