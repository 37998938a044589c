"""The actor of examples/actor, in Flax."""

import flax.linen as nn


class Actor(nn.Module):
    actions: int

    @nn.compact
    def __call__(self, obs):
        x = nn.Dense(64)(obs.clip(-10, 10))
        x = x + nn.gelu(nn.Dense(64)(nn.LayerNorm()(x)))
        return 2 * nn.tanh(nn.Dense(self.actions)(x))
