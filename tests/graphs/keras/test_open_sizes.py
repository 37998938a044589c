"""Each None of an input stays open, through every layer that Keras takes it for."""

import json

import h5py
import keras
import numpy as np
import pytest
from keras import layers as L, ops

from tests.graphs.keras.examples import FIRST, SEQUENCES, each, embedded, pooled
from tests.keras_models import lively, saved, sequential
from tests.support import assert_close, rows

pytestmark = pytest.mark.filterwarnings("ignore:.*does not support masking")

IMAGES = (None, None, 2), [(2, 7, 10, 2), (1, 4, 3, 2)]
STEPS = (None, 4), [(2, 6, 4), (3, 3, 4)]
CLIPS = (None, None, None, 2), [(2, 3, 5, 4, 2), (1, 2, 4, 7, 2)]

# The shape that the model declares, the shapes that it is run on, and its outputs.
MODELS = {
    "windows": (
        *IMAGES,
        each(
            lambda: L.Conv2D(2, (3, 2), 2, "same"),
            lambda: L.DepthwiseConv2D(3, 3, "same"),
            lambda: L.SeparableConv2D(2, 3, 2),
            lambda: L.Conv2DTranspose(2, 3, 2, "same"),
            lambda: L.MaxPooling2D(3, 2, "same"),
            lambda: L.AveragePooling2D((2, 3), 2, "same"),
            L.GlobalMaxPooling2D,
            lambda: L.AdaptiveAveragePooling2D((3, 2)),
            lambda: L.AdaptiveMaxPooling2D(2),
            lambda: L.GroupNormalization(1),
            lambda: L.BatchNormalization(),
        ),
    ),
    "reshaping": (
        *IMAGES,
        each(
            L.Flatten,
            lambda: L.Reshape((-1, 2)),
            lambda: L.Permute((3, 2, 1)),
            lambda: L.ZeroPadding2D((1, 2)),
            lambda: L.Cropping2D(((1, 1), (0, 2))),
            lambda: L.UpSampling2D((2, 3)),
            lambda: L.UpSampling2D(interpolation="bilinear"),
            lambda: L.UpSampling2D(interpolation="bicubic"),
            lambda: L.Softmax([1, 2]),
            lambda: L.UnitNormalization([1, 2]),
        ),
    ),
    "resizing": (
        *IMAGES,
        each(
            lambda: L.Resizing(5, 4),
            lambda: L.Resizing(5, 4, "nearest", crop_to_aspect_ratio=True),
            lambda: L.Resizing(3, 8, pad_to_aspect_ratio=True, fill_value=2.0),
            lambda: L.Resizing(3, 4, antialias=True),
            lambda: L.Resizing(5, 3, "lanczos3"),
            lambda: L.CenterCrop(5, 4),
        ),
    ),
    "attention on images": (
        *IMAGES,
        lambda x: L.MultiHeadAttention(2, 2)(x, x, return_attention_scores=True),
    ),
    "sequences": (
        *STEPS,
        lambda x: [
            L.Conv1D(2, 3, 2, "causal")(x),
            L.Bidirectional(L.LSTM(2, **SEQUENCES))(x),
            L.GRU(2, go_backwards=True)(L.Masking()(x)),
            L.MultiHeadAttention(2, 2, sliding_window=2)(x, x, use_causal_mask=True),
            L.GroupQueryAttention(2, 2, 1)(x, x[:, ::2]),
            L.AdditiveAttention()([x, x], use_causal_mask=True),
            pooled(L.Concatenate(1)([L.Masking()(x), x])),
            L.Dot(2)([x, x]),
            L.EinsumDense("abc,cd->abd", (None, 2))(x),
        ],
    ),
    "operations": (
        *STEPS,
        lambda x: [
            *(x[:, -1], x[:, 1:-1], x[:, ::-2]),
            *(function(x, 1) for function in (ops.sort, ops.cumsum, ops.flip, ops.var, ops.sparsemax)),
            ops.roll(x, 2, 1),
            ops.tile(x, (1, 2, 1)),
            ops.repeat(x, 2, 1),
            ops.split(x, [2], 1)[1],
            ops.pad(x, ((0, 0), (2, 1), (0, 0)), "reflect"),
            ops.tril(x),
            ops.ones_like(x),
        ],
    ),
    "clips": (
        *CLIPS,
        each(
            lambda: L.TimeDistributed(L.Conv2D(2, 3, 2, "same")),
            lambda: L.TimeDistributed(L.GlobalAveragePooling2D()),
            lambda: L.TimeDistributed(L.Flatten()),
            lambda: L.Conv3D(2, 2, 2, "same"),
            lambda: L.MaxPooling3D(2, padding="same"),
            lambda: L.UpSampling3D((1, 2, 1)),
        ),
    ),
    "channels first": (
        (2, None, None),
        [(2, 2, 5, 6), (1, 2, 4, 3)],
        each(lambda: L.Conv2D(2, 3, 2, "same", **FIRST), lambda: L.Flatten(**FIRST)),
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_one_export_takes_every_size(name, check):
    declared, shapes, forward = MODELS[name]
    x = keras.Input(declared)
    first, *others = (rows(*shape) for shape in shapes)
    exported = check(lively(keras.Model(x, list(forward(x)))), first, also=others)
    assert [isinstance(size, str) for size in exported.inputs["obs"][1:]] == [n is None for n in declared]


def test_masked_tokens_of_any_number(check):
    tokens = keras.Input((None,), dtype="int32")
    x = L.MultiHeadAttention(2, 2)(*[embedded(tokens)] * 2, use_causal_mask=True)
    x = L.TimeDistributed(L.Dense(2))(L.Bidirectional(L.GRU(2, **SEQUENCES))(x))
    given = np.array([[3, 1, 0, 0], [2, 0, 5, 6]])
    exported = check(lively(keras.Model(tokens, x[:, -2:] * 2)), given, also=[given[:, :1]])
    assert isinstance(exported.inputs["obs"][1], str)


def test_a_chain_of_layers_on_any_image(check):
    stack = [L.ZeroPadding2D(), L.SeparableConv2D(2, 3), L.GroupNormalization(1), L.UpSampling2D()]
    model = sequential((None, None, 2), *stack, L.Conv2DTranspose(2, 3, 2, "same"), L.Cropping2D(1))
    check(model, rows(2, 4, 5, 2))


def test_a_u_net_takes_the_sizes_at_which_its_skip_fits(check):
    x = keras.Input((None, None, 1))
    up = L.UpSampling2D()(L.Conv2D(2, 3, padding="same")(L.MaxPooling2D()(x)))
    check(lively(keras.Model(x, L.Concatenate()([up, x]))), rows(2, 4, 6, 1), also=[rows(1, 10, 2, 1)])


def test_keras_2_computes_a_shape_from_open_sizes(home, export):
    """x is flattened to [batch * time, 4] for a Dense, and reshaped back, by way of tf.shape."""

    def layer(kind, name, node, **config):
        return {"class_name": kind, "name": name, "config": {"name": name, **config}, "inbound_nodes": node}

    def function(name, symbol, source, **keywords):
        return layer("TFOpLambda", name, [[source, 0, 0, keywords]], function=symbol)

    layers = [
        layer("InputLayer", "x", [], batch_input_shape=[None, None, 4], dtype="float32"),
        function("shape", "compat.v1.shape", "x"),
        function("rows", "__operators__.getitem", "shape", slice_spec=0),
        function("steps", "__operators__.getitem", "shape", slice_spec=1),
        function("both", "math.multiply", "rows", y=["steps", 0, 0]),
        function("flat", "reshape", "x", shape=[["both", 0, 0], 4]),
        layer("Dense", "dense", [[["flat", 0, 0, {}]]], units=3),
        function("back", "reshape", "dense", shape=[["rows", 0, 0], ["steps", 0, 0], -1]),
    ]
    config = {"name": "m", "layers": layers, "input_layers": [["x", 0, 0]], "output_layers": [["back", 0, 0]]}
    model = sequential((None, 4), L.Dense(3, name="dense"))
    with h5py.File(saved(model, home, "model.h5"), "r+") as file:
        file.attrs["model_config"] = json.dumps({"class_name": "Functional", "config": config})
        file.attrs["keras_version"] = file["model_weights"].attrs["keras_version"] = "2.15.0"
    exported = export(home / "model.h5")
    for x in (rows(2, 5, 4), rows(3, 1, 4)):
        assert_close(exported(x), model(x))


def two_sequences():
    a, b, c = (keras.Input((None, 2), name=name) for name in "abc")
    return lively(keras.Model([a, b, c], L.MultiHeadAttention(1, 2)(L.Add()([a, b]), c)))


def test_sizes_that_must_be_equal_have_one_name(check):
    exported = check(two_sequences(), [rows(2, 3, 2), rows(2, 3, 2, seed=1), rows(2, 5, 2)])
    lengths = {name: shape[1] for name, shape in (exported.inputs | exported.outputs).items()}
    assert lengths["a"] == lengths["b"] == lengths["logits"] != lengths["c"]


def test_input_names_and_fixes_open_sizes(home, export):
    exported = export(saved(two_sequences(), home), input=["b=time,2", "c=5,2"])
    assert exported.inputs == {"a": ["batch", "time", 2], "b": ["batch", "time", 2], "c": ["batch", 5, 2]}
    assert export(home / "model.keras", input=["b=3,2"]).inputs["a"] == ["batch", 3, 2]


def test_samples_do_not_fix_a_size(home, export):
    model, x = sequential((None, 2), L.GRU(2)), rows(3, 4, 2)
    np.savez(home / "samples.npz", obs=x, logits=model(x))
    assert isinstance(export(saved(model, home), expect=home / "samples.npz").inputs["obs"][1], str)


def test_input_gives_a_size_that_a_layer_needs(home, export, refused):
    frames, goal = keras.Input((None, 4, 2), name="frames"), keras.Input((2,), name="goal")
    model = lively(keras.Model([frames, goal], L.Add()([L.ConvLSTM1D(2, 3)(frames), goal])))
    path, feeds = saved(model, home), {"frames": rows(2, 3, 4, 2), "goal": rows(2, 2)}
    refused(path, "ConvLSTM1D", "'frames_1'", "--input")
    assert_close(export(path, input=["frames=3,4,2"])(feeds), model(list(feeds.values())))
