import pytest
import torch
from torch import nn

import exporter
from exporter.cli.main import main
from tests.support import assert_close, case, rows


@pytest.fixture
def convolutional(home):
    """A pickled model, which records its strides and not its image's size. 9 or 10 pixels fit it."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.ReLU(), nn.Flatten(), nn.Linear(64, 2))
    torch.save(model, home / "model.pt")
    return model, home / "model.pt"


@pytest.fixture
def with_spec(convolutional, home):
    """The options under which the reader itself leaves the size open."""
    assert main(["inspect", str(convolutional[1]), "--write-spec", str(home / "open.yaml")]) == 0
    return {"spec": home / "open.yaml"}


@pytest.mark.parametrize(
    "given",
    [
        "obs=3,9,10",
        ["obs=3,9,10:float32"],
        {"obs": (3, 9, 10)},
        {"obs": "3,9,10"},
        "obs=[3, 9, 10]",
        "obs=3x9x10",
    ],
)
def test_an_open_size_is_fixed(given, convolutional, with_spec, export):
    model, path = convolutional
    exported = export(path, input=given, **with_spec)
    assert exported.inputs == {"obs": ["batch", 3, 9, 10]}
    assert exported.manifest["options"]["input"][0].startswith("obs=3,9,10")
    x = rows(5, 3, 9, 10)
    assert_close(exported(x), model(torch.tensor(x)))


def test_the_written_spec_keeps_the_size(convolutional, with_spec, home, export):
    path, sized = convolutional[1], home / "sized.yaml"
    flags = ["--spec", with_spec["spec"], "--input", "obs=3,9,9", "--write-spec", sized]
    assert main(["inspect", str(path), *map(str, flags)]) == 0
    assert export(path, spec=sized).sha256 == export(path, input="obs=3,9,9").sha256


def test_a_size_that_the_file_records_changes_nothing(export):
    checkpoint, _, answers = case("rslrl-v3-normalized")
    assert export(checkpoint, input={"obs": answers["obs"].shape[1:]}).sha256 == export(checkpoint).sha256


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("image=3,9,9", ["no input 'image'", "'obs'"]),
        ("obs=1,3,9,9", ["[3, ?, ?]", "without the batch"]),
        ("obs=4,9,9", ["contradicts", "[3, ?, ?]"]),
        ("obs=3,20,20", ["obs=3,20,20 does not fit", "[64]"]),
        ("obs=3,9,9:uint8", ["is float32"]),
    ],
)
def test_a_contradiction_is_refused(given, words, convolutional, with_spec, refused):
    refused(convolutional[1], *words, input=given, **with_spec)


@pytest.mark.parametrize(
    "given", ["obs", "=3", "obs=0", "obs=-1,3", "obs=3.5", "obs=3:half", ["a=1", "a=2"], 7]
)
def test_a_malformed_value_is_refused_before_any_file_is_opened(given, tmp_path):
    with pytest.raises(exporter.RefusedError, match="--input"):
        exporter.export(tmp_path / "absent.pt", tmp_path / "model.onnx", input=given)
