"""Our fast kernels for onnx's evaluator give what its own slow ones do."""

import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

from exporter.checks import kernels
from exporter.checks.kernels import KERNELS
from tests.support import rows

WINDOW = {"kernel_shape": [3, 2], "strides": [2, 3], "dilations": [1, 2]}
PLACES = np.array([[0, -1], [2, 2]])
STEPS = np.int8([[-128, 5, 127], [3, 0, -7]])
CASES = [
    ("MaxPool", {"x": rows(2, 3, 7, 9)}, {**WINDOW, "pads": [0] * 4}),
    ("MaxPool", {"x": rows(2, 3, 7, 9) - 5}, {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}),
    (
        "Conv",
        {"x": rows(2, 4, 23, 9), "w": rows(6, 2, 3, 2), "b": rows(6)},
        {**WINDOW, "pads": [2, 0, 1, 1], "group": 2},
    ),
    ("Conv", {"x": rows(1, 2, 300), "w": rows(3, 2, 4)}, {"strides": [3], "dilations": [2], "pads": [0, 5]}),
    ("Conv", {"x": rows(1, 1, 9, 4, 4), "w": rows(2, 1, 3, 3, 3)}, {}),
    (
        "ConvTranspose",
        {"x": rows(2, 3, 4, 5), "w": rows(3, 2, 3, 2), "b": rows(2)},
        {**WINDOW, "pads": [1, 0, 0, 2], "output_padding": [1, 2], "group": 1},
    ),
    *(
        (
            "GridSample",
            {"x": rows(2, 2, 4, 5), "grid": rows(2, 3, 3, 2)},
            {"mode": "linear", "padding_mode": padding, "align_corners": corners},
        )
        for padding in ("zeros", "border", "reflection")
        for corners in (0, 1)
    ),
    *(
        ("ScatterElements", {"x": rows(2, 4), "at": PLACES, "new": rows(2, 2)}, {"axis": 1, "reduction": how})
        for how in ("none", "add", "max", "min")
    ),
    ("DequantizeLinear", {"x": STEPS, "scale": rows(3), "zero": np.int8([1, 0, -4])}, {"axis": 1}),
]


@pytest.mark.parametrize(("operator", "feeds", "settings"), CASES)
def test_a_kernel_agrees_with_the_evaluators_own(operator, feeds, settings, monkeypatch):
    monkeypatch.setattr(kernels, "_FEW_COLUMNS", 0)  # so that these images count as large
    graph = helper.make_graph(
        [helper.make_node(operator, list(feeds), ["y"], **settings)],
        "test",
        [helper.make_tensor_value_info(name, 1, None) for name in feeds],
        [helper.make_tensor_value_info("y", 1, None)],
    )
    ours, theirs = (
        ReferenceEvaluator(helper.make_model(graph), new_ops=x).run(None, feeds)[0] for x in (KERNELS, None)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_every_kernel_has_a_case():
    assert {operator for operator, _, _ in CASES} == {kernel.__name__ for kernel in KERNELS}
