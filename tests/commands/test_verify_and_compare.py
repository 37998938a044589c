import hashlib
import json
import shutil

import numpy as np
import pytest
import torch
from torch import nn

import exporter
from exporter.cli.main import main
from tests.release.support import edit, flip
from tests.support import CARTPOLE, case, rows
from tests.torch_models import answer, lively, mlp, pickled, saved


@pytest.fixture
def manifest(export):
    return export(CARTPOLE, external_data=True, test_vectors=True).path.with_suffix(".json")


def test_it_says_when_the_source_was_not_checked(manifest, capsys):
    assert main(["verify", str(manifest)]) == 0
    assert "source was not checked" in capsys.readouterr().out


def test_one_flipped_bit_in_any_file_fails_and_all_are_reported(manifest, capsys):
    names = [file["name"] for file in json.loads(manifest.read_text())["files"]]
    for count, name in enumerate(names, 1):
        flip(manifest.parent / name)
        assert main(["verify", str(manifest), "--run"]) == 1
        assert sum("has sha256" in line for line in capsys.readouterr().err.splitlines()) == count
    assert len(names) == 3


def test_a_changed_missing_or_extra_source_file_fails(manifest, tmp_path):
    copy = shutil.copytree(CARTPOLE, tmp_path / "renamed")
    assert exporter.verify(manifest, checkpoint=copy)["source_checked"]
    flip(copy / "_METADATA")
    (copy / "manifest.ocdbt").unlink()
    (copy / "extra").touch()
    with pytest.raises(
        exporter.CheckError, match=r"(?s)_METADATA has sha256.*manifest.ocdbt is missing.*extra file"
    ):
        exporter.verify(manifest, checkpoint=copy)


def test_later_steps_of_a_run_do_not_change_the_source(export, tmp_path):
    run = shutil.copytree(case("brax-ppo-run-folder")[0], tmp_path / "run")
    manifest = export(run).path.with_suffix(".json")
    shutil.copytree(run / "000000081920", run / "999999")
    assert exporter.verify(manifest, checkpoint=run) == exporter.verify(
        manifest, checkpoint=run / "000000163840"
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("rslrl-v3-lstm", {"target": "isaac"}),
        ("rllib-old-dict-spaces", {"action_mask": True, "batch_size": 5}),
        ("rllib-old-ppo-algo", {"target": "rllib"}),
        ("rllib-old-schola", {"target": "schola"}),
    ],
)
def test_vectors_replay(name, options, export):
    model = export(case(name)[0], test_vectors=True, **options)
    assert exporter.verify(model.path.with_suffix(".json"), run=True)["run_max_abs_error"] < 1e-4


def test_replay_notices_a_model_that_behaves_differently(manifest):
    path = manifest.with_suffix(".vectors.npz")
    arrays = dict(np.load(path))
    np.savez(path, obs=arrays["obs"], logits=arrays["logits"] + 1e-3)
    renewed = {"size_bytes": path.stat().st_size, "sha256": hashlib.sha256(path.read_bytes()).hexdigest()}
    edit(
        manifest,
        lambda data: next(file for file in data["files"] if file["name"] == path.name).update(renewed),
    )
    edit(manifest, lambda data: data.pop("content_sha256"))
    assert exporter.verify(manifest)
    with pytest.raises(exporter.CheckError, match="'logits' is off"):
        exporter.verify(manifest, run=True)


@pytest.mark.parametrize(
    ("change", "word"),
    [
        (lambda data: data.update(format="ckpt2onnx-manifest-v2"), "Upgrade"),
        (lambda data: data.update(format="other"), "not a ckpt2onnx manifest"),
        (lambda data: data.pop("model_sha256"), "model_sha256"),
        (lambda data: data.update(model_file="../model.onnx"), "outside"),
        (lambda data: data["files"][1].update(name=str(CARTPOLE / "_METADATA")), "outside"),
        (lambda data: data["files"][1].update(name="link"), "outside"),
    ],
)
def test_bad_manifests_are_refused(change, word, manifest):
    (manifest.parent / "link").symlink_to(CARTPOLE / "_METADATA")
    edit(manifest, change)
    with pytest.raises(exporter.RefusedError, match=word):
        exporter.verify(manifest)


def test_compare_measures_differences_and_changed_actions(home, export):
    modules, x = [mlp(5, 8, 3, seed=seed) for seed in (1, 2)], rows(50, 5)
    old, new = (export(saved(module, home)).path for module in modules)
    np.savez(home / "x.npz", obs=x)
    before, after = (answer(module, x).numpy() for module in modules)
    found = exporter.compare(old, new, samples=home / "x.npz")["outputs"]["logits"]
    assert found["max_abs_difference"] == pytest.approx(np.abs(before - after).max(), rel=1e-5)
    assert found["actions_changed"] == (before.argmax(1) != after.argmax(1)).mean()
    statuses = [
        main(["compare", str(old), str(other), *flags])
        for other in (old, new)
        for flags in ([], ["--tolerance", "0"])
    ]
    assert statuses == [0, 0, 0, 1]


def test_compare_reports_changed_ports(home, export, capsys):
    old, new = (
        export(saved(mlp(5, 3), home)).path,
        export(saved(mlp(6, 3), home), rename={"logits": "q"}).path,
    )
    assert main(["compare", str(old), str(new)]) == 1
    out = capsys.readouterr().out
    assert all(
        text in out for text in ("[?, 5] to float32 [?, 6]", "'logits' (float32 [?, 3]) was removed", "'q'")
    )
    assert main(["compare", str(old), str(home / "model.pt")]) == 2


def test_compare_takes_files_of_other_exporters(home, export):
    module = mlp(5, 8, 3)
    torch.onnx.export(
        module,
        (torch.zeros(1, 5),),
        home / "theirs.onnx",
        input_names=["obs"],
        output_names=["logits"],
        dynamo=False,
    )
    assert exporter.compare(home / "theirs.onnx", export(module, batch_size=1).path, tolerance=1e-5)["passed"]


def test_compare_draws_inputs_that_each_kind_of_model_takes(home, export):
    conv = pickled(lively(nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(18, 3))), home)
    tokens = saved(lively(nn.Sequential(nn.Embedding(7, 4), nn.Linear(4, 3))), home)
    for source in (conv, tokens, case("rslrl-v6-gru")[0], case("rllib-old-dict-spaces")[0]):
        old, new = (export(source, guess=True, precision=precision).path for precision in ("fp32", "fp16"))
        found = exporter.compare(old, new, tolerance=1e-7)
        assert (found["passed"], found["port_changes"]) == (False, [])
