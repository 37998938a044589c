"""Seeded inputs that exercise a network: from its spaces and its normaliser, some beyond the clip bounds."""

import math
import re

import numpy as np

from ..adapters import ir
from ..adapters.ir import loops, ops, shapes, sizes, spaces, tensor, work
from ..adapters.ir.passes import rows as row_analysis
from . import domains, sizing
from .rollout import Feeds as Feeds

STEPS = 16
_MOST_ROWS, _USUAL_ROWS = 32, 4
_NUMBERS_AT_ONCE, _MOST_NUMBERS = 1 << 16, 1 << 24  # in one layer
_MANY_WEIGHTS = 1 << 25
_SPREADS = (1, 1, 0.3, 1, 3, 1, 1, 0.1)  # by row, so that both the small and the saturated ranges are met
_PASS_THROUGH = (ops.Reshape, ops.Cast, ops.Clip)
_SMALL_INTEGERS = 256

Statistics = dict[ir.Value, tuple[tensor.Array, tensor.Array]]


def at_each_size(graph: ir.Graph, seed: int = 0) -> list[Feeds]:
    """`drawn` at two values of each open size. The batch counts as one where rows affect each other."""
    choices = sizing.to_check(graph)
    first = drawn(graph, seed, numbers=choices[0])
    is_batch_open = ir.BATCH.text in sizes.names(*(n for port in graph.inputs for n in port.value.shape))
    if len(choices) == 1 and (not is_batch_open or row_analysis.is_rowwise(graph)):
        return [first]
    return [first, drawn(graph, seed + 1, numbers=choices[-1], most_rows=_USUAL_ROWS - 1)]


def seeded(
    graph: ir.Graph,
    seed: int = 0,
    multiple: int = 1,
    numbers: sizing.Numbers | None = None,
    most_rows: int = _MOST_ROWS,
    known: Feeds | None = None,
) -> Feeds:
    """`drawn` inputs that the graph has an answer for. `known` are the user's own, in case it has none."""
    return domains.within(graph, drawn(graph, seed, multiple, numbers, most_rows), known)


