"""The check bites at zeros, round numbers and masked rows, and does not blame what only its inputs cause."""

import math

import flax.linen as flax_nn
import jax
import jax.numpy as jnp
import keras
import numpy as np
import pytest
import torch
from torch import nn

import exporter
from exporter.adapters.graphs.torch.aten import TABLE
from exporter.adapters.ir.formulas import arithmetic, reductions
from tests import flax_models
from tests.graphs.torch.cases import Function
from tests.support import assert_close, rows
from tests.torch_models import lively


def module_of(forward, width=6):
    return lively(Function(forward, {"fc": lambda: nn.Linear(width, 40)}))


def naive_logsumexp(x, dim):
    peak = reductions.reduce("max", x, dim, keep=True)
    return arithmetic.log(reductions.reduce("sum", arithmetic.exp(x - peak), dim)) + reductions.reduce(
        "max", x, dim
    )


def naive_atan2(y, x):
    turn = arithmetic.where(arithmetic.compare("less", y, 0), -math.pi, math.pi)
    angle = arithmetic.function("atan", y / x)
    return arithmetic.where(arithmetic.compare("less", x, 0), angle + turn, angle)


@pytest.mark.parametrize(
    ("name", "naive", "forward"),
    [
        ("atan2", naive_atan2, lambda m, x, mask: m.fc(torch.atan2(-x, x.flip(1)))),
        ("ge", lambda a, b: arithmetic.compare("greater", a, b), lambda m, x, mask: m.fc((x >= 1).float())),
        (
            "logsumexp",
            naive_logsumexp,
            lambda m, x, mask: (m.fc(x)[:, :6].masked_fill(mask, -math.inf)).logsumexp(1),
        ),
    ],
)
def test_a_reading_that_is_wrong_only_at_an_edge_fails_its_proof(
    name, naive, forward, export, refused, monkeypatch
):
    options = {"input": ["x=6", "mask=6:bool"]}
    assert export(module_of(forward), **options).manifest["evidence"] == "model"
    monkeypatch.setitem(TABLE, name, naive)
    refused(module_of(forward), "where the export gives", error=exporter.CheckError, **options)


def picks_boxes(m, x):
    boxes = m.fc(x).view(-1, 10, 4).sigmoid()
    return boxes.gather(1, boxes.amax(-1).topk(3).indices[..., None].expand(-1, -1, 4))


def insists_on_its_range(m, x):
    if not torch.compiler.is_exporting() and x.abs().max() > 1:
        raise ValueError("out of range")
    return m.fc(x)


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: m.fc(x).softmax(1).topk(5)[1],
        lambda m, x: m.fc(x).relu().topk(3)[0],
        picks_boxes,
        lambda m, x: m.fc(x.atanh()),
        lambda m, x: m.fc(x.repeat(1, 40).add(1).prod(1, keepdim=True) + x),
        lambda m, x: m.fc(x).exp().sum(1),
        lambda m, x: m.fc.weight[(x * 9).long().abs() * 4].sum(1),
        insists_on_its_range,
    ],
)
def test_ties_overflows_and_exceptions_of_invented_inputs_are_no_refusal(forward, export):
    module, x = module_of(forward), torch.tensor(np.tanh(rows(3, 6)) * 0.9)
    assert_close(export(module, example_inputs=x)(x.numpy()), module(x))


class Drifts(nn.Module):
    """What a trace cannot see."""

    def forward(self, x):
        return x if torch.compiler.is_exporting() else x + 0.1


def test_a_failed_proof_names_the_first_layer_that_differs(refused):
    def forward(m, x):
        m.critic(x)
        return m.head(m.body(x))

    parts = {
        "critic": lambda: nn.Sequential(nn.Linear(6, 5), nn.Tanh()),
        "body": lambda: nn.Sequential(nn.Linear(6, 5), nn.Tanh(), Drifts(), nn.Linear(5, 4)),
        "head": lambda: nn.Linear(4, 2),
    }
    refused(
        lively(Function(forward, parts)), "in the layer 'body.2'", error=exporter.CheckError, input="obs=6"
    )
    inline = lively(Function(lambda m, x: m.head(Drifts.forward(None, m.critic(x)[:, :4])), parts))
    refused(
        inline, "just before the layer 'head'", "after 'critic'", error=exporter.CheckError, input="obs=6"
    )


def test_it_names_the_layers_of_a_reference_in_any_framework(home, refused):
    module = flax_models.Compact(
        lambda x: flax_nn.Dense(2)(jnp.minimum(flax_nn.relu(flax_nn.Dense(5)(x)), 60))
    )
    variables = flax_models.initialised(module, rows(2, 3))
    reference = jax.jit(lambda x: module.apply(variables, x))
    refused(variables, "just before the layer 'Dense_0'", reference=reference, error=exporter.CheckError)
    layers = [keras.layers.Dense(5), keras.layers.ReLU(60, name="capped"), keras.layers.Dense(2)]
    real = keras.Sequential([keras.Input((3,)), *layers])
    real.save_weights(home / "m.weights.h5")
    refused(
        home / "m.weights.h5", "in the layer 'capped'", reference=real, guess=True, error=exporter.CheckError
    )
