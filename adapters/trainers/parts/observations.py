"""Statistics of observations."""

from __future__ import annotations

import numpy as np

from ...errors import RefusedError
from ...ir.tensor import Array, Tensor, derive


def deviation(variance: Tensor, inside: float = 0, outside: float = 0) -> Tensor:
    """sqrt(variance + inside) + outside, since each trainer puts its epsilon somewhere else."""
    return derive(variance.shape, lambda values: np.sqrt(values + inside) + outside, variance)


def as_spread(stored: Tensor, name: str) -> Tensor:
    """A stored variance or deviation under its name. Unlike a weight, it may have overflowed to +inf."""

    def load() -> Array:
        values = stored.read()
        if not (values >= 0).all():
            raise RefusedError(
                f"'{name}' holds NaN or negative values, so training diverged or the file is damaged. "
                "Export an earlier checkpoint."
            )
        # The trainers normalise in float32, where anything larger is infinite too.
        return np.where(values > np.finfo(np.float32).max, np.inf, values)

    return Tensor(stored.shape, stored.dtype, load, (name,))
