"""TorchScript files and pickled modules give the bytes that release 0.1.0 made of them."""

import json

import pytest

from tests.support import ROOT

FOLDER = ROOT / "tests/data/releases/0.1.0/torch"
HASHES = json.loads((FOLDER / "sha256.json").read_text())


@pytest.mark.parametrize("name", HASHES)
def test_the_file_gives_the_released_bytes(name, export):
    assert export(FOLDER / name, strict=True).sha256 == HASHES[name]


@pytest.mark.parametrize("name", HASHES)
def test_the_released_spec_gives_the_released_bytes(name, export):
    path = FOLDER / name
    assert export(path, spec=path.with_suffix(".spec.yaml")).sha256 == HASHES[name]
