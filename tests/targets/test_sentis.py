"""What Unity lacks or computes in another way is rewritten, and still gives the model's answers."""

import json

import pytest
import torch
from torch import nn
from torch.nn import functional

from tests.support import assert_close, rows
from tests.targets.sentis import assert_imports


class Policy(nn.Module):
    """Gives a flat observation a shape, and applies a layer to that."""

    def __init__(self, shape, layer):
        super().__init__()
        self.shape, self.layer = shape, layer
        self.first = nn.Linear(6, torch.Size(shape).numel())

    def forward(self, obs):
        return self.layer(self.first(obs).reshape(-1, *self.shape)).flatten(1).float()


def scatter(reduce):
    def layer(x):
        indices = torch.tensor([[0, 2, 2, 0], [3, 3, 1, 3], [1, 0, 2, 3]]).expand(x.shape[0], -1, -1)
        return x.scatter_reduce(2, indices, x.flip(1) * 2, reduce)

    return layer


def cubic(**settings):
    return lambda x: functional.interpolate(x, mode="bicubic", **settings)


IMAGE, VOLUME = (4, 5, 6), (2, 4, 5, 3)
LAYERS = {
    "transposed": (IMAGE, lambda: nn.ConvTranspose2d(4, 2, 3, 2, 1, 1)),
    "grouped": (IMAGE, lambda: nn.ConvTranspose2d(4, 6, (3, 2), (2, 3), (1, 0), (1, 2), groups=2)),
    "dilated": (IMAGE, lambda: nn.ConvTranspose2d(4, 3, 2, 1, (3, 0), 1, dilation=(2, 3), bias=False)),
    "depthwise_1d": ((4, 5), lambda: nn.ConvTranspose1d(4, 4, 3, 2, 2, groups=4, dilation=2)),
    "grouped_3d": (VOLUME, lambda: nn.ConvTranspose3d(2, 4, 2, (1, 2, 3), groups=2)),
    "dilated_pool": (IMAGE, lambda: nn.MaxPool2d((2, 3), (1, 2), 1, (3, 2), ceil_mode=True)),
    "dilated_pool_3d": (VOLUME, lambda: nn.MaxPool3d(2, 1, dilation=2)),
    "max_pool_3d": (VOLUME, lambda: nn.MaxPool3d((2, 3, 2), 2, 1, ceil_mode=True)),
    "average_3d": (VOLUME, lambda: nn.AvgPool3d(3, 2, 1, ceil_mode=True, count_include_pad=False)),
    "counted_padding": (IMAGE, lambda: nn.AvgPool2d(3, 2, 1, ceil_mode=True)),
    "cubic_size": (IMAGE, lambda: cubic(size=(8, 4), align_corners=True)),
    "cubic_factor": (IMAGE, lambda: cubic(scale_factor=(1.7, 1.1))),
    "grid": (IMAGE, lambda: lambda x: functional.grid_sample(x, x[..., :2], align_corners=False)),
    "truth": (IMAGE, lambda: lambda x: x.relu().bool()),
    "integer_relu": (IMAGE, lambda: lambda x: torch.relu((x > 0).long() - (x > 1).long() * 2)),
    "quantised": (IMAGE, lambda: lambda x: torch.fake_quantize_per_tensor_affine(x, 2**-7, 3, -128, 127)),
    **{name: ((3, 4), lambda name=name: scatter(name)) for name in ("sum", "prod", "amax", "amin")},
}


def policy(shape, make):
    torch.manual_seed(0)
    return Policy(shape, make()).eval()


def for_unity(export, model, **options):
    return export(model, input="obs=6", target="unity", actions="continuous", **options)


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_has_a_form_that_unity_computes(name, export):
    model, obs = policy(*LAYERS[name]), rows(5, 6)
    exported = for_unity(export, model)
    assert_imports(exported)
    assert_close(exported.run({"obs_0": obs})["continuous_actions"], model(torch.tensor(obs)))


def test_a_rewritten_kernel_can_be_stored_in_int8(export):
    exported = for_unity(export, policy(*LAYERS["grouped"]), precision="int8")
    assert_imports(exported)
    assert 0 < exported.manifest["precision_loss"]["max_abs_error"] < 0.05


@pytest.mark.parametrize(
    ("layer", "named"),
    [
        (lambda x: (x > 0).long() & (x * 4).long(), "`bitwise_and` of integers"),
        (lambda x: (x > 0).long() @ (x > 1).long().mT, "`matmul` of integers"),
        (lambda x: (x * 4).long().topk(2).values, "`top_k` of integers"),
        (lambda x: x.reshape(-1, 2, 2, 5, 2, 3, 1, 1, 1).tanh().flip(1), "9 axes"),
    ],
)
def test_what_has_no_such_form_is_refused_by_name(layer, named, refused):
    for_unity(lambda model, **options: refused(model, named, **options), policy(IMAGE, lambda: layer))


def test_a_short_scan_is_unrolled_and_a_long_one_refused(home, export, refused):
    torch.save({"fc.weight": torch.eye(2), "fc.bias": torch.ones(2)}, home / "sums.pt")
    layers = [
        {"op": "transpose", "axes": [1, 0, 2], "name": "x"},
        {"op": "sum", "axes": [0]},
        {"op": "dense", "weights": "fc", "name": "first"},
        {"op": "scan", "from": ["first", "x"], "carried": 1, "scanned": 1, "results": [2, 2]},
        {"op": "result", "index": 1},
        {"op": "mean", "axes": [0]},
    ]
    layers[3]["steps"] = [{"op": "add", "from": [0, 1]}]
    spec = {"version": 3, "inputs": {"obs": ["batch", "time", 2]}, "layers": layers}
    (home / "sums.json").write_text(json.dumps(spec))
    options = {"spec": home / "sums.json", "target": "unity", "actions": "continuous"}
    exported, obs = export(home / "sums.pt", input="obs=4,2", **options), rows(5, 4, 2)
    assert_imports(exported)
    assert_close(exported.run({"obs_0": obs})["continuous_actions"], 1 + obs.sum(1) + obs.cumsum(1).mean(1))
    refused(home / "sums.pt", "Scan", input="obs=200,2", **options)
