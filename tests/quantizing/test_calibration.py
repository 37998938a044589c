import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

import exporter
from tests.support import case, rows


def program(module, home, *row):
    dynamic = [{0: torch.export.Dim.DYNAMIC}]
    torch.export.save(
        torch.export.export(module.eval(), (torch.zeros(2, *row),), dynamic_shapes=dynamic), home / "m.pt2"
    )
    return home / "m.pt2"


def calibrated(export, source, home, x, **options):
    np.savez(home / "x.npz", **(x if isinstance(x, dict) else {"obs": x}))
    return export(source, precision="int8", calibrate=home / "x.npz", **options)


def kernels(model, folder):
    """What a plain session runs."""
    settings = onnxruntime.SessionOptions()
    settings.optimized_model_filepath, settings.log_severity_level = str(folder / "fused.onnx"), 3
    onnxruntime.InferenceSession(model.path, settings)
    return [node.op_type for node in onnx.load(folder / "fused.onnx", load_external_data=False).graph.node]


def share_of_range(model, module, x):
    wanted = module(torch.as_tensor(x)).detach().numpy()
    return np.abs(model(x) - wanted).max() / np.ptp(wanted)


@pytest.fixture
def mlp():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(16, 64), nn.ELU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 4))


def test_layers_run_as_integer_kernels_and_the_export_verifies(export, home):
    torch.manual_seed(0)
    module = nn.Sequential(
        *(
            nn.Conv2d(3, 16, 3),
            nn.BatchNorm2d(16),
            nn.ReLU(),
            nn.MaxPool2d(3, 2, 1),
            nn.Conv2d(16, 16, 3),
            nn.ReLU(),
        ),
        *(nn.Flatten(2), nn.Linear(9, 32), nn.GELU(), nn.Flatten(), nn.Linear(512, 5)),
    )
    source, x = program(module, home, 3, 12, 12), rows(200, 3, 12, 12)
    options = {"test_vectors": True, "metadata": {"a": "b"}, "max_loss": 10}
    model = calibrated(export, source, home, x, **options)
    run = kernels(model, home)
    assert run.count("QLinearConv") == 2
    assert not {"Conv", "Gemm", "MatMul", "FusedConv", "FusedGemm"} & set(run)
    assert {node.domain for node in onnx.load(model.path).graph.node} == {""}
    assert 0 < share_of_range(model, module, rows(50, 3, 12, 12, seed=1)) < 0.05
    loss = model.manifest["precision_loss"]
    assert (loss["rows"], loss["calibration"]) == (
        50,
        {"layers": 4, "left_in_float": [], "is_held_out": True},
    )
    assert exporter.verify(model.path.with_suffix(".json"), checkpoint=source, run=True)["run_note"] is None
    assert calibrated(export, source, home, x, **options).sha256 == model.sha256


def test_a_layer_that_it_would_harm_stays_in_float(export, home):
    """One channel is in other units, so eight bits leave nothing of the rest."""
    torch.manual_seed(0)
    conv = torch.nn.Conv1d
    module = torch.nn.Sequential(conv(4, 16, 1), torch.nn.ReLU(), conv(16, 4, 1), torch.nn.Flatten())
    units = np.array([[1000], [1], [1], [1]], np.float32)
    module[0].weight.data /= torch.tensor(units)
    model = calibrated(export, program(module, home, 4, 2), home, rows(400, 4, 2) * units)
    assert model.manifest["precision_loss"]["calibration"]["left_in_float"] == ["0/conv"]
    assert share_of_range(model, module, rows(100, 4, 2, seed=1) * units) < 0.05


def test_a_dense_layers_columns_in_other_units_are_balanced(export, home, mlp):
    units = np.array([30] + [1] * 15, np.float32)
    mlp[0].weight.data /= torch.tensor(units)
    model = calibrated(export, program(mlp, home, 16), home, rows(400, 16) * units, max_loss="50%")
    assert model.manifest["precision_loss"]["calibration"]["left_in_float"] == []
    assert share_of_range(model, mlp, rows(100, 16, seed=1) * units) < 0.05


