"""Products, norms and recurrent layers."""

from collections.abc import Sequence
from typing import TypeAlias

from ...ir import Dtype, Value, ops, sizes
from ...ir.formulas import layers, products, views
from ...ir.formulas.arithmetic import cast
from .table import primitive

Axes: TypeAlias = Sequence[int]
# The axes of each side that are summed over, and those along which the products are stacked.
DotDimensions: TypeAlias = tuple[tuple[Axes, Axes], tuple[Axes, Axes]]


@primitive()
def dot_general(lhs: Value, rhs: Value, dimension_numbers: DotDimensions, dtype: Dtype) -> Value:
    (lhs_summed, rhs_summed), (lhs_stacked, rhs_stacked) = dimension_numbers
    lhs, rhs = cast(lhs, dtype), cast(rhs, dtype)
    if not lhs_stacked and rhs.constant and rhs.is_float and not lhs.constant:
        return dense(lhs, rhs, None, dimension_numbers, is_weight_first=False)
    partners = dict(zip([*rhs_summed, *rhs_stacked], [*lhs_summed, *lhs_stacked], strict=True))
    first = list(range(lhs.rank))
    second = [partners.get(axis, lhs.rank + axis) for axis in range(rhs.rank)]
    free = [label for label in (*first, *second) if label not in partners.values()]
    return products.contract(lhs, first, rhs, second, [*lhs_stacked, *free])


@primitive()
def dense(
    lhs: Value, rhs: Value, bias: Value | None, dimension_numbers: DotDimensions, is_weight_first: bool
) -> Value:
    """A product with a stored tensor on either side, plus a flat bias."""
    sides = list(zip((lhs, rhs), dimension_numbers[0], strict=True))
    (x, x_summed), (weight, summed) = sides[::-1] if is_weight_first else sides
    kept = [axis for axis in range(x.rank) if axis not in x_summed]
    outer, width = [x.shape[axis] for axis in kept], sizes.product(map(weight.size, summed))
    # Without a time axis of one step before the batch, the product is one of matrices.
    leading = outer[1:] if len(outer) > 1 and outer[0] == 1 else outer
    x = views.reshape(views.permute(x, [*kept, *x_summed]), [*leading, width])
    made = [axis for axis in range(weight.rank) if axis not in summed]
    inner = [weight.shape[axis] for axis in made]
    if [*made, *summed] == list(range(weight.rank)):
        y = products.dense(x, views.reshape(weight, [sizes.product(inner), width]), bias, "out_in")
    else:
        matrix = views.reshape(views.permute(weight, [*summed, *made]), [width, sizes.product(inner)])
        y = products.dense(x, matrix, bias, "in_out")
    y = views.reshape(y, [*outer, *inner])
    return views.permute(y, [*range(len(kept), y.rank), *range(len(kept))]) if is_weight_first else y


@primitive()
def norm(
    x: Value,
    scale: Value | None = None,
    bias: Value | None = None,
    *,
    axes: int,
    epsilon: float,
    centred: bool,
) -> Value:
    return layers.layer_norm("layer" if centred else "rms", x, axes, scale, bias, epsilon)


@primitive()
def batch_norm(x: Value, scale: Value, bias: Value, mean: Value, variance: Value, epsilon: float) -> Value:
    y = layers.batch_norm(views.with_rank(x, 2), mean, variance, scale, bias, epsilon, "last")
    return views.reshape(y, x.shape)


@primitive()
def recurrent(x: Value, *operands: Value, op: ops.Recurrent) -> Value:
    """On [samples, time, n]. The operands are the four weights, and then any state to start from."""
    return layers.recurrent(op, x, operands[:4], operands[4:])[0]


@primitive()
def last_state(outputs: Value, place: int) -> Value:
    return outputs.node.results[1 + place]
