"""A model gets the same outputs by every route."""

import jax
import jax.numpy as jnp
import keras
import pytest
import torch
from torch import nn

from exporter.adapters.graphs.state import is_state_name
from tests.support import assert_close, rows
from tests.torch_models import answer, lively

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 3)
        lively(self)


class ValueFirst(Heads):
    def forward(self, x):
        return self.fc(x).sum(1), self.fc(x)


class ValueLast(Heads):
    def forward(self, x):
        return self.fc(x), self.fc(x).exp(), self.fc(x).sum(1, keepdim=True)


class ChoiceFirst(Heads):
    def forward(self, x):
        return self.fc(x).argmax(1), self.fc(x), self.fc(x)[:, :1]


class BothNarrow(Heads):
    def forward(self, x):
        return self.fc(x)[:, :1], self.fc(x)[:, 1:2]


def source(route, module, folder):
    x, path = torch.ones(2, 4), folder / "model.pt2"
    if route == "pt2":
        torch.export.save(torch.export.export(module, (x,)), path)
    elif route != "live":
        (torch.jit.script(module) if route == "scripted" else torch.jit.trace(module, x)).save(path)
    return module if route == "live" else path


@pytest.mark.parametrize("route", ["pt2", "scripted", "traced", "live"])
@pytest.mark.parametrize(
    ("kind", "names"),
    [
        (ValueFirst, ["value", "logits"]),
        (ValueLast, ["logits", "output_1", "value"]),
        (ChoiceFirst, ["output_0", "logits", "value"]),
        (BothNarrow, ["logits", "value"]),
    ],
)
def test_a_tuple_is_named_by_its_widths(kind, names, route, home, export):
    module, x = kind(), rows(5, 4)
    given = source(route, module, home)
    assert list(export(given, input="obs=4").outputs) == ["logits"]
    results = export(given, input="obs=4", outputs=names).run({"obs": x})
    for name, wanted in zip(names, answer(module, x), strict=True):
        assert_close(results[name], wanted.reshape(5, 1) if name == "value" else wanted)


def test_jax_gives_the_policy_that_follows_the_value(export):
    params, x = {"w": jnp.asarray(rows(4, 3))}, rows(5, 4)

    def forward(params, x):
        return (x @ params["w"]).sum(1), x @ params["w"]

    assert_close(export((forward, params), input="obs=4")(x), forward(params, x)[1])


def test_keras_results_without_names_follow_the_same_rule(home, export):
    inner = keras.Input((4,))
    heads = keras.Model(inner, [keras.layers.Dense(1)(inner), keras.layers.Dense(3)(inner)])
    model, x = keras.Sequential([keras.Input((4,)), heads]), rows(5, 4)
    model.save(home / "model.keras")
    assert_close(export(home / "model.keras")(x), model(x)[1])


def test_names_of_state():
    state = "h c hx h0 c_0 hxs rnn_hxs hidden prevHidden hiddenstate lstm_states hstate carry memory history"
    assert all(map(is_state_name, state.split()))
    assert not any(map(is_state_name, ["obs", "x", "action", "masks", "context", "height", "statement"]))


class Detector(Heads):
    def forward(self, x):
        return {"features": self.fc(x), "boxes": torch.lgamma(self.fc(x)), "score": self.fc(x).sum(1)}


class Sampler(Heads):
    def forward(self, x):
        return self.fc(x).sum(1), self.fc(x) + torch.randn_like(self.fc(x)), self.fc(x)


@pytest.mark.parametrize("route", ["pt2", "scripted", "live"])
def test_a_named_result_is_never_dropped_unasked(route, home, export, refused):
    module, x = Detector(), rows(5, 4)
    given = source(route, module, home)
    for outputs in (None, "features,boxes"):
        refused(given, "lgamma", "'boxes' out", "'features' and 'score'", input="obs=4", outputs=outputs)
    model = export(given, input="obs=4", outputs="features")
    assert_close(model.run({"obs": x})["features"], answer(module, x)["features"])
    assert not model.manifest["warnings"]


@pytest.mark.parametrize("route", ["pt2", "scripted", "live"])
def test_a_value_never_stands_in_for_a_sampled_action(route, home, export, refused):
    module, x = Sampler(), rows(5, 4)
    given = source(route, module, home)
    refused(given, "random sample", "'value' and 'output_2'", input="obs=4")
    model = export(given, input="obs=4", outputs="output_2")
    assert_close(model.run({"obs": x})["output_2"], answer(module, x)[2])


def test_jax_drops_no_named_result_unasked(export, refused):
    params, x = {"w": jnp.asarray(rows(4, 3))}, rows(5, 4)

    def forward(params, x):
        return {"features": x @ params["w"], "boxes": jax.lax.lgamma(x @ params["w"])}

    refused((forward, params), "lgamma", "'boxes' out", input="obs=4")
    model = export((forward, params), input="obs=4", outputs="features")
    assert_close(model.run({"obs": x})["features"], x @ params["w"])
