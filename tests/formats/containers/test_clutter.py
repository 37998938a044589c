"""What macOS and Windows leave in folders and archives changes no export."""

import shutil
import zipfile

import numpy as np
import pytest

import exporter
from exporter.adapters.files import folders
from tests.release.support import checkpoint
from tests.support import CARTPOLE, CASES, case

APPLE_DOUBLE = b"\0\5\x16\7\0\2\0\0Mac OS X        "


def litter(folder):
    for path in list(folder.rglob("*")):
        path.with_name(f"._{path.name}").write_bytes(APPLE_DOUBLE)
        path.with_name(f"{path.name}:Zone.Identifier").write_text("[ZoneTransfer]")
    for inner in [folder, *(path for path in folder.rglob("*") if path.is_dir())]:
        (inner / "__MACOSX").mkdir()
        for name in (".DS_Store", "Thumbs.db", "desktop.ini", "Icon\r", ".localized", "__MACOSX/._x"):
            (inner / name).write_bytes(APPLE_DOUBLE)


@pytest.mark.parametrize(
    "name", ["brax-ppo-run-folder", "mlagents-ppo-sensors", "rllib-new-ppo-box-filter", "rlgames-discrete"]
)
def test_a_trainers_folder(name, home, export):
    copy = shutil.copytree(CASES / name, home / name)
    source = copy if name == "rlgames-discrete" else copy / case(name)[0].relative_to(CASES / name)
    clean = export(source)
    litter(copy)
    assert export(source).manifest == clean.manifest
    assert exporter.verify(clean.path.with_suffix(".json"), checkpoint=source)


@pytest.mark.parametrize("names", [["model_1.pt", "model_2.pt"], ["weights.safetensors"]])
def test_steps_and_a_lone_file(names, home, export, refused, tmp_path):
    for name in [*names, "../stats/mean_std.npz"]:
        checkpoint(home / name)
    clean = export(home)
    litter(home)
    (home / "._obs_rms.npz").write_bytes(APPLE_DOUBLE)
    assert export(home).manifest == clean.manifest
    assert len(exporter.export_many(home, tmp_path / "all")) == len(names)
    refused(home / f"._{names[0]}", "macOS", "without `._`")


@pytest.mark.parametrize("name", [".model_3.pt.icloud", ".model_3.pt.Xk2a9Q", "model_3.pt.filepart"])
def test_a_transfer_under_way_is_no_step(name, home, export):
    checkpoint(home / "model_2.pt")
    clean = export(home)
    (home / name).write_bytes(b"PK")
    assert export(home).manifest == clean.manifest


def test_an_archive_loses_its_clutter_and_none_of_its_arrays(home):
    np.savez(path := home / "m.npz", **{"._fc/kernel": np.eye(3), "._scale": np.ones(3)})
    clean = exporter.inspect(path)
    assert "_scale" in str(clean)
    with zipfile.ZipFile(path, "a") as archive:
        for name in ("__MACOSX/", "__MACOSX/._a.npy", "._b.npy", ".DS_Store"):
            archive.writestr(name, b"" if name.endswith("/") else APPLE_DOUBLE)
    assert exporter.inspect(path) == clean


def test_an_older_manifest_that_lists_clutter_still_matches(home, export, monkeypatch):
    source = shutil.copytree(CARTPOLE.parent, home / "run") / CARTPOLE.name
    (source / ".DS_Store").write_bytes(b"a window")
    with monkeypatch.context() as patch:
        patch.setattr(folders, "is_clutter", lambda name: False)
        old = export(source)
    assert ".DS_Store" in str(old.manifest["source"])
    (source / ".DS_Store").write_bytes(b"the window, moved")
    assert exporter.verify(old.path.with_suffix(".json"), checkpoint=source)
