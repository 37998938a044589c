"""Schola trains an agent's Dict of actuators as one space, and Unreal binds an output for each by name."""

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import PPO, SAC

from tests.envs import box, draw
from tests.support import assert_close
from tests.targets.agents import predicted, saved_agent

BOXES = [("turn", box(1, low=-0.1, high=0.2)), ("move", box(2))]
MERGED_BOX = spaces.Box(np.float32([-0.1, -2, -2]), np.float32([0.2, 3, 3]))
CHOICES = [
    ("gear", spaces.Discrete(3)),
    ("buttons", spaces.MultiDiscrete([2, 4])),
    ("aim", spaces.MultiDiscrete([5])),
]
MERGED_CHOICES = spaces.MultiDiscrete([3, 2, 4, 5])


def saved(home, kind, actuators, merged, observed=None):
    """As Schola's training script saves its final policy. A Dict that is made from a list is not sorted."""
    policy = "MultiInputPolicy" if observed else "MlpPolicy"
    model, path = saved_agent(home, kind, observed or box(5), merged, policy)
    setattr(model, "__unmerged_action_space", spaces.Dict(actuators))
    model.save(path)
    return model, path


@pytest.mark.parametrize(
    ("kind", "actuators", "merged", "places", "dtype"),
    [
        (PPO, BOXES, MERGED_BOX, np.s_[:1, 1:], "float32"),
        (SAC, BOXES, MERGED_BOX, np.s_[:1, 1:], "float32"),
        (PPO, [("b", box(2, 1)), ("a", box(2, 3))], box(2, 4), np.s_[:1, 1:], "float32"),
        (PPO, CHOICES, MERGED_CHOICES, np.s_[0, 1:3, 3:], "int64"),
        (PPO, CHOICES[:1], spaces.MultiDiscrete([3]), [0], "int64"),
        (
            PPO,
            [("b", spaces.MultiBinary([2, 2])), ("a", spaces.MultiBinary(1))],
            spaces.MultiBinary(5),
            np.s_[:4, 4:],
            "bool",
        ),
    ],
)
def test_each_actuator_is_an_output(kind, actuators, merged, places, dtype, home, export):
    model, path = saved(home, kind, actuators, merged)
    observations, feeds = draw(model.observation_space)
    results, wanted = export(path, target="schola-2.1").run(feeds), predicted(model, observations)
    assert list(results) == [name for name, _ in actuators]
    for got, place in zip(results.values(), places, strict=True):
        assert got.dtype == dtype
        assert_close(got.astype(np.float32), wanted[..., place])


def test_the_older_target_gives_each_actuators_logits(home, export):
    model, path = saved(home, PPO, CHOICES, MERGED_CHOICES)
    observations, feeds = draw(model.observation_space)
    results = export(path, target="schola").run(feeds | {"state_in": np.zeros((16, 1, 1), np.float32)})
    logits = [results["gear"], results["buttons"][:, :2], results["buttons"][:, 2:], results["aim"]]
    assert_close(np.stack([each.argmax(1) for each in logits], 1), predicted(model, observations))


@pytest.mark.parametrize(
    ("merged", "stated", "places"),
    [
        (MERGED_BOX, "Left Arm=continuous:1,move=continuous:2", np.s_[:1, 1:]),
        (MERGED_CHOICES, "gear=discrete:3,buttons=discrete:2x4x5", np.s_[0, 1:]),
        (spaces.MultiBinary(3), "lights=binary:2,horn=binary:1", np.s_[:2, 2:]),
    ],
)
def test_a_zip_from_along_the_way_needs_the_actuators_named(merged, stated, places, home, export):
    model, path = saved_agent(home, PPO, box(5), merged)
    observations, feeds = draw(model.observation_space)
    assert "--actions" in str(export(path, target="schola-2.1").manifest["processing"])
    for target in ("schola-2.1", None):
        results = export(path, target=target, actions=stated).run(feeds)
        assert list(results) == [item.partition("=")[0] for item in stated.split(",")]
        for got, place in zip(results.values(), places, strict=True):
            assert_close(got.astype(np.float32), predicted(model, observations)[..., place])


def test_without_the_target_the_action_is_the_librarys(home, export):
    model, path = saved(home, PPO, BOXES, MERGED_BOX)
    observations, feeds = draw(model.observation_space)
    assert_close(export(path).run(feeds)["action"], predicted(model, observations))


def test_actuators_that_are_not_the_trained_ones_are_refused(home, refused):
    _, path = saved(home, PPO, CHOICES[::-1], MERGED_CHOICES)
    refused(path, "aim (MultiDiscrete([5]))", "do not merge", target="schola-2.1")


def test_a_name_of_both_a_sensor_and_an_actuator_is_refused(home, refused):
    _, path = saved(home, PPO, BOXES, MERGED_BOX, spaces.Dict(move=box(2)))
    refused(path, "both called 'move'", target="schola-2.1")


def test_names_that_unreal_cannot_bind_draw_warnings(home, export):
    _, path = saved(home, PPO, [("arm", spaces.Dict(BOXES))], MERGED_BOX, spaces.Dict(state_info=box(2)))
    warnings = " ".join(export(path, target="schola-2.1").manifest["warnings"])
    assert "'state_info' for recurrent state" in warnings
    assert "'arm.turn' is a key of a nested Dict" in warnings
