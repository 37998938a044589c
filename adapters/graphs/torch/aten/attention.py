"""Attention, and the fused kernels that TorchScript records in place of its layers."""

import math

from ....ir import Value
from ....ir.formulas import products, reductions, views
from ....ir.formulas.arithmetic import activate
from .activations import dropout
from .arithmetic import masked_fill
from .layers import layer_norm, linear, matmul
from .table import Argument, aten
from .views import chunk


@aten()
def scaled_dot_product_attention(
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | Value | None = None,
    enable_gqa: bool = False,
) -> Value:
    if enable_gqa:  # each key and value serves several heads
        key, value = (views.repeat(x, -3, query.size(-3) // x.size(-3), True) for x in (key, value))
    if isinstance(scale, Value):  # it is computed from an open size
        query, scale = query * scale, 1.0
    return dropout(products.attention(query, key, value, attn_mask, scale, is_causal), dropout_p, True)


def _heads(x: Value, count: int) -> Value:
    """[batch, time, n] as [batch, heads, time, n / heads]."""
    return views.swap_axes(views.regroup(x, 2, 3, [count, x.size(2) // count]), 1, 2)


@aten("_native_multi_head_attention")
def multi_head_attention(
    query: Value,
    key: Value,
    value: Value,
    embed_dim: int,
    num_head: int,
    qkv_weight: Value,
    qkv_bias: Value | None,
    proj_weight: Value,
    proj_bias: Value | None,
    mask: Value | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Value, Value]:
    """The mask is true where a query may not look. Of type 1, it has one entry for each key."""
    biases = chunk(qkv_bias, 3) if qkv_bias else [None] * 3
    parts = zip((query, key, value), chunk(qkv_weight, 3), biases, strict=True)
    q, k, v = (_heads(linear(*part), num_head) for part in parts)
    scores = matmul(q, views.swap_axes(k, 2, 3)) * (1 / math.sqrt(embed_dim // num_head))
    if mask is not None:
        scores = masked_fill(scores, views.regroup(mask, 1, 1, [1, 1]) if mask_type == 1 else mask, -math.inf)
    shares = reductions.softmax(scores, -1)
    joined = views.regroup(views.swap_axes(matmul(shares, v), 1, 2), 2, 4, [embed_dim])
    shown = reductions.reduce("mean", shares, [1]) if average_attn_weights else shares
    return linear(joined, proj_weight, proj_bias), shown


@aten("_transformer_encoder_layer_fwd")
def encoder_layer(src: Value, embed_dim: int, num_heads: int, *settings: Argument) -> Value:
    projections, (use_gelu, norm_first, eps) = settings[:4], settings[4:7]
    first_norm, second_norm, inner, outer = (settings[start : start + 2] for start in range(7, 15, 2))
    mask, mask_type = (*settings[15:], None, None)[:2]

    def attend(x: Value) -> Value:
        rest: Argument = (*projections, mask, False, False, mask_type)
        return multi_head_attention(x, x, x, embed_dim, num_heads, *rest)[0]

    def feed_forward(x: Value) -> Value:
        return linear(activate(linear(x, *inner), "gelu" if use_gelu else "relu"), *outer)

    x = src
    for block, (weight, bias) in ((attend, first_norm), (feed_forward, second_norm)):
        if norm_first:
            x = x + block(layer_norm(x, [embed_dim], weight, bias, eps))
        else:
            x = layer_norm(x + block(x), [embed_dim], weight, bias, eps)
    return x
