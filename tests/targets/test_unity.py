import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO, SAC

import exporter
from tests.envs import box, draw
from tests.support import CARTPOLE, assert_close, case
from tests.targets.agents import IMAGE, predicted, saved_agent, slices


@pytest.mark.parametrize("kind", [PPO, SAC])
def test_continuous_actions_and_the_numbers_that_unity_reads(kind, home, export):
    model, path = saved_agent(home, kind, box(5), box(2, 2))
    exported = export(path, target="unity")
    observations, _ = draw(model.observation_space)
    results = exported.run({"obs_0": observations})
    assert exported.manifest["opset"] == 15
    assert [port["name"] for port in exported.manifest["outputs"]] == list(results)
    for name in ("continuous_actions", "deterministic_continuous_actions"):
        assert_close(results.pop(name), predicted(model, observations).reshape(-1, 4))
    assert {name: x.tolist() for name, x in results.items()} == {
        "version_number": [3],
        "memory_size": [0],
        "continuous_action_output_shape": [4],
    }


def test_one_discrete_action_is_a_masked_branch(home, export):
    model, path = saved_agent(home, MaskablePPO, box(5), spaces.Discrete(4))
    observations, _ = draw(model.observation_space)
    masks = np.resize(np.array([[1, 0, 1, 0], [0, 1, 1, 1], [0, 0, 0, 1]], np.float32), (16, 4))
    results = export(path, target="unity").run({"obs_0": observations, "action_masks": masks})
    wanted = model.predict(observations, deterministic=True, action_masks=masks)[0]
    assert results["discrete_actions"].dtype == np.int64
    assert results["discrete_actions"].tolist() == wanted[:, None].tolist()
    assert results["discrete_action_output_shape"].tolist() == [[4]]


def test_every_sensor_is_floats_and_switches_are_branches_of_two(home, export):
    observed = spaces.Dict(camera=IMAGE, mode=spaces.Discrete(3), speed=box(2))
    model, path = saved_agent(home, PPO, observed, spaces.MultiBinary(3), "MultiInputPolicy")
    exported = export(path, target="unity")
    observations, _ = draw(observed)
    feeds = {
        "obs_0": observations["camera"] / np.float32(255),
        "obs_1": np.eye(3, dtype=np.float32)[observations["mode"]],
        "obs_2": observations["speed"],
        "action_masks": np.ones((16, 6), np.float32),
    }
    assert_close(exported.run(feeds)["discrete_actions"], predicted(model, observations))
    assert slices(exported, "discrete_actions") == [(f"action[{i}]", i, i + 1) for i in range(3)]
    assert "sort as camera, mode, speed" in " ".join(exported.manifest["processing"]["caller"])


def test_a_channel_last_policy_takes_unitys_channel_first_camera(export):
    checkpoint, _, answers = case("rllib-tf-vision")
    exported = export(checkpoint, target="unity")
    assert_close(exported({"obs_0": answers["obs"].transpose(0, 3, 1, 2)}), answers["action"])


def test_the_memory_of_a_stacked_gru_is_one_tensor(export):
    checkpoint, _, answers = case("rslrl-v6-gru")
    exported = export(checkpoint, target="unity")
    results = exported.step({"obs_0": answers["obs"]})
    assert exported.inputs["recurrent_in"] == exported.outputs["recurrent_out"] == ["batch", 1, 24]
    assert results["memory_size"][0].tolist() == [24]
    assert_close(results["continuous_actions"], answers["action"])


def test_an_export_verifies_and_compares(home, export):
    path = saved_agent(home, PPO, box(5), spaces.MultiDiscrete([2, 3]))[1]
    first, second = (export(path, target="unity", test_vectors=True, precision=p) for p in ("fp32", "fp16"))
    exporter.verify(first.path.with_suffix(".json"), run=True)
    assert exporter.compare(first.path, second.path)["port_changes"] == []


def test_what_unity_cannot_load_is_refused(refused):
    refused(CARTPOLE, "no action space", target="unity")
    refused(case("rslrl-v6-gru")[0], "dynamic batch", target="unity", batch_size=1)
    checkpoint = case("mlagents-refuse-unity-unsized-image")[0]
    refused(checkpoint, "height and width", "--input obs=1,N,N", target="unity")


def test_state_of_another_dtype_is_packed_as_floats(home, export):
    torch.save({"0.weight": torch.eye(2), "0.bias": torch.zeros(2)}, home / "model.pt")
    (home / "spec.yaml").write_text(
        "version: 3\ninputs: {obs: [batch, 2]}\nlayers:\n"
        "  - {name: calls, op: recall, shape: [batch, 1], dtype: int64}\n"
        "  - {name: more, op: add, from: [calls, 1]}\n  - {op: store, from: [calls, more]}\n"
        "  - {name: x, op: dense, weights: '0', from: [obs]}\n  - {op: multiply, from: [x, more]}\n"
    )
    model = export(home / "model.pt", spec=home / "spec.yaml", target="unity", actions="continuous")
    got = model.run({"obs_0": np.ones((1, 2), np.float32), "recurrent_in": np.full((1, 1, 1), 4, np.float32)})
    assert (got["continuous_actions"].tolist(), got["recurrent_out"].tolist()) == ([[5, 5]], [[[5]]])
    assert got["recurrent_out"].dtype == np.float32
    assert "2^24" in model.manifest["warnings"][0]
