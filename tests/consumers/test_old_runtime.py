"""Default exports in onnxruntime 1.15.1, which the Makefile installs apart."""

import pytest

import exporter
from tests.support import CARTPOLE, ROOT, case, command

pytestmark = pytest.mark.consumer

REPLAY = """
import numpy, onnxruntime
vectors, session = numpy.load("model.vectors.npz"), onnxruntime.InferenceSession("model.onnx")
results = session.run(None, {port.name: vectors[port.name] for port in session.get_inputs()})
for port, result in zip(session.get_outputs(), results):
    numpy.testing.assert_allclose(result, vectors[port.name], rtol=2e-5, atol=2e-5)
print(onnxruntime.__version__)
"""


@pytest.mark.parametrize("name", [None, "keras-2-norm-layers", "keras-2-lstm", "rllib-old-dict-spaces"])
def test_default_export_runs(name, tmp_path):
    exporter.export(case(name)[0] if name else CARTPOLE, tmp_path / "model.onnx", test_vectors=True)
    assert (
        command("-c", REPLAY, python=[ROOT / ".venv/old-runtime/bin/python"], cwd=tmp_path).stdout
        == "1.15.1\n"
    )