class Residual(torch.nn.Module):
    """One inner channel is in other units, and goes through a pool, a sum and a grouped convolution."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.inner, self.last = (torch.nn.Conv2d(n, 8, 3, padding=1) for n in (3, 8, 8))
        self.grouped = torch.nn.Conv2d(8, 4, 1, groups=2)
        for layer in (self.first, self.inner):
            layer.weight.data[0] *= 50
        for layer in (self.inner, self.last):
            layer.weight.data[:, 0] /= 50

    def forward(self, x):
        x = torch.nn.functional.max_pool2d(self.first(x).relu(), 3, 2, 1)
        return self.grouped(self.last((x + self.inner(x)).relu()).relu()).flatten(1)


def test_channels_between_convolutions_are_balanced(export, home):
    module = Residual()
    model = calibrated(export, program(module, home, 3, 6, 6), home, rows(200, 3, 6, 6), max_loss="90%")
    assert model.manifest["precision_loss"]["calibration"]["left_in_float"] == []
    assert share_of_range(model, module, rows(50, 3, 6, 6, seed=1)) < 0.04


@pytest.mark.parametrize("groups", [1, 2])
def test_rounded_weights_do_not_shift_a_convolutions_results(groups, export, home):
    """All weights but the largest round down, by nearly half a step."""
    layer = torch.nn.Conv1d(128, 2, 1, groups=groups)
    layer.weight.data.fill_(0.45 / 64)[:, 0] = 1
    module = torch.nn.Sequential(layer, torch.nn.Flatten())
    x = rows(200, 128, 2) + np.repeat([[1], [3]], 64, 0).astype(np.float32)
    model = calibrated(export, program(module, home, 128, 2), home, x, max_loss="90%")
    shifts = (model(x) - module(torch.tensor(x)).detach().numpy()).mean(0)
    assert np.abs(shifts).max() < 0.04  # it would be 0.4 or more


def test_the_loss_is_that_of_rows_which_calibration_did_not_see(export, refused, home, mlp):
    x = rows(64, 16)
    x[np.random.RandomState(0).permutation(64)[0]] *= 30
    np.savez(home / "far.npz", obs=x)
    options = {"precision": "int8", "calibrate": home / "far.npz"}
    error = refused(program(mlp, home, 16), "the limit is 5%", "--max-loss", **options)
    assert export(home / "m.pt2", max_loss=str(error).split()[-1].rstrip("."), **options)


def test_few_rows_are_said_to_be_the_same(export, home, mlp):
    loss = calibrated(export, program(mlp, home, 16), home, rows(8, 16)).manifest["precision_loss"]
    assert (loss["rows"], loss["calibration"]["is_held_out"]) == (8, False)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("rslrl-v3-lstm", {"target": "isaac"}),
        ("rlgames-discrete", {"external_data": True, "keep_names": False}),
    ],
)
def test_policies_with_state_a_fixed_batch_or_discrete_actions(export, home, name, options):
    source, _, answers = case(name)
    shape = answers["obs"].shape
    x = rows(*shape[:-2], 64, shape[-1], scale=answers["obs"].std()) + answers["obs"].mean()
    model, plain = (
        calibrated(export, source, home, x, test_vectors=True, **options),
        export(source, **options),
    )
    assert (model.inputs, model.outputs) == (plain.inputs, plain.outputs)
    assert "QGemm" in kernels(model, home)
    exporter.verify(model.path.with_suffix(".json"), run=True)
    assert exporter.compare(plain.path, model.path, samples=home / "x.npz", max_changed=10)["passed"]


@pytest.mark.parametrize(
    ("arrays", "options", "words"),
    [
        ({"obs": rows(9, 16)}, {"precision": "fp16"}, "Add --precision int8"),
        ({"obs": rows(9, 16)}, {"opset": 11}, "--opset 13"),
        ({"obs": rows(9, 16)}, {"max_loss": "much"}, "Give a percentage"),
        ({"obs": rows(9, 16)}, {"target": "unity", "actions": "continuous"}, "obs_0"),
        ({"obs_0": rows(9, 16)}, {"target": "unity", "actions": "continuous"}, "QuantizeLinear"),
        ({"obs": rows(9, 15)}, {}, "[9, 15]"),
        ({"obs": rows(9, 16) * np.nan}, {}, "NaN"),
    ],
)
def test_what_cannot_be_calibrated_is_refused(refused, home, mlp, arrays, options, words):
    np.savez(home / "x.npz", **arrays)
    refused(program(mlp, home, 16), words, **{"precision": "int8", "calibrate": home / "x.npz", **options})


def test_rounded_weights_that_lose_too_much_are_refused(export, refused, home, mlp):
    """A huge weight on a unit that is never active takes all the steps of its row."""
    mlp[2].bias.data[0], mlp[4].weight.data[:, 0] = -100, 50
    source = program(mlp, home, 16)
    refused(
        source, "--precision int8 changes 'logits'", "Use --precision fp16", "--max-loss", precision="int8"
    )
    assert export(source, precision="int8", max_loss=1000).manifest["precision_loss"]["percent"] > 5
    assert export(source, precision="fp16").manifest["precision_loss"]["percent"] < 0.1
