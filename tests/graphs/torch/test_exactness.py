"""Forwards whose answers are easily a little, or silently, wrong. Each is held against torch itself."""

import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import exporter
from tests.graphs.torch import routes
from tests.graphs.torch.cases import code
from tests.support import assert_close

ROUTES = [routes.exported, routes.traced]


def written(write, read=lambda h, view: h):
    def forward(m, x):
        h = m.fc(x).detach()
        return read(h, write(h))

    return code(forward, (3, 4), fc=lambda: nn.Linear(4, 4))


def through_a_restrided_tensor(h):
    column = h[:, 0]
    h.transpose_(1, 2)
    h[:, 1].zero_()
    return column


def after_a_write_to_the_base(h):
    halves = h.unsafe_chunk(2, 2)
    h.mul_(2)
    return halves[0]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    "case",
    [
        written(lambda h: [part.sigmoid_() for part in h.chunk(2, 2)[1:]]),
        written(lambda h: h.narrow(2, 1, 2).zero_()),
        written(lambda h: h.transpose(1, 2)[:, 0].fill_(3)),
        written(lambda h: h.permute(2, 0, 1)[1].mul_(2)),
        written(lambda h: h.unbind(1)[2].tanh_()),
        written(lambda h: h.to(torch.float32, copy=True).zero_()),
        written(lambda h: h.ravel().mul_(2)),
        written(lambda h: h.reshape(-1, 12)[:, 1::5].zero_()),
        written(lambda h: h.flatten(1)[:, 5].zero_()),
        written(lambda h: h.hsplit([1])[1].neg_()),
        written(lambda h: h.diagonal(1, 1, 2).zero_()),
        written(lambda h: h.movedim(1, 2)[:, 3].zero_()),
        written(lambda h: h.unfold(2, 1, 2)[:, :, 1].zero_()),
        written(lambda h: h.contiguous().float().add_(1)),
        written(lambda h: h.double().zero_()),
        written(lambda h: h.half().float().zero_()),
        written(lambda h: h.gt_(0), lambda h, view: h + h),
        written(through_a_restrided_tensor, lambda h, view: view),
        written(after_a_write_to_the_base, lambda h, view: view),
    ],
)
def test_a_write_in_place_reaches_what_shares_its_memory(case, route, home, export):
    routes.check(case, route, home, export)


def test_a_write_through_an_einsum(home, export):
    """torch.jit.trace itself drops this write."""
    routes.check(written(lambda h: torch.einsum("bij->bji", h)[:, 0].zero_()), routes.exported, home, export)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    "write",
    [
        lambda h: h[0].zero_(),
        lambda h: h[1:].sub_(1),
        lambda h: h.view(-1)[::5].zero_(),
        lambda h: h.unfold(2, 2, 1)[:, :, 0].zero_(),
        lambda h: h[:, :1].expand(-1, 3, -1)[:, 0].zero_(),
        lambda h: h[..., :2].reshape(-1, 2).zero_(),
        lambda h: h.mT.reshape(-1, 12).zero_(),
        lambda h: torch.broadcast_tensors(h, h * 2)[0].zero_(),
        lambda h: torch.atleast_2d(h).zero_(),
        lambda h: h.as_strided((2,), (3,)).zero_(),
    ],
)
def test_a_write_that_cannot_be_followed_is_never_lost(write, route, home, export):
    try:
        routes.check(written(write), route, home, export)
    except exporter.RefusedError as error:
        assert "cannot be exported" in str(error)


@pytest.mark.parametrize(
    "forward",
    [
        lambda x: x / (2.0 * x.size(0)),
        lambda x: x + x.new_full((4,), x.size(0)),
        lambda x: x.roll(x.size(0), 1),
    ],
)
def test_the_size_of_a_dynamic_batch_is_no_constant(forward, home, export):
    routes.check(code(lambda m, x: forward(x), (4,)), routes.exported, home, export)


@pytest.mark.parametrize(
    ("forward", "values"),
    [
        (lambda x: [x // 7.0, x % 41.0, torch.floor(x / 47)], [7 * 41 * 47 * n for n in range(4)]),
        (lambda x: [torch.where(x <= 5, x, 5.0), x >= 0], [math.nan, 5, -1, 6]),
        (lambda x: [x.masked_fill(x > 9, -math.inf).logsumexp(1).clamp(min=-9)], [10, 11, 12, 13]),
    ],
)
def test_values_at_the_edges(forward, values, home, export):
    case, x = code(lambda m, x: forward(x), (4,)), np.float32([values])
    routes.exported(module := case.make(), case, home / "m.pt2")
    assert_close(export(home / "m.pt2")(x), module(torch.tensor(x)))


def test_a_standardised_kernel(home, export):
    def forward(m, x):
        kernel = functional.batch_norm(m.kernel.reshape(1, 5, -1), None, None, m.gain, training=True, eps=0.1)
        return functional.conv1d(x, kernel.reshape_as(m.kernel))

    routes.check(code(forward, (2, 6), kernel=(5, 2, 3), gain=(5,)), routes.exported, home, export)


def test_a_size_outside_what_a_program_holds_for_is_refused(home, export, refused):
    module, x = code(lambda m, x: x.sum(1), (8, 3)).make(), torch.ones(2, 8, 3)
    sizes = torch.export.ShapesCollection()
    sizes[x] = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim("length", max=16)}
    torch.export.save(torch.export.export(module, (x,), dynamic_shapes=sizes), home / "m.pt2")
    refused(home / "m.pt2", "size 24", "to 16", input="obs=24,3")
    assert_close(export(home / "m.pt2", input="obs=12,3")(np.ones((1, 12, 3), "f4")), np.full((1, 3), 12))
