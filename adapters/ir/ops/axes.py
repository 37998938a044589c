"""Operations that compute along axes."""

import math
from typing import Literal, TypeAlias

from .. import shapes
from ..dtypes import Dtype
from ..shapes import Shape
from .base import AlongAxis, AnySize, Operation

Reduction: TypeAlias = Literal["mean", "sum", "product", "max", "min"]


class Reduce(Operation, frozen=True):
    """Collapse some axes, keeping them at size 1 if `keep`."""

    tag = "{}"
    typing = ("number",)

    kind: Reduction
    axes: tuple[int, ...] = (-1,)
    keep: bool = False

    def shape_of(self, *inputs: Shape) -> Shape:
        axes = {shapes.axis_of(inputs[0], axis) for axis in self.axes}
        shapes.require(0 < len(axes) == len(self.axes), "it needs axes, and each of them once")
        if self.keep:
            return tuple(1 if axis in axes else n for axis, n in enumerate(inputs[0]))
        return tuple(n for axis, n in enumerate(inputs[0]) if axis not in axes)

    def terms(self, *inputs: tuple[int, ...]) -> int:
        return 1 if self.kind in ("max", "min") else math.prod(inputs[0][axis] for axis in self.axes)

    @property
    def has_limited_domain(self) -> bool:
        return self.kind == "product"


class RunningSum(AlongAxis, frozen=True):
    """Each entry plus all before it."""

    tag = "cumsum"
    typing = ("number",)

    def terms(self, *inputs: tuple[int, ...]) -> int:
        return inputs[0][self.axis]


class Softmax(AlongAxis, frozen=True):
    """A softmax, or its logarithm."""

    tag = "softmax"

    log: bool = False

    def is_composite(self, *inputs: Shape) -> bool:
        return True


class Ranking(AlongAxis, frozen=True):
    """It gives int64 indices. Of equal entries, the first comes first."""

    typing = ("number",)
    is_exact = True

    def dtype_of(self, *inputs: Dtype) -> Dtype:
        return "int64"

    @property
    def jumps(self) -> bool:
        return True


class ArgExtreme(Ranking, frozen=True):
    """The index of the largest or the smallest entry. The axis is dropped, unless `keep`."""

    tag = "arg{}"
    hides_input = True

    kind: Literal["max", "min"]
    keep: bool = False

    def shape_of(self, *inputs: Shape) -> Shape:
        shapes.require(inputs[0][shapes.axis_of(inputs[0], self.axis)] != 0, "its axis is empty")
        return shapes.put(inputs[0], self.axis, *[1] * self.keep)


class TopK(Ranking, frozen=True):
    """The indices of the `k` largest or smallest entries, in that order. With all of them, it sorts."""

    tag = "top_k"
    sized = ("k",)

    k: AnySize
    largest: bool = True

    def shape_of(self, *inputs: Shape) -> Shape:
        size = inputs[0][shapes.axis_of(inputs[0], self.axis)]
        fits = shapes.assume(self.k, ">=", 0) and shapes.assume(size, ">=", self.k)
        shapes.require(fits, f"it cannot pick {self.k} of {size} entries")
        return shapes.put(inputs[0], self.axis, self.k)


AxisOp: TypeAlias = Reduce | RunningSum | Softmax | ArgExtreme | TopK
