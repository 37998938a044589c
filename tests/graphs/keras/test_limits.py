"""A fixed batch, what other releases wrote, and what is refused."""

import json
import zipfile

import h5py
import jax
import keras
import numpy as np
import pytest
from keras import layers as L, ops

import exporter
from tests.graphs.keras.examples import SEQUENCES, TOKENS, embedded, example
from tests.keras_models import lively, saved, sequential
from tests.support import assert_close, case, rows

pytestmark = pytest.mark.filterwarnings("ignore:.*does not support masking")


def edited(path, member, change):
    """The .keras file with one of its JSON members changed in place."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    document = json.loads(members[member])
    change(document)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {member: json.dumps(document)}).items():
            archive.writestr(name, content)
    return path


def test_a_fixed_batch_becomes_dynamic(home, export):
    x = keras.Input((2, 3), batch_size=4)
    model = lively(keras.Model(x, L.Dense(2)(ops.reshape(x, (4, 6)))))
    assert_close(export(saved(model, home))(rows(4, 2, 3)[:3]), model(rows(4, 2, 3))[:3])


def test_a_batch_that_the_shapes_spell_out_is_freed_or_kept(home, export, refused):
    x, given = keras.Input((2, 3), batch_size=4), rows(4, 2, 3)
    model = lively(keras.Model(x, ops.reshape(L.Dense(2)(ops.reshape(x, (8, 3))), (4, 4))))
    assert_close(export(saved(model, home))(given[:3]), model(given)[:3])
    model = lively(keras.Model(x, L.Dense(2)(x + rows(4, 2, 3, seed=1))))
    refused(saved(model, home), "--batch-size 4")
    assert_close(export(saved(model, home), batch_size=4)(given), model(given))


def test_recurrent_layers_hand_masks_on_before_keras_3_16(home, export):
    first, second = L.LSTM(3, **SEQUENCES), L.GRU(2)
    implicit, x = example([TOKENS], lambda tokens: second(first(embedded(tokens))))
    explicit = keras.Model(implicit.input, second(first.output, mask=ops.not_equal(implicit.input, 0)))
    path = edited(saved(implicit, home), "metadata.json", lambda file: file.update(keras_version="3.15.0"))
    assert_close(export(path)(x), explicit(x))
    assert not np.allclose(explicit(x), implicit(x)[0], atol=1e-3)


def test_a_functions_defaults_are_its_own_packages(check):
    stack = [L.Dense(4, each) for each in (jax.nn.gelu, ops.leaky_relu, ops.gelu)]
    check(sequential((4,), *stack), rows(7, 4, scale=3))


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"])
def test_half_precision_is_noted(policy, home, export):
    exported = export(saved(sequential((5,), L.Dense(3, dtype=policy)), home), strict=True)
    assert f"Keras runs this model in {policy}" in json.dumps(exported.manifest)


def pooled_after(step):
    tokens = keras.Input((6,), dtype="int32")
    return lively(keras.Model(tokens, L.GlobalAveragePooling1D()(step(embedded(tokens)))))


PADDED = np.array([[1, 2, 0, 0, 0, 0], [3, 1, 2, 4, 0, 0]])
CHANGE_NOTHING = {
    "Reshape": L.Reshape((6, 4)),
    "Permute": L.Permute((1, 2)),
    "Cropping1D": L.Cropping1D(0),
    "cast": lambda x: ops.cast(x, "float32"),
    "concatenate": lambda x: ops.concatenate([x], 1),
    "convert_to_tensor": ops.convert_to_tensor,
    "slice": lambda x: x[:, :6],
    "moveaxis": lambda x: ops.moveaxis(x, 1, 1),
    "reshape": lambda x: ops.reshape(x, (-1, 6, 4)),
    "swapaxes": lambda x: ops.swapaxes(x, 1, 1),
    "transpose": lambda x: ops.transpose(x, (0, 1, 2)),
}


@pytest.mark.parametrize("name", CHANGE_NOTHING)
def test_a_mask_that_depends_on_the_back_end_is_an_assumption(name, home, export, refused):
    model = pooled_after(CHANGE_NOTHING[name])
    refused(saved(model, home), "the mask passes through")
    exported = export(saved(model, home), guess=True)
    assert exported.assumed == {"kept_mask"}
    assert_close(exported({"obs": PADDED}), model.predict_on_batch(PADDED))


@pytest.mark.parametrize(
    "step",
    [
        L.Reshape((12, 2)),
        L.ZeroPadding1D(0),
        ops.stop_gradient,
        lambda x: L.Conv1D(2, 1)(L.Reshape((6, 4))(x)),
    ],
    ids=["a real reshape", "no padding", "no gradient", "never read"],
)
def test_a_mask_that_is_surely_lost_is_no_assumption(step, check):
    check(pooled_after(step), PADDED)


def test_a_spec_holds_no_statistics(home, export):
    def model(mean):
        return sequential(
            (2,), L.Normalization(mean=[mean, 2.0], variance=[3.0, 4.0]), L.Dense(2, name="head")
        )

    def named(built):
        built.layers[0].name = "scaler"
        return built

    exporter.inspect(saved(named(model(1.25)), home), write_spec=home.parent / "spec.yaml")
    later = named(model(-7.0))
    assert_close(export(saved(later, home), spec=home.parent / "spec.yaml")(rows(3, 2)), later(rows(3, 2)))


def test_a_spec_holds_no_bin_boundaries(home, export):
    def binned(scale):
        bins = L.Discretization([-scale, 0, scale], name="bins")
        return sequential((3,), bins, L.Embedding(4, 2, name="table"))

    exporter.inspect(saved(binned(1), home), write_spec=home.parent / "spec.yaml")
    later, x = binned(5), rows(9, 3, scale=3)
    assert_close(export(saved(later, home), spec=home.parent / "spec.yaml")(x), later(x))


def test_a_weight_that_no_layer_reads_is_refused(home, refused):
    path = saved(sequential((5,), L.Dense(3, name="head")), home, "model.h5")
    with h5py.File(path, "r+") as file:
        group = file["model_weights/head"]
        extra = group.attrs["weight_names"][0].replace("kernel", "gain")
        group[extra] = rows(3)
        group.attrs["weight_names"] = [*group.attrs["weight_names"], extra]
    refused(path, "head/gain", "could change its answers")


def test_a_whole_keras_1_file(home, export):
    model = sequential((5,), L.Dense(3, "tanh"))
    dense = {"name": "dense_1", "output_dim": 3, "input_dim": 5, "init": "uniform", "bias": True}
    dense |= {
        "activation": "tanh",
        "batch_input_shape": [None, 5],
        "input_dtype": "float32",
        "W_constraint": None,
    }
    config = [
        {"class_name": "Dense", "config": dense},
        {"class_name": "Dropout", "config": {"name": "d", "p": 0.5}},
    ]
    with h5py.File(home / "model.h5", "w") as file:
        file.attrs.update(
            keras_version="1.2.2", model_config=json.dumps({"class_name": "Sequential", "config": config})
        )
        file.create_group("model_weights").attrs["layer_names"] = [b"dense_1"]
        group = file.create_group("model_weights/dense_1")
        group.attrs["weight_names"] = [b"dense_1_W", b"dense_1_b"]
        group["dense_1_W"], group["dense_1_b"] = model.get_weights()
    assert_close(export(home / "model.h5", strict=True)(rows(3, 5)), model(rows(3, 5)))


def test_an_unknown_setting_is_refused_unless_it_is_off(home, export, refused):
    model = sequential((5,), L.Dense(3, name="head"))

    def with_setting(value):
        return edited(
            saved(model, home), "config.json", lambda x: x["config"]["layers"][1]["config"].update(gain=value)
        )

    refused(with_setting(2), "Dense layer 'head'", "sets gain")
    assert_close(export(with_setting(None))(rows(3, 5)), model(rows(3, 5)))


def test_keras_2_stores_an_authors_function_as_a_bare_name(home, refused):
    (home / "model.h5").write_bytes(case("keras-2-sequential")[0].read_bytes())
    with h5py.File(home / "model.h5", "r+") as file:
        config = json.loads(file.attrs["model_config"])
        config["config"]["layers"][-1]["config"]["activation"] = "lrelu"
        file.attrs["model_config"] = json.dumps(config)
    refused(home / "model.h5", "custom activation 'lrelu'")


def noisy(x):
    return keras.Sequential([keras.Input((3, 4)), L.Dropout(0.5, name="drop")], name="inner")(
        x, training=True
    )


@pytest.mark.parametrize(
    ("forward", "words"),
    [
        (lambda x: ops.median(x, 1), ["Median", "no supported kind"]),
        (lambda x: L.TimeDistributed(L.Softmax(0), name="each")(x), ["'each'", "along the batch"]),
        (lambda x: L.SpectralNormalization(L.Dense(2))(x, training=True), ["training=True"]),
        (lambda x: L.Lambda(lambda y: y, name="mine")(x), ["'mine'", "Python code", "--model"]),
        (lambda x: L.GRU(2, "squareplus")(x), ["squareplus", "recurrent cell"]),
        (lambda x: L.BatchNormalization()(x, training=True), ["training=True"]),
        (noisy, ["'inner/drop'", "training=True"]),
    ],
)
def test_what_is_refused_is_named(forward, words, home, refused):
    x = keras.Input((3, 4))
    refused(saved(keras.Model(x, forward(L.Dense(4)(x))), home), *words)


def test_a_long_repetition_before_a_recurrent_layer(home, refused):
    layers = [keras.Input((4,)), L.RepeatVector(100_000), L.LSTM(4)]
    keras.Sequential(layers).save(home / "m.keras")
    refused(home / "m.keras", "`lstm`")


def call_of(layers):
    return layers[1]["inbound_nodes"][0]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda layers: call_of(layers).update(name="a"), "a call of the layer 'head'"),
        (lambda layers: call_of(layers).pop("kwargs"), "a call of the layer 'head'"),
        (lambda layers: call_of(layers).clear(), "a call of the layer 'head'"),
        (lambda layers: layers[0]["config"].update(batch_shape=[None, -1, 4]), "negative size"),
        (lambda layers: layers[2]["config"].update(epsilon={}), "cannot be {}"),
        (lambda layers: layers[2]["config"].update(epsilon=[]), "cannot be []"),
        (lambda layers: layers[2]["config"].update(epsilon=None), "cannot be None"),
        (lambda layers: layers[2]["config"].update(epsilon="a"), "cannot be 'a'"),
    ],
)
def test_a_damaged_keras_graph(home, refused, change, words):
    given = keras.Input((3, 4))
    result = L.BatchNormalization()(L.Dense(2, name="head")(given))
    keras.Model(given, result).save(home / "old.keras")
    with zipfile.ZipFile(home / "old.keras") as old, zipfile.ZipFile(home / "m.keras", "w") as new:
        config = json.loads(old.read("config.json"))
        change(config["config"]["layers"])
        for name in old.namelist():
            new.writestr(name, json.dumps(config) if name == "config.json" else old.read(name))
    refused(home / "m.keras", words)
