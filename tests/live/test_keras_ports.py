"""A Keras model has the same ports from its file, live and under --model."""

import keras
import numpy as np
import pytest
from keras import layers

from tests import keras_models
from tests.support import assert_close, rows

FEEDS = {"speed": rows(7, 3), "goal": rows(7, 3, seed=1), "word": np.arange(7)[:, None]}
NESTINGS = {
    "list": lambda tensors: list(tensors.values()),
    "dict": dict,
    "nested": lambda tensors: [[*tensors.values()][:1], [*tensors.values()][1:]],
}


def build(nest, activation="tanh"):
    given = {name: keras.Input(x.shape[1:], name=name) for name, x in FEEDS.items()}
    word = layers.Flatten()(layers.Embedding(9, 2, name="table")(given["word"]))
    joined = layers.Concatenate()([given["speed"], given["goal"], word])
    hidden = layers.Dense(4, name="hidden")(joined)
    hidden = (
        layers.Lambda(activation)(hidden) if callable(activation) else layers.Activation(activation)(hidden)
    )
    ends = {name: layers.Dense(width, name=name)(hidden) for name, width in (("v", 1), ("pi", 3))}
    return keras.Model(nest(given), nest(ends))


def assert_answers(model, real, nest):
    results = model.run(FEEDS)
    pairs = zip(keras.tree.flatten(nest(results)), keras.tree.flatten(real(nest(FEEDS))), strict=True)
    for got, wanted in pairs:
        assert_close(got, wanted)


@pytest.mark.parametrize("nest", NESTINGS.values(), ids=NESTINGS)
def test_named_ports_are_the_same_on_every_route(nest, home, export):
    real = keras_models.lively(build(nest))
    from_file = export(keras_models.saved(real, home))
    weights = keras_models.saved(real, home, "m.weights.h5")
    for model in (export(real), export(weights, model=build(nest))):
        assert_answers(model, real, nest)
        assert (model.inputs, model.outputs) == (from_file.inputs, from_file.outputs)
        assert (list(model.inputs), list(model.outputs)) == (list(FEEDS), ["v", "pi"])
    assert list(export(weights, model=build(nest), outputs="pi").outputs) == ["pi"]


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"input": ["goal=3", "speed=3"]},
        {"example_inputs": tuple(FEEDS.values())},
        {"example_inputs": dict(reversed(FEEDS.items()))},
    ],
)
def test_a_traced_live_model_keeps_its_names(given, export):
    real = keras_models.lively(build(NESTINGS["list"], lambda x: keras.ops.sin(x)))
    assert_answers(export(real, **given), real, NESTINGS["list"])


def test_a_declared_image_needs_no_input(home, export):
    real = keras_models.sequential((5, 6, 2), layers.Conv2D(3, 2), layers.Flatten(), layers.Dense(2))
    model = export(keras_models.saved(real, home, "m.weights.h5"), model=real)
    assert_close(model(x := rows(4, 5, 6, 2)), real(x))
