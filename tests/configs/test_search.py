"""Which of the files near a checkpoint is taken for its config."""

import shutil

import pytest
import yaml
from torch import nn

from tests.support import case
from tests.torch_models import mlp, saved

TANH = "activation: tanh\n"


@pytest.fixture
def checkpoint(home):
    return saved(mlp(5, 8, 8, 3, activation=nn.Tanh), home)


def warnings_naming(model, name):
    return [text for text in model.manifest["warnings"] if name in text]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("model.yaml", TANH),
        ("model_config.yml", TANH),
        ("hparams.yaml", TANH),
        ("../files.yaml", TANH),
        ("exp7.yaml", TANH + "hidden_sizes: [8, 8]"),
        ("config.yaml", TANH + "out: ~/ckpt2onnx-main"),
        ("config.json", '{"activation": "tanh", "note": "%s"}' % ("x" * 2_000_000)),
    ],
    ids=lambda value: value[:20],
)
def test_a_config_with_a_tie_is_used_without_a_word(name, text, checkpoint, export):
    path = checkpoint.parent / name
    path.write_text(text)
    model = export(checkpoint, strict=True)
    assert (model.manifest["source_config"], model.operators[1]) == (path.name, "Tanh")
    assert not warnings_naming(model, path.name)


def test_a_config_without_a_tie_is_named_in_a_warning(checkpoint, export):
    (checkpoint.parent / "exp7.yaml").write_text(TANH)
    model = export(checkpoint, strict=True)
    assert model.operators[1] == "Tanh"
    assert "nothing but its place" in warnings_naming(model, "exp7.yaml")[0]
    assert not warnings_naming(export(checkpoint, config=checkpoint.parent / "exp7.yaml"), "exp7.yaml")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("grid.yaml", "search_space: {activation: [elu, tanh]}"),
        ("tuning.yaml", "method: bayes\nparameters: {activation: {value: elu}}"),
        ("sweep.yaml", "activation: elu"),
        ("sac.yaml", "activation: elu"),
        ("wide.yaml", "activation: elu\nhidden_sizes: [64, 64]"),
        ("deep.yaml", "activation: elu\nhidden_size: 8\nnum_layers: 5"),
        ("plugin.json", '{"activation": "onStartup"}'),
        ("both.yaml", "a: {activation: elu}\nb: {activation: selu}"),
        ("pyproject.toml", "[tool.x]\nactivation = 'elu'"),
        ("episode_3.yaml", "activation: elu"),
        ("steps.yaml", "".join(f"s{i}: {{activation: elu}}\n" for i in range(600))),
    ],
    ids=lambda value: value[:20],
)
def test_anothers_config_is_passed_over(name, text, checkpoint, export):
    (checkpoint.parent / name).write_text(text)
    (checkpoint.parent / "sac.pt").touch()
    assert export(checkpoint).manifest["source_config"] is None
    (checkpoint.parent.parent / "config.yaml").write_text(TANH)
    assert export(checkpoint, strict=True).operators[1] == "Tanh"


def test_sample_factorys_milestones_reach_the_runs_config(home, export):
    (folder := home / "checkpoint_p0" / "milestones").mkdir(parents=True)
    (home / "cfg.json").write_text('{"activation": "tanh"}')
    model = export(saved(mlp(5, 8, 3), folder))
    assert (model.manifest["source_config"], warnings_naming(model, "cfg.json")) == ("cfg.json", [])


def test_another_runs_config_does_not_block_a_trainers_checkpoint(home, export):
    path = case("rlgames-discrete")[0]
    shutil.copytree(path.parent.parent, home, dirs_exist_ok=True)
    other = yaml.safe_load((home / "params/agent.yaml").read_text())
    other["params"]["network"]["mlp"]["units"] = [999, 999]
    (home / "nn/humanoid.yaml").write_text(yaml.safe_dump(other))
    assert export(home / "nn" / path.name).manifest == export(path).manifest


def test_the_runs_own_config_beats_a_stray(checkpoint, export):
    (checkpoint.parent / "a.yaml").write_text("activation: elu")
    (checkpoint.parent / "config.yaml").write_text(TANH)
    assert export(checkpoint).manifest["source_config"] == "config.yaml"


@pytest.mark.parametrize(
    ("text", "cause"), [(TANH + "lr: 1\nlr: 2", "'lr' twice"), (TANH + "x: [", "not valid"), ("", "is empty")]
)
def test_the_search_ends_at_an_own_config_that_cannot_be_used(text, cause, checkpoint, export):
    (checkpoint.parent / "config.yaml").write_text(text)
    (checkpoint.parent / "other.yaml").write_text("activation: elu")
    (checkpoint.parent.parent / "config.yml").write_text("activation: elu")
    model = export(checkpoint)
    assert (model.manifest["source_config"], model.assumed) == (None, {"activation"})
    assert cause in warnings_naming(model, "config.yaml")[0]
