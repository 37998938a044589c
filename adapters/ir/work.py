"""Counts what running a graph would take, so that a small file cannot ask for hours or for all the memory.

Real models do work in proportion to their weights and their inputs, so the limit grows with those.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING

from msgspec import Struct

from .. import limits
from . import ops, shapes, sizes
from .shapes import Shape, show

if TYPE_CHECKING:
    from .graph import Node, Value

_PRODUCTS_AN_OPERATION = 32  # as a matrix product runs so much faster than anything else
_A_TURN = 10_000  # what one turn of a loop or a recurrent layer costs, however small it is
_WHILE_TURNS = 100
_OPEN_SIZE = 16

Known = tuple[int, ...]


class _Spent(Struct):
    given: int
    operations: int = 0


_ON_CONSTANTS: ContextVar[_Spent | None] = ContextVar("spent", default=None)


def check(nodes: Sequence[Node]) -> None:
    """`nodes` are in order, with those that compute constants. The counts are for one row."""
    shape = cache(_known)
    readers = Counter(x for node in nodes for x in node.inputs)
    given = held = most_held = 0
    costs: dict[Node, int] = {}
    for node in nodes:
        if isinstance(node.op, ops.Input | ops.Constant):
            given += math.prod(shape(node.results[0].shape))
            continue
        costs[node] = _cost(node.op, [shape(x.shape) for x in node.inputs], shape(node.results[0].shape))
        held += sum(math.prod(shape(y.shape)) for y in node.results if _is_held(y))
        most_held = max(most_held, held)
        for x in node.inputs:
            readers[x] -= 1
            held -= math.prod(shape(x.shape)) if not readers[x] and _is_held(x) else 0
    limits.HELD.check(most_held, "the model")
    if (total := sum(costs.values())) > limits.work(given).most:
        worst = max(costs, key=costs.__getitem__)
        step = f"`{worst.op.name}` to {show(worst.results[0].shape)}"
        limits.work(given).check(total, f"the model, whose costliest step is a {step},")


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


def _known(shape: Shape) -> Known:
    """One row, with each other open size as small as the checks will make it."""
    if shapes.is_known(shape):
        return shapes.known(shape)
    factors = sizes.names(*shape).items()
    numbers = {
        name: int(max(x.low, 1 if name == sizes.BATCH.text else min(_OPEN_SIZE, x.high)))
        for name, x in factors
    }
    return tuple(max(int(sizes.resolve(size, numbers)), 1) for size in shape)


def _cost(op: ops.Op, inputs: Sequence[Known], result: Known) -> int:
    count = math.prod(result)
    if isinstance(op, ops.Loop):
        return _of_a_loop(op, inputs)
    if isinstance(op, ops.Recurrent):
        turns = inputs[0][1] if op.sequence else 1
        products = sum(map(math.prod, inputs[1:3])) * inputs[0][0]
        return turns * (_A_TURN + products // _PRODUCTS_AN_OPERATION)
    if isinstance(op, ops.Dense | ops.MatMul | ops.Conv | ops.ConvTranspose):
        return count + count * op.terms(*inputs) // _PRODUCTS_AN_OPERATION
    if isinstance(op, ops.Pool):
        return count * math.prod(ops.each_axis(op.size, len(result) - 2))
    if isinstance(op, ops.Reshape):
        return 1
    picks = isinstance(op, ops.Embedding | ops.Take | ops.Gather | ops.Slice)
    return count if picks else max([count, *map(math.prod, inputs)])


def _of_a_loop(op: ops.Loop, inputs: Sequence[Known]) -> int:
    costs = [_A_TURN]

    def run(step: ops.Op, given: Sequence[Known]) -> list[Known]:
        fixed = step.with_sizes(lambda size: _known((size,))[0])
        results = list(map(_known, fixed.shapes_of(*given)))
        costs.append(_cost(fixed, given, results[0]))
        return results

    starts, sequences, rest = op.parts(inputs)
    op.walk([*starts, *(x[1:] for x in sequences), *rest], run)
    return sum(costs) * (sequences[0][0] if sequences else _WHILE_TURNS)
