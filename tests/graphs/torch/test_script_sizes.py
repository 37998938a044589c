"""What TorchScript's code does with its batch, and with other sizes that stay open."""

import math  # noqa: F401 (the scripted code reads it)

import numpy as np
import pytest
import torch
from torch import nn

from tests.graphs.torch.cases import Function
from tests.support import assert_close, rows
from tests.torch_models import answer, lively

pytestmark = pytest.mark.filterwarnings("ignore")


def scripted(folder, body):
    """`body` has the forward's lines, parted by `;`, after `h = self.fc(x)`."""

    class Module(torch.jit.ScriptModule):
        def __init__(self):
            super().__init__()
            self.fc, self.rnn = nn.Linear(3, 4), nn.GRU(4, 2)
            self.define("\n    ".join(["def forward(self, x):", "h = self.fc(x)", *body.split("; ")]) + "\n")

    module = lively(Module())
    module.save(folder / "m.pt")
    return module


def traced(folder, function, *shape):
    module = lively(Function(lambda m, x: function(m.fc(x)), {"fc": lambda: nn.Linear(3, 4)}))
    torch.jit.trace(module, torch.ones(shape), check_trace=False).save(folder / "m.pt")
    return module


def assert_agrees(model, module, *shapes):
    for x in (rows(*shape) for shape in shapes):
        assert_close(model(x), answer(module, x))


@pytest.mark.parametrize(
    "body",
    [
        "return h @ h.t()",
        "return h[torch.arange(x.size(0)), x.argmax(1)]",
        "return torch.stack([h[i] / h[i].norm() for i in range(x.size(0))])",
        "return h.relu() if x.size(0) > 20 else h.clamp(min=0)",
        "return h if x.size(0) > 0 else -h",
    ],
)
def test_scripted_code_holds_for_any_batch(body, home, export):
    module = scripted(home, body)
    assert_agrees(export(home / "m.pt"), module, (1, 3), (5, 3))


@pytest.mark.parametrize(
    "body", ["return h - h.mean(0)", "return h.softmax(0)", "return self.rnn(h)[0]", "return h - h[0]"]
)
def test_code_that_mixes_rows_needs_its_shape_and_its_batch(body, home, export, refused):
    module = scripted(home, body)
    refused(home / "m.pt", "across the batch", "--input", "--batch-size")
    assert_agrees(export(home / "m.pt", input="obs=3", batch_size=5), module, (5, 3))


def test_a_fixed_batch_does_not_settle_a_guess(home, refused):
    scripted(home, "return h.softmax(0)")
    refused(home / "m.pt", "across the batch", "--input", batch_size=4)


@pytest.mark.parametrize(
    "body",
    [
        "return h[0]",
        "return h.flatten()",
        "return h.view(1, 4)[0]",
        "return h.squeeze()",
        "return h.squeeze(0).softmax(0)",
        "assert x.size(0) == 1; return h[0]",
    ],
)
def test_code_for_one_row_answers_each(body, home, export):
    module, x = scripted(home, body), rows(5, 3)
    assert_close(export(home / "m.pt")(x), np.stack([answer(module, row[None]) for row in x]))


@pytest.mark.parametrize(
    "body",
    [
        "return h / x.size(0)",
        "return h * x.size(0) ** -0.5 + len(x) ** -1 + 1 / float(len(x)) + math.sqrt(h.numel())",
        "return h + torch.arange(x.size(0)).unsqueeze(1)",
        "return h if x.size(0) == 1 else -h",
        "return h if x.size(0) != 3000 else -h",
        "return -h if x.size(0) > 2 and x.size(0) % 7 == 0 else h",
        "return torch.stack([h[i] * i for i in range(x.size(0))])",
        "return torch.stack([row + h[0] for row in h.unbind(0)]) if len(x) > 3 else 2 * h",
        "return h.squeeze().softmax(0)",
        "return h if x.size(0) * 0.5 < 30 else -h",
        "return -h if x.size(0) in [7, 64] else h",
    ],
)
def test_code_that_depends_on_the_batch_needs_its_size(body, home, export, refused):
    module = scripted(home, body)
    refused(home / "m.pt", "--batch-size", input="obs=3")
    assert_agrees(export(home / "m.pt", input="obs=3", batch_size=7), module, (7, 3))


