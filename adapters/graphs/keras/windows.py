"""Convolutions and pools."""

from ...formats.containers.checkpoint import Data
from ...ir import Value
from ...ir.formulas import arithmetic, reductions, views
from . import activations, dense
from .call import Call, Table, channels, image_axes, listed


def slide(
    call: Call, op: str, x: Value, *weights: Value | None, data_format: str | None, **settings: Data
) -> Value:
    """A layer on images. A number that is the same for every axis is given once, to keep a spec short."""
    for key, setting in settings.items():
        if isinstance(setting, list) and all(isinstance(n, int) and n == setting[0] for n in setting):
            settings[key] = setting[0]
    return call.net.layer(op, x, *filter(None, weights), channels=channels(data_format), **settings)


def _padding(padding: Data, kernel: Value, dilation_rate: list[int]) -> Data:
    return [[dilation_rate[0] * (kernel.size(0) - 1), 0]] if padding == "causal" else padding


def conv(
    call: Call,
    inputs: Value,
    strides: list[int],
    padding: str,
    dilation_rate: list[int],
    data_format: str | None = None,
    groups: int = 1,
    activation: Data = None,
    lora_rank: int | None = None,
    lora_alpha: float | None = None,
) -> Value:
    kernel = dense.with_lora(call, "kernel", lora_rank, lora_alpha)
    window = {
        "stride": strides,
        "padding": _padding(padding, kernel, dilation_rate),
        "dilation": dilation_rate,
    }
    y = slide(
        call, "conv", inputs, kernel, call.optional("bias"), data_format=data_format, groups=groups, **window
    )
    return activations.apply(call, y, activation)


def depthwise_conv(
    call: Call,
    inputs: Value,
    strides: list[int],
    padding: str,
    dilation_rate: list[int],
    data_format: str | None = None,
    groups: int = 1,
    activation: Data = None,
) -> Value:
    """A separable convolution is one of these, and then one of size 1, which has the bias."""
    if groups != 1:
        raise call.refusal("sets groups, which is not supported")
    bias, pointwise = call.optional("bias"), call.optional("pointwise_kernel")
    kernel = call.optional("depthwise_kernel") or call.stored("kernel")
    weights = views.regroup(kernel, kernel.rank - 2, kernel.rank, [1, -1]), None if pointwise else bias
    window = {
        "stride": strides,
        "padding": _padding(padding, kernel, dilation_rate),
        "dilation": dilation_rate,
    }
    y = slide(call, "conv", inputs, *weights, data_format=data_format, groups=kernel.size(-2), **window)
    if pointwise:
        y = slide(call, "conv", y, pointwise, bias, data_format=data_format)
    return activations.apply(call, y, activation)


def conv_transpose(
    call: Call,
    inputs: Value,
    kernel_size: list[int],
    strides: list[int],
    padding: str,
    dilation_rate: Data = 1,
    output_padding: Data = None,
    data_format: str | None = None,
    groups: int = 1,
    activation: Data = None,
) -> Value:
    if groups != 1:
        raise call.refusal("sets groups, which is not supported")
    rank = len(kernel_size)
    dilations, extras = (x if isinstance(x, list) else [x] * rank for x in (dilation_rate, output_padding))
    cuts = [
        _cut_from_full_result((size - 1) * dilation + 1, stride, padding, extra)
        for size, stride, dilation, extra in zip(kernel_size, strides, dilations, extras, strict=True)
    ]
    y = slide(
        call,
        "conv_transpose",
        inputs,
        call.stored("kernel"),
        call.optional("bias"),
        data_format=data_format,
        stride=strides,
        padding=[[before, max(after, 0)] for before, after in cuts],
        output_padding=[max(-after, 0) for _, after in cuts],
        dilation=dilations,
    )
    return activations.apply(call, y, activation)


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
    inputs: Value,
    pool_size: Data,
    padding: Data,
    strides: Data = None,
    data_format: str | None = None,
) -> Value:
    window = {"size": listed(pool_size), "stride": listed(strides or pool_size), "padding": padding}
    return _pooled(call, "{}_pool", inputs, data_format, **window)


def _pooled(call: Call, op: str, x: Value, data_format: str | None, **settings: Data) -> Value:
    if "Max" not in call.kind:
        return slide(call, op.format("average"), x, data_format=data_format, **settings)
    return arithmetic.cast(slide(call, op.format("max"), x, data_format=data_format, **settings), x.dtype)


def global_pool(call: Call, inputs: Value, data_format: str | None = None, keepdims: bool = False) -> Value:
    if "Max" in call.kind and not inputs.is_float:  # a pool would round large integers
        return reductions.reduce("max", inputs, image_axes(inputs, data_format), keepdims)
    return _pooled(call, "global_{}_pool", inputs, data_format, keep=keepdims)


def average_of_steps(
    call: Call, inputs: Value, mask: Data = None, data_format: str | None = None, keepdims: bool = False
) -> Value:
    """A row whose steps are all masked out gives zeros, where Keras gives NaN."""
    if mask is None:
        return global_pool(call, inputs, data_format, keepdims)
    steps, inputs = image_axes(inputs, data_format), arithmetic.as_float(inputs)
    # Earlier releases weigh the steps by a mask's numbers.
    counted = call.tensor(mask, "bool" if call.release >= (3, 15) else None)
    counted = views.unsqueeze(arithmetic.cast(counted, inputs.dtype), 3 - steps[0])
    count = reductions.reduce("sum", counted, steps, keepdims)
    return reductions.reduce("sum", inputs * counted, steps, keepdims) / arithmetic.where(count, count, 1)


def adaptive_pool(call: Call, inputs: Value, output_size: Data, data_format: str | None = None) -> Value:
    return _pooled(call, "adaptive_{}_pool", inputs, data_format, size=output_size)


_FOR_EACH_RANK: Table = {
    "Conv{}D": conv,
    "Conv{}DTranspose": conv_transpose,
    "MaxPooling{}D": pool,
    "AveragePooling{}D": pool,
    "GlobalMaxPooling{}D": global_pool,
    "GlobalAveragePooling{}D": global_pool,
    "AdaptiveMaxPooling{}D": adaptive_pool,
    "AdaptiveAveragePooling{}D": adaptive_pool,
}
LAYERS: Table = {
    **{name.format(rank): function for name, function in _FOR_EACH_RANK.items() for rank in (1, 2, 3)},
    **{f"{kind}Conv{rank}D": depthwise_conv for kind in ("Depthwise", "Separable") for rank in (1, 2)},
    "GlobalAveragePooling1D": average_of_steps,
}
