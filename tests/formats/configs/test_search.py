"""Which of the files near a checkpoint is taken for its config."""

import shutil

import pytest
import yaml
from torch import nn

from tests.support import CASES, assert_close, case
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
    model = export(checkpoint)
    assert (model.manifest["source_config"], model.operators[1]) == (path.name, "Tanh")
    assert not warnings_naming(model, path.name)


def test_a_config_without_a_tie_is_neither_believed_nor_ignored(checkpoint, export, refused):
    stray = checkpoint.parent / "exp7.yaml"
    stray.write_text(TANH)
    refused(checkpoint, "exp7.yaml", "may be another run's", "--config", "--no-config")
    assert export(checkpoint, config=stray).operators[1] == "Tanh"
    assert export(checkpoint, no_config=True).operators[1] == "Relu"
    assert export(checkpoint, activation="elu").operators[1] == "Elu"
    (checkpoint.parent.parent / "config.yaml").write_text("activation: selu")
    assert export(checkpoint).operators[1] == "Selu"


@pytest.mark.parametrize(
    "text", ["activation: ReLU", "num_layers: 2", "decoder: {output_activation: sigmoid}"]
)
def test_a_config_without_a_tie_does_not_stop_the_plain_network_that_it_allows(text, checkpoint, export):
    alone = export(checkpoint).manifest
    (checkpoint.parent / "exp7.yaml").write_text(text)
    assert export(checkpoint).manifest == alone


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
    assert export(checkpoint).operators[1] == "Tanh"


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
def test_an_own_config_that_cannot_be_used_is_refused(text, cause, checkpoint, export, refused):
    (checkpoint.parent / "config.yaml").write_text(text)
    (checkpoint.parent.parent / "config.yml").write_text("activation: elu")
    refused(checkpoint, "config.yaml", cause, "--no-config")
    assert export(checkpoint, no_config=True).manifest["source_config"] is None
    (checkpoint.parent / "model.yaml").write_text(TANH)
    assert export(checkpoint).manifest["source_config"] == "model.yaml"


@pytest.mark.parametrize("name", ["rslrl-v2-normalized", "rlgames-continuous", "skrl-v2-separate"])
@pytest.mark.parametrize("place", ["../params/agent.yaml", "../config.yaml", "other_run.yaml"])
def test_a_trainers_config_counts_only_where_the_trainer_writes_it(name, place, home, export, refused):
    path, _, answers = case(name)
    checkpoint = shutil.copy(path, home)
    (home / place).parent.mkdir(exist_ok=True)
    config = shutil.copy(CASES / name / "params/agent.yaml", home / place)
    assert refused(checkpoint, "config was not found").flags == ("--config", "FILE")
    assert_close(export(checkpoint, config=config)(answers["obs"]), answers["action"])


def test_a_trainers_malformed_config_is_refused_with_its_cause(home, refused):
    shutil.copytree(CASES / "rslrl-v2-normalized", home, dirs_exist_ok=True)
    (home / "params/agent.yaml").write_text("policy: {activation: [")
    refused(home / "model_2.pt", "agent.yaml", "not valid", guess=True)
