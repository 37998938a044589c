"""Activations, arithmetic and conversions."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from .. import dtypes, ops
from ..tensor import Array

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_ERF_STEPS, _ERF_END = 2048, 6  # from 6 on, erf is 1 in float64


@cache
def _erf_table() -> tuple[Array, Array]:
    """The function and its slope, at each step from 0."""
    places = [step / _ERF_STEPS for step in range(_ERF_END * _ERF_STEPS + 1)]
    slopes = [2 / math.sqrt(math.pi) * math.exp(-x * x) for x in places]
    return np.array([math.erf(x) for x in places]), np.array(slopes)


def _erf(x: Array) -> Array:
    """NumPy has none. Four terms of its series about the nearest step are exact to float64's last digit."""
    values, slopes = _erf_table()
    size = np.minimum(np.abs(x), _ERF_END)
    steps = np.rint(np.fmax(size, 0) * _ERF_STEPS)  # NaN takes the step 0, and stays in `d`
    near, index = steps / _ERF_STEPS, steps.astype(np.intp)
    d, square = size - near, near * near
    series = d * (1 + d * (d * ((2 * square - 1) / 3 + d * near * (0.5 - square / 3)) - near))
    return np.asarray(np.copysign(values[index] + slopes[index] * series, x))


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _log_softmax(x: Array) -> Array:
    shifted: Array = x - x.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))


def _threshold_relu(x: Array, slope: float, edge: float, cap: float) -> Array:
    """The edge is a float32, and so an input of 0.3 is not above an edge of 0.3."""
    return np.where(x > np.float32(edge), np.minimum(x, cap), slope * (x - edge))


_ACTIVATIONS: dict[str, Callable[..., Array]] = {
    "identity": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
    "elu": lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x)),
    "selu": lambda x: _SELU_SCALE * np.where(x > 0, x, _SELU_ALPHA * np.expm1(x)),
    "gelu": lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x))) / 2,
    "silu": lambda x: x * _sigmoid(x),
    "leaky_relu": lambda x, slope: np.where(x > 0, x, slope * x),
    "sigmoid": _sigmoid,
    "softplus": _softplus,
    "mish": lambda x: x * np.tanh(_softplus(x)),
    "celu": lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x / alpha)),
    "softsign": lambda x: x / (1 + np.abs(x)),
    "exp": np.exp,
    "hard_sigmoid": lambda x, slope: np.clip(slope * x + 0.5, 0, 1),
    "hard_swish": lambda x, slope: x * np.clip(slope * x + 0.5, 0, 1),
    "hard_tanh": np.clip,
    "threshold_relu": _threshold_relu,
    "softmax": lambda x: np.exp(_log_softmax(x)),
    "log_softmax": _log_softmax,
}


def activate(activation: ops.Activation, x: Array) -> Array:
    return _ACTIVATIONS[activation.kind](x, *activation.parameters)


def math_function(kind: ops.Function, x: Array) -> Array:
    """NumPy has all but one of them under the same name."""
    return _erf(x) if kind == "erf" else np.asarray(getattr(np, kind)(x))


def combine(kind: ops.Combination, a: Array, b: Array) -> Array:
    if a.dtype == np.bool_:
        return combine(kind, a.astype(np.int64), b.astype(np.int64)).astype(bool)
    if a.dtype.kind == "f":
        return np.asarray(np.trunc(a / b) if kind == "truncate_divide" else getattr(np, kind)(a, b))
    if kind == "power":  # of an integer, a negative power is cut to 0 unless that integer is 1 or -1
        return np.asarray(np.where((b < 0) & (np.abs(a) != 1), 0, np.power(a, np.abs(b))), a.dtype)
    if kind in ("floor_divide", "truncate_divide", "remainder", "fmod"):
        b = np.where(b == 0, 1, b).astype(a.dtype)
    return np.asarray((a - np.fmod(a, b)) // b if kind == "truncate_divide" else getattr(np, kind)(a, b))


def widened(x: Array, dtype: str) -> Array:
    """Numbers as the forward holds a value of this dtype."""
    return x.astype(np.float64 if dtypes.is_float(dtype) else dtype, copy=False)


def converted(x: Array, dtype: str) -> Array:
    """A float reaches a narrow integer by way of int64, so that it wraps round as integers do."""
    if x.dtype.kind == "f" and dtypes.is_integer(dtype):
        x = x.astype(np.int64)
    return widened(x.astype(dtype), dtype)
