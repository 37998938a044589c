import h5py
import keras
import numpy as np
import pytest
from keras import layers

from tests.keras_models import lively, saved, sequential
from tests.support import assert_close, rows

WHOLE = pytest.mark.parametrize("name", ["model.keras", "model.h5"])


@WHOLE
def test_recorded_activations_have_kerass_meanings(name, check):
    names = [
        "gelu",
        "leaky_relu",
        "hard_sigmoid",
        "swish",
        "relu6",
        "hard_silu",
        "softsign",
        "selu",
        "softmax",
    ]
    check(sequential((5,), *(layers.Dense(6, activation=each) for each in names)), rows(7, 5, scale=3), name)


@WHOLE
def test_activation_layers_keep_their_settings(name, check):
    kinds = [
        layers.LeakyReLU(),
        layers.ELU(0.4),
        layers.ReLU(1.5, 0.1, 0.3),
        layers.PReLU(),
        layers.Activation("tanh"),
        layers.Softmax(),
    ]
    check(
        sequential((5,), *(part for kind in kinds for part in (layers.Dense(6), kind))),
        rows(7, 5, scale=3),
        name,
    )


@WHOLE
def test_preprocessing_and_norms(name, check):
    adapted = layers.Normalization()
    adapted.adapt(rows(50, 12) * 3 + 1)
    stack = [
        layers.Flatten(),
        layers.Rescaling(0.5, -1),
        adapted,
        layers.Dense(6),
        layers.BatchNormalization(scale=False),
    ]
    stack += [
        layers.Dropout(0.5),
        layers.Normalization(mean=1.0, variance=4.0),
        layers.LayerNormalization(center=False),
    ]
    model = sequential((3, 4), *stack)
    adapted.finalize_state()  # it keeps a copy of the statistics that were just redrawn
    check(model, rows(7, 3, 4), name)


@WHOLE
def test_nested_shared_residual_and_unicode_layers(name, check):
    inner = keras.Sequential(
        [
            keras.Input((6,)),
            layers.Dense(6, activation="tanh", trainable=False),
            layers.BatchNormalization(),
            layers.Dense(6),
        ]
    )
    shared, start = layers.Dense(6, activation="elu", name="geteilt_ü"), keras.Input((6,))
    x = shared(inner(shared(start)))
    end = layers.Dense(3, name="出力")(layers.Concatenate()([layers.Add()([x, start]), start]))
    check(lively(keras.Model(start, end)), rows(7, 6), name)


def test_operators_and_rank_3_dense(check):
    start = keras.Input((4, 5))
    x = layers.Dense(5, activation="relu")(start)
    check(lively(keras.Model(start, layers.Dense(2)(layers.Flatten()((x + start) * 0.5 - 1)))), rows(7, 4, 5))


@WHOLE
def test_several_inputs_and_outputs_keep_their_names(name, home, export):
    a, b = keras.Input((4,), name="sensors"), keras.Input((4,), name="goal")
    x = layers.Dense(8, activation="relu")(layers.Concatenate()([b, a]))
    model = lively(keras.Model([a, b], [layers.Dense(2, name="steer")(x), layers.Dense(1, name="brake")(x)]))
    feeds = {"sensors": rows(7, 4), "goal": rows(7, 4, seed=1)}
    results = export(saved(model, home, name)).run(feeds)
    for key, wanted in zip(["steer", "brake"], model(list(feeds.values())), strict=True):
        assert_close(results[key], wanted)
    assert list(export(home / name, outputs="brake").outputs) == ["brake"]
    assert export(model).manifest["verified_against"] == "model"


def test_mixed_precision_exports_its_float32_weights(home, export):
    exact, mixed = (
        sequential((5,), layers.Dense(8, activation="relu", dtype=policy), layers.Dense(3, dtype=policy))
        for policy in ("float32", "mixed_float16")
    )
    assert_close(export(saved(mixed, home))(rows(7, 5)), exact(rows(7, 5)))
    assert export(mixed, keep_names=False).sha256 == export(exact, keep_names=False).sha256


