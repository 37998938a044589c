"""The table of keras.ops, by the class names that a config gives. Python's operators are among them."""

import math
from collections.abc import Callable
from functools import cache
from typing import get_args

from ...formats.containers.checkpoint import Data
from ...ir import ops
from ..flow import arithmetic, products, views
from ..flow.flow import AcrossBatchError, Flow, Graph, UnsupportedError, kind_of
from . import activations, arranging, attention, formulas
from .call import Call, Function, Table, listed
from .formulas import add, dims_of, divide, fixed, multiply, sqrt, subtract

# On each number


def _unary(formula: Callable[[Graph, Flow], Flow]) -> Function:
    return lambda call, x: formula(call.g, call.tensor(x))


def _math(name: ops.Function) -> Function:
    return _unary(lambda g, x: arithmetic.function(g, name, x))


def _log(g: Graph, x: Flow) -> Flow:
    return arithmetic.function(g, "log", x)


def _binary(formula: Callable[[Graph, Flow, Flow], Flow]) -> Function:
    def operation(call: Call, x1: Data, x2: Data) -> Flow:
        a, b = call.tensor(x1), call.tensor(x2)
        return formula(call.g, _lone_number(call.g, a, b), _lone_number(call.g, b, a))

    return operation


def _lone_number(g: Graph, x: Flow, other: Flow) -> Flow:
    """A constant such as [2.0] as the number that it is, where that changes no shape."""
    is_lone = x.is_shared and set(x.shape) == {1} and x.rank <= other.rank and not other.is_shared
    return views.reshape(g, x, []) if is_lone else x


def _combine(kind: ops.Arithmetic) -> Function:
    return _binary(lambda g, a, b: arithmetic.combine(g, kind, a, b))


def _compare(relation: ops.Relation) -> Function:
    return _binary(lambda g, a, b: arithmetic.compare(g, relation, a, b))


def _logic(connective: ops.Connective) -> Function:
    return _binary(lambda g, a, b: arithmetic.logic(g, connective, a, b))


def _floor_divide(g: Graph, a: Flow, b: Flow) -> Flow:
    # Times the reciprocal, which is how a constant divides, 6 / 3 could come out just under 2.
    divisor = add(g, formulas.filled_like(g, a, 0.0), b)
    return arithmetic.function(g, "floor", divide(g, a, divisor))


def _divide_no_nan(g: Graph, a: Flow, b: Flow) -> Flow:
    is_sound = formulas.truth(g, b)
    return arithmetic.where(g, is_sound, divide(g, a, arithmetic.where(g, is_sound, b, 1.0)), 0.0)


def clip(call: Call, x: Flow, x_min: Data, x_max: Data) -> Flow:
    low, high = (
        bound if bound is None or isinstance(bound, int | float) else call.tensor(bound)
        for bound in (x_min, x_max)
    )
    return arithmetic.clip(call.g, x, low, high)


def where(call: Call, condition: Data, x1: Data = None, x2: Data = None) -> Flow:
    if x1 is None or x2 is None:
        raise UnsupportedError("the places where a condition holds, a shape that depends on the data")
    return arithmetic.where(call.g, *map(call.tensor, (condition, x1, x2)))


def cast(call: Call, x: Data, dtype: str | None = None) -> Flow:
    """Numbers keep float32's precision and range, whichever width they are given."""
    return call.tensor(x) if dtype is None else arithmetic.cast(call.g, call.tensor(x), kind_of(dtype))


def full_like(call: Call, x: Flow, fill_value: Data, dtype: str | None = None) -> Flow:
    number = call.g.read(call.tensor(fill_value), "a fill").item()
    filled = formulas.filled_like(call.g, x, float(number))
    return arithmetic.cast(call.g, filled, kind_of(dtype) if dtype else x.kind)


def round_(call: Call, x: Flow, decimals: int = 0) -> Flow:
    g = call.g
    if not decimals:
        return arithmetic.function(g, "round", x)
    return divide(g, arithmetic.function(g, "round", multiply(g, x, 10**decimals)), 10**decimals)


# Along axes


@cache
def _reduction(kind: ops.Reduction) -> Function:
    return lambda call, x, axis=None, keepdims=False: arithmetic.reduce(
        call.g, kind, x, dims_of(x, axis), keepdims
    )


