"""What float32 rounding can do to a network's answers.

Both estimates depend on the IR alone, so a wrong ONNX graph cannot widen its own allowance.
"""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from ..adapters import ir
from ..adapters.ir import evaluate, ops, sizes, tensor
from ..adapters.ir.passes import rows
from .rollout import Feeds, rollout, rows_in

_UNIT_ROUNDOFF = 2.0**-24
_DRAWS = 8

Results = tuple[tensor.Array, ...]


def noise(
    network: ir.Graph, feeds: Feeds, exact: Mapping[ir.Value, tensor.Array]
) -> dict[ir.Value, tensor.Array]:
    """The deviation of each result when every operation is disturbed as float32 would disturb it.

    This is Monte Carlo arithmetic: a sum of n terms is off by about sqrt(n) roundings of its terms and of
    its total. Steps such as comparisons keep the outcome that they have without any disturbance.
    """
    random = np.random.RandomState(0)
    outcomes: list[tuple[tensor.Array, ...]] = []

    def recording(node: ir.Node, inputs: Sequence[tensor.Array], numbers: Mapping[str, int]) -> Results:
        results = evaluate.run(node, inputs, numbers)
        if _jumps(node):
            outcomes.append(results)
        return results

    def jiggled(x: tensor.Array, roundings: float, floor: float | tensor.Array = 0) -> tensor.Array:
        size = np.where(np.isfinite(x), np.abs(x) + floor, 0)
        return np.asarray(x + size * roundings * _UNIT_ROUNDOFF * random.standard_normal(x.shape))

    def disturbed(node: ir.Node, inputs: Sequence[tensor.Array], numbers: Mapping[str, int]) -> Results:
        op, dtype = node.op, node.results[0].dtype
        if _jumps(node):
            return next(replayed)
        if op.is_exact or not (dtype == "float32" or (dtype == "float64" and op.needs_float32)):
            return evaluate.run(node, inputs, numbers)
        terms = op.terms(*(x.shape for x in inputs))
        roundings = math.sqrt(terms)
        if terms > 1 or dtype == "float64":
            pairs = zip(node.inputs, inputs, strict=True)
            inputs = [
                jiggled(x, roundings) if value.is_float and not value.constant else x for value, x in pairs
            ]
        floor: float | tensor.Array = 2 if op.is_curved else 0
        if isinstance(op, ops.Resize) and terms > 1:  # a rounded place lets in some of the entries beside it
            floor = np.abs(inputs[0]).mean(tuple(range(2, inputs[0].ndim)), keepdims=True)
        return tuple(jiggled(y, roundings, floor) for y in evaluate.run(node, inputs, numbers))

    if any(map(_jumps, ir.order([*exact, *(piece.new.value for piece in network.states)]))):
        rollout(network, list(exact), feeds, recording)
    replayed = itertools.cycle(outcomes)
    squares = {value: np.zeros(answer.shape) for value, answer in exact.items()}
    for _ in range(_DRAWS):
        for value, y in rollout(network, list(exact), feeds, disturbed).items():
            with np.errstate(all="ignore"):
                squares[value] += np.square(
                    np.where(y == exact[value], 0, y.astype(np.float64) - exact[value])
                )
    return {value: np.sqrt(total / _DRAWS) for value, total in squares.items()}


def _jumps(node: ir.Node) -> bool:
    return node.op.jumps and node.inputs[0].is_float


def tied_rows(network: ir.Graph, values: Sequence[ir.Value], feeds: Feeds, margin: float) -> tensor.Array:
    """The rows in which a step, such as a comparison, is within the margin of going the other way.

    One that is exactly on its edge is no tie: relu(x) > 0 and mask == 0 come out the same in any precision.
    """
    is_tied = np.zeros(rows_in(network, feeds), bool)
    random = np.random.RandomState(0)
    places = rows.places_in([*values, *(piece.new.value for piece in network.states)]) or {}

    def probing(node: ir.Node, inputs: Sequence[tensor.Array], numbers: Mapping[str, int]) -> Results:
        results = evaluate.run(node, inputs, numbers)
        if not _jumps(node) or (place := places.get(node.results[0])) is None:
            return results
        index = next(index for index, value in enumerate(node.inputs) if not value.constant)
        x, inner = inputs[index], int(sizes.resolve(place.inner or 1, numbers))
        for _ in range(_DRAWS // 2):
            push = np.where(np.isfinite(x), 1 + np.abs(x), 0) * random.choice([-1, 1], x.shape)
            for direction in (push, -push):
                far, near = (
                    evaluate.run(
                        node, [*inputs[:index], x + reach * direction, *inputs[index + 1 :]], numbers
                    )[0]
                    for reach in (margin, 1e-13)
                )
                run = inner * math.prod(far.shape[place.axis + 1 :])
                is_tied[:] |= (far != near).reshape(-1, len(is_tied), run).any((0, 2))
        return results

    if any(map(_jumps, ir.order(values))):
        rollout(network, values, feeds, probing)
    return is_tied
