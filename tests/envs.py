"""An environment with any spaces, for building agents that need not learn."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def box(*shape, low=-2.0, high=3.0):
    return spaces.Box(low, high, shape, np.float32)


class Noise(gym.Env):
    def __init__(self, observations, actions):
        self.observation_space, self.action_space = observations, actions

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}

    def action_masks(self):
        return np.ones(self.action_space.n, bool)


def draw(space, count=16):
    """Seeded observations, as the library takes them and as the graph does."""
    space.seed(0)
    drawn = [space.sample() for _ in range(count)]
    if isinstance(space, spaces.Dict):
        stacked = {key: np.stack([each[key] for each in drawn]) for key in space.spaces}
        return stacked, {key: _typed(space[key], x) for key, x in stacked.items()}
    return np.stack(drawn), {"obs": _typed(space, np.stack(drawn))}


def _typed(space, values):
    return values.astype(np.float32) if isinstance(space, spaces.MultiBinary) else values
