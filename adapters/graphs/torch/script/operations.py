"""The table of torch operations on tensors that depend on the input."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ....containers.checkpoint import Data
from ....ir import activations
from ....ir.tensor import Tensor
from ....weights.layers import parent
from ....wiring import spec
from ..layers import pool, sizes
from .values import Flow, Trace, unsupported
from .views import VIEWS, without


def paths(trace: Trace, **tensors: Tensor | None) -> str | dict[str, str]:
    """How a spec names these tensors: by their layer if they are exactly one."""
    weights = trace.net.weights
    given = {role: tensor for role, tensor in tensors.items() if tensor is not None}
    if not all(
        isinstance(t, Tensor) and t.origins and weights.tensors[t.origins[0]] is t for t in given.values()
    ):
        raise unsupported("a layer whose weights are computed")
    named = {role: tensor.origins[0] for role, tensor in given.items()}
    layer = weights.layers.get(parent(next(iter(named.values()), "")))
    return (
        layer.path
        if layer and layer.path and layer.kind != "unsupported" and dict(layer.tensors) == given
        else named
    )


def _numbers(trace: Trace, constant: Data, x: Flow, formula: Callable[[Data], Data] = np.asarray) -> Data:
    if isinstance(constant, Tensor):
        trace.net.consulted.update(constant.origins)
        constant = constant.exact()
    if constant is None or not isinstance(constant, int | float | np.ndarray):
        raise unsupported("arithmetic on recurrent state or on a size that is not known")
    array = np.asarray(constant, np.float64)
    while array.ndim > len(x.value.shape) and array.shape[0] == 1:
        array = array[0]
    with np.errstate(all="ignore"):
        return np.asarray(formula(array)).tolist()


def _add(trace: Trace, a: Data, b: Data, alpha: float = 1, sign: int = 1) -> Flow:
    if not isinstance(a, Flow):
        factor = None if sign * alpha == 1 else float(sign * alpha)
        return trace.add(spec.Scale(factor=factor, shift=_numbers(trace, a, b)), b)
    if not isinstance(b, Flow):
        numbers = _numbers(trace, b, a, lambda values: alpha * values)
        return trace.add(spec.Scale(shift=numbers) if sign > 0 else spec.Scale(mean=numbers), a)
    b = b if alpha == 1 else trace.add(spec.Scale(factor=float(alpha)), b)
    return trace.add(spec.Add() if sign > 0 else spec.Subtract(), a, b)


def _multiply(trace: Trace, a: Data, b: Data) -> Flow:
    a, b = (a, b) if isinstance(a, Flow) else (b, a)
    return (
        trace.add(spec.Multiply(), a, b)
        if isinstance(b, Flow)
        else trace.add(spec.Scale(factor=_numbers(trace, b, a)), a)
    )


def _divide(trace: Trace, a: Data, b: Data) -> Flow:
    if isinstance(b, Flow):
        return trace.add(spec.Divide(), a, b)
    return trace.add(spec.Scale(factor=_numbers(trace, b, a, np.reciprocal)), a)


def _clamp(trace: Trace, x: Flow, min: Data = None, max: Data = None) -> Flow:
    low, high = (None if bound is None else _numbers(trace, bound, x) for bound in (min, max))
    return trace.add(spec.Clip(low=low, high=high), x)


def _extreme(kind: type[spec.Arithmetic], bound: str, trace: Trace, a: Data, b: Data = None) -> Flow:
    a, b = (a, b) if isinstance(a, Flow) else (b, a)
    if not isinstance(b, Flow | Tensor):
        raise unsupported(f"`torch.{spec.op_name(kind)[:3]}` over a tensor's own entries")
    return trace.add(kind(), a, b) if isinstance(b, Flow) else _clamp(trace, a, **{bound: b})


def _activate(kind: str, trace: Trace, x: Flow, *parameters: float) -> Flow:
    if kind == "elu" and parameters[1:] == (1, 1):  # older releases write the default scales out
        parameters = parameters[:1]
    if len(parameters) > len(activations.PARAMETERS[kind]):
        raise unsupported(f"`{kind}` with unusual settings")
    return trace.add(spec.Activation(activation=activations.show(activations.make(kind, *parameters))), x)


def _softplus(trace: Trace, x: Flow, beta: float = 1, threshold: float = 20) -> Flow:
    return _activate("softplus", trace, x, *(() if beta == 1 and threshold >= 15 else (beta,)))


def _softmax(kind: str, trace: Trace, x: Flow, dim: int, dtype: Data = None) -> Flow:
    if x.axis(dim) != len(x.value.shape) - 1:
        raise unsupported("a softmax over an axis other than the last")
    return _activate(kind, trace, x)


def _linear(trace: Trace, x: Flow, weight: Tensor, bias: Tensor | None = None) -> Flow:
    return trace.add(
        spec.Dense(weights=paths(trace, weight=weight, bias=bias), layout=_layout(trace, "out_in")), x
    )


def _layout(trace: Trace, layout: Data) -> Data:
    return None if trace.net.weights.framework.out_first == (layout == "out_in") else layout


def _matmul(trace: Trace, x: Flow, weight: Data, bias: Tensor | None = None) -> Flow:
    if weight in trace.transposes:
        return _linear(trace, x, trace.transposes[weight], bias)
    return trace.add(
        spec.Dense(weights=paths(trace, weight=weight, bias=bias), layout=_layout(trace, "in_out")), x
    )


def _addmm(trace: Trace, bias: Tensor, x: Flow, weight: Tensor, beta: float = 1, alpha: float = 1) -> Flow:
    if (beta, alpha) != (1, 1):
        raise unsupported("`addmm` with factors")
    return _matmul(trace, x, weight, bias)


def _conv(trace: Trace, x: Flow, weight: Tensor, bias: Data = None, *settings: Data) -> Flow:
    stride, padding, dilation, groups = settings + (1, 0, 1, 1)[len(settings) :]
    where = paths(trace, weight=weight, bias=bias)
    entry = spec.Conv(
        weights=where, stride=sizes(stride), padding=sizes(padding), dilation=sizes(dilation), groups=groups
    )
    return trace.add(entry, x)


def _convolution(trace: Trace, x: Flow, weight: Tensor, bias: Data, *settings: Data) -> Flow:
    stride, padding, dilation, is_transposed, _, groups = settings[:6]
    if is_transposed:
        raise unsupported("a transposed convolution")
    return _conv(trace, x, weight, bias, stride, padding, dilation, groups)


def _max_pool(
    trace: Trace,
    x: Flow,
    size: Data,
    stride: Data = (),
    padding: Data = 0,
    dilation: Data = 1,
    ceil: bool = False,
) -> Flow:
    if ceil or sizes(dilation) not in (1, [1, 1]):
        raise unsupported("a max pool with ceil_mode or dilation")
    return trace.add(pool("max", size, stride, padding), x)


def _average_pool(trace: Trace, x: Flow, size: Data, *settings: Data) -> Flow:
    defaults: tuple[Data, ...] = ((), 0, False, True, None)
    stride, padding, ceil, counts_padding, divisor = settings + defaults[len(settings) :]
    if ceil or divisor:
        raise unsupported("an average pool with ceil_mode or a divisor")
    return trace.add(pool("average", size, stride, padding, counts_padding), x)


def _adaptive_pool(trace: Trace, x: Flow, size: Data) -> Flow:
    if sizes(size) not in (1, [1, 1]):
        raise unsupported("an adaptive pool to a size other than 1")
    return trace.add(spec.GlobalAveragePool(keep=True), x)


def _batch_norm(
    trace: Trace, x: Flow, weight: Data, bias: Data, mean: Data, variance: Data, *settings: Data
) -> Flow:
    if settings[0]:
        raise unsupported("a batch norm in training mode (call model.eval() before tracing)")
    where = paths(trace, weight=weight, bias=bias, mean=mean, variance=variance)
    return trace.add(spec.BatchNorm(weights=where, epsilon=settings[2]), x)


def _layer_norm(
    trace: Trace, x: Flow, shape: Data, weight: Data = None, bias: Data = None, eps: float = 1e-5, *_: Data
) -> Flow:
    return trace.add(
        spec.LayerNorm(weights=paths(trace, weight=weight, bias=bias) or None, epsilon=eps, axes=len(shape)),
        x,
    )


def _rms_norm(trace: Trace, x: Flow, shape: Data, weight: Data = None, eps: float | None = None) -> Flow:
    return trace.add(
        spec.RmsNorm(weights=paths(trace, weight=weight) or None, epsilon=eps, axes=len(shape)), x
    )


def _mean(trace: Trace, x: Flow, dim: Data = None, keepdim: bool = False, dtype: None = None) -> Flow:
    if dim is None:
        raise unsupported("a mean over the whole batch")
    for axis in sorted((x.axis(each) for each in np.ravel(dim).tolist()), reverse=True):
        x = trace.add(spec.Mean(axis=axis), x)
        x = x if keepdim else without(trace, x, axis)
    return x


def _argmax(trace: Trace, x: Flow, dim: int = -1) -> Flow:
    x.axis(dim)  # refuses an argmax over the batch
    return trace.add(spec.ArgMax(), x)


_SIMPLE = {"hardsigmoid": "hard_sigmoid", "hardswish": "hard_swish", "hardtanh": "hard_tanh"} | {
    name: name
    for name in ("relu", "tanh", "sigmoid", "elu", "selu", "celu", "silu", "mish", "leaky_relu", "exp")
}

OPERATIONS: dict[str, Callable[..., Data]] = {
    **{name: partial(_activate, kind) for name, kind in _SIMPLE.items()},
    **{kind: partial(_softmax, kind) for kind in ("softmax", "log_softmax")},
    "relu6": lambda trace, x: _activate("hard_tanh", trace, x, 0, 6),
    "gelu": lambda trace, x, approximate="none": _activate(
        "gelu_tanh" if approximate == "tanh" else "gelu", trace, x
    ),
    "softplus": _softplus,
    "prelu": lambda trace, x, slope: trace.add(spec.PRelu(weights=paths(trace, weight=slope)), x),
    "linear": _linear,
    **dict.fromkeys(("matmul", "mm"), _matmul),
    "addmm": _addmm,
    "embedding": lambda trace, table, x, *_: trace.add(spec.Embedding(weights=paths(trace, weight=table)), x),
    **dict.fromkeys(("conv1d", "conv2d", "_convolution_mode"), _conv),
    **dict.fromkeys(("_convolution", "convolution"), _convolution),
    **dict.fromkeys(("max_pool1d", "max_pool2d"), _max_pool),
    **dict.fromkeys(("avg_pool1d", "avg_pool2d"), _average_pool),
    **dict.fromkeys(("adaptive_avg_pool1d", "adaptive_avg_pool2d"), _adaptive_pool),
    "batch_norm": _batch_norm,
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "add": _add,
    "sub": partial(_add, sign=-1),
    "rsub": lambda trace, a, b, alpha=1: _add(trace, b, a, alpha, sign=-1),
    "neg": lambda trace, x: _multiply(trace, x, -1),
    "mul": _multiply,
    "div": _divide,
    **dict.fromkeys(("clamp", "clip", "clamp_min"), _clamp),
    "clamp_max": lambda trace, x, high: _clamp(trace, x, max=high),
    **dict.fromkeys(("max", "maximum"), partial(_extreme, spec.Maximum, "min")),
    **dict.fromkeys(("min", "minimum"), partial(_extreme, spec.Minimum, "max")),
    "mean": _mean,
    "argmax": _argmax,
    **dict.fromkeys(
        ("cat", "concat"), lambda trace, xs, dim=0: trace.add(spec.Concat(axis=xs[0].axis(dim)), *xs)
    ),
    **VIEWS,
    "clone": lambda trace, x, **_: Flow(x.value, x.lead, x.renews),
}
