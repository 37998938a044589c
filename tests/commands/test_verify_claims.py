"""Without a key, `verify` believes nothing that the files at hand contradict."""

import shutil

import pytest

import exporter
from tests.release.support import BUILDER, checkpoint, edit, key_pair
from tests.support import CARTPOLE, case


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
