import hashlib
import json
import os
import shutil
import subprocess

import jsonschema
import numpy as np
import pytest
import yaml

import exporter
from exporter.options.keywords import ReadingKeywords
from tests import schemas
from tests.plain_weights import mlp, saved
from tests.release.support import assert_gives
from tests.support import CARTPOLE, ROOT, Model, case, command, rows

RELEASES = sorted((ROOT / "tests/data/releases").iterdir())
TRACED = sorted(ROOT.glob("tests/data/releases/*/traced"))
SEQUENCES = sorted(ROOT.glob("tests/data/releases/*/sequence"))
TORCH_FILES = sorted(ROOT.glob("tests/data/releases/*/torch/*.pt"))


def schema(name):
    return json.loads((ROOT / "manifests" / f"{name}.schema.json").read_text())


def test_the_schemas_are_current():
    """If this fails, run `make schemas`."""
    for path, generated in schemas.generated().items():
        assert json.loads(path.read_text()) == generated


def test_manifests_follow_the_schema(export):
    fresh = export(case("rslrl-v3-lstm")[0], precision="int8", test_vectors=True, external_data=True).manifest
    for manifest in (fresh, json.loads((ROOT / "manifests/example.json").read_text())):
        jsonschema.validate(manifest, schema("manifest"))
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(fresh | {"model_sha256": "abc"}, schema("manifest"))


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_files_of_every_release_still_open(release, export, tmp_path):
    for path in release.glob("*.json"):
        manifest = json.loads(path.read_text())
        checkpoint = CARTPOLE if path.stem == "cartpole" else case(path.stem)[0]
        assert exporter.verify(path, checkpoint=checkpoint, run=True)["source_checked"]
        spec = path.with_suffix(".spec.yaml")
        reading = {key: x for key, x in manifest["options"].items() if key in ReadingKeywords.__annotations__}
        exporter.inspect(checkpoint, write_spec=tmp_path / "upgraded.yaml", **reading, spec=spec)
        jsonschema.validate(yaml.safe_load((tmp_path / "upgraded.yaml").read_text()), schema("spec"))
        again = export(checkpoint, **manifest["options"], spec=spec)
        assert_gives(again, path.with_suffix(".vectors.npz"))


@pytest.mark.parametrize("folder", TRACED, ids=lambda path: path.parent.name)
def test_a_released_signature_holds_and_a_traced_spec_gives_the_same_answers(folder, export):
    checkpoint = folder / "actor.pth"
    found = exporter.verify(
        folder / "actor.json", checkpoint=checkpoint, key=folder / "public.pem", require="model", run=True
    )
    assert found["source_checked"]
    again = export(checkpoint, spec=folder / "actor.spec.yaml")
    assert_gives(again, folder / "actor.vectors.npz")


@pytest.mark.parametrize("folder", SEQUENCES, ids=lambda path: path.parent.name)
def test_released_files_with_open_sizes_external_data_and_calibration(folder, export):
    for name in ("encoder.json", "calibrated.json"):
        assert exporter.verify(folder / name, run=True)["run_max_abs_error"] < 2e-5
    again = export(folder / "encoder.pth", spec=folder / "encoder.spec.yaml")
    assert again.inputs["ids"] == ["batch", "seq"]
    assert_gives(again, folder / "encoder.vectors.npz")


@pytest.mark.parametrize("path", TORCH_FILES, ids=lambda path: path.stem)
def test_a_torch_file_and_its_released_spec_give_the_released_answers(path, export):
    for spec in (None, path.with_suffix(".spec.yaml")):
        assert_gives(export(path, spec=spec, strict=True), path.with_suffix(".vectors.npz"))


