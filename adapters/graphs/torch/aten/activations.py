"""torch's activations, and the dropouts that do nothing at inference."""

from collections.abc import Callable

from ....spec import spec
from ...flow import arithmetic, layers, views
from ...flow.arithmetic import activate, compare, function, where
from ...flow.flow import Flow, Graph, Operand
from .arithmetic import add, clamp, mul, neg, sub
from .table import TABLE, Argument, aten, in_training_mode, number


def _plain(kind: str) -> Callable[[Graph, Flow], Flow]:
    return lambda g, self: activate(g, self, kind)


TABLE.update({name: _plain(name) for name in ("relu", "tanh", "sigmoid", "selu", "silu", "mish")})
TABLE.update(hardsigmoid=_plain("hard_sigmoid"), hardswish=_plain("hard_swish"))


@aten()
def relu6(g: Graph, self: Flow) -> Flow:
    return activate(g, self, "hard_tanh", 0, 6)


@aten()
def hardtanh(g: Graph, self: Flow, min_val: Operand = -1, max_val: Operand = 1) -> Flow:
    return activate(g, self, "hard_tanh", number(g, min_val), number(g, max_val))


@aten()
def leaky_relu(g: Graph, self: Flow, negative_slope: Operand = 0.01) -> Flow:
    return activate(g, self, "leaky_relu", number(g, negative_slope))


@aten()
def elu(g: Graph, self: Flow, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Flow:
    if input_scale == 1:
        y = activate(g, self, "elu", alpha)
    else:
        below = mul(g, sub(g, activate(g, mul(g, clamp(g, self, max=0), input_scale), "exp"), 1), alpha)
        y = where(g, compare(g, "greater", self, 0), self, below)
    return y if scale == 1 else mul(g, y, scale)


@aten()
def celu(g: Graph, self: Flow, alpha: float = 1) -> Flow:
    return activate(g, self, "celu", alpha) if alpha > 0 else elu(g, self, alpha, 1, 1 / alpha)


@aten()
def gelu(g: Graph, self: Flow, approximate: str = "none") -> Flow:
    return activate(g, self, "gelu_tanh" if approximate == "tanh" else "gelu")


@aten()
def softplus(g: Graph, self: Flow, beta: float = 1, threshold: float = 20) -> Flow:
    scaled = self if beta == 1 else mul(g, self, beta)
    y = activate(g, scaled, "softplus")
    y = y if beta == 1 else mul(g, y, 1 / beta)
    # From 15 on, float32 cannot tell the curve from the line.
    return y if threshold >= 15 else where(g, compare(g, "greater", scaled, threshold), self, y)


@aten()
def log_sigmoid(g: Graph, self: Flow) -> Flow:
    return neg(g, softplus(g, neg(g, self)))


@aten()
def threshold(g: Graph, self: Flow, threshold: float, value: float) -> Flow:
    return where(g, compare(g, "less_equal", self, threshold), value, self)


@aten()
def hardshrink(g: Graph, self: Flow, lambd: float = 0.5) -> Flow:
    return where(g, compare(g, "greater", function(g, "abs", self), lambd), self, 0)


@aten()
def softshrink(g: Graph, self: Flow, lambd: float = 0.5) -> Flow:
    return sub(g, self, clamp(g, self, -lambd, lambd))


@aten()
def rrelu(
    g: Graph,
    self: Flow,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    generator: None = None,
) -> Flow:
    if training:
        raise in_training_mode(g, "an RReLU")
    return leaky_relu(g, self, (lower + upper) / 2)


@aten()
def rrelu_with_noise_functional(g: Graph, self: Flow, noise: Flow, *settings: Argument) -> tuple[Flow, Flow]:
    return rrelu(g, self, *settings), noise


@aten()
def prelu(g: Graph, self: Flow, weight: Flow) -> Flow:
    if not weight.is_shared:
        return add(g, activate(g, self, "relu"), mul(g, clamp(g, self, max=0), weight))
    entry = spec.PRelu(weights=g.weights(weight=weight), channels=g.channels("first"))
    if weight.shape in ((), (1,)) or self.rank < 2:
        return g.add(entry, self)
    return layers.apply(g, entry, self)


@aten()
def glu(g: Graph, self: Flow, dim: int = -1) -> Flow:
    value, gate = views.split(g, self, [self.size(dim) // 2] * 2, dim)
    return mul(g, value, activate(g, gate, "sigmoid"))


@aten("softmax", "_softmax")
def softmax(g: Graph, self: Flow, dim: int, dtype: Argument = None) -> Flow:
    return arithmetic.softmax(g, self, dim)


@aten("log_softmax", "_log_softmax")
def log_softmax(g: Graph, self: Flow, dim: int, dtype: Argument = None) -> Flow:
    return arithmetic.softmax(g, self, dim, log=True)


@aten("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
def dropout(g: Graph, input: Flow, p: float, train: bool) -> Flow:
    if train and p:
        raise in_training_mode(g, "dropout")
    return input
