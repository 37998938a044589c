import argparse
import json

import pytest
from torch import nn

from tests import flax_models
from tests.support import assert_close, rows
from tests.torch_models import assert_same, mlp, saved

X = rows(7, 5)
CLEAN = "network:\n  activation: tanh\n  num_layers: 2\n  hidden_size: 8\n"
FORMS = {
    "yaml": CLEAN.encode(),
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "json": json.dumps(
        {"a": {"Network": {"ACTIVATION": "Tanh", "numLayers": "2", "Hidden-Size": 8.0}}}, indent="\t"
    ).encode(),
    "toml": b'title = "x"\n[network]\nactivation = "tanh"\nhidden_sizes = [8, 8]\n',
    "dotted": b"network.activation_fn: nn.Tanh\nnetwork.hidden_dims: '8,8'",
    "hydra": b"width: 8\nmodel:\n  hidden_size: ${width}\n  activation:\n    _target_: torch.nn.Tanh\n",
    "wandb": b"wandb_version: 1\nactivation:\n  desc: null\n  value: tanh\n"
    b"net:\n  value:\n    num_layers: 2\n",
    "python tags": b"!!python/object:argparse.Namespace\n"
    b"act: !!python/name:torch.nn.modules.activation.Tanh ''\n"
    b"hidden_sizes: !!python/tuple [8, 8]\nx: !!python/object/apply:os.abort []\n",
    "anchors": b"base: &base {lr: 1}\nmodel:\n  <<: *base\n  lr: 2\n  activation: [tanh, tanh]\n",
    "decoys": CLEAN.encode()
    + b"critic: {activation: relu, num_layers: 5}\ndiscriminator: {hidden_dims: [9]}",
}


@pytest.fixture
def checkpoint(home):
    return saved(mlp(5, 8, 8, 3, activation=nn.Tanh), home)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_files_result(form, checkpoint, export):
    name = f"settings.{form}" if form in ("json", "toml") else "settings"
    (checkpoint.parent / name).write_bytes(FORMS[form])
    model = export(checkpoint, config=checkpoint.parent / name)
    assert model.sha256 == export(checkpoint, activation="tanh").sha256
    assert model.manifest["source_config"] == name


@pytest.mark.parametrize(
    "place", ["files/config.yaml", "run.yml", ".hydra/config.yaml", "files/params/agent.yaml"]
)
def test_a_config_is_found_with_the_run(place, checkpoint, export):
    path = checkpoint.parent.parent / place
    path.parent.mkdir(exist_ok=True)
    path.write_text(CLEAN)
    assert export(checkpoint).manifest["source_config"] == path.name
    assert export(checkpoint, no_config=True).operators[1] == "Relu"


def test_manifests_specs_and_other_files_are_passed_over(checkpoint, export):
    (checkpoint.parent / "old.json").write_text(
        export(checkpoint, activation="elu").path.with_suffix(".json").read_text()
    )
    (checkpoint.parent / "spec.yaml").write_text("layers: [{op: dense, weights: x, activation: elu}]")
    (checkpoint.parent / "metrics.json").write_text('{"actor_loss": 1}')
    (checkpoint.parent / "broken.yaml").write_text("activation: [")
    assert export(checkpoint).manifest["source_config"] is None


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a: {activation: tanh}\nb: {activation: elu}", ["a.activation is tanh", "b.activation is elu"]),
        ("activation: tanh\nactivation: elu", ["twice", "tanh", "elu"]),
        ('{"activation": "tanh", "activation": "elu"}', ["twice", "tanh", "elu"]),
        ("network: {num_layers: 3}", ["network.num_layers is 3", "2 hidden layers"]),
        ("network: {hidden_size: 9}", ["network.hidden_size is 9", "[8, 8]"]),
        ("activation: tahn", ["Did you mean 'tanh'"]),
        ("activation: [", ["not valid"]),
        ("", ["no settings"]),
    ],
)
def test_bad_configs_are_refused(text, words, checkpoint, refused):
    (checkpoint.parent / "c.yaml").write_text(text)
    refused(checkpoint, *words, config=checkpoint.parent / "c.yaml")


def test_two_found_configs_must_agree(checkpoint, export, refused):
    (checkpoint.parent / "a.yaml").write_text("activation: tanh\nhidden_size: 8")
    (checkpoint.parent / "b.yaml").write_text("activation: elu\nhidden_size: 8")
    refused(checkpoint, "'a.yaml' and 'b.yaml'", "--config")
    (checkpoint.parent / "model.yaml").write_text("activation: tanh")
    assert export(checkpoint).manifest["source_config"] == "model.yaml"


def test_sources_rank_flag_then_checkpoint_then_config(home, export):
    module = mlp(5, 8, 3, activation=nn.ELU)
    path = saved(
        {"model": module.state_dict(), "args": argparse.Namespace(activation="elu", num_layers=2)}, home
    )
    (home / "c.yaml").write_text("activation: tanh")
    model = export(path, config=home / "c.yaml")
    assert_same(model, module)
    assert "the config says tanh" in model.manifest["warnings"][0]
    assert export(path, activation="selu", guess=True).operators[1] == "Selu"


def test_num_layers_decides_where_the_trunk_ends(home, export):
    module = flax_models.ActorCritic(actions=8)
    variables = flax_models.initialised(module, X)
    path = flax_models.saved(variables, home)
    chained = export(path, activation="relu", guess=True)
    assert (chained.manifest["action_size"], chained.assumed) == (1, {"wiring"})
    (home / "config.json").write_text('{"network": {"num_layers": 3, "hidden_size": 8}}')
    model = export(path, activation="relu", outputs=["logits", "value"])
    for got, wanted in zip(model.run(X).values(), module.apply(variables, X), strict=True):
        assert_close(got, wanted)
    assert [
        model.manifest[key] for key in ("observation_size", "action_size", "hidden_size", "num_layers")
    ] == [5, 8, 8, 3]
