"""What the IR answers, and how far a correct float32 implementation may be from that."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct

from ..adapters import ir
from ..adapters.ir import evaluate, ops, tensor
from .inputs import Feeds

TOLERANCE = 2e-5
_UNIT_ROUNDOFF = 2.0**-24
_DRAWS = 8
_DEVIATIONS = 6
# An allowance beyond this share of an output's size would let a wrong graph through.
_MOST_ALLOWED = 0.01
_EXACT = (
    ops.Concat,
    ops.Slice,
    ops.Reshape,
    ops.Transpose,
    ops.ToFloat,
    ops.OneHot,
    ops.Clip,
    ops.ArgMax,
    ops.Positive,
)


def rollout(
    network: ir.Network, wanted: Sequence[ir.Value], feeds: Feeds, step: evaluate.Step = evaluate.run
) -> dict[ir.Value, tensor.Array]:
    """The wanted values at each time step, from a zero state that is fed back."""
    steps, rows = next(iter(feeds.values())).shape[:2]
    state = [np.zeros((rows, *(n or 0 for n in piece.old.value.shape))) for piece in network.states]
    history = []
    for t in range(steps):
        given = {port.value: feeds[port.name][t] for port in network.inputs}
        given |= {piece.old.value: old for piece, old in zip(network.states, state, strict=True)}
        results = evaluate.forward([*wanted, *(piece.new.value for piece in network.states)], given, step)
        history.append(results)
        state = results[len(wanted) :]
    return {value: np.stack([results[i] for results in history]) for i, value in enumerate(wanted)}


class Difference(Struct, frozen=True):
    """How two arrays differ. `excess` is above 1 if any element is beyond what is allowed."""

    error: float
    excess: float
    place: tuple[int, ...]
    got: float
    wanted: float


class Expectation:
    """The IR's float64 answers to some inputs. `scale` is the most that the plain bound has been widened."""

    def __init__(self, network: ir.Network, values: Sequence[ir.Value], feeds: Feeds) -> None:
        self._network, self._feeds = network, feeds
        self._values = list(dict.fromkeys([*values, *map(self._scores, values)]))
        self.answers = rollout(network, self._values, feeds)
        self._noise: dict[ir.Value, tensor.Array] | None = None
        self.scale = 1.0

    def compare(self, value: ir.Value, got: tensor.Array) -> Difference:
        """Judge results for the first rows. Rounding is only estimated if the plain bound fails."""
        difference = self._difference(value, got, self._plain(value))
        if difference.excess <= 1:
            return difference
        widened = self._difference(value, got, self._widened(value))
        if widened.excess <= 1:
            self.scale = max(self.scale, float((self._widened(value) / self._plain(value)).max()))
        return widened

    def is_unstable(self, value: ir.Value) -> bool:
        """Whether float32 rounding alone moves the value by more than any graph is allowed."""
        return bool(self._rounding(value).max() > self._ceiling(value))

    def clear_rows(self) -> tensor.Array:
        """Which rows have no discrete answer that rounding could change."""
        clear = np.ones(next(iter(self._feeds.values())).shape[1], bool)
        for value in self._values:
            if value.dtype == "int64" and isinstance(value.op, ops.ArgMax | ops.Positive):
                scores, margin = self.answers[value.node.inputs[0]], 4 * self.scale * self._plain(value)
                sections = value.op.sections if isinstance(value.op, ops.ArgMax) else ()
                for part in (
                    np.split(scores, np.cumsum(sections)[:-1], -1)
                    if sections
                    else [np.stack([scores, 0 * scores], -1)]
                ):
                    gaps = np.diff(np.sort(part, -1), axis=-1)
                    clear &= (gaps.swapaxes(0, 1).reshape(len(clear), -1) > margin.max()).all(1)
        return clear

    def _scores(self, value: ir.Value) -> ir.Value:
        return value.node.inputs[0] if value.dtype == "int64" and value.node.inputs else value

    def _plain(self, value: ir.Value) -> tensor.Array:
        return np.asarray(TOLERANCE * (1 + np.abs(self.answers[self._scores(value)])))

    def _widened(self, value: ir.Value) -> tensor.Array:
        rounding = np.minimum(self._rounding(value), self._ceiling(value))
        return np.asarray(np.maximum(self._plain(value), rounding))

    def _rounding(self, value: ir.Value) -> tensor.Array:
        if self._noise is None:
            self._noise = _rounding_noise(self._network, self._feeds, self.answers)
        return _DEVIATIONS * self._noise[self._scores(value)]

    def _ceiling(self, value: ir.Value) -> float:
        return _MOST_ALLOWED * (1 + float(np.abs(self.answers[self._scores(value)]).max()))

    def _difference(self, value: ir.Value, got: tensor.Array, allowed: tensor.Array) -> Difference:
        rows = slice(None), slice(got.shape[1])
        wanted, allowed = self.answers[value][rows], allowed[rows]
        if got.shape != wanted.shape:
            return Difference(math.inf, math.inf, (), math.nan, math.nan)
        if isinstance(value.op, ops.ArgMax | ops.Positive):
            error = np.zeros(got.shape)
            excess = np.where(got == wanted, 0, self._tie_gaps(value, got, wanted, allowed))
            if len(value.node.inputs) > 1:
                excess = np.where(self._is_legal(value, got) | (got == wanted), excess, np.inf)
        else:
            error = np.nan_to_num(np.abs(got - wanted), nan=np.inf, posinf=np.inf)
            excess = np.nan_to_num(error / allowed, nan=np.inf)
        place = tuple(int(i) for i in np.unravel_index(excess.argmax(), excess.shape))
        return Difference(
            float(error.max()), float(excess[place]), place, float(got[place]), float(wanted[place])
        )

    def _tie_gaps(
        self, value: ir.Value, got: tensor.Array, wanted: tensor.Array, allowed: tensor.Array
    ) -> tensor.Array:
        """How far apart the scores of two choices are, in units of what both may be off by."""
        scores = self.answers[value.node.inputs[0]][:, : got.shape[1]]
        if not isinstance(value.op, ops.ArgMax):
            return np.where((got == 0) | (got == 1), np.abs(scores) / allowed, np.inf)
        gap = np.abs(_picked(scores, value.op, wanted) - _picked(scores, value.op, got))
        slack = _picked(allowed, value.op, wanted) + _picked(allowed, value.op, got)
        return np.asarray(np.nan_to_num(gap / slack, nan=np.inf))

    def _is_legal(self, value: ir.Value, got: tensor.Array) -> tensor.Array:
        mask = value.node.inputs[1]
        legal = rollout(self._network, [mask], self._feeds)[mask][:, : got.shape[1]]
        return _picked(legal, value.op, got) > 0 if isinstance(value.op, ops.ArgMax) else legal


