"""The check fails a wrongly built attention or bidirectional layer, and bears with ties and masks."""

import numpy as np
import pytest
import torch
from msgspec.structs import replace

import exporter
from exporter.adapters.ir import ops, tensor
from tests.checks.test_mutations import mutate  # noqa: F401
from tests.graphs.torch import routes
from tests.graphs.torch.cases import code
from tests.graphs.torch.forward_cases import FORWARDS
from tests.torch_models import lively

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::torch.jit.TracerWarning")


def dropped_mask(op, every):
    is_mask = isinstance(op, ops.Constant) and op.has_limited_domain
    return replace(op, row=tensor.Tensor.of(np.zeros(op.row.shape))) if is_mask else op


def wrong_scale(op, every):
    is_scale = isinstance(op, ops.Affine) and op.scale and op.scale.shape == ()
    return ops.Affine(scale=tensor.Tensor.of(op.scale.read() * 1.02)) if is_scale else op


def swapped_heads(op, every):
    """The values' two heads change places on their way back."""
    last = [each for each in every if each == ops.Transpose((1, 0, 2))][-1:]
    return ops.Transpose((0, 1, 2)) if any(op is each for each in last) else op


def unreversed(op, every):
    return ops.Slice(op.axis, 0, None) if isinstance(op, ops.Slice) and op.step == -1 else op


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("masked encoder", dropped_mask),
        ("attention by hand", dropped_mask),
        ("masked encoder", wrong_scale),
        ("attention by hand", swapped_heads),
        ("time-major gru", unreversed),
    ],
)
def test_mutations_fail(name, change, mutate, home, refused):  # noqa: F811
    case = FORWARDS[name]
    routes.traced(lively(case.make()), case, home / "model.pt")
    mutate(change)
    refused(home / "model.pt", "differs", error=exporter.CheckError)


def test_a_comparison_that_rounding_decides_is_a_tie(home, export):
    """Among so many comparisons, float32 and float64 disagree on a few."""
    case = code(lambda m, x: (x.tanh() * 40).floor().sum(1), (2000,))
    routes.traced(case.make(), case, home / "model.pt")
    assert export(home / "model.pt").manifest["validation_max_abs_error"] < 1e-3


def test_a_wrong_comparison_is_no_tie(mutate, home, refused):  # noqa: F811
    case = code(lambda m, x: (x.relu() > 0).float(), (6,))
    routes.traced(case.make(), case, home / "model.pt")
    mutate(lambda op, every: ops.Compare("greater_equal") if isinstance(op, ops.Compare) else op)
    refused(home / "model.pt", "differs", error=exporter.CheckError)


@pytest.mark.parametrize("fill", [-np.inf, torch.finfo(torch.float32).min, -1e8])
def test_masked_scores_may_be_an_output(fill, home, export):
    case = code(lambda m, x, y: x.masked_fill(y > 0, fill), (6,), (6,))
    model = routes.check(case, routes.traced, home, export, test_vectors=True, precision="fp16")
    assert model.manifest["validation_max_abs_error"] < 1e-6
    assert exporter.verify(model.path.with_suffix(".json"), run=True)["run_max_abs_error"] < 1e-6


def test_a_model_that_expects_positive_inputs_is_checked_on_such(home, export):
    case = code(lambda m, x: x.log() + x.sqrt(), ((12,), torch.abs))
    assert routes.check(case, routes.traced, home, export).manifest["checks"]["rows"] == 32
