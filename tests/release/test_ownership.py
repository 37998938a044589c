"""Only what is provably ours and unedited is replaced or removed, and nothing becomes more public."""

import os
import shutil
import stat
import sys

import pytest

import exporter
from tests.release.support import BUILDER, checkpoint, contents, edit, flip, key_pair
from tests.support import ROOT, Model


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def everything(tmp_path):
    switches = dict.fromkeys(("external_data", "test_vectors", "checksums"), True)
    return {"sign": key_pair(tmp_path)[0], "provenance": BUILDER, **switches}


@pytest.fixture
def again(home, out):
    return lambda seed, **options: exporter.export(
        checkpoint(home / "m.safetensors", seed), out / "p.onnx", **options
    )


def spoil(path):
    if path.suffix in (".json", ".sig"):
        edit(path, lambda data: data.update(note="mine"))
    else:
        flip(path)


@pytest.mark.parametrize("name", ["p.onnx", "p.json", "p.*.data", "p.vectors.npz", "p.intoto.json", "p.sig"])
def test_an_edited_file_is_replaced_only_by_force(name, again, out, everything):
    again(0, **everything)
    (path,) = out.glob(name)
    spoil(path)
    before = contents(out)
    with pytest.raises(exporter.RefusedError, match=rf"overwrite .*{path.name}.*--force"):
        again(0, **everything)
    assert contents(out) == before
    assert exporter.verify(again(0, **everything, force=True).manifest_path)


@pytest.mark.parametrize("name", ["p.*.data", "p.vectors.npz", "p.intoto.json", "p.sig"])
@pytest.mark.parametrize("force", [False, True])
def test_an_edited_file_is_not_removed_as_stale(name, force, again, out, everything):
    again(0, **everything)
    (path,) = out.glob(name)
    spoil(path)
    again(1, force=force)
    assert set(contents(out)) == {"p.onnx", "p.json", "SHA256SUMS", path.name}


def test_one_changed_word_in_a_manifest_is_an_edit_but_its_line_ends_are_not(again, out):
    manifest = again(0).manifest_path
    manifest.write_bytes(manifest.read_bytes().replace(b"\n", b"\r\n"))
    again(1)
    manifest.write_text(manifest.read_text().replace('"meaning": "', '"meaning": "my ', 1))
    with pytest.raises(exporter.RefusedError, match="--force"):
        again(2)


def test_a_model_without_its_manifest_is_replaced_only_by_the_same_bytes(again, out):
    again(0).manifest_path.unlink()
    with pytest.raises(exporter.RefusedError, match=r"p\.onnx.*--force"):
        again(1)
    assert exporter.verify(again(0).manifest_path)


def test_an_empty_file_holds_nothing_to_lose(again, out):
    out.mkdir()
    (out / "p.onnx").touch()
    assert exporter.verify(again(0).manifest_path)


@pytest.mark.parametrize("name", ["0.1.0/cartpole", "0.2.0/traced/actor"])
def test_an_earlier_releases_export_is_ours(name, home, out):
    stem = ROOT / "tests/data/releases" / name
    out.mkdir()
    for path in stem.parent.glob(f"{stem.name}.*"):
        if path.suffix not in (".pth", ".yaml"):
            shutil.copy(path, out)
    exporter.export(checkpoint(home / "m.safetensors"), out / f"{stem.name}.onnx")
    assert set(contents(out)) == {f"{stem.name}.onnx", f"{stem.name}.json"}


@pytest.mark.parametrize("nth", range(1, 8))
def test_the_same_command_mends_a_crash_between_renames(nth, again, out, everything, monkeypatch):
    again(0, **everything)
    rename, renamed = os.replace, []

    def crashing(old, new):
        renamed.append(new)
        if len(renamed) >= nth:  # nor can anything be undone
            raise OSError("the power is off")
        rename(old, new)

    with monkeypatch.context() as patch, pytest.raises(exporter.RefusedError):
        patch.setattr(os, "replace", crashing)
        again(1, **everything)
    assert exporter.verify(again(1, **everything).manifest_path, run=True)
    assert len(contents(out)) == 7


def test_not_even_force_replaces_an_input(home, tmp_path):
    source, key = checkpoint(home / "m.onnx"), key_pair(home)[0].rename(home / "k.sig")
    (home / "config.json").write_text('{"activation": "tanh"}')
    before = contents(home)
    for output, options in (("m", {}), ("config", {"config": home / "config.json"}), ("k", {"sign": key})):
        with pytest.raises(exporter.RefusedError, match="overwrite an input"):
            exporter.export(source, home / f"{output}.onnx", force=True, **options)
    assert contents(home) == before


def test_test_vectors_that_are_the_samples_are_not_removed(again, out):
    again(0, test_vectors=True)
    again(0, expect=out / "p.vectors.npz")
    assert (out / "p.vectors.npz").exists()


@pytest.mark.parametrize("name", ["p.onnx.bak", "before"])
def test_weights_that_a_copy_of_the_model_needs_are_kept(name, again, out):
    again(0, external_data=True)
    shutil.copy(out / "p.onnx", out / name)
    again(1, external_data=True)
    (out / name).replace(out / "p.onnx")
    assert Model(out / "p.onnx").inputs == {"obs": ["batch", 4]}


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such modes")
def test_a_private_model_stays_private_and_so_are_its_new_files(again, out, everything):
    again(0)
    (out / "p.onnx").chmod(0o600)
    (out / "p.json").chmod(0o664)
    for seed in (1, 2):
        again(seed, **everything)
        modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in out.iterdir()}
        assert (modes.pop("p.json"), set(modes.values()), len(modes)) == (0o664, {0o600}, 6)
