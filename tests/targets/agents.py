"""Stable-Baselines3 agents with any spaces, whose own answers the targets are held to."""

import numpy as np
from gymnasium import spaces
from stable_baselines3 import SAC
from stable_baselines3.common.vec_env import DummyVecEnv

from tests.envs import Noise
from tests.torch_models import lively

IMAGE = spaces.Box(0, 255, (2, 36, 40), np.uint8)


def saved_agent(folder, kind, observations, actions, policy="MlpPolicy", **options):
    """The agent, and the path of its zip."""
    settings = {"buffer_size": 10} if kind is SAC else {}
    env = DummyVecEnv([lambda: Noise(observations, actions)])
    model = kind(policy, env, policy_kwargs={"net_arch": [8], **options}, seed=0, **settings)
    lively(model.policy)
    model.save(folder / "model.zip")
    return model, folder / "model.zip"


def predicted(model, observations):
    return model.predict(observations, deterministic=True)[0]


def slices(exported, output):
    (port,) = (port for port in exported.manifest["outputs"] if port["name"] == output)
    return [(part["name"], part["start"], part["stop"]) for part in port["slices"]]