def var(call: Call, x: Flow, axis: Data = None, keepdims: bool = False) -> Flow:
    g, dims = call.g, dims_of(x, axis)
    centred = subtract(g, x, arithmetic.reduce(g, "mean", x, dims, keep=True))
    return arithmetic.reduce(g, "mean", multiply(g, centred, centred), dims, keepdims)


def logsumexp(call: Call, x: Flow, axis: Data = None, keepdims: bool = False) -> Flow:
    return arithmetic.logsumexp(call.g, x, dims_of(x, axis), keepdims)


def argmax(call: Call, x: Flow, axis: int | None = None, keepdims: bool = False) -> Flow:
    if axis is None:
        raise AcrossBatchError("an argmax")
    return arithmetic.argmax(call.g, x, axis, keepdims)


def cumsum(call: Call, x: Flow, axis: int | None = None, dtype: str | None = None) -> Flow:
    if axis is None:
        raise AcrossBatchError("a running sum")
    return arithmetic.running_sum(call.g, cast(call, x, dtype), axis)


def vector_norm(g: Graph, x: Flow, order: Data, dims: list[int], keep: bool) -> Flow:
    if order in (None, 2, "fro", "euclidean"):
        return sqrt(g, formulas.sum_of_squares(g, x, dims, keep))
    if isinstance(order, str) or order == 0:
        raise UnsupportedError(f"a norm of order {order}")
    sizes = arithmetic.function(g, "abs", x)
    if math.isinf(order):
        return arithmetic.reduce(g, "max" if order > 0 else "min", sizes, dims, keep)
    if order == 1:
        return arithmetic.reduce(g, "sum", sizes, dims, keep)
    total = arithmetic.reduce(g, "sum", arithmetic.combine(g, "power", sizes, order), dims, keep)
    return arithmetic.combine(g, "power", total, 1 / order)


def norm(call: Call, x: Flow, ord: Data = None, axis: Data = None, keepdims: bool = False) -> Flow:
    dims = dims_of(x, axis)
    if len(dims) > 1 and ord not in (None, "fro", "euclidean"):
        raise UnsupportedError(f"a matrix norm of order {ord}")
    return vector_norm(call.g, x, ord, dims, keepdims)


def normalize(call: Call, x: Flow, axis: Data = -1, order: int = 2, epsilon: float | None = None) -> Flow:
    g, dims, least = call.g, dims_of(x, axis), 1e-7 if epsilon is None else epsilon
    if order == 2:
        return formulas.unit_length(g, x, dims, least**2)
    return divide(g, x, arithmetic.combine(g, "maximum", norm(call, x, order, axis, keepdims=True), least))


# Products


def matmul(call: Call, x1: Data, x2: Data) -> Flow:
    return products.matmul(call.g, call.tensor(x1), call.tensor(x2))


def einsum(call: Call, *operands: Data, subscripts: str) -> Flow:
    return products.einsum(call.g, subscripts, list(map(call.tensor, operands)))


def tensordot(call: Call, x1: Data, x2: Data, axes: Data = 2) -> Flow:
    a, b = call.tensor(x1), call.tensor(x2)
    summed = [list(range(a.rank - axes, a.rank)), list(range(axes))] if isinstance(axes, int) else axes
    first, second = list(range(a.rank)), list(range(a.rank, a.rank + b.rank))
    for left, right in zip(*map(listed, summed), strict=True):
        second[right] = first[left]
    kept = [label for label in (*first, *second) if (label in first) != (label in second)]
    return products.contract(call.g, a, first, b, second, kept)


def dot(call: Call, x1: Data, x2: Data) -> Flow:
    return tensordot(call, x1, x2, [-1, -2 if call.tensor(x2).rank > 1 else 0])