def drawn(
    graph: ir.Graph,
    seed: int = 0,
    multiple: int = 1,
    numbers: sizing.Numbers | None = None,
    most_rows: int = _MOST_ROWS,
) -> Feeds:
    """Inputs in a number of rows that suits the graph's size and is a multiple of `multiple`.

    `numbers` are those of the other open sizes. One for the batch among them is taken as it is.
    """
    nodes = graph.nodes()
    numbers = sizing.to_check(graph)[0] if numbers is None else numbers
    if max(numbers.values(), default=0) > work.OPEN_SIZE:
        outputs = [port.value for port in graph.all_outputs]
        work.check(ir.whole_order(outputs), outputs, numbers)
    rows = -(-min(_suitable_rows(nodes, numbers), most_rows) // multiple) * multiple
    rows = numbers.get(ir.BATCH.text) or sizing.rows_for(graph, numbers, rows)
    steps = STEPS if is_recurrent(graph) else 1
    # RandomState's streams are frozen, so test vectors stay the same under every NumPy.
    random = np.random.RandomState(seed)
    statistics = _statistics(nodes)
    feeds = {}
    for port in graph.inputs:
        shape = [n if isinstance(n, int) else numbers.get(n.text, rows) for n in port.value.shape]
        feeds[port.name] = _draw(random, port, (steps, *shape), statistics, nodes, numbers)
    return feeds


def _suitable_rows(nodes: list[ir.Node], numbers: sizing.Numbers) -> int:
    computed = {node.results[0].shape for node in nodes if node.results[0].constant is None}
    widest = (
        max((shapes.count([sizes.resolve(n, numbers) for n in shape]) for shape in computed), default=1) or 1
    )
    weights = sum(x.constant.size for node in nodes if (x := node.results[0]).constant)
    rows = 2 * _USUAL_ROWS if weights > _MANY_WEIGHTS else max(_USUAL_ROWS, _NUMBERS_AT_ONCE // widest)
    return min(rows, max(_MOST_NUMBERS // widest, 1))


def is_recurrent(graph: ir.Graph) -> bool:
    return any(state.new.value != state.old.value for state in graph.states)


def _draw(
    random: np.random.RandomState,
    port: ir.Port,
    shape: tuple[int, ...],
    statistics: Statistics,
    nodes: list[ir.Node],
    numbers: sizing.Numbers,
) -> tensor.Array:
    value, space = port.value, port.space
    if isinstance(space, spaces.Discrete):
        start = next(
            (node.op.start for node in nodes if isinstance(node.op, ops.OneHot) and value in node.inputs), 0
        )
        return (
            np.asarray(random.random_sample(shape) * np.reshape(space.sizes, space.shape), np.int64) + start
        )
    if isinstance(space, spaces.MultiBinary):
        return (random.random_sample(shape) < 0.6).astype(value.dtype)
    if value.dtype == "bool" or (space is None and is_mask(port, nodes)):
        return _mask(random, shape).astype(value.dtype)
    if not value.is_float:
        most = min(reach(value, nodes, numbers)[1] or _SMALL_INTEGERS, np.iinfo(value.dtype).max + 1)
        return random.randint(0, most, shape).astype(value.dtype)
    noise = random.standard_normal(shape)
    if value.rank:
        noise *= np.resize(_SPREADS, shape[1]).reshape(-1, *[1] * (len(shape) - 2))
    if value in statistics:
        mean, deviation = statistics[value]
        noise[:, 1::4] *= np.where(random.random_sample(noise[:, 1::4].shape) < 0.25, 12, 1)
        return np.asarray(mean + deviation * noise, value.dtype)
    if isinstance(space, spaces.Box):
        is_narrow = np.maximum(np.abs(space.low), np.abs(space.high)) < 1e4
        low, high = np.where(is_narrow, space.low, 0), np.where(is_narrow, space.high, 0)
        noise = np.where(
            is_narrow, low + (high - low) * random.random_sample(shape), noise.clip(space.low, space.high)
        )
    return np.asarray(noise.astype(value.dtype))


def is_mask(port: ir.Port, nodes: list[ir.Node]) -> bool:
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


def reach(value: ir.Value, nodes: list[ir.Node], numbers: sizing.Numbers) -> tuple[set[ir.Value], int | None]:
    """What grows with an integer input, and the size of the smallest table that any of that indexes."""
    carriers = {value}
    tables: list[ir.Size] = []
    wrapped: set[ir.Value] = set()
    for node in nodes:
        op, carried = node.op, [x in carriers for x in node.inputs]
        if isinstance(op, ops.Loop) and any(carried):
            own, results = loops.opened(op, node.inputs)
            inner = [node for node in ir.order(results) if node not in nodes]
            entering = [
                y for x, y in zip(node.inputs, [*own, *node.inputs[len(own) :]], strict=True) if x in carriers
            ]
            tables += filter(None, (reach(x, inner, numbers)[1] for x in entering))
        elif isinstance(op, ops.Embedding) and carried[0]:
            tables.append(node.inputs[1].shape[0])
        elif isinstance(op, ops.Take | ops.Gather | ops.Scatter) and carried[1]:
            tables.append(node.inputs[0].shape[op.axis])
        elif isinstance(op, ops.Compare) and any(carried):
            # A one-hot, or a mask made from lengths, compares it with 0, 1, 2 and so on.
            others = [x for x in node.inputs if x.constant or isinstance(ir.order([x])[0].op, ops.Range)]
            tables += [size for x in others if (size := sizes.product(x.shape)) != 1]
        elif op.name in ("remainder", "fmod", "bitwise_and") and any(carried):
            wrapped.update(node.results)
        elif any(carried) and not op.matrices():
            carriers.update(node.results)
    found = (sizes.resolve(size, numbers) for size in tables)
    return carriers | wrapped, min((size if isinstance(size, int) else 1 for size in found), default=None)


def _statistics(nodes: list[ir.Node]) -> Statistics:
    """The mean and deviation that the first normaliser after each input expects of it."""
    found: Statistics = {}

    def trace(value: ir.Value, mean: tensor.Array, deviation: tensor.Array) -> None:
        if not row_analysis.is_batch_first(value) or not shapes.is_known(value.row):
            return
        if (row := shapes.known(value.row)) != mean.shape and math.prod(row) != mean.size:
            return
        mean, deviation = mean.reshape(row), deviation.reshape(row)
        if isinstance(value.op, ops.Input):
            found.setdefault(value, (mean, deviation))
        elif isinstance(value.op, _PASS_THROUGH):
            trace(value.node.inputs[0], mean, deviation)
        elif isinstance(value.op, ops.Concat) and value.rank == 2 and value.axis(value.op.axis) == 1:
            edges = np.cumsum([part.width for part in value.node.inputs])[:-1]
            for parts in zip(
                value.node.inputs, np.split(mean, edges), np.split(deviation, edges), strict=True
            ):
                trace(*parts)

    steps = {node.inputs[0]: node for node in nodes if len(node.inputs) == 2 and node.inputs[1].constant}
    for x, node in steps.items():
        if node.op.name != "subtract" or x.shape != node.results[0].shape or not _is_near_input(x):
            continue
        following = steps.get(node.results[0])
        while following and following.op.name == "subtract":
            following = steps.get(following.results[0])
        deviation = ones = np.ones(shapes.known(x.row))
        if (
            following
            and following.op.name in ("multiply", "divide")
            and following.results[0].shape == x.shape
        ):
            size = np.abs(ir.weights_of(following)[-1].exact())
            size = np.where((size > 1e-12) & np.isfinite(size), size, 1)
            deviation = ones / size if following.op.name == "multiply" else ones * size
        trace(x, ir.weights_of(node)[-1].exact() * ones, deviation)
    return found


def _is_near_input(x: ir.Value) -> bool:
    if not row_analysis.is_batch_first(x) or not shapes.is_known(x.row):
        return False
    while isinstance(x.op, _PASS_THROUGH):
        x = x.node.inputs[0]
    return isinstance(x.op, ops.Input | ops.Concat)
