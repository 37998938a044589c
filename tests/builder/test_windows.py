"""Pools and convolutions give the same in the forward and in the engines."""

import itertools

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from exporter.adapters import ir
from exporter.adapters.ir import ops, tensor
from tests.ir.support import built, forward, graph_of, operators, runners
from tests.support import rows

PADDINGS = [1, 2, "same"]


def pooled(image, **settings):
    x = ir.apply(ops.Input((ir.BATCH, 2, *image), "float32"))
    return graph_of([x], ir.apply(ops.Pool("max", channels="first", **settings), x))


@pytest.mark.parametrize(("rank", "stride", "padding"), itertools.product((1, 2, 3), (1, 2), PADDINGS))
def test_a_padded_max_pool_in_the_plain_evaluator(rank, stride, padding):
    """A MaxPool pads for itself only where onnx's own evaluator gets that right."""
    image = (6, 5, 4)[:rank]
    graph, x = pooled(image, size=3, stride=stride, padding=padding), rows(2, 2, *image) - 9
    got = ReferenceEvaluator(built(graph)).run(None, {"x0": x})
    np.testing.assert_array_equal(got, forward(graph, x))


def test_resnets_pool_is_one_node():
    assert operators(pooled((8, 8), size=3, stride=2, padding=1)) == ["MaxPool"]


@pytest.mark.parametrize(("samples", "side", "groups"), [(3, 40, 1), (1, 200, 1), (2, 130, 4)])
def test_a_convolution_that_is_computed_in_blocks(samples, side, groups):
    x = ir.apply(ops.Input((ir.BATCH, 32, side, side + 1), "float32"))
    weight, bias = (ir.constant(tensor.Tensor.of(rows(*n) / 16)) for n in ((64, 32 // groups, 3, 3), (64,)))
    y = ir.apply(ops.Conv(channels="first", padding=1, groups=groups), x, weight, bias)
    run, given = runners(graph_of([x], y)), rows(samples, 32, side, side + 1)
    for engine in ("onnxruntime", "reference"):
        np.testing.assert_allclose(run[engine](given), run["forward"](given), atol=2e-5)
