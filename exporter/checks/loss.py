"""What computing with fewer bits costs, and whether that is too much."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct

from ..adapters import errors, ir
from ..adapters.ir import ops, shapes, tensor
from ..adapters.ir.passes import rows
from . import changes, inputs
from .bounds import is_choice
from .rollout import rollout

Answers = Mapping[ir.Value, tensor.Array]

_ROWS = 256
_LARGE_INPUT = 4096
_FEWEST_ROWS = 32  # that show a column's own range
_LEAST_RANGE = 0.1  # of a column that hardly varies, as a share of its output's


class Loss(Struct, frozen=True):
    """`percent` is the change that 99% of a column's numbers stay within, in the worst column of `output`.

    `changed` is the share of rows whose discrete action changes.
    """

    percent: float
    output: str
    max_abs_error: float
    changed: float | None
    rows: int

    def check(self, limit: float, what: str, instead: str) -> None:
        if self.percent > limit:
            raise errors.RefusedError(
                f"{what} changes '{self.output}' by {self.percent:.3g}% of its range, and the limit is "
                f"{limit:g}%. {instead}"
                + (
                    f" Or accept the loss with --max-loss {math.ceil(self.percent)}."
                    if self.percent < math.inf
                    else ""
                )
            )


def judged(network: ir.Graph) -> dict[ir.Value, str]:
    """Each output, and the scores of each discrete one, with the output's name."""
    found = {port.value: port.name for port in network.outputs}
    for port in network.outputs:
        if is_choice(port.value) or isinstance(port.value.op, ops.Compare):
            found.setdefault(port.value.node.inputs[0], port.name)
    return found


def of_weights(original: ir.Network, stored: ir.Graph, known: inputs.Feeds | None) -> Loss:
    """Of rounded weights, on the user's `known` inputs or else on seeded ones."""
    is_cheap = not inputs.is_recurrent(original) and all(
        shapes.count(p.value.shape, _LARGE_INPUT) < _LARGE_INPUT for p in original.inputs
    )
    feeds = known or inputs.seeded(original, seed=3, multiple=_ROWS if is_cheap else 1)
    before, after = (rollout(each, list(judged(each)), feeds) for each in (original, stored))
    pairs = zip(judged(original), judged(stored), strict=True)
    return measure(original, before, {value: after[rounded] for value, rounded in pairs})


def measure(network: ir.Network, before: Answers, after: Answers) -> Loss:
    """Of the values that are `judged`. A discrete output counts by its scores, since a near tie may go
    either way. Only where there are no floats at all is it the share of rows that changed.
    """
    names = judged(network)
    floats = [value for value in names if value.is_float and before[value].size]
    changed = _changed(network, [(before[value], after[value]) for value in names])
    percents = [(_percent(before[value], after[value]), names[value]) for value in floats]
    percent, output = max(percents, default=(100 * (changed or 0), network.outputs[0].name))
    error = max((float(changes.gap(before[value], after[value]).max()) for value in floats), default=0.0)
    first = next(iter(before.values()))
    return Loss(percent, output, error, changed, math.prod(first.shape[:2]))


def _percent(before: tensor.Array, after: tensor.Array) -> float:
    """A range reaches to 0, as rounding goes with a number's size. Few rows show only the whole output's."""
    old, new = changes.as_columns(before), changes.as_columns(after)
    if len(old) < _FEWEST_ROWS or old.shape[1] > changes.MOST_COLUMNS:
        old, new = old.reshape(-1, 1), new.reshape(-1, 1)
    low, high = changes.ends(old)
    ranges = np.maximum(high, 0) - np.minimum(low, 0)
    return float(
        changes.high(changes.relative(old, new, np.maximum(ranges, _LEAST_RANGE * ranges.max()))).max()
    )


def _changed(network: ir.Network, pairs: Sequence[tuple[tensor.Array, tensor.Array]]) -> float | None:
    """If no output is discrete and none is known to be continuous, the action is the first's argmax."""
    choices = [(a, b) for a, b in pairs if a.dtype.kind != "f"]
    first = network.outputs[0]
    is_continuous = (
        first.stage != "network"
        or "embed" in first.name
        or any(head.action.dtype == "float32" for head in network.policy.heads)
    )
    if not choices and not is_continuous and pairs[0][0].ndim == 3 and pairs[0][0].shape[2] > 1:
        choices = [(pairs[0][0].argmax(-1), pairs[0][1].argmax(-1))]
    if not choices or not rows.is_rowwise(network):
        return None
    return float(np.any([(a != b).reshape(*a.shape[:2], -1).any(-1) for a, b in choices], axis=0).mean())
