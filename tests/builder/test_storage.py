import re

import numpy as np
import pytest

import exporter
from exporter.builder import model as builder
from tests.plain_weights import cell, dense, drawn, mlp, saved
from tests.support import assert_close, rows


def test_large_models_go_outside_by_themselves(home, export, refused, monkeypatch):
    monkeypatch.setattr(builder, "EXTERNAL_ABOVE", 100)
    path = saved(mlp(5, 8, 3), home)
    assert len(export(path).manifest["files"]) == 2
    assert len(export(path, external_data=False).manifest["files"]) == 1


def test_replacing_an_export_removes_only_data_that_nothing_uses(home, tmp_path):
    def names(seed):
        exporter.export(saved(mlp(5, 8, 3, seed=seed), home), tmp_path / "m.onnx", external_data=True)
        return {path.name for path in tmp_path.iterdir() if re.fullmatch(r"m\.\w{12}\.data", path.name)}

    first, second = names(1), names(2)
    assert len(second) == 1
    assert first != second
    (tmp_path / "m.onnx").rename(tmp_path / "kept.onnx")
    assert names(3) > second


@pytest.mark.parametrize("precision", ["fp16", "int8"])
@pytest.mark.parametrize("is_external", [False, True])
def test_fewer_bits_in_every_kind_of_matrix(precision, is_external, home, guess):
    recurrent = drawn({"embedding.weight": (9, 5), **cell("rnn", 4, 5, 6), **dense("out", 6, 3)})
    conv = drawn({"conv.weight": (4, 2, 3, 3), "conv.bias": (4,), **dense("out", 16, 3)})
    shapes = {"fc/kernel": (32, 32), "fc/bias": (32,), "rnn/hn/bias": (3,)}
    for gate in "rzn":
        shapes |= {f"rnn/i{gate}/kernel": (3, 32), f"rnn/i{gate}/bias": (3,), f"rnn/h{gate}/kernel": (3, 3)}
    sequence = {name: weight.T.copy() for name, weight in drawn(shapes).items()}  # in Flax's layout
    (home / "conv.yaml").write_text(
        "inputs: {obs: [2, 4, 4]}\n"
        "layers: [{op: conv, weights: conv}, {op: flatten}, {op: dense, weights: out}]"
    )
    (home / "sequence.yaml").write_text(
        "inputs: {obs: [4, 32]}\n"
        "layers: [{op: dense, weights: fc},"
        " {op: gru, weights: rnn, sequence: last, gate_activation: hard_sigmoid}]"
    )
    for weights, spec in ((recurrent, None), (conv, home / "conv.yaml"), (sequence, home / "sequence.yaml")):
        model = guess(saved(weights, home), spec=spec, precision=precision, external_data=is_external)
        assert 0 < model.manifest["precision_loss"]["max_abs_error"] < 0.3
        assert model.manifest["dtype"] == {"fp16": "float16", "int8": "int8"}[precision]


def test_what_fewer_bits_cannot_hold_is_refused(home, refused):
    weights = mlp(5, 8, 3)
    weights["2.weight"][0, 0] = 1e5
    refused(saved(weights, home), "2/weight", "overflows fp16", precision="fp16")


@pytest.mark.parametrize("precision", ["fp16", "int8"])
@pytest.mark.parametrize("opset", range(11, 24))
def test_fewer_bits_give_their_test_vectors_in_a_plain_session(precision, opset, home, export):
    """A MatMul, and a Gemm that does not transpose, are what onnxruntime would fuse with 8-bit weights."""
    np.savez(home / "w.npz", **{"a.kernel": rows(32, 32), "b.kernel": rows(128, 32)})
    layers = "[{op: dense, weights: a}, {op: flatten}, {op: dense, weights: b}]"
    (home / "spec.yaml").write_text(f"inputs: {{obs: [4, 32]}}\nlayers: {layers}")
    model = export(
        home / "w.npz", spec=home / "spec.yaml", precision=precision, opset=opset, test_vectors=True
    )
    vectors = np.load(model.path.with_suffix(".vectors.npz"))
    scale = np.abs(vectors["logits"]).max()
    assert_close(model(vectors["obs"]) / scale, vectors["logits"] / scale)
    assert model.manifest["warnings"] == []
