"""Operations that bring numbers into the graph."""

from typing import TypeAlias

from .. import shapes
from ..dtypes import Dtype
from ..shapes import Shape, require, show
from ..tensor import Tensor
from .base import AnySize, Operation


class Source(Operation, frozen=True):
    arity = (0, 0)
    is_exact = True


class Input(Source, frozen=True):
    """A value that the caller gives."""

    tag = "input"
    sized = ("shape",)

    shape: Shape
    dtype: Dtype = "float32"

    def shape_of(self, *inputs: Shape) -> Shape:
        is_negative = any(isinstance(size, int) and size < 0 for size in self.shape)
        require(not is_negative, f"an input of {show(self.shape)} has a negative size")
        return self.shape

    def dtype_of(self, *inputs: Dtype) -> Dtype:
        return self.dtype


class Constant(Source, frozen=True):
    """Numbers, which are not read until they are needed. A weight has the `path` at which it is stored."""

    tag = "numbers"

    tensor: Tensor
    dtype: Dtype
    path: str | None = None

    def shape_of(self, *inputs: Shape) -> Shape:
        return self.tensor.shape

    def dtype_of(self, *inputs: Dtype) -> Dtype:
        return self.dtype


class SizeOf(Source, frozen=True):
    """A size as an int64 scalar, for a model that computes with it."""

    tag = "size"
    sized = ("size",)

    size: AnySize

    def shape_of(self, *inputs: Shape) -> Shape:
        return ()

    def dtype_of(self, *inputs: Dtype) -> Dtype:
        return "int64"


class Range(Source, frozen=True):
    """0, 1, ..., size - 1 as int64."""

    tag = "range"
    sized = ("size",)

    size: AnySize

    def shape_of(self, *inputs: Shape) -> Shape:
        shapes.require(shapes.assume(self.size, ">=", 0), f"a range cannot have {self.size} entries")
        return (self.size,)

    def dtype_of(self, *inputs: Dtype) -> Dtype:
        return "int64"


SourceOp: TypeAlias = Input | Constant | SizeOf | Range
