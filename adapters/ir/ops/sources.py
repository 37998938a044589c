"""Operations that bring numbers into the graph."""

from typing import TypeAlias

import numpy as np

from ..shapes import Shape
from ..spaces import Space
from ..tensor import Tensor
from .base import ANY_DTYPE, Operation


class Input(Operation, frozen=True):
    """A value that the caller gives."""

    shape: Shape
    dtype: str = "float32"
    space: Space | None = None

    def result_shape(self, *inputs: Shape) -> Shape:
        return self.shape

    def result_dtype(self, *inputs: str) -> str:
        return self.dtype


class Known(Operation, frozen=True):
    """A value that no input affects. `folding.py` computes with these, and leaves none in a network."""

    tensor: Tensor
    dtype: str

    def result_shape(self, *inputs: Shape) -> Shape:
        return self.tensor.shape

    def result_dtype(self, *inputs: str) -> str:
        return self.dtype


class Constant(Operation, frozen=True):
    """The same row for every row of its input's batch. A reader that broadcasts needs it only once."""

    row: Tensor
    dtype: str = "float32"
    is_repeated: bool = True

    reads = ANY_DTYPE

    def result_shape(self, *inputs: Shape) -> Shape:
        return self.row.shape

    def result_dtype(self, *inputs: str) -> str:
        return self.dtype

    @property
    def has_limited_domain(self) -> bool:
        return self.row.is_float and bool(np.isinf(self.row.read()).any())


SourceOp: TypeAlias = Input | Known | Constant
