"""The check must fail a wrongly built graph, and pass a right one however large its numbers."""

import keras
import numpy as np
import pytest
import torch
from msgspec.structs import replace
from stable_baselines3 import PPO
from torch import nn

import exporter
from exporter.adapters import ir
from exporter.adapters.ir import activations, ops, tensor
from exporter.builder import model as builder, nodes, recurrent
from tests import keras_models
from tests.builder.networks import written
from tests.envs import box
from tests.support import case
from tests.targets.agents import saved_agent
from tests.torch_models import Custom, mlp, saved


@pytest.fixture
def mutate(monkeypatch):
    """Makes the builder emit `change(op, all ops)` in place of each operation, while the IR stays right."""

    def install(change):
        real_build = builder.build

        def build(network, *settings, **style):
            every = [node.op for node in network.nodes()]
            monkeypatch.setattr(
                builder,
                "emit",
                lambda g, node, inputs: nodes.emit(g, ir.Node(change(node.op, every), node.inputs), inputs),
            )
            return real_build(network, *settings, **style)

        monkeypatch.setattr(builder, "build", build)

    return install


def dense(every):
    return [op for op in every if isinstance(op, ops.Dense)]


def transposed_square_weight(op, every):
    return replace(op, transposed=False) if op is dense(every)[1] else op


def dropped_bias(op, every):
    return replace(op, bias=None) if op is dense(every)[1] else op


def swapped_activation(op, every):
    return activations.make("leaky_relu") if op == activations.RELU else op


def swapped_layers(op, every):
    first, second = dense(every)[1:3]
    return second if op is first else first if op is second else op


def scaled(gain):
    module = mlp(6, 64, 64, 64, 4)
    for parameter in module[-1].parameters():
        parameter.data *= gain
    return module


@pytest.mark.parametrize("gain", [1, 1e6])
@pytest.mark.parametrize(
    "change", [transposed_square_weight, dropped_bias, swapped_activation, swapped_layers]
)
def test_dense_mutations_fail(change, gain, mutate, home, refused):
    mutate(change)
    refused(saved(scaled(gain), home), "differs", error=exporter.CheckError)


def test_large_outputs_pass_with_a_recorded_scale(home, export):
    assert export(saved(scaled(1), home)).manifest["checks"]["error_scale"] == 1
    module = mlp(2048, 2048, 64)
    module[-1].weight.data *= 1e4
    assert export(saved(module, home)).manifest["checks"]["error_scale"] > 1


def test_a_chaotic_network_is_not_blamed_on_the_builder(home, refused):
    module = mlp(*[32] * 60, activation=nn.Tanh)
    for layer in module[::2]:
        nn.init.normal_(layer.weight, generator=torch.Generator().manual_seed(0))
    refused(saved(module, home), "amplifies float32 rounding", error=exporter.CheckError, activation="tanh")


def test_an_error_of_one_part_in_a_thousand_fails_under_a_widened_bound(mutate, home, refused):
    def nudged(op, every):
        return replace(op, weight=tensor.Tensor.of(op.weight.read() * 1.001)) if op is dense(every)[0] else op

    mutate(nudged)
    refused(saved(scaled(1e6), home), "differs", error=exporter.CheckError)


@pytest.mark.parametrize("name", ["lstm_sequence", "gru_sequence"])
def test_swapped_gates_fail(name, home, refused, monkeypatch):
    monkeypatch.setattr(recurrent, "GATE_ORDER", {"lstm": (0, 1, 3, 2), "gru": (0, 1, 2)})
    path, options = written(name, home)
    refused(path, "differs", error=exporter.CheckError, **options)


def test_swapped_h_and_c_fail_although_the_first_step_is_right(home, refused, monkeypatch):
    monkeypatch.setattr(
        nodes,
        "recur",
        lambda g, op, x, state, is_sequence: recurrent.recur(g, op, x, state[::-1], is_sequence),
    )
    refused(
        saved(Custom(None, rnn=nn.LSTM(5, 6), out=nn.Linear(6, 2)), home),
        "differs",
        error=exporter.CheckError,
        guess=True,
    )


def test_wrong_flatten_order_fails(mutate, home, refused):
    model = keras_models.sequential(
        (5, 5, 2), keras.layers.Conv2D(3, 3), keras.layers.Flatten(), keras.layers.Dense(2)
    )
    mutate(lambda op, every: ops.Transpose((0, 1, 2)) if op == ops.Transpose((1, 2, 0)) else op)
    refused(keras_models.saved(model, home), "differs", error=exporter.CheckError)


def test_a_wrong_network_behind_an_unchanged_argmax_fails(mutate, refused):
    def shifted(op, every):
        return replace(op, bias=tensor.Tensor.of(op.bias.read() + 1)) if op is dense(every)[-1] else op

    mutate(shifted)
    refused(case("rlgames-discrete")[0], "differs", error=exporter.CheckError)


def test_a_dropped_observation_clip_fails(mutate, refused):
    def unclipped(op, every):
        return (
            ops.Clip(tensor.Tensor.of(-np.inf), tensor.Tensor.of(np.inf)) if isinstance(op, ops.Clip) else op
        )

    mutate(unclipped)
    refused(case("skrl-v2-separate")[0], "differs", error=exporter.CheckError)


def test_argmax_may_only_differ_on_ties(home, export, refused, monkeypatch):
    real = nodes._argmax
    monkeypatch.setattr(
        nodes, "_argmax", lambda g, op, inputs, rank: real(g, op, [g.add("Neg", inputs[0])], rank)
    )
    (home / "spec.yaml").write_text(
        "inputs: {obs: [5]}\nlayers: [{op: dense, weights: 0}, {name: action, op: argmax}]\noutputs: [action]"
    )
    module = mlp(5, 2)
    refused(saved(module, home), "'action' differs", error=exporter.CheckError, spec=home / "spec.yaml")
    module[0].weight.data[1] = module[0].weight.data[0]
    module[0].bias.data = torch.tensor([0, 1e-6])
    assert export(saved(module, home), spec=home / "spec.yaml").outputs == {"action": ["batch"]}


def test_a_wrong_constant_output_is_caught(monkeypatch, home, refused):
    _, path = saved_agent(home, PPO, box(3), box(2))
    real_build = builder.build

    def build(network, *settings, **style):
        version, *others = network.fixed
        return real_build(
            replace(network, fixed=(replace(version, values=version.values - 1), *others)), *settings, **style
        )

    monkeypatch.setattr(builder, "build", build)
    refused(path, "version_number", error=exporter.CheckError, target="unity")
