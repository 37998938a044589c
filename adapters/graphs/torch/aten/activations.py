"""torch's activations, and the dropouts that do nothing at inference."""

import math
from collections.abc import Callable

from ....ir import Operand, Value, apply, ops, shapes
from ....ir.formulas import arithmetic, layers, reductions, views
from ....ir.formulas.arithmetic import activate, cast, clip, compare, where
from .table import TABLE, Argument, TrainingModeError, aten, dtype_for, number
from .views import chunk


def _plain(kind: str) -> Callable[[Value], Value]:
    return lambda self: activate(self, kind)


TABLE.update({name: _plain(name) for name in ("relu", "tanh", "sigmoid", "selu", "silu", "mish", "exp")})
TABLE.update(hardsigmoid=_plain("hard_sigmoid"), hardswish=_plain("hard_swish"))


@aten()
def relu6(self: Value) -> Value:
    return activate(self, "hard_tanh", 0, 6)


@aten()
def hardtanh(self: Value, min_val: Operand = -1, max_val: Operand = 1) -> Value:
    return activate(self, "hard_tanh", number(min_val), number(max_val))


@aten()
def leaky_relu(self: Value, negative_slope: Operand = 0.01) -> Value:
    return activate(self, "leaky_relu", number(negative_slope))


@aten()
def elu(self: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    if input_scale == 1:
        y = activate(self, "elu", alpha)
    else:
        below = (arithmetic.exp(clip(self, None, 0) * input_scale) - 1) * alpha
        y = where(compare("greater", self, 0), self, below)
    return y if scale == 1 else y * scale


@aten()
def celu(self: Value, alpha: float = 1) -> Value:
    return activate(self, "celu", alpha) if alpha > 0 else elu(self, alpha, 1, 1 / alpha)


@aten()
def gelu(self: Value, approximate: str = "none") -> Value:
    return activate(self, "gelu_tanh" if approximate == "tanh" else "gelu")


@aten()
def softplus(self: Value, beta: float = 1, threshold: float = 20) -> Value:
    scaled = self if beta == 1 else self * beta
    y = activate(scaled, "softplus")
    y = y if beta == 1 else y / beta
    # From 15 on, float32 cannot tell the curve from the line.
    return y if threshold >= 15 else where(compare("greater", scaled, threshold), self, y)


@aten()
def log_sigmoid(self: Value) -> Value:
    return -softplus(-self)


@aten()
def threshold(self: Value, threshold: float, value: float) -> Value:
    return where(compare("less_equal", self, threshold), cast(value, self.dtype), self)


@aten()
def hardshrink(self: Value, lambd: float = 0.5) -> Value:
    return where(compare("less_equal", arithmetic.absolute(self), lambd), 0, self)


@aten()
def softshrink(self: Value, lambd: float = 0.5) -> Value:
    return self - clip(self, -lambd, lambd)


@aten()
def rrelu(
    self: Value, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, generator: None = None
) -> Value:
    if training:
        raise TrainingModeError("an RReLU")
    return leaky_relu(self, (lower + upper) / 2)


@aten()
def rrelu_with_noise_functional(self: Value, noise: Value, *settings: Argument) -> tuple[Value, Value]:
    return rrelu(self, *settings), noise


@aten()
def prelu(self: Value, weight: Value) -> Value:
    if not weight.constant:
        return where(compare("greater", self, 0), self, self * layers.per_channel(weight, self, "first"))
    if self.rank == 0 and shapes.count(weight.shape) == 1:
        weight = views.reshape(weight, [])
    return apply(ops.PRelu("first"), self, weight)


@aten()
def glu(self: Value, dim: int = -1) -> Value:
    value, gate = chunk(self, 2, dim)
    return value * activate(gate, "sigmoid")


@aten()
def softmax(self: Value, dim: int, dtype: int | None = None) -> Value:
    return reductions.softmax(cast(self, dtype_for(dtype, self.dtype)), dim)


@aten()
def log_softmax(self: Value, dim: int, dtype: int | None = None) -> Value:
    return reductions.softmax(cast(self, dtype_for(dtype, self.dtype)), dim, log=True)


@aten("_safe_softmax")
def safe_softmax(self: Value, dim: int, dtype: int | None = None) -> Value:
    """A row that is all masked gives zeros."""
    is_masked = compare("equal", reductions.reduce("max", self, [dim], keep=True), -math.inf)
    return where(is_masked, 0, softmax(where(is_masked, 0, self), dim, dtype))


TABLE["special_expit"] = TABLE["sigmoid"]
TABLE["_softmax"] = lambda self, dim, half_to_float: softmax(self, dim)
TABLE["_log_softmax"] = lambda self, dim, half_to_float: log_softmax(self, dim)


@aten("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout", is_view=True)
def dropout(input: Value, p: float, train: bool) -> Value:
    if train and p:
        raise TrainingModeError("dropout")
    return input
