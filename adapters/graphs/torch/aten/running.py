"""Running totals, differences and integrals along an axis."""

from collections.abc import Sequence
from functools import partial

from ....ir import Operand, Value
from ....ir.formulas import arithmetic, reductions, views
from ....ir.formulas.arithmetic import as_float, compare, logic, where
from .reductions import Extreme, to_add_up, total
from .table import TABLE, Argument, Dims, aten


@aten()
def cumsum(self: Value, dim: int, dtype: int | None = None) -> Value:
    return reductions.running_sum(to_add_up(self, dtype), dim)


@aten()
def cumprod(self: Value, dim: int, dtype: int | None = None) -> Value:
    return reductions.running(Value.__mul__, to_add_up(self, dtype), dim)


@aten()
def logcumsumexp(self: Value, dim: int) -> Value:
    return reductions.running(arithmetic.logaddexp, self, dim)


def running_extreme(kind: Extreme, self: Value, dim: int) -> tuple[Value, Value]:
    """Of equal entries, it gives the index of the last."""
    best = reductions.running(arithmetic.maximum if kind == "max" else arithmetic.minimum, self, dim)
    is_best = logic("or", compare("equal", self, best), arithmetic.is_nan(self))
    places = where(is_best, views.positions(self, dim) if self.rank else 0, 0)
    return best, reductions.running(arithmetic.maximum, places, dim)


TABLE.update(cummax=partial(running_extreme, "max"), cummin=partial(running_extreme, "min"))


@aten()
def diff(
    self: Value, n: int = 1, dim: int = -1, prepend: Value | None = None, append: Value | None = None
) -> Value:
    self = views.concat([x for x in (prepend, self, append) if x is not None], dim) if n else self
    for _ in range(n):
        later, earlier = views.cut(self, dim, 1), views.cut(self, dim, 0, -1)
        self = arithmetic.logic("xor", later, earlier) if self.dtype == "bool" else later - earlier
    return self


def _trapezoids(y: Value, x: Value | None, dx: Operand, dim: int) -> Value:
    if x is not None:
        dx = diff(_along(x, y, dim) if x.rank == 1 else views.with_rank(x, y.rank), 1, dim)
    return (views.cut(y, dim, 1) + views.cut(y, dim, 0, -1)) * dx / 2


def _along(vector: Value, x: Value, dim: int) -> Value:
    return views.reshape(vector, [-1 if axis == x.axis(dim) else 1 for axis in range(x.rank)])


@aten("trapezoid", "trapz")
def trapezoid(y: Value, x: Value | None = None, dx: Operand = 1, dim: int = -1) -> Value:
    return total(_trapezoids(y, x, dx, dim), dim)


@aten()
def cumulative_trapezoid(y: Value, x: Value | None = None, dx: Operand = 1, dim: int = -1) -> Value:
    return cumsum(_trapezoids(y, x, dx, dim), dim)


@aten()
def gradient(self: Value, spacing: Argument = None, dim: Dims = None, edge_order: int = 1) -> list[Value]:
    """A spacing is the step between an axis's entries, or a vector of their places."""
    dims = range(self.rank) if dim is None else [dim] if isinstance(dim, int) else dim
    spacings = spacing if isinstance(spacing, Sequence) else [1 if spacing is None else spacing] * len(dims)
    return [_gradient(as_float(self), *pair, edge_order) for pair in zip(spacings, dims, strict=True)]


def _gradient(y: Value, spacing: Operand, dim: int, edge_order: int) -> Value:
    """Each slope is that of the parabola through three entries, apart from the ends at the first order."""
    if isinstance(spacing, Value) and spacing.rank:
        steps = diff(_along(spacing, y, dim), 1, dim)
    else:
        steps = _along(views.full([y.size(dim) - 1], spacing, y.dtype), y, dim)
    slopes = diff(y, 1, dim) / steps
    before, after = views.cut(steps, dim, 0, -1), views.cut(steps, dim, 1)
    bends = diff(slopes, 1, dim) / (before + after)
    first, last = views.cut(slopes, dim, 0, 1), views.cut(slopes, dim, -1)
    if edge_order == 2:
        first = first - views.cut(bends * before, dim, 0, 1)
        last = last + views.cut(bends * after, dim, -1)
    return views.concat([first, views.cut(slopes, dim, 0, -1) + bends * before, last], dim)
