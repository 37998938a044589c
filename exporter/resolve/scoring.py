"""Scores many assignments of activations at once. Those that begin alike share that part of the work."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from ..adapters import ir
from ..adapters.ir import evaluate, forward, ops, stepping, tensor
from ..adapters.ir.passes import rows as row_analysis
from ..checks.bounds import TOLERANCE
from .samples import Trial

_MOST_STEPS = 6
_CHUNK_ELEMENTS = 1 << 21
_WRONG_CHOICE = 1e3
# What a search may spend, and what its steps cost, all in about nanoseconds.
_MOST_EFFORT = 8e9
_PER_NODE = 4e4
_PER_WEIGHT = 1
_PER_RESULT = 12
_PER_PRODUCT = 0.06


class Effort(Struct):
    """Work done, in about nanoseconds. It is counted and not timed, so that results are reproducible."""

    spent: float = 0

    @property
    def is_exhausted(self) -> bool:
        return self.spent > _MOST_EFFORT


class _Grouped(NamedTuple):
    """A value for all candidates: the group that each is in, and each group's numbers as [group, *shape]."""

    groups: tensor.Array
    numbers: tensor.Array


class Scorer:
    """A trial with its time steps laid end to end. A table has a row a candidate and a column a slot."""

    def __init__(
        self, trial: Trial, slots: Sequence[str], options: Sequence[ops.Activation], effort: Effort
    ) -> None:
        self._columns = {key: index for index, key in enumerate(slots)}
        self._options, self._effort = options, effort
        network = trial.network
        self._sizes, self._widest = trial.sizes, trial.widest
        self._is_rowwise = row_analysis.is_rowwise(network)
        olds = [piece.old.value for piece in network.states]
        self._feeds = {old: stepping.zero_state(old.shape, trial.rows, old.dtype) for old in olds}
        self._wanted: list[tuple[ir.Value, tensor.Array]] = []
        now = graph = ir.Graph(inputs=network.inputs, outputs=network.outputs, states=network.states)
        for t in range(min(len(next(iter(trial.inputs.values()))), _MOST_STEPS)):
            if t:
                fresh = {port.value: ir.apply(port.value.op) for port in graph.inputs}
                state = {old: piece.new.value for old, piece in zip(olds, now.states, strict=True)}
                now = ir.rewrite(graph, fresh | state)
            self._feeds |= {port.value: trial.inputs[port.name][t] for port in now.inputs}
            self._wanted += [(port.value, trial.outputs[port.name][t]) for port in now.outputs]
        self._nodes = list(filter(ir.is_step, ir.order(value for value, _ in self._wanted)))
        self._rows = np.arange(trial.rows)
        if self._is_rowwise:  # the rows with the most varied answers tell the most
            totals = (np.abs(y.reshape(trial.rows, -1), dtype=np.float64).sum(1) for _, y in self._wanted)
            self._rows = np.argsort(-sum(totals), kind="stable")

    def errors(self, table: tensor.Array, rows: int) -> tensor.Array:
        """Each candidate's largest error on some rows, where 1 is the bound; NaN once effort runs out."""
        picked = self._rows[:rows] if self._is_rowwise else self._rows
        size = max(1, _CHUNK_ELEMENTS // (len(picked) * self._widest))
        found = np.full(len(table), np.nan)
        for start in range(0, len(table), size):
            if start and self._effort.is_exhausted and rows == 1:
                break
            with np.errstate(all="ignore"):
                found[start : start + size] = self._chunk(table[start : start + size], picked)
        return found

    def _chunk(self, table: tensor.Array, picked: tensor.Array) -> tensor.Array:
        def part(x: tensor.Array) -> tensor.Array:
            return x[picked] if self._is_rowwise else x

        alike = np.zeros(len(table), np.int64)
        known = {
            x: _Grouped(alike, forward.widened(part(fed), x.dtype)[None]) for x, fed in self._feeds.items()
        }
        sizes = {**self._sizes, ir.BATCH.text: len(picked)}
        for node in self._nodes:
            varying = [x for x in node.inputs if not x.constant]
            groups, arrays = _aligned([known[x] for x in varying]) if varying else (alike, [])
            if isinstance(node.op, ops.Activation) and node.op.decision in self._columns:
                known[node.results[0]] = self._branch(
                    groups, arrays[0], table[:, self._columns[node.op.decision]]
                )
            else:
                results = self._run(node, dict(zip(varying, arrays, strict=True)), sizes)
                known |= {x: _Grouped(groups, y) for x, y in zip(node.results, results, strict=True)}
            result, weights = known[node.results[0]].numbers, sum(x.size for x in ir.weights_of(node))
            per_result = _PER_RESULT + _PER_PRODUCT * weights / (result.shape[-1] or 1)
            self._effort.spent += _PER_NODE + _PER_WEIGHT * weights + result.size * per_result
        worst = np.zeros(len(table))
        for value, recorded in self._wanted:
            groups, got = _Grouped(alike, value.constant.read()[None]) if value.constant else known[value]
            if value.is_float:
                allowed = TOLERANCE * (1 + np.abs(part(recorded)) + np.abs(recorded).max() / 2)
                excess = np.abs(got - part(recorded)) / allowed
                error = np.nan_to_num(excess.reshape(len(got), -1).max(1), nan=np.inf)
            else:
                error = _WRONG_CHOICE * (got != part(recorded)).reshape(len(got), -1).sum(1)
            worst = np.maximum(worst, error[groups])
        return worst

    def _run(
        self, node: ir.Node, given: Mapping[ir.Value, tensor.Array], sizes: Mapping[str, int]
    ) -> list[tensor.Array]:
        """All groups go through as one batch, where the node takes each row by itself."""
        count = max(map(len, given.values()), default=1)
        if self._is_rowwise and all(map(row_analysis.is_batch_first, (*given, *node.results))):
            stacked = {x: array.reshape(-1, *array.shape[2:]) for x, array in given.items()}
            whole = {**sizes, ir.BATCH.text: count * sizes[ir.BATCH.text]}
            results = evaluate.run(node, evaluate.operands(node, stacked), whole)
            return [y.reshape(count, -1, *y.shape[1:]) for y in results]
        each = (
            evaluate.run(
                node, evaluate.operands(node, {x: array[group] for x, array in given.items()}), sizes
            )
            for group in range(count)
        )
        return [np.stack(results) for results in zip(*each, strict=True)]

    def _branch(self, groups: tensor.Array, x: tensor.Array, column: tensor.Array) -> _Grouped:
        pairs, groups = np.unique(groups * len(self._options) + column, return_inverse=True)
        parents, options = np.divmod(pairs, len(self._options))
        y = np.empty((len(pairs), *x.shape[1:]))
        for option in np.unique(options):
            y[options == option] = forward.activate(self._options[option], x[parents[options == option]])
        return _Grouped(groups, y)


def _aligned(inputs: Sequence[_Grouped]) -> tuple[tensor.Array, list[tensor.Array]]:
    """Inputs that are grouped differently, regrouped by the combinations that occur."""
    groups = inputs[0].groups
    if all(other is groups for other, _ in inputs):
        return groups, [x for _, x in inputs]
    for other, x in inputs[1:]:
        _, first, groups = np.unique(groups * len(x) + other, return_index=True, return_inverse=True)
    return groups, [x[own[first]] for own, x in inputs]
