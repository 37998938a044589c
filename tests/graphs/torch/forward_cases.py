"""Forwards as people write them, with their settings off the defaults."""

import math

import torch
from torch import nn
from torch.nn import functional as f

from tests.graphs.torch.cases import code, encoder_layer, padding_mask, tokens

aten = torch.ops.aten


def writes_in_place(m, x):
    y = m.fc(x)
    seen = y[:, 1:4]
    y[:, :2] *= 2
    y[:, 3] = x[:, 0]
    y[:, 4::2].zero_()
    y.view(-1, 2, 4)[:, 1, 1].fill_(3)
    y[y > 1.5] = 0.5
    z = torch.zeros_like(x)
    z[:, [2, 0]] = x[:, :2]
    return [y, seen, z, z.clone().unsqueeze_(1).relu_()]


def routes_to_experts(m, x):
    best, chosen = x.topk(2, -1)
    gates = torch.zeros_like(x).scatter(1, chosen, best.softmax(-1))
    return [gates, x.topk(2, 1, largest=False)[0], f.one_hot(chosen, 5)]


def joins_empty_tensors(m, x):
    """As a cache of keys that starts empty does, and a rotary embedding that turns every column."""
    cached = torch.cat([torch.tensor([]), x], -2)
    return torch.cat([cached[..., :4] * 2, cached[..., 4:], x.new_zeros(x.shape[0], 3, 0)], -1)


def ranks_entries(m, x):
    best, chosen = x.masked_fill(torch.arange(5) > 1, -math.inf).topk(3)
    return [best.softmax(-1), chosen[:, :2], *x.sort(descending=True), x.argsort(1)]


def measures(m, x):
    down, across = torch.meshgrid(torch.arange(3.0), torch.arange(4.0), indexing="ij")
    turned = torch.meshgrid(torch.arange(4.0), torch.arange(3.0), indexing="xy")[0]
    return [
        x * down + across * turned,
        torch.cdist(x, m.codes, p=1),
        torch.tensordot(x, m.codes, ([-1], [1])),
        torch.logaddexp(x, across).addcdiv(x, down + 1, value=3),
        *torch.var_mean(x, 1, keepdim=True),
        *torch.std_mean(x, (1, 2), correction=0),
        x.diagonal(2, 1, 2),
        x.diagonal(1, -1, 1),
        x.diff(2, 1, prepend=x[:, 2:]),
        *x.tensor_split(3, -1),
        x.tensor_split([1, 3], 2)[1],
    ]


def attends_by_hand(m, x):
    batch, time, _ = x.shape
    q, k, v = (part.view(batch, time, 2, 3).transpose(1, 2) for part in m.qkv(x).chunk(3, -1))
    scores = (q @ k.transpose(-2, -1)) / math.sqrt(3)
    scores = scores.masked_fill(torch.ones(time, time).tril() == 0, -math.inf)
    return (scores.softmax(-1) @ v).transpose(1, 2).contiguous().view(batch, time, 6)


def pools_with_a_class_token(m, x):
    x = torch.cat([m.token.expand(x.shape[0], -1, -1), x], 1) + m.places[:, : x.shape[1] + 1]
    queries = m.queries.repeat(x.shape[0], 1, 1)
    return m.attention(queries, x, x)[0]


def with_state(m, x):
    start = (m.h.expand(-1, x.shape[0], -1).contiguous(), torch.zeros(4, x.shape[0], 5) + 0.3)
    steps, (h, c) = m.rnn(x, start)
    return [steps, h.transpose(0, 1), c[-2]]


def cells(m, x):
    h, c = m.lstm(x[:, 0])
    for t in range(1, 3):
        h, c = m.lstm(x[:, t], (h, c))
    return [c, m.relu(h, m.tanh(h, m.gru(x[:, 0], h)))]


def attention(**settings):
    return lambda: nn.MultiheadAttention(8, 2, **settings)


