"""Attention layers."""

import math
from collections.abc import Sequence

from ...formats.containers.checkpoint import Data
from ...ir import Value, sizes
from ...ir.formulas import arithmetic, products, reductions, views
from ...ir.formulas.arithmetic import activate, cast, compare
from . import activations, formulas
from .call import Call, Masked, Table, listed


def multi_head_attention(
    call: Call,
    query: Value,
    value: Value,
    key: Value | None = None,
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
    key, tensors = key or value, [call.given[name] for name in ("query", "value", "key" if key else "value")]
    passed_on, given = tensors[0].mask, zip(tensors, (query_mask, value_mask, key_mask), strict=True)
    of_query, *of_keys = (x.mask if mask is None else call.tensor(mask) for x, mask in given)
    if call.kind == "MultiHeadAttention" and call.release >= (3, 7):
        # It takes the masks off its inputs, so the layers that read those later see none.
        of_query = passed_on
        for x in tensors:
            x.mask = None
    axes = (
        list(range(1, query.rank - 1))
        if attention_axes is None
        else list(map(query.axis, listed(attention_axes)))
    )
    order = [*(axis for axis in range(query.rank) if axis not in axes), *axes, query.rank]
    start = query.rank - len(axes)  # of the attended axes, which follow that of the heads

    def heads(x: Value, part: str) -> Value:
        y = views.permute(_project(call, x, part), order)
        return views.regroup(y, start, y.rank - 1, [-1]) if len(axes) > 1 else y

    q, k, v = heads(query, "query"), heads(key, "key"), heads(value, "value")
    k, v = (views.repeat(x, -3, q.size(-3) // x.size(-3), is_interleaved=True) for x in (k, v))
    masks = [_step_mask(mask, -2) for mask in of_keys if mask]
    masks += [_step_mask(of_query, -1)] if of_query else []
    masks += order_masks(q, k, use_causal_mask, sliding_window)
    if masks and query.rank != 3:
        raise call.refusal("masks the steps of inputs that are not [batch, time, n], which is not supported")
    attended = [[x.shape[axis] for axis in axes] for x in (query, key)]
    if attention_mask is not None:
        masks.append(_given_mask(call.tensor(attention_mask), q.rank, attended))

    if not masks and not return_attention_scores:
        y = products.attention(q, k, v)
    else:
        # Keras hands the plain case to its back end, which gives no zeros to a query that may look nowhere.
        is_fused = call.release >= (3, 7) and not (dropout or return_attention_scores or query.rank != 3)
        gives_zeros = activations.zeroes_masked_scores(call) and not is_fused
        shares = formulas.softmax(scaled_scores(q, k), [q.rank - 1], masks, gives_zeros)
        y = products.matmul(shares, v)
    if len(axes) > 1:
        y = views.regroup(y, start, start + 1, attended[0])
    y = views.permute(y, [order.index(axis) for axis in range(y.rank)])
    if use_gate:
        y = y * activate(_project(call, query, "gate"), "sigmoid")
    result = Masked(_project(call, y, "attention_output", summed=2), passed_on)
    if not return_attention_scores:
        return result
    if len(axes) > 1:
        shares = views.regroup(shares, start, start + 2, [*attended[0], *attended[1]])
    return [result, shares]


def _project(call: Call, x: Value, part: str, summed: int = 1) -> Value:
    """One of the layer's dense parts, which reads the last `summed` axes."""
    kernel, bias = call.stored("kernel", part), call.optional("bias", part)
    width = sizes.product(kernel.shape[:summed])
    x = views.regroup(x, x.rank - summed, x.rank, [width])
    y = products.dense(x, views.reshape(kernel, [width, -1]), bias and views.reshape(bias, [-1]), "in_out")
    return views.regroup(y, y.rank - 1, y.rank, kernel.shape[summed:])


def _step_mask(mask: Value, spread: int) -> Value:
    """[batch, time] as [batch, 1, queries, keys], in which the axis `spread` has size 1."""
    return views.unsqueeze(views.unsqueeze(cast(mask, "bool"), spread), 1)


def order_masks(q: Value, k: Value, is_causal: bool, window: int | None = None) -> list[Value]:
    if not is_causal and window is None:
        return []
    queries, keys = views.positions(q, -2), views.arange(k.size(-2))
    masks = [compare("greater_equal", queries, keys)] if is_causal else []
    if window is not None:
        masks.append(compare("less", arithmetic.absolute(queries - keys), window))
    return masks


def _given_mask(mask: Value, rank: int, attended: Sequence[Sequence[sizes.Size]]) -> Value:
    """A mask on the attended axes of the queries and of the keys, as one on scores of this rank."""
    mask, count = cast(mask, "bool"), len(attended[0])
    if count > 1:
        start = mask.rank - 2 * count
        mask = views.expand(mask, [*[-1] * start, *attended[0], *attended[1]])
        mask = views.regroup(mask, start, mask.rank, list(map(sizes.product, attended)))
    while mask.rank < rank:
        mask = views.unsqueeze(mask, -3)
    return mask


def scaled_scores(q: Value, k: Value, scale: float | None = None) -> Value:
    scaled = q * (1 / math.sqrt(q.size(-1)) if scale is None else scale)
    return products.matmul(scaled, views.swap_axes(k, -1, -2))


def attention(
    call: Call,
    inputs: list[Value],
    mask: Data = None,
    *,
    return_attention_scores: bool = False,
    use_causal_mask: bool = False,
    causal: bool = False,
    use_scale: bool = False,
    score_mode: str = "dot",
) -> Data:
    """Attention and AdditiveAttention, on [query, value] or [query, value, key]."""
    query, value, key = inputs[0], inputs[1], inputs[-1]
    of_query, of_value = (None if x is None else call.tensor(x, "bool") for x in (mask or [None, None])[:2])
    scores = _scores(call, query, key, call.stored("scale") if use_scale else None, score_mode)
    masks = [views.unsqueeze(of_value, -2)] if of_value else []
    masks += order_masks(query, key, use_causal_mask or causal)
    shares = formulas.softmax(scores, [scores.rank - 1], masks, gives_zeros=call.release >= (3, 16))
    y = products.matmul(shares, value)
    result = Masked(arithmetic.where(views.unsqueeze(of_query, -1), y, 0.0) if of_query else y, of_query)
    return [result, shares] if return_attention_scores else result


def _scores(call: Call, query: Value, key: Value, scale: Value | None, score_mode: str) -> Value:
    def scaled(x: Value) -> Value:
        return x * scale if scale else x

    if call.kind == "Attention" and score_mode == "dot":
        return scaled(products.matmul(query, views.swap_axes(key, -1, -2)))
    pairs = views.unsqueeze(query, -2) + views.unsqueeze(key, -3)
    if call.kind == "AdditiveAttention":
        return reductions.reduce("sum", scaled(activate(pairs, "tanh")), [-1])
    return reductions.reduce("sum", activate(scaled(pairs), "tanh"), [-1]) * call.stored(
        "concat_score_weight"
    )


def dot_product_attention(
    call: Call,
    query: Value,
    key: Value,
    value: Value,
    bias: Data = None,
    mask: Data = None,
    scale: float | None = None,
    is_causal: bool = False,
) -> Value:
    """The operation of keras.ops, on [batch, time, heads, n]."""
    q, k, v = (views.swap_axes(x, 1, 2) for x in (query, key, value))
    k, v = (views.repeat(x, 1, q.size(1) // x.size(1), is_interleaved=True) for x in (k, v))
    scores = scaled_scores(q, k, scale)
    if bias is not None:
        scores = scores + call.tensor(bias, scores.dtype)
    masks = order_masks(q, k, is_causal)
    if mask is not None:
        masks.append(call.tensor(mask, "bool"))
    return views.swap_axes(products.matmul(formulas.softmax(scores, [3], masks), v), 1, 2)


LAYERS: Table = {
    "AdditiveAttention": attention,
    "Attention": attention,
    "GroupedQueryAttention": multi_head_attention,
    "MultiHeadAttention": multi_head_attention,
}
