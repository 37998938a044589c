"""Arithmetic on each number by itself, or along axes."""

import math
from typing import Literal, TypeAlias

from .. import shapes
from ..shapes import Shape, require, show
from ..tensor import Tensor
from .base import Operation

Function: TypeAlias = Literal[
    "abs", "sqrt", "reciprocal", "log", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "erf",
    "floor", "ceil", "round", "sign",
]  # fmt: skip
Arithmetic: TypeAlias = Literal["add", "subtract", "multiply", "divide", "maximum", "minimum", "power"]
Reduction: TypeAlias = Literal["mean", "sum", "product", "max", "min"]


class Pointwise(Operation, frozen=True):
    """Its result has the shape of its input, over which any tensors that it holds are broadcast."""

    def result_shape(self, *inputs: Shape) -> Shape:
        x = inputs[0]
        for tensor in self.tensors():
            fits = shapes.spreads_over(tensor.shape, x)
            require(fits, f"it has numbers for {show(tensor.shape)} but is given {show(x)}")
        return x


class Activation(Pointwise, frozen=True):
    """A function from `activations.PARAMETERS`. `decision` is the key of the decision that chose it."""

    kind: str
    parameters: tuple[float, ...] = ()
    decision: str | None = None

    def __eq__(self, other: object) -> bool:
        """The same function is equal whatever chose it."""
        return isinstance(other, Activation) and (self.kind, self.parameters) == (
            other.kind,
            other.parameters,
        )

    def __ne__(self, other: object) -> bool:  # a Struct's own would compare every field
        return not self == other

    def __hash__(self) -> int:
        return hash((self.kind, self.parameters))

    @property
    def is_curved(self) -> bool:
        return self.kind not in ("relu", "identity")

    @property
    def reads_last_axis(self) -> bool:
        return self.kind in ("softmax", "log_softmax")

    def terms(self, *inputs: tuple[int, ...]) -> int:
        return inputs[0][-1] if self.reads_last_axis else 1


class Unary(Pointwise, frozen=True):
    """A function of mathematics. `round` takes halves to the even number."""

    kind: Function

    @property
    def is_curved(self) -> bool:
        return self.kind in ("log", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "erf")

    @property
    def jumps(self) -> bool:
        return self.kind in ("floor", "ceil", "round", "sign")

    @property
    def has_limited_domain(self) -> bool:
        return self.kind in ("sqrt", "log", "asin", "acos", "reciprocal")


class PRelu(Pointwise, frozen=True):
    """x where positive, else slope * x."""

    slope: Tensor


class Affine(Pointwise, frozen=True):
    """(x - mean) * scale + shift: a batch norm, an observation normaliser or an action's rescaling."""

    mean: Tensor | None = None
    scale: Tensor | None = None
    shift: Tensor | None = None


class Clip(Pointwise, frozen=True):
    """Limit each element to its bounds, which may be infinite."""

    low: Tensor
    high: Tensor

    is_exact = True
    hides_input = True


class Combine(Operation, frozen=True):
    """Elementwise arithmetic on two values of one rank."""

    kind: Arithmetic

    def result_shape(self, *inputs: Shape) -> Shape:
        return shapes.broadcast(*inputs)

    @property
    def has_limited_domain(self) -> bool:
        return self.kind == "power"


class Reduce(Operation, frozen=True):
    """Collapse some axes, keeping them at size 1 if `keep`."""

    kind: Reduction
    axes: tuple[int, ...]
    keep: bool

    def result_shape(self, *inputs: Shape) -> Shape:
        if self.keep:
            return tuple(1 if axis in self.axes else n for axis, n in enumerate(inputs[0]))
        return tuple(n for axis, n in enumerate(inputs[0]) if axis not in self.axes)

    def terms(self, *inputs: tuple[int, ...]) -> int:
        return 1 if self.kind in ("max", "min") else math.prod(inputs[0][axis] for axis in self.axes)


class RunningSum(Pointwise, frozen=True):
    """Each entry plus all before it on an axis."""

    axis: int

    def terms(self, *inputs: tuple[int, ...]) -> int:
        return inputs[0][self.axis]


ElementwiseOp: TypeAlias = Activation | Unary | PRelu | Affine | Clip | Combine | Reduce | RunningSum
