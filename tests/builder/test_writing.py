"""A model is written in pieces, and they make the bytes that protobuf would write."""

import errno
import hashlib
import os

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from exporter.adapters import ir
from exporter.adapters.ir import ops, tensor
from exporter.builder import model as builder, writing
from tests.ir.support import graph_of
from tests.support import rows

# The sizes of their entries in the file take one, two, three and four bytes.
WIDTHS = (3, 2, 40, 700, 800)


@pytest.fixture
def built():
    y = x = ir.apply(ops.Input((ir.BATCH, WIDTHS[0]), "float32"))
    for width in WIDTHS[1:]:
        y = ir.apply(ops.Dense("in_out"), y, ir.constant(tensor.Tensor.of(rows(y.width, width))))
    return builder.build(graph_of([x], y + 1), 17, "fp32", None, {"note": "é"})


@pytest.mark.parametrize("is_external", [False, True])
def test_the_bytes_are_protobufs_own(built, is_external, tmp_path):
    written = writing.write(built, tmp_path / "m.onnx", is_external, lambda text: None)
    parsed = onnx.load(tmp_path / "m.onnx", load_external_data=False)
    assert parsed.SerializeToString(deterministic=True) == (tmp_path / "m.onnx").read_bytes()
    parsed.graph.ClearField("initializer")
    assert parsed == built.proto
    assert len(written.files) == 1 + is_external
    for file in written.files:
        content = (tmp_path / file.name).read_bytes()
        assert (file.size_bytes, file.sha256) == (len(content), hashlib.sha256(content).hexdigest())


@pytest.mark.parametrize("is_external", [False, True])
def test_the_file_and_the_outline_give_each_initializer(built, is_external, tmp_path):
    outline = writing.write(built, tmp_path / "m.onnx", is_external, lambda text: None).outline
    assert outline.ByteSize() < 5000
    for model in (outline, onnx.load(tmp_path / "m.onnx")):
        for stored, initializer in zip(model.graph.initializer, built.initializers, strict=True):
            np.testing.assert_array_equal(numpy_helper.to_array(stored, str(tmp_path)), initializer.load())


def test_a_sync_that_fails_while_the_weights_are_written_is_reported(built, tmp_path, monkeypatch):
    failures = [OSError(errno.EIO, "lost")]

    def fsync(descriptor):  # the system reports a failed write once
        if failures:
            raise failures.pop()

    monkeypatch.setattr(writing, "_SYNCED_LATER", 0)
    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match="lost"):
        writing.write(built, tmp_path / "m.onnx", True, lambda text: None)
