"""Without a key, `verify` believes nothing that the files at hand contradict."""

import json
import shutil

import pytest

import exporter
from tests.release.support import BUILDER, checkpoint, edit, key_pair
from tests.support import CARTPOLE, ROOT, case


def crossed(data, key):
    first, second = data["state"][:2]
    first[key], second[key] = second[key], first[key]


@pytest.mark.parametrize(
    ("change", "word"),
    [
        (lambda data: data.update(state=[]), "state"),
        (lambda data: crossed(data, "output"), "state"),
        (lambda data: crossed(data, "kind"), "state"),
        (lambda data: data["state"][0].update(batch_axis=1), "state"),
        (lambda data: data.update(metadata={}), "metadata 'joints'"),
        (lambda data: data.update(dtype="int8"), "dtype"),
        (lambda data: data.update(observation_size=99), "observation_size"),
        (lambda data: data.update(action_size=99), "action_size"),
        (lambda data: data.update(evidence="samples"), "evidence"),
        (lambda data: data.update(evidence="model", verified_against="model"), "evidence"),
    ],
)
def test_a_manifest_that_the_model_contradicts(change, word, tmp_path):
    options = {"metadata": {"joints": "a,b"}, "rename": {"state_in_0": "h"}, "outputs": "action,logits"}
    manifest = exporter.export(case("rslrl-v3-lstm")[0], tmp_path / "p.onnx", **options).manifest_path
    assert exporter.verify(manifest)["evidence"] == "recorded"
    edit(manifest, change)
    with pytest.raises(exporter.CheckError, match=word):
        exporter.verify(manifest)


@pytest.mark.parametrize("key", ["hidden_size", "num_layers", "action_size"])
@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_the_sizes_of_a_chain_are_those_of_its_graph(key, precision, tmp_path):
    manifest = exporter.export(CARTPOLE, tmp_path / "p.onnx", precision=precision, guess=True).manifest_path
    assert exporter.verify(manifest)
    edit(manifest, lambda data: data.update({key: data[key] + 1}))
    with pytest.raises(exporter.CheckError, match=key):
        exporter.verify(manifest)


def test_a_guess_stays_one_without_its_assumptions(home, tmp_path):
    manifest = exporter.export(checkpoint(home / "m.safetensors"), tmp_path / "p.onnx").manifest_path
    edit(manifest, lambda data: data.update(evidence="recorded", assumptions=[], warnings=[]))
    with pytest.raises(exporter.CheckError, match="'guessed' at most"):
        exporter.verify(manifest)


@pytest.mark.parametrize("name", ["p.sig", "p.intoto.json", "SHA256SUMS"])
def test_swapped_files_are_held_against_what_vouched_for_the_earlier(name, home, tmp_path):
    options = {"sign": key_pair(tmp_path)[0], "provenance": BUILDER, "checksums": True}
    first = exporter.export(checkpoint(home / "a.safetensors"), tmp_path / "a/p.onnx", **options)
    assert name in exporter.verify(first.manifest_path)["hashes_checked"]
    second = exporter.export(checkpoint(home / "b.safetensors", 1), tmp_path / "b/p.onnx")
    shutil.copy(tmp_path / "a" / name, tmp_path / "b")
    with pytest.raises(exporter.CheckError, match=f"p.onnx has another sha256 than {name} lists"):
        exporter.verify(second.manifest_path)


