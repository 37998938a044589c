"""Exports in OpenVINO, OpenCV and tract, which the Makefile installs apart."""

import pytest

import exporter
from tests.builder.networks import NETWORKS, written
from tests.support import ROOT, case, command

pytestmark = pytest.mark.consumer

PYTHON = [ROOT / ".venv/engines/bin/python", ROOT / "tests/consumers/run_engine.py"]
POLICIES = {
    "normalised": ("rslrl-v3-normalized", {}),
    "one_hots_and_choices": ("rllib-old-dict-spaces", {}),
    "stacked_gru": ("rslrl-v6-gru", {}),
    "masked": ("mlagents-poca-branches", {"action_mask": True}),
    "camera": ("mlagents-ppo-visual", {"input": "obs_0=3,20,20"}),
    "hypernetwork": ("mlagents-goal-hypernetwork", {}),
}
FORMS = {
    "default": {},
    "portable": {"portable": True},
    "one_row": {"batch_size": 1},
    "int8": {"precision": "int8"},
    "fp16": {"precision": "fp16"},
}


@pytest.fixture(scope="module", params=FORMS)
def models(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    sources = {name: written(name, folder) for name in NETWORKS}
    sources |= {name: (case(stored)[0], options) for name, (stored, options) in POLICIES.items()}
    settings = {"test_vectors": True, **FORMS[request.param]}
    return [
        exporter.export(path, folder / f"{name}.onnx", **options, **settings).model_path
        for name, (path, options) in sources.items()
    ]


@pytest.mark.parametrize("engine", ["openvino", "opencv", "tract"])
def test_the_engine_reproduces_the_test_vectors(engine, models):
    done = command(engine, *models, python=PYTHON)
    assert done.stdout.split() == [path.stem for path in models], done.stderr
