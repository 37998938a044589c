"""Integers and float64 keep torch's dtypes, with its promotion, wrapping and rounding."""

import numpy as np
import pytest
import torch
from torch import nn

from tests.graphs.torch import routes
from tests.graphs.torch.cases import Function
from tests.support import assert_close, rows
from tests.torch_models import answer, lively

pytestmark = pytest.mark.filterwarnings("ignore")


def keyed(function):
    return Function(lambda m, x: {f"y{place}": y for place, y in enumerate(function(x))}, {})


def exported(module, x, folder, export):
    torch.export.save(routes.program(module, (torch.tensor(x),)), folder / "m.pt2")
    return export(folder / "m.pt2")


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "int32", "int64"])
def test_integers_are_exact(dtype, home, export):
    module = keyed(
        lambda x: [
            x * 77 - 100,
            torch.add(x, x.long(), alpha=3),
            x // 7,
            x % 13,
            torch.div(x, 7, rounding_mode="trunc"),
            torch.fmod(x, 13),
            x.relu().clamp(max=99),
            x.clamp(0.5, 2.5),
            x.sum(1),
            x.sum(1, dtype=torch.int8),
            x.cumsum(1),
            x.amax(1),
            *x.sort(dim=1, descending=True, stable=True),
            x.to(torch.uint8),
            x.any(1),
            x.masked_fill(x > 3, 2),
            x == x - 1,
            torch.zeros_like(x, dtype=torch.int16),
        ]
    )
    limits = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(limits.min, limits.max, (5, 4), dtype, endpoint=True)
    results = exported(module, x, home, export).run(x)
    for name, wanted in module(torch.tensor(x)).items():
        np.testing.assert_array_equal(results[name], wanted.numpy(), name, strict=True)


def test_float64_keeps_its_digits(home, export):
    module = keyed(
        lambda x: [
            (x - 1e9) / 3,
            x.mean(1) - 1e9,
            x.float(),
            (x - 1e9).float().sum(1, dtype=torch.float64),
            (x - 1e9) @ torch.linspace(0.1, 1, 4, dtype=torch.float64),
            x * torch.arange(0.1, 0.45, 0.1, dtype=torch.float64),
            (x - 1e9).softmax(1),
            x / x.shape[0] ** 0.5,
        ]
    )
    x = 1e9 + np.arange(20).reshape(5, 4) / 8
    results = exported(module, x, home, export).run(x)
    for name, wanted in module(torch.tensor(x)).items():
        np.testing.assert_allclose(results[name], wanted.numpy(), 1e-12, err_msg=name, strict=True)


def test_a_model_in_float64_has_such_ports(home, export):
    module, x = lively(nn.Sequential(nn.Linear(4, 3), nn.Tanh())).double(), rows(5, 4).astype("f8")
    wanted = module(torch.tensor(x)).detach().numpy()
    np.testing.assert_allclose(exported(module, x, home, export)(x), wanted, 1e-12, strict=True)


@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint64, torch.bfloat16, torch.float8_e4m3fn])
def test_a_buffer_of_any_width_is_read(dtype, home, export):
    module, x = Function(lambda m, x: x * m.gains.float(), {}), rows(5, 4)
    module.register_buffer("gains", torch.tensor([1.5, 2, 3, 40]).to(dtype))
    assert_close(exported(module, x, home, export)(x), answer(module, x))


def test_rounding_to_float8_is_refused(home, refused):
    module = Function(lambda m, x: x.to(torch.float8_e4m3fn).float(), {})
    torch.export.save(routes.program(module, (torch.ones(2, 4),)), home / "m.pt2")
    refused(home / "m.pt2", "quantised")
