"""The examples in the manual run, and its tables keep up with the code."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import torch

import exporter
from exporter.adapters.spec import vocabulary
from exporter.release.manifest import Manifest
from tests import flax_models, keras_models
from tests.support import CARTPOLE, ROOT, assert_close, case, command, rows
from tests.torch_models import mlp, saved


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


def shell(line):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.run(line, shell=True, env=os.environ | {"PATH": path}, capture_output=True, text=True)


@pytest.fixture(autouse=True)
def in_an_empty_folder(home, monkeypatch):
    monkeypatch.chdir(home)


def test_the_demo_balances_the_pole():
    exporter.export(CARTPOLE, "cartpole.onnx")
    assert (
        "500.0"
        in command(ROOT / "examples/cartpole/play.py", "cartpole.onnx", python=[sys.executable]).stdout
    )


def test_the_readmes_path_to_a_proved_model(home):
    shutil.copytree(ROOT / "examples", home / "examples", ignore=shutil.ignore_patterns("web"))
    section = page("../README.md").partition("## From a bare checkpoint")[2].partition("\n## ")[0]
    script = "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL))
    run = shell("set -e\n" + re.sub(r"^pip .*", "", script, flags=re.MULTILINE))
    assert run.returncode == 0, run.stderr
    assert re.findall(r"evidence: (\w+)", run.stdout) == ["guessed", "samples", "model", "model", "recorded"]


def test_python_examples(home):
    exec("\n".join(blocks("python.md", "python")), {})
    (home / "examples").symlink_to(ROOT / "examples")
    assert "and your model" in shell(blocks("python.md", "sh")[0]).stdout


def test_recording_samples_in_each_framework(home, export):
    flax_model = flax_models.Mlp((8, 2), flax_models.nn.tanh)
    names = {
        "np": np,
        "torch": torch,
        "torch_model": mlp(4, 8, 2, activation=torch.nn.Tanh),
        "flax_model": flax_model,
    }
    names["variables"] = flax_models.initialised(flax_model, rows(1, 4))
    names["keras_model"] = keras_models.sequential((4,), keras.layers.Dense(8, "tanh"), keras.layers.Dense(2))
    exec(blocks("wiring.md", "python")[0], names)
    for framework, path in (
        ("torch", saved(names["torch_model"], home)),
        ("flax", flax_models.saved(names["variables"], home)),
        ("keras", keras_models.saved(names["keras_model"], home, "m.weights.h5")),
    ):
        assert export(path, expect=f"{framework}.npz", strict=True).operators == ["Gemm", "Tanh", "Gemm"]


@pytest.mark.parametrize("target", [None, "isaac"])
def test_the_stepping_loop(target):
    checkpoint, _, answers = case("rslrl-v3-lstm")
    exporter.export(
        checkpoint, "policy.onnx", target=target, rename={"actions": "action"} if target else None
    )
    exec(blocks("graph.md", "python")[-1], names := {})
    assert_close(np.stack(list(names["play"](answers["obs"][:, 0]))), answers["action"][:, 0])


def test_the_spec_example(home, export):
    shapes = {"Dense_0": (10, 4), "Block_0/Dense_0": (4, 4), "Dense_1": (4, 2), "critic": (4, 1)}
    np.savez("model.npz", **{f"{name}/kernel": rows(*shape) for name, shape in shapes.items()})
    (home / "spec.yaml").write_text(blocks("spec.md", "yaml")[0])
    assert export("model.npz", spec="spec.yaml").operators == ["Gemm", "Relu", "Gemm", "Add", "Gemm"]


def test_tables_name_every_manifest_key_and_spec_op():
    assert [key for key in Manifest.__struct_fields__ if f"`{key}`" not in page("manifest.md")] == []
    assert [name for name in vocabulary.words() if f"`{name}`" not in page("spec.md")] == []


def test_links_lead_somewhere():
    for path in (ROOT / "README.md", *(ROOT / "docs").rglob("*.md")):
        for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", path.read_text(encoding="utf-8")):
            linked = path.parent / target if target else path
            assert linked.exists(), (path.name, target)
            headings = (
                re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE) if anchor else [""]
            )
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], (
                path.name,
                anchor,
            )


def test_the_developers_examples_are_the_code_itself():
    files = [*(ROOT / "adapters").rglob("*.py"), *(ROOT / "exporter").rglob("*.py")]
    source = " ".join(" ".join(path.read_text(encoding="utf-8").split()) for path in files)
    assert [x for x in blocks("development.md", "python") if " ".join(x.split()) not in source] == []
