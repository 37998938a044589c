"""Products, tables and norms."""

import math
from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, TypeAlias

from msgspec import Meta

from ...errors import ShapeError
from .. import shapes
from ..dtypes import Dtype
from ..shapes import Shape, require, show
from .base import Channels, Count, Elementwise, Layout, OnSamples, Operation

Epsilon: TypeAlias = Annotated[float, Meta(ge=0)]
Roles: TypeAlias = Mapping[str, float | None]


class Dense(Operation, frozen=True):
    """x W + b on the last axis."""

    tag = "dense"
    arity = (2, 3)
    roles: ClassVar[Roles] = {"weight": None, "bias": 0.0}

    layout: Layout = "in_out"

    def shape_of(self, *inputs: Shape) -> Shape:
        x, weight, *bias = inputs
        if len(weight) != 2:
            raise ShapeError(f"its weight is {show(weight)}, not a matrix")
        reads, gives = weight if self.layout == "in_out" else weight[::-1]
        shapes.require_ending(x, (reads,))
        require(bias in ([], [(gives,)]), f"its bias does not have {gives} entries")
        return (*x[:-1], gives)

    def terms(self, *inputs: tuple[int, ...]) -> int:
        return inputs[0][-1]

    def matrices(self) -> Mapping[int, int]:
        return {1: 1 if self.layout == "in_out" else 0}


class MatMul(Operation, frozen=True):
    """The matrix product on the last two axes. The others are broadcast."""

    tag = "matmul"
    arity = (2, 2)
    typing = ("number",)

    def shape_of(self, *inputs: Shape) -> Shape:
        a, b = inputs
        if min(len(a), len(b)) < 2 or not shapes.agree(a[-1], b[-2]):
            raise ShapeError(f"{show(a)} and {show(b)} cannot be multiplied as matrices")
        return (*shapes.broadcast(a[:-2], b[:-2]), a[-2], b[-1])

    def terms(self, *inputs: tuple[int, ...]) -> int:
        return inputs[0][-1]


class Embedding(Operation, frozen=True):
    """Look tokens up in the rows of a table."""

    tag = "embedding"
    arity = (2, 2)
    typing = ("index", "float")
    roles: ClassVar[Roles] = {"weight": None}
    is_exact = True

    def shape_of(self, *inputs: Shape) -> Shape:
        require(len(inputs[1]) == 2, f"its weight is {show(inputs[1])}, not a matrix")
        return (*inputs[0], inputs[1][1])

    def dtype_of(self, *inputs: Dtype) -> Dtype:
        return inputs[1]

    def matrices(self) -> Mapping[int, int]:
        return {1: 0}


class Attention(Operation, frozen=True):
    """softmax(q k^T * scale + mask) v, of q, k and v as [..., time, n], and perhaps a mask.

    A mask of truth values is true where a query may look, and any other is added to the scores. A query that
    may look nowhere gives zeros. The scale is 1 / sqrt(n) by default.
    """

    tag = "attention"
    arity = (3, 4)
    typing = ("float", "float", "float", "own")

    scale: float | None = None
    causal: bool = False

    def shape_of(self, *inputs: Shape) -> Shape:
        q, k, v, *mask = inputs
        require(min(map(len, (q, k, v))) > 1, "it takes [..., time, n]")
        require(all(mask), "its mask has no axis for the keys")
        scores = MatMul().shape_of(q, (*k[:-2], k[-1], k[-2]))
        return MatMul().shape_of(shapes.broadcast(scores, *mask), v)

    def is_composite(self, *inputs: Shape) -> bool:
        return True


class LayerNorm(Operation, frozen=True):
    """Normalise the last `axes` axes, by default as many as the weights have. `rms` subtracts no mean."""

    tag = "{}_norm"
    arity = (1, 3)
    roles: ClassVar[Roles] = {"weight": 1.0, "bias": 0.0}

    kind: Literal["layer", "rms"]
    epsilon: Epsilon
    axes: Count | None = None

    def rank(self, *inputs: Shape) -> int:
        """How many axes it normalises."""
        return self.axes or max((1, *map(len, inputs[1:])))

    def shape_of(self, *inputs: Shape) -> Shape:
        x, rank = inputs[0], self.rank(*inputs)
        require(rank <= len(x), f"{show(x)} does not have {rank} axes")
        for weights in filter(None, inputs[1:]):
            require(len(weights) == rank, f"its weights do not have {rank} axes")
            shapes.require_ending(x, weights)
        return x

    def is_composite(self, *inputs: Shape) -> bool:
        return len(inputs) == 1 or not all(inputs[1:])

    def terms(self, *inputs: tuple[int, ...]) -> int:
        return math.prod(inputs[1])


class ChannelNorm(OnSamples, frozen=True, kw_only=True):
    """Its weights have a number for each channel."""

    epsilon: Epsilon
    channels: Channels = "first"

    def shape_of(self, *inputs: Shape) -> Shape:
        x = inputs[0]
        require(len(x) > 1, f"{show(x)} has no channels")
        for weights in inputs[1:]:
            spread = (*weights, *[1] * (len(x) - 2)) if self.channels == "first" else weights
            fits = shapes.fit(shapes.broadcast(x, spread if len(weights) == 1 else weights), x)
            require(fits, f"it has numbers for {show(weights)} but is given {show(x)}")
        return x

    def is_composite(self, *inputs: Shape) -> bool:
        return True


class BatchNorm(ChannelNorm, frozen=True):
    """Normalise with the running statistics.

    `fused` puts the mean into the shift. Runtimes merge that form into a convolution that stands before it.
    """

    tag = "batch_norm"
    arity = (3, 5)
    roles: ClassVar[Roles] = {"mean": None, "variance": None, "weight": 1.0, "bias": 0.0}

    fused: bool = False


class GroupNorm(ChannelNorm, frozen=True):
    """Normalise each group of channels over the whole image. With a group a channel, an instance norm."""

    tag = "group_norm"
    arity = (1, 3)
    roles: ClassVar[Roles] = {"weight": 1.0, "bias": 0.0}

    groups: Count

    def shape_of(self, *inputs: Shape) -> Shape:
        x = ChannelNorm.shape_of(self, *inputs)
        count = x[1 if self.channels == "first" else -1]
        require(shapes.agree(count % self.groups, 0), f"{self.groups} groups do not divide {count} channels")
        return x


class Standardize(Elementwise, frozen=True):
    """Keras's Normalization: (x - mean) / max(sqrt(variance), 1e-7), or with `invert` its inverse."""

    tag = "standardize"
    arity = (3, 3)
    roles: ClassVar[Roles] = {"mean": None, "variance": None}

    invert: bool = False

    def is_composite(self, *inputs: Shape) -> bool:
        return True


LayerOp: TypeAlias = Dense | MatMul | Embedding | Attention | LayerNorm | BatchNorm | GroupNorm | Standardize
