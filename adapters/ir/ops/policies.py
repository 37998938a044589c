"""Operations between a policy's network and its spaces. They take and give [batch, ...]."""

from typing import TypeAlias

from .. import shapes
from ..dtypes import Dtype
from ..shapes import Shape
from .base import Elementwise, OnSamples


class OneHot(OnSamples, frozen=True):
    """One index for each of `sizes`, counted from `start`, as float32 one-hots side by side."""

    tag = "one_hot"
    typing = ("index",)
    is_exact = True

    sizes: tuple[int, ...]
    start: int = 0

    def shape_of(self, *inputs: Shape) -> Shape:
        shapes.require(bool(inputs[0]), "a scalar has no batch")
        shapes.reshaped(inputs[0][1:], (len(self.sizes),))
        return (inputs[0][0], sum(self.sizes))

    def dtype_of(self, *inputs: Dtype) -> Dtype:
        return "float32"


class BestChoice(OnSamples, frozen=True):
    """The best index of each section of the logits. A second input masks entries out with zeros."""

    tag = "best_choice"
    arity = (1, 2)
    is_exact = True
    hides_input = True

    sections: tuple[int, ...]
    is_scalar: bool = False

    def shape_of(self, *inputs: Shape) -> Shape:
        shapes.require(all(len(x) == 2 for x in inputs), "it takes flat rows")
        for x in inputs:
            shapes.require_ending(x, (sum(self.sections),))
        return inputs[0][:1] if self.is_scalar else (inputs[0][0], len(self.sections))

    def dtype_of(self, *inputs: Dtype) -> Dtype:
        return "int64"

    @property
    def jumps(self) -> bool:
        return True


class Positive(Elementwise, frozen=True):
    """1 where x > 0, else 0, as int64."""

    tag = "positive"
    is_exact = True
    hides_input = True

    def dtype_of(self, *inputs: Dtype) -> Dtype:
        return "int64"

    @property
    def jumps(self) -> bool:
        return True


PolicyOp: TypeAlias = OneHot | BestChoice | Positive
