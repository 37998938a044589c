import re

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import exporter
from exporter.builder import model as builder
from tests.support import assert_close, rows
from tests.torch_models import Custom, answer, assert_same, lively, mlp, pickled, saved


def test_external_data_is_aligned_and_named_by_its_content(home, export):
    module = mlp(5, 8, 8, 3)
    model = export(saved(module, home), external_data=True)
    assert_same(model, module)
    (data,) = (file for file in model.manifest["files"] if file["role"] == "data")
    assert data["name"] == f"model.{data['sha256'][:12]}.data"
    stored = onnx.load(model.path, load_external_data=False).graph.initializer
    assert [int(x.value) for tensor in stored for x in tensor.external_data if x.key == "offset"] == [
        0,
        1 << 16,
        2 << 16,
    ]


def test_large_models_go_outside_by_themselves(home, export, refused, monkeypatch):
    monkeypatch.setattr(builder, "EXTERNAL_ABOVE", 100)
    path = saved(mlp(5, 8, 3), home)
    assert len(export(path).manifest["files"]) == 2
    assert len(export(path, external_data=False).manifest["files"]) == 1


def test_one_file_past_2_gib_is_refused_before_any_read(home, refused):
    wide = {f"{i}.weight": torch.zeros(1).expand(16384, 16384) for i in range(3)}
    refused(saved(wide, home), "2 GiB", external_data=False)


def test_replacing_an_export_removes_only_data_that_nothing_uses(home, tmp_path):
    def names(seed):
        exporter.export(saved(mlp(5, 8, 3, seed=seed), home), tmp_path / "m.onnx", external_data=True)
        return {path.name for path in tmp_path.iterdir() if re.fullmatch(r"m\.\w{12}\.data", path.name)}

    first, second = names(1), names(2)
    assert len(second) == 1
    assert first != second
    (tmp_path / "m.onnx").rename(tmp_path / "kept.onnx")
    assert names(3) > second


@pytest.mark.parametrize(("precision", "share"), [("fp16", 0.52), ("int8", 0.28)])
def test_fewer_bits_shrink_the_file_and_report_their_loss(precision, share, home, export):
    module, x = mlp(100, 200, 200, 10), rows(256, 100)
    path = saved(module, home)
    small = export(path, precision=precision)
    assert small.manifest["model_size_bytes"] < share * export(path).manifest["model_size_bytes"]
    loss = small.manifest["precision_loss"]
    assert (
        loss["max_abs_error"] / 10
        < np.abs(small(x) - answer(module, x).numpy()).max()
        < 2 * loss["max_abs_error"]
    )
    assert 0 <= loss["actions_changed"] < 0.1
    for layer in module[::2]:
        weight = layer.weight.data
        scales = weight.abs().amax(1) / 127
        decoded = torch.quantize_per_channel(
            weight, scales, torch.zeros(len(weight)).long(), 0, torch.qint8
        ).dequantize()
        layer.weight.data = weight.half().float() if precision == "fp16" else decoded
    assert_close(small(x), answer(module, x))


@pytest.mark.parametrize("precision", ["fp16", "int8"])
@pytest.mark.parametrize("is_external", [False, True])
def test_fewer_bits_in_every_kind_of_matrix(precision, is_external, home, guess):
    import keras

    from tests import keras_models

    recurrent = Custom(None, embedding=nn.Embedding(9, 5), rnn=nn.LSTM(5, 6), out=nn.Linear(6, 3))
    conv = lively(nn.Sequential(nn.Conv2d(2, 4, 3), nn.Flatten(), nn.Linear(16, 3)))
    sequence = keras_models.sequential(
        (4, 32), keras.layers.Dense(32), keras.layers.GRU(3, recurrent_activation="hard_sigmoid")
    )
    for path in (saved(recurrent, home), pickled(conv, home), keras_models.saved(sequence, home)):
        model = guess(path, precision=precision, external_data=is_external)
        assert 0 < model.manifest["precision_loss"]["max_abs_error"] < 0.3
        assert model.manifest["dtype"] == {"fp16": "float16", "int8": "int8"}[precision]


def test_what_fewer_bits_cannot_hold_is_refused(home, refused):
    module = mlp(5, 8, 3)
    module[2].weight.data[0, 0] = 1e5
    refused(saved(module, home), "2/weight", "overflows fp16", precision="fp16")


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
