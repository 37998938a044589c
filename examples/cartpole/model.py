"""The CartPole policy's network, and the function that `--reference` calls."""

from pathlib import Path

import flax.linen as nn
import jax
import orbax.checkpoint as ocp


class ActorCritic(nn.Module):
    hidden_size: int = 32
    num_layers: int = 2

    @nn.compact
    def __call__(self, obs):
        for _ in range(self.num_layers):
            obs = nn.tanh(nn.Dense(self.hidden_size)(obs))
        return nn.Dense(2)(obs), nn.Dense(1)(obs)


def load(checkpoint):
    """Give a function from observations to (logits, value)."""
    model = ActorCritic()
    template = model.init(jax.random.key(0), jax.numpy.zeros((1, 4)))
    variables = ocp.StandardCheckpointer().restore(Path(checkpoint).resolve(), template)
    return lambda obs: model.apply(variables, obs)
