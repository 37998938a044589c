"""Lengths and image sizes that stay open, each tried at several sizes against JAX."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import keras
import numpy as np
import pytest
from jax import lax

import exporter
from tests import keras_models
from tests.flax_models import Compact, initialised
from tests.support import assert_close, rows


def assert_holds(export, body, stated, samples):
    module = Compact(lambda x: {f"y{place}": y for place, y in enumerate(body(x))})
    variables = initialised(module, samples[0])
    model = export(variables, model=module, input=stated)
    for x in samples:
        got = model.run(x)
        for name, wanted in jax.jit(module.apply)(variables, x).items():
            assert_close(got[name], wanted)
    return model


def sequences(*lengths):
    return [rows(2, length, 4) for length in lengths]


def test_attention_at_any_length_of_its_position_table(export):
    def encoder(ids):
        x = nn.Embed(30, 4)(ids) + nn.Embed(40, 4)(jnp.arange(ids.shape[1]))
        mask = nn.combine_masks(nn.make_causal_mask(ids), nn.make_attention_mask(ids > 0, ids > 0))
        x += nn.SelfAttention(2)(nn.LayerNorm()(x), mask=mask)
        return [x, nn.Dense(3)(x.mean(1))]

    samples = [np.random.default_rng(0).integers(0, 30, (2, length)) for length in (5, 1, 40)]
    model = assert_holds(export, encoder, "ids=seq:int64", samples)
    assert (model.inputs["obs"], model.outputs["y0"]) == (["batch", "seq"], ["batch", "seq", 4])
    assert "LayerNormalization" in model.operators


def test_convolutions_at_any_image_size(export):
    def body(x):
        small = nn.Conv(2, (3, 3), 2)(nn.relu(nn.Conv(3, (4, 3), (2, 3))(x)))
        return [
            small,
            nn.Conv(2, (1, 2), (2, 3))(x),
            nn.Conv(2, (3, 3), 2, "VALID")(x),
            nn.max_pool(x, (3, 2), (2, 2), "SAME"),
            nn.avg_pool(x, (3, 3), (2, 1), "SAME", count_include_pad=False),
            nn.ConvTranspose(1, (3, 3), (2, 2))(small),
            nn.GroupNorm(2)(x).mean((1, 2)),
            jax.image.resize(x, (x.shape[0], 2 * x.shape[1], 2 * x.shape[2], 2), "nearest"),
        ]

    samples = [rows(2, *image, 2) for image in ((8, 8), (3, 13), (11, 4))]
    model = assert_holds(export, body, "obs=height,width,2", samples)
    assert model.outputs["y0"] == ["batch", "(height + 3)//4", "(width + 5)//6", 2]


def test_slices_and_sizes_as_numbers(export):
    def body(x):
        x, length = nn.Dense(4)(x), x.shape[1]
        return [
            *(x[:, -1], x[:, 0], x[:, 5], x[:, :3], x[:, -2:], x[:, ::2], x[:, ::-1], x[..., 1::2]),
            jnp.concatenate([x[:, :1], x[:, 1:] - x[:, :-1]], 1),
            x / jnp.sqrt(length) + jnp.arange(length)[:, None] / length,
            x.var(1),
            x.at[:, -1].set(0.0),
            jnp.sort(x, 1),
            jnp.cumsum(x, 1).reshape(x.shape[0], -1),
            jnp.tril(x @ x.swapaxes(1, 2)).reshape(x.shape[0], -1),
            jnp.pad(x, ((0, 0), (0, -length % 4), (0, 0))),
        ]

    assert_holds(export, body, "obs=seq,4", sequences(7, 1, 2, 12))


def test_equal_words_are_equal_sizes_beside_a_batch_that_is_not_open(export):
    def model(params, x, mask):
        return ((x @ params["w"]) * mask[..., None]).sum(1).reshape(len(x), -1)

    weights, feeds = {"w": rows(4, 3)}, {"x": rows(5, 6, 4), "mask": rows(5, 6)}
    exported = export(weights, model=model, input=["x=seq,4", "mask=seq"])
    assert exported.inputs == {"x": ["batch", "seq", 4], "mask": ["batch", "seq"]}
    assert_close(exported(feeds), model(weights, **feeds))


@pytest.mark.parametrize(
    ("function", "inside", "outside"),
    [
        (lambda x: x + jnp.asarray(rows(9, 4))[: x.shape[1]], (1, 9), 10),
        (lambda x: x + lax.dynamic_slice_in_dim(rows(9, 4), 0, x.shape[1]), (1, 9), 10),
        (lambda x: x + nn.Embed(9, 4)(jnp.arange(x.shape[1])), (1, 9), 10),
        (lambda x: lax.top_k(x[..., 0], 3)[0], (3, 20), 2),
        (lambda x: jnp.pad(x, ((0, 0), (2, 2), (0, 0)), "reflect"), (3, 20), 1),
    ],
)
def test_a_bound_becomes_the_range(function, inside, outside, home, export):
    def body(x):
        return [function(nn.Dense(4)(x))]

    assert_holds(export, body, "obs=seq,4", sequences(*inside))
    module = Compact(body)
    variables, spec = initialised(module, *sequences(inside[0])), home / "model.yaml"
    exporter.inspect(variables, model=module, input="obs=seq,4", write_spec=spec)
    export(variables, spec=spec, input=f"obs={inside[1]},4")
    with pytest.raises(exporter.RefusedError):
        export(variables, spec=spec, input=f"obs={outside},4")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: sum(x[:, step] for step in range(x.shape[1])),
        lambda x: x * 2 if x.shape[1] > 6 else x,
        lambda x: x / np.sqrt(x.shape[1]),
        lambda x: x.reshape(x.shape[0], -1, 8),
        lambda x: nn.Dense(2)(x.reshape(x.shape[0], -1)),
    ],
)
def test_a_size_that_cannot_stay_open_is_refused_with_its_line(function, refused):
    module = Compact(lambda x: function(nn.Dense(4)(x)))
    place = f"test_open_sizes.py, line {function.__code__.co_firstlineno}"
    refused(initialised(module, *sequences(4)), place, "'seq'", "--input", model=module, input="obs=seq,4")


def test_flax_cells_at_any_length(export):
    def body(x):
        start = nn.Dense(3)(x[:, 0])
        (c, h), every = nn.RNN(nn.LSTMCell(3), return_carry=True)(x, initial_carry=(start, -start))
        both = nn.Bidirectional(nn.RNN(nn.GRUCell(2)), nn.RNN(nn.SimpleCell(2, activation_fn=nn.relu)))(x)
        return [c, h, every, both, nn.RNN(nn.OptimizedLSTMCell(2))(x)[:, -1]]

    operators = assert_holds(export, body, "obs=seq,4", sequences(3, 1, 9)).operators
    assert [operators.count(name) for name in ("LSTM", "GRU", "Scan")] == [2, 1, 1]


def test_a_spec_keeps_the_length_open(home, export):
    module = Compact(lambda x: nn.Dense(2)(nn.RNN(nn.LSTMCell(3))(nn.Conv(2, (3,), 2)(x))[:, -1]))
    variables, spec = initialised(module, *sequences(3)), home / "model.yaml"
    exporter.inspect(variables, model=module, input="obs=seq,4", write_spec=spec)
    assert export(variables, spec=spec).sha256 == export(variables, model=module, input="obs=seq,4").sha256


def test_none_in_a_live_keras_model_stays_open(export):
    layers = keras.layers
    real = keras_models.sequential(
        (None, 4),
        layers.Lambda(lambda x: keras.ops.sin(x)),
        layers.Conv1D(3, 3, 2, "same"),
        layers.Bidirectional(layers.LSTM(2, return_sequences=True)),
        layers.GRU(3, return_sequences=True, go_backwards=True),
        layers.GRU(3, return_sequences=True, reset_after=False),
        layers.SimpleRNN(2),
    )
    model = export(real)
    assert model.inputs == {"obs": ["batch", "obs_1", 4]}
    for x in sequences(1, 8):
        assert_close(model(x), real(x))
