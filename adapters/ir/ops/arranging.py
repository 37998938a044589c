"""Operations that move, pick or repeat numbers."""

from typing import Literal, TypeAlias

from .. import shapes
from ..shapes import Shape, require, show
from ..tensor import Tensor
from .base import ANY_DTYPE, Operation


class Arranging(Operation, frozen=True):
    """Its result has the dtype of its first input, and only that input's numbers."""

    reads = ANY_DTYPE
    is_exact = True

    def result_dtype(self, *inputs: str) -> str:
        return inputs[0]


class Concat(Operation, frozen=True):
    """Join values along an axis."""

    axis: int

    is_exact = True

    def result_shape(self, *inputs: Shape) -> Shape:
        first, axis = inputs[0], self.axis
        for other in inputs:
            fits = len(other) == len(first) and shapes.put(other, axis, 0) == shapes.put(first, axis, 0)
            require(fits, f"{show(first)} and {show(other)} cannot be joined on axis {axis}")
        sizes = [shape[axis] for shape in inputs]
        return shapes.put(first, axis, None if None in sizes else sum(n or 0 for n in sizes))


class Slice(Arranging, frozen=True):
    """x[start:stop:step] on one axis, with Python's meaning of negative and absent ends."""

    axis: int
    start: int
    stop: int | None
    step: int = 1

    def result_shape(self, *inputs: Shape) -> Shape:
        x, size = inputs[0], inputs[0][self.axis]
        if size is not None:
            count = len(range(size)[self.start : self.stop : self.step])
            require(count > 0, f"the range {self.start}:{self.stop} of {size} entries is empty")
            return shapes.put(x, self.axis, count)
        if self.step == 1 and self.start < 0 and (self.stop is None or self.start < self.stop < 0):
            return shapes.put(x, self.axis, (self.stop or 0) - self.start)
        if self.step == 1 and self.start >= 0 and self.stop == self.start + 1:
            return shapes.put(x, self.axis, 1)
        return x


class Reshape(Arranging, frozen=True):
    """Give each row another shape, in which one size may be -1."""

    shape: tuple[int, ...]

    def result_shape(self, *inputs: Shape) -> Shape:
        return shapes.reshaped(inputs[0], self.shape)


class Transpose(Arranging, frozen=True):
    """Reorder the axes."""

    axes: tuple[int, ...]

    def result_shape(self, *inputs: Shape) -> Shape:
        x = inputs[0]
        is_order = sorted(self.axes) == list(range(len(x)))
        require(is_order, f"{list(self.axes)} is no order of the axes of {show(x)}")
        return tuple(x[axis] for axis in self.axes)


class Expand(Arranging, frozen=True):
    """Repeat the axes of size 1 to these sizes. A size of 1 here leaves its axis as it is."""

    shape: tuple[int, ...]

    def result_shape(self, *inputs: Shape) -> Shape:
        return shapes.broadcast(inputs[0], self.shape)


class Take(Arranging, frozen=True):
    """The entries of one axis at fixed indices, whose shape takes that axis's place."""

    axis: int
    indices: Tensor

    def result_shape(self, *inputs: Shape) -> Shape:
        x, indices = inputs[0], self.indices.read()
        if (size := x[self.axis]) is not None:
            is_inside = bool(((-size <= indices) & (indices < size)).all())
            require(is_inside, f"an index is outside the {size} entries of its axis")
        return (*x[: self.axis], *self.indices.shape, *x[self.axis + 1 :])


class Gather(Arranging, frozen=True):
    """The entries of one axis at the indices in a second input, which has the result's shape."""

    axis: int

    def result_shape(self, *inputs: Shape) -> Shape:
        x, indices = inputs
        fits = len(x) == len(indices) and shapes.put(x, self.axis, 0) == shapes.put(indices, self.axis, 0)
        require(fits, f"the indices {show(indices)} do not fit {show(x)} on axis {self.axis}")
        return indices


class Pad(Operation, frozen=True):
    """Add (before, after) entries to each axis: `fill`, the mirrored entries, or the nearest one."""

    pads: tuple[tuple[int, int], ...]
    mode: Literal["constant", "reflect", "edge"] = "constant"
    fill: float = 0

    is_exact = True

    def result_shape(self, *inputs: Shape) -> Shape:
        x = inputs[0]
        require(len(self.pads) == len(x), f"it pads {len(self.pads)} axes but is given {show(x)}")
        for size, pair in zip(x, self.pads, strict=True):
            fits = self.mode != "reflect" or size is None or max(pair) < size
            require(fits, f"{max(pair)} entries cannot be mirrored from {size}")
        return tuple(None if n is None else n + sum(pair) for n, pair in zip(x, self.pads, strict=True))


class Upsample(Operation, frozen=True):
    """Repeat each entry of an image's spatial axes a whole number of times."""

    factors: tuple[int, ...]

    is_exact = True

    def result_shape(self, *inputs: Shape) -> Shape:
        channels, *image = inputs[0]
        require(len(image) == len(self.factors), f"it needs a factor for each axis of {show(image)}")
        return (channels, *(None if n is None else n * k for n, k in zip(image, self.factors, strict=True)))


class Fold(Operation, frozen=True):
    """Each entry of the first axis becomes a row of its own, until an `Unfold` collects them again."""

    is_exact = True

    def result_shape(self, *inputs: Shape) -> Shape:
        require(bool(inputs[0]), "it has no axis to fold")
        return shapes.known(inputs[0])[1:]


class Unfold(Operation, frozen=True):
    """Every `count` rows become one row, with a new first axis."""

    count: int

    is_exact = True

    def result_shape(self, *inputs: Shape) -> Shape:
        return (self.count, *inputs[0])


ArrangingOp: TypeAlias = (
    Fold | Unfold | Concat | Slice | Reshape | Transpose | Expand | Take | Gather | Pad | Upsample
)
