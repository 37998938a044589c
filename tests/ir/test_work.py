"""Small files that ask for hours, or for all the memory, are refused before anything runs."""

import json
import zipfile

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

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


class Held(torch.nn.Module):
    def forward(self, x):
        parts = [x + step for step in range(9)]
        return sum(parts) + sum(part * part for part in parts)


def test_too_much_at_once(home, refused):
    example = torch.empty(1, 1 << 27, device="meta")
    program = torch.export.export(Held(), (example,))
    program.example_inputs = None
    torch.export.save(program, home / "m.pt2")
    refused(home / "m.pt2", "held at once")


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
    ],
)
def test_a_damaged_keras_graph(home, refused, change, words):
    import keras

    given = keras.Input((3, 4))
    keras.Model(given, keras.layers.Dense(2, name="head")(given)).save(home / "old.keras")
    with zipfile.ZipFile(home / "old.keras") as old, zipfile.ZipFile(home / "m.keras", "w") as new:
        config = json.loads(old.read("config.json"))
        change(config["config"]["layers"])
        for name in old.namelist():
            new.writestr(name, json.dumps(config) if name == "config.json" else old.read(name))
    refused(home / "m.keras", words)
