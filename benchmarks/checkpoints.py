"""Writes one benchmark checkpoint with its real framework: `checkpoints KIND PATH [SIZE ...]`."""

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


def write_program(model, x, path):
    import torch

    batch = torch.export.Dim.DYNAMIC
    torch.export.save(torch.export.export(model.eval(), (x,), dynamic_shapes=[{0: batch}]), path)


def write_actor(path):
    if path.suffix == ".msgpack":
        import flax.serialization
        import jax

        from .peers.flax_actor import Actor

        path.write_bytes(flax.serialization.to_bytes(Actor(4).init(jax.random.key(0), np.ones((1, 33)))))
        return
    import torch

    from examples.actor.model import Actor

    torch.manual_seed(0)
    if path.suffix == ".pt2":
        write_program(Actor(33, 4), torch.randn(8, 33), path)
    else:
        torch.save(Actor(33, 4).state_dict(), path)


def write_blocks(count, path):
    """Residual blocks of four nodes each."""
    import torch

    class Block(torch.nn.Linear):
        def forward(self, x):
            return x + 0.01 * super().forward(x).tanh()

    torch.manual_seed(0)
    write_program(torch.nn.Sequential(*(Block(32, 32) for _ in range(count))), torch.randn(8, 32), path)


def write_published(kind, path):
    """A published model, or inputs for one."""
    import torch

    from tests.real_models import models

    match kind:
        case "resnet":
            models.save(models.ResNet(), path)
        case "minilm" | "minilm_fixed":
            models.save(models.MiniLm(), path, has_open_length=kind == "minilm")
        case "gpt2" | "gpt2_tuned":
            model = models.Gpt2().model
            with torch.no_grad():
                for weight in model.parameters() if kind == "gpt2_tuned" else ():
                    weight.mul_(0.99)
            model.save_pretrained(path)
        case "resnet_inputs":
            np.savez(path, obs=models.photographs(48))
        case "minilm_inputs" | "minilm_others":
            first = int(kind == "minilm_others")
            np.savez(path, **{name: x[first::2] for name, x in models.sentences(512).items()})
        case "tokens":
            tokens = np.random.default_rng(0).integers(1000, 30000, (4, 512))
            np.savez(path, input_ids=tokens, attention_mask=np.ones_like(tokens))


def write(kind, widths, path):
    if kind.startswith(("resnet", "minilm", "gpt2", "tokens")):
        write_published(kind, path)
    elif kind == "actor":
        write_actor(path)
    elif kind == "blocks":
        write_blocks(widths[0], path)
    elif kind.startswith("torch"):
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
    write(sys.argv[1], [int(size) for size in sys.argv[3:]], Path(sys.argv[2]))
