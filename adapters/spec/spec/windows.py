"""Entries that slide a window over an image or a sequence."""

from abc import abstractmethod
from functools import reduce
from typing import Annotated, Any, ClassVar, Literal, TypeAlias

import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from ... import ir
from ...ir import folding, ops, shapes
from ...ir.tensor import Tensor
from ..scope import Scope
from .entry import Channels, Entry, Layout, Size, Sizes, as_float, moved

Margin: TypeAlias = Annotated[int, Meta(ge=0, le=1 << 12)]
# Before and after. As a tuple inside a union it would crash msgspec 0.23.
Margins: TypeAlias = Annotated[list[Margin], Meta(min_length=2, max_length=2)]
Padding: TypeAlias = Literal["valid", "same"] | Margin | list[Margin | Margins]


class Spatial(Entry, frozen=True, kw_only=True):
    """It reads channels with one or two spatial axes. Their order defaults to the framework's."""

    channels: Channels | None = None

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        x = as_float(inputs[0])
        problem = f"it takes channels with one or two spatial axes, but is given {shapes.show(x.shape)}"
        shapes.require(len(x.shape) in (2, 3), problem)
        place = 0 if scope.channels(self.channels) == "first" else len(x.shape) - 1
        y = self.lower_channels_first(scope, moved(x, place, 0))
        return moved(y, 0, place) if len(y.shape) > 1 else y

    @abstractmethod
    def lower_channels_first(self, scope: Scope, x: ir.Value) -> ir.Value: ...


def for_each_axis(setting: Any, x: ir.Value) -> tuple[Any, ...]:
    """A setting that is given once, or once for each spatial axis."""
    rank = len(x.shape) - 1
    values = tuple(setting) if isinstance(setting, list) else (setting,) * rank
    shapes.require(
        len(values) == rank, f"its size, stride, dilation and padding need {rank} numbers each, or one"
    )
    return values


def _pair(padding: Any) -> tuple[int, int]:
    if padding == "valid":
        return (0, 0)
    return (padding, padding) if isinstance(padding, int) else (padding[0], padding[1])


