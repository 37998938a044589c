"""`--model` with torch: the expression, the weights, the inputs, and the spec that a trace leaves."""

import argparse
import hashlib
import runpy
import shlex
import sys
import textwrap

import numpy as np
import pytest
import torch
from safetensors.torch import save_model

import exporter
from tests.support import ROOT, Model, assert_close, command, rows
from tests.torch_models import answer, lively, saved

ACTOR = """
class Actor(nn.Module):
    def __init__(self, n, actions, scale=1.0):
        super().__init__()
        self.fc, self.out, self.scale = nn.Linear(n, 8), nn.Linear(8, actions), scale

    def forward(self, x):
        return self.scale * self.out(self.fc(x.clamp(-10, 10)).sin())

    def act(self, x):
        return self(x).tanh()
"""
X = rows(7, 5, scale=8)


@pytest.fixture
def code(home, monkeypatch):
    """Writes model.py in the current folder, and gives its names."""
    monkeypatch.chdir(home)

    def write(text):
        (home / "model.py").write_text(f"import torch\nfrom torch import nn\n{textwrap.dedent(text)}")
        return argparse.Namespace(**runpy.run_path("model.py"))

    return write


@pytest.fixture
def actor(code):
    return lively(code(ACTOR).Actor(5, 3))


def test_the_export_is_proved_and_records_its_code(actor, home, export):
    model = export(saved(actor, home), model=f"{home}/model.py:Actor(5, 3)", require="model")
    assert_close(model(X), answer(actor, X))
    assert (model.manifest["evidence"], model.manifest["warnings"]) == ("model", [])
    assert model.manifest["options"]["model"] == "model.py:Actor(5, 3)"
    [file] = [file for file in model.manifest["source"]["files"] if file["role"] == "model"]
    assert file["sha256"] == hashlib.sha256((home / "model.py").read_bytes()).hexdigest()


def test_the_spec_repeats_the_bytes_and_serves_other_checkpoints(code, actor, home, export, refused):
    path = saved(actor, home)
    exporter.inspect(path, model="model.py:Actor(5, 3)", write_spec="actor.yaml")
    assert export(path, spec="actor.yaml").sha256 == export(path, model="model.py:Actor(5, 3)").sha256
    later = saved({"step": 9, "net": lively(actor, seed=1).state_dict()}, home, "later.pt")
    assert_close(export(later, spec="actor.yaml")(X), answer(actor, X))
    refused(saved(code(ACTOR).Actor(5, 4), home), "misshapen: 'out/weight'", spec="actor.yaml")
    refused(saved(actor.state_dict() | {"gain": torch.ones(3)}, home), "extra: 'gain'", spec="actor.yaml")


def prefixed(module, prefix):
    return {prefix + key: x for key, x in module.state_dict().items()}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda m: prefixed(m, "module._orig_mod."),
        lambda m: {"state_dict": prefixed(m, "model.net."), "epoch": 3},
        lambda m: {"critic": torch.nn.Linear(5, 1).state_dict(), "pi": m.state_dict()},
        lambda m: {"a": m.state_dict(), "optimizer": torch.optim.Adam(m.parameters()).state_dict()},
        lambda m: torch.optim.swa_utils.AveragedModel(m).state_dict(),
        lambda m: {"policy": m.state_dict(), "value": torch.nn.Linear(5, 1).state_dict()},  # as skrl saves it
    ],
)
def test_the_weights_are_found_alike_by_the_model_and_its_spec(wrap, actor, home, export):
    path = saved(wrap(actor), home)
    model = export(path, model="model.py:Actor(5, 3)")
    assert_close(model(X), answer(actor, X))
    exporter.inspect(path, model="model.py:Actor(5, 3)", write_spec="actor.yaml")
    assert export(path, spec="actor.yaml").sha256 == model.sha256


