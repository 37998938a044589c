"""Seeded inputs that exercise a network: from its spaces and its normaliser, some beyond the clip bounds."""

import itertools
import re
from collections.abc import Callable, Iterator

import numpy as np

from ..adapters import errors, ir
from ..adapters.ir import ops, shapes, spaces, tensor
from .rollout import Feeds as Feeds, rollout

STEPS = 16
_ROWS = 32
_SPREADS = (1, 1, 0.3, 1, 3, 1, 1, 0.1)  # by row, so that both the small and the saturated ranges are met
_PASS_THROUGH = (ops.Reshape, ops.ToFloat, ops.Clip)


def seeded(network: ir.Network, seed: int = 0, multiple: int = 1) -> Feeds:
    """Inputs in a number of rows that suits the network's size and is a multiple of `multiple`."""
    nodes = network.nodes()
    sizes = _fitting_shapes(network)
    widest = max((shapes.size(sizes.get(x, x.shape)) or 1 for node in nodes for x in node.inputs), default=1)
    weights = sum(held.size for node in nodes for held in node.op.tensors())
    rows = 8 if weights > 1 << 25 else max(4, min(_ROWS, (1 << 16) // widest))
    lead = (STEPS if is_recurrent(network) else 1, -(-rows // multiple) * multiple)
    # RandomState's streams are frozen, so test vectors stay the same under every NumPy.
    random = np.random.RandomState(seed)
    statistics = _statistics(nodes)
    feeds = {
        port.name: _draw(random, port, (*lead, *(n or 1 for n in sizes[port.value])), statistics, nodes)
        for port in network.inputs
    }
    return _within_domains(network, nodes, feeds)


def _within_domains(network: ir.Network, nodes: list[ir.Node], feeds: Feeds) -> Feeds:
    """Inputs on which the model gives no NaN.

    One that takes a root or a logarithm expects positive inputs, or small ones. One that masks with -inf
    expects masks that leave something to look at.
    """
    if not any(node.op.has_limited_domain for node in nodes):
        return feeds
    outputs = [port.value for port in network.outputs]
    changes: list[Callable[[tensor.Array], tensor.Array]] = [
        np.asarray,
        np.abs,
        np.tanh,
        lambda x: np.tanh(np.abs(x)),
    ]
    for change in changes:
        tried = {name: change(x) if x.dtype == np.float32 else x for name, x in feeds.items()}
        answers = rollout(network, outputs, tried).values()
        is_sound = ~np.any([np.isnan(y).swapaxes(0, 1).reshape(y.shape[1], -1).any(1) for y in answers], 0)
        if is_sound.mean() >= 0.25:
            rows = np.where(is_sound, np.arange(len(is_sound)), is_sound.argmax())
            return {name: x[:, rows] for name, x in tried.items()}
    return feeds


def is_recurrent(network: ir.Network) -> bool:
    return any(state.new.value != state.old.value for state in network.states)


def _draw(
    random: np.random.RandomState,
    port: ir.Port,
    shape: tuple[int, ...],
    statistics: dict[ir.Value, tuple[tensor.Array, tensor.Array]],
    nodes: list[ir.Node],
) -> tensor.Array:
    value = port.value
    space = value.op.space if isinstance(value.op, ops.Input) else None
    if isinstance(space, spaces.Discrete):
        start = next(
            (node.op.start for node in nodes if isinstance(node.op, ops.OneHot) and value in node.inputs), 0
        )
        return (
            np.asarray(random.random_sample(shape) * np.reshape(space.sizes, space.shape), np.int64) + start
        )
    if isinstance(space, spaces.MultiBinary):
        return (random.random_sample(shape) < 0.6).astype(value.dtype)
    if value.dtype == "bool" or (space is None and _is_mask(port, nodes)):
        return _mask(random, shape).astype(value.dtype)
    if value.dtype != "float32":
        return random.randint(0, _choices(value, nodes), shape).astype(value.dtype)
    noise = random.standard_normal(shape) * np.resize(_SPREADS, shape[1]).reshape(-1, *[1] * (len(shape) - 2))
    if value in statistics:
        mean, deviation = statistics[value]
        noise[:, 1::4] *= np.where(random.random_sample(noise[:, 1::4].shape) < 0.25, 12, 1)
        return np.asarray(mean + deviation * noise, np.float32)
    if isinstance(space, spaces.Box):
        is_narrow = np.maximum(np.abs(space.low), np.abs(space.high)) < 1e4
        low, high = np.where(is_narrow, space.low, 0), np.where(is_narrow, space.high, 0)
        noise = np.where(
            is_narrow, low + (high - low) * random.random_sample(shape), noise.clip(space.low, space.high)
        )
    return np.asarray(noise.astype(np.float32))


def _is_mask(port: ir.Port, nodes: list[ir.Node]) -> bool:
    """Its name must say so, and no layer may take it for an ordinary input."""
    is_named = re.search(r"mask|legal|avail|valid|done|reset", port.name, re.IGNORECASE) is not None
    return is_named and not any(node.op.matrices() and port.value in node.inputs for node in nodes)


def _mask(random: np.random.RandomState, shape: tuple[int, ...]) -> tensor.Array:
    """Models differ on whether true means kept or hidden, so each row has both, and hides not everything."""
    mask = random.random_sample(shape) < 0.6
    if len(shape) > 2 and shape[-1] > 1:
        mask[..., 0] ^= mask.all(-1)
        mask[..., 0] |= ~mask.any(-1)
    return mask


def _choices(value: ir.Value, nodes: list[ir.Node]) -> int:
    """How many values an integer input can take: the size of the smallest table that it indexes."""
    carriers, sizes = {value.node}, []
    for node in nodes:
        op, carried = node.op, [x.node in carriers for x in node.inputs]
        if isinstance(op, ops.Embedding) and carried[0]:
            sizes.append(op.table.shape[0])
        elif isinstance(op, ops.Gather) and carried[1]:
            sizes.append(node.inputs[0].shape[op.axis] or 1)
        elif isinstance(op, ops.Compare) and any(carried):
            # A one-hot, or a mask made from lengths, compares it with 0, 1, 2 and so on.
            counted = [x.op.row.size for x in node.inputs if isinstance(x.op, ops.Constant)]
            sizes += [size for size in counted if size > 1]
        elif any(carried) and not op.matrices() and not isinstance(op, ops.Constant):
            carriers.add(node)
    return min(sizes, default=256)


def _statistics(nodes: list[ir.Node]) -> dict[ir.Value, tuple[tensor.Array, tensor.Array]]:
    """The mean and deviation that the first normaliser after each input expects of it."""
    found: dict[ir.Value, tuple[tensor.Array, tensor.Array]] = {}
    scales = {
        node.inputs[0].node: node.op.scale
        for node in nodes
        if isinstance(node.op, ops.Affine) and not node.op.mean
    }

    def trace(value: ir.Value, mean: tensor.Array, deviation: tensor.Array) -> None:
        if None in value.shape:
            return
        shape = tuple(n or 0 for n in value.shape)
        mean, deviation = mean.reshape(shape), deviation.reshape(shape)
        if isinstance(value.op, ops.Input):
            found.setdefault(value, (mean, deviation))
        elif isinstance(value.op, _PASS_THROUGH):
            trace(value.node.inputs[0], mean, deviation)
        elif isinstance(value.op, ops.Concat) and len(shape) == 1:
            edges = np.cumsum([part.width for part in value.node.inputs])[:-1]
            for parts in zip(
                value.node.inputs, np.split(mean, edges), np.split(deviation, edges), strict=True
            ):
                trace(*parts)

    for node in nodes:
        if isinstance(node.op, ops.Affine) and node.op.mean and None not in (shape := node.inputs[0].shape):
            scale, ones = node.op.scale or scales.get(node), np.ones([n or 0 for n in shape])
            gain = np.abs(scale.exact()) if scale else ones
            trace(node.inputs[0], node.op.mean.exact() * ones, ones / np.where(gain > 1e-12, gain, 1))
    return found


def _fitting_shapes(network: ir.Network) -> dict[ir.Value, ops.Shape]:
    """A whole shape for every value, with symbolic sizes given ones under which all the layers fit."""
    inputs = [port.value for port in network.all_inputs]
    if not any(None in value.shape for value in inputs):
        return {value: value.shape for value in inputs}
    nodes = network.nodes()
    for guess in _guesses():
        known: dict[ir.Node, tuple[ops.Shape, ...]] = {
            value.node: (_filled(value.shape, guess),) for value in inputs
        }
        try:
            for node in nodes:
                if node.inputs:
                    known[node] = node.op.result_shapes(*(known[x.node][x.index] for x in node.inputs))
        except errors.ShapeError:
            continue
        return {
            value: known[value.node][value.index]
            for value in (*inputs, *(x for node in nodes for x in node.inputs))
        }
    raise errors.RefusedError(
        "no input size was found under which the layers fit each other. Give each input's size with "
        "--input, as in `--input obs=3,84,84`."
    )


def _guesses() -> Iterator[tuple[int, int]]:
    yield from ((n, n) for n in itertools.chain(range(8, 1025), range(7, 0, -1)))
    yield from ((short, long) for long in range(2, 257) for short in range(1, long))
    yield from ((n, n) for n in range(1025, 20_000))


def _filled(shape: ops.Shape, guess: tuple[int, int]) -> ops.Shape:
    sizes = itertools.cycle(guess)
    return tuple(next(sizes) if n is None else n for n in shape)
