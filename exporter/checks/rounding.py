"""What float32 rounding can do to a network's answers.

Both estimates depend on the IR alone, so a wrong ONNX graph cannot widen its own allowance.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ..adapters import ir
from ..adapters.ir import evaluate, ops, tensor
from .rollout import Feeds, rollout

_UNIT_ROUNDOFF = 2.0**-24
_DRAWS = 8


def noise(
    network: ir.Network, feeds: Feeds, exact: Mapping[ir.Value, tensor.Array]
) -> dict[ir.Value, tensor.Array]:
    """The deviation of each result when every operation is disturbed as float32 would disturb it.

    This is Monte Carlo arithmetic: a sum of n terms is off by about sqrt(n) roundings of its terms and of
    its total. Steps such as comparisons keep the outcome that they have without any disturbance.
    """
    random = np.random.RandomState(0)
    outcomes: list[tuple[tensor.Array, ...]] = []

    def recording(op: ops.Op, inputs: Sequence[tensor.Array]) -> tuple[tensor.Array, ...]:
        results = evaluate.run(op, inputs)
        if op.jumps:
            outcomes.append(results)
        return results

    def jiggled(x: tensor.Array, roundings: float, floor: float = 0) -> tensor.Array:
        size = np.where(np.isfinite(x), np.abs(x) + floor, 0)
        return np.asarray(x + size * roundings * _UNIT_ROUNDOFF * random.standard_normal(x.shape))

    def disturbed(op: ops.Op, inputs: Sequence[tensor.Array]) -> tuple[tensor.Array, ...]:
        if op.jumps:
            return tuple(np.concatenate([y] * _DRAWS) for y in outcomes.pop(0))
        if op.is_exact:
            return evaluate.run(op, inputs)
        terms = op.terms(*(x.shape[1:] for x in inputs))
        roundings = math.sqrt(terms)
        if terms > 1:
            inputs = [jiggled(x, roundings) for x in inputs]
        return tuple(jiggled(y, roundings, 2 if op.is_curved else 0) for y in evaluate.run(op, inputs))

    if any(node.op.jumps for node in ir.order([*exact, *(piece.new.value for piece in network.states)])):
        rollout(network, list(exact), feeds, recording)
    repeated = {name: np.concatenate([x] * _DRAWS, 1) for name, x in feeds.items()}
    draws = rollout(network, list(exact), repeated, disturbed)
    deviations = {}
    for value, answer in exact.items():
        each = np.stack(np.split(draws[value].astype(np.float64), _DRAWS, 1))
        with np.errstate(all="ignore"):
            deviations[value] = np.sqrt(np.mean(np.square(np.where(each == answer, 0, each - answer)), 0))
    return deviations


def tied_rows(network: ir.Network, values: Sequence[ir.Value], feeds: Feeds, margin: float) -> tensor.Array:
    """The rows in which a step, such as a comparison, is within the margin of going the other way.

    One that is exactly on its edge is no tie: relu(x) > 0 and mask == 0 come out the same in any precision.
    """
    is_tied = np.zeros(next(iter(feeds.values())).shape[1], bool)
    random = np.random.RandomState(0)

    def probing(op: ops.Op, inputs: Sequence[tensor.Array]) -> tuple[tensor.Array, ...]:
        results = evaluate.run(op, inputs)
        if not op.jumps or inputs[0].dtype.kind != "f":
            return results
        x = inputs[0]
        for _ in range(_DRAWS // 2):
            push = np.where(np.isfinite(x), 1 + np.abs(x), 0) * random.choice([-1, 1], x.shape)
            for direction in (push, -push):
                far, near = (
                    evaluate.run(op, [x + reach * direction, *inputs[1:]])[0] for reach in (margin, 1e-13)
                )
                is_tied[:] |= (far != near).reshape(len(is_tied), -1).any(1)
        return results

    if any(node.op.jumps for node in ir.order(values)):
        rollout(network, values, feeds, probing)
    return is_tied
