"""What each Keras layer means, as spec entries."""

import math
import re
from collections.abc import Callable

import numpy as np
from msgspec import Struct

from ... import ir
from ...containers.checkpoint import Data
from ...errors import RefusedError
from ...ir import activations
from ...wiring import spec
from ...wiring.assemble import Wiring

_NO_EFFECT = re.compile(
    r"(Alpha|Gaussian|Spatial)?Dropout(\dD)?|GaussianNoise|ActivityRegularization|Identity|InputLayer"
)
_MERGES = {
    **dict.fromkeys(("Add", "__operators__.add", "math.add"), spec.Add),
    **dict.fromkeys(("Subtract", "math.subtract"), spec.Subtract),
    **dict.fromkeys(("Multiply", "math.multiply"), spec.Multiply),
    **dict.fromkeys(("TrueDivide", "Divide", "math.truediv"), spec.Divide),
    "Maximum": spec.Maximum,
    "Minimum": spec.Minimum,
}


class Call(Struct, frozen=True):
    """One use of a layer. `operands` are its tensors and any plain numbers, in the order of the call."""

    net: Wiring
    kind: str
    config: Data
    weights: Callable[[], str]
    operands: list[ir.Value | float]

    @property
    def x(self) -> ir.Value:
        if len(self.operands) != 1 or not isinstance(self.operands[0], ir.Value):
            raise self.refusal("is called with more than its input")
        return self.operands[0]

    @property
    def channels(self) -> spec.Channels | None:
        return "first" if self.config.get("data_format") == "channels_first" else None

    def add(self, entry: spec.Entry) -> ir.Value:
        return self.net.add(entry, self.x)

    def axes(self) -> list[int]:
        """The layer's `axis`, counted from the end."""
        axes = np.ravel(self.config.get("axis", -1)).tolist()
        return sorted(axis if axis < 0 else axis - len(self.x.shape) - 1 for axis in axes)

    def trailing_axes(self) -> int:
        if self.axes() != list(range(-len(self.axes()), 0)):
            raise self.refusal("acts on an axis other than the last")
        return len(self.axes())

    def activation(self, key: str = "activation") -> str:
        named = self.config.get(key) or "linear"
        if isinstance(named, dict) and named.get("class_name") in _ACTIVATION_LAYERS:
            return _ACTIVATION_LAYERS[named["class_name"]](named["config"])
        if isinstance(named, dict) and str(named.get("module")).startswith(("keras", "tensorflow", "jax.nn")):
            named = named["config"]
        found = (
            activations.lookup(named, self.net.weights.framework.dialect) if isinstance(named, str) else None
        )
        if found is None:
            raise self.refusal(
                f"has the custom activation '{named.get('config') if isinstance(named, dict) else named}'"
            )
        return activations.show(found)

    def refusal(self, problem: str) -> RefusedError:
        return RefusedError(
            f"the {self.kind} layer '{self.config.get('name')}' in {self.net.weights.name} {problem}, so it "
            "cannot be exported from the file. Describe the wiring with --spec, or use Keras's own exporter."
        )


def apply(call: Call) -> ir.Value:
    if _NO_EFFECT.fullmatch(call.kind):
        return call.x
    if call.kind in _MERGES:
        return _merge(call)
    if call.kind in _ACTIVATION_LAYERS:
        if call.kind == "Softmax" and call.trailing_axes() > 1:
            raise call.refusal("acts on several axes at once")
        return call.add(spec.Activation(activation=_ACTIVATION_LAYERS[call.kind](call.config)))
    if call.kind not in _LAYERS:
        code = "holds Python code, which is never run" if "Lambda" in call.kind else "is of no supported kind"
        raise call.refusal("is attention" if "Attention" in call.kind else code)
    return _LAYERS[call.kind](call)


