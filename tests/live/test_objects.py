import copy
import random
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import flax.linen as linen
import jax
import keras
import numpy as np
import pytest
import torch
from flax import nnx
from torch import nn

import exporter
from tests import flax_models, keras_models
from tests.support import CARTPOLE, ROOT, Model, assert_close, command, rows
from tests.torch_models import Custom, answer, assert_same, lively, mlp, saved

X = rows(7, 5)


def assert_proved(model):
    assert (model.manifest["verified_against"], model.assumed) == ("model", set())
    assert model.manifest["source_checkpoint"] is None
    assert model.manifest["source"]["files"] == []


def test_a_functional_tanh_is_found_and_the_module_is_left_as_it_was(export):
    layers = {"fc": nn.Linear(5, 8), "norm": nn.BatchNorm1d(8), "drop": nn.Dropout(), "out": nn.Linear(8, 3)}
    module = Custom(lambda m, x: m.out(m.drop(m.norm(m.fc(x).tanh()))), **layers).double().train()
    module.drop.eval()
    before, seeds = (
        copy.deepcopy(module.state_dict()),
        (torch.get_rng_state(), np.random.get_state()[1], random.getstate()),
    )
    model = export(module)
    assert_proved(model)
    assert (module.training, module.drop.training) == (True, False)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), seeds[0])
    assert (np.random.get_state()[1] == seeds[1]).all()
    assert random.getstate() == seeds[2]
    assert_close(model(X.astype(np.float64)), answer(module.eval(), X.astype(np.float64)))


def test_value_before_logits(export):
    module = Custom(
        lambda m, x: (m.v(h := m.fc(x).tanh())[:, 0], m.pi(h)),
        fc=nn.Linear(5, 8),
        pi=nn.Linear(8, 3),
        v=nn.Linear(8, 1),
    )
    model = export(module, outputs="value,logits")
    assert_proved(model)
    assert_close(model(X)[:, 0], answer(module, X)[0])


