"""Entries for arithmetic on each number by itself, or along axes."""

from functools import reduce
from typing import ClassVar

import numpy as np

from ... import ir
from ...ir import folding, ops, shapes
from ...ir.tensor import Tensor
from ..scope import Scope
from .entry import MANY, Entry, Numbers, as_float, combined, moved


class Activation(Entry, tag="activation", frozen=True, kw_only=True):
    """Nothing but its `activation`."""

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        return as_float(inputs[0])


class Math(Entry, tag="math", frozen=True, kw_only=True):
    """A function of mathematics, on each number."""

    function: ops.Function

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        return folding.apply(ops.Unary(self.function), as_float(inputs[0]))


class Softmax(Entry, tag="softmax", frozen=True, kw_only=True):
    """A softmax, or its logarithm, along any axis."""

    axis: int = -1
    log: bool = False

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        x = as_float(inputs[0])
        axis, last = shapes.axis_of(x.shape, self.axis), len(x.shape) - 1
        y = folding.apply(ops.Activation("log_softmax" if self.log else "softmax"), moved(x, axis, last))
        return moved(y, last, axis)


class Arithmetic(Entry, frozen=True, kw_only=True):
    """Elementwise, from left to right over `from`. Shapes are broadcast as in NumPy."""

    arity = (2, MANY)
    kind: ClassVar[ops.Arithmetic]

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        return reduce(lambda a, b: combined(self.kind, a, b), map(as_float, inputs))


class Add(Arithmetic, tag="add", frozen=True, kw_only=True):
    """The sum of the layers in `from`."""

    kind = "add"


class Subtract(Arithmetic, tag="subtract", frozen=True, kw_only=True):
    """The first layer in `from` less the others."""

    kind = "subtract"


class Multiply(Arithmetic, tag="multiply", frozen=True, kw_only=True):
    """The elementwise product of the layers in `from`."""

    kind = "multiply"


class Divide(Arithmetic, tag="divide", frozen=True, kw_only=True):
    """The first layer in `from` over the others."""

    kind = "divide"


class Maximum(Arithmetic, tag="maximum", frozen=True, kw_only=True):
    """The elementwise maximum of the layers in `from`."""

    kind = "maximum"


class Minimum(Arithmetic, tag="minimum", frozen=True, kw_only=True):
    """The elementwise minimum of the layers in `from`."""

    kind = "minimum"


class Power(Entry, tag="power", frozen=True, kw_only=True):
    """`from` names the base, then the exponent."""

    arity = (2, 2)

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        base, exponent = map(as_float, inputs)
        numbers = folding.tensor_of(exponent)
        if numbers and not numbers.origins and numbers.shape == () and numbers.read() == 2:
            return combined("multiply", base, base)
        return combined("power", base, exponent)


class Scale(Entry, tag="scale", frozen=True, kw_only=True):
    """(x - mean) * factor + shift."""

    mean: Numbers | None = None
    factor: Numbers | None = None
    shift: Numbers | None = None

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        x = as_float(inputs[0])
        parts = (scope.numbers_for(x, part) for part in (self.mean, self.factor, self.shift))
        return folding.apply(ops.Affine(*parts), x)

    def references(self) -> list[str]:
        return [part for part in (self.mean, self.factor, self.shift) if isinstance(part, str)]


class Clip(Entry, tag="clip", frozen=True, kw_only=True):
    """An absent bound is infinite."""

    low: Numbers | None = None
    high: Numbers | None = None

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        x = as_float(inputs[0])
        low, high = scope.numbers_for(x, self.low), scope.numbers_for(x, self.high)
        return folding.apply(ops.Clip(low or Tensor.of(-np.inf), high or Tensor.of(np.inf)), x)

    def references(self) -> list[str]:
        return [part for part in (self.low, self.high) if isinstance(part, str)]


class Mean(Entry, tag="mean", frozen=True, kw_only=True):
    """Average one axis and keep it."""

    axis: int = -1

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        return Reduce(kind="mean", axes=[self.axis], keep=True).lower(scope, *inputs)


class Reduce(Entry, tag="reduce", frozen=True, kw_only=True):
    """Collapse some axes; `keep` leaves them at size 1."""

    kind: ops.Reduction
    axes: list[int]
    keep: bool = False

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        x = as_float(inputs[0])
        axes = sorted({shapes.axis_of(x.shape, axis) for axis in self.axes})
        return folding.apply(ops.Reduce(self.kind, tuple(axes), self.keep), x) if axes else x


class RunningSum(Entry, tag="cumsum", frozen=True, kw_only=True):
    """Each entry plus all before it on an axis."""

    axis: int = -1

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        return folding.apply(ops.RunningSum(shapes.axis_of(inputs[0].shape, self.axis)), as_float(inputs[0]))
