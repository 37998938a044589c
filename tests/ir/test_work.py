"""Small files that ask for hours, or for all the memory, are refused before anything runs."""

import json
import zipfile

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

import exporter
from exporter.adapters.errors import EndlessError
from exporter.adapters.ir import forward, ops

WIDE = "  - {op: reshape, shape: [4, 1, 1]}\n  - {op: expand, shape: [4, %d, %d]}\n"
NARROW = "  - {op: global_average_pool, channels: first}\n"


def spec(home, layers):
    save_file({"fc.weight": np.eye(4, dtype=np.float32)}, home / "m.safetensors")
    (home / "s.yaml").write_text("inputs: {obs: [4]}\nlayers:\n  - {op: dense, weights: fc}\n" + layers)
    return {"source": home / "m.safetensors", "spec": home / "s.yaml"}


@pytest.mark.parametrize(
    ("layers", "words"),
    [
        (
            WIDE % (1000, 1000) + "  - {op: average_pool, size: 500, stride: 1, channels: first}\n",
            "`average_pool`",
        ),
        (WIDE % (1000, 1000) + "  - {op: max_pool, size: 500, stride: 1, channels: first}\n", "`max_pool`"),
        (WIDE % (2048, 2048) + "  - {op: activation, activation: tanh}\n" * 40, "operations that"),
        (
            WIDE.replace("}\n", ", name: x}\n").replace("name: x", "name: w", 1) % (4096, 4096)
            + "  - {op: matmul, from: [x, x]}\n",
            "`matmul`",
        ),
    ],
)
def test_a_spec_of_huge_work(home, refused, layers, words):
    given = spec(home, layers + NARROW)
    refused(given["source"], words, "smaller input", spec=given["spec"])


def test_sizes_that_a_condition_forces(home, refused):
    given = spec(home, "  - {op: transpose, axes: [0, 2, 1], name: t}\n  - {op: matmul, from: [obs, t]}\n")
    text = given["spec"].read_text().replace("{obs: [4]}", "{obs: [batch, seq, 4]}")
    given["spec"].write_text(f"version: 3\nconditions: [seq >= 19000]\n{text}")
    refused(given["source"], "seq = 19,000", spec=given["spec"])


def test_many_large_outputs(home, refused):
    names = [f"o{n}" for n in range(20)]
    layers = "".join(f"  - {{op: sin, name: {name}}}\n" for name in names)
    given = spec(home, WIDE % (2000, 2000) + layers + f"outputs: [{', '.join(names)}]\n")
    refused(given["source"], "in memory at once", spec=given["spec"])


def test_a_loop_without_end_over_large_values_is_stopped_early():
    body = (ops.Step(ops.Cast("bool"), (1,)),)
    loop = ops.Loop("while", body, (0, 2), carried=2)
    with pytest.raises(EndlessError, match="within 128 turns"):
        forward.run(loop, [np.array(True), np.ones(2**23 + 1, bool)])


def test_a_costly_loop_without_end_is_not_tried_on_other_inputs(home, refused, monkeypatch):
    layers = """\
  - {name: start, op: sin}
  - {name: go, op: numbers, values: true, dtype: bool}
  - {op: while, from: [go, start], carried: 2, steps: [{op: sin, from: [1]}], results: [0, 2]}
  - {op: result, index: 1}
"""
    given, loops, run_loop = spec(home, layers), [], forward.run_loop
    monkeypatch.setattr(forward.operations, "_MOST_NUMBERS", 1000)
    monkeypatch.setattr(forward, "run_loop", lambda *arguments: loops.append(1) or run_loop(*arguments))
    refused(given["source"], "does not end within 100 turns", spec=given["spec"])
    assert len(loops) == 1


def test_a_small_model_may_not_ask_for_gigabytes(home, refused):
    module = torch.nn.Upsample(size=(4, 8, 1_000_000), mode="trilinear")
    refused(saved_program(home, module, torch.ones(1, 2, 2, 2, 2)), "in memory at once")


def saved_program(home, module, example):
    torch.export.save(torch.export.export(module, (example,)), home / "m.pt2")
    return home / "m.pt2"


class Sorting(torch.nn.Module):
    def forward(self, x):
        return (x[:, :1] * torch.arange(30_000_000.0)).topk(30_000_000).indices[:, :1]


class Whole(torch.nn.Module):
    def forward(self, x):
        square = x.long()[:, :1, None].expand(-1, 1500, 1500)
        return (square @ square).sum((1, 2))


