"""What Windows and macOS do differently, as far as any system can show it."""

import os

import pytest

import exporter
from exporter.release import publish
from tests.release.support import checkpoint


@pytest.mark.skipif(os.name != "posix", reason="reads POSIX modes")
def test_the_staging_folder_has_the_mode_for_its_system(tmp_path, monkeypatch):
    with publish.staging(tmp_path / "p.onnx") as stage:
        assert stage.stat().st_mode & 0o777 == 0o700
    monkeypatch.setattr(publish, "_STAGE_MODE", 0o777)  # on Windows, 0o700 would pass on to the files
    (tmp_path / "plain").mkdir()
    with publish.staging(tmp_path / "p.onnx") as stage:
        assert stage.stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_checksums_have_one_line_for_a_file_of_two_spellings(home, tmp_path):
    out = tmp_path / "out"
    exporter.export(checkpoint(home / "a.st"), out / "policy.onnx", checksums=True)
    for suffix in (".onnx", ".json"):
        if not (out / f"Policy{suffix}").exists():  # as a disk that ignores case has it
            (out / f"Policy{suffix}").hardlink_to(out / f"policy{suffix}")
    exporter.export(checkpoint(home / "b.st", seed=1), out / "Policy.onnx", checksums=True)
    assert (out / "SHA256SUMS").read_text().split()[1::2] == ["Policy.json", "Policy.onnx"]
