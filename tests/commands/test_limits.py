import functools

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


def test_each_limit_on_a_column_is_a_share_of_its_range(home):
    """Abs moves the second column by 2 in 3 rows of 200, and by 8 in one. Its range is 20."""
    np.savez(home / "x.npz", obs=[[1, 1]] * 195 + [[3, 16]] + [[1, -1]] * 3 + [[1, -4]])
    old, new = (one_node(home / f"{x}.onnx", x, "action") for x in ("Identity", "Abs"))
    compare = functools.partial(exporter.compare, old, new, samples=home / "x.npz")
    assert compare()["outputs"]["action"]["columns"] == [
        {"name": "0", "range": 2, "mean": 0, "p99": 0, "largest": 0},
        {"name": "1", "range": 20, "mean": pytest.approx(0.35), "p99": 10, "largest": 40},
    ]
    for name, figure in {"max_mean": 0.35, "max_p99": 10, "max_largest": 40, "max_changed": 2}.items():
        assert compare(**{name: figure})["passed"]
        assert not compare(**{name: figure * 0.99})["passed"]


def test_a_nan_or_a_change_in_a_constant_column_exceeds_any_limit(home):
    np.savez(home / "x.npz", obs=[[-1.0, 4.0], [1.0, 4.0]])
    old, new = (one_node(home / f"{x}.onnx", x, "action") for x in ("Identity", "Sqrt"))
    found = exporter.compare(old, new, samples=home / "x.npz", max_mean=1e9)
    assert [column["mean"] for column in found["outputs"]["action"]["columns"]] == [None, None]
    assert not found["passed"]


@pytest.mark.parametrize("outputs", ["action", "action,logits"])
def test_continuous_actions_are_counted(outputs, export):
    model = export(case("rllib-new-ppo-box")[0], outputs=outputs).path
    found = exporter.compare(model, model, max_changed=0, max_largest=0)
    assert found["passed"]
    assert {name: x["actions_changed"] for name, x in found["outputs"].items() if name != "logits"} == {
        "action": 0
    }


def test_a_limit_with_nothing_to_count_is_refused(home):
    value = one_node(home / "value.onnx", "Identity", "value")
    with pytest.raises(exporter.RefusedError, match="--max-mean"):
        exporter.compare(value, value, max_changed=5)
    choice = one_node(home / "choice.onnx", "Identity", "action", TensorProto.INT32)
    with pytest.raises(exporter.RefusedError, match="--max-changed"):
        exporter.compare(choice, choice, max_p99=5)


@pytest.mark.parametrize("metadata", [{"joints": "knee,hip"}, {}, {"joints": "hip,knee", "scale": "2"}])
def test_changed_metadata_fails_unless_it_is_ignored(metadata, export):
    source = case("rllib-new-ppo-box")[0]
    old, new = export(source, metadata={"joints": "hip,knee"}).path, export(source, metadata=metadata).path
    assert main(["compare", str(old), str(new)]) == 1
    assert main(["compare", str(old), str(new), "--ignore-metadata", "joints,scale"]) == 0
