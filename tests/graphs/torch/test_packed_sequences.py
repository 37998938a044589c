"""Sequences of different lengths, against torch on batches in which no row need be full."""

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from tests.graphs.torch.cases import Function
from tests.support import assert_close
from tests.torch_models import lively

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::torch.jit.TracerWarning")


def run(m, x, lengths, *state, **settings):
    return m.rnn(pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False, **settings), *state)


def last_state(m, x, lengths):
    return torch.cat(run(m, x, lengths)[1]).transpose(0, 1)


def summed(m, x, lengths):
    steps, counts = pad_packed_sequence(run(m, x, lengths)[0], batch_first=True)
    return steps.sum(1) / counts[:, None]


def each_step(m, x, lengths):
    return pad_packed_sequence(run(m, x, lengths)[0], padding_value=-2, total_length=7)[0].transpose(0, 1)


def from_a_state(m, x, lengths):
    h = x[:, 0, :2].repeat(4, 1, 2)
    return run(m, x, lengths, (h, h * 2))[1][1].transpose(0, 1)


def sorted_by_hand(m, x, lengths):
    lengths, order = lengths.sort(descending=True)
    packed = pack_padded_sequence(x[order].transpose(0, 1), lengths)
    steps, _ = m.gru(PackedSequence(packed.data.tanh(), packed.batch_sizes))
    return pad_packed_sequence(steps, batch_first=True)[0][order.argsort()].sum(1)


def model_of(forward):
    layers = {
        "rnn": lambda: nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True),
        "gru": lambda: nn.GRU(3, 2),
    }
    return lively(Function(forward, layers))


def batch(*lengths):
    return torch.randn(len(lengths), 6, 3, generator=torch.Generator().manual_seed(1)), torch.tensor(lengths)


def source(route, module, home):
    if route == "live":
        return module, {"example_inputs": batch(6, 2, 4)}
    torch.jit.trace(module, batch(6, 2, 4) if route == "traced" else batch(6), check_trace=False).save(
        home / "m.pt"
    )
    return home / "m.pt", {}


ROUTES = ["traced", "traced on one row", "live"]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("forward", [last_state, summed, each_step, from_a_state, sorted_by_hand])
def test_it_matches_torch(forward, route, home, export):
    module = model_of(forward)
    given, options = source(route, module, home)
    model = export(given, **options)
    for inputs in (batch(3, 1, 5, 3, 2), batch(2), batch(1, 6)):
        assert_close(
            model({name: x.numpy() for name, x in zip(model.inputs, inputs, strict=True)}), module(*inputs)
        )


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("pool", [lambda x: x.mean(1), lambda x: x.amax(1), lambda x: x.sum(1) / x.size(1)])
def test_an_answer_that_depends_on_the_longest_row_is_refused(pool, route, home, refused):
    module = model_of(lambda m, *inputs: pool(pad_packed_sequence(run(m, *inputs)[0], batch_first=True)[0]))
    given, options = source(route, module, home)
    refused(given, "total_length", **options)


def test_the_packed_numbers_themselves_are_refused(home, refused):
    given, _ = source("traced", model_of(lambda m, *inputs: run(m, *inputs)[0].data.sum(0)), home)
    refused(given, "a packed sequence outside a recurrent layer")


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.rnn = nn.Embedding(9, 3), nn.GRU(3, 4, batch_first=True, bidirectional=True)

    def forward(self, ids):
        packed = pack_padded_sequence(self.table(ids), (ids != 0).sum(1), True, enforce_sorted=False)
        return pad_packed_sequence(self.rnn(packed)[0], batch_first=True)[0]


@pytest.mark.parametrize("is_scripted", [False, True])
def test_lengths_from_tokens_of_any_number(is_scripted, home, export):
    module = lively(Tagger())
    torch.jit.script(module).save(home / "m.pt")
    model = export(home / "m.pt" if is_scripted else module, input="ids=seq:int64")
    for ids in (torch.tensor([[3, 1, 0], [2, 8, 5]]), torch.tensor([[4, 4, 7, 1, 2]])):
        assert_close(model(ids.numpy()), module(ids))
