"""Whose an exception is. A fault of ours is made by breaking one of our own functions."""

import flax.linen as nn
import jax
import pytest
import torch
from flax import nnx

import exporter
from exporter.adapters.live.tracing import settings
from exporter.adapters.live.tracing.jax import linen, nnx as our_nnx, recording
from exporter.adapters.live.tracing.torch import forward, symbols
from exporter.cli.main import main
from tests import flax_models
from tests.support import rows
from tests.torch_models import mlp, saved

CODE = """import torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = torch.nn.Linear(5, 2)
    def forward(self, x):
        return self.fc(x){}
"""


def linen_pair(module=None):
    module = module or flax_models.Mlp((4, 2), jax.nn.relu)
    return module, flax_models.initialised(module, rows(2, 5))


def written(folder, tail=""):
    folder.mkdir(exist_ok=True)
    (folder / "net.py").write_text(CODE.format(tail))
    checkpoint = saved(torch.nn.ModuleDict({"fc": torch.nn.Linear(5, 2)}), folder)
    return checkpoint, f"{folder / 'net.py'}:Net()"


def assert_is_ours(message):
    assert "a fault in ckpt2onnx" in message
    assert not any(word in message for word in ("--input", "example_inputs", " raised ", "your code"))


# Each stands where our code calls something else, and does not take those arguments.
@pytest.mark.parametrize(
    ("owner", "name", "wrong", "make"),
    [
        (linen, "path_of", jax.numpy.matmul, linen_pair),
        (linen, "path_of", jax.numpy.tanh, linen_pair),  # which fails deep within JAX
        (our_nnx, "path_of", None, lambda: nnx.Linear(5, 2, rngs=nnx.Rngs(0))),
        (recording, "_plain", None, linen_pair),
        (forward, "_keyed", torch.nn.functional.linear, lambda: mlp(5, 2)),
        (symbols, "kept_open", torch.export.export, lambda: mlp(5, 2)),
    ],
)
def test_our_fault_is_called_ours(owner, name, wrong, make, monkeypatch, refused):
    source = make()
    monkeypatch.setattr(owner, name, wrong)
    error = refused(source, "ckpt2onnx failed in its live/", jax.__version__, error=exporter.ExportError)
    assert_is_ours(str(error))


def test_our_fault_within_the_users_call_is_one_line_on_the_command_line(home, monkeypatch, capsys):
    checkpoint, model = written(home)
    monkeypatch.setattr(settings.inspect, "getargs", None)
    assert main(["--checkpoint", str(checkpoint), "--model", model, "--output", str(home / "m.onnx")]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert_is_ours(line)


@pytest.mark.parametrize("folder", ["src", "adapters"])
def test_the_users_error_has_its_line(folder, home, refused):
    checkpoint, model = written(home / folder, ".transposed()")
    refused(checkpoint, "the Net raised AttributeError at net.py, line 7", model=model, input="obs=5")


def test_a_slip_in_forward_is_not_taken_for_an_unknown_input(home, refused):
    checkpoint, model = written(home, " + self.fc2(x)")
    refused(checkpoint, "net.py, line 7", "'fc2'", model=model)


def test_a_slip_in_a_constructor_is_not_hidden_by_the_arguments_that_were_tried(home, refused):
    (home / "net.py").write_text(
        "import math, torch\n"
        "class Net(torch.nn.Module):\n"
        "    def __init__(self, size, hidden_units):\n"
        "        super().__init__()\n"
        "        self.fc = torch.nn.Linear(*(size,) + hidden_units[:1])\n"
        "        self.limit = math.sqr(size)\n"
        "    def forward(self, x):\n"
        "        return self.fc(x)\n"
    )
    checkpoint = saved(torch.nn.ModuleDict({"fc": torch.nn.Linear(5, 2)}), home)
    refused(checkpoint, "net.py, line 6", "'sqr'", model=f"{home / 'net.py'}:Net")


@pytest.mark.parametrize("make", [lambda: mlp(5, 2), lambda: linen_pair(nn.Dense(2))])
def test_a_frameworks_own_layer_that_does_not_take_the_input_is_the_models(make, refused):
    assert "fault" not in str(refused(make(), input="obs=6"))


def test_a_call_that_never_enters_the_users_code_is_theirs(home, refused):
    checkpoint, _ = written(home)
    refused(checkpoint, "raised TypeError", "Correct the expression", model=f"{home / 'net.py'}:Net(3)")


def test_a_module_that_does_not_compile_is_the_users(home, monkeypatch, refused):
    checkpoint, _ = written(home, "(")
    monkeypatch.syspath_prepend(home)
    refused(checkpoint, "importing net raised SyntaxError", model="net:Net()")
