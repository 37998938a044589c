"""torch.cond, torch.while_loop, and the one use of `x[mask]` that keeps a shape."""

import pytest
import torch
from torch import nn

import exporter
from tests.graphs.torch import routes
from tests.graphs.torch.cases import Function, code
from tests.support import assert_close
from tests.torch_models import lively

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::torch.jit.TracerWarning")


def branches(m, x):
    return torch.cond(x.sum() > 0, lambda x: (m.fc(x).log(), x * 2), lambda x: (x.cos(), -x), (x,))[1] + x


def halves(m, x):
    def step(h, turns):
        return m.fc(h).tanh() * h / 2, turns + 1

    h, turns = torch.while_loop(
        lambda h, turns: h.abs().max() > 0.01, step, (x, torch.zeros((), dtype=torch.int64))
    )
    return h * 100 + turns


@pytest.mark.parametrize("forward", [branches, halves])
def test_traced_on_one_row_each_row_goes_its_own_way(forward, home, export):
    case = code(forward, (4,), fc=lambda: nn.Linear(4, 4))
    module, (x,) = lively(case.make()), routes.inputs(case, 9)
    with torch.no_grad():
        routes.exported_at_one(module, case, home / "m.pt2")
        wanted = torch.cat([module(row[None]) for row in x])
    model = export(home / "m.pt2")
    assert_close(model(x.numpy()), wanted)
    exporter.inspect(home / "m.pt2", write_spec=home / "spec.yaml")
    assert export(home / "m.pt2", spec=home / "spec.yaml").sha256 == model.sha256


@pytest.mark.parametrize("route", [routes.exported, routes.live])
@pytest.mark.parametrize("forward", [branches, halves])
def test_with_a_dynamic_batch_all_rows_go_one_way(forward, route, home, export):
    with torch.no_grad():
        routes.check(code(forward, (4,), fc=lambda: nn.Linear(4, 4)), route, home, export)


def test_a_branch_on_an_open_size(home, export):
    module = lively(
        Function(lambda m, x: torch.cond(x.size(1) > 4, torch.sin, torch.cos, (x * m.w,)), {"w": (1,)})
    )
    shapes = torch.export.ShapesCollection()
    shapes[x := torch.randn(2, 6)] = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    torch.export.save(torch.export.export(module, (x,), dynamic_shapes=shapes), home / "m.pt2")
    model = export(home / "m.pt2")
    for x in (torch.randn(3, 4), torch.randn(3, 5)):
        assert_close(model(x.numpy()), module(x))


def sentences(*ends):
    ids = torch.arange(6 * len(ends)).reshape(-1, 6) % 7 + 3
    return ids.scatter(1, torch.tensor(ends), 2)


@pytest.mark.parametrize("index", [-1, 0, 1, -2])
def test_the_end_token_of_each_row(index, export):
    def forward(m, ids):
        is_end = ids == 2
        torch._check_tensor_all(is_end.sum(1) == 2) if not torch.compiler.is_exporting() else None
        return m.table(ids).cumsum(1)[is_end, :].view(ids.size(0), -1, 4)[:, index, :]

    module = lively(Function(forward, {"table": lambda: nn.Embedding(200, 4)}))
    model = export(module, example_inputs=sentences([1, 5], [0, 2]))
    ids = sentences([2, 3], [4, 5], [0, 4])
    assert_close(model(ids.numpy()), module(ids))


def test_any_other_use_of_a_selection_is_refused(home, refused):
    case = code(lambda m, x: x[x[..., 0] > 0].sum(0) * m.w, (5, 3), w=(3,))
    routes.traced(lively(case.make()), case, home / "m.pt")
    refused(home / "m.pt", "a selection by a mask")
