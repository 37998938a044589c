"""Modules that keep state in plain attributes."""

import copy

import pytest
import torch
from torch import nn

from tests.support import assert_close, rows
from tests.torch_models import Custom, answer

STEPS = rows(4, 3, 5)


def cell(m, x):
    m.h = m.rnn(x, m.h)
    return m.out(m.h)


def memory(m, x):
    y, m.h = m.rnn(x.unsqueeze(0), m.h)
    return m.out(y.squeeze(0))


def smoothed(m, x):
    m.h = 0.8 * m.h + m.out(x)
    return m.h


def delayed(m, x):
    oldest, m.h = m.h[:, 0], torch.cat([m.h[:, 1:].expand(len(x), -1, -1), x[:, None]], 1)
    return m.out(x + oldest)


def history(m, x):
    m.h.append(x)
    return m.out(x + m.h[0])


@pytest.mark.parametrize(
    "module",
    [
        Custom(cell, rnn=nn.GRUCell(5, 4), out=nn.Linear(4, 2), h=None),
        Custom(memory, rnn=nn.LSTM(5, 4, 2), out=nn.Linear(4, 2), h=None),
        Custom(smoothed, out=nn.Linear(5, 2), h=torch.zeros(2)),
    ],
)
def test_it_becomes_the_graphs_state(module, export):
    real = copy.deepcopy(module)
    assert_close(export(module).step(STEPS)["logits"], torch.stack([answer(real, x) for x in STEPS]))


@pytest.mark.parametrize(("forward", "start"), [(smoothed, torch.ones(2)), (history, [])])
def test_what_a_graph_cannot_remember_is_refused(forward, start, refused):
    refused(Custom(forward, out=nn.Linear(5, 2), h=start), "answers differently after earlier calls", "'h'")


def test_state_that_is_read_only_many_calls_later(export):
    module, steps = Custom(delayed, out=nn.Linear(5, 2), h=torch.zeros(1, 9, 5)), rows(12, 3, 5)
    real = copy.deepcopy(module)
    assert_close(export(module).step(steps)["logits"], torch.stack([answer(real, x) for x in steps]))


def test_an_attribute_that_is_only_written_is_no_state(export):
    def forward(m, x):
        m.features = m.out(x)
        return m.features.sin()

    assert export(Custom(forward, out=nn.Linear(5, 2))).manifest["state"] == []
    both = Custom(lambda m, x: forward(m, x) + smoothed(m, x), out=nn.Linear(5, 2), h=torch.zeros(2))
    assert len(export(both).manifest["state"]) == 1
