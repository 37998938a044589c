"""EmbeddingBag."""

import math
from functools import partial
from typing import Literal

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
    if not offsets.constant:
        return False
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
    rows = indexing.take(weight, 0, indices)
    if per_sample_weights is not None:
        rows = rows * views.unsqueeze(per_sample_weights, 1)
    padding = -1 if padding_idx is None else padding_idx % weight.size(0)
    is_token = compare("not_equal", views.unsqueeze(indices, 1), padding)
    in_bags = partial(_in_bags, offsets, include_last_offset)
    count = in_bags("sum", cast(is_token, rows.dtype))
    if mode in (_SUM, _MEAN):
        bags = in_bags("sum", where(is_token, rows, 0))
        bags = bags / clip(count, 1, None) if mode == _MEAN else bags
    else:
        bags = where(compare("equal", count, 0), 0, in_bags("max", where(is_token, rows, -math.inf)))
    return [bags, *[UnsupportedError("what an `embedding_bag` keeps for training")] * 3]


def _in_bags(offsets: Value, has_end: bool, kind: Literal["sum", "max"], rows: Value) -> Value:
    """Bags of one length are the rows of a batch, and stay apart."""
    length = sizes.exact_quotient(rows.size(0), offsets.size(0))
    if length and not has_end and _is_even(offsets, length):
        return reduce(kind, views.regroup(rows, 0, 1, [-1, length]), [1])
    owners = indexing.search_sorted(cast(offsets, "int64"), views.arange(rows.size(0)), is_right=True) - 1
    empty = views.full([offsets.size(0), rows.size(1)], 0 if kind == "sum" else -math.inf, rows.dtype)
    bags = indexing.put(empty, [owners], rows, "add" if kind == "sum" else "maximum")
    return views.cut(bags, 0, 0, -1) if has_end else bags
