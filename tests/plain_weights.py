"""Checkpoints made without a framework, for tests that need some weights but no library's answers."""

import itertools

import numpy as np
from safetensors.numpy import save_file


def drawn(shapes, seed=0):
    """Weights of these names and shapes, large enough for every mistake to show."""
    random, weights = np.random.default_rng(seed), {}
    for name, shape in shapes.items():
        spread = 1.3 / np.sqrt(np.prod(shape[1:])) if len(shape) > 1 else 0.5
        weights[name] = (spread * random.standard_normal(shape)).astype(np.float32)
    return weights


def dense(name, reads, gives):
    return {f"{name}.weight": (gives, reads), f"{name}.bias": (gives,)}


def cell(name, gates, reads, units):
    shapes = {"weight_ih": (reads,), "weight_hh": (units,), "bias_ih": (), "bias_hh": ()}
    return {f"{name}.{part}_l0": (gates * units, *shape) for part, shape in shapes.items()}


def mlp(*widths, seed=0):
    """Dense layers named 0, 2, 4 and so on, as in a Sequential with activations between them."""
    shapes = {}
    for index, (reads, gives) in enumerate(itertools.pairwise(widths)):
        shapes |= dense(2 * index, reads, gives)
    return drawn(shapes, seed)


def saved(weights, folder, name="model.safetensors"):
    save_file(weights, folder / name)
    return folder / name
