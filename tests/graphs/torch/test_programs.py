"""Seeded random programs of views, writes, casts and integers. Each is exported rightly, or refused."""

import random

import numpy as np
import pytest
import torch

import exporter
from tests.graphs.torch import routes
from tests.graphs.torch.cases import Case, Function

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::torch.jit.TracerWarning")

# Each takes two earlier tensors and an axis after the batch. All are exact on quarters, so no tie is near.
STEPS = [
    lambda a, b, axis: a.transpose(1, axis),
    lambda a, b, axis: a.flatten(1),
    lambda a, b, axis: a.reshape(a.size(0), 2, -1),
    lambda a, b, axis: a.unsqueeze(axis).expand_as(b),
    lambda a, b, axis: a.narrow(axis, 1, 2),
    lambda a, b, axis: a[..., ::2],
    lambda a, b, axis: a.chunk(2, axis)[-1],
    lambda a, b, axis: a.flip(axis).roll(1, -1),
    lambda a, b, axis: a.contiguous(),
    lambda a, b, axis: torch.cat([a, b], axis),
    lambda a, b, axis: a.mul_(-2),
    lambda a, b, axis: a.add_(b.clone()),
    lambda a, b, axis: a.select(axis, -1).fill_(3),
    lambda a, b, axis: a.copy_(b.clone()),
    lambda a, b, axis: a.masked_fill_(b > 0, 1),
    lambda a, b, axis: a.clamp_(max=1),
    lambda a, b, axis: a // 3 + b % -2,
    lambda a, b, axis: torch.div(a, b.abs() + 1, rounding_mode="trunc"),
    lambda a, b, axis: a.long().to(torch.uint8) - 7,
    lambda a, b, axis: a.to(b.dtype),
    lambda a, b, axis: a.double() * b,
    lambda a, b, axis: torch.where(a <= b, a, -b),
    lambda a, b, axis: a.cumsum(axis),
    lambda a, b, axis: a.cummax(axis)[1],
    lambda a, b, axis: a.argmin(axis, keepdim=True),
    lambda a, b, axis: a.sort(dim=axis, stable=True, descending=True)[1],
    lambda a, b, axis: a.scatter_add(-1, b.long() % a.size(-1), a),
    lambda a, b, axis: a.gather(axis, b.long().abs() % 2),
]
ROWS = (((2, 4), lambda noise: (noise * 4).round() / 4), ((2, 4), lambda noise: (noise * 5).long()))
ROUTES = [routes.traced, routes.traced_on_one_row, routes.exported, routes.exported_at_three]


def run(lines, m, x, k):
    held = [x * m.w, k + 0]
    for step, a, b, axis in lines:
        held.append(STEPS[step](held[a], held[b], axis))
    return held


def program(seed):
    """Of eight lines. One that torch rejects, or that writes through a broadcast, is drawn again."""
    rng, lines = random.Random(seed), []
    case = Case(
        lambda: Function(
            lambda m, x, k: [x, k, *run(lines, m, x, k)], {"w": lambda: torch.tensor([1.0, -2, 0.5, 3])}
        ),
        ROWS,
    )
    while len(lines) < 8:
        count = len(lines) + 2
        lines.append(
            (rng.randrange(len(STEPS)), rng.randrange(count), rng.randrange(count), rng.choice([1, -1]))
        )
        try:
            held = run(lines, case.make(), *routes.inputs(case, 5))
            assert held[-1].ndim > 1 and held[-1].numel() and 0 not in held[-1].stride()
        except (RuntimeError, IndexError, AssertionError):
            lines.pop()
    return case, lines


def test_no_program_is_wrong_and_few_are_refused(tmp_path, export):
    exported = 0
    for seed in range(60):
        case, lines = program(seed)
        module, x = case.make(), routes.inputs(case, 7, seed=1)
        ROUTES[seed % 4](module, case, tmp_path / "model.pt2")
        try:
            model = export(tmp_path / "model.pt2")
        except exporter.RefusedError as error:
            assert "in place" in str(error), (seed, lines)
            continue
        got = model({name: each.numpy() for name, each in zip(model.inputs, x, strict=True)})
        np.testing.assert_array_equal(got, module(*x), str((seed, lines)))
        exported += 1
    assert exported >= 50