class Stepped(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.out = nn.LSTMCell(5, 6), nn.Linear(6, 3)

    def forward(self, x, state):
        h, c = self.cell(x, state)
        return self.out(h), (h, c)


@pytest.mark.parametrize(
    "make",
    [
        Stepped,
        lambda: nn.GRU(5, 4),
        lambda: Custom(
            lambda m, x: m.out(m.rnn(x)[0]), rnn=nn.LSTM(5, 6, batch_first=True), out=nn.Linear(6, 3)
        ),
    ],
)
def test_recurrent_modules_however_they_are_called(make, export):
    assert_proved(export(lively(make())))


def test_wrapped_and_scripted_modules(export, monkeypatch):
    # torch.compile switches this off for the whole process, so have it put back afterwards.
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", True)
    module = mlp(5, 8, 3, activation=nn.ELU)
    wrapped = (nn.DataParallel(module), torch.compile(module), torch.jit.script(module))
    assert {export(each).sha256 for each in wrapped} == {export(module).sha256}


def test_example_inputs_give_shapes(export):
    module = lively(nn.Sequential(nn.Flatten(), nn.Linear(12, 3)))
    assert export(module).inputs == {"obs": ["batch", 12]}
    assert_same(export(module, example_inputs=(torch.zeros(1, 3, 4),)), module, 3, 4)


def test_trees_are_checked_against_their_weights_only(export):
    module = flax_models.Mlp((8, 3))
    variables = flax_models.initialised(module, X)
    assert_close(export(variables["params"])(X), module.apply(variables, X))
    with pytest.warns(exporter.ExportWarning, match="assumed relu"):
        assert export(mlp(5, 8, 3).state_dict()).manifest["verified_against"] == "weights"


class WithTrainFlag(linen.Module):
    @linen.compact
    def __call__(self, x, train=True):
        x = linen.gelu(linen.BatchNorm(use_running_average=not train)(linen.Dense(8)(x)))
        return linen.Dense(3)(linen.Dropout(0.5, deterministic=not train)(x))


def test_linen_pair(export):
    module = WithTrainFlag()
    variables = flax_models.lively(module.init(jax.random.key(0), X, train=False))
    model = export((module, variables))
    assert_proved(model)
    assert_close(model(X), module.apply(variables, X, train=False))


class Nnx(nnx.Module):
    def __init__(self, seed=0):
        rngs = nnx.Rngs(seed)
        self.hidden, self.norm = nnx.Linear(5, 8, rngs=rngs), nnx.BatchNorm(8, rngs=rngs)
        self.drop, self.out = nnx.Dropout(0.5, rngs=rngs), nnx.Linear(8, 3, rngs=rngs)
        nnx.update(self, flax_models.lively(nnx.state(self, nnx.Param), seed))

    def __call__(self, x):
        return self.out(self.drop(nnx.silu(self.norm(self.hidden(x)))))


def test_nnx_module(export):
    module = Nnx()
    model = export(module)
    assert_proved(model)
    assert not module.drop.deterministic
    assert not np.asarray(module.norm.mean[...]).any()
    module.eval()
    assert_close(model(X), module(X))


def test_keras_models(home, export):
    class Subclassed(keras.Model):
        def __init__(self):
            super().__init__()
            self.out, self.hidden = keras.layers.Dense(3), keras.layers.Dense(8)

        def call(self, x):
            return self.out(keras.ops.tanh(self.hidden(x)))

    nested = keras_models.sequential(
        (5,),
        keras_models.sequential((5,), keras.layers.Dense(8, activation="elu"), keras.layers.Dense(8)),
        keras.layers.Dense(3),
    )
    assert export(nested).sha256 == export(keras_models.saved(nested, home)).sha256
    subclassed = Subclassed()
    subclassed(X)
    for model in (nested, keras_models.lively(subclassed)):
        assert_proved(exported := export(model))
        assert_close(exported(X), model(X))


def test_a_live_keras_model_keeps_the_open_length_that_its_file_has(home, export):
    model, x = keras_models.sequential((None, 5), keras.layers.LSTM(4)), rows(2, 9, 5)
    live = export(model, example_inputs=rows(3, 4, 5))
    assert live.sha256 == export(keras_models.saved(model, home)).sha256
    assert_close(live(x), model(x))


def test_a_dict_of_policies_is_all_or_nothing(tmp_path):
    policies = {"left": mlp(5, 8, 3), "right": mlp(5, 8, 2)}
    results = exporter.export(policies, tmp_path / "good")
    assert_same(Model(tmp_path / "good/right/model.onnx"), policies["right"])
    assert list(results) == ["left", "right"]
    with pytest.raises(exporter.CheckError):
        exporter.export(
            policies | {"odd": Custom(lambda m, x: m.fc(x) + random.random(), fc=nn.Linear(5, 2))},
            tmp_path / "bad",
        )
    assert not (tmp_path / "bad").exists()


@pytest.mark.parametrize("thing", [42, None, [1], (1, 2), b"model.pt", flax_models.Mlp((2,))])
def test_other_types_are_a_type_error_that_lists_what_is_accepted(thing, refused):
    assert isinstance(refused(thing, "torch Module", "Keras model", error=TypeError), exporter.ExportError)


@pytest.mark.parametrize(
    "wrap", [lambda m: m, lambda m: lambda x: m(x), lambda m: lambda x: {"logits": m(torch.tensor(x))}]
)
def test_reference_in_python(wrap, home, export):
    module = mlp(5, 8, 8, 3, activation=[nn.SiLU, nn.Tanh])
    model = export(saved(module, home), reference=wrap(module), strict=True)
    assert_same(model, module)
    assert model.manifest["verified_against"] == "model"


def test_a_reference_is_held_on_large_inputs_too(home, export, refused):
    module = mlp(5, 8, 3, activation=nn.ReLU6)
    module[0].weight.data *= 0.2
    refused(saved(module, home), "--activation relu6", reference=module, error=exporter.CheckError)
    model = export(saved(module, home), reference=module, activation="relu6")
    assert_close(model(50 * X), answer(module, 50 * X))
    module = mlp(5, 8, 3)

    def clipped(x):
        return module(torch.tensor(x).clamp(-100, 100))

    refused(saved(module, home), "a clip", "--model", reference=clipped, error=exporter.CheckError)


def state_first(module):
    return lambda state, x: module(torch.as_tensor(x), tuple(map(torch.as_tensor, state)))[::-1]


def state_in_pieces(module):
    def step(x, h, c):
        y, state = module(torch.as_tensor(x), (torch.as_tensor(h), torch.as_tensor(c)))
        return y, *state

    return step


def whole_sequences(module, axis):
    def run(sequences):
        state, answers = None, []
        for x in torch.as_tensor(sequences).unbind(axis):
            y, state = module(x, state)
            answers.append(y)
        return torch.stack(answers, axis)

    return run


@pytest.mark.parametrize(
    "wrap",
    [
        lambda m: m,
        state_first,
        state_in_pieces,
        partial(whole_sequences, axis=0),
        partial(whole_sequences, axis=1),
    ],
)
def test_a_recurrent_reference_takes_its_state_or_whole_sequences(wrap, home, export):
    module, steps = lively(Stepped()), rows(4, 3, 5)
    model = export(saved(module, home), reference=wrap(module))
    assert model.manifest["evidence"] == "model"
    assert_close(model.step(steps)["logits"], whole_sequences(module, 0)(steps))


def test_the_error_of_a_recurrent_reference_is_its_own(home, refused):
    refused(saved(Stepped(), home), "AttributeError", "nope", reference=lambda sequences: sequences.nope)


def test_reference_on_the_command_line(tmp_path):
    flags = ["--no-config", "--outputs", "logits,value", "--reference", "model:load", "--strict"]
    done = command(
        "--checkpoint", CARTPOLE, "--output", tmp_path / "m.onnx", *flags, cwd=ROOT / "examples/cartpole"
    )
    assert "found activations tanh" in done.stdout
    assert Model(tmp_path / "m.onnx").manifest["checks"]["proof"]["outputs"] == ["logits", "value"]


@pytest.mark.parametrize(
    ("code", "status", "words"),
    [
        (
            "def load(path):\n    print('hello')\n    return lambda x: x[:, :3] * 0 + 7",
            1,
            ["reference model has 7", "logits["],
        ),
        ("def load(path):\n    return 1 / 0", 2, ["your reference", "ZeroDivisionError", "mine.py, line 2"]),
        ("def load(path):\n    return lambda x: x.nope", 2, ["your reference", "AttributeError"]),
        ("import no_such_module", 2, ["your reference", "no_such_module"]),
        ("x = 1", 2, ["no function 'load'"]),
    ],
)
def test_a_reference_that_differs_or_fails(code, status, words, home):
    (home / "mine.py").write_text(code)
    done = command(
        "--checkpoint",
        saved(mlp(5, 8, 3), home),
        "--output",
        home / "out/m.onnx",
        "--reference",
        f"{home}/mine.py:load",
        "--json",
    )
    assert (done.returncode, done.stdout) == (status, "")
    assert all(word in done.stderr for word in words), done.stderr
    assert not (home / "out").exists()


def test_the_frameworks_own_loaders_give_the_same_tensors_and_bytes(home, export):
    import optax
    from flax.training.train_state import TrainState

    state = TrainState.create(
        apply_fn=None, params=flax_models.initialised(flax_models.Mlp((8, 3)), X), tx=optax.adam(1)
    )
    model = keras_models.sequential(
        (5,),
        keras.layers.Dense(8, activation="gelu"),
        keras.layers.LayerNormalization(),
        keras.layers.Dense(3),
    )
    module = mlp(5, 8, 3).bfloat16()
    paths = [
        saved({"model": module.state_dict(), "epoch": 1}, home),
        saved(module, home, "old.pt", _use_new_zipfile_serialization=False),
    ]
    paths += [
        flax_models.saved(state, home),
        keras_models.saved(model, home),
        keras_models.saved(model, home, "m.h5"),
    ]
    for path in paths:
        ours, theirs = (
            sorted(map(str, exporter.inspect(path, loader=loader)["tensors"]))
            for loader in ("builtin", "framework")
        )
        assert ours == theirs
        assert export(path).sha256 == export(path, loader="framework").sha256


def test_the_framework_loader_stays_in_safe_mode(home, refused):
    torch.save(mlp(5, 3), home / "whole.pt")
    refused(home / "whole.pt", "weights_only", loader="framework")


def test_the_api_is_silent_and_safe_in_threads(home, tmp_path, capfd):
    path = saved(mlp(5, 64, 3), home)
    with ThreadPoolExecutor(4) as pool, warnings.catch_warnings(action="ignore"):
        results = list(
            pool.map(
                lambda i: exporter.export(path, tmp_path / f"{i % 3}" / "m.onnx", checksums=True), range(12)
            )
        )
    assert all(result.manifest == results[0].manifest for result in results)
    assert all(exporter.verify(result.manifest_path) for result in results)
    assert capfd.readouterr() == ("", "")


def test_an_export_from_files_imports_no_framework(home):
    paths = [
        CARTPOLE,
        saved(mlp(5, 3), home),
        keras_models.saved(keras_models.sequential((5,), keras.layers.Dense(3)), home),
    ]
    code = f"import exporter, sys\nfor path in {list(map(str, paths))}: exporter.export(path, 'm.onnx')\n"
    frameworks = {"torch", "jax", "flax", "orbax", "keras", "ray", "gymnasium"}
    code += f"print(*{frameworks} & set(sys.modules), end='clean')"
    assert command("-c", code, python=[sys.executable], cwd=home).stdout == "clean"
