"""The values at which exporters go wrong, against each framework."""

import itertools
import math

import jax
import jax.numpy as jnp
import keras
import numpy as np
import pytest
import torch

from tests import keras_models
from tests.graphs.torch.cases import Function

AXES = [-2, -1, -0.0, 0.0, 1, 3]
MULTIPLES = [(n * step, step) for n in (-10, -3, 0, 3, 7, 10) for step in (0.1, -0.1, 0.7, 2.5)]
SMALL = [(sign * 10.0**power, 1) for sign in (1, -1) for power in range(-12, 0)]
MASKED = [(-math.inf, -math.inf), (-math.inf, 2), (1e4, 1e4), (-1e4, -1e4)]
# Each with its name in torch, JAX and keras.ops, and the pairs of numbers to try.
FUNCTIONS = {
    "atan2": (("atan2", "arctan2", "arctan2"), list(itertools.product(AXES, AXES))),
    "//": (("floor_divide",) * 3, MULTIPLES),
    "%": (("remainder", "remainder", "mod"), MULTIPLES),
    "expm1": (("expm1",) * 3, SMALL),
    "log1p": (("log1p",) * 3, SMALL),
    "logsumexp": (("logsumexp",) * 3, MASKED),
    "logaddexp": (("logaddexp",) * 3, MASKED),
}


def applied(name, function, x):
    if name == "logsumexp":
        return function(x, 1)[:, None]
    return function(x[:, :1]) if name in ("expm1", "log1p") else function(x[:, :1], x[:, 1:])


def in_torch(name, called, home):
    module = Function(lambda m, x: applied(name, getattr(torch, called), x * m.one), {"one": (1,)})
    torch.nn.init.ones_(module.one)
    return module, {"input": "obs=2"}, lambda x: module(torch.tensor(x)).detach()


def in_jax(name, called, home):
    def model(p, x):
        return applied(name, getattr(jnp, called, None) or jax.nn.logsumexp, x * p["one"])

    weights = {"one": np.ones((1, 1), np.float32)}
    return weights, {"model": model, "input": "obs=2"}, lambda x: model(weights, jnp.asarray(x))


def in_keras(name, called, home):
    x = keras.Input((2,))
    model = keras.Model(x, applied(name, getattr(keras.ops, called), x))
    return keras_models.saved(model, home, "model.keras"), {}, model


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("place", range(3), ids=["torch", "jax", "keras"])
def test_it_equals_the_frameworks(name, place, home, export):
    names, pairs = FUNCTIONS[name]
    source, options, real = (in_torch, in_jax, in_keras)[place](name, names[place], home)
    x = np.array(pairs, np.float32)
    np.testing.assert_allclose(export(source, **options)(x), np.asarray(real(x)), rtol=1e-5)