def test_a_signature_that_is_cut_fails_and_one_of_another_kind_is_not_read(home, tmp_path):
    done = exporter.export(checkpoint(home / "m.safetensors"), tmp_path / "p.onnx", sign=key_pair(home)[0])
    signature = tmp_path / "p.sig"
    signature.write_bytes(signature.read_bytes()[:-100])
    with pytest.raises(exporter.CheckError, match="damaged"):
        exporter.verify(done.manifest_path)
    signature.write_text("-----BEGIN PGP SIGNATURE-----")
    assert exporter.verify(done.manifest_path)["hashes_checked"] == []


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
@pytest.mark.parametrize(
    ("change", "word"),
    [
        (lambda data: data.update(action_size=77), "action_size"),
        (lambda data: data["options"].update(precision="fp16"), "options.precision"),
        (lambda data: data["options"].update(opset=11), "options.opset"),
        (
            lambda data: data.update(verified_against="model", checks=data["checks"] | {"proof": None}),
            "proof",
        ),
        (lambda data: data["source"].update(sha256="0" * 64), "source.sha256"),
        (lambda data: data.update(source_checkpoint="other.pt"), "source_checkpoint"),
        (lambda data: data.update(source_config="other.yaml"), "source_config"),
        (lambda data: data["processing"].update(caller=[]), "processing"),
        (lambda data: data.update(files=data["files"][:1]), "test vectors"),
    ],
)
def test_a_manifest_without_a_seal_must_agree_with_itself(release, change, word, tmp_path):
    for path in (ROOT / "tests/data/releases" / release).glob("rslrl-v3-lstm.*"):
        shutil.copy(path, tmp_path)
    manifest = tmp_path / "rslrl-v3-lstm.json"
    assert exporter.verify(manifest)
    edit(manifest, change)
    with pytest.raises(exporter.CheckError, match=word):
        exporter.verify(manifest)


def test_any_other_edit_breaks_the_seal_which_is_named_last(home, tmp_path):
    manifest = exporter.export(checkpoint(home / "m.safetensors"), tmp_path / "p.onnx").manifest_path
    edit(manifest, lambda data: data["processing"]["caller"].append("negate it"))
    with pytest.raises(exporter.CheckError, match="content_sha256"):
        exporter.verify(manifest)
    edit(manifest, lambda data: data.update(observation_size=99))
    with pytest.raises(exporter.CheckError, match=r"observation_size.*\n.*content_sha256$"):
        exporter.verify(manifest)


def test_keys_that_this_release_does_not_know_are_passed_over(home, tmp_path):
    manifest = exporter.export(checkpoint(home / "m.safetensors"), tmp_path / "p.onnx").manifest_path
    edit(manifest, lambda data: (data.update(approved=True), data["inputs"][0].update(unit="m")))
    assert exporter.verify(manifest)


@pytest.mark.parametrize("sort_keys", [False, True])
@pytest.mark.parametrize("more", [{}, {"provenance": BUILDER}])
def test_a_manifest_that_was_laid_out_anew_verifies_and_is_replaced(sort_keys, more, home, tmp_path):
    source, model = checkpoint(home / "m.safetensors"), tmp_path / "out/p.onnx"
    manifest = exporter.export(source, model, provenance=BUILDER, checksums=True).manifest_path
    text = json.dumps(json.loads(manifest.read_text()), indent=4, sort_keys=sort_keys)
    manifest.write_text(text, newline="\r\n")
    if not sort_keys:
        assert exporter.verify(manifest)["hashes_checked"] == []
    exporter.export(checkpoint(source, 1), model, checksums=True, **more)
    assert "SHA256SUMS" in exporter.verify(manifest)["hashes_checked"]
    assert model.with_suffix(".intoto.json").exists() == bool(more)


@pytest.mark.parametrize("name", ["p.onnx", "p.sig"])
def test_the_remedy_for_a_cut_file_works(name, home, tmp_path):
    source, key = checkpoint(home / "m.safetensors"), key_pair(home)[0]
    manifest = exporter.export(source, tmp_path / "p.onnx", sign=key).manifest_path
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-100])
    with pytest.raises(exporter.CheckError, match="repeat the export with --force"):
        exporter.verify(manifest)
    exporter.export(source, tmp_path / "p.onnx", sign=key, force=True)
    assert exporter.verify(manifest)


def test_an_earlier_int8_export_is_replayed_as_its_release_did():
    found = exporter.verify(ROOT / "tests/data/releases/0.2.0/int8/policy.json", run=True)
    assert found["run_max_abs_error"] < 2e-5
    assert "exporting again" in found["run_note"]