def _picked(scores: tensor.Array, op: ops.ArgMax, choices: tensor.Array) -> tensor.Array:
    """The score of each choice; NaN for one that is no index of its section."""
    indices = choices.reshape(*scores.shape[:2], -1)
    is_valid = (indices >= 0) & (indices < op.sections) & (indices == np.floor(indices))
    columns = np.where(is_valid, indices, 0).astype(np.int64) + np.cumsum([0, *op.sections[:-1]])
    return np.where(is_valid, np.take_along_axis(scores, columns, -1), np.nan).reshape(choices.shape)


def _rounding_noise(
    network: ir.Network, feeds: Feeds, exact: Mapping[ir.Value, tensor.Array]
) -> dict[ir.Value, tensor.Array]:
    """The deviation of each result when every operation is disturbed as float32 would disturb it.

    This is Monte Carlo arithmetic: a sum of n terms is off by about sqrt(n) roundings of its terms and of
    its total. It depends on the IR alone, so a wrong ONNX graph cannot widen its own allowance.
    """
    random = np.random.RandomState(0)

    def jiggled(x: tensor.Array, roundings: float, floor: float = 0) -> tensor.Array:
        return np.asarray(
            x + (np.abs(x) + floor) * roundings * _UNIT_ROUNDOFF * random.standard_normal(x.shape)
        )

    def step(op: ops.Op, inputs: Sequence[tensor.Array]) -> tuple[tensor.Array, ...]:
        if isinstance(op, _EXACT):
            return evaluate.run(op, inputs)
        roundings = math.sqrt(terms := _terms(op))
        is_curved = isinstance(op, ops.Recurrent) or (
            isinstance(op, ops.Activation) and op.kind not in ("relu", "identity")
        )
        results = evaluate.run(op, [jiggled(x, roundings) for x in inputs] if terms > 1 else inputs)
        return tuple(jiggled(y, roundings, floor=2 * is_curved) for y in results)

    draws = rollout(
        network, list(exact), {name: np.concatenate([x] * _DRAWS, 1) for name, x in feeds.items()}, step
    )
    spread = {value: np.stack(np.split(draws[value], _DRAWS, 1)) - answer for value, answer in exact.items()}
    return {value: np.sqrt(np.mean(np.square(deviations), 0)) for value, deviations in spread.items()}


def _terms(op: ops.Op) -> int:
    """How many numbers an operation adds up for each result."""
    match op:
        case ops.Dense(weight, _, transposed):
            return weight.shape[int(transposed)]
        case ops.Conv(weight):
            return weight.size // weight.shape[0]
        case ops.LayerNorm(scale):
            return scale.size
        case ops.Recurrent(cell):
            return cell.input_weight.shape[1] + cell.units
    return 1
