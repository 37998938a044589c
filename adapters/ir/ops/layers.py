"""Products, norms, tables and sliding windows."""

import math
from collections.abc import Mapping
from typing import Literal, TypeAlias

from msgspec import Struct

from .. import shapes
from ..shapes import Shape, require, show
from ..tensor import Tensor
from .base import Operation


class Dense(Operation, frozen=True):
    """x W + b on the last axis. The weight is [in, out], or [out, in] if `transposed`."""

    weight: Tensor
    bias: Tensor | None
    transposed: bool

    @property
    def widths(self) -> tuple[int, int]:
        """What it reads and what it gives."""
        rows, columns = self.weight.shape
        return (columns, rows) if self.transposed else (rows, columns)

    def result_shape(self, *inputs: Shape) -> Shape:
        require(self.weight.ndim == 2, f"its weight is {show(self.weight.shape)}, not a matrix")
        reads, gives = self.widths
        shapes.require_ending(inputs[0], (reads,))
        require(self.bias is None or self.bias.shape == (gives,), f"its bias does not have {gives} entries")
        return (*inputs[0][:-1], gives)

    def terms(self, *inputs: tuple[int, ...]) -> int:
        return self.widths[0]

    def matrices(self) -> Mapping[str, int]:
        return {"weight": 0 if self.transposed else 1}


class MatMul(Operation, frozen=True):
    """The matrix product of two values of one rank, on their last two axes."""

    def result_shape(self, *inputs: Shape) -> Shape:
        a, b = inputs
        fits = len(a) == len(b) >= 2 and (a[-1] == b[-2] or None in (a[-1], b[-2]))
        require(fits, f"{show(a)} and {show(b)} cannot be multiplied as matrices")
        return (*shapes.broadcast(a[:-2], b[:-2]), a[-2], b[-1])

    def terms(self, *inputs: tuple[int, ...]) -> int:
        return inputs[0][-1]


class LayerNorm(Operation, frozen=True):
    """Normalise the last axes, as many as `scale` has, then scale and shift. Uncentred, it is RMSNorm."""

    scale: Tensor
    bias: Tensor | None
    epsilon: float
    centred: bool = True

    def result_shape(self, *inputs: Shape) -> Shape:
        shapes.require_ending(inputs[0], self.scale.shape)
        is_alike = self.bias is None or self.bias.shape == self.scale.shape
        require(is_alike, "its scale and bias differ in shape")
        return inputs[0]

    def terms(self, *inputs: tuple[int, ...]) -> int:
        return self.scale.size


class Embedding(Operation, frozen=True):
    """Look tokens up in the rows of a table."""

    table: Tensor

    reads = ("int64",)

    def result_shape(self, *inputs: Shape) -> Shape:
        return (*inputs[0], self.table.shape[1])

    def matrices(self) -> Mapping[str, int]:
        return {"table": 0}


class Window(Struct, frozen=True):
    """How a kernel slides. `pads` has a (before, after) pair for each spatial axis."""

    size: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[tuple[int, int], ...]

    @property
    def spans(self) -> tuple[int, ...]:
        """How many entries the kernel covers on each axis, with its gaps."""
        return tuple(dilation * (k - 1) + 1 for k, dilation in zip(self.size, self.dilations, strict=True))

    def placements(self, image: Shape) -> Shape:
        """How often it fits along each axis."""
        require(len(image) == len(self.size), f"a {len(self.size)}-D window cannot slide over {show(image)}")
        counts: list[int | None] = []
        for n, span, stride, pads in zip(image, self.spans, self.strides, self.pads, strict=True):
            room = None if n is None else n + sum(pads) - span
            require(room is None or room >= 0, f"its window {show(self.size)} is larger than {show(image)}")
            counts.append(None if room is None else room // stride + 1)
        return tuple(counts)


def _require_filters(x: Shape, channels: int, filters: int, bias: Tensor | None) -> None:
    require(x[0] in (channels, None), f"it takes [{channels}] but is given {show(x)}")
    require(bias is None or bias.shape == (filters,), "its bias does not match its filters")


class Conv(Operation, frozen=True):
    """Cross-correlation with a weight of [out, in / groups, *size]."""

    weight: Tensor
    bias: Tensor | None
    window: Window
    groups: int

    def result_shape(self, *inputs: Shape) -> Shape:
        filters, channels = self.weight.shape[:2]
        _require_filters(inputs[0], channels * self.groups, filters, self.bias)
        require(filters % self.groups == 0, f"{self.groups} groups do not divide its filters")
        return (filters, *self.window.placements(inputs[0][1:]))

    def terms(self, *inputs: tuple[int, ...]) -> int:
        return self.weight.size // self.weight.shape[0]

    def matrices(self) -> Mapping[str, int]:
        return {"weight": 0}


class ConvTranspose(Operation, frozen=True):
    """Each entry stamps a weight of [in, out / groups, *size] on the result.

    The window's pads are cut off that result, after `extra` entries have been added at each axis's end.
    """

    weight: Tensor
    bias: Tensor | None
    window: Window
    groups: int
    extra: tuple[int, ...]

    def result_shape(self, *inputs: Shape) -> Shape:
        x, window = inputs[0], self.window
        channels, filters = self.weight.shape[:2]
        _require_filters(x, channels, filters * self.groups, self.bias)
        require(channels % self.groups == 0, f"{self.groups} groups do not divide its channels")
        axes = zip(x[1:], window.spans, window.strides, window.pads, self.extra, strict=True)
        sizes = (
            None if n is None else (n - 1) * stride + span + extra - sum(pads)
            for n, span, stride, pads, extra in axes
        )
        return (filters * self.groups, *sizes)

    def terms(self, *inputs: tuple[int, ...]) -> int:
        return self.weight.size // self.weight.shape[1] // self.groups

    def matrices(self) -> Mapping[str, int]:
        return {"weight": 1}


class Pool(Operation, frozen=True):
    """The maximum or the average of each window."""

    kind: Literal["max", "average"]
    window: Window
    count_padding: bool = False

    def result_shape(self, *inputs: Shape) -> Shape:
        return (inputs[0][0], *self.window.placements(inputs[0][1:]))

    def terms(self, *inputs: tuple[int, ...]) -> int:
        return math.prod(self.window.size) if self.kind == "average" else 1


LayerOp: TypeAlias = Dense | MatMul | LayerNorm | Embedding | Conv | ConvTranspose | Pool
