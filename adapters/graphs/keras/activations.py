"""Keras's activations: by name, as layers, and as functions with arguments."""

import math

from ...formats.containers.checkpoint import Data
from ...ir import activations
from ...spec import spec
from ..flow import arithmetic, views
from ..flow.flow import Flow
from . import formulas
from .call import GIVE_THE_CODE, KERAS_PACKAGES, Call, Function, Table
from .formulas import add, divide, fixed, multiply, subtract

# The names that the IR has an activation for.
PLAIN = (
    "celu", "elu", "exp", "exponential", "gelu", "hard_sigmoid", "hard_silu", "hard_swish", "hard_tanh",
    "leaky_relu", "linear", "log_softmax", "mish", "relu", "relu6", "selu", "sigmoid", "silu", "softmax",
    "softplus", "softsign", "swish", "tanh",
)  # fmt: skip
# Keras 2 stores the author's own function as a bare name too, so only these can be trusted there.
_IN_KERAS2 = {*PLAIN, "log_sigmoid"} - {"celu", "hard_silu", "hard_swish", "hard_tanh"}
# Functions whose defaults differ from those of the Keras activation of the same name.
_OTHER_DEFAULTS = {
    ("keras.ops", "gelu"): "gelu_tanh",
    ("keras.src.ops", "gelu"): "gelu_tanh",
    ("jax", "gelu"): "gelu_tanh",
    ("jax", "leaky_relu"): "leaky_relu:0.01",
}


def apply(call: Call, x: Flow, setting: Data) -> Flow:
    """A layer's `activation`: a name, a function or a layer. `linear` adds nothing."""
    if setting in (None, "linear"):
        return x
    y: Flow
    if layer := _as_layer(setting):
        y = call.inner(layer, x)
    elif (name := _own_name(call, setting)) in COMPOSED:
        y = COMPOSED[name](call, x)
    else:
        y = _stated(call, x, text(call, setting))
    return y


def text(call: Call, setting: Data) -> str:
    """An activation as a spec spells it, for a recurrent cell."""
    if (layer := _as_layer(setting)) and layer["class_name"] in _SPELLINGS:
        return _spelled(call.child(layer))
    name = _own_name(call, setting or "linear")
    if name not in PLAIN:
        raise call.refusal(f"has the activation '{name}', which is not supported inside a recurrent cell")
    module = setting["module"] if isinstance(setting, dict) else ""
    for (package, function), meaning in _OTHER_DEFAULTS.items():
        if name == function and f"{module}.".startswith(f"{package}."):
            return meaning
    return activations.show(activations.parse(name, "it", call.g.net.weights.framework.dialect))


def _as_layer(setting: Data) -> Data:
    if isinstance(setting, str):
        return {"class_name": setting, "config": {}} if setting in LAYERS else None
    return (
        setting
        if setting and isinstance(setting.get("config"), dict) and "name" in setting["config"]
        else None
    )


def _own_name(call: Call, setting: Data) -> str:
    """The name of a function, if it is Keras's own or its back end's."""
    if isinstance(setting, dict):
        name = setting["config"] if isinstance(setting["config"], str) else setting["class_name"]
        is_own = str(setting.get("module")).partition(".")[0] in (*KERAS_PACKAGES, "jax")
    else:
        name = setting
        is_own = not call.is_keras2 or name.removesuffix("_v2") in _IN_KERAS2
    known = str(name).removesuffix("_v2")
    if not is_own or (known not in PLAIN and known not in COMPOSED):
        raise call.refusal(
            f"has the custom activation '{name}', whose code is not in the file", GIVE_THE_CODE
        )
    return known


def _stated(call: Call, x: Flow, spelled: str) -> Flow:
    if activations.parse(spelled, "it").reads_last_axis:
        x, _ = arithmetic.along(call.g, x, [-1], "a softmax")
    return call.g.add(spec.Activation(activation=spelled), x)


# Layers


def _relu(call: Call, max_value: float | None = None, negative_slope: float = 0, threshold: float = 0) -> str:
    if not threshold and max_value is None:
        return f"leaky_relu:{negative_slope}" if negative_slope else "relu"
    cap = math.inf if max_value is None else max_value
    return f"threshold_relu:{negative_slope or 0}:{threshold or 0}:{cap}"


def _leaky_relu(call: Call, negative_slope: float | None = None, alpha: float = 0.3) -> str:
    return f"leaky_relu:{alpha if negative_slope is None else negative_slope}"


_SPELLINGS: Table = {
    "ReLU": _relu,
    "LeakyReLU": _leaky_relu,
    "ELU": lambda call, alpha=1.0: f"elu:{alpha}",
    "ThresholdedReLU": lambda call, theta=1.0: f"threshold_relu:0:{theta}",
}


def _spelled(call: Call) -> str:
    return str(call.apply(_SPELLINGS[call.kind], [], call.config))


def _spelled_layer(call: Call, inputs: Flow, **settings: Data) -> Flow:
    return _stated(call, inputs, _spelled(call))


def activation_layer(call: Call, inputs: Flow, activation: Data) -> Flow:
    if activation in (None, "linear"):
        return _stated(call, inputs, "identity")
    return apply(call, inputs, activation)


