"""Stored runs of rl_games, rsl_rl, skrl and Sample Factory, with options and damage that users bring."""

import pickle
import shutil

import numpy as np
import pytest
import torch
import yaml

from tests.support import CASES, assert_close, case

NORMALISED = [
    "rlgames-continuous",
    "rlgames-sac",
    "rslrl-v6-normalized",
    "skrl-v2-separate",
    "samplefactory-gru",
]


def copied(name, home):
    shutil.copytree(CASES / name, home / name)
    checkpoint, _, answers = case(name)
    return home / name / checkpoint.relative_to(CASES / name), answers


def edit_config(run, change):
    path = run / "params/agent.yaml"
    config = yaml.safe_load(path.read_text())
    change(config)
    path.write_text(yaml.safe_dump(config))


@pytest.mark.parametrize("name", NORMALISED)
def test_the_normaliser_can_be_left_out(name, export):
    model = export(case(name)[0], normalizer="none", actions="continuous")
    assert any("mean" in path for path in model.left_out)
    assert "normalisation" not in str(model.manifest["processing"]["inside"])


@pytest.mark.parametrize("value", [np.nan, -1.0])
def test_a_variance_that_is_no_variance_is_refused(value, home, refused):
    checkpoint, _ = copied("rlgames-continuous", home)
    state = torch.load(checkpoint, weights_only=False)
    state["model"]["running_mean_std.running_var"][0] = value
    torch.save(state, checkpoint)
    refused(checkpoint, "running_var", "NaN or negative")


@pytest.mark.parametrize(
    ("name", "key"), [("rlgames-sac", "running_mean_std"), ("skrl-v2-separate", "observation_preprocessor")]
)
def test_lost_statistics_are_refused_until_the_user_does_without(name, key, home, export, refused):
    checkpoint, _ = copied(name, home)
    state = torch.load(checkpoint, weights_only=False)
    del state[key]
    torch.save(state, checkpoint)
    refused(checkpoint, "has no statistics", "--normalizer none")
    assert export(checkpoint, normalizer="none").sha256 == export(case(name)[0], normalizer="none").sha256


def test_an_unresolved_setting_is_named(home, refused):
    checkpoint, _ = copied("rlgames-continuous", home)
    edit_config(home / "rlgames-continuous", lambda c: c["params"]["env"].update(clip_actions="${...limit}"))
    refused(checkpoint, "params.env.clip_actions", "a number")


def test_an_expression_is_never_run(home, refused):
    checkpoint, _ = copied("skrl-v2-separate", home)
    text = f"open({str(home / 'ran')!r}, 'w') and ACTIONS"
    edit_config(home / "skrl-v2-separate", lambda c: c["models"]["policy"].update(output=text))
    refused(checkpoint, "output expression")
    assert not (home / "ran").exists()


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_genesis_settings_are_read_as_data(home, export, refused):
    checkpoint, answers = copied("rslrl-v2-normalized", home)
    config = checkpoint.parent / "params/agent.yaml"
    settings = yaml.safe_load(config.read_text())
    config.unlink()
    pickled = checkpoint.with_name("cfgs.pkl")
    pickled.write_bytes(pickle.dumps([{"hook": Touch(home / "ran")}, settings]))
    assert_close(export(checkpoint, strict=True)(answers["obs"]), answers["action"])
    assert not (home / "ran").exists()
    pickled.write_bytes(pickled.read_bytes()[:40])
    refused(checkpoint, "cfgs.pkl", "--no-config")
    assert "activation" in export(checkpoint, no_config=True, guess=True).assumed


def test_crelu_is_relu_in_release_1_of_rsl_rl(home, export):
    checkpoint, _ = copied("rslrl-v2-normalized", home)
    edit_config(checkpoint.parent, lambda c: c["policy"].update(activation="crelu"))
    later = export(checkpoint).operators
    edit_config(checkpoint.parent, lambda c: c.update(runner={"policy_class_name": "ActorCritic"}))
    assert "Relu" not in later
    assert "Relu" in export(checkpoint).operators


@pytest.mark.parametrize(
    ("name", "section", "key", "named"),
    [
        ("rslrl-v2-normalized", ["runner"], "policy_class_name", "SquashedActorCritic"),
        ("rslrl-v2-normalized", [], "policy_class_name", "SquashedActorCritic"),
        ("rslrl-v3-normalized", ["policy"], "class_name", "mine.modules.ActorCritic"),
        ("rslrl-v6-normalized", ["actor"], "class_name", "mine.models:MLPModel"),
        ("rslrl-v6-beta", ["actor", "distribution_cfg"], "class_name", "mine:BetaDistribution"),
        ("rlgames-sac", ["params", "model"], "name", "my_sac"),
        ("skrl-v2-separate", ["models", "policy"], "class", "MyMixin"),
        ("skrl-v2-value-output", ["models", "value"], "class", "MyMixin"),
        ("skrl-v2-value-output", ["agent"], "value_preprocessor", "MyScaler"),
    ],
)
def test_a_class_of_the_runs_own_is_refused(name, section, key, named, home, refused):
    def change(config):
        for part in section:
            config = config.setdefault(part, {})
        config[key] = named

    checkpoint, _ = copied(name, home)
    edit_config(home / name, change)
    refused(checkpoint, named, outputs="value" if "value" in name else "action", guess=True)


def test_a_class_may_be_named_by_its_place_in_rsl_rl(home, export):
    checkpoint, answers = copied("rslrl-v6-normalized", home)
    edit_config(checkpoint.parent, lambda c: c["actor"].update(class_name="rsl_rl.models:MLPModel"))
    assert_close(export(checkpoint)(answers["obs"]), answers["action"])


def test_a_forks_estimator_is_refused_until_a_spec_places_it(home, export, refused):
    checkpoint, answers = copied("rslrl-v2-normalized", home)
    state = torch.load(checkpoint)
    state["model_state_dict"]["estimator.0.weight"] = torch.ones(2, 6)
    torch.save(state, checkpoint)
    refused(checkpoint, "estimator", "--spec")
    layers = [
        {"op": "dense", "weights": "estimator/0", "name": "estimate"},
        {"op": "slice", "from": "obs", "stop": 4, "name": "own"},
        {"op": "concat", "from": ["own", "estimate"]},
        {"op": "dense", "weights": "actor/0", "activation": "tanh"},
        {"op": "dense", "weights": "actor/2", "activation": "tanh"},
        {"op": "dense", "weights": "actor/4"},
    ]
    (home / "spec.yaml").write_text(yaml.safe_dump({"layers": layers, "unused": ["model_state_dict/critic"]}))
    weights, statistics = state["model_state_dict"], state["obs_norm_state_dict"]
    x = (torch.tensor(answers["obs"]) - statistics["_mean"]) / (statistics["_std"] + 0.01)
    x = torch.cat([x[:, :4], x @ weights["estimator.0.weight"].T], 1)
    for index in (0, 2, 4):
        x = (x.tanh() if index else x) @ weights[f"actor.{index}.weight"].T + weights[f"actor.{index}.bias"]
    assert_close(export(checkpoint, spec=home / "spec.yaml")(answers["obs"]), x)
