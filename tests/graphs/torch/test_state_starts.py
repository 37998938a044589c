"""State in a buffer starts from its saved numbers, although the consumer feeds zeros."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import exporter
from tests.support import assert_close, rows
from tests.torch_models import answer, lively

pytestmark = pytest.mark.filterwarnings("ignore")

X = rows(6, 3, 5)


class Layered(nn.Module):
    def __init__(self, start, batch=1, persistent=True):
        super().__init__()
        self.rnn = nn.GRU(5, 4, 2)
        numbers = start * torch.arange(8.0).view(2, 1, 4).repeat(1, batch, 1)
        self.register_buffer("state", numbers, persistent)

    def forward(self, x):
        y, new = self.rnn(x.unsqueeze(0), self.state)
        self.state.copy_(new)
        return y[0]


class Least(nn.Module):
    """Its start is far from its later numbers, and those return to zero."""

    def __init__(self, start, batch=1, persistent=True):
        super().__init__()
        self.fc = nn.Linear(5, 4)
        self.register_buffer("state", torch.full((batch, 4), start * 1e9), persistent)

    def forward(self, x):
        self.state.copy_(torch.minimum(self.state, self.fc(x).relu()))
        return self.state + 1


def episodes(module):
    """Each row by itself, from the module as it is."""
    fresh = [copy.deepcopy(module) for _ in X[0]]
    return np.stack(
        [np.concatenate([answer(m, x[None]) for m, x in zip(fresh, now, strict=True)]) for now in X]
    )


def source(route, module, path, batch=1):
    if route == "pt2":
        torch.export.save(torch.export.export(module, (torch.ones(batch, 5),)), path)
    elif route == "scripted":
        torch.jit.script(module).save(path)
    return module if route == "live" else path


@pytest.mark.parametrize("route", ["pt2", "scripted", "live"])
@pytest.mark.parametrize("persistent", [True, False])
@pytest.mark.parametrize("kind", [Layered, Least])
def test_the_saved_start_is_kept(kind, persistent, route, home, export):
    module = lively(kind(0.3, persistent=persistent))
    wanted = episodes(module)
    model = export(source(route, module, home / "m.pt2"), input="obs=5")
    assert_close(model.step(X)["logits"], wanted)


@pytest.mark.parametrize("route", ["pt2", "scripted"])
@pytest.mark.parametrize("kind", [Layered, Least])
@pytest.mark.parametrize(("first", "later"), [(0.0, 0.2), (0.3, 0.0), (0.3, 0.1)])
def test_a_spec_takes_the_start_from_each_checkpoint(first, later, kind, route, home, export):
    spec = home / "spec.yaml"
    exporter.inspect(source(route, lively(kind(first)), home / "a.pt2"), input="obs=5", write_spec=spec)
    module = lively(kind(later), seed=1)
    path = source(route, module, home / "b.pt2")
    model = export(path, spec=spec)
    assert_close(model.step(X)["logits"], episodes(module))
    assert model.sha256 == export(path, input="obs=5").sha256


def test_zeros_need_no_further_port(home, export):
    model = export(source("pt2", lively(Least(0.0)), home / "m.pt2"))
    assert list(model.inputs) == ["obs", "state_in_0"]


def test_rows_must_start_alike(home, export, refused):
    module = lively(Layered(0.3, batch=3))
    model = export(source("pt2", module, home / "m.pt2", batch=3))
    assert_close(model.step(X)["logits"], episodes(lively(Layered(0.3))))
    exporter.inspect(home / "m.pt2", write_spec=home / "spec.yaml")
    module.state[:, 1] += 1
    refused(source("pt2", module, home / "m.pt2", batch=3), "'state'", "for each row", "Reset")
    refused(home / "m.pt2", "'state'", "for each row", "Reset", spec=home / "spec.yaml")


class Cell(nn.Module):
    def __init__(self, start, batch=1):
        super().__init__()
        self.cell = nn.GRUCell(5, 4)
        self.register_buffer("state", start * torch.arange(4.0).repeat(batch, 1))

    def forward(self, x):
        self.state = self.cell(x, self.state)
        return 2 * self.state


@pytest.mark.parametrize("given", [{}, {"input": "obs=5"}])
@pytest.mark.parametrize("batch", [2, 4])
@pytest.mark.parametrize("kind", [Layered, Cell])
def test_a_scripted_buffer_for_several_environments(kind, batch, given, home, export, refused):
    module = lively(kind(0.3, batch))
    model = export(source("scripted", module, home / "m.pt"), **given)
    assert_close(model.step(X)["logits"], episodes(lively(kind(0.3))))
    module.state[..., 1, :] += 1
    refused(source("scripted", module, home / "m.pt"), "'state'", "for each row", "Reset", **given)
