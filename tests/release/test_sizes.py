"""Files round an export that are far too large. They are sparse, and so take no room."""

import os

import pytest

import exporter
from tests.release.support import BUILDER, checkpoint, key_pair


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("p.sig", "move it"),
        ("p.intoto.json", "move it"),
        ("SHA256SUMS", "move it"),
        ("p.json", "Give the .json"),
    ],
)
def test_verify_refuses_one_and_an_export_does_not_take_it_for_its_own(name, remedy, home, tmp_path):
    source, model = checkpoint(home / "m.st"), tmp_path / "out/p.onnx"
    options = {"provenance": BUILDER, "sign": key_pair(tmp_path)[0], "checksums": True}
    manifest = exporter.export(source, model, **options).manifest_path
    os.truncate(model.with_name(name), 300 << 20)
    with pytest.raises(exporter.RefusedError, match=f"{name} is past the limit.*{remedy}"):
        exporter.verify(manifest)
    with pytest.raises(exporter.RefusedError, match=name):
        exporter.export(source, model, **options)
    exporter.export(source, model, force=True)
    assert (model.with_name(name).stat().st_size == 300 << 20) == (name != "p.json")


def test_a_key(home, refused):
    (key := home / "key.pem").touch()
    os.truncate(key, 2 << 20)
    refused(checkpoint(home / "m.st"), "key.pem is past the limit", "the key alone", sign=key)
