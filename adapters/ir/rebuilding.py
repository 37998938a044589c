"""The walk that all passes share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

from .graph import Node, Value, apply_all, is_constant, order

# What a node's results become, given what its inputs have become.
Rule: TypeAlias = Callable[[Node, Sequence[Value]], Sequence[Value]]


def reapplied(node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
    return node.results if tuple(inputs) == node.inputs else apply_all(node.op, *inputs)


def rebuild(
    ends: Iterable[Value], swaps: Mapping[Value, Value], rule: Rule = reapplied
) -> dict[Value, Value]:
    """What each value up to the ends becomes, once some are swapped for others. Constants stay."""
    new = dict(swaps)

    def is_leaf(node: Node) -> bool:
        return is_constant(node) or all(value in swaps for value in node.results)

    for node in order(ends, is_leaf):
        results = node.results if is_leaf(node) else rule(node, [new[value] for value in node.inputs])
        for old, result in zip(node.results, results, strict=True):
            new.setdefault(old, result)
    return new
