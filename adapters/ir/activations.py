"""Activations by name: what flags, specs, configs and frameworks call them."""

import math
import re

from ..errors import RefusedError, suggestion
from .ops import Activation

# Each kind with the defaults of its parameters, which text gives after colons: `leaky_relu:0.2`.
PARAMETERS: dict[str, tuple[float, ...]] = {
    "identity": (),
    "relu": (),
    "tanh": (),
    "elu": (1.0,),  # alpha
    "selu": (),
    "gelu": (),
    "gelu_tanh": (),
    "silu": (),
    "leaky_relu": (0.01,),  # slope
    "sigmoid": (),
    "softplus": (),
    "mish": (),
    "celu": (1.0,),  # alpha
    "softsign": (),
    "exp": (),
    "hard_sigmoid": (1 / 6,),  # slope
    "hard_swish": (1 / 6,),  # slope
    "hard_tanh": (-1.0, 1.0),  # low, high
    "threshold_relu": (0.0, 0.0, math.inf),  # slope, threshold, cap
    "softmax": (),
    "log_softmax": (),
}

_ALIASES = {kind.replace("_", ""): kind for kind in PARAMETERS} | {
    "linear": "identity",
    "none": "identity",
    "swish": "silu",
    "lrelu": "leaky_relu",
    "leaky": "leaky_relu",
    "logistic": "sigmoid",
    "geluexact": "gelu",
    "geluerf": "gelu",
    "gelunew": "gelu_tanh",
    "geluapprox": "gelu_tanh",
    "geluapproximate": "gelu_tanh",
    "gelupytorchtanh": "gelu_tanh",
    "exponential": "exp",
    "hardsilu": "hard_swish",
    "relu6": "hard_tanh:0:6",
}

_DIALECTS = {
    "flax": {"gelu": "gelu_tanh"},
    "brax": {"gelu": "gelu_tanh"},
    "keras": {"leakyrelu": "leaky_relu:0.2"},
    "keras2": {"leakyrelu": "leaky_relu:0.2", "hardsigmoid": "hard_sigmoid:0.2"},
    "rsl_rl": {"crelu": "celu"},
}


def make(kind: str, *parameters: float) -> Activation:
    return Activation(kind, (*map(float, parameters), *PARAMETERS[kind][len(parameters) :]))


IDENTITY, RELU, TANH, SIGMOID = make("identity"), make("relu"), make("tanh"), make("sigmoid")

# What a search tries for a hidden layer, and for the end of a network.
_USUAL = "identity relu tanh elu selu gelu gelu_tanh silu leaky_relu sigmoid softplus mish"
HIDDEN = (*map(make, _USUAL.split()), make("leaky_relu", 0.2))
FINAL = (*HIDDEN, make("softmax"), make("log_softmax"))


def lookup(name: str, dialect: str = "") -> Activation | None:
    """What a name means to a framework. Class paths such as `torch.nn.Tanh` count as their last part."""
    head, *numbers = name.strip().split(":")
    word = re.sub(r"[^a-z0-9]", "", head.lower().removesuffix("()").rpartition(".")[2])
    meaning = _DIALECTS.get(dialect, {}).get(word) or _ALIASES.get(word)
    if meaning is None or "(" in head.removesuffix("()"):
        return None
    kind, *defaults = meaning.split(":")
    try:
        parameters = [float(number) for number in numbers or defaults]
    except ValueError:
        return None
    if len(parameters) > len(PARAMETERS[kind]) or any(map(math.isnan, parameters)):
        return None
    return make(kind, *parameters)


def parse(name: str, where: str, dialect: str = "") -> Activation:
    """As `lookup`, but an unknown name is refused."""
    if (activation := lookup(name, dialect)) is None:
        raise RefusedError(f"{where} names the unknown activation '{name}'. {suggestion(name, PARAMETERS)}")
    return activation


def show(activation: Activation) -> str:
    """The text that `parse` turns back into this activation."""
    if activation.parameters == PARAMETERS[activation.kind]:
        return activation.kind
    return ":".join([activation.kind, *map(repr, activation.parameters)])
