"""What the stored checkpoints of RLlib and Isaac Lab's trainers do with other options and configs."""

import pickle
import shutil

import numpy as np
import pytest
import torch
import yaml

import exporter
from tests.support import CASES, Model, assert_close, case


def copied(name, folder):
    shutil.copytree(CASES / name, folder / name)
    checkpoint, _, answers = case(name)
    return folder / name / checkpoint.relative_to(CASES / name), answers


def configured(name, folder, change):
    checkpoint, answers = copied(name, folder)
    path = folder / name / "params/agent.yaml"
    config = yaml.safe_load(path.read_text())
    change(config)
    path.write_text(yaml.safe_dump(config))
    return checkpoint, answers


@pytest.mark.parametrize(
    ("name", "known"), [("rllib-old-multi-agent-hunter", "hunter"), ("rllib-new-multi-agent-algo", "prey")]
)
def test_every_policy_goes_to_its_own_folder(name, known, tmp_path, refused):
    checkpoint, _, answers = case(name)
    results = exporter.export(checkpoint, tmp_path / "all")
    assert {key: result.model_path for key, result in results.items()} == {
        key: tmp_path / "all" / key / "model.onnx" for key in ("hunter", "prey")
    }
    assert (Model(results[known])(answers["obs"]) == answers["action"]).all()
    refused(checkpoint, "'hunter' and 'prey'", "--policy")
    refused(checkpoint, "no policy 'wolf'", "'hunter' and 'prey'", policy="wolf")


def test_a_lone_policy_in_a_folder(tmp_path):
    checkpoint = case("rllib-old-ppo-algo")[0]
    assert exporter.export(checkpoint, tmp_path).model_path == tmp_path / "Policy/model.onnx"
    assert exporter.export(checkpoint, tmp_path, policy="pilot").model_path == tmp_path / "pilot/model.onnx"
    with pytest.raises(exporter.RefusedError, match="cannot be the name of a folder"):
        exporter.export(checkpoint, tmp_path / "inner", policy="../escaped")


def test_unknown_connectors_are_refused_by_name(home, refused):
    checkpoint, _ = copied("rllib-new-ppo-box-filter", home)
    path = checkpoint / "env_runner/env_to_module_connector/class_and_ctor_args.pkl"
    path.write_bytes(path.read_bytes().replace(b"\rMeanStdFilter", b"\rFrameStacking"))
    refused(checkpoint, "connector FrameStacking")
    checkpoint, _ = copied("rllib-old-ppo-policy", home)
    path = checkpoint / "policy_state.pkl"
    path.write_bytes(path.read_bytes().replace(b"StateBufferConnector", b"MyOwnStrangeConnecto"))
    refused(checkpoint, "connector MyOwnStrangeConnecto")


def test_a_bare_module_needs_what_it_does_not_record(export, refused):
    checkpoint, _, answers = case("rllib-new-ppo-module")
    assert refused(checkpoint, "connectors").flags == ("--normalizer", "none")
    assert (export(checkpoint, normalizer="none")(answers["obs"]) == answers["action"]).all()
    checkpoint, _, answers = case("rllib-new-ppo-box")
    module = checkpoint / "learner_group/learner/rl_module"
    assert export(module, guess=True).assumed == {"normalizer", "action_settings"}
    assert refused(module, "normalize_actions").flags == ("--expect", "FILE.npz")
    assert_close(export(module, expect=checkpoint.parent / "io.npz")(answers["obs"]), answers["action"])


def test_a_recorded_clip_is_part_of_the_action_but_not_of_isaacs(home, export):
    checkpoint, answers = configured(
        "rslrl-v3-normalized", home, lambda config: config.update(clip_actions=0.1)
    )
    assert_close(export(checkpoint)(answers["obs"]), answers["action"].clip(-0.1, 0.1))
    isaac = export(checkpoint, target="isaac")
    assert (isaac.inputs, isaac.outputs) == ({"obs": [1, 6]}, {"actions": [1, 3]})
    assert_close(isaac(answers["obs"][:1]), answers["action"][:1])
    assert "clip_actions" in isaac.manifest["warnings"][0]


