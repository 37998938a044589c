"""What changes once a model is large: the forward runs beside the writer, and the evaluator on one row."""

import threading
from collections import Counter

import numpy as np
import onnx
import pytest
import safetensors.numpy

import exporter
from exporter import making
from exporter.adapters.formats.containers.blob import Blob
from exporter.adapters.ir import forward, tensor
from exporter.builder import writing
from exporter.checks import engines, expecting
from exporter.checks.sharing import shared_by_two

WIDTH = 768  # a matrix this wide is not kept in memory between reads


def save(path, spoil=0.0):
    random = np.random.default_rng(0)
    weights = {f"{i}.weight": random.standard_normal((WIDTH, WIDTH), np.float32) / 30 for i in (0, 2)}
    weights["2.weight"][0, 0] += spoil
    safetensors.numpy.save_file(weights, path / "m.safetensors")
    return path / "m.safetensors"


@pytest.fixture(autouse=True)
def everything_is_large(monkeypatch):
    monkeypatch.setattr(making, "LONG_WORK_BYTES", 0)
    monkeypatch.setattr(expecting, "_COSTLY", 0)


@pytest.mark.parametrize("external_data", [False, True])
def test_each_weight_is_read_once(external_data, tmp_path, monkeypatch):
    reads, array = [], Blob.array
    monkeypatch.setattr(Blob, "array", lambda blob: reads.append(blob.start) or array(blob))
    exporter.export(save(tmp_path), tmp_path / "m.onnx", external_data=external_data)
    assert list(Counter(reads).values()) == [1, 1]


def test_the_evaluator_runs_one_row_and_onnxruntime_all(tmp_path, monkeypatch):
    rows = {"reference": [], "runtime": []}

    def counting(name, start):
        def counted(*arguments, **settings):
            engine = start(*arguments, **settings)
            return lambda names, feeds: rows[name].append(len(feeds["obs"])) or engine(names, feeds)

        return counted

    for name in rows:
        monkeypatch.setattr(engines, name, counting(name, getattr(engines, name)))
    exporter.export(save(tmp_path), tmp_path / "m.onnx")
    assert rows == {"reference": [1], "runtime": [32, 1]}


def test_a_weight_that_is_written_wrongly_fails_the_check(tmp_path, monkeypatch):
    bytes_of = writing._bytes_of
    monkeypatch.setattr(writing, "_bytes_of", lambda initializer: np.roll(bytes_of(initializer), 4).data)
    with pytest.raises(exporter.CheckError, match="differs from the checkpoint's network"):
        exporter.export(save(tmp_path), tmp_path / "m.onnx", external_data=True)


def test_a_refusal_leaves_no_thread_running(tmp_path):
    before = set(threading.enumerate())
    with pytest.raises(exporter.RefusedError, match="NaN"):
        exporter.export(save(tmp_path, np.nan), tmp_path / "m.onnx")
    assert set(threading.enumerate()) <= before


def test_inputs_that_suit_the_model_are_run_once(tmp_path, monkeypatch):
    """A root may have no answer, so the inputs are tried before they are used."""
    layers = "[{op: dense, weights: '0'}, {op: abs}, {op: sqrt}, {op: dense, weights: '2'}]"
    (tmp_path / "s.yaml").write_text(f"version: 3\ninputs: {{obs: [batch, {WIDTH}]}}\nlayers: {layers}")
    rows, dense = [], forward.layers.dense
    monkeypatch.setattr(
        forward.layers, "dense", lambda op, x, *rest: rows.append(len(x)) or dense(op, x, *rest)
    )
    exporter.export(save(tmp_path), tmp_path / "m.onnx", spec=tmp_path / "s.yaml")
    assert rows == [32, 32, 2, 2]  # the usual inputs, and those at the edges


def test_a_failed_check_stops_the_other_threads(tmp_path, monkeypatch):
    def rejecting(*arguments, **settings):
        raise ValueError("a flaw")

    before = set(threading.enumerate())
    monkeypatch.setattr(onnx.checker, "check_model", rejecting)
    with pytest.raises(exporter.CheckError, match="checker rejects the built model: a flaw"):
        exporter.export(save(tmp_path), tmp_path / "m.onnx", external_data=True)
    assert set(threading.enumerate()) <= before


def test_a_shared_tensor_is_let_go_at_its_second_read():
    large = tensor.Tensor((WIDTH, WIDTH), "float32", lambda: np.zeros((WIDTH, WIDTH), np.float32))
    with shared_by_two([large]):
        first, second, third, fourth = (large.read() for _ in range(4))
    assert first is second
    assert not np.shares_memory(second, third)
    assert not np.shares_memory(third, fourth)
