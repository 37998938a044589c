"""`compare`, against torch's answers and on a file of torch's own exporter."""

import numpy as np
import pytest
import torch

import exporter
from exporter.cli.main import main
from tests.support import rows
from tests.torch_models import answer, mlp, saved


def test_compare_measures_differences_and_changed_actions(home, export):
    modules, x = [mlp(5, 8, 3, seed=seed) for seed in (1, 2)], rows(50, 5)
    old, new = (export(saved(module, home)).path for module in modules)
    np.savez(home / "x.npz", obs=x)
    before, after = (answer(module, x).numpy() for module in modules)
    found = exporter.compare(old, new, samples=home / "x.npz")["outputs"]["logits"]
    assert found["max_abs_difference"] == pytest.approx(np.abs(before - after).max(), rel=1e-5)
    assert found["actions_changed"] == (before.argmax(1) != after.argmax(1)).mean()
    statuses = [
        main(["compare", str(old), str(other), *flags])
        for other in (old, new)
        for flags in ([], ["--tolerance", "0"])
    ]
    assert statuses == [0, 0, 0, 1]


def test_compare_takes_files_of_other_exporters(home, export):
    module = mlp(5, 8, 3)
    torch.onnx.export(
        module,
        (torch.zeros(1, 5),),
        home / "theirs.onnx",
        input_names=["obs"],
        output_names=["logits"],
        dynamo=False,
    )
    assert exporter.compare(home / "theirs.onnx", export(module, batch_size=1).path, tolerance=1e-5)["passed"]
