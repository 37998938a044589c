"""Default exports in onnxruntime 1.15.1, which the Makefile installs apart."""

import pytest

import exporter
from tests.builder.networks import NETWORKS, written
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


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_godot_exports_and_every_kind_of_layer_run(precision, tmp_path):
    sources = {name: written(name, tmp_path) for name in NETWORKS}
    for name in ("rllib-old-dict-spaces", "rllib-new-sac"):
        sources[name] = case(name)[0], {"target": "godot"}
    settings = {"precision": precision, "test_vectors": True}
    models = [
        exporter.export(path, tmp_path / f"{name}.onnx", **options, **settings).model_path
        for name, (path, options) in sources.items()
    ]
    python = [ROOT / ".venv/old-runtime/bin/python", ROOT / "tests/consumers/run_engine.py"]
    assert command("onnxruntime", *models, python=python).stdout.split() == list(sources)
