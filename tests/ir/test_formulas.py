"""The shared formulas against NumPy, with open sizes, in the forward and in both engines."""

from functools import partial

import numpy as np
import pytest

from exporter.adapters import ir
from exporter.adapters.ir import BATCH, ops
from exporter.adapters.ir.formulas import arithmetic, indexing, layers, products, reductions, views
from exporter.adapters.ir.formulas.arithmetic import cast
from exporter.adapters.ir.passes import rows, sizing
from tests.ir.support import (
    HEIGHT,
    TIME,
    WIDTH,
    assert_gives,
    built,
    forward,
    given,
    graph_of,
    operators,
    runners,
)

RANDOM = np.random.RandomState(0)
SEQUENCES = [(RANDOM.randn(*shape, 6).astype("float32"),) for shape in ((2, 5), (3, 8), (1, 4))]
W, TABLE = RANDOM.randn(6, 4).astype("float32"), RANDOM.randn(16, 6).astype("float32")


@pytest.fixture(autouse=True)
def same_numbers_in_any_order():
    RANDOM.seed(1)


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def causal(x):
    scores = x @ x.swapaxes(1, 2) / np.sqrt(6) + np.triu(np.full((x.shape[1],) * 2, -np.inf), 1)
    return softmax(scores, -1) @ x


def assigned(key, value):
    def oracle(x):
        y = x.copy()
        y[key(x) if callable(key) else key] = value
        return y

    return oracle


def best(x):
    return reductions.arg_extreme("max", views.select(x, 2, 0), 1)


def heads(x):
    return views.regroup(views.swap_axes(views.regroup(x, 2, 3, [2, -1]), 1, 2), 0, 2, [-1])


