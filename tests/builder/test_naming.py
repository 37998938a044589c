import pickle

import onnx
import pytest

from tests.builder.networks import NETWORKS, written
from tests.support import assert_close, case, rows


def graph(model):
    return onnx.load(model.path).graph


def test_nodes_are_named_after_layers_and_the_steps_round_them(export):
    named = graph(export(case("mlagents-ppo-sensors")[0]))
    nodes = [node.name for node in named.node]
    first = "network_body/_body_endoder/seq_layers/0"
    assert {f"{first}/gemm", f"{first}/silu/sigmoid", "obs_1/clip"} <= set(nodes)
    assert "network_body/observation_encoder/processors/1/normalizer/sub" in nodes
    assert nodes[-2:] == ["action/clip", "action/multiply/mul"]
    assert {f"{first}/weight", f"{first}/bias"} <= {weight.name for weight in named.initializer}


def test_each_part_of_an_action_names_its_own_steps(export):
    named = graph(export(case("rllib-old-dict-spaces")[0]))
    steps = {node.name.rpartition("/")[0] or node.name for node in named.node} | {n.name for n in named.node}
    assert {"gear/argmax", "buttons/argmax", "thrust/clip", "mode/one_hot"} <= steps


@pytest.mark.parametrize("name", NETWORKS)
def test_only_the_names_change(name, home, export):
    path, options = written(name, home)
    usual, named = (export(path, precision="int8", keep_names=keep, **options) for keep in (False, True))
    x = rows(2, 2, *NETWORKS[name][0])
    assert (named.step(x)["logits"] == usual.step(x)["logits"]).all()
    assert named.operators == usual.operators
    assert "head/weight" in [weight.name for weight in graph(named).initializer]
    names = [node.name for node in graph(named).node]
    assert len(set(names)) == len(names) and all("/" in name for name in names)


def test_a_port_keeps_a_name_that_a_layer_also_wants(home, export):
    path, options = written("gelu", home)
    model = export(path, rename={"obs": "fc/weight", "logits": "fc/gemm"}, **options)
    assert (list(model.inputs), list(model.outputs)) == (["fc/weight"], ["fc/gemm"])


@pytest.mark.parametrize("layer", ["a\0b", "a\ud800", "x" * 9999, "constant_0"], ids=range(4))
def test_any_layers_name_becomes_short_printable_text(layer, home, export):
    weight, x = rows(3, 4), rows(2, 4)
    (home / "m.pkl").write_bytes(pickle.dumps({f"{layer}.weight": weight}))
    model = export(home / "m.pkl", guess=True)
    assert_close(model(x), x @ weight.T)
    (stored,) = graph(model).initializer
    assert stored.name.isprintable() and stored.name.endswith("/weight") and len(stored.name) < 300