def _relu(config: Data) -> str:
    slope, edge = config.get("negative_slope") or 0, config.get("threshold") or 0
    cap = config.get("max_value")
    if edge == 0 and cap is None:
        return f"leaky_relu:{slope}" if slope else "relu"
    return f"threshold_relu:{slope}:{edge}:{math.inf if cap is None else cap}"


_ACTIVATION_LAYERS: dict[str, Callable[[Data], str]] = {
    "ReLU": _relu,
    "LeakyReLU": lambda config: f"leaky_relu:{config.get('negative_slope', config.get('alpha', 0.3))}",
    "ELU": lambda config: f"elu:{config.get('alpha', 1.0)}",
    "ThresholdedReLU": lambda config: f"threshold_relu:0:{config['theta']}",
    "Softmax": lambda config: "softmax",
    "Relu": lambda config: "relu",
    "Tanh": lambda config: "tanh",
    "Sigmoid": lambda config: "sigmoid",
    "nn.relu": lambda config: "relu",
    "math.tanh": lambda config: "tanh",
}


def _activated(call: Call, entry: spec.Entry) -> ir.Value:
    y, activation = call.add(entry), call.activation()
    return y if activation == "identity" else call.net.add(spec.Activation(activation=activation), y)


def _merge(call: Call) -> ir.Value:
    kind = _MERGES[call.kind]
    values = [operand for operand in call.operands if isinstance(operand, ir.Value)]
    numbers = [operand for operand in call.operands if not isinstance(operand, ir.Value)]
    if not numbers:
        return call.net.add(kind(), *values)
    number, is_first = numbers[0], call.operands[0] is values[0]
    if (
        len(call.operands) != 2
        or kind in (spec.Maximum, spec.Minimum)
        or (kind is spec.Divide and not is_first)
    ):
        raise call.refusal("combines a tensor with a constant in an unsupported way")
    scales = {
        spec.Add: spec.Scale(shift=number),
        spec.Subtract: spec.Scale(mean=number) if is_first else spec.Scale(factor=-1.0, shift=number),
        spec.Multiply: spec.Scale(factor=number),
    }
    return call.net.add(scales.get(kind) or spec.Scale(factor=1 / number), values[0])


def _concatenate(call: Call) -> ir.Value:
    if (axis := call.config.get("axis", -1)) == 0:
        raise call.refusal("joins along the batch")
    return call.net.add(
        spec.Concat(axis=axis - (axis > 0)), *(x for x in call.operands if isinstance(x, ir.Value))
    )


def _conv(call: Call) -> ir.Value:
    config, dilation = call.config, list(call.config["dilation_rate"])
    is_causal = config["padding"] == "causal"
    entry = spec.Conv(
        weights=call.weights(),
        stride=list(config["strides"]),
        padding=[[dilation[0] * (config["kernel_size"][0] - 1), 0]] if is_causal else config["padding"],
        dilation=dilation,
        groups=config.get("groups", 1),
        channels=call.channels,
    )
    return _activated(call, entry)


def _pool(call: Call) -> ir.Value:
    kind = spec.MaxPool if call.kind.startswith("Max") else spec.AveragePool
    size, stride = (
        np.ravel(call.config[key] or call.config["pool_size"]).tolist() for key in ("pool_size", "strides")
    )
    return call.add(kind(size=size, stride=stride, padding=call.config["padding"], channels=call.channels))


def _global_pool(call: Call) -> ir.Value:
    kind = spec.GlobalMaxPool if "Max" in call.kind else spec.GlobalAveragePool
    return call.add(kind(keep=call.config.get("keepdims", False), channels=call.channels))


def _flatten(call: Call) -> ir.Value:
    x, rank = call.x, len(call.x.shape)
    if call.channels and rank > 1:  # Keras flattens in channel-last order whatever the layout
        x = call.add(spec.Transpose(axes=[*range(1, rank), 0]))
    return call.net.add(spec.Flatten(), x)


