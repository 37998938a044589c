"""Convolutions and pools."""

from typing import Literal

from ...formats.containers.checkpoint import Data
from ...spec import spec
from ..flow import arithmetic, views
from ..flow.flow import Flow
from . import activations, dense
from .call import Call, Table, channels, listed
from .formulas import divide, multiply, truth


def _padding(padding: Data, kernel: Flow, dilation_rate: list[int]) -> Data:
    return [[dilation_rate[0] * (kernel.size(0) - 1), 0]] if padding == "causal" else padding


def conv(
    call: Call,
    inputs: Flow,
    strides: list[int],
    padding: str,
    dilation_rate: list[int],
    data_format: str | None = None,
    groups: int = 1,
    activation: Data = None,
    lora_rank: int | None = None,
    lora_alpha: float | None = None,
) -> Flow:
    entry = spec.Conv(
        weights=dense.kernel_and_bias(call, lora_rank, lora_alpha),
        stride=strides,
        padding=_padding(padding, call.stored("kernel"), dilation_rate),
        dilation=dilation_rate,
        groups=groups,
        channels=channels(data_format),
    )
    return activations.apply(call, call.each_row(entry, inputs), activation)


def depthwise_conv(
    call: Call,
    inputs: Flow,
    strides: list[int],
    padding: str,
    dilation_rate: list[int],
    data_format: str | None = None,
    groups: int = 1,
    activation: Data = None,
) -> Flow:
    """A separable convolution is one of these, and then one of size 1, which has the bias."""
    if groups != 1:
        raise call.refusal("sets groups, which is not supported")
    g, bias, pointwise = call.g, call.optional("bias"), call.optional("pointwise_kernel")
    kernel = call.optional("depthwise_kernel") or call.stored("kernel")
    filters = views.regroup(g, kernel, kernel.rank - 2, kernel.rank, [1, -1])
    entry = spec.Conv(
        weights=g.weights(weight=filters, bias=None if pointwise else bias),
        stride=strides,
        padding=_padding(padding, kernel, dilation_rate),
        dilation=dilation_rate,
        groups=kernel.size(-2),
        channels=channels(data_format),
    )
    y = call.each_row(entry, inputs)
    if pointwise:
        y = call.each_row(
            spec.Conv(weights=g.weights(weight=pointwise, bias=bias), channels=entry.channels), y
        )
    return activations.apply(call, y, activation)


def conv_transpose(
    call: Call,
    inputs: Flow,
    kernel_size: list[int],
    strides: list[int],
    padding: str,
    dilation_rate: Data = 1,
    output_padding: Data = None,
    data_format: str | None = None,
    groups: int = 1,
    activation: Data = None,
) -> Flow:
    if groups != 1:
        raise call.refusal("sets groups, which is not supported")
    rank = len(kernel_size)
    dilations, extras = (x if isinstance(x, list) else [x] * rank for x in (dilation_rate, output_padding))
    cuts = [
        _cut_from_full_result((size - 1) * dilation + 1, stride, padding, extra)
        for size, stride, dilation, extra in zip(kernel_size, strides, dilations, extras, strict=True)
    ]
    entry = spec.ConvTranspose(
        weights=call.weights(),
        stride=strides,
        padding=[[before, max(after, 0)] for before, after in cuts],
        output_padding=[max(-after, 0) for _, after in cuts],
        dilation=dilations,
        channels=channels(data_format),
    )
    return activations.apply(call, call.each_row(entry, inputs), activation)


def _cut_from_full_result(span: int, stride: int, padding: str, extra: int | None) -> tuple[int, int]:
    """How many entries go at the start and at the end of an axis. A negative number adds some."""
    if extra is None:
        total = span - stride if padding == "same" else min(span - stride, 0)
    else:
        total = span // 2 * 2 - extra if padding == "same" else -extra
    before = max(total // 2, 0)
    return before, total - before


def pool(
    call: Call,
    inputs: Flow,
    pool_size: Data,
    padding: Data,
    strides: Data = None,
    data_format: str | None = None,
) -> Flow:
    kind = spec.MaxPool if call.kind.startswith("Max") else spec.AveragePool
    size, stride = listed(pool_size), listed(strides or pool_size)
    return call.each_row(
        kind(size=size, stride=stride, padding=padding, channels=channels(data_format)), inputs
    )


def global_pool(call: Call, inputs: Flow, data_format: str | None = None, keepdims: bool = False) -> Flow:
    kind = spec.GlobalMaxPool if "Max" in call.kind else spec.GlobalAveragePool
    return call.each_row(kind(keep=keepdims, channels=channels(data_format)), inputs)


def average_of_steps(
    call: Call, inputs: Flow, mask: Data = None, data_format: str | None = None, keepdims: bool = False
) -> Flow:
    """A row whose steps are all masked out gives zeros, where Keras gives NaN."""
    if mask is None:
        return global_pool(call, inputs, data_format, keepdims)
    g, steps = call.g, 2 if channels(data_format) else 1
    counted = call.tensor(mask)
    if call.release >= (3, 15):  # earlier releases weigh the steps by a mask's numbers
        counted = truth(g, counted)
    counted = views.unsqueeze(g, counted, 3 - steps)
    total = arithmetic.reduce(g, "sum", multiply(g, inputs, counted), [steps], keepdims)
    count = arithmetic.reduce(g, "sum", counted, [steps], keepdims)
    return divide(g, total, arithmetic.where(g, truth(g, count), count, 1))


def adaptive_pool(call: Call, inputs: Flow, output_size: Data, data_format: str | None = None) -> Flow:
    kind: Literal["max", "average"] = "max" if "Max" in call.kind else "average"
    return call.each_row(
        spec.AdaptivePool(kind=kind, size=output_size, channels=channels(data_format)), inputs
    )


_FOR_EACH_RANK: Table = {
    "Conv{}D": conv,
    "Conv{}DTranspose": conv_transpose,
    "DepthwiseConv{}D": depthwise_conv,
    "SeparableConv{}D": depthwise_conv,
    "MaxPooling{}D": pool,
    "AveragePooling{}D": pool,
    "GlobalMaxPooling{}D": global_pool,
    "GlobalAveragePooling{}D": global_pool,
    "AdaptiveMaxPooling{}D": adaptive_pool,
    "AdaptiveAveragePooling{}D": adaptive_pool,
}
LAYERS: Table = {
    **{name.format(rank): function for name, function in _FOR_EACH_RANK.items() for rank in (1, 2)},
    "GlobalAveragePooling1D": average_of_steps,
}
