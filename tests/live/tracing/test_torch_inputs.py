"""What a live torch module is taken to read, and which part of it is exported."""

from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from tests.support import assert_close, rows
from tests.torch_models import Custom, answer, assert_same, lively, mlp, pickled, saved

TOKENS = np.random.default_rng(0).integers(9, size=(6, 3))


@pytest.mark.parametrize("batch_first", [True, False])
@pytest.mark.parametrize("given", [{"input": "obs=4"}, {"example_inputs": rows(2, 4)}])
def test_a_row_without_time_is_one_step(given, batch_first, home, export):
    rnn = nn.LSTM(4, 6, batch_first=batch_first)
    module = Custom(lambda m, x: 2 * m.fc(m.rnn(x)[0]), rnn=rnn, fc=nn.Linear(6, 3))
    x = rows(5, 3, 4)
    wanted = answer(module, x.swapaxes(0, 1)).swapaxes(0, 1) if batch_first else answer(module, x)
    assert_close(export(module, **given).step(x)["logits"], wanted)
    assert_close(export(saved(module, home), model=module, **given).step(x)["logits"], wanted)


def test_a_model_that_looks_ahead_is_not_one_step(refused):
    module = Custom(lambda m, x: m.rnn(x.flip(-2))[0], rnn=nn.GRU(4, 6, batch_first=True))
    refused(module, "the batch axis as the time axis", "--input obs=seq,4", input="obs=4")


@pytest.mark.parametrize("given", [{}, {"input": "obs=:int64"}])
def test_a_model_of_tokens_takes_one_a_row(given, export):
    module = Custom(lambda m, x: m.rnn(m.table(x))[0], table=nn.Embedding(9, 4), rnn=nn.GRU(4, 6))
    assert_close(export(module, **given).step(TOKENS)["logits"], answer(module, TOKENS))
    module = Custom(lambda m, x: m.fc(m.table(x).sin()), table=nn.Embedding(9, 4), fc=nn.Linear(4, 2))
    assert_close(export(module, **given)(TOKENS[0]), answer(module, TOKENS[0]))


@pytest.mark.parametrize("mix", [lambda y: y.mean(1), lambda y: y.cumsum(1)])
def test_a_model_that_mixes_its_tokens_takes_any_number_of_them(mix, export):
    module = Custom(lambda m, x: mix(m.table(x)), table=nn.Embedding(9, 4))
    model = export(module)
    assert model.inputs == {"obs": ["batch", "obs_1"]}
    assert_close(model(TOKENS), answer(module, TOKENS))


def convolutions():
    first = nn.Conv2d(3, 4, 3, padding="same", padding_mode="reflect")
    return lively(nn.Sequential(first, nn.ReLU6(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2)))


def test_a_sequential_leaves_sizes_open_as_its_pickle_does(home, export):
    model = export(module := convolutions())
    assert (model.manifest["evidence"], model.inputs) == ("model", export(pickled(module, home)).inputs)
    for size in (5, 8):
        assert_same(model, module, 3, size, 6)
    assert_same(export(Custom(None, part=module), method="part"), module, 3, 5, 6)
    module = lively(nn.Sequential(nn.Embedding(9, 4), nn.Flatten(), nn.Linear(12, 2)))
    assert_close(export(module)(TOKENS), answer(module, TOKENS))


def test_a_sequential_with_other_code_must_be_traced(export):
    hooked, patched, mixed = convolutions(), convolutions(), convolutions()
    hooked[1].register_forward_hook(lambda m, x, y: y.clamp(max=0.1))
    patched[1].forward = partial(torch.clamp, min=0, max=6)
    mixed[1] = Custom(lambda m, x: x.relu())
    for module in (hooked, patched, mixed):
        assert_same(export(module), module, 3, 5, 6)


def test_weights_names_a_submodule(export, refused):
    critic = Custom(lambda m, x: 3 * m.body(x), body=mlp(5, 8, 1))
    module = Custom(lambda m, x: (m.actor(x), m.critic(x)), actor=mlp(5, 8, 3), critic=critic)
    assert_same(export(module, weights="critic"), critic)
    assert_same(export(module, weights="critic/body"), critic.body)
    assert_same(export(module, weights="critic", method="body"), critic.body)
    refused(module, "'actor'", weights="policy")


@pytest.mark.parametrize(
    ("forward", "cause"),
    [
        (lambda m, x: m.fc(x) if x.sum() > 0 else -m.fc(x), "branches on its data"),
        (lambda m, x: m.fc(torch.from_numpy(np.tanh(x.numpy()))), "hands a tensor to NumPy"),
    ],
)
def test_a_need_for_data_is_told_plainly(forward, cause, refused):
    place = f"test_torch_inputs.py, line {forward.__code__.co_firstlineno}"
    error = refused(Custom(forward, fc=nn.Linear(4, 2)), place, cause)
    assert "raised" not in str(error)


def test_method_is_refused_with_a_remedy_for_that_source(refused):
    from stable_baselines3 import PPO

    model = PPO("MlpPolicy", "CartPole-v1", device="cpu")
    module = mlp(5, 3)
    errors = [
        refused(model.policy, "Pass the model itself", method="_predict"),
        refused(model, "Leave method= out", method="predict"),
        refused(module, "reference=", "Leave method= out", method="0", reference=module),
    ]
    assert not any("--model" in str(error) for error in errors)
    refused(module.state_dict(), "--model", method="0")
