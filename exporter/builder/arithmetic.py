"""Arithmetic and comparison as ONNX nodes. Integers never pass through a float, as runtimes let some do."""

from collections.abc import Sequence

import numpy as np

from ..adapters.ir import ops, shapes, sizes
from . import sums
from .arranging import reshape
from .graph import Graph
from .inputs import Inputs

_DIRECT = {"add": "Add", "subtract": "Sub", "multiply": "Mul"}
_OF_FLOATS = {"maximum": "Max", "minimum": "Min", "power": "Pow"}
_COMPARE = {"equal": "Equal", "less": "Less", "greater": "Greater"}
_REDUCE = {
    "mean": "ReduceMean",
    "sum": "ReduceSum",
    "product": "ReduceProd",
    "max": "ReduceMax",
    "min": "ReduceMin",
}
_BITS_OF_AN_EXPONENT = 6  # with more, the power of any number but 0 and 1 has overflowed


def compare(g: Graph, relation: ops.Comparison, a: str, b: str) -> str:
    """`a <= b` is not `not a > b`, which would be true of NaN."""
    if relation in _COMPARE:
        return g.add(_COMPARE[relation], a, b)
    if relation == "not_equal":
        return g.add("Not", g.add("Equal", a, b))
    return g.add("Or", g.add(_COMPARE[relation.removesuffix("_equal")], a, b), g.add("Equal", a, b))


def combine(g: Graph, kind: ops.Combination, inputs: Inputs) -> str:
    dtype = inputs.dtype(0)
    if kind in _DIRECT:
        return g.add(_DIRECT[kind], *inputs.all())
    if dtype.startswith("float"):
        return (
            g.add(_OF_FLOATS[kind], *inputs.all())
            if kind in _OF_FLOATS
            else _divided(g, kind, inputs[0], inputs[1], dtype)
        )
    if kind in ("maximum", "minimum"):
        a, b = inputs.all()
        return g.add("Where", g.add("Greater" if kind == "maximum" else "Less", a, b), a, b)
    if kind == "power":
        return _integer_power(g, inputs)
    if kind.startswith("bitwise"):
        return _bitwise(g, kind.removeprefix("bitwise_"), inputs)
    (a, b), divisor = inputs.all(), inputs.values[1].constant
    if divisor is None or not divisor.read().all():  # a runtime may crash on a division by 0
        b = g.add("Where", g.add("Equal", b, g.constant(0, dtype)), g.constant(1, dtype), b)
    if kind == "remainder":
        return g.add("Mod", a, b)
    if kind == "floor_divide":
        is_floored = g.add(
            "Equal", g.add("Mod", a, b), g.add("Sub", a, g.add("Mul", whole := g.add("Div", a, b), b))
        )
        return g.add("Sub", whole, g.cast(g.add("Not", is_floored), dtype))
    whole = g.add("Div", a, b)
    return whole if kind == "truncate_divide" else g.add("Sub", a, g.add("Mul", whole, b))


def _divided(g: Graph, kind: ops.Combination, a: str, b: str, dtype: str) -> str:
    """By way of fmod, which is exact. Rounding a / b down would slip at whole multiples."""
    zero = g.constant(0, dtype)
    if kind == "truncate_divide":
        quotient = g.add("Div", a, b)
        return g.add(
            "Where", g.add("Less", quotient, zero), g.add("Ceil", quotient), g.add("Floor", quotient)
        )
    rest = g.add("Mod", a, b, fmod=1)
    if kind == "fmod":
        return rest
    has_wrong_sign = g.add("Less", g.add("Mul", rest, g.add("Sign", b)), zero)
    if kind == "remainder":
        return g.add("Where", has_wrong_sign, g.add("Add", rest, b), rest)
    whole = g.add(
        "Sub", g.add("Round", g.add("Div", g.add("Sub", a, rest), b)), g.cast(has_wrong_sign, dtype)
    )
    return g.add("Where", g.add("Equal", b, zero), g.add("Div", a, b), whole)


def _integer_power(g: Graph, inputs: Inputs) -> str:
    """By squaring, since Pow goes through a double."""
    (base, exponent), dtype = inputs.all(), inputs.dtype(0)
    one, two = g.constant(1, dtype), g.constant(2, dtype)
    stated = inputs.values[1].constant
    bits = int(np.abs(stated.read()).max()).bit_length() if stated else _BITS_OF_AN_EXPONENT
    result, square, rest = one, base, g.add("Abs", exponent)
    for _ in range(max(bits, 1)):
        result = g.add(
            "Mul", result, g.add("Where", g.add("Equal", g.add("Mod", rest, two), one), square, one)
        )
        square, rest = g.add("Mul", square, square), g.add("Div", rest, two)
    is_whole = g.add("Equal", g.add("Abs", base), one)
    is_cut = g.add("And", g.add("Less", exponent, g.constant(0, dtype)), g.add("Not", is_whole))
    return g.add("Where", is_cut, g.constant(0, dtype), result)