@WHOLE
def test_embedding_and_sequences(name, check):
    stack = [
        layers.Embedding(9, 4),
        layers.LSTM(5, return_sequences=True),
        layers.TimeDistributed(layers.Dense(5, activation="relu")),
        layers.GRU(4, reset_after=False),
        layers.Dense(2),
    ]
    model = check(sequential((None,), *stack, dtype="int32"), np.arange(21).reshape(3, 7) % 9, name)
    assert list(model.inputs) == ["obs"]


def test_stateful_layers_get_state_ports(home, export):
    model = lively(keras.Sequential([keras.Input((2, 5), batch_size=3), layers.LSTM(4, stateful=True)]))
    exported, x = export(saved(model, home)), rows(4, 3, 2, 5)
    assert_close(exported.step(x)["logits"], np.stack([model(chunk) for chunk in x]))


def test_a_stateful_convolutional_lstm_gets_state_ports(home, export):
    model = lively(
        keras.Sequential([keras.Input((2, 4, 3), batch_size=3), layers.ConvLSTM1D(2, 2, stateful=True)])
    )
    exported, x = export(saved(model, home)), rows(3, 3, 2, 4, 3)
    assert_close(exported.step(x)["logits"], np.stack([model(chunk) for chunk in x]))


def test_a_flag_overrules_the_file_only_as_a_guess(home, export, refused):
    path = saved(sequential((5,), layers.Dense(8, activation="tanh"), layers.Dense(3)), home)
    refused(path, "the checkpoint says tanh", activation="relu")
    assert export(path, activation="relu", guess=True).operators == ["Gemm", "Relu", "Gemm"]


def test_weights_only_file_follows_ids_and_not_names(home, export):
    stack = [layers.Dense(5, activation="relu", name=f"dense_{20 - i}") for i in range(11)]
    model = sequential((5,), *stack, layers.Dense(5, name="dense_9"))
    exported = export(saved(model, home, "m.weights.h5"))
    assert_close(exported(rows(7, 5)), model(rows(7, 5)))
    assert exported.assumed == {"activation"}


def test_weights_only_file_of_a_subclassed_model(home, export):
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.torso, self.memory, self.head = (
                layers.Dense(6, activation="relu"),
                layers.GRU(4, return_sequences=True),
                layers.Dense(2),
            )

        def call(self, x):
            return self.head(self.memory(self.torso(x)))

    model, x = Net(), rows(3, 8, 5)
    model(x)
    assert_close(
        export(saved(lively(model), home, "m.weights.h5"), guess=True)
        .step(x.swapaxes(0, 1))["logits"]
        .swapaxes(0, 1),
        model(x),
    )


def test_weights_only_file_with_unseen_wiring_is_refused(home, refused):
    start = keras.Input((5,))
    model = keras.Model(start, layers.Dense(2)(layers.Add()([start, layers.Dense(5)(start)])))
    refused(saved(model, home, "m.weights.h5"), "'add'", "--spec")


class Doubling(layers.Dense):
    def call(self, x):
        return 2 * super().call(x)


@WHOLE
@pytest.mark.parametrize(
    ("layer", "word"),
    [
        (lambda: layers.Lambda(lambda x: x * 2), "Lambda"),
        (lambda: Doubling(4), "Doubling"),
        (lambda: type("MonteCarloDropout", (layers.Dropout,), {})(0.5), "MonteCarloDropout"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(layer, word, name, home, refused):
    refused(saved(sequential((3, 5), layer(), layers.Dense(2)), home, name), word)


def test_hdf5_of_recordings_is_no_model(home, refused):
    with h5py.File(home / "rollouts.h5", "w") as file:
        file["obs"], file["rewards"] = rows(4, 3), rows(4)
    refused(home / "rollouts.h5", "not a model")
