"""Layers that take a batch of samples first, as convolutions and recurrent layers do."""

from collections.abc import Callable, Sequence

from ... import ir
from ...ir import shapes
from ...spec import spec
from . import views
from .flow import AcrossBatchError, Flow, Graph, UnsupportedError
from .joining import with_batch


def each_sample(
    g: Graph, flows: Sequence[Flow], layer: Callable[[Sequence[ir.Value]], Sequence[ir.Value]]
) -> list[Flow]:
    """Apply a layer to tensors whose first axis counts samples. It is given the values of one sample.

    That axis is the batch, or else a row has several samples, as when a camera's frames share an encoder.
    """
    flows = [g.unbatched(x, "a layer") if x.batch and x.batch.axis else x for x in flows]
    batches = {x.batch for x in flows if x.batch and x.batch.inner} or {x.batch for x in flows if x.batch}
    if len(batches) > 1:
        raise AcrossBatchError("a layer")
    shapes.require(len({x.shape[0] for x in flows}) == 1, "its inputs differ in their number of samples")
    if batch := next(iter(batches), None):
        flows = [x if x.batch else with_batch(g, x, batch) for x in flows]
    first = flows[0]
    if first.batch and not first.batch.is_merged:
        return [Flow(y, first.batch) for y in layer([x.value for x in flows])]
    count = shapes.known(first.value.shape[:1])[0]
    if count == 1:
        results = layer([views.squeeze(g, x, [0]).value for x in flows])
        return [views.unsqueeze(g, Flow(y), 0) for y in results]
    if first.constant:
        raise UnsupportedError("a layer that is applied to several constant samples")
    folded = [g.net.add(spec.Fold(), x.value) for x in flows]
    return [Flow(g.net.add(spec.Unfold(count=count), y), first.batch) for y in layer(folded)]


def apply(g: Graph, entry: spec.Entry, x: Flow, rank: int | None = None) -> Flow:
    """Apply an entry to each sample. If a sample has `rank` axes, x may also be a lone one."""
    if x.rank == rank and x.batch is None:
        return g.add(entry, x)
    shapes.require(rank is None or x.rank == rank + 1, f"a layer cannot take {shapes.show(x.shape)}")
    return each_sample(g, [x], lambda values: [g.net.add(entry, *values)])[0]
