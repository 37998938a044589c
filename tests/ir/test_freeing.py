"""A graph that was recorded at one batch must answer any batch, row by row, or be refused."""

import random

import numpy as np
import pytest

from exporter.adapters import ir
from exporter.adapters.errors import AcrossBatchError, ShapeError
from exporter.adapters.ir import ops
from exporter.adapters.ir.formulas import arithmetic, indexing, layers, products, reductions, views
from exporter.adapters.ir.passes import freeing as freeing_pass, rows as row_analysis
from exporter.adapters.ir.passes.freeing import Freeing
from tests.ir.support import assert_gives, forward, given, graph_of, operators

RANDOM = np.random.RandomState(0)


@pytest.fixture(autouse=True)
def same_numbers_in_any_order():
    RANDOM.seed(1)


def numbers(*shape):
    return ir.literal(RANDOM.randn(*shape))


def freed(model, rows, *row):
    """The recorded graph, the freed one, the model's batch axis, and the pass."""
    x, free = given(rows, *row), ir.Row(row).input()
    y, freeing = model(x), Freeing({x: free}, rows)
    new, axis = freeing.batch_first(y)
    return graph_of([x], y), graph_of([free], new), axis, freeing


def assert_freed(model, rows, *row):
    recorded, graph, axis, freeing = freed(model, rows, *row)

    def in_turns(batch):
        parts = [forward(recorded, part)[0] for part in np.split(batch, len(batch) // rows)]
        return np.concatenate([y[None] if axis is None else np.moveaxis(y, axis, 0) for y in parts])

    assert_gives(graph, in_turns, (RANDOM.randn(3 * rows, *row).astype("float32"),))
    assert row_analysis.is_rowwise(graph)
    freeing.confirm([recorded.outputs[0].value])


def through_heads(x):
    merged = views.reshape(views.swap_axes(x, 0, 1), [3, len_of(x) * 2, 2])
    time_last = views.swap_axes(merged, 0, 1)
    attended = products.attention(time_last, time_last, time_last, views.full([len_of(x) * 2, 3, 3], 0.5))
    return views.reshape(views.swap_axes(attended, 0, 1), [3, len_of(x), 4])


def len_of(x):
    return x.shape[0]


def twins(x):
    both = arithmetic.activate(views.concat([x, x * 2], 0), "tanh")
    first, second = views.split(both, [len_of(x)] * 2, 0)
    return first - second


def learned_queries(x):
    queries = views.expand(numbers(1, 2, 4), [len_of(x), 2, 4])
    return products.attention(products.attention(queries, queries, queries), x, x)


def from_zeros(x):
    weights = [numbers(6, 4), numbers(6, 2)]
    return layers.recurrent(ops.Recurrent("gru", "all"), x, weights, [views.full([len_of(x), 2], 0.0)])[0]


OF_EACH_ROW = {
    "heads": through_heads,
    "twins": twins,
    "learned queries": learned_queries,
    "from zeros": from_zeros,
    "token": lambda x: views.concat([views.expand(numbers(1, 1, 4), [len_of(x), 1, 4]), x], 1),
    "frames": lambda x: views.reshape(
        ir.apply(ops.Conv(), views.reshape(x, [-1, 1, 4]), numbers(2, 1, 3)), [len_of(x), -1]
    ),
    "own rows": lambda x: indexing.index(
        x, [views.arange(len_of(x)), reductions.arg_extreme("max", views.select(x, 2, 0), 1)]
    ),
}
ACROSS_ROWS = {
    "mean": lambda x: x - reductions.reduce("mean", x, [0]),
    "first": lambda x: x + views.select(x, 0, 0),
    "reversed": lambda x: views.reverse(x, 0),
    "pairs": lambda x: products.einsum("atn,btn->ab", [x, x]),
    "numbered": lambda x: x + views.positions(x, 0),
    "scrambled": lambda x: x + views.swap_axes(views.reshape(x, [3, len_of(x), 4]), 0, 1),
    "whole": lambda x: reductions.softmax(views.reshape(x, [-1]), 0),
    "widened": lambda x: views.flatten(views.select(x, 0, 0)) + numbers(5, 1, 1),
}


@pytest.mark.parametrize("rows", [1, 2, 3, 4])
@pytest.mark.parametrize("name", OF_EACH_ROW)
def test_rows_that_stay_apart_are_freed(name, rows):
    assert_freed(OF_EACH_ROW[name], rows, 3, 4)


@pytest.mark.parametrize("name", ACROSS_ROWS)
def test_rows_that_meet_are_refused_and_a_lone_row_is_repeated(name):
    with pytest.raises(AcrossBatchError):
        freed(ACROSS_ROWS[name], 2, 3, 4)
    assert_freed(ACROSS_ROWS[name], 1, 3, 4)


def random_step(chance, x, earlier):
    axis = chance.randrange(x.rank)
    other = chance.choice(earlier)
    sizes = [
        n
        for size in x.shape
        for n in ((2, size // 2) if size % 2 == 0 and chance.random() < 0.4 else (size,))
    ]
    chance.shuffle(sizes)
    return chance.choice(
        [
            lambda: views.reshape(x, sizes),
            lambda: views.regroup(x, axis, axis + 2, [-1]),
            lambda: views.unsqueeze(x, axis),
            lambda: views.permute(x, chance.sample(range(x.rank), x.rank)),
            lambda: views.cut(x, axis, 0, max(x.shape[axis] // 2, 1)),
            lambda: views.concat([x, other], axis),
            lambda: views.repeat(x, axis, 2, chance.random() < 0.5),
            lambda: reductions.reduce("sum", x, [axis], keep=x.rank == 1),
            lambda: reductions.softmax(x, axis),
            lambda: reductions.running_sum(x, axis),
            lambda: x + other,
            lambda: x * views.full(x.shape, 0.5),
            lambda: x + numbers(*x.shape[axis:]),
            lambda: products.matmul(x, numbers(x.shape[-1], 2)),
            lambda: products.matmul(x, views.swap_axes(other, -1, -2)),
            lambda: indexing.take(x, axis, ir.literal([[0], [-1]])),
            lambda: views.pad(x, {axis: (1, 0)}),
        ]
    )()


@pytest.mark.parametrize("rows", [1, 2])
def test_random_programs_are_freed_rightly_or_refused(rows):
    count = 0
    for seed in range(60 * rows):
        chance = random.Random(seed)

        def model(x, chance=chance):
            values = [x]
            while len(values) < 5:
                try:
                    values.append(random_step(chance, values[-1], values))
                except ShapeError:
                    continue
            return values[-1] * 2

        try:
            assert_freed(model, rows, 2, 4)
        except AcrossBatchError:
            assert rows > 1
        else:
            count += 1
    assert count >= 20


def test_a_model_of_one_vector_is_still_gemm_relu_gemm():
    def model(x):
        hidden = arithmetic.activate(
            products.dense(views.squeeze(x, [0]), numbers(4, 8), numbers(8), "in_out"), "relu"
        )
        return products.dense(hidden, numbers(8, 2), numbers(2), "in_out")

    assert operators(freed(model, 1, 4)[1]) == ["Gemm", "Relu", "Gemm"]


def test_a_mistake_of_the_pass_is_caught_by_its_check(monkeypatch):
    monkeypatch.setattr(freeing_pass, "followed", lambda node, places, rows: row_analysis.Place(0))
    recorded, _, _, freeing = freed(lambda x: reductions.softmax(x, 0), 2, 4)
    with pytest.raises(AcrossBatchError):
        freeing.confirm([recorded.outputs[0].value])
