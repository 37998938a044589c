"""EmbeddingBag, for bags of one length."""

import math

from ....errors import UnsupportedError
from ....ir import Size, Value, consulting, ops, sizes
from ....ir.formulas import indexing, views
from ....ir.formulas.arithmetic import cast, clip, compare, where
from ....ir.formulas.reductions import reduce
from .table import aten, number

_SUM, _MEAN = 0, 1


def _is_even(offsets: Value, length: Size) -> bool:
    """Whether they are 0, length, 2 * length and so on. For an open batch, `arange` has made them."""
    if isinstance(offsets.op, ops.Cast):
        return _is_even(offsets.node.inputs[0], length)
    if isinstance(offsets.op, ops.Range):
        return length == 1 or offsets.shape == (1,)
    if offsets.op == ops.Combine("multiply") and isinstance(offsets.node.inputs[0].op, ops.Range):
        return bool(number(offsets.node.inputs[1]) == length)
    starts = consulting.read(offsets, "an `embedding_bag` with an offset").tolist()
    return bool(starts == [length * place for place in range(len(starts))])


@aten()
def embedding_bag(
    weight: Value,
    indices: Value,
    offsets: Value,
    scale_grad_by_freq: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    per_sample_weights: Value | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> list[Value | UnsupportedError]:
    """torch has flattened the bags by now. The three further results serve only the backward pass."""
    length = sizes.exact_quotient(indices.size(0), offsets.size(0))
    if not _is_even(offsets, length or 0) or include_last_offset or not length:
        raise UnsupportedError("an `embedding_bag` whose bags differ in length")
    tokens = views.reshape(indices, [-1, length])
    rows = indexing.take(weight, 0, tokens)
    if per_sample_weights is not None:
        rows = rows * views.reshape(per_sample_weights, [-1, length, 1])
    padding = -1 if padding_idx is None else padding_idx % weight.size(0)
    is_token = compare("not_equal", views.unsqueeze(tokens, 2), padding)
    count = reduce("sum", cast(is_token, rows.dtype), [1])
    if mode in (_SUM, _MEAN):
        bags = reduce("sum", where(is_token, rows, 0), [1])
        bags = bags / clip(count, 1, None) if mode == _MEAN else bags
    else:
        bags = where(compare("equal", count, 0), 0, reduce("max", where(is_token, rows, -math.inf), [1]))
    return [bags, *[UnsupportedError("what an `embedding_bag` keeps for training")] * 3]
