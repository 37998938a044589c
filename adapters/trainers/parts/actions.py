"""From a head's numbers to the action."""

from __future__ import annotations

import numpy as np
from msgspec import Struct, field
from numpy.typing import ArrayLike

from ... import ir
from ...errors import ShapeError
from ...ir import activations, ops
from ...ir.tensor import Tensor


class Steps(Struct):
    """What happens to a Box action's mean, each step with its words for the manifest."""

    made: list[tuple[str, ops.Op]] = field(default_factory=list)

    def then(self, text: str, op: ops.Op) -> Steps:
        self.made.append((text, op))
        return self

    def tanh(self) -> Steps:
        return self.then("tanh of the mean", activations.TANH)

    def rescale(self, low: ArrayLike, high: ArrayLike) -> Steps:
        """From [-1, 1] to the bounds."""
        half, middle = (np.ravel(np.add(high, sign * np.asarray(low, float))) / 2 for sign in (-1, 1))
        return self.then(
            "rescaling to the action bounds", ops.Affine(None, Tensor.of(half), Tensor.of(middle))
        )

    def clip(self, low: ArrayLike, high: ArrayLike, text: str = "clipping to the action bounds") -> Steps:
        if np.isinf(low).all() and np.isinf(high).all():
            return self
        return self.then(text, ops.Clip(Tensor.of(np.ravel(low)), Tensor.of(np.ravel(high))))


def columns(x: ir.Value, start: int, stop: int) -> ir.Value:
    if stop > x.width:
        raise ShapeError(f"the head gives {x.width} numbers but {stop} are needed")
    return ir.apply(ops.Slice(0, start, stop), x)
