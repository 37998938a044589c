"""Modules that keep state in plain attributes and in buffers."""

import copy

import pytest
import torch
from torch import nn

import exporter
from tests.support import assert_close, rows
from tests.torch_models import Custom, answer, saved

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


def counted(m, x):
    m.h = m.h + 1
    return m.out(x) * m.h


def lagging(m, x):
    previous, m.h = m.h, x
    return m.out(previous)


def peak(m, x):
    m.h = torch.maximum(m.h, x)
    return m.out(m.h)


def through_data(m, x):
    m.h.data.copy_(0.8 * m.h + m.out(x))
    return m.h.sin()


def assigning_data(m, x):
    m.h.data = 0.8 * m.h + m.out(x)
    return m.h.sin()


def with_buffer(forward, start, persistent=True, **layers):
    module = Custom(forward, **{"out": nn.Linear(5, 2)} | layers)
    module.register_buffer("h", start, persistent)
    return module


def assert_steps_as(model, module):
    steps = rows(12, 3, 5)
    wanted = []
    for row in range(3):
        real = copy.deepcopy(module)
        wanted.append(torch.cat([answer(real, x[row : row + 1]).clone() for x in steps]))
    assert_close(model.step(steps)["logits"], torch.stack(wanted, 1))


@pytest.mark.parametrize(
    "module",
    [
        with_buffer(cell, torch.zeros(1, 4), rnn=nn.GRUCell(5, 4), out=nn.Linear(4, 2)),
        with_buffer(cell, None, rnn=nn.GRUCell(5, 4), out=nn.Linear(4, 2)),
        with_buffer(memory, torch.zeros(2, 1, 4), rnn=nn.GRU(5, 4, 2), out=nn.Linear(4, 2)),
        with_buffer(cell, torch.tensor(rows(1, 4)), rnn=nn.GRUCell(5, 4), out=nn.Linear(4, 2)),
        with_buffer(smoothed, torch.zeros(2)),
        with_buffer(smoothed, torch.ones(2), persistent=False),
        with_buffer(smoothed, torch.zeros(1, 2), persistent=False),
        with_buffer(delayed, torch.zeros(1, 9, 5)),
        with_buffer(counted, torch.tensor(0)),
        with_buffer(lagging, torch.zeros(1, 5)),
        with_buffer(peak, torch.zeros(1, 5)),
        with_buffer(through_data, torch.zeros(1, 2)),
        with_buffer(assigning_data, torch.zeros(1, 2)),
        nn.Sequential(nn.Linear(5, 5), with_buffer(smoothed, torch.zeros(1, 2))),
    ],
)
def test_a_buffer_that_is_assigned_anew_becomes_state(module, home, export):
    model = export(saved(module, home), model=module, input="obs=5")
    assert_steps_as(model, module)


def test_a_buffer_with_a_row_for_each_environment(export):
    module, steps = with_buffer(cell, torch.zeros(3, 4), rnn=nn.GRUCell(5, 4), out=nn.Linear(4, 2)), STEPS
    got = export(module).step(steps)["logits"]
    assert_close(got, torch.stack([answer(module, x) for x in steps]))


def test_a_buffer_that_is_only_assigned_is_no_state(export):
    def forward(m, x):
        m.h = m.out(x)
        return m.h.sin()

    module = with_buffer(forward, torch.zeros(1, 2))
    assert_close(export(module)(STEPS[0]), answer(module, STEPS[0]))


def test_a_buffer_that_grows_is_refused(refused):
    def forward(m, x):
        m.h = torch.cat([m.h, x[:, None]], 1)
        return m.out(m.h.mean(1))

    refused(with_buffer(forward, torch.zeros(1, 1, 5)), "remembers 'h'", input="obs=5")


def test_the_proof_notices_state_that_probing_cannot(refused):
    def forward(m, x):
        y = m.out(x + m.lowest.get(len(x), 0))  # the probes are all positive
        m.lowest[len(x)] = x.clamp(max=0)
        return y

    module = Custom(forward, out=nn.Linear(5, 2), lowest={})
    refused(module, "from one call to the next", error=exporter.CheckError, input="obs=5")