def test_only_the_outputs_that_are_exported_must_hold_for_any_batch(home, export, refused):
    scripted(home, "return h, h.sum(1) if x.size(0) == 1 else h.mean(1)")
    export(home / "m.pt")
    refused(home / "m.pt", "--batch-size", outputs="logits,value")


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize(
    "function",
    [
        lambda h: h / h.size(0),
        lambda h: h * (2 * h.shape[0] + 1) ** 0.5,
        lambda h: h + h.new_full((4,), h.size(0)),
        lambda h: h + torch.arange(h.size(0))[:, None],
        lambda h: h.view(h.size(0) * 2, 2).sum(1).view(-1, 2) / h.numel(),
        lambda h: h - h.mean(0),
    ],
)
def test_a_trace_that_counts_or_mixes_its_rows_keeps_its_batch(function, batch, home, export, refused):
    module = traced(home, function, batch, 3)
    refused(home / "m.pt", "across the batch", f"--batch-size {batch}")
    assert_agrees(export(home / "m.pt", batch_size=batch), module, (batch, 3))


@pytest.mark.parametrize(
    "body",
    [
        "return h.sum(1) / x.size(1)",
        "b, t, n = h.shape; return h.view(b, t * 2, n // 2)[:, t - 1 :] / math.sqrt(t) + t**-1",
        "return h + torch.arange(x.size(1)).unsqueeze(1) + min(x.size(1), 4)",
        "assert x.size(1) <= 64, 'too long'; return self.rnn(h.transpose(0, 1))[1][0]",
    ],
)
def test_scripted_code_holds_for_any_length(body, home, export):
    module = scripted(home, body)
    assert_agrees(export(home / "m.pt", input="obs=time,3"), module, (2, 3, 3), (1, 9, 3))


def test_an_assertion_bounds_a_length(home, refused, export):
    scripted(home, "if x.size(1) > 16:;     raise ValueError('too long'); return h")
    assert export(home / "m.pt", input="obs=time,3").manifest["sizes"]["time"] == {"min": 1, "max": 16}
    refused(home / "m.pt", "too long", input="obs=17,3")


@pytest.mark.parametrize(
    "body",
    ["return h if x.size(1) > 4 else -h", "return torch.stack([h[:, t] for t in range(x.size(1))], 1)"],
)
def test_a_branch_or_a_loop_on_a_length_needs_its_number(body, home, export, refused):
    module = scripted(home, body)
    refused(home / "m.pt", "'time'", "--input", input="obs=time,3")
    assert_agrees(export(home / "m.pt", input="obs=6,3"), module, (2, 6, 3))


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize(
    "function",
    [
        lambda h: h[:, 0] + h[:, -1] + h.sum(1) / h.size(1),
        lambda h: h.view(h.size(0), h.size(1) * 2, h.size(2) // 2)[:, h.size(1) - 1 :],
        lambda h: h * torch.arange(h.size(1))[:, None] * h.size(1) ** -0.5,
        lambda h: (h @ h.mT).masked_fill(torch.ones(h.size(1), h.size(1)).triu(1).bool(), -9).softmax(-1) @ h,
    ],
)
def test_a_trace_holds_for_any_length_that_it_computes(function, batch, home, export):
    module = traced(home, function, batch, 7, 3)
    assert_agrees(export(home / "m.pt", input="obs=time,3"), module, (3, 4, 3), (1, 9, 3))
    assert export(home / "m.pt").inputs == {"obs": ["batch", 7, 3]}


@pytest.mark.parametrize(
    "function",
    [
        lambda h: sum(h[:, t] for t in range(h.size(1))),
        lambda h: sum(h.unbind(1)),
        lambda h: h.sum(1) / len(h[0]),
        lambda h: h[:, : int(h.size(1))],
        lambda h: h.view(h.size(0), 7, -1),
        lambda h: h.flatten(1) @ torch.ones(28, 2),
        lambda h: h + torch.arange(7)[:, None],
    ],
)
def test_a_length_that_a_trace_baked_in_is_refused(function, home, refused):
    traced(home, function, 2, 7, 3)
    refused(home / "m.pt", "time", input="obs=time,3")


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32, torch.float64])
def test_a_traced_input_keeps_its_dtype(dtype, home, export):
    module, x = Function(lambda m, x: (x + 200) * 0.5, {}), torch.tensor([[1, 100]], dtype=dtype)
    torch.jit.trace(module, x).save(home / "m.pt")
    got = export(home / "m.pt")(x.numpy())
    assert got.dtype == module(x).numpy().dtype
    assert_close(got, module(x))
