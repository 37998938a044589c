"""Every command, on graphs with open sizes, exact integers, float64 and rows that affect each other."""

import hashlib
import json
from typing import NamedTuple

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import exporter
from exporter.cli.main import main
from exporter.options import parse
from tests.commands.test_batch import statuses
from tests.release.support import edit
from tests.support import assert_close, rows

DRAW = np.random.default_rng(0)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.table, self.first, self.last = nn.Embedding(11, 4), nn.Linear(4, 6), nn.Linear(6, 3)

    def chain(self, x):
        return self.last(self.first(x).tanh())


class Graph(NamedTuple):
    """A spec, the same forward in torch, and inputs for both."""

    head: str
    layers: list[str]
    forward: object
    feeds: dict
    options: dict = {}  # noqa: RUF012


CHAIN = ["{op: dense, weights: first, activation: tanh}", "{name: y, op: dense, weights: last}"]
SIMILARITY = [*CHAIN, "{name: t, op: transpose, axes: [1, 0]}", "{op: matmul, from: [y, t]}"]
GRAPHS = {
    "open length": Graph(
        "inputs: {ids: [batch, seq]}\nsizes: {seq: {min: 2, max: 40}}\nconditions: [seq % 2 == 0]",
        ["{op: embedding, weights: table}", *CHAIN],
        lambda net, ids: net.chain(net.table(ids)),
        {"ids": DRAW.integers(11, size=(9, 6))},
    ),
    "hashed ids": Graph(
        "inputs: {ids: {shape: [batch, 5], dtype: int64}}",
        ["{op: remainder, from: [ids, 11]}", "{op: embedding, weights: table}", *CHAIN],
        lambda net, ids: net.chain(net.table(ids % 11)),
        {"ids": DRAW.integers(1 << 60, size=(9, 5))},
    ),
    "integer result": Graph(
        "inputs: {ids: {shape: [batch, 5], dtype: int64}}",
        ["{op: multiply, from: [ids, 1125899906842625]}"],
        lambda net, ids: ids * (2**50 + 1),
        {"ids": DRAW.integers(4096, size=(9, 5))},
    ),
    "float64": Graph(
        "inputs: {x: {shape: [batch, 4], dtype: float64}}",
        CHAIN,
        lambda net, x: net.double().chain(x),
        {"x": DRAW.standard_normal((9, 4))},
    ),
    "mixed rows": Graph(
        "inputs: {x: [batch, 4]}",
        SIMILARITY,
        lambda net, x: net.chain(x) @ net.chain(x).T,
        {"x": rows(40, 4)},
    ),
    "mixed rows at a given batch": Graph(
        "inputs: {x: [batch, 4]}",
        SIMILARITY,
        lambda net, x: net.chain(x) @ net.chain(x).T,
        {"x": rows(5, 4)},
        {"batch_size": 5},
    ),
    "recorded batch": Graph(
        "inputs: {x: [5, 4]}",
        SIMILARITY,
        lambda net, x: net.chain(x) @ net.chain(x).T,
        {"x": rows(5, 4)},
        {"batch_size": 5},
    ),
    "one number": Graph(
        "inputs: {x: [batch, 4]}",
        [*CHAIN, "{op: mean, axes: [0, 1], keep: false}"],
        lambda net, x: net.chain(x).mean(),
        {"x": rows(9, 4)},
    ),
    "shared inputs": Graph(
        "inputs: {gain: [], shift: [3], x: [batch, 4]}",
        [
            "{op: dense, weights: first, from: [x], activation: tanh}",
            CHAIN[1],
            "{name: z, op: multiply, from: [y, gain]}",
            "{op: add, from: [z, shift]}",
        ],
        lambda net, gain, shift, x: net.chain(x) * gain + shift,
        {"gain": np.array(2, np.float32), "shift": rows(3), "x": rows(9, 4)},
    ),
}


