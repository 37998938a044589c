"""EmbeddingBag, where each row of the batch is one bag."""

import math

from ...flow import arithmetic, indexing, views
from ...flow.arithmetic import combine, compare, reduce, where
from ...flow.flow import Flow, Graph, UnsupportedError
from .table import aten

_SUM, _MEAN = 0, 1


@aten()
def embedding_bag(
    g: Graph,
    weight: Flow,
    indices: Flow,
    offsets: Flow,
    scale_grad_by_freq: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    per_sample_weights: Flow | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> list[Flow | UnsupportedError]:
    """torch has flattened the bags by now. The three further results serve only the backward pass."""
    starts = g.read(offsets, "an `embedding_bag` with an offset").tolist()
    length = indices.size(0) // len(starts)
    if include_last_offset or starts != list(range(0, indices.size(0), max(length, 1))):
        raise UnsupportedError("an `embedding_bag` whose bags differ in length")
    tokens = views.reshape(g, indices, [-1, length])
    rows = indexing.lookup(g, weight, tokens)
    if per_sample_weights is not None:
        rows = combine(g, "multiply", rows, views.reshape(g, per_sample_weights, [-1, length, 1]))
    padding = -1 if padding_idx is None else padding_idx % weight.size(0)
    is_padding = compare(g, "equal", views.unsqueeze(g, tokens, 2), padding)
    count = reduce(g, "sum", where(g, is_padding, 0.0, 1.0), [1])
    if mode in (_SUM, _MEAN):
        bags = reduce(g, "sum", where(g, is_padding, 0.0, rows), [1])
        if mode == _MEAN:
            bags = combine(g, "divide", bags, arithmetic.clip(g, count, 1.0, None))
    else:
        largest = reduce(g, "max", where(g, is_padding, -math.inf, rows), [1])
        bags = where(g, compare(g, "equal", count, 0), 0.0, largest)
    return [bags, *[UnsupportedError("what an `embedding_bag` keeps for training")] * 3]
