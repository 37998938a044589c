"""From a head's numbers to the action."""

from __future__ import annotations

import numpy as np
from msgspec import Struct, field
from numpy.typing import ArrayLike

from ... import ir
from ...errors import ShapeError
from ...ir import activations, ops
from ...ir.formulas import views
from ...wiring.assemble import Wiring


class Steps(Struct):
    """What happens to a Box action's mean, each step with its words for the manifest."""

    made: list[ir.Step] = field(default_factory=list)

    def then(self, step: ir.Step) -> Steps:
        self.made.append(step)
        return self

    def tanh(self, text: str = "tanh of the mean") -> Steps:
        return self.then(ir.Step(text, activations.TANH))

    def rescale(self, low: ArrayLike, high: ArrayLike) -> Steps:
        """From [-1, 1] to the bounds."""
        half, middle = (np.ravel(np.add(high, sign * np.asarray(low, float))) / 2 for sign in (-1, 1))
        return self.then(scaling("rescaling to the action bounds", ir.literal(half), ir.literal(middle)))

    def clip(self, low: ArrayLike, high: ArrayLike, text: str = "clipping to the action bounds") -> Steps:
        if np.isinf(low).all() and np.isinf(high).all():
            return self
        bounds = (ir.literal(np.ravel(bound), "float32") for bound in (low, high))
        return self.then(ir.Step(text, ops.Clip(), tuple(bounds)))


def scaling(text: str, factor: ir.Operand = 1.0, shift: ir.Operand = 0.0) -> ir.Step:
    """x * factor + shift."""
    return ir.Step(text, ops.Scale(), tuple(ir.as_value(x, "float32") for x in (0.0, factor, shift)))


def columns(x: ir.Value, start: int, stop: int) -> ir.Value:
    if stop > x.width:
        raise ShapeError(f"the head gives {x.width} numbers but {stop} are needed")
    return views.cut(x, 1, start, stop)


def with_log_std(net: Wiring, means: ir.Value, path: str) -> ir.Value:
    """The means, then the stored log deviations, which are the same for each row."""
    stored = views.reshape(net.leaves.at(path), [-1])
    return views.concat([means, views.expand(stored, [means.shape[0], -1])], 1)
