"""Long sums stay accurate in float32, whatever sizes the model was checked at."""

import numpy as np
import pytest

from exporter.adapters import ir
from exporter.adapters.ir import ops, sizes
from exporter.adapters.ir.formulas import reductions, views
from tests.ir.support import graph_of, operators, runners

HEIGHT, WIDTH = sizes.named("height"), sizes.named("width")
SUMS = {
    "of both axes": lambda kind, x: reductions.reduce(kind, x, [2, 3]),
    "kept, with the channels": lambda kind, x: reductions.reduce(kind, x, [1, 2, 3], keep=True),
    "flattened": lambda kind, x: reductions.reduce(kind, views.regroup(x, 2, 4, [-1]), [2]),
    "channels last": lambda kind, x: reductions.reduce(
        kind, views.reshape(x, [ir.BATCH, -1, 2]), [1], keep=True
    ),
}


def image(*shape):
    return ir.apply(ops.Input((ir.BATCH, 2, *shape), "float32"))


@pytest.mark.parametrize("shape", [(900, 701), (HEIGHT, WIDTH)], ids=str)
@pytest.mark.parametrize("kind", ["mean", "sum"])
@pytest.mark.parametrize("case", SUMS)
def test_an_image_of_one_colour(case, kind, shape):
    x = image(*shape)
    given = np.full((2, 2, 900, 701), 0.1, np.float32) * np.float32([1, 3]).reshape(2, 1, 1, 1)
    run = runners(graph_of([x], SUMS[case](kind, x)))
    for engine in ("onnxruntime", "reference"):
        np.testing.assert_allclose(run[engine](given), run["forward"](given), rtol=2e-5)


@pytest.mark.parametrize("length", [1, 7, 1024, 1025, 480_000])
@pytest.mark.parametrize("kind", ["mean", "sum"])
@pytest.mark.parametrize("axis", [1, 2])
def test_a_constant_signal_of_any_length(axis, kind, length):
    x = ir.apply(ops.Input((ir.BATCH, WIDTH, 3) if axis == 1 else (ir.BATCH, 3, WIDTH), "float32"))
    given = np.full([2, length, 3] if axis == 1 else [2, 3, length], 0.7, np.float32)
    run = runners(graph_of([x], reductions.reduce(kind, x, [axis])))
    for engine in ("onnxruntime", "reference"):
        np.testing.assert_allclose(run[engine](given), run["forward"](given), rtol=2e-5)


@pytest.mark.parametrize("axes", [[0, 1, 2, 3], [2, 3]], ids=str)
def test_one_of_several_open_axes_may_be_the_long_one(axes):
    x = image(HEIGHT, WIDTH)
    run = runners(graph_of([x], reductions.reduce("mean", x, axes, keep=True)))
    for shape in [(1, 2, 1, 480_000), (1, 2, 480_000, 2)]:
        np.testing.assert_allclose(run["onnxruntime"](np.full(shape, 0.7, np.float32)), 0.7, rtol=2e-5)


@pytest.mark.parametrize(
    ("size", "length"),
    [(WIDTH, 1), (WIDTH, 1025), (WIDTH, 480_000), (102_400, 102_400), (9000, 9000)],
    ids=str,
)
@pytest.mark.parametrize("axis", [1, 2])
def test_a_cumulative_sum_of_a_nearly_constant_signal(axis, size, length):
    x = ir.apply(ops.Input((ir.BATCH, size, 3) if axis == 1 else (ir.BATCH, 3, size), "float32"))
    given = np.full([2, length, 3] if axis == 1 else [2, 3, length], 0.7, np.float32)
    given.reshape(-1)[::701] = 2
    run = runners(graph_of([x], ir.apply(ops.RunningSum(axis=axis), x)))
    for engine in ("onnxruntime", "reference"):
        np.testing.assert_allclose(run[engine](given), run["forward"](given), rtol=2e-5)


def test_an_open_axis_that_is_empty_sums_to_zero():
    x = ir.apply(ops.Input((ir.BATCH, sizes.named("count", low=0), 3), "float32"))
    run = runners(graph_of([x], reductions.reduce("sum", x, [1])))
    np.testing.assert_array_equal(run["onnxruntime"](np.ones((2, 0, 3), np.float32)), np.zeros((1, 2, 3)))


@pytest.mark.parametrize("shape", [(7, 7), (3, sizes.named("tokens", high=512))], ids=str)
def test_a_short_sum_is_one_node(shape):
    x = image(*shape)
    assert operators(graph_of([x], reductions.reduce("mean", x, [2, 3]))) == ["ReduceMean"]
