"""JAX functions and Flax layers, off their defaults. Each case is the body of a compact module."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

ACTIVATIONS = {
    "relu": nn.relu,
    "relu6": nn.relu6,
    "hard_tanh": nn.hard_tanh,
    "leaky_relu": partial(nn.leaky_relu, negative_slope=0.2),
    "elu": nn.elu,
    "wide_elu": partial(nn.elu, alpha=0.7),
    "selu": nn.selu,
    "celu": nn.celu,
    "wide_celu": partial(nn.celu, alpha=0.7),
    "gelu": nn.gelu,
    "exact_gelu": partial(nn.gelu, approximate=False),
    "silu": nn.silu,
    "softplus": nn.softplus,
    "mish": jax.nn.mish,
    "soft_sign": nn.soft_sign,
    "hard_sigmoid": nn.hard_sigmoid,
    "hard_swish": nn.hard_swish,
    "sigmoid": nn.sigmoid,
    "tanh": nn.tanh,
    "softmax": nn.softmax,
    "log_softmax": nn.log_softmax,
}


def activations(x):
    return [function(x * 3) for function in ACTIVATIONS.values()] + [nn.log_sigmoid(x), nn.glu(x)]


def mathematics(x):
    small, positive = jnp.tanh(x) * 0.9, jnp.abs(x) + 0.5
    return [
        *(f(x) for f in (jnp.sin, jnp.cos, jnp.arctan, lax.erf, lax.erfc, jnp.negative, jnp.square)),
        *(f(small) for f in (jnp.tan, jnp.arcsin, jnp.arccos, jnp.sinh, jnp.cosh, jnp.arctanh)),
        *(f(small) for f in (jnp.exp, jnp.exp2, jnp.expm1, jnp.log1p)),
        *(f(positive) for f in (jnp.sqrt, lax.rsqrt, jnp.log, jnp.reciprocal)),
        small**3,
        positive**small,
        jnp.arcsinh(x),
        jnp.arccosh(positive + 1),
        jnp.arctan2(x[:, :3], x[:, 3:]),
        jnp.logaddexp(x, small),
        jax.vmap(jax.grad(lambda row: (jnp.sin(row) * row).sum()))(small),
    ]


def choices(x):
    a, b = x[:, :3], x[:, 3:]
    whole = jnp.floor(a * 4).astype(int)
    return [
        *(
            f(a, b)
            for f in (jnp.less, jnp.less_equal, jnp.greater, jnp.greater_equal, jnp.maximum, jnp.minimum)
        ),
        *(f(a > 0, b > 0) for f in (jnp.logical_and, jnp.logical_or, jnp.logical_xor)),
        *(f(x) for f in (jnp.ceil, jnp.round, lax.round, jnp.sign, jnp.isfinite)),
        ~(whole == 1),
        whole != 0,
        whole // 3,
        whole % 3,
        jnp.clip(x, -0.3, 0.7),
        lax.clamp(-jnp.abs(b), a, jnp.abs(b)),
        jnp.where(a > b, a, -1e9),
        jax.vmap(lambda row: lax.cond(row[0] > 0, jnp.sin, jnp.tanh, row))(x),
        lax.select_n(jnp.argmax(a, -1), b[:, 0], b[:, 1], b[:, 2]),
        jax.nn.one_hot(jnp.argmin(x, -1), 6),
    ]


def reductions(x):
    return [
        *(f(x, axis=1) for f in (jnp.sum, jnp.max, jnp.min, jnp.mean, jnp.std, jnp.cumsum, jnp.argmax)),
        jnp.prod(jnp.tanh(x), axis=(1, 2), keepdims=True),
        jnp.any(x > 1, axis=2),
        jnp.all(x < 1, axis=1),
        lax.cumsum(x, 2, reverse=True),
        nn.softmax(x, axis=1),
        nn.logsumexp(x, axis=-1),
        jnp.linalg.norm(x, axis=-1),
    ]


def sorting(x):
    ties = jnp.sign(x)
    return [
        jnp.sort(x, axis=1),
        jnp.sort(x, descending=True),
        jnp.argsort(ties),
        jnp.argsort(ties, descending=True),
        jnp.lexsort([x, ties]),
        *lax.top_k(x, 3),
        lax.top_k(ties, 2)[1],
        jnp.median(x, axis=-1),
    ]


def bits(x):
    whole, count = jnp.floor(x * 40).astype(int), jnp.argsort(x)
    return [whole << count, whole >> count, lax.shift_right_logical(whole, count), whole & 12, ~whole | 3]


def views(x):
    first, rest = jnp.split(x, [1], axis=2)
    return [
        x.transpose(2, 0, 1).reshape(4, -1).T.reshape(x.shape[0], 2, 4),
        lax.reshape(x, (x.shape[0], 8), dimensions=(0, 2, 1)),
        jnp.concatenate([rest, first, jnp.ones_like(first)], -1),
        jnp.stack(jnp.unstack(x, axis=1)[::-1], -1),
        x[:, ::-1, 1::2],
        jnp.tile(x, (1, 2, 3)),
        jnp.repeat(x, 2, axis=1),
        jnp.roll(x, 1, axis=2),
        jnp.pad(x, ((0, 0), (1, 0), (2, 1)), constant_values=0.5),
        jnp.pad(x, ((0, 0), (0, 0), (2, 1)), "reflect"),
        lax.pad(x, 0.5, ((0, 0, 0), (1, -1, 2), (0, 1, 1))),
        lax.associative_scan(jnp.add, x, axis=1),
        jnp.tril(x, 1) + jnp.arange(4),
        jnp.broadcast_to(first, (x.shape[0], 2, 5)),
    ]


def indexing(x):
    best = jnp.argmax(x[:, 0], -1)
    return [
        x[:, :, np.array([3, -1, 0])],
        x[:, np.array([[1], [0]]), np.array([2, 9])],
        x[jnp.arange(x.shape[0]), 1, best],
        jnp.take_along_axis(x, jnp.argmin(x, 2, keepdims=True), 2),
        jnp.linspace(-1, 1, 3)[best],
        jax.vmap(lambda row, place: row[:, place])(x, best),
        lax.dynamic_slice_in_dim(x, 3, 2, axis=2),
        lax.dynamic_update_slice(x, x[:, :1, :2] * 2, (0, 1, 1)),
        x.at[:, 1].set(0.5),
        x.at[:, :, 1:3].add(x[:, :, :2]),
        x.at[:, :, np.array([3, 0])].multiply(3.0),
    ]


def computed_indices(x):
    each, best = jnp.arange(x.shape[0]), jnp.argmax(x[:, 0], -1)
    wild, pair = (jnp.argsort(x[:, 0]) * 4 - 6), x[:, 1, :2]  # -6, -2, 2 and 6, of which two are out of range
    return [
        jax.vmap(lambda row, at: row[:, at])(x, wild),
        jax.vmap(lambda row, at: row.at[:, at].get(mode="fill", fill_value=7.0))(x, wild),
        jnp.take_along_axis(x[:, 0], wild, 1, mode="clip"),
        jnp.take_along_axis(jnp.argsort(x[:, 1]), wild, 1),
        jax.vmap(lambda row, at: lax.dynamic_slice(row, (0, at), (1, 2)))(x, wild[:, 0]),
        jax.vmap(lambda row, new, at: lax.dynamic_update_slice(row, new, (at,)))(x[:, 0], pair, wild[:, 0]),
        x.at[each, 1, best].set(9.0),
        x.at[each, :, wild[:, 0]].set(pair),
        x.at[each, :, wild[:, 0]].add(pair, mode="clip"),
        jax.vmap(lambda row, at: row.at[at].set(row[::-1]))(x[:, 0], wild),
        jax.vmap(lambda row, at: row.at[at // 8].subtract(row))(x[:, 0], wild),
        jax.vmap(lambda row, at: jax.ops.segment_sum(row.T, at // 4, 2))(x, wild),
        jax.vmap(lambda row, at: row.at[at].max(0.1).at[at - 1].min(0.2))(x[:, 0], best),
        x.at[:, np.array([0, 1, 0]), np.array([1, 9, 1])].add(1.0),
    ]


def products(x):
    return [
        nn.Dense(3, use_bias=False)(x),
        nn.DenseGeneral((2, 3), axis=(-1, -2))(x),
        nn.Einsum((4, 2, 3), "btn,nij->btji")(x),
        jnp.einsum("btn,bsn->bst", x, jnp.tanh(x)),
        nn.SelfAttention(2, qkv_features=6, normalize_qk=True)(x, mask=nn.make_causal_mask(x[..., 0])),
        jax.nn.dot_product_attention(*[jnp.tanh(x)[:, :, None]] * 3, is_causal=True),
        nn.Embed(4, 3)(jnp.argmax(x, -1)),
        nn.PReLU()(x),
    ]


def norms(x):
    return [
        nn.LayerNorm(1e-2)(x),
        nn.LayerNorm(1e-2, use_bias=False, use_fast_variance=False)(x),
        nn.LayerNorm(1e-2, use_scale=False, reduction_axes=(1, 2), feature_axes=(1, 2))(x),
        nn.LayerNorm(1e-2, reduction_axes=(1, 2))(x),
        nn.LayerNorm(1e-2, reduction_axes=1)(x),
        nn.RMSNorm(1e-2)(x),
        nn.GroupNorm(2, epsilon=1e-2)(x),
        nn.InstanceNorm(1e-2)(x),
        nn.BatchNorm(True, epsilon=1e-2)(x),
        nn.BatchNorm(True, axis=1, use_scale=False)(x),
        # Statistics of one axis that are laid along the other are no layer norm.
        (x - x.mean(-1)[:, None]) * lax.rsqrt(x.var(-1) + 1e-2)[:, None],
    ]


def convolutions(x):
    return [
        nn.Conv(3, (3, 2), (2, 1))(x),
        nn.Conv(4, (2, 2), padding=((1, 0), (2, 1)), kernel_dilation=2, feature_group_count=2)(x),
        nn.Conv(2, (3, 3), padding="CIRCULAR", use_bias=False)(x),
        nn.Conv(2, (2,), padding="CAUSAL")(x),
        nn.ConvTranspose(3, (3, 2), (2, 3))(x),
        nn.ConvTranspose(1, (2, 3), (2, 2), "VALID", transpose_kernel=True)(x),
        lax.conv(x, np.linspace(-1, 1, 20, dtype=np.float32).reshape(1, 5, 2, 2), (1, 1), "VALID"),
        nn.max_pool(x, (3, 2), (2, 1), "SAME"),
        nn.avg_pool(x, (2, 2), (1, 2), "SAME"),
        nn.avg_pool(x, (3, 3), padding="SAME", count_include_pad=False),
        nn.pooling.min_pool(x, (1, 2)),
        jax.image.resize(x, (x.shape[0], 7, 8, 2), "nearest"),
        jax.image.resize(x, (x.shape[0], 7, 8, 2), "bilinear"),
    ]


def volumes(x):
    return [
        nn.Conv(3, (2, 3, 2), (1, 2, 2), kernel_dilation=(2, 1, 1))(x),
        nn.ConvTranspose(2, (2, 2, 3), (2, 1, 2))(x),
        nn.max_pool(x, (2, 2, 3), (1, 2, 2), "SAME"),
        nn.avg_pool(x, (2, 3, 2), (2, 1, 1)),
        lax.reduce_window(x, 0.0, lax.add, (1, 2, 2, 1, 1), (1,) * 5, "VALID", None, (1, 2, 1, 1, 1)),
        lax.reduce_window(jnp.argsort(x, 2) + 2**30, -(2**31), lax.max, (1, 1, 2, 1, 1), (1,) * 5, "SAME"),
    ]


def sequences(x):
    return [
        nn.RNN(nn.OptimizedLSTMCell(3))(x),
        nn.Bidirectional(nn.RNN(nn.GRUCell(2, activation_fn=nn.soft_sign)), nn.RNN(nn.SimpleCell(2)))(x),
        lax.scan(lambda h, row: (jnp.tanh(h + row),) * 2, x[:, 0], x.swapaxes(0, 1), reverse=True)[1][0],
        lax.fori_loop(0, 3, lambda i, h: jnp.tanh(h) + i, x),
        lax.while_loop(lambda s: s[0] < 5, lambda s: (s[0] + 2, jnp.sin(s[1])), (0, x))[1],
        nn.remat(nn.Dense)(2)(x),
    ]


def ensembles(x):
    def stacked(layer, in_axes):
        return nn.vmap(layer, {"params": 0}, {"params": True}, in_axes=in_axes, axis_size=2)

    hidden = nn.relu(stacked(nn.LayerNorm, 0)(1e-2)(stacked(nn.Dense, None)(4)(x)))
    values = stacked(nn.Dense, 0)(1)(hidden)
    return [values.min(0), values.squeeze(-1).T]


def running_totals(x):
    totals = (lax.cumsum, lax.cumprod, lax.cummax, lax.cummin, lax.cumlogsumexp)
    halves = jnp.round(x * 4) / 4 * 2
    return [
        *(total(x, axis, axis == 1) for total in totals for axis in (1, 2)),
        *(lax.round(halves, way) for way in lax.RoundingMethod),
        jnp.cbrt(x),
        jax.vmap(lambda row: row.at[(row > 0) * 1].max(row).at[(row > 1) * 2].multiply(row))(x[:, 0]),
        *(jnp.searchsorted(jnp.array([-1.0, 0, 0.5]), halves, side) for side in ("left", "right")),
    ]


def spectra(x):
    z = jnp.fft.rfft(x, 6)
    turned = jnp.fft.fft2(x) * jnp.exp(1j * x) / (2 + z[..., :1].conj() ** 2 / 99)
    return [jnp.abs(z), jnp.fft.irfft(z[..., ::-1], 7), turned.real, jnp.fft.ifft(turned, axis=1).imag]


def further_settings(x):
    return [
        *(reduce(x > 0, axis) for reduce in (jnp.all, jnp.any) for axis in (1, (1, 2))),
        *(nn.BatchNorm(True, epsilon=epsilon)(x) for epsilon in (0.1, 0.5)),
        *(jnp.tile(x, (1, 1, 3)), jnp.tile(x, (1, 2, 1)), lax.dynamic_slice_in_dim(x, 1, 1, axis=1)),
        lax.dot_general((x * 9).astype(jnp.int32), (x * 5).astype(jnp.int32), (((2,), (2,)), ((0,), (0,)))),
    ]


CASES = {
    further_settings: (2, 4),
    running_totals: (3, 5),
    spectra: (3, 5),
    activations: (6,),
    mathematics: (6,),
    choices: (6,),
    reductions: (2, 4),
    sorting: (2, 4),
    bits: (6,),
    views: (2, 4),
    indexing: (2, 4),
    computed_indices: (2, 4),
    products: (2, 4),
    norms: (4, 4),
    convolutions: (5, 4, 2),
    volumes: (3, 4, 3, 2),
    sequences: (2, 4),
    ensembles: (5,),
}
