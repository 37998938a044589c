import hashlib
import json
import shutil

import numpy as np
import pytest

import exporter
from exporter.cli.main import main
from tests.plain_weights import dense, drawn, mlp, saved
from tests.release.support import edit, flip
from tests.support import CARTPOLE, case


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
    assert main(["compare", str(old), str(home / "model.safetensors")]) == 2


def test_compare_draws_inputs_that_each_kind_of_model_takes(home, export):
    tokens = saved(drawn({"embedding.weight": (7, 4), **dense("out", 4, 3)}), home)
    stored = [case(name)[0] for name in ("keras-2-conv", "rslrl-v6-gru", "rllib-old-dict-spaces")]
    for source in (tokens, *stored):
        old, new = (export(source, guess=True, precision=precision).path for precision in ("fp32", "fp16"))
        found = exporter.compare(old, new, tolerance=1e-7)
        assert (found["passed"], found["port_changes"]) == (False, [])