def test_two_fitting_models_need_a_choice(code, actor, home, export, refused):
    ema = lively(code(ACTOR).Actor(5, 3), seed=1)
    path = saved({"model": actor.state_dict(), "ema": ema.state_dict()}, home)
    refused(path, "'model' and 'ema'", "--weights", model="model.py:Actor(5, 3)")
    assert_close(export(path, model="model.py:Actor(5, 3)", weights="ema")(X), answer(ema, X))


def test_a_part_of_a_state_dict_is_only_taken_when_named(actor, home, refused):
    path = saved(prefixed(actor, "actor.") | {"obs_rms.mean": torch.ones(5)}, home)
    refused(path, "It does fit 'actor'", "--weights", model="model.py:Actor(5, 3)")


def test_every_difference_is_listed(actor, home, refused):
    state = actor.state_dict() | {"spare.weight": torch.ones(2, 2)}
    del state["fc.bias"]
    words = (
        "missing: 'fc/bias'",
        "extra: 'spare/weight'",
        "'out/weight' is [3, 8] in the checkpoint, not [4, 8]",
    )
    refused(saved(state, home), *words, model="model.py:Actor(5, 4)")


def test_tied_weights(code, home, export, refused):
    module = code("""
        class Tied(nn.Module):
            def __init__(self):
                super().__init__()
                self.a, self.b = nn.Linear(5, 5), nn.Linear(5, 5)
                self.b.weight = self.a.weight

            def forward(self, x):
                return self.b(self.a(x).relu())
    """).Tied()
    save_model(lively(module), home / "one.safetensors")
    for path in (saved(module, home), home / "one.safetensors"):
        assert_close(export(path, model="model.py:Tied")(X), answer(module, X))
    untied = module.state_dict() | {"b.weight": torch.ones(5, 5)}
    refused(saved(untied, home), "ties 'b/weight' to 'a/weight'", model="model.py:Tied")


@pytest.mark.parametrize(
    "hyperparameters",
    [
        {"hyper_parameters": {"n": 5, "actions": 3, "scale": 2.0, "lr": 0.1}},
        {"args": argparse.Namespace(n=5, actions=3, scale=2.0)},
        {"n": 5, "actions": 3, "scale": 2.0},
    ],
)
def test_a_bare_class_gets_the_saved_hyperparameters(hyperparameters, actor, home, export):
    path = saved({"state_dict": actor.state_dict(), **hyperparameters}, home)
    assert_close(export(path, model="model.py:Actor")(X), 2 * answer(actor, X))


@pytest.mark.parametrize("name", ["actor.yaml", "actor.json"])
def test_a_spec_refuses_other_saved_hyperparameters(name, actor, home, export, refused):
    def checkpoint(**settings):
        table = {"n": 5, "actions": 3, "scale": 2.0, "lr": 0.1} | settings
        return saved({"state_dict": actor.state_dict(), "hyper_parameters": table}, home)

    exporter.inspect(checkpoint(), model="model.py:Actor", write_spec=name)
    assert_close(export(checkpoint(lr=0.5), spec=name)(X), 2 * answer(actor, X))
    refused(checkpoint(scale=3.0), "'scale' is 3.0 in the checkpoint, not 2.0", spec=name)


def test_an_error_that_no_shape_explains_is_shown(code, actor, home, refused):
    code(ACTOR.replace("x.clamp(-10, 10)", "x.astype(float)"))
    refused(saved(actor, home), "no attribute 'astype'", model="model.py:Actor(5, 3)")


def test_extra_state_is_loaded_and_kept_out_of_a_spec(code, home, export):
    methods = """
    def get_extra_state(self): return {"scale": self.scale}
    def set_extra_state(self, state): self.scale = state["scale"]
    """
    module = code(ACTOR + methods).Actor(5, 3, scale=4.0)
    path = saved({"model": module.state_dict(), "step": 1}, home)
    assert_close(export(path, model="model.py:Actor(5, 3)")(X), answer(module, X))
    assert_close(export(module)(X), answer(module, X))
    with pytest.raises(exporter.RefusedError, match="_extra_state"):
        exporter.inspect(path, model="model.py:Actor(5, 3)", write_spec="actor.yaml")


