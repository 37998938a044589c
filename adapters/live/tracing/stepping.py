"""Runs the real model as a network is run: by port, with the batch first, through time from a zero state."""

from collections.abc import Mapping, Sequence

import numpy as np

from ... import ir
from ...errors import CheckError
from ...graphs.flow.ends import Argument, Followed
from ...ir import shapes
from ...ir.tensor import Array
from .model import Trace

Feeds = dict[str, Array]


def run(trace: Trace, followed: Followed, network: ir.Network, feeds: Feeds) -> Feeds:
    """The model's answers for the network's outputs. Both sides are [time, batch, ...]."""
    rows = next(iter(feeds.values())).shape[1]
    has_batch = any(argument.batch_axis is not None for argument in trace.arguments)
    size = (trace.rows or rows) if has_batch else 1
    parts = []
    for start in range(0, rows, size):
        picked = np.arange(start, start + size) % rows
        parts.append(_episode(trace, followed, network, {name: x[:, picked] for name, x in feeds.items()}))
    return {name: np.concatenate([part[name] for part in parts], 1)[:, :rows] for name in parts[0]}


def _episode(trace: Trace, followed: Followed, network: ir.Network, feeds: Feeds) -> Feeds:
    steps, rows = next(iter(feeds.values())).shape[:2]
    keys = {name: key for key, name in followed.outputs.items()}
    # State starts at zeros. An input that the chosen outputs do not read stays so.
    now = {x.name: _as_taken(x, _zeros(x, rows)) for x in trace.arguments}
    trace.reset()
    history: list[Feeds] = []
    for t in range(steps):
        for argument in trace.arguments:
            if (port := followed.inputs.get(argument.name)) in feeds:
                now[argument.name] = _as_taken(argument, feeds[port][t])
        results = trace.call(list(now.values()))
        now |= {name: results[key].reshape(now[name].shape) for name, key in followed.state.items()}
        history.append({x.name: _as_port(results[keys[x.name]], x, rows, followed) for x in network.outputs})
    return {name: np.stack([step[name] for step in history]) for name in history[0]}


def _zeros(argument: Argument, rows: int) -> Array:
    return np.zeros((rows, *shapes.known(argument.row.shape)), argument.row.dtype)


def _as_taken(argument: Argument, values: Array) -> Array:
    moved = values[0] if argument.batch_axis is None else np.moveaxis(values, 0, argument.batch_axis)
    return np.array(moved, argument.row.dtype, order="C")


def _as_port(result: Array, port: ir.Port, rows: int, followed: Followed) -> Array:
    row = shapes.known(port.value.shape)
    result = np.moveaxis(result, axis, 0) if (axis := followed.batch_axes.get(port.name)) else result
    if result.size == np.prod(row):  # one row, or a constant that all rows share
        return np.broadcast_to(result.reshape(row), (rows, *row))
    if result.size != rows * np.prod(row):
        raise CheckError(
            f"for {rows} rows the model gives {shapes.show(result.shape)} as '{port.name}', but its trace "
            f"gives {shapes.show([rows, *row])}. Its forward must treat each row of a batch alike."
        )
    return result.reshape(rows, *row)


def examples_by_port(examples: Mapping[str, Array], followed: Followed, ports: Sequence[ir.Port]) -> Feeds:
    """The user's inputs as one step, or nothing if they do not cover these ports."""
    named = {followed.inputs.get(name): x[None] for name, x in examples.items()}
    feeds = {port.name: named[port.name] for port in ports if port.name in named}
    is_whole = len(feeds) == len(ports) and len({x.shape[1] for x in feeds.values()}) == 1
    return feeds if is_whole else {}