def test_bytes_depend_on_no_folder_locale_seed_or_thread_count(tmp_path):
    weights, results = mlp(300, 400, 7), []
    # A weight norm, so that the export has to compute a weight.
    weights |= {"0.weight_v": weights.pop("0.weight"), "0.weight_g": rows(400, 1)}
    checkpoint = saved(weights, tmp_path)
    settings = [{"PYTHONHASHSEED": "1", "LC_ALL": "C", "TZ": "UTC", "OPENBLAS_NUM_THREADS": "1"}]
    settings += [
        {"PYTHONHASHSEED": "2", "LC_ALL": "C.UTF-8", "TZ": "Asia/Tokyo", "OPENBLAS_NUM_THREADS": "4"}
    ]
    for index, environment in enumerate(settings):
        folder = tmp_path / f"place{index}" / "é"
        folder.mkdir(parents=True)
        shutil.copy(checkpoint, folder)
        flags = ["--checksums", "--test-vectors", "--external-data", "--metadata", "name=é"]
        assert (
            command(
                "--checkpoint",
                folder / checkpoint.name,
                "--output",
                folder / "out/m.onnx",
                *flags,
                env=os.environ | environment,
            ).returncode
            == 0
        )
        results.append({path.name: path.read_bytes() for path in (folder / "out").iterdir()})
    assert len(results[0]) == 5
    assert results[0] == results[1]
    assert tmp_path.name.encode() not in results[0]["m.json"]


def test_equal_weights_without_their_names_give_an_equal_hash(home, export):
    renamed = {f"net.layer{key}": value for key, value in mlp(5, 8, 3).items()}
    paths = saved(mlp(5, 8, 3), home, "a.safetensors"), saved(renamed, home, "b.safetensors")
    first, second = (export(path, keep_names=False) for path in paths)
    assert first.sha256 == second.sha256 == hashlib.sha256(first.path.read_bytes()).hexdigest()


def logits(weights, x):
    hidden = np.maximum(x @ weights["0.weight"].T + weights["0.bias"], 0)
    return hidden @ weights["2.weight"].T + weights["2.bias"]


def test_every_file_read_is_hashed(home, export):
    weights, x = mlp(5, 8, 3), rows(4, 5)
    np.savez(home / "samples.npz", obs=x, logits=logits(weights, x))
    (home / "config.yaml").write_text("activation: relu")
    source = export(saved(weights, home), expect=home / "samples.npz").manifest["source"]
    assert {file["name"]: file["sha256"] for file in source["files"]} == {
        path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in home.iterdir()
    }


@pytest.mark.skipif(not shutil.which("sha256sum"), reason="needs coreutils")
def test_the_source_digest_and_checksums_agree_with_sha256sum(tmp_path):
    listed = "find . -type f | cut -c3- | LC_ALL=C sort | xargs sha256sum | sha256sum"
    for name in ("a b", "c", "a b"):
        result = exporter.export(
            CARTPOLE, tmp_path / f"{name}.onnx", checksums=True, test_vectors=name == "c"
        )
    assert (
        subprocess.check_output(listed, shell=True, cwd=CARTPOLE, text=True).split()[0]
        == result.manifest["source"]["sha256"]
    )
    assert (
        subprocess.check_output(["sha256sum", "--strict", "-c", "SHA256SUMS"], cwd=tmp_path, text=True).count(
            "OK"
        )
        == 5
    )
    exporter.export(CARTPOLE, tmp_path / "c.onnx", checksums=True)
    assert (
        subprocess.check_output(["sha256sum", "--strict", "-c", "SHA256SUMS"], cwd=tmp_path, text=True).count(
            "OK"
        )
        == 4
    )
    assert Model(tmp_path / "c.onnx").sha256 in (tmp_path / "SHA256SUMS").read_text()


def test_a_source_that_changes_while_it_is_read_is_refused(home, refused):
    weights = mlp(5, 8, 3)

    def saves_meanwhile(x):
        saved(mlp(5, 8, 3, seed=1), home)
        return logits(weights, x)

    refused(saved(weights, home), "changed while", reference=saves_meanwhile)
