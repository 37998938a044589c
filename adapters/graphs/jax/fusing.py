"""Puts layers back together. JAX records a gelu as eight primitives, and a layer norm as eighteen.

Each rule sees a term whose operands are fused already, and a formula that none knows stays as it is.
Rules go by the arithmetic alone: a function of the user's that is only called `relu` is not taken for one.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

from ...ir import sizes
from .patterns import Found, Pattern, anything, count, fixed, loosely, number, op, where
from .terms import Term, reshaped, unshaped
from .tidying import kept_shape

Rule: TypeAlias = Callable[[Term, Found], Term | None]

_RULES: list[tuple[Pattern, Rule]] = []

x, a, b = anything("x"), number("a"), number("b")
scale, bias = fixed("scale"), fixed("bias")


def fused(term: Term) -> Term:
    for pattern, rule in _RULES:
        for found in pattern.ways(term, {}):
            if layer := rule(term, found):
                return layer
    return term


def _rule(pattern: Pattern) -> Callable[[Rule], Rule]:
    def enter(rule: Rule) -> Rule:
        _RULES.append((pattern, rule))
        return rule

    return enter


def _activation(kind: str, formula: Pattern, *parameters: str | float) -> None:
    """A parameter is a number, or the name of one in the formula."""

    @_rule(formula)
    def rule(term: Term, found: Found) -> Term | None:
        if not found["x"].dtype.startswith("float"):
            return None
        values = tuple(found[each] if isinstance(each, str) else each for each in parameters)
        return term.becomes("activation", found["x"], kind=kind, parameters=values)


def _activated(kind: str, operand: Pattern, *parameters: float) -> Pattern:
    return op("activation", operand, kind=kind, parameters=parameters)


_curve = op("expm1", where(op("gt", x, 0), 0, x))
_cubic = (x + op("integer_pow", x, y=3) * 0.044715) * math.sqrt(2 / math.pi)
_gelu_tanh = x * ((op("tanh", _cubic) + 1) * 0.5)
_softplus = where(op("ne", x, x), x, _activated("relu", x) + op("log1p", op("exp", -op("abs", x))))

_activation("relu", op("max", x, 0))
_activation("hard_tanh", op("min", _activated("relu", x), 6), 0, 6)
_activation("hard_tanh", where(op("gt", x, 1), 1, where(op("lt", x, -1), -1, x)))
_activation("leaky_relu", where(op("ge", x, 0), x, x * a), "a")
_activation("elu", where(op("gt", x, 0), x, _curve))
_activation("elu", where(op("gt", x, 0), x, _curve * a), "a")
_activation("selu", _activated("elu", x, 1.6732632) * 1.0507009873554805)
_activation("celu", _activated("relu", x) + op("expm1", op("min", x, 0)))
_activation("celu", _activated("relu", x) + op("expm1", op("min", x, 0) / a) * a, "a")
_activation("gelu_tanh", _gelu_tanh)
_activation("gelu", x * 0.5 * op("erfc", -x * math.sqrt(0.5)))
_activation("silu", x * op("logistic", x))
_activation("softplus", _softplus)
_activation("mish", x * op("tanh", _activated("softplus", x)))
_activation("softsign", x / (op("abs", x) + 1))
_activation("softsign", where(op("eq", op("abs", x), math.inf), op("sign", x), _activated("softsign", x)))
_activation("hard_sigmoid", _activated("hard_tanh", x + 3, 0, 6) / 6)
_activation("hard_swish", x * _activated("hard_sigmoid", x))


@_rule(op("min", op("max", x, a), b))
def _clip(term: Term, found: Found) -> Term | None:
    if not found["a"] <= found["b"]:
        return None
    return term.becomes("clip", found["x"], low=found["a"], high=found["b"])


@_rule(op("reduce_sum", x).named("sum") / count("n"))
def _mean(term: Term, found: Found) -> Term | None:
    total = found["sum"]
    is_mean = found["n"] * total.size == found["x"].size and term.dtype.startswith("float")
    return term.becomes("mean", found["x"], **total.settings) if is_mean else None


@_rule(op("reduce_window_sum", x).named("sum") / a)
def _average_pool(term: Term, found: Found) -> Term | None:
    settings = found["sum"].settings
    is_mean = found["a"] == sizes.product(settings["window_dimensions"]) and term.dtype.startswith("float")
    return term.becomes("average_pool", found["x"], **settings) if is_mean else None


_shifted = x - op("reduce_max", x, axes=..., keep=True)
_total = op("reduce_sum", op("exp", _shifted), axes=..., keep=True)


@_rule((op("exp", _shifted) / _total) | (_shifted - op("log", _total)))
def _softmax(term: Term, found: Found) -> Term | None:
    if len(found["axes"]) != 1:
        return None
    return term.becomes("softmax", found["x"], axis=found["axes"][0], log=term.primitive == "sub")


def _average(operand: Pattern) -> Pattern:
    return loosely(op("mean", operand, axes=...))


def _inverse_deviation(variance: Pattern) -> Pattern:
    return op("rsqrt", variance + number("epsilon")).named("deviation")


_mean_square = _average(op("square", x))
_centre = _average(x).named("mean")
_variance = (_mean_square - op("square", _average(x))) | _average(
    op("square", x - op("mean", x, axes=..., keep=True))
)
_variance = loosely(_variance | _activated("relu", _variance))
_inverse = _inverse_deviation(_variance)
_deviation = op("sqrt", _variance + number("epsilon")).named("deviation")
_rms = _inverse_deviation(_mean_square)


@_rule(
    ((x - _centre) * (_inverse | _inverse * scale))
    | ((x - _centre) / _deviation)
    | (x * (_rms | _rms * scale))
    | (x * (_inverse * scale) + (-_centre * (_inverse * scale) + bias))  # as Keras has it
)
def _norm(term: Term, found: Found) -> Term | None:
    operand, axes = found["x"], found["axes"]
    statistics = [found[name] for name in ("mean", "deviation") if name in found]
    are_last = axes == tuple(range(operand.rank - len(axes), operand.rank))
    if not are_last or any(each.shape != kept_shape(operand, axes) for each in statistics):
        return None
    roles = [role for role in ("scale", "bias") if role in found]
    weights = [_over_last_axes(found[role], term, len(axes)) for role in roles]
    if None in weights or found["epsilon"] < 0:
        return None
    settings = {"axes": len(axes), "epsilon": found["epsilon"], "centred": "mean" in found}
    return term.becomes("norm", operand, *filter(None, weights), **settings)


@_rule((op("norm", x).named("norm") * scale) | (op("norm", x, scale).named("norm") + bias))
def _norm_with_weights(term: Term, found: Found) -> Term | None:
    norm = found["norm"]
    weight = _over_last_axes(found.get("bias") or found["scale"], norm, norm.settings["axes"])
    return weight and term.becomes("norm", *norm.inputs, weight, **norm.settings)


@_rule((x - fixed("mean")) * (op("rsqrt", fixed("variance") + number("epsilon")) * scale) + bias)
def _batch_norm(term: Term, found: Found) -> Term | None:
    weights = [_over_last_axes(found[role], found["x"], 1) for role in ("scale", "bias", "mean", "variance")]
    if None in weights or found["x"].is_fixed or found["epsilon"] < 0:
        return None
    return term.becomes("batch_norm", found["x"], *filter(None, weights), epsilon=found["epsilon"])


def _over_last_axes(weight: Term, whole: Term, rank: int) -> Term | None:
    """The weight in the shape of the last axes, if it has a number for each of their entries and no more."""
    last = whole.shape[-rank:]
    fits = bool(last) and weight.shape_among(whole.rank) == (1,) * (whole.rank - rank) + last
    return reshaped(weight, last) if fits else None


@_rule(op("dot_general", anything("lhs"), anything("rhs")).named("product") + bias)
def _dense(term: Term, found: Found) -> Term | None:
    lhs, rhs, product = found["lhs"], found["rhs"], found["product"]
    (summed, _), (stacked, _) = product.settings["dimension_numbers"]
    if stacked or lhs.is_fixed == rhs.is_fixed or not lhs.dtype == rhs.dtype == term.dtype:
        return None
    from_lhs = lhs.rank - len(summed)
    own = [size if (dim < from_lhs) == lhs.is_fixed else 1 for dim, size in enumerate(product.shape)]
    if found["bias"].shape_among(product.rank) != tuple(own) or found["bias"].number is not None:
        return None
    offsets = reshaped(found["bias"], [sizes.product(own)])
    return term.becomes("dense", lhs, rhs, offsets, is_weight_first=lhs.is_fixed, **product.settings)


@_rule(loosely(op("conv_general_dilated", x, fixed("kernel"))).named("result") + bias)
def _convolution(term: Term, found: Found) -> Term | None:
    conv = unshaped(found["result"])
    channel = conv.settings["dimension_numbers"]["out_spec"][1]
    own = tuple(size if dim == channel else 1 for dim, size in enumerate(conv.shape))
    is_same = found["result"].shape_among(conv.rank) == conv.shape  # a batch of one may have been dropped
    if not is_same or found["bias"].shape_among(conv.rank) != own:
        return None
    offsets = reshaped(found["bias"], [conv.shape[channel]])
    return reshaped(conv.becomes(conv.primitive, *conv.inputs, offsets, **conv.settings), term.shape)