def test_a_subclass_hands_hyperparameters_on_to_its_base(code, actor, home, export):
    code(f"{ACTOR}\nclass Mine(Actor):\n    def __init__(self, **kwargs): super().__init__(5, 3, **kwargs)")
    path = saved({"state_dict": actor.state_dict(), "hparams": {"scale": 2.0}}, home)
    assert_close(export(path, model="model.py:Mine")(X), 2 * answer(actor, X))


def test_a_class_that_no_arguments_fit_is_shown_beside_the_layers(actor, home, refused):
    path = saved(actor.state_dict() | {"spare.weight": torch.ones(2, 2)}, home)
    words = ("nearest is Actor(n=5, actions=3)", "Actor(n, actions, scale=1.0)", "fc/weight [8, 5]")
    refused(path, *words, model="model.py:Actor")


def test_methods_and_submodules(actor, home, export, refused):
    path, model = saved(actor, home), "model.py:Actor(5, 3)"
    assert_close(export(path, model=model, method="act")(X), actor.act(torch.tensor(X)))
    assert_close(export(path, model=model, method="fc")(X), answer(actor.fc, X))
    refused(path, "no method or submodule 'go'", "'act'", model=model, method="go")
    refused(path, "--model", method="act")


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("model", ["a colon and an expression"]),
        ("model.py:Actor(5,", ["no Python expression", "quotes"]),
        ("model.py:Acter(5, 3)", ["no 'Acter'", "Did you mean 'Actor'"]),
        ("model.py:Actor(5)", ["TypeError", "actions"]),
        ("model.py:3", ["type int"]),
        ("absent.py:Actor", ["absent.py does not exist"]),
        ("absent.nets:Actor", ["no module 'absent.nets'"]),
    ],
)
def test_bad_expressions(model, words, actor, home, refused):
    refused(saved(actor, home), *words, model=model)


def test_a_package_with_neighbours_that_prints_and_parses_flags(actor, home, export, capsys):
    (home / "nets").mkdir()
    (home / "nets/__init__.py").touch()
    (home / "model.py").rename(home / "nets/parts.py")
    (home / "nets/top.py").write_text(
        "import argparse\nfrom .parts import Actor\nprint('hello')\nargparse.ArgumentParser().parse_args()"
    )
    for where in ("nets/top.py", "nets.top"):
        model = export(saved(actor, home), model=f"{where}:Actor(5, 3)")
        assert "nets/parts.py" in [file["name"] for file in model.manifest["source"]["files"]]
    assert capsys.readouterr().out == ""


def test_inputs_that_no_first_layer_settles(code, home, export, refused):
    module = code("""
        class Eyes(nn.Module):
            def __init__(self):
                super().__init__()
                self.conv, self.out = nn.Conv2d(1, 2, 3), nn.Linear(10, 3)

            def forward(self, obs, mask):
                x = torch.cat([self.conv(obs["image"] / 255).flatten(1), obs["speed"]], 1)
                return self.out(x).masked_fill(~mask, -torch.inf)
    """).Eyes()
    path, model = saved(lively(module), home), "model.py:Eyes"
    refused(path, "--input obs=SHAPE --input mask=SHAPE", model=model)
    stated = ["obs.image=1,4,4:uint8", "obs.speed=2", "mask=3:bool"]
    refused(path, "nothing gives 'mask'", model=model, input=stated[:2])
    refused(
        path, "model.py, line 11", "speed [7, 3]", model=model, input=[stated[0], "obs.speed=3", stated[2]]
    )
    feeds = {
        "image": rows(2, 1, 4, 4, scale=99).astype(np.uint8),
        "speed": rows(2, 2),
        "mask": rows(2, 3) > 0,
    }
    tensors = {name: torch.tensor(x) for name, x in feeds.items()}
    assert_close(export(path, model=model, input=stated)(feeds), module(tensors, tensors["mask"]))


