"""Random layers at random opsets, against the frameworks that define them."""

import flax.linen as linen
import keras
import numpy as np
import onnx
import pytest
import torch
import yaml
from hypothesis import given, settings, strategies as st
from torch import nn

from tests import flax_models, keras_models
from tests.support import assert_close, rows
from tests.torch_models import assert_same, lively, mlp, pickled, saved

OPSETS = st.integers(11, 23)
WIDTHS = st.lists(st.integers(2, 9), min_size=3, max_size=6)
FLAGS = {
    "identity": nn.Identity, "relu": nn.ReLU, "tanh": nn.Tanh, "elu": nn.ELU, "selu": nn.SELU,
    "gelu": nn.GELU, "gelu_tanh": lambda: nn.GELU("tanh"), "Swish": nn.SiLU,
    "leaky-relu": nn.LeakyReLU, "sigmoid": nn.Sigmoid,
    "softplus": nn.Softplus, "mish": nn.Mish, "celu": nn.CELU, "hard_swish": nn.Hardswish, "relu6": nn.ReLU6,
}  # fmt: skip


@settings(max_examples=40)
@given(widths=WIDTHS, opset=OPSETS, data=st.data())
def test_dense_torch(widths, opset, data, home, export):
    names = [data.draw(st.sampled_from(sorted(FLAGS))) for _ in widths[2:]]
    module = mlp(*widths, activation=[FLAGS[name] for name in names], bias=data.draw(st.booleans()))
    assert_same(export(saved(module, home), activation=names, opset=opset), module)


@pytest.mark.parametrize(
    ("opset", "ir_version"), zip(range(11, 24), [6, 7, 7, 7, 8, 8, 8, 8, 9, 9, 10, 10, 11], strict=True)
)
def test_each_kind_of_layer_at_each_opset(opset, ir_version, home, export):
    layers = keras.layers
    start = keras.Input((8,), dtype="int32")
    x = layers.Conv1D(4, 3, padding="causal", dilation_rate=2)(layers.Embedding(9, 3)(start))
    x = layers.AveragePooling1D(2, 1, "same")(
        layers.MaxPooling1D(2, 1, "same")(layers.BatchNormalization()(x))
    )
    y = layers.LSTM(4, return_sequences=True)(layers.PReLU()(layers.LayerNormalization()(x)))
    parts = [
        layers.GlobalAveragePooling1D()(x),
        layers.GRU(3)(x + y),
        layers.LSTM(2, recurrent_activation="hard_sigmoid")(y),
    ]
    model = keras_models.lively(
        keras.Model(start, layers.Dense(3, activation="log_softmax")(layers.Concatenate()(parts)))
    )
    exported, tokens = export(keras_models.saved(model, home), opset=opset), np.arange(24).reshape(3, 8) % 9
    assert_close(exported(tokens), model(tokens))
    proto = onnx.load(exported.path)
    assert (proto.opset_import[0].version, proto.ir_version) == (opset, ir_version)


@given(rank=st.integers(1, 2), opset=OPSETS, data=st.data())
def test_conv_torch(rank, opset, data, home, export):
    def sizes(least, most):
        return tuple(data.draw(st.integers(least, most)) for _ in range(rank))

    conv = getattr(nn, f"Conv{rank}d")(
        4, 6, sizes(1, 3), sizes(1, 2), sizes(0, 2), sizes(1, 2), data.draw(st.integers(1, 2))
    )
    pool = getattr(nn, f"{data.draw(st.sampled_from(['Max', 'Avg']))}Pool{rank}d")(
        sizes(2, 3), sizes(1, 2), sizes(0, 1)
    )
    pool.count_include_pad = data.draw(st.booleans())
    shape = (4, *sizes(10, 12))
    body = nn.Sequential(conv, nn.PReLU(6), pool, nn.Flatten())
    module = lively(nn.Sequential(*body, nn.Linear(body(torch.zeros(1, *shape)).shape[1], 3)))
    assert_same(export(pickled(module, home), opset=opset), module, *shape)


@settings(max_examples=12)
@given(opset=OPSETS, data=st.data())
def test_conv_keras(opset, data, home, export):
    def pick(*options):
        return data.draw(st.sampled_from(options))

    layout = {"data_format": pick("channels_last", "channels_first")}
    conv = keras.layers.Conv2D(
        4,
        (pick(2, 3), pick(1, 4)),
        pick(1, 2),
        pick("same", "valid"),
        groups=pick(1, 2),
        activation="elu",
        **layout,
    )
    pool = pick(keras.layers.MaxPooling2D, keras.layers.AveragePooling2D)(
        pick(2, 3), pick(1, 2), pick("same", "valid"), **layout
    )
    end = pick(keras.layers.Flatten, keras.layers.GlobalMaxPooling2D)(**layout)
    model, x = (
        keras_models.sequential((8, 11, 10), conv, pool, end, keras.layers.Dense(3)),
        rows(3, 8, 11, 10),
    )
    assert_close(export(keras_models.saved(model, home), opset=opset)(x), model(x))


@settings(max_examples=10)
@given(
    size=st.integers(2, 4),
    stride=st.integers(1, 3),
    padding=st.sampled_from(["same", "valid"]),
    kind=st.sampled_from(["max", "average"]),
    opset=OPSETS,
)
def test_conv_flax(size, stride, padding, kind, opset, home, export):
    def network(x):
        x = linen.relu(linen.Conv(3, (size, size), stride, padding.upper())(x))
        x = (linen.max_pool if kind == "max" else linen.avg_pool)(x, (2, 2), (2, 2), padding.upper())
        return linen.Dense(2)(x.reshape(len(x), -1))

    module, x = flax_models.Compact(network), rows(3, 9, 10, 2)
    variables = flax_models.initialised(module, x)
    layers = [{"op": "conv", "weights": "Conv_0", "stride": stride, "padding": padding, "activation": "relu"}]
    layers += [
        {"op": f"{kind}_pool", "size": 2, "padding": padding},
        {"op": "flatten"},
        {"op": "dense", "weights": "Dense_0"},
    ]
    (home / "spec.yaml").write_text(yaml.dump({"inputs": {"obs": [9, 10, 2]}, "layers": layers}))
    assert_close(export(variables, spec=home / "spec.yaml", opset=opset)(x), module.apply(variables, x))


@given(
    kind=st.sampled_from([nn.LSTM, nn.GRU]),
    sizes=st.tuples(st.integers(1, 6), st.integers(1, 6), st.integers(1, 3)),
    opset=OPSETS,
)
def test_recurrent_torch(kind, sizes, opset, home, guess):
    module, x = lively(kind(*sizes)), rows(8, 3, sizes[0])
    assert_close(guess(saved(module, home), opset=opset).step(x)["logits"], module(torch.tensor(x))[0])


@settings(max_examples=16)
@given(opset=OPSETS, data=st.data())
def test_recurrent_keras(opset, data, home, export):
    flags = {name: data.draw(st.booleans()) for name in ("use_bias", "return_sequences", "reset_after")}
    gates = {
        "recurrent_activation": data.draw(st.sampled_from(["sigmoid", "hard_sigmoid"])),
        "activation": data.draw(st.sampled_from(["tanh", "relu"])),
    }
    is_gru = data.draw(st.booleans()) or flags.pop("reset_after") is None
    model, x = (
        keras_models.sequential(
            (None, 4), (keras.layers.GRU if is_gru else keras.layers.LSTM)(3, **flags, **gates)
        ),
        rows(2, 6, 4),
    )
    assert_close(export(keras_models.saved(model, home), opset=opset)(x), model(x))