def test_state_dependent_std_keeps_the_first_half(home, export):
    checkpoint, answers = copied("rslrl-v3-normalized", home)
    stored = torch.load(checkpoint)
    del stored["model_state_dict"]["std"]
    for key in ("actor.4.weight", "actor.4.bias"):
        stored["model_state_dict"][key] = torch.cat(
            [stored["model_state_dict"][key], -stored["model_state_dict"][key]]
        )
    torch.save(stored, checkpoint)
    assert_close(export(checkpoint)(answers["obs"]), answers["action"])


@pytest.mark.parametrize("name", ["rslrl-v2-normalized", "skrl-v2-separate", "rlgames-continuous"])
def test_a_missing_config_is_a_named_assumption(name, export, refused):
    assert export(case(name)[0], no_config=True, guess=True).assumed == {"activation", "missing_config"}
    assert refused(case(name)[0], "--guess", no_config=True).flags == ("--config", "FILE")
    refused(case(name)[0], "config was not found", no_config=True, activation="tanh")


def test_samples_stand_in_for_a_missing_config(export):
    checkpoint, _, answers = case("rslrl-v2-normalized")
    assert_close(
        export(checkpoint, no_config=True, expect=checkpoint.parent / "io.npz", strict=True)(answers["obs"]),
        answers["action"],
    )


def test_heads_that_look_alike_need_their_config(refused):
    refused(case("rslrl-v6-beta")[0], "Beta", "--config", no_config=True)


@pytest.mark.parametrize(
    ("name", "change", "word"),
    [
        ("rslrl-v3-normalized", lambda c: c["policy"].update(class_name="ActorCriticMoE"), "ActorCriticMoE"),
        ("rslrl-v3-normalized", lambda c: c["policy"].update(actor_hidden_dims=[9]), "contradicts"),
        (
            "rslrl-v6-beta",
            lambda c: c["actor"]["distribution_cfg"].update(class_name="Flow"),
            "distribution Flow",
        ),
        ("skrl-v1-shared", lambda c: c["models"]["policy"].update(output="ACTIONS ** 2"), "ACTIONS ** 2"),
        ("rlgames-continuous", lambda c: c["params"]["network"].update(name="amp"), "network amp"),
    ],
)
def test_unknown_settings_are_refused_by_name(name, change, word, home, refused):
    refused(configured(name, home, change)[0], word)


def test_rl_games_rescales_to_isaacs_bounds(home, export):
    checkpoint, answers = configured(
        "rlgames-continuous", home, lambda c: c["params"]["env"].update(clip_actions=3.0)
    )
    assert_close(export(checkpoint)(answers["obs"]), 3 * answers["action"])


def test_skrl_output_expression(home, export):
    checkpoint, answers = configured(
        "skrl-v2-separate", home, lambda c: c["models"]["policy"].update(output="tanh(ACTIONS)")
    )
    assert_close(export(checkpoint)(answers["obs"]), np.tanh(answers["action"]))


@pytest.mark.parametrize(
    "name",
    [
        "rslrl-v2-value-normalized",
        "skrl-v1-shared",
        "skrl-v2-separate",
        "rlgames-discrete",
        "brax-ppo-dict-obs",
    ],
)
def test_the_critic_can_be_asked_for(name, export):
    assert export(case(name)[0], outputs="action,logits,value").outputs["value"] == ["batch", 1]


@pytest.mark.parametrize("name", ["rslrl-v3-lstm", "rslrl-v6-normalized"])
def test_a_critic_of_other_observation_groups_is_refused(name, refused):
    refused(case(name)[0], "privileged", "obs_groups", outputs="action,value")


def test_a_critic_that_may_read_other_observations_needs_samples(refused):
    error = refused(case("rslrl-v2-normalized")[0], "privileged", outputs="action,value")
    assert error.flags == ("--expect", "FILE.npz")


def test_a_brax_pickle_is_settled_by_its_config(home, export, refused):
    checkpoint, _, answers = case("brax-ppo-pickle")
    assert export(checkpoint, guess=True).assumed == {"activation", "normalizer"}
    assert refused(checkpoint).flags == ("--config", "FILE")
    (home / "run.yaml").write_text(
        "normalize_observations: true\nnetwork_factory_kwargs: {activation: swish}"
    )
    assert_close(export(checkpoint, config=home / "run.yaml", strict=True)(answers["obs"]), answers["action"])


