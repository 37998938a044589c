"""Exports as C code from emx-onnx-cgen, replayed by examples/device."""

import json
import re
import shutil
import sys

import numpy as np
import pytest

import exporter
from tests.support import CARTPOLE, ROOT, case, command

pytestmark = pytest.mark.consumer

DEVICE = ROOT / "examples/device"
GENERATOR = [ROOT / ".venv/engines/bin/python", "-m", "emx_onnx_cgen", "compile"]
POLICIES = {
    "dense": (CARTPOLE, {}),
    "int8": (case("rslrl-v3-normalized")[0], {"precision": "int8"}),
    "camera": (case("mlagents-ppo-visual")[0], {"input": "obs_0=3,20,20"}),
    "stacked_gru": (case("rslrl-v6-gru")[0], {}),
    "isaac_lstm": (case("rslrl-v3-lstm")[0], {"target": "isaac"}),
    "choices": (case("rllib-old-dict-spaces")[0], {"rename": {"lidar": 'the "lidar"'}}),
}


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    """Gives a folder with a policy's export and its model.c, each made once."""
    folders = {}

    def folder_of(name):
        if name not in folders:
            folder = folders[name] = tmp_path_factory.mktemp(name)
            source, options = POLICIES[name]
            settings = {"portable": True, "batch_size": 1, "test_vectors": True}
            exporter.export(source, folder / "policy.onnx", **settings, **options)
            limits = ["--large-weight-threshold", 0, "--large-temp-threshold", 0]
            done = command(
                "policy.onnx", "model.c", "--model-name", "model", *limits, python=GENERATOR, cwd=folder
            )
            assert done.returncode == 0, done.stdout + done.stderr
        return folders[name]

    return folder_of


def embed(folder, *flags):
    return command(
        DEVICE / "embed_vectors.py", "policy.json", "vectors.h", *flags, python=[sys.executable], cwd=folder
    )


def replay(folder, *flags):
    assert embed(folder, *flags).returncode == 0
    strict = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-I."]
    for arguments in ([*strict, "-c", DEVICE / "replay.c"], ["replay.o", "model.c", "-lm", "-o", "replay"]):
        done = command(*arguments, python=["cc"], cwd=folder)
        assert done.returncode == 0, done.stderr
    return command(python=[folder / "replay"])


def with_changed_vector(source, folder, name, change):
    """A copy of an export in which the very last expected number of an output is changed."""
    shutil.copytree(source, folder, dirs_exist_ok=True)
    vectors = dict(np.load(folder / "policy.vectors.npz"))
    vectors[name].flat[-1] = change(vectors[name].flat[-1])
    np.savez(folder / "policy.vectors.npz", **vectors)
    return folder


@pytest.mark.parametrize("name", POLICIES)
def test_the_c_code_gives_the_test_vectors(name, generated):
    done = replay(generated(name))
    assert done.returncode == 0, done.stdout
    assert int(re.match(r"passed: (\d+) calls", done.stdout)[1]) > 16


@pytest.mark.parametrize(("bounds", "status"), [(0.5, 0), (1.5, 1), (np.nan, 1), (np.inf, 1)])
def test_floats_are_held_to_the_manifests_bound(bounds, status, generated, tmp_path):
    checks = json.loads((generated("stacked_gru") / "policy.json").read_text())["checks"]

    def moved(x):
        return x + bounds * checks["error_scale"] * (checks["atol"] + checks["rtol"] * abs(x))

    done = replay(with_changed_vector(generated("stacked_gru"), tmp_path, "action", moved))
    assert done.returncode == status
    assert ("action[2] is wrong in episode 31, step 15" in done.stdout) == bool(status)


def test_another_choice_fails(generated, tmp_path):
    folder = with_changed_vector(generated("choices"), tmp_path, "gear", lambda x: x + 1)
    done = replay(folder)
    assert done.returncode == 1
    assert done.stdout.startswith("gear[0] is wrong")
    assert replay(folder, "--episodes", 2).stdout.startswith("passed: 2 calls")


def test_a_changed_model_fails(generated, tmp_path):
    shutil.copytree(generated("dense"), tmp_path, dirs_exist_ok=True)
    code = (tmp_path / "model.c").read_text()
    (tmp_path / "model.c").write_text(code.replace("-0x1.", "0x1.", 20))
    done = replay(tmp_path)
    assert done.returncode == 1
    assert "FAILED" in done.stdout


@pytest.mark.parametrize(
    ("options", "cause"), [({"batch_size": 1}, "no test vectors"), ({"test_vectors": True}, "fixed sizes")]
)
def test_an_export_that_c_cannot_replay_is_refused(options, cause, tmp_path):
    exporter.export(CARTPOLE, tmp_path / "policy.onnx", **options)
    done = embed(tmp_path)
    assert done.returncode == 1
    assert cause in done.stderr
    assert not (tmp_path / "vectors.h").exists()