def written(graph, home):
    """The checkpoint, and the options that export it."""
    torch.save(Net().state_dict(), home / "net.pt")
    layers = "".join(f"  - {layer}\n" for layer in graph.layers)
    (home / "net.yaml").write_text(
        f"version: 3\n{graph.head}\nlayers:\n{layers}unused: [table, first, last]\n"
    )
    return home / "net.pt", {"spec": home / "net.yaml", **graph.options}


def answer(graph):
    return graph.forward(Net(), *map(torch.tensor, graph.feeds.values())).detach().numpy()


@pytest.fixture(params=GRAPHS)
def graph(request):
    return GRAPHS[request.param]


def test_vectors_replay_and_the_manifest_is_true(graph, home, export):
    checkpoint, options = written(graph, home)
    model = export(checkpoint, test_vectors=True, **options)
    assert_close(model(graph.feeds), answer(graph))
    found = exporter.verify(model.path.with_suffix(".json"), checkpoint=checkpoint, run=True)
    assert found["run_max_abs_error"] < 1e-4


def test_compare_finds_no_difference_to_itself_and_some_to_rounded_weights(graph, home, export):
    checkpoint, options = written(graph, home)
    old, new = (export(checkpoint, precision=precision, **options).path for precision in ("fp32", "fp16"))
    np.savez(home / "x.npz", **graph.feeds)
    for samples in (None, home / "x.npz"):
        assert exporter.compare(old, old, samples=samples, tolerance=0)["passed"]
        largest = exporter.compare(old, new, samples=samples)["outputs"]["logits"]["max_abs_difference"]
        assert 0 < largest < 0.1 or graph is GRAPHS["integer result"]


def test_right_samples_pass_and_wrong_ones_fail(graph, home, export, refused):
    checkpoint, options = written(graph, home)
    np.savez(home / "right.npz", **graph.feeds, logits=answer(graph))
    np.savez(home / "wrong.npz", **graph.feeds, logits=answer(graph) + 1)
    model = export(checkpoint, expect=home / "right.npz", **options)
    assert model.manifest["evidence"] == ("recorded" if graph is GRAPHS["one number"] else "samples")
    refused(checkpoint, "no network", error=exporter.CheckError, expect=home / "wrong.npz", **options)


def test_inspect_lists_and_draws_it(graph, home, capsys):
    checkpoint, options = written(graph, home)
    for flags, word in (([], "reads"), (["--mermaid"], "flowchart"), (["--json"], '"problem": null')):
        given = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        assert main(["inspect", str(checkpoint), *given, *flags]) == 0
        assert word in capsys.readouterr().out


def test_batch_exports_it_and_then_skips_it(graph, home, tmp_path):
    checkpoint, options = written(graph, home)
    for status in ("exported", "skipped"):
        exporter.export_many([checkpoint], tmp_path / "all", **options)
        assert statuses(tmp_path / "all") == {"net": status}


def test_the_limits_of_open_sizes_are_recorded_and_shown(home, tmp_path, capsys):
    checkpoint, options = written(GRAPHS["open length"], home)
    flags = ["--spec", str(options["spec"]), "--input", "ids=n:int64"]
    assert main(["--checkpoint", str(checkpoint), "--output", str(tmp_path / "m.onnx"), *flags]) == 0
    assert "2 <= n <= 40; n%2 == 0" in "".join(capsys.readouterr())
    assert main(["inspect", str(checkpoint), *flags]) == 0
    assert "2 <= n <= 40; n%2 == 0" in capsys.readouterr().out
    manifest = json.loads((tmp_path / "m.json").read_text())
    assert manifest["sizes"] == {"batch": {"min": 1, "max": None}, "n": {"min": 2, "max": 40}}
    assert manifest["conditions"] == ["n%2 == 0"]
    assert [port["shape"] for port in manifest["inputs"] + manifest["outputs"]] == [
        ["batch", "n"],
        ["batch", "n", 3],
    ]
    assert parse({"input": manifest["options"]["input"]}).input == parse({"input": "ids=n:int64"}).input


