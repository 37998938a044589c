"""The commands of docs/release.md are run as they stand, and each gate is shown to close."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from safetensors.numpy import load_file

import exporter
from tests.release.support import checkpoint, key_pair
from tests.support import ROOT, rows

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the commands are for bash")
PAGE = (ROOT / "docs/release.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def bash(script, folder, **variables):
    variables["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.run(["bash", "-ec", script], cwd=folder, env=os.environ | variables).returncode


def record_samples(home, x):
    weights = load_file(home / "run/model.pt")
    hidden = np.tanh(x @ weights["0.weight"].T + weights["0.bias"])
    np.savez(home / "run/samples.npz", obs=x, logits=hidden @ weights["2.weight"].T + weights["2.bias"])


@pytest.fixture
def job(home):
    """Lays the repository out. Gives a function that runs the job, and names the step that stopped it."""
    source = checkpoint(home / "run/model.pt")
    record_samples(home, rows(64, 4))
    exporter.export(source, home / "released/policy.onnx", activation="tanh", precision="fp16")
    private, public = key_pair(home.parent)
    shutil.copy(public, home / "released/public.pem")
    github = {
        "GITHUB_SERVER_URL": "https://github.example.com",
        "GITHUB_WORKFLOW_REF": "team/policy/.github/workflows/release.yml@refs/tags/v1",
    }

    def run():
        for step in yaml.safe_load(blocks("yaml")[0])["jobs"]["export"]["steps"]:
            secrets = dict.fromkeys(step.get("env", {}), private.read_text())
            if step.get("run", "").startswith("ckpt2onnx") and bash(step["run"], home, **github, **secrets):
                return step["name"]
        return None

    return run


def test_a_good_release_passes(job, home):
    assert job() is None
    assert {"policy.sig", "policy.intoto.json"} < {path.name for path in (home / "dist").iterdir()}


def test_samples_that_prove_nothing_stop_it(job, home):
    record_samples(home, rows(1, 4))
    assert job() == "export"


def test_the_wrong_key_stops_it(job, home):
    shutil.copy(key_pair(home, "other")[1], home / "released/public.pem")
    assert job() == "verify"


def test_changed_actions_stop_it(job, home):
    checkpoint(home / "run/model.pt", seed=1)
    record_samples(home, rows(64, 4))
    assert job() == "compare"


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_the_signing_examples(home):
    checkpoint(home / "run/model.pt")
    scripts = [script for script in blocks("sh") if "public.pem" in script]
    assert [bash(script, home) for script in scripts] == [0, 0]
