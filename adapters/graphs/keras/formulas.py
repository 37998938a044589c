"""What several of Keras's layers compute in a way of their own."""

from collections.abc import Sequence
from functools import partial, reduce

from ...formats.containers.checkpoint import Data
from ...ir import Value
from ...ir.formulas import arithmetic, reductions

# What Keras puts in the place of a score that is masked out.
MASKED_SCORE = -1e9


def axes_of(x: Value, axis: Data) -> list[int]:
    """The axes that an `axis` argument names, counted from 0. None names all of them."""
    if axis is None:
        return list(range(x.rank))
    return sorted(map(x.axis, axis if isinstance(axis, list) else [axis]))


def unit_length(x: Value, axes: Sequence[int], least_square: float) -> Value:
    x = arithmetic.as_float(x)
    squared = reductions.reduce("sum", x * x, axes, keep=True)
    return x / arithmetic.sqrt(arithmetic.maximum(squared, least_square))


def softmax(x: Value, axes: Sequence[int], masks: Sequence[Value] = (), gives_zeros: bool = False) -> Value:
    """Over these axes together. Where all is masked out, all get equal shares, or else it `gives_zeros`."""
    if masks:
        mask = reduce(partial(arithmetic.logic, "and"), masks)
        shares = softmax(arithmetic.where(mask, x, MASKED_SCORE), axes)
        return arithmetic.where(mask, shares, 0.0) if gives_zeros else shares
    if len(axes) == 1:
        return reductions.softmax(x, axes[0])
    powers = arithmetic.exp(x - reductions.reduce("max", x, axes, keep=True))
    return powers / reductions.reduce("sum", powers, axes, keep=True)