@pytest.mark.parametrize(("length", "limit"), [(42, "40"), (7, "seq%2 == 0")])
def test_a_size_outside_the_limits_is_refused(length, limit, home, refused):
    checkpoint, options = written(GRAPHS["open length"], home)
    refused(checkpoint, f"--input ids={length}", limit, input=f"ids={length}", **options)
    np.savez(home / "x.npz", ids=np.zeros((2, length), np.int64), logits=rows(2, length, 3))
    refused(checkpoint, "x.npz", limit, expect=home / "x.npz", **options)


def test_a_batch_outside_the_conditions_is_refused(home, export, refused):
    graph = GRAPHS["mixed rows"]._replace(head="inputs: {x: [batch, 4]}\nconditions: [batch <= 8]")
    checkpoint, options = written(graph, home)
    refused(checkpoint, "batch <= 8", batch_size=9, **options)
    manifest = export(checkpoint, batch_size=8, **options).manifest
    assert (manifest["sizes"], manifest["conditions"]) == ({}, [])


def test_large_integers_that_differ_by_one_are_told_apart(home, export):
    checkpoint, options = written(GRAPHS["integer result"], home)
    model = export(checkpoint, test_vectors=True, **options)
    changed = onnx.load(model.path)
    (factor,) = changed.graph.initializer
    factor.raw_data = np.int64(2**50).tobytes()
    onnx.save(changed, home / "changed.onnx")
    np.savez(home / "x.npz", ids=np.full((1, 5), 1))
    assert not exporter.compare(model.path, home / "changed.onnx", samples=home / "x.npz", tolerance=0)[
        "passed"
    ]

    path, manifest = model.path.with_suffix(".vectors.npz"), model.path.with_suffix(".json")
    np.savez(path, ids=np.full((1, 5), 1024), logits=np.full((1, 5), 2**60 + 1025))
    renewed = {"size_bytes": path.stat().st_size, "sha256": hashlib.sha256(path.read_bytes()).hexdigest()}
    edit(manifest, lambda data: next(x for x in data["files"] if x["name"] == path.name).update(renewed))
    edit(manifest, lambda data: data.pop("content_sha256"))
    with pytest.raises(exporter.CheckError, match="off by up to 1 "):
        exporter.verify(manifest, run=True)


@pytest.mark.parametrize("target", ["unity", "godot", "schola", "schola-2.1", "isaac", "rllib"])
def test_a_target_refuses_rows_that_affect_each_other(target, home, refused):
    layers = [*CHAIN, "{name: m, op: mean, axes: [0], keep: true}", "{op: subtract, from: [y, m]}"]
    checkpoint, options = written(GRAPHS["mixed rows"]._replace(layers=layers), home)
    refused(checkpoint, "rows affect each other", target=target, actions="continuous", **options)


@pytest.mark.parametrize("target", ["unity", "godot", "schola", "schola-2.1"])
@pytest.mark.parametrize("name", ["float64", "hashed ids"])
def test_a_target_converts_other_dtypes(name, target, home, export):
    graph = GRAPHS[name]
    (x,) = graph.feeds.values()
    x = x % 1000 if name == "hashed ids" else x
    checkpoint, options = written(graph._replace(layers=[*graph.layers, "{op: flatten}"]), home)
    model = export(checkpoint, target=target, actions="continuous", **options)
    first, *others = model.manifest["inputs"]
    idle = {
        y["name"]: np.zeros([len(x) if isinstance(n, str) else n for n in y["shape"]], "f") for y in others
    }
    got = model({first["name"]: x.astype(first["dtype"]), **idle})
    assert got.dtype == np.float32
    assert_close(got, answer(graph._replace(feeds={"x": x})).reshape(len(x), -1))
