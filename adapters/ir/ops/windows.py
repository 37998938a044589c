"""Operations on images and sequences: [samples, channels, *image], or with the channels last."""

import math
import operator
from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, TypeAlias

from msgspec import Meta, Struct
from msgspec.structs import replace

from .. import shapes, sizes
from ..shapes import Shape, require, show
from ..sizes import Size
from .base import AnySize, Channels, Count, Layout, OnSamples

# A setting is given once, or once for each axis of the image.
Counts: TypeAlias = Count | tuple[Count, ...]
Margin: TypeAlias = Annotated[int, Meta(ge=0, le=1 << 12)]
MarginPair: TypeAlias = Annotated[tuple[Margin, ...], Meta(min_length=2, max_length=2)]
Padding: TypeAlias = Literal["valid", "same"] | Margin | tuple[Margin | MarginPair, ...]


def each_axis(setting: Any, rank: int) -> tuple[Any, ...]:
    values = setting if isinstance(setting, tuple) else (setting,) * rank
    require(len(values) == rank, f"its size, stride, dilation and padding need {rank} numbers each, or one")
    return values


class Window(Struct, frozen=True):
    """How a kernel slides. `pads` has a (before, after) pair for each axis of the image."""

    size: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[tuple[Size, Size], ...]

    @staticmethod
    def over(image: Shape, size: Counts, stride: Counts, dilation: Counts, padding: Padding) -> "Window":
        size, stride, dilation, paddings = (
            each_axis(x, len(image)) for x in (size, stride, dilation, padding)
        )
        window = Window(size, stride, dilation, ())
        return replace(window, pads=tuple(map(_margins, paddings, image, window.spans, stride)))

    @property
    def spans(self) -> tuple[int, ...]:
        """How many entries the kernel covers on each axis, with its gaps."""
        return tuple(dilation * (k - 1) + 1 for k, dilation in zip(self.size, self.dilations, strict=True))

    @property
    def is_fixed(self) -> bool:
        """Whether its padding is the same for images of all sizes."""
        return all(map(shapes.is_known, self.pads))

    @property
    def fixed_pads(self) -> list[tuple[int, ...]]:
        return list(map(shapes.known, self.pads))

    def placements(self, image: Shape) -> Shape:
        """How often it fits along each axis."""
        counts = []
        for n, span, stride, pads in zip(image, self.spans, self.strides, self.pads, strict=True):
            room = n + sum(pads) - span
            require(
                shapes.assume(room, ">=", 0), f"its window {show(self.size)} is larger than {show(image)}"
            )
            counts.append(room // stride + 1)
        return tuple(counts)


def _margins(padding: Any, n: Size, span: int, stride: int) -> tuple[Size, Size]:
    if padding == "same":
        total = (n - 1) // stride * stride + span - n
        total = 0 if span == 1 else total if span >= stride else sizes.maximum(total, 0)
        return total // 2, total - total // 2
    if isinstance(padding, tuple):
        return padding[0], padding[1]
    return (0, 0) if padding == "valid" else (padding, padding)


class OnImages(OnSamples, frozen=True, kw_only=True):
    """Only its form with the channels first is primitive."""

    channels: Channels = "first"

    @abstractmethod
    def image_of(self, channels: Size, image: Shape, *weights: Shape) -> Shape:
        """The channels and the image of its result."""

    @property
    def needs_float32(self) -> bool:
        return True

    def image(self, x: Shape) -> Shape:
        require(len(x) > 2, f"it takes samples with channels and spatial axes, but is given {show(x)}")
        return x[2:] if self.channels == "first" else x[1:-1]

    def shape_of(self, *inputs: Shape) -> Shape:
        x, image = inputs[0], self.image(inputs[0])
        if self.channels == "first":
            return (x[0], *self.image_of(x[1], image, *inputs[1:]))
        channels, *new = self.image_of(x[-1], image, *inputs[1:])
        return (x[0], *new, channels)

    def is_composite(self, *inputs: Shape) -> bool:
        return self.channels == "last"


class Convolution(OnImages, frozen=True, kw_only=True):
    """With the layout `out_in` a kernel's two channel axes come first, and with `in_out` last, reversed."""

    arity = (2, 3)
    roles: ClassVar[Mapping[str, float | None]] = {"weight": None, "bias": 0.0}

    stride: Counts = 1
    padding: Padding = "valid"
    dilation: Counts = 1
    groups: Count = 1
    layout: Layout = "out_in"

    def kernel(self, image: Shape, weight: Shape) -> tuple[int, ...]:
        """The weight's shape in the layout `out_in`."""
        problem = f"its kernel {show(weight)} does not fit an input with {len(image)} spatial axes"
        require(len(weight) == len(image) + 2, problem)
        return shapes.known(weight if self.layout == "out_in" else (weight[-1], weight[-2], *weight[:-2]))

    @abstractmethod
    def window(self, image: Shape, weight: Shape) -> Window: ...

    def is_composite(self, *inputs: Shape) -> bool:
        is_plain = (self.channels, self.layout) == ("first", "out_in")
        return not is_plain or not self.window(inputs[0][2:], inputs[1]).is_fixed

    def _require_filters(self, given: Size, channels: int, filters: int, bias: tuple[Shape, ...]) -> None:
        require(shapes.agree(given, channels), f"it takes {channels} channels but is given {given}")
        require(bias in ((), ((filters,),)), "its bias does not match its filters")
        require(channels % self.groups == filters % self.groups == 0, f"it cannot have {self.groups} groups")


class Conv(Convolution, frozen=True):
    """Cross-correlation with a weight of [out, in / groups, *size]."""

    tag = "conv"

    def window(self, image: Shape, weight: Shape) -> Window:
        return Window.over(image, self.kernel(image, weight)[2:], self.stride, self.dilation, self.padding)

    def image_of(self, channels: Size, image: Shape, *weights: Shape) -> Shape:
        filters, reads = self.kernel(image, weights[0])[:2]
        self._require_filters(channels, reads * self.groups, filters, weights[1:])
        return (filters, *self.window(image, weights[0]).placements(image))

    def terms(self, *inputs: tuple[int, ...]) -> int:
        return math.prod(inputs[1][1:])

    def matrices(self) -> Mapping[int, int]:
        return {1: 0}


class ConvTranspose(Convolution, frozen=True):
    """Each entry stamps a weight of [in, out / groups, *size] on the result, as in torch and Keras.

    `padding` is cut off that result, after `output_padding` entries have been added at each axis's end.
    """

    tag = "conv_transpose"

    output_padding: Margin | tuple[Margin, ...] = 0

    def window(self, image: Shape, weight: Shape) -> Window:
        is_same, size = self.padding == "same", self.kernel(image, weight)[2:]
        window = Window.over(image, size, self.stride, self.dilation, 0 if is_same else self.padding)
        if not is_same:
            return window
        spare = [max(span - stride, 0) for span, stride in zip(window.spans, window.strides, strict=True)]
        return replace(window, pads=tuple((n // 2, n - n // 2) for n in spare))

    def extra(self, window: Window) -> tuple[int, ...]:
        if self.padding == "same":  # the result is `stride` times the input's size
            return tuple(
                max(stride - span, 0) for span, stride in zip(window.spans, window.strides, strict=True)
            )
        return each_axis(self.output_padding, len(window.size))

    def is_composite(self, *inputs: Shape) -> bool:
        """ONNX has no output padding of a whole stride, which torch allows under dilation."""
        window = self.window(inputs[0][2:], inputs[1]) if self.channels == "first" else None
        overhangs = window and any(map(operator.ge, self.extra(window), window.strides))
        return bool(overhangs) or Convolution.is_composite(self, *inputs)

    def image_of(self, channels: Size, image: Shape, *weights: Shape) -> Shape:
        (reads, filters), window = self.kernel(image, weights[0])[:2], self.window(image, weights[0])
        self._require_filters(channels, reads, filters * self.groups, weights[1:])
        axes = zip(image, window.spans, window.strides, window.pads, self.extra(window), strict=True)
        new = [(n - 1) * stride + span + extra - sum(pads) for n, span, stride, pads, extra in axes]
        require(all(shapes.assume(n, ">", 0) for n in new), f"its padding leaves nothing of {show(image)}")
        return (filters * self.groups, *new)

    def terms(self, *inputs: tuple[int, ...]) -> int:
        return math.prod(inputs[1]) // inputs[1][1] // self.groups

    def matrices(self) -> Mapping[int, int]:
        return {1: 1}


class Pool(OnImages, frozen=True):
    """The maximum or the average of each window. The stride is the size by default.

    With `ceil`, a last window that hangs over the end counts too. An average is over the entries of the
    image, or with `count_padding` of its padding too, unless a `divisor` replaces that count.
    """

    tag = "{}_pool"

    kind: Literal["max", "average"]
    size: Counts
    stride: Counts | None = None
    padding: Padding = "valid"
    dilation: Counts = 1
    ceil: bool = False
    count_padding: bool = False
    divisor: Count | None = None

    def window(self, image: Shape) -> Window:
        """With the further padding that `ceil` needs."""
        window = Window.over(image, self.size, self.stride or self.size, self.dilation, self.padding)
        if not self.ceil:
            return window
        pads = []
        for n, span, stride, (before, after) in zip(
            image, window.spans, window.strides, window.pads, strict=True
        ):
            # A window may not begin in the padding at the end.
            last = (n + before - 1 + sizes.minimum(after - span + stride, 0)) // stride * stride
            needed = last + span - n - before
            pads.append((before, max(needed, int(after)) if isinstance(needed, int) else needed))
        return replace(window, pads=tuple(pads))

    def image_of(self, channels: Size, image: Shape, *weights: Shape) -> Shape:
        window = self.window(image)
        require(self.kind == "max" or set(window.dilations) == {1}, "an average has no dilation")
        if window.is_fixed:
            fits = all(max(pads) < span for pads, span in zip(window.fixed_pads, window.spans, strict=True))
            require(fits, "its padding is as large as its window")
        return (channels, *window.placements(image))

    def is_composite(self, *inputs: Shape) -> bool:
        is_counted_otherwise = self.kind == "average" and (self.count_padding or self.divisor is not None)
        return self.channels == "last" or is_counted_otherwise or not self.window(inputs[0][2:]).is_fixed

    def terms(self, *inputs: tuple[int, ...]) -> int:
        return math.prod(each_axis(self.size, len(inputs[0]) - 2)) if self.kind == "average" else 1


class GlobalPool(OnImages, frozen=True):
    """One number a channel. `keep` leaves the image's axes at size 1."""

    tag = "global_{}_pool"

    kind: Literal["max", "average"]
    keep: bool = False

    def image_of(self, channels: Size, image: Shape, *weights: Shape) -> Shape:
        return (channels, *[1] * len(image)) if self.keep else (channels,)

    def is_composite(self, *inputs: Shape) -> bool:
        return True


class AdaptivePool(OnImages, frozen=True):
    """Pool to a `size`, with windows that may differ by one entry and overlap."""

    tag = "adaptive_{}_pool"
    sized = ("size",)

    kind: Literal["max", "average"]
    size: AnySize | tuple[AnySize, ...]

    def image_of(self, channels: Size, image: Shape, *weights: Shape) -> Shape:
        new = each_axis(self.size, len(image))
        require(all(shapes.assume(n, ">", 0) for n in new), "its result holds nothing")
        return (channels, *new)

    def is_composite(self, *inputs: Shape) -> bool:
        return True


WindowOp: TypeAlias = Conv | ConvTranspose | Pool | GlobalPool | AdaptivePool
