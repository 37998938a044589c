"""Keras's activations: by name, as layers, and as functions with arguments."""

import math

from ...formats.containers.checkpoint import Data
from ...ir import Value, activations, ops
from ...ir.formulas import arithmetic, layers, reductions, views
from ...ir.formulas.arithmetic import activate, compare, where
from . import formulas
from .call import GIVE_THE_CODE, KERAS_PACKAGES, Call, Function, Table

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


def apply(call: Call, x: Value, setting: Data) -> Value:
    """A layer's `activation`: a name, a function or a layer. `linear` adds nothing."""
    if setting in (None, "linear"):
        return x
    y: Value
    if layer := _as_layer(setting):
        y = call.inner(layer, x).value
    elif (name := _own_name(call, setting)) in COMPOSED:
        y = COMPOSED[name](call, x)
    else:
        y = _stated(x, text(call, setting))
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
    return activations.show(activations.parse(name, "it", call.net.weights.framework.dialect))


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


def _stated(x: Value, spelled: str) -> Value:
    activation = activations.parse(spelled, "it")
    return activate(x, activation.kind, *activation.parameters)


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


def _spelled_layer(call: Call, inputs: Value, **settings: Data) -> Value:
    return _stated(inputs, _spelled(call))


def activation_layer(call: Call, inputs: Value, activation: Data) -> Value:
    if activation in (None, "linear") and inputs.is_float:
        return _stated(inputs, "identity")
    if layer := _as_layer(activation):  # which sees the mask
        y: Value = call.inner(layer, call.given["inputs"]).value
        return y
    return apply(call, inputs, activation)


def softmax_layer(call: Call, inputs: Value, mask: Data = None, axis: Data = -1) -> Value:
    if mask is None:
        return softmax(call, inputs, axis)
    allowed = call.tensor(mask)
    if allowed.dtype != "bool":
        allowed = compare("greater", allowed, 0.5)
    return formulas.softmax(inputs, formulas.axes_of(inputs, axis), [allowed], zeroes_masked_scores(call))


def zeroes_masked_scores(call: Call) -> bool:
    return call.release >= (3, 11)


def prelu(call: Call, inputs: Value) -> Value:
    return layers.with_roles(ops.PRelu(), inputs, call.stored("alpha"))


LAYERS: Table = {
    **dict.fromkeys(_SPELLINGS, _spelled_layer),
    "Activation": activation_layer,
    "Softmax": softmax_layer,
    "PReLU": prelu,
}


# Functions


def plain(spelled: str) -> Function:
    return lambda call, x: _stated(x, spelled)


def softmax(call: Call, x: Value, axis: Data = -1) -> Value:
    return formulas.softmax(x, formulas.axes_of(x, axis))


def log_softmax(call: Call, x: Value, axis: int = -1) -> Value:
    return reductions.softmax(x, axis, log=True)


def gelu(call: Call, x: Value, approximate: bool = True) -> Value:
    return activate(x, "gelu_tanh" if approximate else "gelu")


def glu(call: Call, x: Value, axis: int = -1) -> Value:
    value, gate = views.split(x, [x.size(axis) // 2] * 2, axis)
    return value * activate(gate, "sigmoid")


def hard_shrink(call: Call, x: Value, threshold: float = 0.5) -> Value:
    return where(compare("greater", arithmetic.absolute(x), threshold), x, 0)


def soft_shrink(call: Call, x: Value, threshold: float = 0.5) -> Value:
    return x - arithmetic.clip(x, -threshold, threshold)


def tanh_shrink(call: Call, x: Value) -> Value:
    return x - activate(x, "tanh")


def log_sigmoid(call: Call, x: Value) -> Value:
    return -activate(-x, "softplus")


def sparse_sigmoid(call: Call, x: Value) -> Value:
    return activate(x, "hard_sigmoid", 0.5)


def sparse_plus(call: Call, x: Value) -> Value:
    ramp = sparse_sigmoid(call, x)
    return ramp * ramp + activate(x - 1, "relu")


def squareplus(call: Call, x: Value, b: float = 4) -> Value:
    return (x + arithmetic.sqrt(x * x + b)) / 2


def sparsemax(call: Call, x: Value, axis: int = -1) -> Value:
    """x less a threshold: the largest (sum - 1) / count over the sets of its largest entries."""
    falling, _ = reductions.top_k(x, x.size(axis), axis)
    candidates = (reductions.running_sum(falling, axis) - 1) / (views.positions(x, axis) + 1)
    return activate(x - reductions.reduce("max", candidates, [axis], keep=True), "relu")


def threshold(call: Call, x: Value, threshold: float, default_value: float) -> Value:
    return where(compare("greater", x, threshold), x, default_value)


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
    "Celu": lambda call, x, alpha=1.0: _stated(x, f"celu:{alpha}"),
    "Elu": lambda call, x, alpha=1.0: _stated(x, f"elu:{alpha}"),
    "Gelu": gelu,
    "LeakyRelu": lambda call, x, negative_slope=0.2: _stated(x, f"leaky_relu:{negative_slope}"),
    "LogSoftmax": log_softmax,
    "Softmax": softmax,
    "Threshold": threshold,
}  # fmt: skip