def _window(size: Sizes, stride: Sizes, dilation: Sizes, padding: Padding, x: ir.Value) -> ops.Window:
    sizes, strides, dilations, pads = (for_each_axis(part, x) for part in (size, stride, dilation, padding))
    pairs = []
    for n, k, step, spread, pad in zip(x.shape[1:], sizes, strides, dilations, pads, strict=True):
        if pad == "same":
            problem = "'same' padding with a stride depends on the image's size, which --input can give"
            shapes.require(n is not None or step == 1, problem)
            total = max(spread * (k - 1) - ((n or 1) - 1) % step, 0)
            pairs.append((total // 2, total - total // 2))
        else:
            pairs.append(_pair(pad))
    return ops.Window(sizes, strides, dilations, tuple(pairs))


class Convolution(Spatial, frozen=True, kw_only=True):
    """With the layout `out_in` a kernel's two channel axes come first, and with `in_out` last, reversed."""

    weights: str | dict[str, str]
    stride: Sizes = 1
    padding: Padding | None = None
    dilation: Sizes = 1
    groups: Size = 1
    layout: Layout | None = None

    def _filters(self, scope: Scope, x: ir.Value) -> tuple[Tensor, Tensor | None]:
        layer, rank = scope.layer(self.weights), len(x.shape) - 1
        kernel = layer.tensor("weight")
        problem = f"its kernel {shapes.show(kernel.shape)} does not fit an input with {rank} spatial axes"
        shapes.require(kernel.ndim == rank + 2, problem)
        if not scope.is_out_first(self.layout):
            kernel = kernel.transpose(rank + 1, rank, *range(rank))
        return kernel, layer.tensors.get("bias")


class Conv(Convolution, tag="conv", frozen=True, kw_only=True):
    """A 1-D or 2-D convolution."""

    def lower_channels_first(self, scope: Scope, x: ir.Value) -> ir.Value:
        kernel, bias = self._filters(scope, x)
        padding = scope.weights.framework.conv_padding if self.padding is None else self.padding
        window = _window(list(kernel.shape[2:]), self.stride, self.dilation, padding, x)
        return folding.apply(ops.Conv(kernel, bias, window, self.groups), x)


class ConvTranspose(Convolution, tag="conv_transpose", frozen=True, kw_only=True):
    """The gradient of a convolution, as in torch and Keras. `padding` is cut off its result."""

    output_padding: Margin | list[Margin] = 0

    def lower_channels_first(self, scope: Scope, x: ir.Value) -> ir.Value:
        kernel, bias = self._filters(scope, x)
        is_same = self.padding == "same"
        window = _window(
            list(kernel.shape[2:]), self.stride, self.dilation, 0 if is_same else self.padding or 0, x
        )
        extra = for_each_axis(self.output_padding, x)
        if is_same:  # the result is `stride` times the input's size
            spare = [span - stride for span, stride in zip(window.spans, window.strides, strict=True)]
            window = replace(window, pads=tuple((max(n, 0) // 2, max(n, 0) - max(n, 0) // 2) for n in spare))
            extra = tuple(max(-n, 0) for n in spare)
        return folding.apply(ops.ConvTranspose(kernel, bias, window, self.groups, extra), x)


class Pool(Spatial, frozen=True, kw_only=True):
    """The stride defaults to the size. With `ceil`, a last window that hangs over the end counts too."""

    size: Sizes
    stride: Sizes | None = None
    padding: Padding = "valid"
    ceil: bool = False

    def _windows(self, x: ir.Value, dilation: Sizes) -> tuple[ops.Window, ops.Window]:
        """The window as it is given, and with the further padding that `ceil` needs."""
        window = _window(self.size, self.stride or self.size, dilation, self.padding, x)
        fits = all(max(pads) < span for pads, span in zip(window.pads, window.spans, strict=True))
        shapes.require(fits, "its padding is as large as its window")
        if not self.ceil:
            return window, window
        pads = []
        axes = zip(shapes.known(x.shape[1:]), window.spans, window.strides, window.pads, strict=True)
        for n, span, stride, (before, after) in axes:
            last = -(-(n + before + after - span) // stride) * stride
            last -= stride if last >= n + before else 0  # a window may not begin in the padding
            pads.append((before, max(last + span - n - before, after)))
        return window, replace(window, pads=tuple(pads))


class MaxPool(Pool, tag="max_pool", frozen=True, kw_only=True):
    """The largest number in each window."""

    dilation: Sizes = 1

    def lower_channels_first(self, scope: Scope, x: ir.Value) -> ir.Value:
        return folding.apply(ops.Pool("max", self._windows(x, self.dilation)[1]), x)


class AveragePool(Pool, tag="average_pool", frozen=True, kw_only=True):
    """Whether padding counts defaults to the framework's rule. A `divisor` replaces the count."""

    count_padding: bool | None = None
    divisor: Size | None = None

    def lower_channels_first(self, scope: Scope, x: ir.Value) -> ir.Value:
        given, widened = self._windows(x, 1)
        counts = scope.weights.framework.name != "keras" if self.count_padding is None else self.count_padding
        if not self.divisor and (given == widened or not counts):
            return folding.apply(ops.Pool("average", widened, counts), x)
        y = folding.apply(ops.Pool("average", widened, count_padding=True), x)
        divisors = self.divisor or _counts(given, shapes.known(x.shape[1:]), shapes.known(y.shape[1:]))
        return folding.apply(ops.Affine(scale=Tensor.of(np.prod(given.size) / divisors)), y)


def _counts(window: ops.Window, image: tuple[int, ...], result: tuple[int, ...]) -> Any:
    """How many entries each window covers: its own padding counts, and what `ceil` adds does not."""
    axes = zip(image, result, window.size, window.strides, window.pads, strict=True)
    each = [
        np.minimum(size, n + sum(pads) - stride * np.arange(count)) for n, count, size, stride, pads in axes
    ]
    return reduce(np.multiply.outer, each)


class GlobalPool(Spatial, frozen=True, kw_only=True):
    """One number a channel; `keep` leaves the pooled axes at size 1."""

    kind: ClassVar[ops.Reduction]

    keep: bool = False

    def lower_channels_first(self, scope: Scope, x: ir.Value) -> ir.Value:
        return folding.apply(ops.Reduce(self.kind, tuple(range(1, len(x.shape))), self.keep), x)


class GlobalMaxPool(GlobalPool, tag="global_max_pool", frozen=True, kw_only=True):
    """The largest number of each channel."""

    kind = "max"


class GlobalAveragePool(GlobalPool, tag="global_average_pool", frozen=True, kw_only=True):
    """The mean of each channel."""

    kind = "mean"
