import copy

import flax.linen as linen
import keras
import numpy as np
import pytest
import torch
from torch import nn

import exporter
from tests import flax_models, keras_models
from tests.live.test_objects import Nnx
from tests.support import assert_close, case, rows
from tests.torch_models import Custom, answer, lively, mlp, saved

H5, _, ANSWERS = case("keras-2-policy-weights-value")
X = rows(7, 5)


class TorchPolicy:
    def __init__(self):
        layers = {"value": nn.Linear(16, 1), "layer1": nn.Linear(4, 16), "out": nn.Linear(16, 2)}
        self.model = Custom(lambda m, x: (m.out(h := m.layer1(x).relu()), m.value(h)), **layers)
        self.optimiser = torch.optim.SGD(self.model.parameters(), 0.1)

    def answers(self):
        return np.hstack(answer(self.model, ANSWERS["obs"]))

    def train(self):
        sum(y.square().mean() for y in self.model(torch.tensor(ANSWERS["obs"]))).backward()
        self.optimiser.step()

    def save_and_restore(self, folder):
        self.model.load_state_dict(torch.load(saved(self.model, folder)))


class KerasPolicy:
    def __init__(self):
        start = keras.Input((4,))
        h = keras.layers.Dense(16, activation="relu", name="layer1")(start)
        self.model = keras.Model(
            start, [keras.layers.Dense(2, name="out")(h), keras.layers.Dense(1, name="value")(h)]
        )
        self.model.compile("sgd", ["mse", "mse"])

    def answers(self):
        return np.hstack(self.model(ANSWERS["obs"]))

    def train(self):
        self.model.train_on_batch(ANSWERS["obs"], [0 * ANSWERS["logits"], 0 * ANSWERS["value"]])

    def save_and_restore(self, folder):
        self.model = keras.saving.load_model(keras_models.saved(self.model, folder))


@pytest.mark.parametrize("kind", [TorchPolicy, KerasPolicy])
def test_load_train_restore_and_load_again(kind, home):
    policy, wanted = kind(), np.hstack([ANSWERS["logits"], ANSWERS["value"]])
    assert not np.allclose(policy.answers(), wanted, atol=1e-3)
    assert exporter.load_into(policy.model, H5) is policy.model
    assert_close(policy.answers(), wanted)
    policy.train()
    trained = policy.answers()
    assert not np.allclose(trained, wanted, atol=1e-3)
    policy.save_and_restore(home)
    assert_close(policy.answers(), trained)
    exporter.load_into(policy.model, H5)
    assert_close(policy.answers(), wanted)


def test_square_layers_go_by_order_into_a_new_flax_tree(home):
    module, target = mlp(*[5] * 13), flax_models.Mlp((5,) * 12)
    variables = flax_models.initialised(target, X)
    before = copy.deepcopy(variables)
    assert_close(
        np.asarray(target.apply(exporter.load_into(variables, saved(module, home)), X)), answer(module, X)
    )
    assert (variables["params"]["Dense_0"]["kernel"] == before["params"]["Dense_0"]["kernel"]).all()


def test_batch_norm_into_nnx(home):
    module, target = (
        lively(nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.SiLU(), nn.Linear(8, 3))),
        Nnx(),
    )
    exporter.load_into(target, saved(module, home)).eval()
    assert_close(np.asarray(target(X)), answer(module, X))


@pytest.mark.parametrize(
    ("kind", "layer", "cell"),
    [(nn.LSTM, keras.layers.LSTM, linen.LSTMCell), (nn.GRU, keras.layers.GRU, linen.GRUCell)],
)
def test_recurrent_gates_are_reordered(kind, layer, cell, home):
    module, x = lively(kind(5, 4, batch_first=True)), rows(3, 6, 5)
    path, wanted = saved(module, home), answer(module, x)[0]
    assert_close(
        np.asarray(
            exporter.load_into(keras_models.sequential((6, 5), layer(4, return_sequences=True)), path)(x)
        ),
        wanted,
    )
    target = linen.RNN(cell(4))
    assert_close(
        np.asarray(target.apply(exporter.load_into(flax_models.initialised(target, x), path), x)), wanted
    )


def test_conv_kernels_are_transposed_but_a_flatten_is_not_guessed(home):
    source, x = keras_models.sequential((5, 5, 2), keras.layers.Conv2D(3, (2, 3))), rows(2, 5, 5, 2)
    target = exporter.load_into(nn.Sequential(nn.Conv2d(2, 3, (2, 3))), keras_models.saved(source, home))
    assert_close(answer(target, x.transpose(0, 3, 1, 2)).permute(0, 2, 3, 1).numpy(), source(x))
    source = keras_models.sequential(
        (5, 5, 2), keras.layers.Conv2D(3, 3), keras.layers.Flatten(), keras.layers.Dense(2)
    )
    with pytest.raises(exporter.RefusedError, match="flattened image"):
        exporter.load_into(
            nn.Sequential(nn.Conv2d(2, 3, 3), nn.Flatten(), nn.Linear(27, 2)),
            keras_models.saved(source, home),
        )


def test_names_settle_what_order_cannot(home):
    tree = {name: {"kernel": rows(5, 5, seed=seed)} for seed, name in enumerate(["b", "a", "spare"])}
    path, target = flax_models.saved(tree, home), mlp(5, 5, 5, bias=False)
    with pytest.raises(exporter.RefusedError, match="names="):
        exporter.load_into(target, path, {"spare": None})
    exporter.load_into(target, path, {"b": "0", "a": "2", "spare": None})
    assert_close(answer(target, X).numpy(), np.maximum(X @ tree["b"]["kernel"], 0) @ tree["a"]["kernel"])


def test_a_mismatch_lists_every_problem_and_changes_nothing():
    target = Custom(None, layer1=nn.Linear(4, 16), out=nn.Linear(16, 3), extra=nn.Linear(2, 2))
    before = copy.deepcopy(target.state_dict())
    with pytest.raises(exporter.RefusedError) as caught:
        exporter.load_into(target, H5)
    assert all(f"'{name}'" in str(caught.value) for name in ("out", "value", "extra"))
    torch.testing.assert_close(target.state_dict(), before, rtol=0, atol=0)
    with pytest.raises(TypeError):
        exporter.load_into("model", H5)


@pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated")
@pytest.mark.parametrize("dim", [1, None])
@pytest.mark.parametrize("norm", [nn.utils.weight_norm, nn.utils.parametrizations.weight_norm])
def test_weight_norm_along_another_axis(norm, dim, home):
    trained, normed = (lively(nn.Sequential(norm(nn.Linear(5, 5), dim=dim)), seed) for seed in (0, 1))
    path, before = saved(trained, home), answer(normed, X)
    assert_close(answer(exporter.load_into(mlp(5, 5), path), X).numpy(), answer(trained, X))
    with pytest.raises(exporter.RefusedError, match="parametrized"):
        exporter.load_into(normed, path)
    assert torch.equal(answer(normed, X), before)
