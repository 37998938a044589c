"""Attention, and the fused kernels that TorchScript records in place of its layers."""

import math

from ...flow import arithmetic, products, views
from ...flow.flow import Flow, Graph
from .activations import dropout, gelu
from .arithmetic import add, masked_fill, mul
from .layers import layer_norm, linear, matmul
from .table import Argument, aten
from .views import chunk


@aten()
def scaled_dot_product_attention(
    g: Graph,
    query: Flow,
    key: Flow,
    value: Flow,
    attn_mask: Flow | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Flow:
    if enable_gqa:  # each key and value serves several heads
        key, value = (views.repeat(g, x, -3, query.size(-3) // x.size(-3), True) for x in (key, value))
    return dropout(g, products.attention(g, query, key, value, attn_mask, scale, is_causal), dropout_p, True)


def _heads(g: Graph, x: Flow, count: int) -> Flow:
    """[batch, time, n] as [batch, heads, time, n / heads]."""
    return views.swap_axes(g, views.regroup(g, x, 2, 3, [count, x.size(2) // count]), 1, 2)


@aten("_native_multi_head_attention")
def multi_head_attention(
    g: Graph,
    query: Flow,
    key: Flow,
    value: Flow,
    embed_dim: int,
    num_head: int,
    qkv_weight: Flow,
    qkv_bias: Flow | None,
    proj_weight: Flow,
    proj_bias: Flow | None,
    mask: Flow | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Flow, Flow]:
    """The mask is true where a query may not look. Of type 1, it has one entry for each key."""
    biases = chunk(g, qkv_bias, 3) if qkv_bias else [None] * 3
    parts = zip((query, key, value), chunk(g, qkv_weight, 3), biases, strict=True)
    q, k, v = (_heads(g, linear(g, *part), num_head) for part in parts)
    scores = mul(g, matmul(g, q, views.swap_axes(g, k, 2, 3)), 1 / math.sqrt(embed_dim // num_head))
    if mask is not None:
        mask = views.unsqueeze(g, views.unsqueeze(g, mask, 1), 1) if mask_type == 1 else mask
        scores = masked_fill(g, scores, arithmetic.cast(g, mask, "bool"), -math.inf)
    shares = arithmetic.softmax(g, scores, -1)
    joined = views.regroup(g, views.swap_axes(g, matmul(g, shares, v), 1, 2), 2, 4, [embed_dim])
    shown = arithmetic.reduce(g, "mean", shares, [1]) if average_attn_weights else shares
    return linear(g, joined, proj_weight, proj_bias), shown


@aten("_transformer_encoder_layer_fwd")
def encoder_layer(g: Graph, src: Flow, embed_dim: int, num_heads: int, *settings: Argument) -> Flow:
    projections, (use_gelu, norm_first, eps) = settings[:4], settings[4:7]
    first_norm, second_norm, inner, outer = (settings[start : start + 2] for start in range(7, 15, 2))
    mask, mask_type = (*settings[15:], None, None)[:2]

    def attend(x: Flow) -> Flow:
        rest: Argument = (*projections, mask, False, False, mask_type)
        return multi_head_attention(g, x, x, x, embed_dim, num_heads, *rest)[0]

    def feed_forward(x: Flow) -> Flow:
        hidden = linear(g, x, *inner)
        return linear(g, gelu(g, hidden) if use_gelu else arithmetic.activate(g, hidden, "relu"), *outer)

    x = src
    for block, (weight, bias) in ((attend, first_norm), (feed_forward, second_norm)):
        if norm_first:
            x = add(g, x, block(layer_norm(g, x, [embed_dim], weight, bias, eps)))
        else:
            x = layer_norm(g, add(g, x, block(x)), [embed_dim], weight, bias, eps)
    return x
