"""A MaxPool pads for itself only where onnx's own evaluator gets that right."""

import itertools

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from exporter.adapters import ir
from exporter.adapters.ir import ops
from tests.ir.support import built, forward, graph_of, operators
from tests.support import rows

PADDINGS = [1, 2, "same"]


def pooled(image, **settings):
    x = ir.apply(ops.Input((ir.BATCH, 2, *image), "float32"))
    return graph_of([x], ir.apply(ops.Pool("max", channels="first", **settings), x))


@pytest.mark.parametrize(("rank", "stride", "padding"), itertools.product((1, 2, 3), (1, 2), PADDINGS))
def test_a_padded_max_pool_in_the_plain_evaluator(rank, stride, padding):
    image = (6, 5, 4)[:rank]
    graph, x = pooled(image, size=3, stride=stride, padding=padding), rows(2, 2, *image) - 9
    got = ReferenceEvaluator(built(graph)).run(None, {"x0": x})
    np.testing.assert_array_equal(got, forward(graph, x))


def test_resnets_pool_is_one_node():
    assert operators(pooled((8, 8), size=3, stride=2, padding=1)) == ["MaxPool"]
