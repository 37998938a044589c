"""Numbers have the dtypes that Keras gives them, and so its wrapping and rounding."""

import keras
import numpy as np
import pytest
from keras import layers as L, ops

from tests.keras_models import lively, saved, sequential
from tests.support import rows

RANDOM = np.random.default_rng(0)
PIXELS = RANDOM.integers(0, 256, (3, 4, 6, 2)).astype(np.uint8)
IDS = RANDOM.integers(-(2**31), 2**31, (5, 4))


def model_of(x, dtype, forward):
    start = keras.Input(x.shape[1:], dtype=dtype)
    return lively(keras.Model(start, [*forward(start), L.Dense(1)(ops.cast(start, "float32") * 0)]))


def test_large_integers_are_exact(check):
    def forward(ids):
        return [
            *(ids // 47, ids % 97, ids // -7, ids % -1000, ids * 31 + 7, ids - ids[:, :1], -ids, abs(ids)),
            *(ops.sum(ids, 1), ops.cumsum(ids, 1), ops.max(ids, 1), ops.sort(ids), ops.argmax(ids, 1) - 1),
            *(
                ops.clip(ids, -5, 2**30 + 1),
                ops.where(ids > 2**30 + 1, ids, 3),
                ops.relu(ids),
                ops.round(ids),
            ),
            *(ops.cast(ids, dtype) for dtype in ("int8", "uint8", "int16", "bool")),
            L.Embedding(97, 2)(ids % 97),
            L.GlobalMaxPooling1D()(L.UpSampling1D()(ids[..., None])),
        ]

    check(model_of(IDS, "int32", forward), IDS)


def test_uint8_wraps(check):
    def forward(x):
        return [
            *(x - 128, x * x, x + x[:, :1], x // 3, x % 7, x / 255, x * 0.5, x > 200, ops.floor(x)),
            *(x + np.array([200, 100]), x + np.array([200, 100], np.uint8), x + ops.cast(x, "int8")),
            *(ops.sum(x, 1), ops.cumsum(x, 1), ops.mean(x, 1), x + ops.sum(x > 9), ops.zeros_like(x)),
            *(L.Add()([x, x]), L.Average()([x, x]), L.ZeroPadding2D()(x), L.Rescaling(1 / 255)(x)),
            L.CenterCrop(2, 3)(x),
        ]

    check(model_of(PIXELS, "uint8", forward), PIXELS)


def test_resized_integers_are_rounded(check):
    def forward(x):
        return [
            L.Resizing(8, 3)(x),
            L.Resizing(3, 5, "nearest")(x),
            L.Resizing(7, 9, "lanczos3")(x),
            L.UpSampling2D(interpolation="bilinear")(x),
            L.UpSampling2D((1, 2))(x),
        ]

    check(model_of(PIXELS, "uint8", forward), PIXELS)


def test_floats_become_integers_as_in_keras(check):
    def forward(x):
        return [
            *(ops.cast(x, dtype) for dtype in ("int32", "int8", "uint8")),
            L.Identity(dtype="int32")(x),
            L.Add(dtype="int32")([x, x]),
            L.Rescaling(2.5, 1.5, dtype="int32")(x),
            L.Flatten(dtype="uint8")(x),
            ops.one_hot(ops.argmax(x, 1), 4, dtype="int32"),
            ops.ones_like(x, "int32") + (x > 0),
        ]

    x = rows(5, 4, scale=150)
    check(model_of(x, "float32", forward), x)


def test_a_float_divides_exactly_at_whole_multiples(check):
    x = (np.arange(-20, 20).reshape(10, 4) * 41 * 7).astype(np.float32)
    exported = check(model_of(x, "float32", lambda x: [x // 7.0, x % 41.0]), x)
    assert not list(exported.run(x).values())[1].any()


def test_a_stated_mean_is_rounded_to_float32(check):
    check(sequential((2,), L.Normalization(mean=1e6 + 0.03, variance=1.0), L.Dense(2)), 1e6 + rows(3, 2))


def test_a_row_that_is_all_masked_has_a_logsumexp(check):
    x = np.array([[-1.0, -2.0], [1.0, -2.0]], np.float32)
    check(model_of(x, "float32", lambda x: [ops.logsumexp(ops.where(x > 0, x, -np.inf), 1)]), x)


@pytest.mark.parametrize(("stated", "port"), [("int8", "int64"), ("uint16", "uint16"), ("bool", "float32")])
def test_an_input_is_converted_to_its_stated_dtype(stated, port, check):
    x = np.array([[0, 1, 100, 127], [2, 0, 64, 90]], port)
    check(model_of(x, stated, lambda x: [x * 2 + 100, x + x]), x)


def test_a_nested_model_converts_its_input(check):
    inner = keras.Input((4,), dtype="int32")
    x = rows(5, 4, scale=9)
    check(model_of(x, "float32", lambda x: [keras.Model(inner, inner // 2)(x)]), x)


@pytest.fixture
def with_64_bits():
    """Keras on TensorFlow always has them, and on JAX only if asked."""
    keras.config.set_x64_mode("explicit_x64")
    yield
    keras.config.set_x64_mode("off")


def test_float64_stays_float64(with_64_bits, check):
    """Times of 1e9 seconds, whose differences float32 would lose."""
    x, start = 1e9 + np.random.default_rng(0).random((3, 4)), keras.Input((4,), dtype="float64")
    gaps = start - start[:, :1]
    wide = L.Dense(3, "tanh", dtype="float64")(L.Rescaling(0.125, -1.25e8, dtype="float64")(start))
    model = lively(keras.Model(start, [gaps, wide, L.Dense(2)(gaps)]))
    np.testing.assert_allclose(list(check(model, x).run(x).values())[1], model(x)[1], atol=1e-7, rtol=0)


def test_int64_stays_int64(with_64_bits, check):
    x = IDS * 2**20 + 1
    check(model_of(x, "int64", lambda x: [x - x[:, :1], x // 1000, L.Embedding(7, 2)(x % 7)]), x)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_halves_compute_as_float32(dtype, home, export):
    model, x = sequential((4,), L.Dense(3, dtype=dtype), dtype=dtype), rows(3, 4)
    kernel, bias = (np.asarray(each, np.float32) for each in model.get_weights())
    np.testing.assert_allclose(export(saved(model, home))(x), x @ kernel + bias, atol=1e-6)


def test_an_input_of_text_is_refused(home, refused):
    x, words = keras.Input((2,)), keras.Input((1,), dtype="string", name="words")
    refused(saved(keras.Model([x, words], [L.Dense(1)(x), L.Identity()(words)]), home), "'words'", "string")
