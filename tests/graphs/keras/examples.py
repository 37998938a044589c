"""Small models that between them reach every entry of the reader's tables, with settings off their defaults.

Each is the shapes of its inputs and a function of them. A function that returns a list has several outputs.
"""

import keras
import numpy as np
from keras import layers as L, ops

from exporter.adapters.graphs.keras import activations, layers
from tests.keras_models import lively
from tests.support import rows

FIRST = {"data_format": "channels_first"}
SEQUENCES = {"return_sequences": True}
VECTOR, SEQUENCE, IMAGE = [(4,)], [(5, 4)], [(6, 7, 4)]
MODES = ("one_hot", "multi_hot", "count")
TOKENS, MASK = "tokens", "mask"


def each(*makers):
    """One output for each of these layers."""
    return lambda x: [make()(x) for make in makers]


def chain(*makers):
    def forward(x):
        for make in makers:
            x = make()(x)
        return x

    return forward


def embedded(tokens):
    return L.Embedding(7, 4, mask_zero=True)(tokens)


def pooled(x):
    """Shows whether x carries a mask."""
    return L.GlobalAveragePooling1D()(x)


def augmentations(x):
    needed = {"factor": 0.4, "height_factor": 0.3, "width_factor": 0.3, "value_range": (0, 255)}
    special = {"RandomPosterization": {"factor": 4}, "Solarization": {"addition_factor": 0.3}}
    for name in layers.AUGMENTATIONS:
        if kind := getattr(L, name, None):
            takes = kind.__init__.__code__.co_varnames[: kind.__init__.__code__.co_argcount]
            x = kind(**special.get(name) or {key: needed[key] for key in needed if key in takes})(x)
    return L.RandomCrop(6, 7)(x)


def encoder_decoder(source, target):
    _, *state = L.LSTM(3, return_state=True)(embedded(source))
    return L.LSTM(3, return_state=True, **SEQUENCES)(embedded(target), initial_state=state)


def nested_twice(x):
    a, b = keras.Input((4,), name="a"), keras.Input((4,), name="b")
    inner = keras.Model({"z": a, "y": b}, {"v": L.Dense(4)(a) - b, "u": L.Dense(4)(b)})
    first = inner({"y": x, "z": 2 * x})
    second = inner({"z": first["u"], "y": first["v"]})
    return [first["v"], second["u"], second["v"] + 1]


def shared_between_models(x):
    torso = L.Dense(4, "tanh")
    return [keras.Sequential([keras.Input((4,)), torso, L.Dense(n)])(x) for n in (2, 3)]


def transformer(tokens):
    x = embedded(tokens)
    before = pooled(L.Dense(2)(L.Dense(2)(L.Dense(2)(x))))
    attended = L.MultiHeadAttention(2, 3)(x, x)
    return [L.Dense(2)(before), pooled(attended), pooled(L.Add()([x, attended]))]


