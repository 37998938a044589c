"""The check must fail a wrongly built graph, and pass a right one however large its numbers."""

import pytest
from msgspec.structs import replace

import exporter
from exporter.adapters import ir
from exporter.adapters.ir import activations, ops
from exporter.builder import arithmetic, model as builder, nodes, recurrent
from exporter.builder.graph import Graph
from tests import plain_weights
from tests.builder.networks import written
from tests.plain_weights import mlp, saved
from tests.support import case, rows


@pytest.fixture
def mutate(monkeypatch):
    """Makes the builder emit `change(node, all nodes)` in place of each node, while the IR stays right."""

    def install(change):
        real_build, real_emit = builder.build, nodes.Emitter.emit

        def build(network, *settings, **style):
            every = network.nodes()
            monkeypatch.setattr(
                nodes.Emitter, "emit", lambda self, node: real_emit(self, change(node, every))
            )
            return real_build(network, *settings, **style)

        monkeypatch.setattr(builder, "build", build)

    return install


def changed(node, op=None, inputs=None):
    """Another node, which claims to have the same results."""
    new = ir.Node(op or node.op, tuple(inputs or node.inputs), ())
    new.results = node.results
    return new


def with_numbers(node, place, change):
    inputs = list(node.inputs)
    inputs[place] = ir.literal(change(inputs[place].constant.read()))
    return changed(node, inputs=inputs)


def dense(every):
    return [node for node in every if isinstance(node.op, ops.Dense)]


def transposed_square_weight(node, every):
    return changed(node, ops.Dense("in_out")) if node is dense(every)[1] else node


def dropped_bias(node, every):
    return changed(node, inputs=node.inputs[:2]) if node is dense(every)[1] else node


def swapped_activation(node, every):
    return changed(node, activations.make("leaky_relu")) if node.op == activations.RELU else node


def swapped_layers(node, every):
    first, second = dense(every)[1:3]
    other = {first: second, second: first}.get(node)
    return changed(node, inputs=[node.inputs[0], *other.inputs[1:]]) if other else node


def scaled(gain):
    weights = mlp(6, 64, 64, 64, 4)
    weights["6.weight"] *= gain
    weights["6.bias"] *= gain
    return weights


@pytest.mark.parametrize("gain", [1, 1e6])
@pytest.mark.parametrize(
    "change", [transposed_square_weight, dropped_bias, swapped_activation, swapped_layers]
)
def test_dense_mutations_fail(change, gain, mutate, home, refused):
    mutate(change)
    refused(saved(scaled(gain), home), "differs", error=exporter.CheckError)


def test_large_outputs_pass_with_a_recorded_scale(home, export):
    assert export(saved(scaled(1), home)).manifest["checks"]["error_scale"] == 1
    weights = mlp(2048, 2048, 64)
    weights["2.weight"] *= 1e4
    assert export(saved(weights, home)).manifest["checks"]["error_scale"] > 1


def test_a_chaotic_network_is_not_blamed_on_the_builder(home, refused):
    weights = mlp(*[32] * 60)
    weights |= {name: rows(32, 32) for name in weights if name.endswith("weight")}
    refused(saved(weights, home), "amplifies float32 rounding", error=exporter.CheckError, activation="tanh")


def test_an_error_of_one_part_in_a_thousand_fails_under_a_widened_bound(mutate, home, refused):
    def nudged(node, every):
        return with_numbers(node, 1, lambda weight: weight * 1.001) if node is dense(every)[0] else node

    mutate(nudged)
    refused(saved(scaled(1e6), home), "differs", error=exporter.CheckError)


@pytest.mark.parametrize("name", ["lstm_sequence", "gru_sequence"])
def test_swapped_gates_fail(name, home, refused, monkeypatch):
    monkeypatch.setattr(recurrent, "GATE_ORDER", {"lstm": (0, 1, 3, 2), "gru": (0, 1, 2)})
    path, options = written(name, home)
    refused(path, "differs", error=exporter.CheckError, **options)


def test_swapped_h_and_c_fail_although_the_first_step_is_right(home, refused, monkeypatch):
    start = recurrent._start
    monkeypatch.setattr(recurrent, "_start", lambda g, layer: start(g, layer)[::-1])
    shapes = plain_weights.cell("rnn", 4, 5, 6) | plain_weights.dense("out", 6, 2)
    refused(saved(plain_weights.drawn(shapes), home), "differs", error=exporter.CheckError, guess=True)


def test_wrong_flatten_order_fails(mutate, refused):
    def channels_stay_first(node, every):
        before_flatten = [each for each in every if each.op == ops.Transpose((0, 2, 3, 1))][-1]
        return changed(node, ops.Transpose((0, 1, 2, 3))) if node is before_flatten else node

    mutate(channels_stay_first)
    refused(case("keras-2-conv")[0], "differs", error=exporter.CheckError)


def test_a_wrong_network_behind_an_unchanged_argmax_fails(mutate, refused):
    def shifted(node, every):
        return with_numbers(node, 2, lambda bias: bias + 1) if node is dense(every)[-1] else node

    mutate(shifted)
    refused(case("rlgames-discrete")[0], "differs", error=exporter.CheckError)