def _bitwise(g: Graph, connective: str, inputs: Inputs) -> str:
    """Before opset 18, `and` is found bit by bit. `or` and `xor` follow from it and the sum."""
    if g.opset >= 18:
        return g.add(f"Bitwise{connective.capitalize()}", *inputs.all())
    a, b = (g.cast(name, "int64") for name in inputs.all())
    count = min(np.dtype(inputs.values[0].dtype).itemsize * 8, 63)
    places, zero, two = (g.constant(x, "int64") for x in (1 << np.arange(count), 0, 2))
    bits = []
    for name, value in zip((a, b), inputs.values, strict=True):
        column = g.reshape(name, *[0] * value.rank, 1)
        bits.append(
            g.add("Mod", g.add("Div", g.add("Sub", column, g.add("Mod", column, places)), places), two)
        )
    both = g.add("MatMul", g.add("Mul", *bits), places)
    if count == 63:
        are_negative = g.add("And", g.add("Less", a, zero), g.add("Less", b, zero))
        both = g.add("Add", both, g.add("Where", are_negative, g.constant(-(1 << 63), "int64"), zero))
    if connective != "and":
        both = g.add("Sub", g.add("Add", a, b), both if connective == "or" else g.add("Mul", both, two))
    return g.cast(both, inputs.dtype(0))


def reduce(g: Graph, op: ops.Reduce, inputs: Inputs) -> str:
    """onnxruntime adds and multiplies integers as doubles, so those are reduced in other ways."""
    x, name = inputs.values[0], inputs[0]
    axes = sorted(map(x.axis, op.axes))
    terms = g.resolved(sizes.product(x.shape[axis] for axis in axes))
    if x.dtype == "float32" and op.kind in ("mean", "sum") and sums.may_be_long(terms):
        return sums.in_stages(g, x, name, axes, op.kind == "mean", op.keep)
    is_open_product = op.kind == "product" and not shapes.is_known([x.shape[axis] for axis in axes])
    if x.is_float or op.kind in ("max", "min") or is_open_product or _counts_truths(inputs):
        return g.reduce(_REDUCE[op.kind], name, axes, op.keep)
    for axis in axes:
        if op.kind == "sum":
            name = g.slice(g.add("CumSum", name, g.constant(axis, "int64")), axis, -1, None)
        else:
            name = _product(g, name, axis, int(x.shape[axis]))
    kept = [1 if axis in axes else n for axis, n in enumerate(x.shape)]
    return name if op.keep else reshape(g, name, kept, inputs.node.results[0].shape)


def _product(g: Graph, x: str, axis: int, size: int) -> str:
    """Of an axis's two halves, until one entry is left."""
    if size < 2:
        return x
    half = size // 2
    y = _product(g, g.add("Mul", g.slice(x, axis, 0, half), g.slice(x, axis, half, 2 * half)), axis, half)
    return g.add("Mul", y, g.slice(x, axis, -1, None)) if size % 2 else y


def _counts_truths(inputs: Inputs) -> bool:
    x = inputs.values[0]
    return isinstance(x.op, ops.Cast) and x.node.inputs[0].dtype == "bool"


def clip(g: Graph, inputs: Inputs) -> str:
    """onnxruntime refuses a Clip whose bounds are vectors, and its absent bounds are not infinite."""
    x, dtype = inputs[0], inputs.dtype(0)
    bounds: Sequence[list[float] | None] = [
        np.unique(bound.constant.read()).tolist() if bound.constant else None for bound in inputs.values[1:]
    ]
    if inputs.node.results[0].shape != inputs.values[0].shape:
        bounds = [None, None]
    numbers = [bound[0] for bound in bounds if bound and len(bound) == 1 and np.isfinite(bound[0])]
    if len(numbers) == 2:
        return g.add("Clip", x, *(g.constant(number, dtype) for number in numbers))
    x = x if bounds[0] == [-np.inf] else g.add("Max", x, inputs[1])
    return x if bounds[1] == [np.inf] else g.add("Min", x, inputs[2])


def quantization(g: Graph, op: ops.Quantize | ops.Dequantize, inputs: Inputs) -> str:
    """ONNX takes the scale and the zero point as scalars, or as vectors along an axis."""
    x, scale = inputs.values[:2]
    axes = [axis for axis, size in enumerate(scale.shape, x.rank - scale.rank) if size != 1]
    if axes:
        g.require_opset(13, "quantises each channel by itself")
    shape = [-1] if axes else []
    factors = [
        g.numbers(value.constant.reshape(*[value.constant.size] * len(axes)), stem, inputs.dtype(place))
        if (value := inputs.values[place]).constant
        else g.reshape(inputs[place], *shape)
        for place, stem in ((1, "scale"), (2, "zero_point"))
    ]
    return g.add(f"{type(op).__name__}Linear", inputs[0], *factors, **({"axis": axes[0]} if axes else {}))
