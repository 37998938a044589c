"""The check fails a wrongly built attention or bidirectional layer, and bears with masks."""

import numpy as np
import pytest
import torch

import exporter
from exporter.adapters.ir import ops
from tests.checks.test_mutations import changed, mutate, with_numbers  # noqa: F401
from tests.graphs.torch import routes
from tests.graphs.torch.cases import code
from tests.graphs.torch.forward_cases import FORWARDS
from tests.torch_models import lively

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::torch.jit.TracerWarning")


def dropped_mask(node, every):
    masks = [
        place for place, x in enumerate(node.inputs) if x.constant and np.isinf(x.constant.exact()).any()
    ]
    return with_numbers(node, masks[0], np.zeros_like) if masks else node


def wrong_scale(node, every):
    is_scale = node.op.name == "multiply" and node.inputs[1].constant and not node.inputs[1].shape
    return with_numbers(node, 1, lambda scale: scale * 1.02) if is_scale else node


def swapped_heads(node, every):
    """The values' two heads change places on their way back."""
    last = [each for each in every if each.op == ops.Transpose((0, 2, 1, 3))][-1]
    return changed(node, ops.Transpose((0, 1, 2, 3))) if node is last else node


def unreversed(node, every):
    is_reversal = isinstance(node.op, ops.Slice) and node.op.step == -1
    return changed(node, ops.Slice(axis=node.op.axis)) if is_reversal else node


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


@pytest.mark.parametrize("fill", [-np.inf, torch.finfo(torch.float32).min, -1e8])
def test_masked_scores_may_be_an_output(fill, home, export):
    case = code(lambda m, x, y: x.masked_fill(y > 0, fill), (6,), (6,))
    model = routes.check(case, routes.traced, home, export, test_vectors=True, precision="fp16")
    assert model.manifest["validation_max_abs_error"] < 1e-6
    assert exporter.verify(model.path.with_suffix(".json"), run=True)["run_max_abs_error"] < 1e-6


def test_a_model_that_expects_positive_inputs_is_checked_on_such(home, export):
    case = code(lambda m, x: x.log() + x.sqrt(), ((12,), torch.abs))
    assert routes.check(case, routes.traced, home, export).manifest["checks"]["rows"] == 32