def test_a_dropped_observation_clip_fails(mutate, refused):
    def unclipped(node, every):
        if not isinstance(node.op, ops.Clip):
            return node
        return changed(node, inputs=[node.inputs[0], ir.literal(-1e9), ir.literal(1e9)])

    mutate(unclipped)
    refused(case("skrl-v2-separate")[0], "differs", error=exporter.CheckError)


def test_argmax_may_only_differ_on_ties(home, export, refused, mutate):
    smallest = ops.ArgExtreme("min")
    mutate(lambda node, every: changed(node, smallest) if isinstance(node.op, ops.BestChoice) else node)
    (home / "spec.yaml").write_text(
        "inputs: {obs: [5]}\nlayers: [{op: dense, weights: 0}, {name: action, op: argmax}]\noutputs: [action]"
    )
    weights = mlp(5, 2)
    refused(saved(weights, home), "'action' differs", error=exporter.CheckError, spec=home / "spec.yaml")
    weights["0.weight"][1] = weights["0.weight"][0]
    weights["0.bias"][:] = [0, 1e-6]
    assert export(saved(weights, home), spec=home / "spec.yaml").outputs == {"action": ["batch"]}


def test_a_wrong_constant_output_is_caught(monkeypatch, refused):
    real_build = builder.build

    def build(network, *settings, **style):
        version, *others = network.fixed
        return real_build(
            replace(network, fixed=(replace(version, values=version.values - 1), *others)), *settings, **style
        )

    monkeypatch.setattr(builder, "build", build)
    refused(case("mlagents-sac")[0], "version_number", error=exporter.CheckError, target="unity")


def spec_with(home, layers, inputs):
    """A small network's weights, and a spec that ends in its dense layer."""
    text = f"version: 3\ninputs: {inputs}\nlayers: [{layers}, {{op: dense, weights: 0}}]"
    (home / "spec.yaml").write_text(text)
    return saved(mlp(4, 2), home), home / "spec.yaml"


def test_integers_that_pass_through_a_float_fail(home, export, refused, monkeypatch):
    path, spec = spec_with(
        home, "{op: remainder, from: [ids, 97]}", "{ids: {shape: [batch, 4], dtype: int64}}"
    )
    export(path, spec=spec)

    def by_way_of_floats(g, kind, inputs):
        return g.cast(g.add("Mod", *(g.cast(x, "float32") for x in inputs.all()), fmod=1), "int64")

    monkeypatch.setattr(arithmetic, "combine", by_way_of_floats)
    refused(path, "differs", error=exporter.CheckError, spec=spec)


@pytest.mark.parametrize("name", ["time", "batch"])
def test_an_open_size_that_is_baked_in_fails_at_its_second_value(name, home, export, refused, monkeypatch):
    layers = f"{{name: count, op: size, size: {name}}}, {{op: divide, from: [obs, count]}}"
    path, spec = spec_with(home, layers, "{obs: [batch, time, 4]}")
    export(path, spec=spec)
    monkeypatch.setattr(Graph, "scalar", lambda g, size: g.constant({"time": 8, "batch": 32}[name], "int64"))
    refused(path, "differs", error=exporter.CheckError, spec=spec)


def test_a_graph_that_is_wrong_only_at_round_numbers_fails_its_check(home, export, refused, monkeypatch):
    layers = "{op: less_equal, from: [obs, 1]}, {op: cast, to: float32}"
    path, spec = spec_with(home, layers, "{obs: [batch, 4]}")
    export(path, spec=spec)
    monkeypatch.setattr(arithmetic, "compare", lambda g, relation, a, b: g.add("Less", a, b))
    refused(path, "differs from the checkpoint's network", error=exporter.CheckError, spec=spec)


def spec_without_weights(home, layers, width):
    text = f"version: 3\ninputs: {{obs: [batch, {width}]}}\nlayers: [{layers}]\nunused: ['0']"
    (home / "spec.yaml").write_text(text)
    return saved(mlp(4, 2), home), home / "spec.yaml"


def test_a_comparison_that_rounding_decides_is_a_tie(home, export):
    """Among so many comparisons, float32 and float64 disagree on a few."""
    layers = (
        "{name: t, op: activation, activation: tanh}, {op: multiply, from: [t, 40]}, {op: floor},"
        " {op: sum, axes: [1]}"
    )
    path, spec = spec_without_weights(home, layers, 2000)
    assert export(path, spec=spec).manifest["validation_max_abs_error"] < 1e-3


def test_a_wrong_comparison_is_no_tie(mutate, home, refused):
    layers = (
        "{name: r, op: activation, activation: relu}, {op: greater, from: [r, 0]}, {op: cast, to: float32}"
    )
    path, spec = spec_without_weights(home, layers, 6)
    mutate(
        lambda node, every: changed(node, ops.Compare("greater_equal")) if node.op.name == "greater" else node
    )
    refused(path, "differs", error=exporter.CheckError, spec=spec)
