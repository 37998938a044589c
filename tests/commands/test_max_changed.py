import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import exporter
from exporter.cli.main import main
from tests.support import case


def one_node(path, operator, name, kind=TensorProto.FLOAT, **attributes):
    takes, gives = (
        helper.make_tensor_value_info(port, dtype, ["batch", 2])
        for port, dtype in (("obs", kind), (name, kind))
    )
    graph = helper.make_graph(
        [helper.make_node(operator, ["obs"], [name], **attributes)], "g", [takes], [gives]
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


@pytest.fixture
def samples(home):
    """Of these 100 rows, 7 have a negative number, and their largest entry moves under Abs."""
    np.savez(home / "x.npz", obs=np.array([[2, 1]] * 93 + [[2, -3]] * 7))
    return home / "x.npz"


@pytest.mark.parametrize(("name", "kind"), [("logits", TensorProto.FLOAT), ("action", TensorProto.INT32)])
def test_the_limit_is_a_percentage_that_may_be_reached(name, kind, home, samples, capsys):
    old, new = (one_node(home / f"{operator}.onnx", operator, name, kind) for operator in ("Identity", "Abs"))
    line = ["compare", str(old), str(new), "--samples", str(samples), "--max-changed"]
    assert [main([*line, limit]) for limit in ("100", "7", "6.9", "0")] == [0, 0, 1, 1]
    assert f"the limit of 6.9% changed actions is exceeded in '{name}'" in capsys.readouterr().out
    assert [main([*line, limit]) for limit in ("-1", "101", "nan")] == [2, 2, 2]


def test_bool_ports_are_actions_too(home):
    old, new = (one_node(home / f"{x}.onnx", x, "fire", TensorProto.BOOL) for x in ("Identity", "Not"))
    assert exporter.compare(old, old, max_changed=0)["passed"]
    assert not exporter.compare(old, new, max_changed=99)["passed"]


def test_a_nan_is_a_changed_action(home):
    np.savez(home / "x.npz", obs=[[-1.0, -2.0]])  # argmax alone would choose the first entry in both
    old, new = (one_node(home / f"{x}.onnx", x, "logits") for x in ("Identity", "Sqrt"))
    assert not exporter.compare(old, new, samples=home / "x.npz", max_changed=50)["passed"]


@pytest.mark.parametrize("outputs", ["action", "action,logits"])
def test_a_limit_with_nothing_to_count_is_refused(outputs, export):
    model = export(case("rllib-new-ppo-box")[0], outputs=outputs).path
    with pytest.raises(exporter.RefusedError, match="--tolerance"):
        exporter.compare(model, model, max_changed=5)