LAYERS = {
    "activations": (
        VECTOR,
        lambda x: [
            L.Activation(name)(3 * x) for name in (*activations.PLAIN, *activations.COMPOSED) if name != "exp"
        ],
    ),
    "activation layers": (
        SEQUENCE,
        each(
            lambda: L.ReLU(1.5, 0.1, 0.3),
            lambda: L.LeakyReLU(0.15),
            lambda: L.ELU(0.4),
            lambda: L.PReLU(shared_axes=[1]),
            lambda: L.Softmax(1),
            lambda: L.Softmax([1, 2]),
            lambda: L.Dense(3, L.Softmax(axis=1)),
            lambda: L.Dense(3, L.LeakyReLU(0.4)),
            lambda: L.Dense(3, ops.gelu),
            lambda: L.Dense(3, use_bias=False, name="query_tower"),
        ),
    ),
    "noise": (
        IMAGE,
        chain(
            lambda: L.Dropout(0.5),
            lambda: L.AlphaDropout(0.5),
            lambda: L.GaussianDropout(0.5),
            lambda: L.GaussianNoise(1),
            lambda: L.SpatialDropout2D(0.5),
            lambda: L.Reshape((2, 3, 7, 4)),
            lambda: L.SpatialDropout3D(0.5),
            lambda: L.Reshape((-1, 4)),
            lambda: L.SpatialDropout1D(0.5),
            lambda: L.ActivityRegularization(0.1),
            L.Identity,
            lambda: L.Dense(2),
        ),
    ),
    "augmentations": (
        [(6, 7, 3)],
        lambda x: L.Dense(2)(L.Pipeline([L.RandomFlip(), L.Rescaling(2)])(augmentations(x))),
    ),
    "einsum": (
        SEQUENCE,
        each(
            lambda: L.EinsumDense("abc,cde->abde", (5, 2, 3), "tanh", bias_axes="de"),
            lambda: L.EinsumDense("abc,bcd->ad", 3),
            lambda: L.EinsumDense("abc,bcd->abd", (5, 2), bias_axes="b"),
            lambda: L.EinsumDense("...x,yx->...y", 2, bias_axes="y"),
        ),
    ),
    "low-rank updates": (
        [TOKENS],
        chain(
            lambda: L.Embedding(7, 4, lora_rank=2, lora_alpha=3),
            lambda: L.Dense(3, lora_rank=2, lora_alpha=5),
            lambda: L.EinsumDense("abc,cd->abd", (5, 2), lora_rank=1),
        ),
    ),
    "1-D windows": (
        SEQUENCE,
        each(
            lambda: L.Conv1D(4, 2, padding="causal", dilation_rate=2, groups=2),
            lambda: L.Conv1DTranspose(3, 3, 2, "same", activation="relu"),
            lambda: L.DepthwiseConv1D(2, 2, "same", 2),
            lambda: L.SeparableConv1D(3, 2, dilation_rate=2, depth_multiplier=2, use_bias=False, **FIRST),
            lambda: L.MaxPooling1D(2, 1),
            lambda: L.AveragePooling1D(3, 2, "same"),
            lambda: L.GlobalMaxPooling1D(keepdims=True),
            lambda: L.GlobalAveragePooling1D(**FIRST),
            lambda: L.AdaptiveAveragePooling1D(3),
            lambda: L.AdaptiveMaxPooling1D(3),
        ),
    ),
    "2-D windows": (
        IMAGE,
        each(
            lambda: L.Conv2D(3, (2, 3), (2, 1), "same", **FIRST),
            lambda: L.Conv2DTranspose(3, (2, 3), (3, 2), output_padding=1, use_bias=False),
            lambda: L.DepthwiseConv2D((3, 2), padding="same", depth_multiplier=2, dilation_rate=2),
            lambda: L.SeparableConv2D(3, 3, 2, "same", depth_multiplier=2, activation="elu"),
            lambda: L.MaxPooling2D((3, 2), 2, "same"),
            lambda: L.AveragePooling2D(2, **FIRST),
            lambda: L.GlobalMaxPooling2D(**FIRST),
            lambda: L.GlobalAveragePooling2D(keepdims=True),
            lambda: L.AdaptiveAveragePooling2D((4, 3)),
            lambda: L.AdaptiveMaxPooling2D((2, 3), **FIRST),
        ),
    ),
    "volumes": (
        [(4, 5, 3, 4)],
        each(
            lambda: L.Conv3D(2, (2, 3, 1), (2, 1, 2), "same", groups=2),
            lambda: L.Conv3DTranspose(2, (2, 1, 3), (1, 2, 2), "same", **FIRST),
            lambda: L.MaxPooling3D((2, 3, 2), 2, "same"),
            lambda: L.AveragePooling3D((3, 2, 2), (2, 1, 1), "same", **FIRST),
            lambda: L.GlobalMaxPooling3D(**FIRST),
            lambda: L.GlobalAveragePooling3D(keepdims=True),
            lambda: L.AdaptiveAveragePooling3D((3, 2, 2)),
            lambda: L.AdaptiveMaxPooling3D((2, 2, 3), **FIRST),
            lambda: L.ZeroPadding3D(((1, 0), (0, 2), (1, 1)), **FIRST),
            lambda: L.Cropping3D(((1, 0), (1, 2), (0, 1))),
            lambda: L.UpSampling3D((2, 1, 3)),
        ),
    ),
    "convolutional LSTMs": (
        [(5, 4, 2), MASK],
        lambda x, mask: [
            *L.ConvLSTM1D(
                2, 2, 2, "same", activation="softsign", return_state=True, unroll=True, **SEQUENCES
            )(x, mask=mask),
            L.ConvLSTM1D(2, 3, padding="same", go_backwards=True)(x[:, :2], initial_state=[x[:, 3], x[:, 4]]),
            L.ConvLSTM1D(1, 1, unroll=True)(
                L.ConvLSTM1D(2, 1, unroll=True, **SEQUENCES)(x[:, :3], mask=mask[:, :3] > 0)
            ),
            L.ConvLSTM2D(2, (2, 1), dilation_rate=(2, 1), use_bias=False, **FIRST)(x[:, :2, None]),
            L.Bidirectional(L.ConvLSTM3D(1, (2, 1, 1), **SEQUENCES))(x[:, :2, :, None, None]),
        ],
    ),
    "encodings": (
        [(5,), TOKENS],
        lambda x, tokens: [
            *(
                L.Discretization([-1, 0, 0.5], output_mode=mode)(ops.round(2 * x) / 2)
                for mode in ("int", *MODES)
            ),
            *(L.CategoryEncoding(7, mode)(tokens) for mode in MODES),
            L.CategoryEncoding(7, "one_hot")(tokens[:, :1]),
            L.CategoryEncoding(7, "count")(tokens, count_weights=x),
        ],
    ),
    "spectral norms": (
        SEQUENCE,
        each(
            lambda: L.SpectralNormalization(L.Dense(3, "tanh"), power_iterations=2),
            lambda: L.SpectralNormalization(L.Conv1D(2, 2, use_bias=False)),
        ),
    ),
    "1-D reshaping": (
        SEQUENCE,
        each(
            lambda: L.ZeroPadding1D((1, 2)),
            lambda: L.ZeroPadding1D(1, **FIRST),
            lambda: L.Cropping1D((2, 1)),
            lambda: L.UpSampling1D(3),
            lambda: L.Permute((2, 1)),
            lambda: lambda x: L.RepeatVector(3)(L.Flatten(**FIRST)(x)),
        ),
    ),
    "2-D reshaping": (
        IMAGE,
        each(
            lambda: L.ZeroPadding2D(((1, 0), (2, 3))),
            lambda: L.Cropping2D(((1, 0), (1, 2)), **FIRST),
            lambda: L.UpSampling2D((2, 3)),
            lambda: L.UpSampling2D((2, 3), interpolation="bilinear", **FIRST),
            lambda: L.UpSampling2D(interpolation="bicubic"),
            lambda: L.Resizing(4, 9),
            lambda: L.Resizing(4, 9, "nearest", crop_to_aspect_ratio=True),
            lambda: L.Resizing(3, 8, "lanczos3", pad_to_aspect_ratio=True, fill_value=2.0),
            lambda: L.Resizing(3, 4, antialias=True),
            lambda: L.Resizing(4, 3, "lanczos5", antialias=True, **FIRST),
            lambda: L.CenterCrop(3, 4),
            lambda: L.CenterCrop(8, 5),
        ),
    ),
    "norms": (
        IMAGE,
        each(
            lambda: L.BatchNormalization(axis=2, epsilon=0.1, center=False),
            lambda: L.BatchNormalization(axis=1, renorm=True),
            lambda: L.LayerNormalization([1, 3], 0.1),
            lambda: L.LayerNormalization(1, center=False, scale=False),
            lambda: L.RMSNormalization([2, 3], 0.1),
            lambda: L.GroupNormalization(2, epsilon=0.1),
            lambda: L.GroupNormalization(3, axis=1, scale=False),
            lambda: L.GroupNormalization(-1, center=False, scale=False),
            lambda: L.UnitNormalization([1, 2]),
            lambda: L.Normalization(1, mean=np.arange(6.0), variance=np.arange(1.0, 7.0)),
            lambda: L.Normalization(None, mean=1.0, variance=4.0, invert=True),
            lambda: L.Rescaling([1, 2, 3, 4], -1),
        ),
    ),
    "merges": (
        [(5, 4), (5, 4), (4,)],
        lambda a, b, c: [
            *(kind()([a, b, c]) for kind in (L.Add, L.Average, L.Maximum, L.Minimum, L.Multiply)),
            L.Subtract()([c, a]),
            L.Concatenate(1)([a, b]),
            L.Dot(1)([a, b]),
            L.Dot((2, 1), normalize=True)([a, c]),
            L.Dot(-1)([c, L.Dense(4)(c)]),
        ],
    ),
    "recurrent": (
        SEQUENCE,
        lambda x: [
            L.SimpleRNN(3, "relu", go_backwards=True, **SEQUENCES)(x),
            *L.GRU(3, reset_after=False, return_state=True, recurrent_activation="hard_sigmoid")(x),
            L.RNN(L.LSTMCell(3, "softsign", use_bias=False, name="memory"), unroll=True)(x),
            L.RNN([L.GRUCell(2), L.SimpleRNNCell(3), L.GRUCell(2)], **SEQUENCES)(x),
        ],
    ),
    "initial state": (
        [(5, 4), (3,), (3,)],
        lambda x, h, c: [
            *L.LSTM(3, return_state=True)(x, initial_state=[h, c]),
            *L.Bidirectional(L.GRU(3, return_state=True), "mul")(x, initial_state=[h, c]),
        ],
    ),
    "bidirectional": (
        SEQUENCE,
        lambda x: [
            L.Bidirectional(L.LSTM(2, **SEQUENCES))(x),
            L.Bidirectional(L.SimpleRNN(2, **SEQUENCES), "ave")(x),
            L.Bidirectional(L.GRU(2), "sum", backward_layer=L.LSTM(2, go_backwards=True))(x),
            *L.Bidirectional(L.RNN(L.GRUCell(2)), None)(x),
        ],
    ),
    "time distributed": (
        [(2, 4, 4, 2)],
        each(
            lambda: L.TimeDistributed(L.Conv2D(2, 3)),
            lambda: L.TimeDistributed(L.Dense(2, "softmax")),
            lambda: L.TimeDistributed(L.Softmax(1)),
            lambda: L.TimeDistributed(
                keras.Sequential(
                    [
                        keras.Input((4, 4, 2)),
                        L.Conv2D(2, 2),
                        L.BatchNormalization(),
                        L.Reshape((9, 2)),
                        L.GRU(2),
                    ]
                )
            ),
        ),
    ),
    "multi-head attention": (
        [(5, 4), (3, 6), (3, 2)],
        lambda q, v, k: [
            L.MultiHeadAttention(2, 3, 5, dropout=0.1, use_bias=False, output_shape=(2, 3))(q, v, k),
            *L.MultiHeadAttention(2, 3, use_gate=True)(
                q, q, return_attention_scores=True, use_causal_mask=True
            ),
            L.MultiHeadAttention(3, 2, sliding_window=2)(q, q),
            L.GroupQueryAttention(3, 4, 2)(q, q[:, :3], 2 * q[:, 2:]),
        ],
    ),
    "attention on images": (
        [(3, 2, 4)],
        lambda x: [
            *L.MultiHeadAttention(2, 3)(x, x, return_attention_scores=True),
            L.MultiHeadAttention(2, 3, attention_axes=2)(x, x),
            L.MultiHeadAttention(2, 3)(x, x, attention_mask=ops.einsum("bijc,bklc->bijkl", x, x) > 0),
        ],
    ),
    "attention": (
        [(5, 4), (3, 6), (3, 4)],
        lambda q, v, k: [
            *L.Attention(use_scale=True)([q, v, k], return_attention_scores=True),
            L.Attention(use_scale=True, score_mode="concat")([q, q], use_causal_mask=True),
            L.Attention(score_mode="concat")([q, k]),
            L.AdditiveAttention()([q, v, k]),
        ],
    ),
    "given masks": (
        [(5, 4), MASK],
        lambda x, mask: [
            L.Softmax()(x[..., 0], mask=mask),
            L.Softmax(1)(x, mask=x > 0),
            L.GlobalAveragePooling1D()(x, mask=mask),
            L.LSTM(3, **SEQUENCES)(x, mask=mask),
            L.GRU(3, go_backwards=True, zero_output_for_mask=True)(x, mask=mask),
            L.SimpleRNN(4, **SEQUENCES)(x, initial_state=x[:, 0], mask=mask),
            L.SimpleRNN(4, unroll=True, **SEQUENCES)(x, initial_state=x[:, 0], mask=mask),
            L.MultiHeadAttention(2, 3)(x, x, attention_mask=mask[:, None, :]),
            L.MultiHeadAttention(2, 3, dropout=0.1)(x, x, attention_mask=mask[:, :, None]),
            L.Attention()([x, x], mask=[mask > 0, mask > 0]),
            pooled(L.BatchNormalization()(x, mask=mask)),
        ],
    ),
    "masks through layers": (
        [TOKENS],
        lambda tokens: [
            pooled(make()(embedded(tokens)))
            for make in (
                lambda: L.Dense(2),
                lambda: L.Dropout(0.5),
                L.LayerNormalization,
                L.RMSNormalization,
                lambda: L.Rescaling(2),
                lambda: L.Conv1D(2, 1),
                lambda: L.Reshape((10, 2)),
                lambda: L.EinsumDense("abc,cd->abd", (5, 2)),
                lambda: L.LSTM(2, **SEQUENCES),
                lambda: L.Bidirectional(L.GRU(2, **SEQUENCES)),
                lambda: L.TimeDistributed(L.Dense(2)),
                lambda: keras.Sequential([keras.Input((5, 4)), L.Dense(2)]),
                lambda: lambda x: x * 2,
                lambda: lambda x: L.Attention()([x, x]),
                lambda: lambda x: L.GroupQueryAttention(2, 2, 1)(x, x),
            )
        ],
    ),
    "masks through merges": (
        [TOKENS, TOKENS, (5, 4)],
        lambda a, b, x: [
            pooled(make()([embedded(a), other]))
            for make in (L.Add, L.Multiply, L.Maximum, L.Concatenate, lambda: L.Concatenate(1))
            for other in (embedded(b), x)
        ],
    ),
    "computed tokens": (VECTOR, lambda x: L.Embedding(7, 2)(3 * ops.tanh(x) + 3.5)),
    "negative tokens": (
        [(4,), TOKENS],
        lambda x, tokens: [L.Embedding(7, 2)(6 * ops.tanh(x)), L.Embedding(7, 2)(tokens - 5)],
    ),
    "masking": (SEQUENCE, lambda x: L.GRU(3)(L.Masking(0.5)(ops.where(x[..., :1] > 0, x, 0.5)))),
    "masked transformer": ([TOKENS], transformer),
    "encoder and decoder": ([TOKENS, TOKENS], encoder_decoder),
    "a nested model called twice": (VECTOR, nested_twice),
    "a layer in two nested models": (VECTOR, shared_between_models),
}

