"""Small Flax networks, and saving them with Orbax."""

from collections.abc import Callable

import flax.linen as nn
import jax
import numpy as np
import orbax.checkpoint as ocp


class Mlp(nn.Module):
    widths: tuple[int, ...]
    activation: Callable = nn.relu

    @nn.compact
    def __call__(self, x):
        for width in self.widths[:-1]:
            x = self.activation(nn.Dense(width)(x))
        return nn.Dense(self.widths[-1])(x)


class ActorCritic(nn.Module):
    actions: int = 3
    activation: Callable = nn.relu

    @nn.compact
    def __call__(self, x):
        for _ in range(3):
            x = self.activation(nn.Dense(8)(x))
        return nn.Dense(self.actions)(x), nn.Dense(1)(x)


class Compact(nn.Module):
    """Any function of layers as a module."""

    function: Callable

    @nn.compact
    def __call__(self, *arguments):
        return self.function(*arguments)


def lively(variables, seed=0):
    random = np.random.default_rng(seed)

    def redraw(path, leaf):
        noise = random.standard_normal(leaf.shape)
        spread = 1.3 / np.sqrt(np.prod(leaf.shape[:-1])) if len(leaf.shape) > 1 else 0.5
        return np.float32(np.abs(noise) + 0.1 if "var" in str(path[-1]) else noise * spread)

    return jax.tree_util.tree_map_with_path(redraw, variables)


def initialised(module, *inputs, seed=0):
    return lively(jax.eval_shape(module.init, jax.random.key(0), *inputs), seed)


def saved(tree, folder, **handler):
    checkpointer = (
        ocp.Checkpointer(ocp.PyTreeCheckpointHandler(**handler)) if handler else ocp.StandardCheckpointer()
    )
    checkpointer.save(folder / "ckpt", tree)
    checkpointer.close()
    return folder / "ckpt"
