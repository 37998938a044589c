"""Runs a graph of primitives in NumPy."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from . import forward, sizes
from .graph import Node, Value, is_step, order
from .tensor import Array

# Computes a node from its inputs, at these numbers for the open sizes.
Step: TypeAlias = Callable[[Node, Sequence[Array], Mapping[str, int]], tuple[Array, ...]]


def run(node: Node, inputs: Sequence[Array], numbers: Mapping[str, int]) -> tuple[Array, ...]:
    return forward.run(node.op.with_sizes(lambda size: sizes.resolve(size, numbers)), inputs)


def sizes_in(feeds: Mapping[Value, Array]) -> dict[str, int]:
    """The number that each open size has in these inputs. The first input that has a size decides."""
    found: dict[str, int] = {}
    for value, array in feeds.items():
        for size, number in zip(value.shape, array.shape, strict=True):
            if isinstance(size, sizes.Dim):
                found.setdefault(size.text, number)
    return found


def operands(node: Node, results: Mapping[Value, Array]) -> list[Array]:
    """A node's inputs. Constants are read only now, so that a large model is never in memory at once."""
    matrices = node.op.matrices()
    return [
        x.constant.read() if x.constant and place in matrices else _numbers(x, results)
        for place, x in enumerate(node.inputs)
    ]


def _numbers(value: Value, results: Mapping[Value, Array]) -> Array:
    return forward.widened(value.constant.read(), value.dtype) if value.constant else results[value]


def compute(wanted: Sequence[Value], feeds: Mapping[Value, Array], step: Step = run) -> list[Array]:
    """Compute values from the graph's inputs. A result is let go once its last reader has run."""
    results = {value: forward.widened(array, value.dtype) for value, array in feeds.items()}
    numbers = sizes_in(feeds)
    nodes = list(filter(is_step, order(wanted)))
    readers = Counter([*wanted, *(x for node in nodes for x in node.inputs)])
    for node in nodes:
        results |= zip(node.results, step(node, operands(node, results), numbers), strict=True)
        for value in node.inputs:
            readers[value] -= 1
            if not readers[value]:
                results.pop(value, None)
    return [_numbers(value, results) for value in wanted]
