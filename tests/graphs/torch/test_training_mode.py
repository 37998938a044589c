"""A trace made in training mode is refused. Code and pickled modules are read in evaluation mode."""

import pytest
import torch
from torch import nn

from tests.graphs.torch import routes
from tests.graphs.torch.cases import Function
from tests.support import assert_close, rows
from tests.torch_models import answer, lively

pytestmark = pytest.mark.filterwarnings("ignore")

X = rows(3, 4, 6)
LAYERS = {
    "dropout": lambda: nn.Dropout(0.3),
    "channel dropout": lambda: nn.Dropout1d(0.3),
    "alpha dropout": lambda: nn.AlphaDropout(0.3),
    "batch norm": lambda: nn.BatchNorm1d(4),
    "instance norm": lambda: nn.InstanceNorm1d(4, track_running_stats=True),
    "rrelu": nn.RReLU,
}
COMPOSITES = {
    "attention": lambda: Function(
        lambda m, x: m.inner(x, x, x, need_weights=False)[0],
        {"inner": lambda: nn.MultiheadAttention(6, 2, dropout=0.3, batch_first=True)},
    ),
    "recurrent": lambda: Function(
        lambda m, x: m.inner(x)[0], {"inner": lambda: nn.GRU(6, 3, 2, dropout=0.3, batch_first=True)}
    ),
}


def in_training(name):
    return lively(nn.Sequential(nn.Linear(6, 6), (LAYERS | COMPOSITES)[name]())).train()


@pytest.mark.parametrize("name", LAYERS | COMPOSITES)
def test_a_trace_is_refused(name, home, refused):
    module, x = in_training(name), torch.tensor(X)
    torch.export.save(routes.program(module, (x,), is_dynamic=False), home / "m.pt2")
    torch.jit.trace(module, x, check_trace=False).save(home / "m.pt")
    for path in ("m.pt2", "m.pt"):
        refused(home / path, "in training mode", "eval()")


@pytest.mark.parametrize("name", ["dropout", "batch norm", "instance norm", "rrelu", "attention"])
def test_a_decomposed_program_is_refused(name, home, refused):
    program = routes.program(in_training(name), (torch.tensor(X),), is_dynamic=False)
    torch.export.save(program.run_decompositions(), home / "m.pt2")
    refused(home / "m.pt2", "in training mode")


def test_dropout_that_no_output_reads_still_shows_the_mode(home, refused):
    module = Function(
        lambda m, x: (x if m.training else x.softmax(-1), m.drop(x)), {"drop": lambda: nn.Dropout(0.3)}
    )
    torch.export.save(torch.export.export(module.train(), (torch.tensor(X),)), home / "m.pt2")
    refused(home / "m.pt2", "dropout in training mode")


@pytest.mark.parametrize("route", [routes.scripted, routes.pickled])
@pytest.mark.parametrize("name", LAYERS)
def test_code_is_read_in_evaluation_mode(name, route, home, export):
    module = in_training(name)
    route(module, None, home / "m.pt")
    assert_close(export(home / "m.pt", input="obs=4,6")(X), answer(module.eval(), X))
