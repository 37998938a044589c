"""Counts what running a graph would take, so that a small file cannot ask for hours or for all the memory.

Real models do work in proportion to their weights and their inputs, so the limit grows with those.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import TYPE_CHECKING

from msgspec import Struct

from .. import limits
from . import ops, shapes, sizes
from .shapes import Shape, show

if TYPE_CHECKING:
    from .graph import Node, Value

_PRODUCTS_AN_OPERATION = 32  # as a matrix product runs so much faster than anything else
_A_TURN = 10_000  # what one turn of a loop or a recurrent layer costs, however small it is
_COPIES_OF_AN_OUTPUT = 4  # each engine gives one, and they are compared
WHILE_TURNS = 100
OPEN_SIZE = 16

Known = tuple[int, ...]


class _Spent(Struct):
    given: int
    operations: int = 0


_ON_CONSTANTS: ContextVar[_Spent | None] = ContextVar("spent", default=None)


def check(nodes: Sequence[Node], outputs: Sequence[Value], numbers: Mapping[str, int] | None = None) -> None:
    """`nodes` are in order, with those that compute constants. `numbers` are those of open sizes."""
    shape = cache(partial(_known, chosen=numbers))
    readers = Counter([*outputs, *(x for node in nodes for x in node.inputs)])
    weights, inputs = (
        sum(math.prod(shape(node.results[0].shape)) for node in nodes if isinstance(node.op, kind))
        for kind in (ops.Constant, ops.Input)
    )
    held = most_held = inputs
    kept = set(outputs)
    costs: dict[Node, int] = {}
    for node in nodes:
        if isinstance(node.op, ops.Input | ops.Constant):
            continue
        given = [shape(x.shape) for x in node.inputs]
        costs[node] = _cost(node.op, given, shape(node.results[0].shape), inputs)
        if isinstance(node.op, ops.MatMul) and not node.results[0].is_float:
            costs[node] *= _PRODUCTS_AN_OPERATION  # only those of floats are fast
        for y in filter(_is_held, node.results):
            held += math.prod(shape(y.shape)) * (_COPIES_OF_AN_OUTPUT if y in kept else 1)
        most_held = max(most_held, held + _padded(node.op, given))
        for x in node.inputs:
            readers[x] -= 1
            held -= math.prod(shape(x.shape)) if not readers[x] and _is_held(x) else 0
    at = ", ".join(f"{name} = {n:,}" for name, n in (numbers or {}).items())
    what = f"the model at {at}" if at else "the model"
    if (total := sum(costs.values())) > (limit := limits.work(weights, inputs)).most:
        worst = max(costs, key=costs.__getitem__)
        step = f"`{worst.op.name}` to {show(worst.results[0].shape)}"
        limit.check(total, f"{what}, whose costliest step is a {step},")
    limits.memory(weights, inputs).check(most_held, what)


def _is_held(x: Value) -> bool:
    """A constant is read only while a step needs it."""
    return x.constant is None and not isinstance(x.op, ops.Input)


@contextmanager
def of_a_reading(weights: int) -> Iterator[None]:
    """A reader computes the constants that it needs before there is a graph. All those share one limit."""
    token = _ON_CONSTANTS.set(_Spent(weights))
    try:
        yield
    finally:
        _ON_CONSTANTS.reset(token)


def spend(node: Node) -> None:
    """Count a node whose constant is about to be computed."""
    if spent := _ON_CONSTANTS.get():
        spent.operations += _cost(
            node.op, [_known(x.shape) for x in node.inputs], _known(node.results[0].shape)
        )
        limits.work(spent.given).check(spent.operations, "what the model computes from its constants")


def _known(shape: Shape, chosen: Mapping[str, int] | None = None) -> Known:
    """Unless they are `chosen`, one row, with each other open size as small as the checks will make it."""
    if shapes.is_known(shape):
        return shapes.known(shape)
    factors = sizes.names(*shape).items()
    numbers = {
        name: int(max(x.low, 1 if name == sizes.BATCH.text else min(OPEN_SIZE, x.high)))
        for name, x in factors
    }
    return tuple(max(int(sizes.resolve(size, {**numbers, **(chosen or {})})), 1) for size in shape)


def _cost(op: ops.Op, inputs: Sequence[Known], result: Known, given: int = 0) -> int:
    """`given` is how many numbers the model's inputs have."""
    count = math.prod(result)
    if isinstance(op, ops.Loop):
        return _of_a_loop(op, inputs, given)
    if isinstance(op, ops.Recurrent):
        turns = inputs[0][1] if op.sequence else 1
        products = sum(map(math.prod, inputs[1:3])) * inputs[0][0]
        return turns * (_of_a_turn(turns, given) + products // _PRODUCTS_AN_OPERATION)
    if isinstance(op, ops.Dense | ops.MatMul):
        return count + count * op.terms(*inputs) // _PRODUCTS_AN_OPERATION
    if isinstance(op, ops.Conv | ops.ConvTranspose):
        # With few filters to a group, it is no matrix product.
        at_once = min(_PRODUCTS_AN_OPERATION, 4 * result[1 if op.channels == "first" else -1] // op.groups)
        return count + count * op.terms(*inputs) // max(at_once, 1) + _padded(op, inputs)
    if isinstance(op, ops.Pool):
        return count * math.prod(ops.each_axis(op.size, len(result) - 2)) + _padded(op, inputs)
    if isinstance(op, ops.TopK):
        return math.prod(inputs[0]) * inputs[0][op.axis].bit_length()
    if isinstance(op, ops.Reshape):
        return 1
    picks = isinstance(op, ops.Embedding | ops.Take | ops.Gather | ops.Slice)
    return count if picks else max([count, *map(math.prod, inputs)])


def _padded(op: ops.Op, inputs: Sequence[Known]) -> int:
    """How many numbers an image has once it is padded. A stride can hide that from the result."""
    if not isinstance(op, ops.Conv | ops.Pool):
        return 0
    image = shapes.known(op.image(inputs[0]))
    window = op.window(image, inputs[1]) if isinstance(op, ops.Conv) else op.window(image)
    padded = (n + sum(pads) for n, pads in zip(image, window.fixed_pads, strict=True))
    return math.prod(inputs[0]) // max(math.prod(image), 1) * math.prod(padded)


def _of_a_turn(turns: int, given: int) -> int:
    """Real sequences come from the inputs, and may go through many layers."""
    return _A_TURN // 10 if turns <= given else _A_TURN


def _of_a_loop(op: ops.Loop, inputs: Sequence[Known], given: int) -> int:
    starts, sequences, rest = op.parts(inputs)
    turns = sequences[0][0] if sequences else WHILE_TURNS
    costs = [_of_a_turn(turns, given)]

    def run(step: ops.Op, read: Sequence[Known]) -> list[Known]:
        fixed = step.with_sizes(lambda size: _known((size,))[0])
        results = list(map(_known, fixed.shapes_of(*read)))
        costs.append(_cost(fixed, read, results[0]))
        return results

    op.walk([*starts, *(x[1:] for x in sequences), *rest], run)
    return sum(costs) * turns
