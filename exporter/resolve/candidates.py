"""The assignments of activations that a search tries on one structure, in rounds of growing size."""

import itertools
from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property

import numpy as np

from ..adapters import decisions
from ..adapters.ir import activations, forward, ops, tensor
from .choices import CandidateNetwork, slots
from .samples import Trial
from .scoring import Effort, Scorer

EVERY_COMBINATION_UP_TO = 4
_KEPT_NEAR_MISSES = 16
_MOST_RESCORED = 4096


class Structure:
    """One answer to the decisions that are not activations, with the open activations on it."""

    def __init__(
        self, fixed: Mapping[str, Hashable], candidate: CandidateNetwork, trial: Trial, effort: Effort
    ) -> None:
        self.candidate, self.trial, self._fixed, self._effort = candidate, trial, fixed, effort
        self.hidden, self.final = (
            [key for key in keys if candidate.answers[key].is_open]
            for keys in slots([port.value for port in trial.network.all_outputs])
        )
        self.keys = [*self.hidden, *self.final]
        likely = [candidate.answers[key].claim.value for key in self.keys]
        self.options = list(
            dict.fromkeys(
                [
                    *activations.HIDDEN,
                    *(x for x in likely if isinstance(x, ops.Activation)),
                    *activations.FINAL,
                ]
            )
        )
        self.likely = np.array(
            [self.options.index(x) for x in likely if isinstance(x, ops.Activation)], np.int8
        )
        self._choices = sorted({*range(len(activations.HIDDEN)), *self.likely[: len(self.hidden)].tolist()})
        self.table: tensor.Array = self.likely[None]
        self.errors = np.array([np.inf])

    @cached_property
    def scorer(self) -> Scorer:
        return self.scorer_for(self.trial)

    def scorer_for(self, trial: Trial) -> Scorer:
        return Scorer(trial, self.keys, self.options, self._effort)

    @property
    def is_exhaustive(self) -> bool:
        return len(self.hidden) <= EVERY_COMBINATION_UP_TO

    def values(self, row: tensor.Array) -> dict[str, Hashable]:
        """Every open decision's answer in one candidate."""
        answers = {
            key: answer.claim.value
            for key, answer in self.candidate.answers.items()
            if answer.is_open and not isinstance(answer.claim.value, ops.Activation)
        }
        return {
            **answers,
            **self._fixed,
            **{key: self.options[option] for key, option in zip(self.keys, row, strict=True)},
        }

    def claims(self, row: tensor.Array) -> dict[str, decisions.Claim[Hashable]]:
        return {
            key: decisions.Claim(value, decisions.Basis.SAMPLES) for key, value in self.values(row).items()
        }

    def try_round(self, number: int) -> None:
        """Score a round on one row, then its survivors and near misses on many."""
        tables = [self.table]
        for hidden in self._patterns(number):
            table = self._with_finals(hidden)
            screened = self.scorer.errors(table, rows=1)
            fitting = np.flatnonzero(screened <= 1)
            if len(fitting) > _MOST_RESCORED:
                fitting = fitting[self.scorer.errors(table[fitting], rows=4) <= 1]
            near = np.argsort(screened, kind="stable")[:_KEPT_NEAR_MISSES]
            tables += [
                table[near],
                table[
                    fitting[np.linspace(0, len(fitting) - 1, min(len(fitting), _MOST_RESCORED)).astype(int)]
                ],
            ]
            if self._effort.is_exhausted:
                break
        self.table = np.unique(np.concatenate(tables), axis=0) if self.keys else self.table
        self.errors = self.scorer.errors(self.table, rows=64)

    def _patterns(self, number: int) -> Iterator[tensor.Array]:
        """The assignments of hidden activations that a round tries, in blocks.

        In round 0 all the layers of a branch (the trunk, the policy's, the critic's) share one activation.
        With few layers, round 1 tries every combination. With more, round n lets n layers differ from the
        shared one, as in elu, tanh, elu, elu, elu for n = 1.
        """
        count, choices = len(self.hidden), np.array(self._choices, np.int8)
        if number == 0:
            reached = [set(slots([port.value])[0]) for port in self.trial.network.outputs[:2]]
            branches = [tuple(key in keys for keys in reached) for key in self.hidden]
            distinct = list(dict.fromkeys(branches))
            shared = _product(choices, len(distinct))[:, [distinct.index(branch) for branch in branches]]
            yield np.concatenate([shared, self.likely[None, :count]])
        elif self.is_exhaustive:
            if number == 1 and count > 1:
                yield _product(choices, count)
        else:
            exceptions = _product(choices, number)
            for shared_option in self._by_promise():
                for first in range(count):
                    blocks = []
                    for others in itertools.combinations(range(first + 1, count), number - 1):
                        blocks.append(np.full((len(exceptions), count), shared_option, np.int8))
                        blocks[-1][:, [first, *others]] = exceptions
                    if blocks:
                        yield np.concatenate(blocks)

    def _by_promise(self) -> list[int]:
        """The shared activations, beginning with those of the best candidates so far."""
        best = self.table[np.argsort(self.errors, kind="stable"), : len(self.hidden)]
        return list(dict.fromkeys([*(int(np.bincount(row).argmax()) for row in best), *self._choices]))

    def _with_finals(self, hidden: tensor.Array) -> tensor.Array:
        for column in self._finals:
            hidden = np.column_stack([np.repeat(hidden, len(column), 0), np.tile(column, len(hidden))])
        return hidden

    @cached_property
    def _finals(self) -> list[tensor.Array]:
        """For each final slot, the activations whose range holds what was recorded."""
        recorded = {
            port.value.op.decision: self.trial.outputs[port.name]
            for port in self.trial.network.outputs
            if isinstance(port.value.op, ops.Activation)
        }
        grid = np.concatenate([[-1e30, 1e30], np.linspace(-4, 4, 33)])[None]
        columns = []
        for key, likely in zip(self.final, self.likely[len(self.hidden) :], strict=True):
            allowed = []
            for index, option in enumerate(self.options):
                with np.errstate(all="ignore"):
                    reach = forward.activate(option, grid)
                values = recorded.get(key)
                if (
                    index == likely
                    or values is None
                    or (np.nanmin(reach) - 0.01 <= values.min() and values.max() <= np.nanmax(reach) + 0.01)
                ):
                    allowed.append(index)
            columns.append(np.array(allowed, np.int8))
        return columns


def _product(choices: tensor.Array, count: int) -> tensor.Array:
    return np.asarray(choices[np.indices((len(choices),) * count).reshape(count, len(choices) ** count).T])
