"""Scores many assignments of activations at once. Those that begin alike share that part of the work."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from ..adapters import ir
from ..adapters.ir import evaluate, ops, shapes, tensor
from ..checks.bounds import TOLERANCE
from .samples import Trial

_MOST_STEPS = 6
_CHUNK_ELEMENTS = 1 << 21
_WRONG_CHOICE = 1e3


class Effort(Struct):
    """Work done, in about nanoseconds. It is counted and not timed, so that results are reproducible."""

    spent: float = 0

    @property
    def is_exhausted(self) -> bool:
        return self.spent > 8e9


class Scorer:
    """A trial with its time steps laid end to end. A table has a row a candidate and a column a slot."""

    def __init__(
        self, trial: Trial, slots: Sequence[str], options: Sequence[ops.Activation], effort: Effort
    ) -> None:
        self._columns = {key: index for index, key in enumerate(slots)}
        self._options, self._effort = options, effort
        network = trial.network
        steps, rows = next(iter(trial.inputs.values())).shape[:2]
        self._feeds = {
            s.old.value: np.zeros((rows, *(n or 0 for n in s.old.value.shape))) for s in network.states
        }
        self._wanted: list[tuple[ir.Value, tensor.Array]] = []
        state: dict[ir.Value, ir.Value] = {}
        for t in range(min(steps, _MOST_STEPS)):
            fresh = {port.value: ir.apply(port.value.op) for port in network.inputs}
            self._feeds |= {fresh[port.value]: trial.inputs[port.name][t] for port in network.inputs}
            now = ir.rewrite(network, fresh | state)
            self._wanted += [(port.value, trial.outputs[port.name][t]) for port in now.outputs]
            state = {piece.old.value: piece.new.value for piece in now.states}
        self._nodes = [node for node in ir.order(value for value, _ in self._wanted) if node.inputs]
        self._widest = max(shapes.size(x.shape) or 1 << 14 for node in self._nodes for x in node.inputs)
        # The rows with the most varied answers tell the most.
        self._rows = np.argsort(
            -sum(np.abs(y.reshape(rows, -1)).sum(1) for _, y in self._wanted), kind="stable"
        )

    def errors(self, table: tensor.Array, rows: int) -> tensor.Array:
        """Each candidate's largest error on some rows, where 1 is the bound; NaN once effort runs out."""
        picked = self._rows[:rows]
        size = max(1, _CHUNK_ELEMENTS // (len(picked) * self._widest))
        found = np.full(len(table), np.nan)
        for start in range(0, len(table), size):
            if start and self._effort.is_exhausted and rows == 1:
                break
            with np.errstate(all="ignore"):
                found[start : start + size] = self._chunk(table[start : start + size], picked)
        return found

    def _chunk(self, table: tensor.Array, picked: tensor.Array) -> tensor.Array:
        # For each node: which group each candidate is in, and its results as [group, row, ...].
        alike = np.zeros(len(table), np.int64)
        known: dict[ir.Node, tuple[tensor.Array, Sequence[tensor.Array]]] = {
            value.node: (alike, [x[None, picked].astype(np.float64 if value.dtype == "float32" else x.dtype)])
            for value, x in self._feeds.items()
        }
        for node in self._nodes:
            op, rows = node.op, len(picked)
            groups, inputs = _aligned([(known[x.node][0], known[x.node][1][x.index]) for x in node.inputs])
            if isinstance(op, ops.Activation) and op.decision in self._columns:
                known[node] = self._branch(groups, inputs[0], table[:, self._columns[op.decision]])
            else:
                results = evaluate.run(op, [x.reshape(-1, *x.shape[2:]) for x in inputs])
                known[node] = (groups, [y.reshape(-1, rows, *y.shape[1:]) for y in results])
            result, weights = known[node][1][0], sum(held.size for held in op.tensors())
            self._effort.spent += 4e4 + weights + result.size * (12 + 0.06 * weights / result.shape[-1])
        worst = np.zeros(len(table))
        for value, recorded in self._wanted:
            groups, got = known[value.node][0], known[value.node][1][value.index]
            difference = np.abs(got - recorded[picked]).reshape(len(got), -1)
            if value.dtype == "int64":
                error = _WRONG_CHOICE * (difference > 0).sum(1)
            else:
                allowed = TOLERANCE * (1 + np.abs(recorded[picked]) + np.abs(recorded).max() / 2)
                error = np.nan_to_num((difference / allowed.ravel()).max(1), nan=np.inf)
            worst = np.maximum(worst, error[groups])
        return worst

    def _branch(
        self, groups: tensor.Array, x: tensor.Array, column: tensor.Array
    ) -> tuple[tensor.Array, list[tensor.Array]]:
        pairs, groups = np.unique(groups * len(self._options) + column, return_inverse=True)
        parents, options = np.divmod(pairs, len(self._options))
        y = np.empty((len(pairs), *x.shape[1:]))
        for option in np.unique(options):
            y[options == option] = evaluate.activate(self._options[option], x[parents[options == option]])
        return groups, [y]


def _aligned(inputs: list[tuple[tensor.Array, tensor.Array]]) -> tuple[tensor.Array, list[tensor.Array]]:
    """Inputs that are grouped differently, regrouped by the combinations that occur."""
    groups = inputs[0][0]
    if all(other is groups for other, _ in inputs):
        return groups, [x for _, x in inputs]
    for other, x in inputs[1:]:
        _, first, groups = np.unique(groups * len(x) + other, return_index=True, return_inverse=True)
    return groups, [x[own[first]] for own, x in inputs]