def test_samples_give_the_shape_and_are_checked_too(code, home, export, refused):
    module = lively(code("def make(): return nn.Sequential(nn.Conv1d(2, 3, 2), nn.Flatten())").make())
    path, x = saved(module, home), rows(9, 2, 4)
    np.savez("io.npz", obs=x, logits=answer(module, x))
    model = export(path, model="model.py:make", expect="io.npz")
    assert (model.manifest["evidence"], model.inputs) == ("model", {"obs": ["batch", 2, 4]})
    np.savez("io.npz", obs=x, logits=answer(module, x) + 1)
    refused(path, "io.npz", model="model.py:make", expect="io.npz", error=exporter.CheckError)


def test_a_recurrent_model_with_samples_through_time_and_its_spec(code, home, export):
    module = code("""
        class Memory(nn.Module):
            def __init__(self):
                super().__init__()
                self.cell, self.out = nn.GRUCell(5, 6), nn.Linear(6, 3)

            def forward(self, x, h):
                h = self.cell(x, h)
                return self.out(h).sin(), h
    """).Memory()
    path, steps, h, wanted = saved(lively(module), home), rows(4, 9, 5), torch.zeros(9, 6), []
    for x in steps:
        y, h = module(torch.tensor(x), h)
        wanted.append(y.detach())
    np.savez("io.npz", obs=steps, logits=torch.stack(wanted))
    model = export(path, model="model.py:Memory", expect="io.npz")
    assert_close(model.step(steps)["logits"], torch.stack(wanted))
    exporter.inspect(path, model="model.py:Memory", write_spec="memory.yaml")
    assert export(path, spec="memory.yaml").sha256 == model.sha256


def test_a_tensor_that_the_constructor_draws_and_no_checkpoint_holds(code, home, refused):
    module = code("""
        class Fourier(nn.Module):
            def __init__(self):
                super().__init__()
                self.basis, self.out = torch.randn(5, 4), nn.Linear(4, 3)

            def forward(self, x):
                return self.out((x @ self.basis).sin())
    """).Fourier()
    refused(saved(module, home), "'basis'", "register_buffer", model="model.py:Fourier()", input="obs=5")


def test_a_batch_traces_once_for_each_set_of_shapes(code, home, tmp_path, monkeypatch):
    make, traces, real = code(ACTOR).Actor, [], torch.export.export
    monkeypatch.setattr(torch.export, "export", lambda *a, **k: traces.append(1) or real(*a, **k))
    actors = {
        name: lively(make(5, n), seed) for seed, (name, n) in enumerate({"a": 3, "b": 3, "c": 2}.items())
    }
    paths = {
        name: saved({"hparams": {"n": 5, "actions": m.out.out_features}, "net": m.state_dict()}, home, name)
        for name, m in actors.items()
    }
    results = exporter.export_many(paths, tmp_path / "all", model="model.py:Actor")
    assert len(traces) == 2
    for name, module in actors.items():
        assert_close(Model(results[name])(X), answer(module, X))
    code(ACTOR.replace("sin", "cos"))
    again = exporter.export_many(paths, tmp_path / "all", model="model.py:Actor")
    assert again["a"].manifest["model_sha256"] != results["a"].manifest["model_sha256"]


def test_the_manuals_three_commands(home, monkeypatch):
    monkeypatch.chdir(home)
    (home / "model.py").write_text((ROOT / "examples/actor/model.py").read_text())
    actor = runpy.run_path("model.py", run_name="__main__")["actor"]
    commands = (ROOT / "docs/models.md").read_text().split("```")[1].removeprefix("sh\n")
    *tracing, last = (shlex.split(line)[1:] for line in commands.splitlines())
    assert "and your model" in command(*tracing[0]).stdout
    assert command(*tracing[1]).returncode == 0
    (home / "model.py").unlink()
    without_torch = (
        "import sys, runpy; sys.modules['torch'] = None; runpy.run_module('exporter', None, '__main__')"
    )
    assert command("-c", without_torch, *last, python=[sys.executable]).returncode == 0
    x = rows(7, 33, scale=8)
    assert_close(Model(home / "later.onnx")(x), answer(actor, x))