WEIGHT = rows(4, 3, seed=5)


def named(names, *arguments):
    return [getattr(ops, name)(*arguments) for name in names.split()]


OPERATIONS = {
    "further settings": (
        [(4, 4), (4,)],
        lambda x, y: [
            *(ops.ones_like(x, "int32"), ops.zeros_like(x, "int32"), ops.full_like(x, 2.7, "int32")),
            *(ops.cumsum(x * 3, 1, "int32"), ops.prod(x * 3, 1, dtype="int32"), *ops.unstack(x, 4, 2)),
            *(reduce(x, axis=1, keepdims=True) for reduce in (ops.var, ops.logsumexp, ops.norm)),
            ops.glu(x, 1),
            L.GlobalAveragePooling1D(keepdims=True)(x, mask=y > -0.5),
            L.Conv1D(3, 2, lora_rank=2, lora_alpha=5)(x),
            L.MultiHeadAttention(2, 3)(x, x * 2, x * 3, query_mask=y > -1, value_mask=y < 1, key_mask=y != 0),
        ],
    ),
    "operators": (
        [(5, 4), (1, 4)],
        lambda x, y: [
            *(2 - x, x - 2, 3 / (x * x + 1), x / 3, 2 * x + y, x * WEIGHT[:, 0], -x, abs(x), x**2, 2**x),
            *(
                x // 0.7,
                x % 0.7,
                x @ WEIGHT,
                x > y,
                x >= 0,
                x < y,
                x <= 0,
                (x > 0) & ~(y > 0),
                (x > 0) | (y > 0),
            ),
        ],
    ),
    "functions": (
        VECTOR,
        lambda x: [
            *named("abs ceil cos cosh erf exp expm1 floor round sign sin sinh square arctan tanh copy", x),
            *named("log log2 log10 log1p sqrt rsqrt reciprocal", x * x + 1),
            *named("arcsin arccos tan", ops.tanh(x) * 0.9),
            *named("stop_gradient zeros_like ones_like", x),
            ops.round(x, 1),
            ops.full_like(x, 3.0),
            ops.clip(x, -0.5, 0.7),
        ],
    ),
    "pairs": (
        [(4,), (4,)],
        lambda x, y: [
            *named("maximum minimum divide_no_nan equal not_equal logical_xor", ops.round(x), ops.round(y)),
            ops.divide(x, y * y + 1),
            ops.where(x > 0, y, -1.0),
            ops.cast(3 * x, "int32"),
            ops.cast(x > 0, "float32"),
        ],
    ),
    "activation functions": (
        SEQUENCE,
        lambda x: [
            *named("relu relu6 selu sigmoid silu softplus softsign hard_sigmoid hard_silu hard_tanh", 4 * x),
            *named("gelu log_sigmoid sparse_plus sparse_sigmoid tanh_shrink glu", 2 * x),
            *named("celu elu leaky_relu hard_shrink soft_shrink squareplus", x, 0.7),
            *named("softmax log_softmax sparsemax", x, 1),
            ops.gelu(x, approximate=False),
            ops.threshold(x, 0.3, 2.0),
        ],
    ),
    "reductions": (
        SEQUENCE,
        lambda x: [
            *named("mean sum max min amax amin prod std var logsumexp argmax argmin cumsum", x, 1),
            *named("any all", x > -1, 2),
            ops.mean(x, (1, 2), keepdims=True),
            ops.argmax(x, 1, keepdims=True),
            *(ops.norm(x, order, -1) for order in (None, 1, 3)),
            *(ops.arctan2(x, x * x - 1), ops.logaddexp(x, x * 2), ops.hypot(x, x + 1), ops.trunc(x * 3)),
            *(
                ops.arcsinh(x),
                ops.arccosh(x * x + 2),
                ops.arctanh(ops.sin(x) / 2),
                ops.cumprod(x, 1, "float32"),
            ),
            *(ops.isnan(x), ops.isinf(x), ops.isfinite(x), ops.irfft(ops.rfft(x, 6), 5)),
            *(ops.normalize(x, 1, order, epsilon) for order in (1, 2) for epsilon in (None, 3.0)),
        ],
    ),
    "sorting": (
        SEQUENCE,
        lambda x: [
            *named("sort argsort", ops.round(x), 1),
            *named("sort argsort", x),
            *ops.top_k(abs(ops.round(x)), 3),
            ops.sort(ops.cast(3 * x, "int32")),
        ],
    ),
    "along the batch": (
        SEQUENCE,
        lambda x: [
            x - ops.mean(x),
            L.Softmax(0)(x),
            x[1:, :],
            ops.einsum("aij,bij->ab", x, x),
            L.Concatenate(0)([x, 2 * x]),
            ops.reshape(x, (-1, 4)),
            *named("sum std argmax cumsum sort flip", x, 0),
            *named("argmin cumsum", x),
            ops.roll(x, 7),
            ops.repeat(x, 2),
            ops.pad(x, ((1, 0), (0, 0), (0, 1))),
        ],
    ),
    "arranging": (
        SEQUENCE,
        lambda x: [
            ops.reshape(x, (-1, 2, 10)),
            ops.reshape(L.Dense(2)(ops.reshape(x, (-1, 4))), (-1, 10)),
            ops.transpose(x, (0, 2, 1)),
            ops.swapaxes(ops.moveaxis(x, 0, 2), 0, 2),
            ops.squeeze(ops.expand_dims(x, 2), 2),
            ops.concatenate([x, 2 * x], 1),
            ops.hstack([x, 2 * x]),
            ops.stack([x, 2 * x], -1),
            ops.unstack(x, axis=2)[1],
            ops.split(x, 2, 2)[1],
            ops.split(x, [1, 3], 1)[2],
            ops.flip(x, 1),
            ops.roll(x, 2, 1),
            ops.tile(x, (1, 2, 3)),
            ops.repeat(x, 2, 1),
            ops.pad(x, ((0, 0), (1, 2), (0, 1)), constant_values=2.0),
            ops.pad(x, ((0, 0), (1, 2), (2, 1)), "reflect"),
            ops.tril(x, 1),
            ops.triu(x, -1),
        ],
    ),
    "indexing": (
        [(5, 4), TOKENS],
        lambda x, tokens: [
            *(x[:, -1], x[..., 1:3], x[:, ::-2, None, 0], x[:, 3:0:-1]),
            ops.take(x, np.array([3, 1]), axis=2),
            ops.take_along_axis(x, ops.argmax(x, 1, keepdims=True), 1),
            ops.take_along_axis(x, ops.argmax(x[..., :1], 1, keepdims=True), 1),
            ops.one_hot(tokens, 7, axis=1),
            ops.take(rows(7, 2), tokens, axis=0),
        ],
    ),
    "products": (
        [(5, 4), (3, 4)],
        lambda x, y: [
            ops.matmul(x, ops.swapaxes(y, 1, 2)),
            ops.einsum("bik,bjk->bji", x, y),
            ops.dot(x, WEIGHT),
            ops.tensordot(x, rows(4, 5, 2), [[1, 2], [1, 0]]),
            ops.dot_product_attention(
                *(ops.reshape(x * n, (-1, 5, 2, 2)) for n in (1, 2, 3)), is_causal=True
            ),
            ops.dot_product_attention(
                ops.reshape(x, (-1, 5, 2, 2)),
                *(ops.reshape(y * n, (-1, 3, 2, 2)) for n in (1, 2)),
                bias=ops.einsum("bik,bjk->bij", x, y)[:, None],
                mask=x[:, None, :, :3] > -1,
                scale=0.3,
            ),
        ],
    ),
}


def example(shapes, forward):
    """The model, and inputs for it. Every row of tokens and of a mask keeps at least its middle step."""
    starts, given = [], []
    for index, shape in enumerate(shapes):
        random = np.random.default_rng(index)
        if shape in (TOKENS, MASK):
            kept = random.random((3, 5)) > 0.5
            kept[:, 2], kept[0, 0] = True, False
            x = kept * random.integers(1, 7, (3, 5)) if shape == TOKENS else kept.astype(np.float32)
        else:
            x = rows(3, *shape, seed=index)
        starts.append(keras.Input(x.shape[1:], dtype="int32" if shape == TOKENS else None, name=f"x{index}"))
        given.append(x)
    results = forward(*starts)
    results = list(results) if isinstance(results, list | tuple) else [results]
    results.append(L.Dense(1)(L.Flatten()(ops.cast(starts[0], "float32"))))  # a model needs weights
    if len(starts) == 1:
        return lively(keras.Model(starts[0], results)), given[0]
    return lively(keras.Model(starts, results)), given