def _batch_norm(call: Call) -> ir.Value:
    if call.axes() not in ([-1], [-len(call.x.shape)]) or call.config.get("renorm"):
        raise call.refusal("normalises an axis that is neither the first nor the last, or uses renorm")
    channels: spec.Channels | None = None if call.axes() == [-1] else "first"
    return call.add(spec.BatchNorm(weights=call.weights(), epsilon=call.config["epsilon"], channels=channels))


def _layer_norm(call: Call) -> ir.Value:
    config = call.config
    if config.get("rms_scaling"):
        raise call.refusal("uses rms_scaling, whose formula differs between Keras releases")
    kind = spec.RmsNorm if call.kind == "RMSNormalization" else spec.LayerNorm
    weights = call.weights() if config.get("center", True) or config.get("scale", True) else None
    return call.add(kind(weights=weights, epsilon=config["epsilon"], axes=call.trailing_axes()))


def _numbers(value: Data) -> Data:
    return value["config"]["value"] if isinstance(value, dict) else value


def _normalization(call: Call) -> ir.Value:
    if call.config.get("axis"):
        call.trailing_axes()
    mean, variance = _numbers(call.config.get("mean")), _numbers(call.config.get("variance"))
    if mean is None:
        return call.add(spec.Standardize(weights=call.weights(), invert=bool(call.config.get("invert"))))
    deviation = np.maximum(np.sqrt(np.asarray(variance, np.float64)), 1e-7)
    if call.config.get("invert"):
        return call.add(spec.Scale(factor=deviation.tolist(), shift=mean))
    return call.add(spec.Scale(mean=mean, factor=(1 / deviation).tolist()))


def _recurrent(call: Call) -> ir.Value:
    config = call.config
    if settings := [key for key in ("go_backwards", "return_state", "time_major") if config.get(key)]:
        raise call.refusal(f"sets {settings[0]}")
    extra = {"reset_after": config.get("reset_after", False)} if call.kind == "GRU" else {}
    entry = (spec.Gru if call.kind == "GRU" else spec.Lstm)(
        weights=call.weights(),
        sequence="all" if config["return_sequences"] else "last",
        stateful=config.get("stateful", False),
        gate_activation=call.activation("recurrent_activation"),
        cell_activation=call.activation(),
        **extra,
    )
    return call.add(entry)


def _embedding(call: Call) -> ir.Value:
    if call.config.get("mask_zero"):
        raise call.refusal("sets mask_zero, which changes what later layers compute")
    return call.add(spec.Embedding(weights=call.weights()))


_LAYERS: dict[str, Callable[[Call], ir.Value]] = {
    "Dense": lambda call: _activated(call, spec.Dense(weights=call.weights())),
    "Activation": lambda call: call.add(spec.Activation(activation=call.activation())),
    "PReLU": lambda call: call.add(spec.PRelu(weights=call.weights())),
    "Concatenate": _concatenate,
    "Flatten": _flatten,
    "Reshape": lambda call: call.add(spec.Reshape(shape=list(call.config["target_shape"]))),
    "Permute": lambda call: call.add(spec.Transpose(axes=[axis - 1 for axis in call.config["dims"]])),
    "Rescaling": lambda call: call.add(
        spec.Scale(factor=_numbers(call.config["scale"]), shift=_numbers(call.config["offset"]) or None)
    ),
    "Normalization": _normalization,
    "BatchNormalization": _batch_norm,
    "LayerNormalization": _layer_norm,
    "RMSNormalization": _layer_norm,
    "Embedding": _embedding,
    **dict.fromkeys(("LSTM", "GRU"), _recurrent),
    **dict.fromkeys(("Conv1D", "Conv2D"), _conv),
    **{f"{kind}Pooling{rank}D": _pool for kind in ("Max", "Average") for rank in (1, 2)},
    **{f"Global{kind}Pooling{rank}D": _global_pool for kind in ("Max", "Average") for rank in (1, 2)},
}
