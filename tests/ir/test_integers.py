"""Integers keep their widths, wrap round and divide as NumPy's do, and float64 keeps its digits."""

import numpy as np
import pytest

from exporter.adapters import ir
from exporter.adapters.errors import ShapeError
from exporter.adapters.ir import BATCH, ops
from exporter.adapters.ir.formulas import arithmetic, indexing, products, reductions, views
from exporter.adapters.ir.formulas.arithmetic import cast, combine, compare
from tests.ir.support import assert_gives, given, graph_of, runners

WIDTHS = ["int64", "int32", "int16", "int8", "uint8", "uint16", "uint32"]


def whole_numbers(dtype, seed):
    limits, random = np.iinfo(dtype), np.random.RandomState(seed)
    large = random.randint(limits.min + 1, limits.max, (6, 8), dtype=dtype)
    numbers = large >> random.randint(0, limits.bits - 1, large.shape).astype(dtype)
    return np.where(numbers == 0, 3, numbers).astype(dtype)


def truncated(a, b):
    return (a - np.fmod(a, b)) // b


OF_TWO = {
    **{
        kind: (lambda a, b, kind=kind: combine(kind, a, b), getattr(np, kind))
        for kind in [
            "add",
            "subtract",
            "multiply",
            "maximum",
            "minimum",
            "floor_divide",
            "remainder",
            "fmod",
            "bitwise_and",
            "bitwise_or",
            "bitwise_xor",
        ]
    },
    "truncate_divide": (lambda a, b: combine("truncate_divide", a, b), truncated),
    "less_equal": (lambda a, b: compare("less_equal", a, b), np.less_equal),
    "next": (lambda a, b: compare("equal", a + 1, a), lambda a, b: a + 1 == a),
    "cube": (lambda a, b: arithmetic.power(a, 3), lambda a, b: a**3),
    "power": (lambda a, b: arithmetic.power(a, combine("remainder", b, 40)), lambda a, b: a ** (b % 40)),
    "left": (lambda a, b: arithmetic.shift_left(a, combine("remainder", b, 8)), lambda a, b: a << b % 8),
    "right": (lambda a, b: arithmetic.shift_right(a, combine("remainder", b, 8)), lambda a, b: a >> b % 8),
    "low bits": (lambda a, b: arithmetic.bitwise("and", a, 63), lambda a, b: a & 63),
    "not": (lambda a, b: arithmetic.bitwise_not(a), lambda a, b: ~a),
    "negative": (lambda a, b: -a, lambda a, b: -a),
    "sign": (lambda a, b: arithmetic.sign(a) * arithmetic.absolute(b), lambda a, b: np.sign(a) * np.abs(b)),
    "where": (
        lambda a, b: arithmetic.where(compare("greater", a, 5), a, b),
        lambda a, b: np.where(a > 5, a, b),
    ),
    "sum": (lambda a, b: reductions.reduce("sum", a, [0, 1]), lambda a, b: a.sum(dtype=a.dtype)),
    "product": (lambda a, b: reductions.reduce("product", a, [1]), lambda a, b: a.prod(1, dtype=a.dtype)),
    "max": (lambda a, b: reductions.reduce("max", a, [1]), lambda a, b: a.max(1)),
    "min": (lambda a, b: reductions.reduce("min", a, [0]), lambda a, b: a.min(0)),
    "cumsum": (lambda a, b: reductions.running_sum(a, 1), lambda a, b: a.cumsum(1, a.dtype)),
    "argmin": (lambda a, b: reductions.arg_extreme("min", a, 1), lambda a, b: a.argmin(1)),
    "sort": (lambda a, b: reductions.top_k(a, 8, 1, largest=False)[0], lambda a, b: np.sort(a)),
    "matmul": (lambda a, b: products.matmul(a, views.swap_axes(b, 0, 1)), lambda a, b: a @ b.T),
    "pad": (
        lambda a, b: views.pad(a, {1: (1, 0)}, fill=7),
        lambda a, b: np.pad(a, [(0, 0), (1, 0)], constant_values=7),
    ),
    "tril": (lambda a, b: ir.apply(ops.Triangle("tril", 1), a), lambda a, b: np.tril(a, 1)),
    "narrowed": (lambda a, b: cast(cast(a, "int8"), "int64"), lambda a, b: a.astype("int8").astype("int64")),
}


