"""Open sizes: what a graph asks of them, and putting numbers or other names in their place."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from ...errors import ShapeError
from .. import sizes
from ..graph import Node, Value, apply_all, open_sizes
from ..network import AnyGraph, Graph, rewrite
from ..rebuilding import reapplied, rebuild
from ..sizes import Condition, Dim, Size

_ANY_SIZE = 1 << 31


def of_inputs(graph: Graph) -> dict[str, sizes.Factor]:
    """The open sizes, in the order in which the inputs have them."""
    return open_sizes(port.value for port in graph.all_inputs)


def conditions(graph: Graph) -> list[Condition]:
    """What the model's file states of the open sizes, and what the layers need of them."""
    needed = (condition for node in graph.nodes() for condition in node.conditions)
    return list(dict.fromkeys([*graph.conditions, *needed]))


def specialise(graph: AnyGraph, values: Mapping[str, Size]) -> AnyGraph:
    """With these in the place of some names. Raises ShapeError for sizes that it does not hold for."""
    for name, size in of_inputs(graph).items():
        if isinstance(number := values.get(name), int) and not size.low <= number <= size.high:
            high = "any size" if size.high == float("inf") else f"{size.high:.0f}"
            raise ShapeError(f"{number} is outside the range of '{name}', which is {size.low:.0f} to {high}")
    stated = {condition: condition.resolved(values) for condition in graph.conditions}
    for condition, at_values in stated.items():
        if at_values.verdict() is False:
            raise ShapeError(f"it holds only where {condition}")

    left = tuple(condition for condition in stated.values() if condition.verdict() is None)
    return replace(rewrite(graph, {}, partial(_with_sizes, values)), conditions=left)


def resolved(ends: Sequence[Value], values: Mapping[str, Size]) -> list[Value]:
    """As `specialise`, for bare values."""
    new = rebuild(ends, {}, partial(_with_sizes, values))
    return [new[end] for end in ends]


def _with_sizes(values: Mapping[str, Size], node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
    if not values.keys() & sizes.names(*node.op.open_sizes()).keys():
        return reapplied(node, inputs)
    return apply_all(node.op.with_sizes(lambda size: sizes.resolve(size, values)), *inputs)


def equal_sizes(graph: Graph) -> dict[str, Size]:
    """For each name that must equal a number or an earlier name, that."""
    places = {name: place for place, name in enumerate(of_inputs(graph))}
    found: dict[str, Size] = {}
    for condition in conditions(graph) if len(places) > 1 else ():
        sides = sizes.resolve(condition.left, found), sizes.resolve(condition.right, found)
        if (
            condition.relation != "=="
            or sides[0] == sides[1]
            or any(isinstance(x, Dim) and not x.name for x in sides)
        ):
            continue
        kept, dropped = sorted(sides, key=lambda size: places.get(str(size), -1))
        if isinstance(dropped, Dim):
            found = {name: sizes.resolve(size, {dropped.text: kept}) for name, size in found.items()}
            found[dropped.text] = kept
    return found


def ranges(
    graph: Graph, batch_size: int | None = None
) -> tuple[dict[str, tuple[int, int | None]], list[Condition]]:
    """The least and the most of each open size, and the conditions that say more than that."""
    fixed = {sizes.BATCH.text: batch_size} if batch_size else {}
    found = {
        name: (int(size.low), None if math.isinf(size.high) else int(size.high))
        for name, size in of_inputs(graph).items()
        if name not in fixed
    }
    stated = list(dict.fromkeys(condition.resolved(fixed) for condition in conditions(graph)))
    for condition in stated:
        names = list(sizes.names(condition.left, condition.right))
        if len(names) == 1 and names[0] in found and condition.relation not in ("==", "!="):
            found[names[0]] = _narrowed(condition, names[0], *found[names[0]])
    narrowed = {name: sizes.named(name, *ends) for name, ends in found.items()}
    return found, [condition for condition in stated if condition.resolved(narrowed).verdict() is None]


def _narrowed(condition: Condition, name: str, low: int, high: int | None) -> tuple[int, int | None]:
    """Without the numbers at either end of the range for which the condition is plainly false."""
    numbers = range(low, (high or _ANY_SIZE) + 1)

    def may_hold(start: int, stop: int) -> bool:
        return condition.resolved({name: sizes.named(name, start, stop)}).verdict() is not False

    first = bisect_left(numbers, True, key=lambda n: may_hold(low, n))
    after = bisect_left(numbers, True, key=lambda n: not may_hold(n, numbers[-1]))
    return low + first, high if after == len(numbers) else low + after - 1
