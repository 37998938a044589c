import h5py
import keras
import numpy as np
import pytest

from tests import keras_models
from tests.support import ROOT, assert_close, rows

X = rows(7, 5)


def keras1_file(folder, layers):
    """The layout of Keras 1's save_weights: a group a layer, and no version."""
    with h5py.File(folder / "weights.h5", "w") as file:
        file.attrs["layer_names"] = [name.encode() for name in layers]
        for name, weights in layers.items():
            group = file.create_group(name)
            group.attrs["weight_names"] = np.array([key.encode() for key in weights], "S40")
            for key, value in weights.items():
                group[key] = value
    return folder / "weights.h5"


@pytest.mark.parametrize(
    "names", [("{}_W", "{}_b"), ("{}_W:0", "{}_b:0"), ("{}_W_1:0", "{}_b_1:0"), ("param_0", "param_1")]
)
def test_keras_1_dense_names(names, home, export):
    model = keras_models.sequential((5,), keras.layers.Dense(8, "relu"), keras.layers.Dense(3))
    first, second = (
        {name.format(layer): x for name, x in zip(names, held.get_weights(), strict=True)}
        for layer, held in zip(("dense_1", "dense_2"), model.layers, strict=True)
    )
    path = keras1_file(home, {"dense_1": first, "activation_1": {}, "dense_2": second})
    assert_close(export(path)(X), model(X))


@pytest.mark.parametrize(("kind", "gates"), [("LSTM", "ifco"), ("GRU", "zrh")])
def test_keras_1_keeps_each_gate_apart(kind, gates, home, export):
    settings = {"reset_after": False} if kind == "GRU" else {}
    cell = getattr(keras.layers, kind)(
        4, recurrent_activation=lambda x: keras.ops.clip(0.2 * x + 0.5, 0, 1), **settings
    )
    model = keras_models.sequential((6, 5), cell)
    weights = {
        f"rnn_1_{leaf}_{gate}": part
        for leaf, whole in zip("WUb", cell.get_weights(), strict=True)
        for gate, part in zip(gates, np.split(whole, len(gates), -1), strict=True)
    }
    x = rows(6, 2, 5)
    exported = export(keras1_file(home, {"rnn_1": weights}), guess=True)
    assert_close(exported.step(x)["logits"][-1], model(x.swapaxes(0, 1)))


@pytest.mark.parametrize("name", ["m.keras", "m.weights.h5"])
@pytest.mark.parametrize("mode", ["int8", "int4", "float8"])
def test_a_quantised_file_is_named_as_one(mode, name, home, refused):
    model = keras_models.sequential((6,), keras.layers.Dense(8, "relu"), keras.layers.Dense(4))
    model.quantize(mode)
    refused(keras_models.saved(model, home, name), "is quantised", "--precision int8")


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_a_stored_spec_of_a_keras_1_file_gives_its_releases_answers(release, export):
    """0.1.0 named a tensor `sequential_2/dense_5_W`, and 0.2.0 `sequential_2/dense_5/kernel`."""
    folder = ROOT / "tests/data/releases" / release / "keras1"
    vectors = np.load(folder / "vectors.npz")
    model = export(folder / "weights.h5", spec=folder / "spec.yaml")
    assert_close(model(vectors["obs"]), vectors["logits"])