@pytest.mark.parametrize("name", OF_TWO)
def test_integers_of_every_width_are_exact(name):
    formula, oracle = OF_TWO[name]
    for dtype, opset in zip(WIDTHS * 2, [17, 17, 11, 18, 17, 13, 17, 11, 18], strict=False):
        a, b = given(BATCH, 8, dtype=dtype), given(BATCH, 8, dtype=dtype)
        arrays = whole_numbers(dtype, 0), whole_numbers(dtype, 1)
        assert_gives(graph_of([a, b], formula(a, b)), oracle, arrays, opset=opset)


def test_a_hashed_id_picks_its_own_row():
    table, ids = np.random.RandomState(0).randn(97, 2).astype("float32"), given(BATCH, 8, dtype="int64")
    rows = indexing.take(ir.literal(table), 0, combine("remainder", ids * 2654435761, 97))
    assert_gives(graph_of([ids], rows), lambda x: table[x * 2654435761 % 97], (whole_numbers("int64", 2),))


@pytest.mark.parametrize(
    ("a", "b", "wanted"),
    [
        ("uint8", 3, "uint8"),
        ("uint8", 0.5, "float32"),
        ("bool", 1, "int64"),
        ("uint8", "int8", "int16"),
        ("int64", "float32", "float32"),
        ("float32", "float64", "float64"),
        ("int32", BATCH, "int32"),
    ],
)
def test_dtypes_are_promoted_as_in_torch(a, b, wanted):
    assert (given(2, dtype=a) + (given(2, dtype=b) if isinstance(b, str) else b)).dtype == wanted


def test_floats_are_no_indices():
    with pytest.raises(ShapeError, match="must hold indices, but is float32"):
        indexing.take(given(BATCH, 3), 1, given(2))


@pytest.mark.parametrize("kind", ["floor_divide", "remainder", "fmod"])
def test_floats_divide_rightly_at_whole_multiples(kind):
    x = given(BATCH, 3)
    multiples = np.arange(-300, 300, dtype="float32").reshape(-1, 3)
    for divisor in (7.0, -41.0, 0.1):
        oracle = lambda a, b=divisor: getattr(np, kind)(a, np.float32(b))  # noqa: E731
        assert_gives(graph_of([x], combine(kind, x, divisor)), oracle, (multiples * np.float32(divisor),))


def test_float64_keeps_its_digits():
    x, origin = given(BATCH, 2, dtype="float64"), np.array([4.5e9, -1.25e8])
    centred = (x - ir.literal(origin, "float64")) * 0.1
    y = arithmetic.activate(cast(centred, "float32"), "tanh")
    places = origin + np.random.RandomState(0).randn(5, 2)
    assert_gives(graph_of([x], y), lambda a: np.tanh((a - origin) * 0.1), (places,))


@pytest.mark.parametrize(
    "function", ["sqrt", "reciprocal", "exp", "log", "sin", "cos", "floor", "ceil", "round"]
)
def test_functions_of_float64_are_not_rounded_to_float32(function):
    x, numbers = given(BATCH, dtype="float64"), np.array([1e2 + 1e-9, 0.123456789012, 2.5])
    for who, run in runners(graph_of([x], arithmetic.function(function, x))).items():
        np.testing.assert_allclose(run(numbers)[0], getattr(np, function)(numbers), rtol=1e-12, err_msg=who)


def test_a_division_of_integers_by_zero_crashes_no_runtime():
    a, b = given(BATCH, dtype="int64"), given(BATCH, dtype="int64")
    arrays = np.array([7, 8]), np.array([0, 2])
    assert_gives(graph_of([a, b], combine("floor_divide", a, b)), lambda a, b: [7, 4], arrays)
