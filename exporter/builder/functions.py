"""Activations as ONNX nodes. Newer fused operators are left out: runtimes fuse these forms themselves."""

import math

from ..adapters.ir import ops
from .graph import Graph

_DIRECT = {
    "relu": "Relu",
    "tanh": "Tanh",
    "selu": "Selu",
    "sigmoid": "Sigmoid",
    "softplus": "Softplus",
    "exp": "Exp",
}


def activate(g: Graph, activation: ops.Activation, x: str, rank: int, dtype: str = "float32") -> str:
    if activation.kind in _DIRECT:
        return g.add(_DIRECT[activation.kind], x)
    match activation.kind, activation.parameters:
        case "identity", _:
            return x
        case "elu", (alpha,):
            return g.add("Elu", x, alpha=alpha)
        case "celu", (alpha,):
            return g.add("Mul", g.add("Elu", g.add("Div", x, g.constant(alpha))), g.constant(alpha))
        case "leaky_relu", (slope,):
            return g.add("LeakyRelu", x, alpha=slope)
        case "silu", _:
            return g.add("Mul", x, g.add("Sigmoid", x))
        case "mish", _:
            # OpenVINO's own fused Mish fails on a batch of 1. With tanh(s) = 2 sigmoid(2s) - 1 it finds none.
            half = g.add("Sigmoid", g.add("Mul", g.add("Softplus", x), g.constant(2)))
            return g.add("Mul", x, g.add("Sub", g.add("Mul", half, g.constant(2)), g.constant(1)))
        case "gelu", _:
            return _gated(g, x, g.add("Erf", g.add("Div", x, g.constant(math.sqrt(2)))))
        case "gelu_tanh", _:
            # OpenCV crashes on the cube as two products.
            cubic = g.add("Mul", g.add("Pow", x, g.constant(3)), g.constant(0.044715))
            return _gated(
                g, x, g.add("Tanh", g.add("Mul", g.add("Add", x, cubic), g.constant(math.sqrt(2 / math.pi))))
            )
        case "softsign", _:
            return g.add("Div", x, g.add("Add", g.add("Abs", x), g.constant(1)))
        case "hard_sigmoid", (slope,):
            return g.add("HardSigmoid", x, alpha=slope, beta=0.5)
        case "hard_swish", (slope,):
            return g.add("Mul", x, g.add("HardSigmoid", x, alpha=slope, beta=0.5))
        case "hard_tanh", (low, high):
            return g.add("Clip", x, g.constant(low, dtype), g.constant(high, dtype))
        case "threshold_relu", (slope, edge, cap):
            below = g.add("Mul", g.add("Sub", x, g.constant(edge)), g.constant(slope))
            above = x if cap == math.inf else g.add("Min", x, g.constant(cap))
            return g.add("Where", g.add("Greater", x, g.constant(edge)), above, below)
        case "softmax" | "log_softmax", _:
            # An explicit last axis means the same before and after opset 13.
            return g.add("Softmax" if activation.kind == "softmax" else "LogSoftmax", x, axis=rank - 1)
    raise ValueError(f"no ONNX form for {activation}")


def _gated(g: Graph, x: str, curve: str) -> str:
    return g.add("Mul", g.add("Mul", x, g.add("Add", curve, g.constant(1))), g.constant(0.5))
