import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import PPO, SAC

from tests.envs import box, draw
from tests.support import assert_close, case
from tests.targets.agents import IMAGE, predicted, saved_agent, slices

UNIT = box(3, low=-1, high=1)


def output(exported, feeds):
    results = exported.run(feeds | {"state_ins": np.ones(1, np.float32)})
    assert results["state_outs"].tolist() == [1]
    return results["output"]


def test_ppo_gives_its_raw_means(home, export):
    model, path = saved_agent(home, PPO, box(5), UNIT)
    observations, feeds = draw(model.observation_space)
    means = model.policy.get_distribution(torch.tensor(observations)).distribution.mean
    assert means.abs().max() > 1
    exported = export(path, target="godot")
    assert_close(output(exported, feeds), means)
    assert exported.manifest["warnings"] == exported.manifest["processing"]["inside"] == []


@pytest.mark.parametrize("actions", [UNIT, box(3)])
def test_sac_gives_the_tanh_of_its_means(actions, home, export):
    model, path = saved_agent(home, SAC, box(5), actions)
    observations, feeds = draw(model.observation_space)
    exported = export(path, target="godot")
    assert_close(output(exported, feeds), model.actor(torch.tensor(observations), deterministic=True))
    assert "tanh of the mean" in exported.manifest["processing"]["inside"]
    assert any("leaves out rescaling" in text for text in exported.manifest["warnings"]) == (actions != UNIT)


def test_images_are_flat_and_choices_are_logits(home, export):
    observed = spaces.Dict(camera=IMAGE, obs=box(2))
    model, path = saved_agent(home, PPO, observed, spaces.MultiDiscrete([2, 3]), "MultiInputPolicy")
    observations, _ = draw(observed)
    exported = export(path, target="godot")
    logits = output(exported, {key: x.reshape(16, -1).astype(np.float32) for key, x in observations.items()})
    assert slices(exported, "output") == [("action[0]", 0, 2), ("action[1]", 2, 5)]
    assert_close(
        np.stack([logits[:, :2].argmax(1), logits[:, 2:].argmax(1)], 1), predicted(model, observations)
    )


def test_means_among_choices_are_followed_by_a_block_to_skip(export):
    checkpoint, _, answers = case("rllib-old-dict-spaces")
    exported = export(checkpoint, target="godot")
    assert slices(exported, "output") == [
        ("buttons[0]", 0, 2),
        ("buttons[1]", 2, 5),
        ("gear", 5, 8),
        ("thrust", 8, 11),
        ("thrust", 11, 14),
    ]
    feeds = {key: answers[key] for key in ("lidar", "mode", "position")}
    logits = export(checkpoint, outputs="logits")(feeds)
    packed = output(exported, feeds | {"mode": np.eye(4, dtype=np.float32)[feeds["mode"]]})
    assert_close(packed[:, :11], logits[:, :11])
    assert_close(packed[:, 5:8].argmax(1), answers["gear"])
    assert not packed[:, 11:].any()


def as_the_plugin_reads(row, actions):
    """The plugin's rule for actions that are not all continuous."""
    read, start = [], 0
    for kind, size in actions:
        block = row[start : start + size]
        read += [block.argmax()] if kind == "discrete" else list(block.clip(-1, 1))
        start += size if kind == "discrete" else 2 * size
    assert start == len(row)
    return read


@pytest.mark.parametrize("kind", [PPO, SAC])
def test_two_way_choices_that_were_trained_in_a_box(kind, home, export):
    model, path = saved_agent(home, kind, box(5), box(5, low=-1, high=1))
    actions = [("discrete", 2), ("continuous", 2), ("discrete", 2), ("continuous", 1)]
    stated = "jump=discrete:2,move=continuous:2, fire = discrete:2,turn=continuous:1"
    observations, feeds = draw(model.observation_space, 64)
    exported, wanted = export(path, target="godot", actions=stated), predicted(model, observations)
    wanted[:, [0, 3]] = wanted[:, [0, 3]] > 0
    assert set(wanted[:, [0, 3]].ravel()) == {0, 1}
    assert_close(np.array([as_the_plugin_reads(row, actions) for row in output(exported, feeds)]), wanted)
    assert "--actions" not in str(exported.manifest["processing"])
    assert "--actions move=continuous:2" in str(export(path, target="godot").manifest["processing"])


@pytest.mark.parametrize(
    ("stated", "cause"),
    [
        ("move=continuous:2", "do not merge into the Box(-1, 1, [3])"),
        ("move=continuous:2,gear=discrete:3", "gear (Discrete(3))"),
        ("move=continuous:2,move=discrete:2", "each name once"),
        ("move=2,jump=discrete:2", "continuous:N"),
        ("obs=continuous:3", "already has an input or output called 'obs'"),
    ],
)
def test_named_actions_that_do_not_fit_are_refused(stated, cause, home, refused):
    refused(saved_agent(home, PPO, box(5), UNIT)[1], cause, target="godot", actions=stated)


def test_what_the_plugin_cannot_run_is_refused(refused):
    refused(case("rslrl-v3-lstm")[0], "recurrent", target="godot")
    refused(case("rslrl-v3-normalized")[0], "one file", target="godot", external_data=True)
    refused(case("rslrl-v3-normalized")[0], "--opset 19", target="godot", opset=20)
