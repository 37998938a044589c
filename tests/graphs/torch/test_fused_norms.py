"""A batch norm after a convolution, in the form that onnxruntime merges into that convolution."""

import onnx
import onnxruntime
import pytest
import torch
from torch import nn

import exporter
from tests.support import assert_close, rows
from tests.torch_models import lively


@pytest.mark.parametrize("affine", [True, False])
def test_onnxruntime_is_left_with_the_convolution_alone(affine, tmp_path):
    module = lively(nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3, eps=0.1, affine=affine))).eval()
    module[1].running_mean.copy_(torch.tensor([-2, 0.5, 30]))
    x = rows(5, 2, 6, 6)
    torch.export.save(torch.export.export(module, (torch.tensor(x),)), tmp_path / "model.pt2")
    exporter.export(tmp_path / "model.pt2", tmp_path / "model.onnx")
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    settings.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", settings)
    assert [node.op_type for node in onnx.load(tmp_path / "optimised.onnx").graph.node] == ["Conv"]
    assert_close(session.run(None, {"obs": x})[0], module(torch.tensor(x)).detach())
