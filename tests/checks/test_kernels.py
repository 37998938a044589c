"""Our fast kernels for onnx's evaluator give what its own slow ones do."""

import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

from exporter.checks.kernels import KERNELS
from tests.support import rows

WINDOW = {"kernel_shape": [3, 2], "strides": [2, 3], "dilations": [1, 2]}


@pytest.mark.parametrize(
    ("operator", "feeds", "settings"),
    [
        ("MaxPool", {"x": rows(2, 3, 7, 9)}, {"pads": [0] * 4}),
        (
            "ConvTranspose",
            {"x": rows(2, 3, 4, 5), "w": rows(3, 2, 3, 2), "b": rows(2)},
            {"pads": [1, 0, 0, 2], "output_padding": [1, 2], "group": 1},
        ),
    ],
)
def test_a_kernel_agrees_with_the_evaluators_own(operator, feeds, settings):
    graph = helper.make_graph(
        [helper.make_node(operator, list(feeds), ["y"], **WINDOW, **settings)],
        "test",
        [helper.make_tensor_value_info(name, 1, None) for name in feeds],
        [helper.make_tensor_value_info("y", 1, None)],
    )
    ours, theirs = (
        ReferenceEvaluator(helper.make_model(graph), new_ops=x).run(None, feeds)[0] for x in (KERNELS, None)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-5)