@pytest.mark.parametrize(
    ("module", "shape", "words"),
    [
        (Sorting(), (1, 4), "`top_k`"),
        (Whole(), (1, 4), "`matmul`"),
        (torch.nn.Conv3d(1, 1, 1, stride=600, padding=300), (1, 1, 1, 1, 1), "in memory at once"),
    ],
)
def test_work_that_the_results_do_not_show(home, refused, module, shape, words):
    refused(saved_program(home, module, torch.ones(shape)), words)


class Best(torch.nn.Module):
    def forward(self, x):
        return x.topk(3).values


def test_a_size_that_is_no_integer(home, refused):
    source = saved_program(home, Best(), torch.ones(2, 4))
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(home / "bad.pt2", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'"arg": {"as_int": 3}', b'"arg": {"as_int": 0.5}'))
    refused(home / "bad.pt2", "the k of `top_k` cannot be 0.5")


class Listening(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = torch.nn.LSTM(1, 2, 3, batch_first=True, bidirectional=True)

    def forward(self, x):
        return self.lstm(x)[0].mean(1)


def test_a_long_recording_through_small_recurrent_layers_is_within_the_limit(home):
    torch.jit.script(Listening()).save(home / "m.pt")
    assert not exporter.inspect(home / "m.pt", input="sound=16000,1")["problem"]


class Held(torch.nn.Module):
    def forward(self, x):
        parts = [x + step for step in range(9)]
        return sum(parts) + sum(part * part for part in parts)


def test_too_much_at_once(home, refused):
    example = torch.empty(1, 1 << 27, device="meta")
    program = torch.export.export(Held(), (example,))
    program.example_inputs = None
    torch.export.save(program, home / "m.pt2")
    refused(home / "m.pt2", "in memory at once")


class Counting(torch.nn.Module):
    def forward(self, x):
        total = torch.zeros(1)
        for step in range(200):
            total = total + (torch.arange(16_000_000) + step).float().mean()
        return x + total


class Asking(torch.nn.Module):
    def forward(self, x):
        total = 0.0
        for step in range(200):
            total += float((torch.arange(16_000_000) + step).float().mean())
        return x + total


@pytest.mark.parametrize("kind", [Counting, Asking])
def test_a_script_that_computes_huge_constants(home, refused, kind):
    torch.jit.script(kind()).save(home / "m.pt")
    refused(home / "m.pt", "operations that", input="obs=4")


class Endless(torch.nn.Module):
    def forward(self, x):
        for _ in range(1_000_000):
            x = x + 1
        return x


def test_a_scripts_long_loop_is_refused_before_it_is_followed(home, refused):
    torch.jit.script(Endless()).save(home / "m.pt")
    refused(home / "m.pt", "a loop of the TorchScript code", input="obs=4")


def test_a_long_repetition_before_a_recurrent_layer(home, refused):
    import keras

    layers = [keras.Input((4,)), keras.layers.RepeatVector(100_000), keras.layers.LSTM(4)]
    keras.Sequential(layers).save(home / "m.keras")
    refused(home / "m.keras", "`lstm`")


def call_of(layers):
    return layers[1]["inbound_nodes"][0]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda layers: call_of(layers).update(name="a"), "a call of the layer 'head'"),
        (lambda layers: call_of(layers).pop("kwargs"), "a call of the layer 'head'"),
        (lambda layers: call_of(layers).clear(), "a call of the layer 'head'"),
        (lambda layers: layers[0]["config"].update(batch_shape=[None, -1, 4]), "negative size"),
        (lambda layers: layers[2]["config"].update(epsilon={}), "cannot be {}"),
        (lambda layers: layers[2]["config"].update(epsilon=[]), "cannot be []"),
        (lambda layers: layers[2]["config"].update(epsilon=None), "cannot be None"),
        (lambda layers: layers[2]["config"].update(epsilon="a"), "cannot be 'a'"),
    ],
)
def test_a_damaged_keras_graph(home, refused, change, words):
    import keras

    given = keras.Input((3, 4))
    result = keras.layers.BatchNormalization()(keras.layers.Dense(2, name="head")(given))
    keras.Model(given, result).save(home / "old.keras")
    with zipfile.ZipFile(home / "old.keras") as old, zipfile.ZipFile(home / "m.keras", "w") as new:
        config = json.loads(old.read("config.json"))
        change(config["config"]["layers"])
        for name in old.namelist():
            new.writestr(name, json.dumps(config) if name == "config.json" else old.read(name))
    refused(home / "m.keras", words)
