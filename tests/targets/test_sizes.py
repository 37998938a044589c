import numpy as np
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


def test_the_least_size_that_the_layers_take_is_in_the_range(home, export):
    torch.save(nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.MaxPool2d(3)), home / "model.pt")
    manifest = export(home / "model.pt", input="obs=3,height,width").manifest
    assert manifest["sizes"]["height"] == manifest["sizes"]["width"] == {"min": 7, "max": None}
    assert manifest["conditions"] == []


def test_the_written_spec_keeps_the_size(convolutional, with_spec, home, export):
    path, sized = convolutional[1], home / "sized.yaml"
    flags = ["--spec", with_spec["spec"], "--input", "obs=3,9,9", "--write-spec", sized]
    assert main(["inspect", str(path), *map(str, flags)]) == 0
    assert export(path, spec=sized).sha256 == export(path, input="obs=3,9,9").sha256


@pytest.fixture
def two_sequences(home):
    """The options for a sum over each of two inputs, whose lengths are as given."""
    torch.save(nn.Sequential(nn.Linear(4, 2)).state_dict(), home / "pair.pt")

    def options(first, second):
        (home / "pair.yaml").write_text(
            f"version: 3\ninputs: {{a: [batch, {first}, 4], b: [batch, {second}, 4]}}\n"
            "sizes: {m: {min: 3, max: 30}, n: {max: 20}}\nlayers:\n"
            "  - {name: x, op: sum, from: [a], axes: [1]}\n  - {name: y, op: sum, from: [b], axes: [1]}\n"
            "  - {op: add, from: [x, y]}\n  - {op: dense, weights: '0'}\n"
        )
        return {"source": home / "pair.pt", "spec": home / "pair.yaml"}

    return options


@pytest.mark.parametrize(
    ("given", "lengths", "ranges"),
    [
        (["a=seq,4", "b=seq,4"], ["seq", "seq"], {"seq": {"min": 3, "max": 20}}),
        (["a=n,4"], ["n", "n"], {"n": {"min": 3, "max": 20}}),
        (["a=n,4", "b=m,4"], ["n", "m"], {"n": {"min": 3, "max": 30}, "m": {"min": 1, "max": 20}}),
        ({"a": (5, 4), "b": ("time", 4)}, [5, "time"], {"time": {"min": 1, "max": 20}}),
    ],
)
def test_words_name_open_sizes_and_keep_their_ranges(given, lengths, ranges, two_sequences, export):
    exported = export(input=given, **two_sequences("m", "n"))
    assert [shape[1] for shape in exported.inputs.values()] == lengths
    assert exported.manifest["sizes"] == {"batch": {"min": 1, "max": None}} | ranges


def test_a_size_may_be_the_batch(two_sequences, export):
    exported = export(input="a=batch,4", **two_sequences("m", "n"))
    assert exported.inputs["a"] == ["batch", "batch", 4]
    assert exported.manifest["sizes"]["batch"] == {"min": 3, "max": 30}


def test_sizes_that_are_equal_cannot_be_stated_apart(two_sequences, refused):
    options = two_sequences("m", "m")
    refused(options.pop("source"), "5 and seq are equal", input=["a=5,4", "b=seq,4"], **options)


def test_samples_settle_the_activation_of_a_guess_with_an_open_length(home, export):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 8), nn.ELU(), nn.Linear(8, 3))
    torch.save(model.state_dict(), home / "model.pt")
    ids = torch.randint(9, (6, 5))
    np.savez(home / "x.npz", obs=ids.numpy(), logits=model(ids).detach().numpy())
    exported = export(home / "model.pt", input="obs=seq:int64", expect=home / "x.npz")
    assert (exported.inputs["obs"], exported.outputs["logits"]) == (["batch", "seq"], ["batch", "seq", 3])
    assert_close(exported(ids[:, :2]), model(ids[:, :2]))


def test_a_size_that_the_file_records_changes_nothing(export):
    checkpoint, _, answers = case("rslrl-v3-normalized")
    assert export(checkpoint, input={"obs": answers["obs"].shape[1:]}).sha256 == export(checkpoint).sha256


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("obs=1,3,9,9", ["[3, obs_2, obs_3]", "without the batch"]),
        ("obs=4,9,9", ["contradicts", "[3, obs_2, obs_3]"]),
        ("obs=3,20,20", ["obs=3,20,20 does not fit", "[..., 64]"]),
        ("obs=3,9,9:uint8", ["is float32"]),
        ("obs=channels,9,9", ["channels can only be 3"]),
    ],
)
def test_a_contradiction_is_refused(given, words, convolutional, with_spec, refused):
    refused(convolutional[1], *words, input=given, **with_spec)


@pytest.mark.parametrize(
    "given",
    [
        "obs",
        "=3",
        "obs=0",
        "obs=-1,3",
        "obs=3.5",
        "obs=3:half",
        "obs=3,int64",
        "obs=2n",
        "obs=min",
        "obs=n+1",
        ["a=1", "a=2"],
        7,
    ],
)
def test_a_malformed_value_is_refused_before_any_file_is_opened(given, tmp_path):
    with pytest.raises(exporter.RefusedError, match="--input"):
        exporter.export(tmp_path / "absent.pt", tmp_path / "model.onnx", input=given)
