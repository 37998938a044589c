"""A small .pt2 or TorchScript file that asks for hours, or for all the memory, is refused."""

import pytest
import torch

import exporter


def saved_program(home, module, example):
    torch.export.save(torch.export.export(module, (example,)), home / "m.pt2")
    return home / "m.pt2"


def test_a_small_model_may_not_ask_for_gigabytes(home, refused):
    module = torch.nn.Upsample(size=(4, 8, 1_000_000), mode="trilinear")
    refused(saved_program(home, module, torch.ones(1, 2, 2, 2, 2)), "in memory at once")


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