FORWARDS = {
    "arithmetic": code(
        lambda m, x, y: [
            torch.add(x, y, alpha=0.3),
            torch.sub(x, m.w, alpha=2),
            torch.sub(m.w, x, alpha=2),
            1.5 - x,
            -x * y,
            x / (y.abs() + 1),
            2 / (x * x + 1),
            x / m.w.exp(),
            torch.rsub(x, y, alpha=3),
            torch.lerp(x, y, 0.2),
            torch.addcmul(x, y, m.w, value=0.5),
            torch.subtract(x, 1),
            torch.multiply(x, y),
            torch.divide(x, 3),
            torch.true_divide(x, 4),
            torch.negative(x),
            x[:, :, None] - y[:, None],
        ],
        (4,),
        (4,),
        w=(4,),
    ),
    "powers": code(
        lambda m, x: [
            x**2,
            x**3,
            x.abs() ** 0.7,
            2**x,
            x.square(),
            (x.abs() + 1) ** x,
            x.abs().sqrt(),
            (x * x + 1).rsqrt(),
            (x * x + 1).reciprocal(),
            x.exp(),
            x.expm1(),
            x.abs().log1p(),
            (x * x + 1).log(),
            (x * x + 1).log2(),
            (x * x + 1).log10(),
            x * m.w.abs().sqrt(),
        ],
        (4,),
        w=(1, 4),
    ),
    "angles": code(
        lambda m, x, y: [
            x.sin(),
            x.cos(),
            x.tanh().tan(),
            (x.tanh() / 2).asin(),
            (x.tanh() / 2).acos(),
            x.atan(),
            x.sinh(),
            x.cosh(),
            x.erf(),
            (x.tanh() / 2).atanh(),
            torch.arctanh(x.tanh() / 3),
            torch.atan2(x, y),
            torch.arctan2(y, x),
            torch.cross(x, y, dim=1),
            torch.linalg.cross(y, x),
        ],
        (3,),
        (3,),
    ),
    "rounding": code(
        lambda m, x, n: [
            x.floor(),
            x.ceil(),
            x.round(),
            x.trunc(),
            x.sign(),
            x % 0.7,
            torch.fmod(x, 0.7),
            x // 0.4,
            n // 3,
            n % 3,
            torch.div(n - 20, 7, rounding_mode="trunc"),
            (x * 3).long(),
            x.to(n),
            n.type_as(x) / 2,
            x.type(torch.float64),
        ],
        (4,),
        tokens(50, 4),
    ),
    "clipping": code(
        lambda m, x, y: [
            x.clamp(-0.3, 0.6),
            x.clip(max=0.2),
            x.clamp_min(0.1),
            x.clamp_max(0.1),
            x.clamp(m.w, m.w + 1),
            x.clamp(y, y + 1),
            torch.max(x, y),
            torch.min(x, m.w),
            torch.maximum(m.w, x),
            torch.minimum(x, y),
            f.relu6(x * 9),
            aten.elu(x, 0.5, 1.2, 0.8),
            f.celu(x, -2.0),
        ],
        (4,),
        (4,),
        w=(4,),
    ),
    "logic": code(
        lambda m, x, y: [
            torch.where(x > y, x, 0.5),
            x.relu() == 0,
            x.relu() != 0,
            x <= 0.1,
            x >= y,
            ~(x < 0),
            (x > 0) & (y > 0),
            (x > 0) | (y > 0),
            (x > 0) ^ (y > 0),
            torch.logical_and(x > 0, y.relu()),
            torch.logical_or(x > 0, y > 0),
            torch.logical_xor(x > 0, y > 0),
            torch.logical_not(x.relu()),
            torch.bitwise_and(x > 0, y > 0),
            torch.bitwise_or(x > 0, y > 0),
            torch.bitwise_xor(x > 0, y > 0),
            (x > 0).any(1),
            (x > -1).all(1, keepdim=True),
            x.masked_fill(y > 0, -3),
            x.isnan(),
            x.masked_fill(y > 0, math.inf).isinf(),
            x.masked_fill(y > 0, math.inf).isfinite(),
            x.masked_fill(y > 0, -math.inf).nan_to_num(1.0, 2.0, 3.0),
            (x > 0) + (y > 0),
        ],
        (4,),
        (4,),
    ),
    "reductions": code(
        lambda m, x: [
            x.mean((1, 2)),
            x.mean(1, keepdim=True),
            x.sum(2),
            x.prod(1),
            x.amax((1, 2)),
            x.amin(1),
            *x.max(1),
            *x.min(-1, keepdim=True),
            x.argmax(1),
            x.argmin(2, keepdim=True),
            x.var(1),
            x.std(2, unbiased=False),
            x.var((1, 2), correction=2),
            x.logsumexp(1),
            x.cumsum(1),
            (x > 0).sum(1),
        ],
        (3, 4),
    ),
    "norms": code(
        lambda m, x, y: [
            x.norm(dim=1),
            x.norm(1, 2),
            x.norm(3, 1),
            torch.linalg.norm(x, dim=(1, 2)),
            aten.norm(x, 2, [1], True),
            torch.linalg.vector_norm(x, math.inf, -1),
            f.normalize(x, 1, 1, 0.5),
            aten.frobenius_norm(x, [1, 2]),
            f.cosine_similarity(x, y, 2, 1e-3),
            f.pairwise_distance(x, y, 3, 0.1),
            f.mse_loss(x, y, reduction="none"),
            x @ torch.renorm(m.w, 2, 1, 0.4),
            f.layer_norm(x, (4,), m.w[:, 0] + 1, None, 0.2),
        ],
        (3, 4),
        (3, 4),
        w=(4, 2),
    ),
    "views": code(
        lambda m, x: [
            x.view(x.shape[0], 4, -1).softmax(1),
            x.permute(0, 3, 1, 2),
            x.movedim(1, -1),
            x.moveaxis(-1, 1),
            x.swapaxes(1, 2),
            x.mT,
            x.transpose(0, 2).softmax(0).transpose(0, 2),
            x[:, 1, ::2],
            x[..., -3:-1],
            x.narrow(3, 1, 2),
            x[:, :1].squeeze(1),
            x.flip(1, 3),
            x.roll((1, -1), (2, 3)),
            x.unfold(3, 2, 2),
            x.flatten(1).t().t(),
            x.flatten(1).T.T,
            x.mT.reshape_as(x),
            x.view_as(x),
            x.detach().cpu(),
            x.reshape(-1, 4).softmax(1).reshape(x.shape),
            aten.alias(x),
        ],
        (2, 3, 4),
    ),
    "joins": code(
        lambda m, x, y: [
            torch.stack([x, y], 1),
            torch.stack([x, y, x]).mean(0),
            torch.concat([x, y], 1),
            torch.hstack([x, y]),
            torch.concatenate([y, x], -1),
            *x.split(2, 2),
            *x.split([1, 2], 1),
            *x.chunk(3, 2),
            *x.unbind(1),
            x[:, :1].expand(-1, 3, -1),
            x[:, :1].expand_as(y),
            x[:, :1].broadcast_to(y.shape),
            x.repeat(1, 2, 1),
            x.tile(2),
            x.repeat_interleave(2, 1),
            *torch.broadcast_tensors(x[:, :1], y),
        ],
        (3, 5),
        (3, 5),
    ),
    "batches joined and split": code(
        lambda m, x, y: list(m.fc(torch.cat([x, y])).split(x.shape[0])),
        (3,),
        (3,),
        fc=lambda: nn.Linear(3, 2),
    ),
    "indexing": code(
        lambda m, x, n: [
            x[:, [2, 0]],
            x[:, [0, 1], [3, -1]],
            x.index_select(2, torch.tensor([1, 1, 0])),
            m.table[n],
            x.gather(1, n[:, :, None].expand(-1, -1, 2)),
            x[torch.arange(x.shape[0]), n[:, 0]],
            x.tril(1),
            x.triu(),
        ],
        (3, 4),
        tokens(3, 2),
        table=(3, 2, 2),
    ),
    "constants": code(
        lambda m, x: [
            x + torch.arange(4),
            x * torch.arange(1, 3, 0.5),
            x + torch.linspace(-1, 2, 4),
            x @ torch.eye(4, 2),
            torch.ones_like(x),
            torch.full_like(x, 0.3),
            x.new_zeros(x.shape[0], 2),
            x.new_ones(x.shape[0], 2),
            x.new_full((x.shape[0], 1), 2.0),
            torch.full((x.shape[0], 2), 3),
            torch.empty_like(x).fill_(2),
            torch.empty(x.shape[0], 1).zero_(),
            x.new_empty(x.shape[0], 4).copy_(x),
            x + torch.as_tensor([1.0, 2, 3, 4]),
            x @ torch.outer(m.w, m.w),
            x + torch.scalar_tensor(2),
        ],
        (4,),
        w=(4,),
    ),
    "products": code(
        lambda m, x, y: [
            x @ y.mT,
            torch.bmm(x.mT, y),
            x @ m.w,
            x @ m.w[:, 0],
            m.w.T @ x.mT,
            torch.mm(x[:, 0], m.w),
            torch.einsum("bij,bkj->bki", x, y),
            torch.einsum("...j,ejk->...ek", x, m.experts),
            torch.einsum("bij->bj", x),
            x * torch.dot(m.w[0], m.w[1]),
            x * torch.mv(m.w, m.w[0]),
            f.linear(x, m.w.T * 2),
        ],
        (3, 4),
        (3, 4),
        w=(4, 2),
        experts=(2, 4, 3),
    ),
    "constant of a higher rank": code(lambda m, x: (x + m.w)[0], (4,), w=(1, 1, 4)),
    "products at a fixed batch": code(
        lambda m, x, y: [
            torch.einsum("bij,bij,j->b", x, y, m.w[:, 1]),
            torch.baddbmm(x[:, :, :3], x, y.mT, beta=2),
            x.take_along_dim(y[:, :1].argmax(2, keepdim=True), 2),
            torch.addmm(m.w[0], x[:, 0], m.w, beta=0.5, alpha=2),
        ],
        (3, 4),
        (3, 4),
        w=(4, 2),
    ),
    "bilinear": code(lambda m, x, y: m.layer(x, y), (3, 4), (3, 2), layer=lambda: nn.Bilinear(4, 2, 3)),
    "other spellings": code(
        lambda m, x: [
            aten._unsafe_view(x, [-1, 2, 2]),
            *x.unsafe_chunk(2, 1),
            *x.unsafe_split(3, 1),
            aten.__and__(x > 0, x < 1),
            aten._unsafe_index(x, [None, torch.tensor([1])]),
        ],
        (4,),
    ),
    "transformer": code(
        lambda m, x, y: m.block(x.transpose(0, 1), y.transpose(0, 1)).transpose(0, 1),
        (3, 4),
        (2, 4),
        block=lambda: nn.Transformer(4, 2, 1, 1, 6, activation="gelu"),
    ),
    "dropouts": code(
        lambda m, x: f.feature_alpha_dropout(f.alpha_dropout(f.dropout2d(x.tanh(), 0.5, False))), (2, 3, 4)
    ),
    "pools with indices": code(
        lambda m, x: [
            f.max_pool2d(x, 2, return_indices=True)[0],
            f.max_pool1d(x[:, 0], 2, return_indices=True)[0],
        ],
        (2, 4, 4),
    ),
    "volumes": code(
        lambda m, x: [
            m.up(m.conv(x)),
            f.max_pool3d(x, (2, 3, 2), 2, 1, ceil_mode=True),
            f.max_pool3d(x, 2, return_indices=True)[0],
            f.avg_pool3d(x, 2, 1, 1, count_include_pad=False),
            f.adaptive_avg_pool3d(x, (2, 3, 2)),
            f.adaptive_max_pool3d(x, 2),
            f.interpolate(x, (2, 5, 3), mode="trilinear"),
            f.interpolate(x, scale_factor=2),
            f.interpolate(x, (4, 2, 3), mode="nearest-exact"),
        ],
        (2, 3, 4, 4),
        conv=lambda: nn.Conv3d(2, 4, (2, 3, 1), (1, 2, 1), (0, 1, 1), groups=2),
        up=lambda: nn.ConvTranspose3d(4, 1, 2, 2, 1, (1, 0, 1)),
    ),
    "short functions": code(
        lambda m, x, y: [
            x.exp2(),
            x.erfc(),
            x.asinh(),
            (x * x + 2).acosh(),
            x.frac(),
            x.deg2rad(),
            x.rad2deg() / 50,
            x.relu().sinc(),
            x.logit(0.1),
            torch.xlogy(x.relu(), y.abs() + 1),
            torch.hypot(x.relu(), y.relu()),
            torch.fmax(x, y),
            torch.fmin(x, y),
            torch.isclose(x, y, 0.3, 0.4),
            x.round(decimals=1),
            *x.aminmax(dim=1),
            x.relu().count_nonzero(1),
            x.masked_fill(y > 0, math.nan).nansum(1),
            *x.median(1),
            torch.inner(x, m.w),
            torch.linalg.vecdot(x, y),
            torch.bucketize(x, torch.tensor([-1, 0.2, 0.9]), right=True),
            torch.searchsorted(x.sort()[0], y),
        ],
        (4,),
        (4,),
        w=(2, 4),
    ),
    "bits": code(
        lambda m, n: [
            n & 6,
            n | 9,
            n ^ (n + 3),
            ~n,
            n << 3,
            -n >> 2,
            torch.bitwise_left_shift(n, n % 3),
            torch.bitwise_right_shift(n, n % 3),
            torch.isin(n % 5, torch.tensor([1, 4]), invert=True),
        ],
        tokens(50, 4),
    ),
    "more arrangements": code(
        lambda m, x, n: [
            torch.dstack([x, x * 2]),
            torch.column_stack([x[:, 0, 0], x[:, 1]]),
            x @ torch.vstack([m.w, m.w * 2]).T,
            x @ torch.diag(m.w, 1)[1:].flipud(),
            x * torch.atleast_1d(m.w[0]) * torch.atleast_2d(m.w),
            torch.atleast_3d(x[:, 0]),
            x.fliplr(),
            x.rot90(3, (1, 2)),
            x.swapdims(1, 2),
            x.ravel().view(x.shape),
            x.hsplit([1])[1],
            x.dsplit(2)[1],
            x * m.w.view(2, 2).vsplit(2)[1].repeat(1, 2),
            torch.linalg.diagonal(x, offset=1),
            x[:, 0].diag_embed(-1),
            x.index_add(2, torch.tensor([1, 1]), x[..., 2:], alpha=2),
            x.index_copy(1, torch.tensor([2, 0]), x[:, :2]),
            x.index_fill(2, torch.tensor([3]), 5),
            x * m.w.masked_scatter(torch.arange(4) > 1, m.w * 2),
            x[:, 0].scatter_add(1, n, x[:, 1, :2]),
        ],
        (3, 4),
        tokens(3, 2),
        w=(4,),
    ),
    "in place": code(writes_in_place, (3,), fc=lambda: nn.Linear(3, 8)),
    "experts": code(routes_to_experts, (5,)),
    "frames share an encoder": code(
        lambda m, x: m.conv(x.flatten(0, 1)).unflatten(0, (-1, 3)),
        (3, 2, 4, 4),
        conv=lambda: nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.GroupNorm(2, 4), nn.ReLU()),
    ),
    "entities share a recurrent layer": code(
        lambda m, x: m.rnn(x.flatten(0, 1))[1][0].reshape(-1, 8),
        (2, 3, 4),
        rnn=lambda: nn.GRU(4, 4, batch_first=True),
    ),
    "attention by hand": code(attends_by_hand, (4, 6), qkv=lambda: nn.Linear(6, 18)),
    "scaled dot product": code(
        lambda m, q, k, mask: [
            f.scaled_dot_product_attention(q, k, k * 2, ~mask[:, None, None], scale=0.9, enable_gqa=True),
            f.scaled_dot_product_attention(k, k, k, is_causal=True),
            f.scaled_dot_product_attention(k, k, k, m.bias),
        ],
        (4, 3, 2),
        (2, 5, 2),
        padding_mask(5),
        bias=(5, 5),
    ),
    "multi-head attention": code(
        lambda m, x, mask: list(m.attention(x, x, x, key_padding_mask=mask)),
        (5, 8),
        padding_mask(5),
        attention=attention(batch_first=True),
    ),
    "cross attention": code(
        lambda m, x, y: m.attention(x.transpose(0, 1), *[y.transpose(0, 1)] * 2, need_weights=False)[
            0
        ].transpose(0, 1),
        (3, 8),
        (4, 6),
        attention=attention(kdim=6, vdim=6, add_bias_kv=True, add_zero_attn=True),
    ),
    "class token": code(
        pools_with_a_class_token,
        (3, 8),
        token=(1, 1, 8),
        places=(1, 9, 8),
        queries=(2, 8),
        attention=attention(batch_first=True),
    ),
    "masked encoder": code(
        lambda m, x, mask: m.block(x, torch.ones(5, 5).triu(1).bool(), mask),
        (5, 8),
        padding_mask(5),
        block=encoder_layer,
    ),
    "decoder": code(
        lambda m, x, y: m.block(x, y, nn.Transformer.generate_square_subsequent_mask(3), tgt_is_causal=True),
        (3, 8),
        (4, 8),
        block=lambda: nn.TransformerDecoderLayer(8, 2, 6, batch_first=True, norm_first=True),
    ),
    "bidirectional lstm": code(
        with_state,
        (3, 4),
        h=(4, 1, 2),
        rnn=lambda: nn.LSTM(4, 5, 2, batch_first=True, bidirectional=True, proj_size=2),
    ),
    "empty tensors": code(joins_empty_tensors, (3, 4)),
    "ranking": code(ranks_entries, (5,)),
    "grids and distances": code(measures, (3, 4), codes=(5, 4)),
    "time-major gru": code(
        lambda m, x: m.rnn(x.transpose(0, 1))[0].mean(0),
        (3, 4),
        rnn=lambda: nn.GRU(4, 5, 2, bias=False, bidirectional=True),
    ),
    "plain rnns": code(
        lambda m, x: [m.tanh(x)[0], m.relu(x)[1][0]],
        (3, 4),
        tanh=lambda: nn.RNN(4, 5, 2, batch_first=True),
        relu=lambda: nn.RNN(4, 3, 1, "relu", batch_first=True),
    ),
    "cells": code(
        cells,
        (3, 4),
        lstm=lambda: nn.LSTMCell(4, 5),
        gru=lambda: nn.GRUCell(4, 5, bias=False),
        tanh=lambda: nn.RNNCell(5, 5),
        relu=lambda: nn.RNNCell(5, 5, nonlinearity="relu"),
    ),
}
