"""Small Keras networks."""

import keras
import numpy as np


def lively(model, seed=0):
    random = np.random.default_rng(seed)
    for variable in model.weights:
        if "float" in variable.dtype:
            noise = random.standard_normal(variable.shape)
            spread = 1.3 / np.sqrt(np.prod(variable.shape[:-1])) if variable.ndim > 1 else 0.5
            variable.assign(np.abs(noise) + 0.1 if "variance" in variable.name else noise * spread)
    return model


def sequential(shape, *layers, dtype="float32"):
    return lively(keras.Sequential([keras.Input(shape, dtype=dtype), *layers]))


def saved(model, folder, name="model.keras"):
    (model.save_weights if name.endswith(".weights.h5") else model.save)(folder / name)
    return folder / name
