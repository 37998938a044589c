"""Brings several tensors into one layout, so that their values can be combined or joined."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from ...ir import shapes
from ...ir.tensor import Array
from ...spec import spec
from . import views
from .flow import AcrossBatchError, Batch, Flow, Graph, Kind, Operand

_FOLDING_ERROR = 1e-12  # far below what float32 can show


def common_kind(flows: Sequence[Flow]) -> Kind:
    kinds = {x.kind for x in flows}
    return "float" if "float" in kinds else "bool" if kinds == {"bool"} else "int"


def with_batch(g: Graph, x: Flow, batch: Batch) -> Flow:
    """A tensor without a batch, as one that has it on this axis. All of its rows must be the same."""
    axis, size = batch.axis, x.size(batch.axis)
    if size == 1 and not batch.is_merged:
        return replace(views.squeeze(g, x, [axis]), batch=batch)
    inner = batch.inner or max(size // batch.size, 1)
    shapes.require(size % (batch.size * inner) == 0, f"{shapes.show(x.shape)} does not fit the batch")
    apart = views.regroup(g, x, axis, axis + 1, [size // batch.size // inner, batch.size, inner])
    numbers = apart.constant.read() if apart.constant else None
    if numbers is None or not _is_repeated(numbers, axis + 1):
        raise AcrossBatchError("a constant that changes")
    first = views.cut(g, apart, axis + 1, 0, 1)
    return replace(views.regroup(g, first, axis, axis + 3, [-1] if batch.is_merged else []), batch=batch)


def _is_repeated(numbers: Array, axis: int) -> bool:
    """Equal rows that were folded in float64 may differ in their last bits."""
    first = np.take(numbers, [0], axis)
    if numbers.dtype != np.float64:
        return bool((numbers == first).all())
    largest = np.abs(first).max(initial=0, where=np.isfinite(first))
    return bool(np.allclose(numbers, first, rtol=0, atol=_FOLDING_ERROR * largest))


def aligned(g: Graph, *operands: Operand) -> tuple[Flow, list[Flow]]:
    """The layout that the operands have once they are broadcast together, and the operands in it."""
    flows = [g.flow(x) for x in operands]
    rank = max(x.rank for x in flows)
    batched = [(x, x.batch) for x in flows if x.batch]
    if not batched:
        return flows[0], flows
    places = {(x.rank - batch.axis, x.shape[batch.axis]) for x, batch in batched}
    inners = {batch.inner for _, batch in batched} - {0}
    from_end, size = next(iter(places))
    is_widened = size == 1 and any(x.rank >= from_end and x.shape[-from_end] != 1 for x in flows)
    if len(places) > 1 or len(inners) > 1 or is_widened:
        return aligned(g, *(g.unbatched(x, "broadcasting") for x in flows))
    batch = replace(batched[0][1], axis=rank - from_end, inner=max(inners, default=0))
    lead = batched[0][0].lead
    if not all((x.lead, x.rank) == (lead, rank) if x.batch else _is_below(x, from_end) for x in flows):
        flows, lead = [g.opened(x) for x in flows], 0
    has_data = any(x.constant is None for x in flows)

    def fitted(x: Flow) -> Flow:
        if x.batch or x.rank < from_end:
            return x
        if x.is_shared and has_data and _is_below(x, from_end):
            return x  # folding drops a constant's leading axes of size 1 by itself
        if x.shape[-from_end] == 1 and (lead or not batch.is_merged):
            return views.squeeze(g, x, range(x.rank - from_end + 1) if lead else [-from_end])
        return x if x.shape[-from_end] == 1 else with_batch(g, x, replace(batch, axis=x.rank - from_end))

    return Flow(batched[0][0].value, batch, lead=lead), list(map(fitted, flows))


def _is_below(x: Flow, from_end: int) -> bool:
    """Whether all its sizes are 1 up to the batch's axis."""
    return set(x.shape[: max(x.rank - from_end + 1, 0)]) <= {1}


def broadcast(g: Graph, entry: spec.Entry, *operands: Operand, kind: Kind | None = None) -> Flow:
    """Apply an entry that broadcasts its operands."""
    given = [g.flow(x) for x in operands]
    layout, flows = aligned(g, *given)
    result = g.add(entry, *flows, kind=kind or common_kind(flows))
    result = layout.like(result.value, result.kind)
    # Folding drops a constant's leading axes of size 1, which the result has all the same.
    missing = max(x.rank for x in given) - len(result.value.shape) - result.lead
    if result.batch and not result.batch.is_merged:
        missing -= 1
        if missing and result.batch.axis == result.lead + missing:
            return replace(result, lead=result.batch.axis)
    return result.like(g.reshaped(result.value, [*[1] * missing, *result.value.shape]))


def alike(g: Graph, flows: Sequence[Flow]) -> list[Flow]:
    """Tensors of one rank, with the batch in the same place and as many hidden axes before it."""
    shapes.require(len({x.rank for x in flows}) == 1, "tensors of different ranks are joined")
    batches = {x.batch for x in flows if x.batch and x.batch.inner} or {x.batch for x in flows if x.batch}
    if not batches:
        return list(flows)
    batch = batches.pop()
    if batches or (batch.size == 1 and any(x.shape[batch.axis] != 1 for x in flows)):
        return [g.unbatched(x) for x in flows]
    flows = [x if x.batch else with_batch(g, x, batch) for x in flows]
    if {(x.batch.axis, x.batch.is_merged) for x in flows if x.batch} != {(batch.axis, batch.is_merged)}:
        raise AcrossBatchError
    flows = [replace(x, batch=batch) for x in flows]
    return flows if len({x.lead for x in flows}) == 1 else [g.opened(x) for x in flows]


def concat(g: Graph, flows: Sequence[Flow], dim: int) -> Flow:
    if len(flows) == 1:
        return flows[0]
    dim = flows[0].dim(dim)
    if along := [x.batch for x in flows if x.batch and x.batch.axis == dim]:
        if g.batch_size == 1:
            return concat(g, [g.unbatched(x) for x in flows], dim)
        # Several batches one after another, which a later split can tell apart again.
        run = along[0].size * max(along[0].inner, 1)
        runs = concat(g, [views.regroup(g, x, dim, dim + 1, [-1, run]) for x in _runs(flows, dim)], dim)
        return views.regroup(g, runs, dim, dim + 2, [-1])
    first, *others = (g.opened(x, dim) for x in alike(g, flows))
    return g.add(spec.Concat(axis=first.axis(dim)), first, *others, kind=common_kind(flows))


def _runs(flows: Sequence[Flow], dim: int) -> Sequence[Flow]:
    if len({x.batch.inner if x.batch and x.holds_batch(dim) else None for x in flows}) > 1:
        raise AcrossBatchError("a concatenation")
    return flows


def stack(g: Graph, flows: Sequence[Flow], dim: int) -> Flow:
    stacked = concat(g, [views.unsqueeze(g, x, dim) for x in flows], dim)
    if stacked.dim(dim) == 0 and len(flows) > 1:
        g.stacks[stacked.value] = flows
    return stacked
