"""Operations that move, pick or repeat numbers."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, TypeAlias

from msgspec import Meta

from ...errors import ShapeError
from .. import shapes, sizes
from ..shapes import Shape, require, show
from .base import MANY, AlongAxis, AnySize, Operation, Typing

# Before and after. As a tuple of two inside a union it would crash msgspec 0.23.
Margins: TypeAlias = Annotated[tuple[AnySize, ...], Meta(min_length=2, max_length=2)]
Accumulation: TypeAlias = Literal["add", "multiply", "maximum", "minimum"]


class Arranging(Operation, frozen=True):
    """Its result holds only numbers of its first input."""

    typing: ClassVar[tuple[Typing, ...]] = ("own",)
    is_exact = True


class Reshape(Arranging, frozen=True):
    """One size may be -1."""

    tag = "reshape"
    sized = ("shape",)

    shape: tuple[AnySize, ...]

    def shape_of(self, *inputs: Shape) -> Shape:
        return shapes.reshaped(inputs[0], self.shape)


class Flatten(Arranging, frozen=True):
    """All axes after the first as one."""

    tag = "flatten"

    def shape_of(self, *inputs: Shape) -> Shape:
        require(bool(inputs[0]), "a scalar has no first axis")
        return (inputs[0][0], sizes.product(inputs[0][1:]))

    def is_composite(self, *inputs: Shape) -> bool:
        return True


class Transpose(Arranging, frozen=True):
    """Reorder the axes."""

    tag = "transpose"

    axes: tuple[int, ...]

    def shape_of(self, *inputs: Shape) -> Shape:
        if sorted(self.axes) != list(range(len(inputs[0]))):
            raise ShapeError(f"{list(self.axes)} is no order of the axes of {show(inputs[0])}")
        return tuple(inputs[0][axis] for axis in self.axes)


class Expand(Arranging, frozen=True):
    """Broadcast against a shape. A size of 1 in that leaves its axis as it is."""

    tag = "expand"
    sized = ("shape",)

    shape: tuple[AnySize, ...]

    def shape_of(self, *inputs: Shape) -> Shape:
        require(all(shapes.assume(n, ">=", 0) for n in self.shape), f"{show(self.shape)} is no shape")
        return shapes.broadcast(inputs[0], self.shape)


class Slice(AlongAxis, frozen=True):
    """x[start:stop:step], with Python's meaning of negative and absent ends."""

    tag = "slice"
    typing = ("own",)
    sized = ("start", "stop")
    is_exact = True

    start: AnySize = 0
    stop: AnySize | None = None
    step: int = 1

    def shape_of(self, *inputs: Shape) -> Shape:
        require(self.step != 0, "its step is 0")
        size = inputs[0][shapes.axis_of(inputs[0], self.axis)]
        return shapes.put(inputs[0], self.axis, shapes.sliced(size, self.start, self.stop, self.step))


class Concat(AlongAxis, frozen=True):
    """Join values."""

    tag = "concat"
    arity = (1, MANY)
    typing = ("common",)
    is_exact = True

    def shape_of(self, *inputs: Shape) -> Shape:
        rest = shapes.put(inputs[0], self.axis, 0)
        for other in inputs[1:]:
            if len(other) != len(rest) or not shapes.fit(shapes.put(other, self.axis, 0), rest):
                raise ShapeError(f"{show(inputs[0])} and {show(other)} cannot be joined on axis {self.axis}")
            rest = tuple(map(shapes.simpler, rest, shapes.put(other, self.axis, 0)))
        return shapes.put(rest, self.axis, sum(shape[self.axis] for shape in inputs))


class Take(Arranging, frozen=True):
    """The entries of one axis at some indices, whose shape takes that axis's place. They may be negative."""

    tag = "take"
    arity = (2, 2)
    typing = ("own", "index")
    roles: ClassVar[Mapping[str, float | None]] = {"indices": None}

    axis: int = -1

    def shape_of(self, *inputs: Shape) -> Shape:
        return shapes.put(inputs[0], self.axis, *inputs[1])


class Gather(AlongAxis, frozen=True):
    """Each entry from its own index along the axis. The second input has those, in the result's shape."""

    tag = "gather"
    arity = (2, 2)
    typing = ("own", "index")
    is_exact = True

    def shape_of(self, *inputs: Shape) -> Shape:
        _require_indices(inputs[0], inputs[1], self.axis)
        return inputs[1]


class Scatter(AlongAxis, frozen=True):
    """The reverse of a gather: the first input, with the third put at the indices in the second.

    Of several numbers for one place the last is kept, unless all are to `combine` with what is there.
    """

    tag = "scatter"
    arity = (3, 3)
    typing = ("common", "index", "common")

    combine: Accumulation | None = None

    def shape_of(self, *inputs: Shape) -> Shape:
        x, indices, updates = inputs
        _require_indices(x, indices, self.axis)
        require(shapes.fit(indices, updates), f"it has {show(updates)} for the indices {show(indices)}")
        return x

    def terms(self, *inputs: tuple[int, ...]) -> int:
        return inputs[1][self.axis] if self.combine in ("add", "multiply") else 1


def _require_indices(x: Shape, indices: Shape, axis: int) -> None:
    fits = len(x) == len(indices) and shapes.fit(shapes.put(x, axis), shapes.put(indices, axis))
    require(fits, f"the indices {show(indices)} do not fit {show(x)} on axis {axis}")


class Pad(Arranging, frozen=True):
    """Add [before, after] entries to each of the last axes. A negative number crops."""

    tag = "pad"
    sized = ("pads",)

    pads: tuple[Margins, ...]
    mode: Literal["constant", "reflect", "edge", "wrap", "symmetric"] = "constant"
    fill: float = 0

    def shape_of(self, *inputs: Shape) -> Shape:
        x = inputs[0]
        require(len(self.pads) <= len(x), f"{show(x)} has fewer axes than it pads")
        new = list(x)
        for axis, (before, after) in enumerate(self.pads, len(x) - len(self.pads)):
            new[axis] = x[axis] + before + after
            require(shapes.assume(new[axis], ">=", 0), f"it crops more than the {x[axis]} entries of an axis")
            if self.mode == "reflect":
                most = sizes.maximum(before, after)
                require(
                    shapes.assume(x[axis], ">", most), f"{most} entries cannot be mirrored from {x[axis]}"
                )
        return tuple(new)

    def is_composite(self, *inputs: Shape) -> bool:
        crops = any(isinstance(n, int) and n < 0 for pair in self.pads for n in pair)
        return crops or self.mode in ("wrap", "symmetric")


class Triangle(Arranging, frozen=True):
    """Of each matrix in the last two axes, what is on and below (`tril`) or above (`triu`) a diagonal."""

    tag = "{}"
    sized = ("diagonal",)

    kind: Literal["tril", "triu"]
    diagonal: AnySize = 0

    def shape_of(self, *inputs: Shape) -> Shape:
        require(len(inputs[0]) > 1, f"{show(inputs[0])} holds no matrix")
        return inputs[0]


ArrangingOp: TypeAlias = (
    Reshape | Flatten | Transpose | Expand | Slice | Concat | Take | Gather | Scatter | Pad | Triangle
)
