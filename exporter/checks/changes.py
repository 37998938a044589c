"""How far the columns of a result moved, as a share of their range. `compare` and the loss both go by it."""

import numpy as np

from ..adapters.ir import tensor

PERCENTILE = 99
MOST_COLUMNS = 256  # more, as an embedding has, are taken as one


def gap(a: tensor.Array, b: tensor.Array) -> tensor.Array:
    """How far apart two results are. Equal infinities have no gap, and unequal integers have at least 1."""
    with np.errstate(invalid="ignore"):
        if a.dtype.kind != "f" and b.dtype.kind != "f":
            larger, smaller = np.maximum(a, b).astype(np.uint64), np.minimum(a, b).astype(np.uint64)
            return (larger - smaller).astype(np.float64)
        return np.where(a == b, 0, np.abs(a.astype(np.float64) - b))


def as_columns(x: tensor.Array) -> tensor.Array:
    """[time, batch, ...] as a table. The last axis has the columns, as that of a chunk of actions does."""
    return x.reshape(-1, x.shape[-1] if x.ndim > 2 else 1)


def ends(table: tensor.Array) -> tuple[tensor.Array, tensor.Array]:
    """The least and the largest number of each column. A masked score, infinite or huge, is neither."""
    is_usual = np.abs(table) < 1e30
    low, high = table.min(0, initial=np.inf, where=is_usual), table.max(0, initial=-np.inf, where=is_usual)
    return np.where(low > high, 0, low).astype(np.float64), np.where(low > high, 0, high).astype(np.float64)


def relative(old: tensor.Array, new: tensor.Array, ranges: tensor.Array) -> tensor.Array:
    """In percent. A NaN is infinitely far, as is any change in a column that has no range."""
    moved = gap(old, new)
    with np.errstate(all="ignore"):
        return np.where(moved == 0, 0, np.nan_to_num(100 * moved / ranges, nan=np.inf, posinf=np.inf))


def high(table: tensor.Array) -> tensor.Array:
    """What all but 1% of each column's numbers are within."""
    return np.asarray(np.percentile(table, PERCENTILE, axis=0, method="inverted_cdf"))
