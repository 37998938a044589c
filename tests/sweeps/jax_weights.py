"""Flax weights for the sweeps of Brax and SBX."""

import jax
import numpy as np


def lively(params, seed=0):
    """Weights that are large enough for every mistake to show. Counters keep their values."""
    generator = np.random.default_rng(seed)

    def redraw(path, x):
        if np.ndim(x) == 0:
            return x
        noise = generator.standard_normal(x.shape).astype(np.float32)
        if "var" in jax.tree_util.keystr(path):
            return np.abs(noise) * 0.02 + 0.1
        return noise * np.float32(1 / np.sqrt(x[..., 0].size) if x.ndim > 1 else 0.5)

    return jax.tree_util.tree_map_with_path(redraw, params)
