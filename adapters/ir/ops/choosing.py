"""Operations on the border between floats, integers and truth values."""

from typing import Literal, TypeAlias

from .. import shapes
from ..shapes import Shape
from .base import Operation

Relation: TypeAlias = Literal["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
Connective: TypeAlias = Literal["not", "and", "or", "xor"]


class Choosing(Operation, frozen=True):
    """Unless it says otherwise, it works on each element of inputs of one rank."""

    is_exact = True

    def result_shape(self, *inputs: Shape) -> Shape:
        return shapes.broadcast(*inputs)


class ToFloat(Choosing, frozen=True):
    """Integers or truth values as float32."""

    reads = ("int64", "int32", "uint8", "bool")


class ToInteger(Choosing, frozen=True):
    """Numbers as int64, cut towards zero."""

    reads = ("float32", "int32", "uint8", "bool")

    def result_dtype(self, *inputs: str) -> str:
        return "int64"

    @property
    def jumps(self) -> bool:
        return True


class Compare(Choosing, frozen=True):
    """Whether the first input stands in this relation to the second."""

    kind: Relation

    def result_dtype(self, *inputs: str) -> str:
        return "bool"

    @property
    def jumps(self) -> bool:
        return True


class Logic(Choosing, frozen=True):
    """`not` reads one truth value, and the others two."""

    kind: Connective

    reads = ("bool",)

    def result_dtype(self, *inputs: str) -> str:
        return "bool"


class Where(Choosing, frozen=True):
    """The second input where the first is true, and the third elsewhere."""

    reads = ("bool", "float32")


class OneHot(Choosing, frozen=True):
    """One index for each of `sizes`, counted from `start`, as one-hots side by side."""

    sizes: tuple[int, ...]
    start: int = 0

    reads = ("int64", "uint8")

    def result_shape(self, *inputs: Shape) -> Shape:
        return (sum(self.sizes),)


class ArgMax(Choosing, frozen=True):
    """The best index of each section; a second input masks entries out with zeros."""

    sections: tuple[int, ...]
    is_scalar: bool

    hides_input = True

    def result_shape(self, *inputs: Shape) -> Shape:
        shapes.require_ending(inputs[0], (sum(self.sections),))
        shapes.require(self.is_scalar or len(inputs[0]) == 1, "it takes flat rows")
        return inputs[0][:-1] if self.is_scalar else (len(self.sections),)

    def result_dtype(self, *inputs: str) -> str:
        return "int64"

    @property
    def jumps(self) -> bool:
        return True


class Positive(Choosing, frozen=True):
    """1 where x > 0, else 0, as int64."""

    hides_input = True

    def result_dtype(self, *inputs: str) -> str:
        return "int64"

    @property
    def jumps(self) -> bool:
        return True


ChoosingOp: TypeAlias = ToFloat | ToInteger | Compare | Logic | Where | OneHot | ArgMax | Positive
