"""Writes one benchmark checkpoint with its real framework: `checkpoints.py FORMAT WIDTHS PATH`."""

import itertools
import os
import sys
from pathlib import Path

os.environ.setdefault("KERAS_BACKEND", "jax")

import numpy as np


def layers(widths):
    random = np.random.default_rng(0)
    for reads, gives in itertools.pairwise(widths):
        kernel = random.standard_normal((reads, gives), np.float32) * np.float32((2 / reads) ** 0.5)
        yield kernel, random.standard_normal(gives, np.float32) / 10


def state_dict(widths):
    import torch

    return {
        f"{2 * index}.{name}": torch.from_numpy(np.ascontiguousarray(values))
        for index, (kernel, bias) in enumerate(layers(widths))
        for name, values in (("weight", kernel.T), ("bias", bias))
    }


def write(kind, widths, path):
    if kind.startswith("torch"):
        import torch

        state = state_dict(widths)
        if copies := int(kind.partition("+")[2] or 0):  # torch+N has N times the weights as optimiser state
            slots = {i: {key: x.clone() for key, x in state.items()} for i in range(copies)}
            state = {"model": state, "optimizer": {"state": slots, "param_groups": []}}
        torch.save(state, path)
    elif kind == "safetensors":
        import safetensors.torch

        safetensors.torch.save_file(state_dict(widths), path)
    elif kind == "orbax":
        import orbax.checkpoint as ocp

        params = {
            f"Dense_{i}": {"kernel": kernel, "bias": bias} for i, (kernel, bias) in enumerate(layers(widths))
        }
        with ocp.StandardCheckpointer() as checkpointer:
            checkpointer.save(path, {"params": params})
    elif kind == "h5":
        import keras

        hidden = [keras.layers.Dense(width, activation="relu") for width in widths[1:-1]]
        model = keras.Sequential([keras.Input(widths[:1]), *hidden, keras.layers.Dense(widths[-1])])
        model.set_weights([values for layer in layers(widths) for values in layer])
        model.save(path)
    else:
        import gymnasium as gym
        from stable_baselines3 import PPO

        env = gym.Env()
        env.observation_space, env.action_space = (
            gym.spaces.Box(0, 255, widths, np.uint8),
            gym.spaces.Discrete(6),
        )
        PPO("CnnPolicy", env, n_steps=64, seed=0).save(path)


if __name__ == "__main__":
    write(sys.argv[1], [int(width) for width in sys.argv[2].split(",")], Path(sys.argv[3]))