def test_sample_factorys_action_space_must_be_stated(export, refused):
    checkpoint = case("samplefactory-gru")[0]
    assert refused(checkpoint, "does not save the action space").flags == ("--actions", "SPACE")
    assert export(checkpoint, actions="continuous", strict=True).outputs["action"] == ["batch", 2]
    assert export(checkpoint, actions="discrete", strict=True).outputs["action"] == ["batch"]


def test_a_stated_space_settles_a_skrl_policy_without_a_deviation(home, export, refused):
    checkpoint, answers = configured("skrl-v2-separate", home, lambda c: c["models"]["policy"].pop("class"))
    stored = torch.load(checkpoint)
    del stored["policy"]["log_std_parameter"]
    torch.save(stored, checkpoint)
    refused(checkpoint, "--actions")
    assert_close(export(checkpoint, actions="continuous", strict=True)(answers["obs"]), answers["action"])
    assert (export(checkpoint, actions="discrete")(answers["obs"]) == answers["action"].argmax(1)).all()


def test_the_manifest_says_what_is_inside_and_what_is_not(export):
    checkpoint = case("rllib-new-ppo-box-filter")[0]
    whole, bare = (export(checkpoint, outputs=name).manifest["processing"] for name in ("action", "logits"))
    assert [text.split()[0] for text in whole["inside"]] == ["observation", "rescaling", "clipping"]
    assert (whole["caller"], len(bare["inside"])) == ([], 1)
    assert "rescaling" in bare["caller"][0]
    assert whole["unknown"]


@pytest.mark.parametrize(
    ("name", "ports"),
    [("rslrl-v3-lstm", {"h": [1, 1, 12], "c": [1, 1, 12]}), ("rslrl-v6-gru", {"h": [2, 1, 12]})],
)
def test_isaac_stacks_state_by_layer(name, ports, export):
    checkpoint, _, answers = case(name)
    model = export(checkpoint, target="isaac")
    assert model.inputs == {"obs": [1, 6]} | {f"{kind}_in": shape for kind, shape in ports.items()}
    assert model.outputs == {"actions": [1, 3]} | {f"{kind}_out": shape for kind, shape in ports.items()}
    assert_close(model.step(answers["obs"][:, :1])["actions"], answers["action"][:, :1])


def test_schola_packs_state_into_one_tensor(export):
    checkpoint, _, answers = case("rllib-old-ppo-lstm")
    model = export(checkpoint, target="schola")
    assert model.inputs["state_in"] == model.outputs["state_out"] == ["batch", 1, 16]
    assert_close(model.step(answers["obs"])["action"], answers["logits"][..., :3])


def test_schola_takes_discrete_observations_one_hot(export):
    checkpoint, _, answers = case("rllib-old-dict-spaces")
    feeds = {key: answers[key] for key in ("lidar", "position")} | {
        "mode": np.eye(4, dtype="f4")[answers["mode"]]
    }
    results = export(checkpoint, target="schola").step({key: x[None] for key, x in feeds.items()})
    assert (results["gear"][0].argmax(1) == answers["gear"]).all()


def test_rllib_target_is_the_bare_model(export):
    checkpoint, _, answers = case("rllib-old-ppo-obs-128")
    model = export(checkpoint, target="rllib")
    results = model.run({"obs": (answers["obs"] - 128) / 128, "state_ins": np.ones(1, "f4")})
    assert_close(results["output"], export(checkpoint, outputs="logits")(answers["obs"]))
    assert results["state_outs"].tolist() == [1]
    assert "leaves out" in model.manifest["warnings"][0]
    checkpoint, _, answers = case("rllib-old-ppo-lstm")
    assert_close(export(checkpoint, target="rllib").step(answers["obs"])["output"], answers["logits"])


def test_a_policy_that_does_not_fit_its_target_is_refused(home, refused):
    refused(case("rllib-old-ppo-algo")[0], "continuous", target="isaac")
    (home / "plain.pkl").write_bytes(pickle.dumps({"Dense_0": {"kernel": np.ones((2, 2))}}))
    refused(home / "plain.pkl", "no action space", target="schola")