def dot_product_attention(
    call: Call,
    query: Flow,
    key: Flow,
    value: Flow,
    bias: Data = None,
    mask: Data = None,
    scale: float | None = None,
    is_causal: bool = False,
) -> Flow:
    """On [batch, time, heads, n]."""
    g = call.g
    q, k, v = (views.swap_axes(g, x, 1, 2) for x in (query, key, value))
    k, v = (views.repeat(g, x, 1, q.size(1) // x.size(1), is_interleaved=True) for x in (k, v))
    scores = attention.scaled_scores(g, q, k, scale)
    if bias is not None:
        scores = add(g, scores, call.tensor(bias))
    masks = attention.order_masks(g, q, k, is_causal)
    if mask is not None:
        masks.append(formulas.truth(g, call.tensor(mask)))
    shares = formulas.masked_softmax(g, scores, [3], masks, gives_zeros=False)
    return views.swap_axes(g, products.matmul(g, shares, v), 1, 2)


def _camel(name: str) -> str:
    return name.title().replace("_", "")


_SAME_NAME: tuple[ops.Function, ...] = (
    "abs", "ceil", "cos", "cosh", "erf", "floor", "log", "reciprocal", "sign", "sin", "sinh", "sqrt", "tan",
)  # fmt: skip

OPERATIONS: Table = {
    **activations.OPERATIONS,
    **arranging.OPERATIONS,
    **{_camel(name): _math(name) for name in _SAME_NAME},
    **{_camel(kind): _combine(kind) for kind in get_args(ops.Arithmetic)},
    **{_camel(relation): _compare(relation) for relation in get_args(ops.Relation)},
    "Absolute": _math("abs"),
    "All": lambda call, x, axis=None, keepdims=False: formulas.all_of(call.g, x, dims_of(x, axis), keepdims),
    "Amax": _reduction("max"),
    "Amin": _reduction("min"),
    "Any": lambda call, x, axis=None, keepdims=False: formulas.any_of(call.g, x, dims_of(x, axis), keepdims),
    "Arccos": _math("acos"),
    "Arcsin": _math("asin"),
    "Arctan": _math("atan"),
    "Argmax": argmax,
    "Argmin": lambda call, x, axis=None, keepdims=False: argmax(
        call, multiply(call.g, x, -1), axis, keepdims
    ),
    "Cast": cast,
    "Clip": clip,
    "ConvertToTensor": cast,
    "Copy": lambda call, x: x,
    "Cumsum": cumsum,
    "DivideNoNan": _binary(_divide_no_nan),
    "Dot": dot,
    "DotProductAttention": dot_product_attention,
    "Einsum": einsum,
    "Expm1": _unary(lambda g, x: subtract(g, fixed(g, x, "exp"), 1)),
    "FloorDivide": _binary(_floor_divide),
    "FullLike": full_like,
    "Log10": _unary(lambda g, x: divide(g, _log(g, x), math.log(10))),
    "Log1p": _unary(lambda g, x: _log(g, add(g, x, 1))),
    "Log2": _unary(lambda g, x: divide(g, _log(g, x), math.log(2))),
    "LogicalAnd": _logic("and"),
    "LogicalNot": _unary(lambda g, x: arithmetic.logic(g, "not", x)),
    "LogicalOr": _logic("or"),
    "LogicalXor": _logic("xor"),
    "Logsumexp": logsumexp,
    "Matmul": matmul,
    "Max": _reduction("max"),
    "Mean": _reduction("mean"),
    "Min": _reduction("min"),
    "Mod": _binary(lambda g, a, b: subtract(g, a, multiply(g, _floor_divide(g, a, b), b))),
    "Negative": _unary(lambda g, x: multiply(g, x, -1)),
    "Norm": norm,
    "Normalize": normalize,
    "OnesLike": lambda call, x, dtype=None: full_like(call, x, 1, dtype),
    "Prod": _reduction("product"),
    "Round": round_,
    "Rsqrt": _unary(lambda g, x: arithmetic.function(g, "reciprocal", sqrt(g, x))),
    "Square": _unary(lambda g, x: multiply(g, x, x)),
    "Std": lambda call, x, axis=None, keepdims=False: sqrt(call.g, var(call, x, axis, keepdims)),
    "StopGradient": lambda call, variable: variable,
    "Sum": _reduction("sum"),
    "Tensordot": tensordot,
    "TrueDivide": _combine("divide"),
    "Var": var,
    "Where": where,
    "ZerosLike": lambda call, x, dtype=None: full_like(call, x, 0, dtype),
}
