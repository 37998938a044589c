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
_MOST_DRAWN = 65_537  # for one value, after which they repeat. A prime, so that no two rows get the same.
_TO_FIND_TIES = 4  # so many times the usual error, so that a few draws meet every tie

Results = tuple[tensor.Array, ...]


def noise(
    network: ir.Graph, feeds: Feeds, exact: Mapping[ir.Value, tensor.Array], is_extreme: bool = False
) -> dict[ir.Value, tensor.Array]:
    """The deviation of each result when every operation is disturbed as float32 would disturb it.

    This is Monte Carlo arithmetic: a sum of n terms is off by about sqrt(n) roundings of its terms and of
    its total. Steps such as comparisons keep the outcome that they have without any disturbance. On extreme
    inputs, which are full of ties, they go as they fall.
    """
    outcomes: list[Results] = []

    def is_replayed(node: ir.Node) -> bool:  # a quantiser's many small steps are noise like any other
        return _jumps(node) and not is_extreme and not isinstance(node.op, ops.Quantize)

    def recording(node: ir.Node, inputs: Sequence[tensor.Array], numbers: Mapping[str, int]) -> Results:
        results = evaluate.run(node, inputs, numbers)
        if is_replayed(node):
            outcomes.append(results)
        return results

    if any(map(is_replayed, ir.order([*exact, *(piece.new.value for piece in network.states)]))):
        rollout(network, list(exact), feeds, recording)
    replayed, float32 = itertools.cycle(outcomes), _Float32(is_extreme)

    def disturbed(node: ir.Node, inputs: Sequence[tensor.Array], numbers: Mapping[str, int]) -> Results:
        return next(replayed) if is_replayed(node) else float32.run(node, inputs, numbers)

    squares = {value: np.zeros(answer.shape) for value, answer in exact.items()}
    draws = _DRAWS * (2 if is_extreme else 1)
    for _ in range(draws):
        for value, y in rollout(network, list(exact), feeds, disturbed).items():
            is_same = (y == exact[value]) | ((y != y) & (exact[value] != exact[value]))
            with np.errstate(all="ignore"):
                squares[value] += np.square(np.where(is_same, 0, y.astype(np.float64) - exact[value]))
    return {value: np.sqrt(total / draws) for value, total in squares.items()}


class _Float32:
    """Computes a node with errors of the size that float32 makes."""

    def __init__(self, is_extreme: bool) -> None:
        self._random, self._is_extreme = np.random.RandomState(0), is_extreme
        self._unit = _UNIT_ROUNDOFF * (_TO_FIND_TIES if is_extreme else 1)

    def run(self, node: ir.Node, inputs: Sequence[tensor.Array], numbers: Mapping[str, int]) -> Results:
        op, dtypes = node.op, {y.dtype for y in node.results}
        if (
            self._is_extreme
            and isinstance(op, ops.Ranking | ops.BestChoice | ops.Cast)
            and node.inputs[0].is_float
        ):
            # Where NaN ranks is left open, and so is the order of equal entries in torch's topk.
            x = np.where(np.isnan(inputs[0]), self._random.standard_normal(inputs[0].shape) * 1e9, inputs[0])
            inputs = [
                self._jiggled(x.clip(-1e300, 1e300), 1, 1) if isinstance(op, ops.TopK) else x,
                *inputs[1:],
            ]
        is_rounded = "float32" in dtypes or ("float64" in dtypes and op.needs_float32)
        if op.is_exact or op.jumps or not is_rounded:
            return evaluate.run(node, inputs, numbers)
        terms = op.terms(*(x.shape for x in inputs))
        roundings = math.sqrt(terms)
        if terms > 1 or "float64" in dtypes:
            pairs = zip(node.inputs, inputs, strict=True)
            inputs = [self._jiggled(x, roundings) if y.is_float and not y.constant else x for y, x in pairs]
        floor: float | tensor.Array = 2 if op.is_curved else 0
        if isinstance(op, ops.Resize | ops.GridSample) and terms > 1:
            # A rounded place lets in some of the entries beside it.
            floor = np.abs(inputs[0]).mean(tuple(range(2, inputs[0].ndim)), keepdims=True)
        results = evaluate.run(node, inputs, numbers)
        return tuple(self._jiggled(y, roundings, floor) if y.dtype.kind == "f" else y for y in results)

    def _jiggled(self, x: tensor.Array, roundings: float, floor: float | tensor.Array = 0) -> tensor.Array:
        draws = self._random.standard_normal(min(x.size, _MOST_DRAWN)) * (roundings * self._unit)
        with np.errstate(invalid="ignore"):
            error = np.resize(draws, x.shape) * (np.abs(x) + floor)
            y = np.where(np.isfinite(error) & (error != 0), x + error, x)
        if not self._is_extreme:
            return y
        with np.errstate(all="ignore"):  # what float32 cannot hold overflows or vanishes
            narrow = y.astype(np.float32)
        return np.where(np.isinf(narrow) | (narrow == 0), narrow, y)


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