def softmax_layer(call: Call, inputs: Flow, mask: Data = None, axis: Data = -1) -> Flow:
    if mask is None:
        return softmax(call, inputs, axis)
    allowed = call.tensor(mask)
    if allowed.kind != "bool":
        allowed = arithmetic.compare(call.g, "greater", allowed, 0.5)
    dims = formulas.dims_of(inputs, axis)
    return formulas.masked_softmax(call.g, inputs, dims, [allowed], zeroes_masked_scores(call))


def zeroes_masked_scores(call: Call) -> bool:
    return call.release >= (3, 11)


def prelu(call: Call, inputs: Flow) -> Flow:
    return call.each_row(spec.PRelu(weights=call.weights()), inputs)


LAYERS: Table = {
    **dict.fromkeys(_SPELLINGS, _spelled_layer),
    "Activation": activation_layer,
    "Softmax": softmax_layer,
    "PReLU": prelu,
}


# Functions


def plain(spelled: str) -> Function:
    return lambda call, x: _stated(call, x, spelled)


def softmax(call: Call, x: Flow, axis: Data = -1) -> Flow:
    dims = formulas.dims_of(x, axis)
    return arithmetic.softmax(call.g, x, dims[0]) if len(dims) == 1 else formulas.softmax(call.g, x, dims)


def log_softmax(call: Call, x: Flow, axis: int = -1) -> Flow:
    return arithmetic.softmax(call.g, x, axis, log=True)


def gelu(call: Call, x: Flow, approximate: bool = True) -> Flow:
    return _stated(call, x, "gelu_tanh" if approximate else "gelu")


def glu(call: Call, x: Flow, axis: int = -1) -> Flow:
    value, gate = views.split(call.g, x, [x.size(axis) // 2] * 2, axis)
    return multiply(call.g, value, fixed(call.g, gate, "sigmoid"))


def hard_shrink(call: Call, x: Flow, threshold: float = 0.5) -> Flow:
    g = call.g
    return arithmetic.where(
        g, arithmetic.compare(g, "greater", arithmetic.function(g, "abs", x), threshold), x, 0
    )


def soft_shrink(call: Call, x: Flow, threshold: float = 0.5) -> Flow:
    return subtract(call.g, x, arithmetic.clip(call.g, x, -threshold, threshold))


def tanh_shrink(call: Call, x: Flow) -> Flow:
    return subtract(call.g, x, fixed(call.g, x, "tanh"))


def log_sigmoid(call: Call, x: Flow) -> Flow:
    return multiply(call.g, fixed(call.g, multiply(call.g, x, -1), "softplus"), -1)


def sparse_sigmoid(call: Call, x: Flow) -> Flow:
    return fixed(call.g, x, "hard_sigmoid", 0.5)


def sparse_plus(call: Call, x: Flow) -> Flow:
    ramp = sparse_sigmoid(call, x)
    return add(call.g, multiply(call.g, ramp, ramp), fixed(call.g, subtract(call.g, x, 1), "relu"))


def squareplus(call: Call, x: Flow, b: float = 4) -> Flow:
    g = call.g
    return divide(g, add(g, x, formulas.sqrt(g, add(g, multiply(g, x, x), b))), 2)


def sparsemax(call: Call, x: Flow, axis: int = -1) -> Flow:
    """x less a threshold: the largest (sum - 1) / count over the sets of entries above some entry."""
    g, dim = call.g, x.dim(axis)
    others = views.unsqueeze(g, x, dim)
    is_above = arithmetic.compare(g, "greater_equal", others, views.unsqueeze(g, x, dim + 1))
    sums = arithmetic.reduce(g, "sum", multiply(g, others, is_above), [dim + 1])
    candidates = divide(g, subtract(g, sums, 1), arithmetic.reduce(g, "sum", is_above, [dim + 1]))
    return fixed(g, subtract(g, x, arithmetic.reduce(g, "max", candidates, [dim], keep=True)), "relu")


def threshold(call: Call, x: Flow, threshold: float, default_value: float) -> Flow:
    return arithmetic.where(call.g, arithmetic.compare(call.g, "greater", x, threshold), x, default_value)


COMPOSED: Table = {
    "glu": glu,
    "hard_shrink": hard_shrink,
    "log_sigmoid": log_sigmoid,
    "soft_shrink": soft_shrink,
    "sparse_plus": sparse_plus,
    "sparse_sigmoid": sparse_sigmoid,
    "sparsemax": sparsemax,
    "squareplus": squareplus,
    "tanh_shrink": tanh_shrink,
}

OPERATIONS: Table = {
    **{name.title().replace("_", ""): function for name, function in COMPOSED.items()},
    **{
        name.title().replace("_", ""): plain(name)
        for name in (
            "exp", "hard_sigmoid", "hard_silu", "hard_tanh", "relu", "relu6", "selu", "sigmoid", "silu",
            "softplus", "softsign", "tanh",
        )
    },
    "Celu": lambda call, x, alpha=1.0: _stated(call, x, f"celu:{alpha}"),
    "Elu": lambda call, x, alpha=1.0: _stated(call, x, f"elu:{alpha}"),
    "Gelu": gelu,
    "LeakyRelu": lambda call, x, negative_slope=0.2: _stated(call, x, f"leaky_relu:{negative_slope}"),
    "LogSoftmax": log_softmax,
    "Softmax": softmax,
    "Threshold": threshold,
}  # fmt: skip
