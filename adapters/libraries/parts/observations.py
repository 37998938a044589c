"""Statistics and bounds of observations."""

from __future__ import annotations

import numpy as np

from ... import ir
from ...ir import ops
from ...ir.tensor import Tensor, derive


def clipped(x: ir.Value, low: float, high: float) -> ir.Value:
    return ir.apply(ops.Clip(Tensor.of(float(low)), Tensor.of(float(high))), x)


def deviation(variance: Tensor, inside: float = 0, outside: float = 0) -> Tensor:
    """sqrt(variance + inside) + outside, since each library puts its epsilon somewhere else."""
    return derive(variance.shape, lambda values: np.sqrt(values + inside) + outside, variance)
