"""Attention layers."""

import math
from collections.abc import Sequence

from ...formats.containers.checkpoint import Data
from ...ir import shapes
from ..flow import arithmetic, products, views
from ..flow.flow import Flow, Graph
from . import activations, formulas
from .call import Call, Table, listed
from .formulas import add, fixed, multiply, sizes, truth


def multi_head_attention(
    call: Call,
    query: Flow,
    value: Flow,
    key: Flow | None = None,
    query_mask: Data = None,
    value_mask: Data = None,
    key_mask: Data = None,
    attention_mask: Data = None,
    return_attention_scores: bool = False,
    *,
    use_causal_mask: bool = False,
    attention_axes: Data = None,
    sliding_window: int | None = None,
    use_gate: bool = False,
    dropout: float = 0,
) -> Data:
    """GroupedQueryAttention is the same, with fewer heads for the keys and values."""
    g, key, passed_on = call.g, key or value, call.masks.get(query)
    given = zip((query, value, key), (query_mask, value_mask, key_mask), strict=True)
    of_query, *of_keys = (call.masks.get(x) if mask is None else call.tensor(mask) for x, mask in given)
    if call.kind == "MultiHeadAttention" and call.release >= (3, 7):
        # It takes the masks off its inputs, so the layers that read those later see none.
        of_query = passed_on
        for x in (query, value, key):
            call.masks.pop(x, None)

    dims = (
        list(range(1, query.rank - 1))
        if attention_axes is None
        else list(map(query.dim, listed(attention_axes)))
    )
    order = [*(dim for dim in range(query.rank) if dim not in dims), *dims, query.rank]
    start = query.rank - len(dims)  # of the attended axes, which follow that of the heads

    def heads(x: Flow, part: str) -> Flow:
        y = views.permute(g, _project(call, x, part), order)
        return views.regroup(g, y, start, y.rank - 1, [-1]) if len(dims) > 1 else y

    q, k, v = heads(query, "query"), heads(key, "key"), heads(value, "value")
    k, v = (views.repeat(g, x, -3, q.size(-3) // x.size(-3), is_interleaved=True) for x in (k, v))
    masks = [_step_mask(g, mask, -2) for mask in of_keys if mask]
    masks += [_step_mask(g, of_query, -1)] if of_query else []
    masks += order_masks(g, q, k, use_causal_mask, sliding_window)
    if masks and query.rank != 3:
        raise call.refusal("masks the steps of inputs that are not [batch, time, n], which is not supported")
    attended = [[x.shape[dim] for dim in dims] for x in (query, key)]
    if attention_mask is not None:
        masks.append(_given_mask(g, call.tensor(attention_mask), q.rank, attended))

    if not masks and not return_attention_scores:
        y = products.attention(g, q, k, v)
    else:
        # Keras hands the plain case to its back end, which gives no zeros to a query that may look nowhere.
        is_fused = call.release >= (3, 7) and not (dropout or return_attention_scores or query.rank != 3)
        gives_zeros = activations.zeroes_masked_scores(call) and not is_fused
        shares = formulas.masked_softmax(g, scaled_scores(g, q, k), [q.rank - 1], masks, gives_zeros)
        y = products.matmul(g, shares, v)
    if len(dims) > 1:
        y = views.regroup(g, y, start, start + 1, shapes.known(attended[0]))
    y = views.permute(g, y, [order.index(dim) for dim in range(y.rank)])
    if use_gate:
        y = multiply(g, y, fixed(g, _project(call, query, "gate"), "sigmoid"))
    y = call.masked(_project(call, y, "attention_output", summed=2), passed_on)
    if not return_attention_scores:
        return y
    if len(dims) > 1:
        shares = views.regroup(g, shares, start, start + 2, shapes.known([*attended[0], *attended[1]]))
    return [y, shares]


def _project(call: Call, x: Flow, part: str, summed: int = 1) -> Flow:
    """One of the layer's dense parts, which reads the last `summed` axes."""
    g, kernel, bias = call.g, call.stored("kernel", part), call.optional("bias", part)
    width = math.prod(sizes(kernel, 0, summed))
    x = views.regroup(g, x, x.rank - summed, x.rank, [width])
    matrix, offsets = views.reshape(g, kernel, [width, -1]), bias and views.reshape(g, bias, [-1])
    y = products.dense(g, x, matrix, offsets, "in_out")
    return views.regroup(g, y, y.rank - 1, y.rank, sizes(kernel, summed))


def _step_mask(g: Graph, mask: Flow, spread: int) -> Flow:
    """[batch, time] as [batch, 1, queries, keys], in which the axis `spread` has size 1."""
    return views.unsqueeze(g, views.unsqueeze(g, truth(g, mask), spread), 1)


def _positions(g: Graph, x: Flow) -> Flow:
    """0, 1, ... along the time axis of [..., time, n]."""
    if (count := x.shape[-2]) is not None:
        return views.arange(g, count)
    line = views.select(g, x, -1, 0)
    for dim in range(1, line.rank - 1):
        line = views.cut(g, line, dim, 0, 1)
    return formulas.subtract(g, arithmetic.running_sum(g, formulas.filled_like(g, line, 1.0), -1), 1)


def order_masks(g: Graph, q: Flow, k: Flow, is_causal: bool, window: int | None = None) -> list[Flow]:
    if not is_causal and window is None:
        return []
    rows, columns = views.unsqueeze(g, _positions(g, q), -1), views.unsqueeze(g, _positions(g, k), -2)
    ago = formulas.subtract(g, rows, columns)
    masks = [arithmetic.compare(g, "greater_equal", ago, 0)] if is_causal else []
    if window is not None:
        masks.append(arithmetic.compare(g, "less", arithmetic.function(g, "abs", ago), window))
    return masks


def _given_mask(g: Graph, mask: Flow, rank: int, attended: Sequence[Sequence[int | None]]) -> Flow:
    """A mask on the attended axes of the queries and of the keys, as one on scores of this rank."""
    mask, count = truth(g, mask), len(attended[0])
    if count > 1:
        start = mask.rank - 2 * count
        mask = views.expand(g, mask, [*[None] * start, *attended[0], *attended[1]])
        mask = views.regroup(g, mask, start, mask.rank, [math.prod(shapes.known(side)) for side in attended])
    while mask.rank < rank:
        mask = views.unsqueeze(g, mask, -3)
    return mask


def scaled_scores(g: Graph, q: Flow, k: Flow, scale: float | None = None) -> Flow:
    scaled = multiply(g, q, 1 / math.sqrt(q.size(-1)) if scale is None else scale)
    return products.matmul(g, scaled, views.swap_axes(g, k, -1, -2))


def attention(
    call: Call,
    inputs: list[Flow],
    mask: Data = None,
    *,
    return_attention_scores: bool = False,
    use_causal_mask: bool = False,
    causal: bool = False,
    use_scale: bool = False,
    score_mode: str = "dot",
) -> Data:
    """Attention and AdditiveAttention, on [query, value] or [query, value, key]."""
    g, query, value, key = call.g, inputs[0], inputs[1], inputs[-1]
    of_query, of_value = (None if x is None else truth(g, call.tensor(x)) for x in (mask or [None, None])[:2])
    scores = _scores(call, query, key, call.stored("scale") if use_scale else None, score_mode)
    masks = [views.unsqueeze(g, of_value, -2)] if of_value else []
    masks += order_masks(g, query, key, use_causal_mask or causal)
    shares = formulas.masked_softmax(g, scores, [scores.rank - 1], masks, gives_zeros=call.release >= (3, 16))
    y = products.matmul(g, shares, value)
    if of_query:
        y = call.masked(arithmetic.where(g, views.unsqueeze(g, of_query, -1), y, 0.0), of_query)
    return [y, shares] if return_attention_scores else y


def _scores(call: Call, query: Flow, key: Flow, scale: Flow | None, score_mode: str) -> Flow:
    g = call.g

    def scaled(x: Flow) -> Flow:
        return multiply(g, x, scale) if scale else x

    if call.kind == "Attention" and score_mode == "dot":
        return scaled(products.matmul(g, query, views.swap_axes(g, key, -1, -2)))
    pairs = add(g, views.unsqueeze(g, query, -2), views.unsqueeze(g, key, -3))
    if call.kind == "AdditiveAttention":
        return arithmetic.reduce(g, "sum", scaled(fixed(g, pairs, "tanh")), [-1])
    summed = arithmetic.reduce(g, "sum", fixed(g, scaled(pairs), "tanh"), [-1])
    return multiply(g, summed, call.stored("concat_score_weight"))


LAYERS: Table = {
    "AdditiveAttention": attention,
    "Attention": attention,
    "GroupedQueryAttention": multi_head_attention,
    "MultiHeadAttention": multi_head_attention,
}
