"""The forms of activations and the storage of weights, against torch's answers."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from tests.support import assert_close, rows
from tests.torch_models import answer, assert_same, mlp, saved


@pytest.mark.parametrize(
    ("name", "module", "present", "absent"),
    [("gelu_tanh", lambda: nn.GELU("tanh"), "Pow", "Erf"), ("mish", nn.Mish, "Sigmoid", "Tanh")],
)
def test_activations_that_engines_fuse_wrongly(name, module, present, absent, home, export):
    network = mlp(5, 6, 3, activation=module)
    model = export(saved(network, home), activation=name)
    assert present in model.operators and absent not in model.operators
    x = np.outer([-1000, -30, 0, 30, 1000], rows(5)).astype(np.float32)
    assert_close(model(x), answer(network, x))


def test_external_data_is_aligned_and_named_by_its_content(home, export):
    module = mlp(5, 8, 8, 3)
    model = export(saved(module, home), external_data=True)
    assert_same(model, module)
    (data,) = (file for file in model.manifest["files"] if file["role"] == "data")
    assert data["name"] == f"model.{data['sha256'][:12]}.data"
    stored = onnx.load(model.path, load_external_data=False).graph.initializer
    assert [int(x.value) for tensor in stored for x in tensor.external_data if x.key == "offset"] == [
        0,
        1 << 16,
        2 << 16,
    ]


def test_one_file_past_2_gib_is_refused_before_any_read(home, refused):
    """Only torch's format can hold 3 GiB of weights in a small file."""
    wide = {f"{i}.weight": torch.zeros(1).expand(16384, 16384) for i in range(3)}
    refused(saved(wide, home), "2 GiB", external_data=False)


@pytest.mark.parametrize(("precision", "share"), [("fp16", 0.52), ("int8", 0.28)])
def test_fewer_bits_shrink_the_file_and_report_their_loss(precision, share, home, export):
    module, x = mlp(100, 200, 200, 10), rows(256, 100)
    path = saved(module, home)
    small = export(path, precision=precision)
    assert small.manifest["model_size_bytes"] < share * export(path).manifest["model_size_bytes"]
    loss = small.manifest["precision_loss"]
    assert (
        loss["max_abs_error"] / 10
        < np.abs(small(x) - answer(module, x).numpy()).max()
        < 2 * loss["max_abs_error"]
    )
    assert 0 <= loss["actions_changed"] < 0.1
    for layer in module[::2]:
        weight = layer.weight.data
        scales = weight.abs().amax(1) / 127
        decoded = torch.quantize_per_channel(
            weight, scales, torch.zeros(len(weight)).long(), 0, torch.qint8
        ).dequantize()
        layer.weight.data = weight.half().float() if precision == "fp16" else decoded
    assert_close(small(x), answer(module, x))
