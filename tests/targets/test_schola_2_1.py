import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import PPO, SAC

import exporter
from tests.envs import box, draw
from tests.support import CARTPOLE, assert_close, case
from tests.targets.agents import IMAGE, predicted, saved_agent

OBSERVED = spaces.Dict(
    camera=IMAGE, gears=spaces.MultiDiscrete([2, 3]), lights=spaces.MultiBinary(2), mode=spaces.Discrete(3)
)
TYPES = {"camera": "float32", "gears": "int64", "lights": "bool", "mode": "int64"}


@pytest.mark.parametrize(
    ("kind", "actions", "dtype"),
    [
        (SAC, box(2), "float32"),
        (PPO, spaces.Discrete(3), "int64"),
        (PPO, spaces.MultiDiscrete([2, 4]), "int64"),
        (PPO, spaces.MultiBinary(3), "bool"),
    ],
)
def test_each_port_has_its_spaces_type(kind, actions, dtype, home, export):
    model, path = saved_agent(home, kind, OBSERVED, actions, "MultiInputPolicy")
    exported = export(path, target="schola-2.1", test_vectors=True)
    observations, _ = draw(OBSERVED)
    action = exported({key: x.astype(TYPES[key]) for key, x in observations.items()})
    assert action.dtype == dtype
    assert_close(action.astype(np.float32), predicted(model, observations))
    exporter.verify(exported.path.with_suffix(".json"), run=True)
    assert export(path, target="schola-2.1", precision="int8").manifest["precision_loss"]["max_abs_error"] > 0


def test_state_keeps_its_own_ports(export):
    checkpoint, _, answers = case("rllib-old-ppo-lstm")
    exported = export(checkpoint, target="schola-2.1")
    assert list(exported.inputs) == ["obs", "state_in_0", "state_in_1"]
    assert_close(exported.step(answers["obs"])["action"], answers["action"])


def test_the_older_target_says_which_versions_it_is_for(export):
    duties = export(case("rllib-old-ppo-lstm")[0], target="schola").manifest["processing"]["caller"]
    assert any("1.1 to 2.0" in text and "schola-2.1" in text for text in duties)


def test_a_plain_network_is_refused(refused):
    refused(CARTPOLE, "no action space", target="schola-2.1")
