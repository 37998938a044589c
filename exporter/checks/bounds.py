"""What the IR answers, and how far a correct float32 implementation may be from that."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from msgspec import Struct

from ..adapters import errors, ir
from ..adapters.ir import evaluate, ops, tensor
from ..adapters.ir.passes import rows as row_analysis
from . import rounding
from .domains import LARGEST, by_row
from .rollout import Feeds, rollout

TOLERANCE = 2e-5
_DEVIATIONS = 6
# An allowance beyond this share of an output's size would let a wrong graph through.
_MOST_ALLOWED = 0.01
_MANY = 1 << 20
_AT_ONCE = 1 << 15  # numbers, which fit the processor's cache


class Difference(Struct, frozen=True):
    """How two arrays differ. `excess` is above 1 if any element is beyond what is allowed."""

    error: float
    excess: float
    place: tuple[int, ...]
    got: float
    wanted: float


class Expectation:
    """The IR's float64 answers to some inputs. `scale` is the most that the plain bound has been widened.

    On inputs that are `is_extreme`, a row in which float32 alone decides an answer is passed over.
    """

    def __init__(
        self,
        network: ir.Graph,
        values: Sequence[ir.Value],
        feeds: Feeds,
        step: evaluate.Step = evaluate.run,
        is_extreme: bool = False,
    ) -> None:
        self._network, self.feeds, self._is_extreme = network, feeds, is_extreme
        self._values = list(dict.fromkeys([*values, *map(self._scores, values)]))
        self.answers = rollout(network, self._values, feeds, step)
        self._noise: dict[ir.Value, tensor.Array] | None = None
        self.scale = 1.0

    def compare(self, value: ir.Value, got: tensor.Array) -> Difference:
        """Judge results for the first rows. Rounding is only estimated if the plain bound fails."""
        wanted = self._first_rows(self.answers[value], got)
        is_large = got.size > _MANY and got.shape == wanted.shape and value.is_float
        if is_large and (error := _error_if_within(got.reshape(-1), wanted.reshape(-1))) is not None:
            return Difference(error, 1, (), math.nan, math.nan)
        difference = self._difference(value, got, self._plain(value))
        if difference.excess > 1 and self._is_extreme and got.shape == wanted.shape:
            return self._beyond_rounding(value, got, wanted)
        if difference.excess <= 1 or not (value.is_float or is_choice(value)):
            return difference
        widened = self._difference(value, got, self._widened(value))
        if widened.excess <= 1:
            self.scale = max(self.scale, float((self._widened(value) / self._plain(value)).max()))
        return widened

    def _beyond_rounding(self, value: ir.Value, got: tensor.Array, wanted: tensor.Array) -> Difference:
        if self._noise is None:
            try:
                self._noise = rounding.noise(self._network, self.feeds, self.answers, is_extreme=True)
            except (IndexError, errors.EndlessError):  # rounding decides even whether it runs
                self._noise = {x: np.full(y.shape, np.inf) for x, y in self.answers.items()}
        noise = _DEVIATIONS * self._first_rows(self._noise[value], got)
        is_open = ~(noise <= (self._ceiling(value) if value.is_float else 0))
        if self.is_rowwise:
            is_open = by_row(is_open).any(1).reshape(1, -1, *[1] * (got.ndim - 2))
        else:
            is_open = np.asarray(is_open.any())
        allowed = np.maximum(self._plain(value), np.nan_to_num(self._rounding(value)))
        return self._difference(value, np.where(is_open, wanted, got), allowed)

    def is_unstable(self, value: ir.Value) -> bool:
        """Whether float32 rounding alone moves the value by more than any graph is allowed."""
        return bool(self._rounding(value).max() > self._ceiling(value))

    def clear_rows(self) -> tensor.Array:
        """Which rows have no discrete answer that rounding could change."""
        clear = ~self._tied_rows
        for value in filter(is_choice, self._values if self.is_rowwise else ()):
            scores, margin = self.answers[value.node.inputs[0]], 4 * self.scale * self._plain(value)
            if isinstance(value.op, ops.BestChoice):
                contests = np.split(scores, np.cumsum(value.op.sections)[:-1], -1)
            else:
                contests = [np.stack([scores, np.zeros_like(scores)], -1)]
            for contest in contests:
                gaps = np.diff(np.sort(contest.clip(-LARGEST), -1), axis=-1)
                clear = clear & (gaps.swapaxes(0, 1).reshape(len(clear), -1) > margin.max()).all(1)
        return clear

    @cached_property
    def is_rowwise(self) -> bool:
        return row_analysis.is_rowwise(self._network)

    def _first_rows(self, x: tensor.Array, got: tensor.Array) -> tensor.Array:
        return (
            x[:, : got.shape[1]]
            if x.shape != got.shape and min(x.ndim, got.ndim) > 1 and self.is_rowwise
            else x
        )

    def _scores(self, value: ir.Value) -> ir.Value:
        return value.node.inputs[0] if is_choice(value) else value

    def _plain(self, value: ir.Value) -> tensor.Array:
        size = np.abs(self.answers[self._scores(value)].astype(np.float64, copy=False))
        return np.asarray(TOLERANCE * (1 + np.where(np.isinf(size), 0, size)))

    def _widened(self, value: ir.Value) -> tensor.Array:
        allowance = np.minimum(self._rounding(value), self._ceiling(value))
        return np.asarray(np.maximum(self._plain(value), allowance))

    def _rounding(self, value: ir.Value) -> tensor.Array:
        if self._noise is None:
            self._noise = rounding.noise(self._network, self.feeds, self.answers)
        return _DEVIATIONS * self._noise[self._scores(value)]

    def _ceiling(self, value: ir.Value) -> float:
        size = np.abs(self.answers[self._scores(value)].astype(np.float64, copy=False))
        return _MOST_ALLOWED * (1 + float(size.max(initial=0, where=size < LARGEST)))

    def _difference(self, value: ir.Value, got: tensor.Array, allowed: tensor.Array) -> Difference:
        wanted, allowed = self._first_rows(self.answers[value], got), self._first_rows(allowed, got)
        if got.shape != wanted.shape:
            return Difference(math.inf, math.inf, (), math.nan, math.nan)
        if not got.size:  # as a crop is, at the least size
            return Difference(0.0, 0.0, (), 0.0, 0.0)
        if is_choice(value):
            error = np.zeros(got.shape)
            excess = np.where(got == wanted, 0, self._tie_gaps(value, got, wanted, allowed))
            if len(value.node.inputs) > 1:
                excess = np.where(self._is_legal(value, got) | (got == wanted), excess, np.inf)
        elif not value.is_float:  # integers and truth values are right or wrong
            error, excess = np.zeros(got.shape), np.where(got == wanted, 0, np.inf)
        else:
            with np.errstate(invalid="ignore"):
                is_same = (got == wanted) | (np.isnan(got) & np.isnan(wanted) & self._is_extreme)
                gap = np.where(is_same, 0, np.abs(got.astype(np.float64) - wanted))
            error = np.nan_to_num(gap, nan=np.inf, posinf=np.inf)
            excess = np.where(is_same, 0, np.nan_to_num(error / allowed, nan=np.inf))
        if excess.max() > 1 and self.is_rowwise and not self._is_extreme:
            error, excess = self._without_ties(error, excess)
        if value.is_float:  # a masked score is huge, and so is its last bit
            error = np.where((wanted < -LARGEST) & (excess <= 1), 0, error)
        place = tuple(int(i) for i in np.unravel_index(excess.argmax(), excess.shape))
        return Difference(
            float(error.max()), float(excess[place]), place, float(got[place]), float(wanted[place])
        )

    def _without_ties(self, error: tensor.Array, excess: tensor.Array) -> tuple[tensor.Array, tensor.Array]:
        """Pass over rows in which a comparison inside the network was too close to call, if they are few."""
        is_failing = np.asarray(by_row(excess > 1).any(1))
        is_excused = is_failing & self._tied_rows[: len(is_failing)]
        if is_excused.sum() > max(len(self._tied_rows) // 4, 1):
            return error, excess
        is_excused = is_excused.reshape(1, -1, *[1] * (excess.ndim - 2))
        return np.where(is_excused, 0, error), np.where(is_excused, 0, excess)

    @cached_property
    def _tied_rows(self) -> tensor.Array:
        inside = [self._scores(value) for value in self._values]
        return rounding.tied_rows(self._network, inside, self.feeds, TOLERANCE)

    def _tie_gaps(
        self, value: ir.Value, got: tensor.Array, wanted: tensor.Array, allowed: tensor.Array
    ) -> tensor.Array:
        """How far apart the scores of two choices are, in units of what both may be off by."""
        scores = self.answers[value.node.inputs[0]][:, : got.shape[1]]
        if not isinstance(value.op, ops.BestChoice):
            return np.where((got == 0) | (got == 1), np.abs(scores) / allowed, np.inf)
        gap = np.abs(_picked(scores, value.op, wanted) - _picked(scores, value.op, got))
        slack = _picked(allowed, value.op, wanted) + _picked(allowed, value.op, got)
        return np.asarray(np.nan_to_num(gap / slack, nan=np.inf))

    def _is_legal(self, value: ir.Value, got: tensor.Array) -> tensor.Array:
        mask = value.node.inputs[1]
        legal = rollout(self._network, [mask], self.feeds)[mask][:, : got.shape[1]]
        return _picked(legal, value.op, got) > 0 if isinstance(value.op, ops.BestChoice) else legal


def _picked(scores: tensor.Array, op: ops.BestChoice, choices: tensor.Array) -> tensor.Array:
    """The score of each choice; NaN for one that is no index of its section."""
    indices = choices.reshape(*scores.shape[:2], -1)
    is_valid = (indices >= 0) & (indices < op.sections) & (indices == np.floor(indices))
    columns = np.where(is_valid, indices, 0).astype(np.int64) + np.cumsum([0, *op.sections[:-1]])
    return np.where(is_valid, np.take_along_axis(scores, columns, -1), np.nan).reshape(choices.shape)


def is_choice(value: ir.Value) -> bool:
    """Whether it is a discrete action, which may differ only where its scores tie."""
    return isinstance(value.op, ops.BestChoice | ops.Positive) and value.constant is None


def _error_if_within(got: tensor.Array, wanted: tensor.Array) -> float | None:
    """The largest error, if all is within the plain bound. It goes in parts, to take little memory."""
    largest = 0.0
    for start in range(0, len(got), _AT_ONCE):
        part = wanted[start : start + _AT_ONCE]
        with np.errstate(invalid="ignore"):
            error = np.abs(got[start : start + _AT_ONCE] - part)
        if not (error <= TOLERANCE * (1 + np.abs(part))).all() or (part < -LARGEST).any():
            return None
        largest = max(largest, float(error.max()))
    return largest