# Each with its oracle, and whether it answers each row by itself.
OF_A_SEQUENCE = {
    "last": (lambda x: views.select(x, 1, -1), lambda x: x[:, -1], True),
    "tail": (lambda x: views.cut(x, 1, -3), lambda x: x[:, -3:], True),
    "half": (lambda x: views.cut(x, 1, TIME // 2), lambda x: x[:, x.shape[1] // 2 :], True),
    "strided": (lambda x: views.cut(x, 1, -2, 0, -2), lambda x: x[:, -2:0:-2], True),
    "roll": (lambda x: views.roll(x, 1, 2), lambda x: np.roll(x, 2, 1), True),
    "repeat": (lambda x: views.repeat(x, 1, 2, True), lambda x: x.repeat(2, 1), True),
    "flat": (views.flatten, lambda x: x.reshape(len(x), -1), True),
    "heads": (
        lambda x: views.reshape(reductions.softmax(heads(x), 1), [BATCH, 2, TIME, 3]),
        lambda x: softmax(x.reshape(*x.shape[:2], 2, 3).swapaxes(1, 2), 2),
        True,
    ),
    "positions": (
        lambda x: x + views.cut(ir.literal(TABLE), 0, 0, TIME),
        lambda x: x + TABLE[: x.shape[1]],
        True,
    ),
    "by length": (lambda x: x / arithmetic.sqrt(TIME), lambda x: x / np.sqrt(x.shape[1]), True),
    "variance": (lambda x: reductions.variance(x, [1], correction=1), lambda x: x.var(1, ddof=1), True),
    "logsumexp": (lambda x: reductions.logsumexp(x, [1, 2]), lambda x: np.log(np.exp(x).sum((1, 2))), True),
    "norm": (lambda x: reductions.norm(x, 3, [1]), lambda x: np.linalg.norm(x, 3, 1), True),
    "sort": (lambda x: reductions.top_k(x, TIME, 1, largest=False)[0], lambda x: np.sort(x, 1), True),
    "top": (lambda x: reductions.top_k(x, 2, -1)[1], lambda x: np.argsort(-x, -1)[..., :2], True),
    "causal": (lambda x: products.attention(x, x, x, causal=True), causal, True),
    "dense": (lambda x: products.matmul(x, ir.literal(W)), lambda x: x @ W, True),
    "einsum": (
        lambda x: products.einsum("btn,bsn->bst", [x, x]),
        lambda x: np.einsum("btn,bsn->bst", x, x),
        True,
    ),
    "diagonal": (lambda x: products.diagonal(x, 1, 1, 2), lambda x: np.diagonal(x, 1, 1, 2), True),
    "windows": (
        lambda x: indexing.windows(x, 1, 2, 2),
        lambda x: np.lib.stride_tricks.sliding_window_view(x, 2, 1)[:, ::2].swapaxes(2, 3),
        True,
    ),
    **{
        mode: (
            lambda x, mode=mode: views.pad(x, {1: (2, 1)}, mode),
            lambda x, mode=mode: np.pad(x, [(0, 0), (2, 1), (0, 0)], mode),
            True,
        )
        for mode in ("constant", "reflect", "edge", "wrap", "symmetric")
    },
    "pad to 4": (
        lambda x: views.pad(x, {1: (0, -TIME % 4)}),
        lambda x: np.pad(x, [(0, 0), (0, -x.shape[1] % 4), (0, 0)]),
        True,
    ),
    "own rows": (
        lambda x: indexing.index(x, [views.arange(BATCH), best(x)]),
        lambda x: x[np.arange(len(x)), x[..., 0].argmax(1)],
        True,
    ),
    "put own rows": (
        lambda x: indexing.put(x, [views.arange(BATCH), best(x)], ir.literal(9.0)),
        assigned(lambda x: (np.arange(len(x)), x[..., 0].argmax(1)), 9),
        True,
    ),
    "put strided": (
        lambda x: indexing.put_slice(x, ir.literal(9.0), 1, 1, None, 2),
        assigned(np.s_[:, 1::2], 9),
        True,
    ),
    "put apart": (
        lambda x: indexing.put(x, [ir.literal([0, -1]), None, ir.literal([1, -2])], ir.literal(9.0)),
        assigned(np.s_[[0, -1], :, [1, -2]], 9),
        False,
    ),
    "empty": (
        lambda x: reductions.reduce("sum", views.cut(x, 2, 3, 3), [2]),
        lambda x: x[..., 3:3].sum(2),
        True,
    ),
    "centred": (lambda x: x - reductions.reduce("mean", x, [0]), lambda x: x - x.mean(0), False),
    "by batch": (lambda x: x / BATCH, lambda x: x / len(x), False),
    "reversed rows": (lambda x: views.reverse(x, 0), lambda x: x[::-1], False),
    "pairs": (
        lambda x: products.einsum("atn,btn->ab", [x, x]),
        lambda x: np.einsum("atn,btn->ab", x, x),
        False,
    ),
    "scrambled": (
        lambda x: views.swap_axes(views.reshape(x, [TIME, BATCH, 6]), 0, 1),
        lambda x: x.reshape(x.shape[1], -1, 6).swapaxes(0, 1),
        False,
    ),
}


@pytest.mark.parametrize("name", OF_A_SEQUENCE)
def test_a_formula_holds_at_every_size(name):
    formula, oracle, is_rowwise = OF_A_SEQUENCE[name]
    x = given(BATCH, TIME, 6)
    graph = graph_of([x], formula(x))
    for opset in (11, 18):
        assert_gives(graph, oracle, *SEQUENCES, opset=opset)
    assert_gives(sizing.specialise(graph, {"time": 5}), oracle, SEQUENCES[0], batch_size=2)
    assert rows.is_rowwise(graph) == is_rowwise


def kernel(*shape):
    return ir.literal(RANDOM.randn(*shape) / 3)


OF_AN_IMAGE = {
    "same": lambda x: ir.apply(ops.Conv(stride=2, padding="same"), x, kernel(2, 4, 3, 4)),
    "short same": lambda x: ir.apply(ops.Conv(stride=3, padding="same"), x, kernel(2, 4, 2, 1)),
    "transposed": lambda x: ir.apply(ops.ConvTranspose(stride=2, padding="same"), x, kernel(4, 2, 3, 3)),
    "max": lambda x: ir.apply(ops.Pool("max", 3, 2, 1, ceil=True), x),
    "average": lambda x: ir.apply(ops.Pool("average", 3, 2, "same"), x),
    "counted": lambda x: ir.apply(ops.Pool("average", 3, 2, 1, ceil=True, count_padding=True), x),
    "divisor": lambda x: ir.apply(ops.Pool("average", 2, ceil=True, divisor=3), x),
    "adaptive": lambda x: ir.apply(ops.AdaptivePool("average", (3, 2)), x),
    "adaptive max": lambda x: ir.apply(ops.AdaptivePool("max", (3, 5)), x),
    "group norm": lambda x: layers.group_norm(x, 2, kernel(4), kernel(4), 1e-3, "first"),
    **{
        f"{mode} {index}": partial(ir.apply, ops.Resize(mode=mode, **settings))
        for mode in ("nearest", "nearest_exact", "linear", "cubic")
        for index, settings in enumerate(
            [
                {"factor": 2.0},
                {"factor": (1.5, 0.7)},
                {"size": (7, WIDTH + 3)},
                {"size": 5, "align_corners": True},
            ]
        )
    },
}


@pytest.mark.parametrize("name", OF_AN_IMAGE)
def test_an_open_image_gives_what_each_fixed_one_gives(name):
    """The readers' tests hold the fixed ones against the frameworks."""
    x = given(BATCH, 4, HEIGHT, WIDTH)
    graph = graph_of([x], OF_AN_IMAGE[name](x))

    def fixed(image):
        return sizing.specialise(graph, {"height": image.shape[2], "width": image.shape[3]})

    images = [(RANDOM.randn(2, 4, *size).astype("float32"),) for size in ((6, 9), (7, 10), (11, 8))]
    assert_gives(graph, lambda image: forward(fixed(image), image)[0], *images)
    assert_gives(fixed(*images[1]), lambda image: forward(graph, image)[0], images[1], opset=11)


EDGES = np.array([0.0, -0.0, 1e-20, -1e-9, 3e-5, 0.4, -0.5, 1.5, 2.5, -1, 30, np.inf], "float32")


@pytest.mark.parametrize("name", ["expm1", "log1p", "trunc"])
def test_small_numbers_keep_their_digits(name):
    x = given(BATCH)
    for who, run in runners(graph_of([x], getattr(arithmetic, name)(x))).items():
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(run(EDGES)[0], getattr(np, name)(EDGES), rtol=1e-5, err_msg=who)


def test_atan2_is_right_on_the_axes():
    y, x = given(BATCH), given(BATCH)
    pairs = tuple(each.ravel() for each in np.meshgrid(EDGES[:-1], EDGES[:-1]))
    assert_gives(graph_of([y, x], arithmetic.atan2(y, x)), np.arctan2, pairs)


def test_comparisons_of_nan_are_false():
    x = given(BATCH)
    numbers = np.array([np.nan, 4, 5, 6], "float32")
    for relation in ("less_equal", "greater_equal"):
        graph = graph_of([x], arithmetic.compare(relation, x, 5))
        assert_gives(graph, lambda a, relation=relation: getattr(np, relation)(a, 5), (numbers,))


def test_scattered_numbers_add_up():
    x, places = given(BATCH, 5), given(BATCH, 5, dtype="int64")
    y = indexing.scatter(views.full([BATCH, 3], 0.0), 1, places, x, combine="add")
    arrays = RANDOM.randn(4, 5).astype("float32"), RANDOM.randint(0, 3, (4, 5))
    assert_gives(graph_of([x, places], y), lambda a, b: np.einsum("bi,bij->bj", a, np.eye(3)[b]), arrays)


def test_sorting_resizing_and_causal_masks_are_onnxs_own_operators():
    x = given(BATCH, 1, 512, 4)
    assert operators(graph_of([x], reductions.top_k(x, 100, 2)[1])) == ["TopK"]
    assert operators(graph_of([x], ir.apply(ops.Resize(factor=2.0, mode="linear"), x))) == ["Resize"]
    attending = graph_of([x], products.attention(x, x, x, causal=True))
    assert "Trilu" in operators(attending)
    assert built(attending).ByteSize() < 4096


def test_known_sizes_leave_no_shape_nodes():
    x = given(BATCH, 5, 6)
    y = views.reshape(heads(x + cast(views.positions(x, 1), "float32") / x.size(1)), [BATCH, -1])
    assert operators(graph_of([x], y)) == ["Add", "Reshape", "Transpose", "Flatten"]


def test_an_open_size_is_computed_once():
    x = y = given(BATCH, TIME, 6)
    for _ in range(3):
        y = arithmetic.activate(y, "tanh") + cast(views.positions(y, 1), "float32")
    names = operators(graph_of([x], y))
    assert (names.count("Shape"), names.count("Range")) == (1, 1)


def test_a_table_of_positions_bounds_the_length():
    x = given(BATCH, TIME, 6)
    graph = graph_of([x], x + indexing.take(ir.literal(TABLE), 0, views.unsqueeze(views.arange(TIME) + 2, 0)))
    assert sizing.ranges(graph) == ({"batch": (1, None), "time": (1, 14)}, [])


def test_windows_give_an_image_its_least_size():
    x = given(BATCH, 4, HEIGHT, WIDTH)
    y = ir.apply(ops.Conv(), ir.apply(ops.Pool("max", 2), x), kernel(4, 4, 3, 2))
    assert sizing.ranges(graph_of([x], y), batch_size=2) == ({"height": (6, None), "width": (4, None)}, [])


def test_a_size_that_a_file_gives_as_true_is_1():
    x = ir.apply(ops.Input((ir.BATCH, 3), "float32"))
    model = built(graph_of([x], ir.apply(ops.Reshape((ir.BATCH, True, 3)), x)))
    assert [size.dim_value for size in model.graph.output[0].type.tensor_type.shape.dim[1:]] == [1, 3]
