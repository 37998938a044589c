"""`pad_packed_sequence` pads to the longest row of a batch, and a graph to the input's whole length.

That is the same model only if the further steps change no answer, as they would a mean or a maximum.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ... import ir
from ...errors import ShapeError, UnsupportedError
from ...ir import evaluate, ops, sizes
from ...ir.passes import sizing
from ...ir.passes.lowering import lowered
from ...ir.tensor import Array
from ..outputs import Results
from ..scope import Scope
from .aten.packing import BatchSizes

_OPEN_SIZE, _SHORT = 6, 2
_WHAT = (
    "`pad_packed_sequence` without `total_length`, and then a step whose answer depends on the batch's "
    "longest row"
)


def to_full_length(scope: Scope, results: Results, packings: Sequence[BatchSizes]) -> Results:
    full: dict[str, ir.Size] = {x.longest.text: x.time for x in packings}
    conditions = (condition.resolved(full) for condition in scope.net.conditions)
    scope.net.conditions[:] = [condition for condition in conditions if condition.verdict() is None]

    def settled(x: ir.Value) -> ir.Value | UnsupportedError:
        (y,) = sizing.resolved([x], full)
        return y if y is x or _ignores_padding(x, y, packings) else UnsupportedError(_WHAT)

    scope.written |= {path: settled(x) for path, x in scope.written.items() if isinstance(x, ir.Value)}
    return {key: settled(x) if isinstance(x, ir.Value) else x for key, x in results.items()}


def _ignores_padding(x: ir.Value, at_full_length: ir.Value, packings: Sequence[BatchSizes]) -> bool:
    """Whether both give the same on a batch of short rows, as far as the shorter result goes."""
    for feeds in _short_inputs(x, packings):
        lengths = evaluate.compute(lowered([each.lengths for each in packings]), feeds)
        longest = {each.longest.text: max(int(n.max()), 1) for each, n in zip(packings, lengths, strict=True)}
        numbers = evaluate.sizes_in(feeds)
        if any(longest[each.longest.text] >= sizes.resolve(each.time, numbers) != 1 for each in packings):
            continue
        try:
            short, whole = evaluate.compute(lowered([*sizing.resolved([x], longest), at_full_length]), feeds)
        except (ShapeError, ValueError):  # the model itself needs a row of the whole length
            return True
        return np.allclose(
            whole[tuple(map(slice, short.shape))], short, rtol=1e-9, atol=1e-12, equal_nan=True
        )
    return False


def _short_inputs(x: ir.Value, packings: Sequence[BatchSizes]) -> Iterator[Mapping[ir.Value, Array]]:
    """Lengths are given as such, or counted from tokens, or from a mask of either sense."""
    ends = [x, *(each.lengths for each in packings)]
    leaves = [node.results[0] for node in ir.order(ends) if isinstance(node.op, ops.Input)]
    times, random = {each.time for each in packings}, np.random.RandomState(0)
    for count, is_inverted in ((_SHORT, False), (_SHORT, True), (1, False)):
        feeds = {}
        for leaf in leaves:
            shape = [n if isinstance(n, int) else _OPEN_SIZE for n in leaf.shape]
            axis = next((axis for axis, n in enumerate(leaf.shape) if n in times and axis), None)
            is_kept = True if axis is None else (np.indices(shape)[axis] < count) != is_inverted
            numbers = (
                random.standard_normal(shape)
                if leaf.is_float
                else np.full(shape, count if axis is None else 1)
            )
            feeds[leaf] = np.asarray(numbers * is_kept, leaf.dtype)
        yield feeds
