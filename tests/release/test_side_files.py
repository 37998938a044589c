"""Exporting again: nothing stale goes unmentioned, and nothing of anyone else's is overwritten."""

import hashlib
import os

import pytest

import exporter
from exporter.cli.main import main
from tests.release.support import BUILDER, checkpoint, contents, key_pair
from tests.release.test_signing import they_sign
from tests.support import case


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def again(home, out):
    """Exports the checkpoint of this seed to one place, and gives the warnings."""

    def run(seed, **options):
        source = checkpoint(home / "m.safetensors", seed)
        return "\n".join(exporter.export(source, out / "p.onnx", activation="tanh", **options).stale)

    return run


def test_our_stale_signature_and_provenance_are_removed_with_a_warning(again, out, tmp_path):
    options = {"sign": key_pair(tmp_path)[0], "provenance": BUILDER, "checksums": True}
    assert again(0, **options) == again(1, **options) == ""
    with pytest.warns(exporter.ExportWarning) as caught:
        again(2, checksums=True)
    for name in ("p.intoto.json", "p.sig"):
        assert sum(f"removed {out / name}" in str(warning.message) for warning in caught) == 1
    assert set(contents(out)) == {"p.onnx", "p.json", "SHA256SUMS"}
    assert (out / "SHA256SUMS").read_text().count("\n") == 2


def test_a_signature_that_still_holds_is_kept(again, out, tmp_path):
    private, public = key_pair(tmp_path)
    again(0, sign=private)
    assert again(0) == ""
    assert exporter.verify(out / "p.json", key=public)


@pytest.mark.parametrize("form", ["{0}  p.onnx\n", "{0} *./p.onnx\r\n", "SHA256 (p.onnx) = {0}\n"])
def test_outdated_checksums_are_mentioned_and_left(form, again, out):
    again(0)
    line = form.format(hashlib.sha256((out / "p.onnx").read_bytes()).hexdigest()).encode()
    (out / "SHA256SUMS").write_bytes(line)
    assert again(0) == ""
    assert "SHA256SUMS is out of date for 'p.onnx'" in again(1)
    assert (out / "SHA256SUMS").read_bytes() == line


def test_the_warning_reaches_stderr_but_not_the_manifest(again, home, out, capsys):
    again(0, checksums=True)
    source = checkpoint(home / "m.safetensors", 1)
    assert main(["--checkpoint", str(source), "--output", str(out / "p.onnx"), "--quiet"]) == 0
    assert "SHA256SUMS" in capsys.readouterr().err
    assert "SHA256SUMS" not in (out / "p.json").read_text()


def test_renewed_checksums_keep_comments_and_other_lines(again, out):
    out.mkdir()
    theirs = f"# release 7\n{'0' * 64}  notes.txt\n"
    (out / "SHA256SUMS").write_text(f"{theirs}{'1' * 64}  ./p.onnx\n")
    again(0, checksums=True)
    text = (out / "SHA256SUMS").read_text()
    assert (text.startswith(theirs), text.count("p.onnx"), "1" * 64 in text) == (True, 1, False)


@pytest.mark.parametrize("name", ["p.sig", "p.intoto.json", "p.onnx.asc", "p.json.sig", "SHA256SUMS.asc"])
def test_another_tools_word_on_the_files_is_mentioned_once_they_change(name, again, out):
    again(0, checksums=True)
    (out / name).write_text("theirs")
    assert again(0, checksums=True) == ""
    assert again(1, checksums=True).count(name) == 1
    assert (out / name).read_text() == "theirs"


@pytest.mark.parametrize("name", ["p.sig", "p.intoto.json", "p.vectors.npz"])
def test_a_side_file_that_is_not_ours_is_never_overwritten(name, again, out, tmp_path):
    again(0)
    (out / name).write_text("{}")
    before = contents(out)
    with pytest.raises(exporter.RefusedError, match=f"overwrite .*{name}"):
        again(1, sign=key_pair(tmp_path)[0], provenance=BUILDER, test_vectors=True)
    assert contents(out) == before


def test_a_signature_by_model_signing_is_not_ours(again, out, tmp_path):
    private = key_pair(tmp_path)[0]
    again(0)
    they_sign(out, out / "p.sig", private)
    with pytest.raises(exporter.RefusedError, match="overwrite"):
        again(1, sign=private)


def test_vectors_that_someone_edited_are_not_removed(again, out):
    again(0, test_vectors=True)
    (out / "p.vectors.npz").write_text("theirs")
    again(1)
    assert (out / "p.vectors.npz").read_text() == "theirs"


def test_a_refusal_for_one_policy_publishes_none(out):
    source = case("rllib-new-multi-agent-algo")[0]
    exporter.export(source, out, opset=15)
    (out / "prey/SHA256SUMS").write_text("not a list")
    before = contents(out)
    with pytest.raises(exporter.RefusedError, match="not a sha256sum line"):
        exporter.export(source, out, checksums=True)
    assert contents(out) == before


@pytest.mark.parametrize("fault", [KeyboardInterrupt, OSError])
@pytest.mark.parametrize("is_first", [True, False])
def test_a_fault_in_the_last_rename_undoes_every_policy(fault, is_first, out, tmp_path, monkeypatch):
    source, rename = case("rllib-new-multi-agent-algo")[0], os.replace
    if not is_first:
        exporter.export(source, out, opset=15)
    before = contents(tmp_path)

    def failing(old, new):
        if new == out / "prey/model.json":
            raise fault
        rename(old, new)

    monkeypatch.setattr(os, "replace", failing)
    with pytest.raises((KeyboardInterrupt, exporter.RefusedError)):
        exporter.export(source, out, external_data=True)
    assert contents(tmp_path) == before


def test_checksums_lose_the_lines_of_files_that_an_earlier_export_removed(again, out):
    again(0, test_vectors=True, external_data=True, provenance=BUILDER, checksums=True)
    theirs = f"SHA256 (notes) = {'0' * 64}"
    with (out / "SHA256SUMS").open("a") as file:
        file.write(f"{theirs}\nSHA256 (p.onnx) = {'0' * 64}\n")
    again(1)
    again(1, checksums=True)
    assert exporter.verify(out / "p.json")
    first, *ours = (out / "SHA256SUMS").read_text().splitlines()
    assert (first, [line.split()[1] for line in ours]) == (theirs, ["p.json", "p.onnx"])
