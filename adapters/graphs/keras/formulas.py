"""Arithmetic that several layers and operations are made of."""

from collections.abc import Sequence
from functools import partial, reduce

from ...formats.containers.checkpoint import Data
from ...ir import activations, shapes
from ...spec import spec
from ..flow import arithmetic, views
from ..flow.flow import Flow, Graph, Operand

# What Keras puts in the place of a score that is masked out.
MASKED_SCORE = -1e9


def add(g: Graph, a: Operand, b: Operand) -> Flow:
    return arithmetic.combine(g, "add", a, b)


def subtract(g: Graph, a: Operand, b: Operand) -> Flow:
    return arithmetic.combine(g, "subtract", a, b)


def multiply(g: Graph, a: Operand, b: Operand) -> Flow:
    return arithmetic.combine(g, "multiply", a, b)


def divide(g: Graph, a: Operand, b: Operand) -> Flow:
    return arithmetic.combine(g, "divide", a, b)


def sqrt(g: Graph, x: Flow) -> Flow:
    return arithmetic.function(g, "sqrt", x)


def fixed(g: Graph, x: Flow, kind: str, *parameters: float) -> Flow:
    """An activation inside a formula, which --activation must not replace."""
    return x.like(g.net.fixed(x.value, activations.make(kind, *parameters)), "float")


def truth(g: Graph, x: Flow) -> Flow:
    return arithmetic.cast(g, x, "bool")


def dims_of(x: Flow, axis: Data) -> list[int]:
    """The axes that an `axis` argument names, counted from 0. None names all of them."""
    if axis is None:
        return list(range(x.rank))
    return sorted(map(x.dim, axis if isinstance(axis, list) else [axis]))


def filled_like(g: Graph, x: Flow, number: float) -> Flow:
    if None in x.shape:
        return arithmetic.where(g, truth(g, x), number, number)
    return views.full(g, x.shape, number)


def any_of(g: Graph, x: Flow, dims: Sequence[int], keep: bool = False) -> Flow:
    return arithmetic.compare(g, "greater", arithmetic.reduce(g, "max", truth(g, x), dims, keep), 0)


def all_of(g: Graph, x: Flow, dims: Sequence[int], keep: bool = False) -> Flow:
    return arithmetic.compare(g, "greater", arithmetic.reduce(g, "min", truth(g, x), dims, keep), 0)


def sum_of_squares(g: Graph, x: Flow, dims: Sequence[int], keep: bool = True) -> Flow:
    return arithmetic.reduce(g, "sum", multiply(g, x, x), dims, keep)


def unit_length(g: Graph, x: Flow, dims: Sequence[int], least_square: float) -> Flow:
    squared = arithmetic.combine(g, "maximum", sum_of_squares(g, x, dims), least_square)
    return divide(g, x, sqrt(g, squared))


def softmax(g: Graph, x: Flow, dims: Sequence[int]) -> Flow:
    """Over these axes together."""
    if len(dims) == 1:
        x, (axis,) = arithmetic.along(g, x, dims, "a softmax")
        return g.add(spec.Softmax(axis=axis), x)
    powers = fixed(g, subtract(g, x, arithmetic.reduce(g, "max", x, dims, keep=True)), "exp")
    return divide(g, powers, arithmetic.reduce(g, "sum", powers, dims, keep=True))


def masked_softmax(g: Graph, x: Flow, dims: Sequence[int], masks: Sequence[Flow], gives_zeros: bool) -> Flow:
    """Where everything is masked out, all entries get equal shares, or else it `gives_zeros`."""
    if not masks:
        return softmax(g, x, dims)
    mask = reduce(partial(arithmetic.logic, g, "and"), masks)
    shares = softmax(g, arithmetic.where(g, mask, x, MASKED_SCORE), dims)
    return arithmetic.where(g, mask, shares, 0.0) if gives_zeros else shares


def moved_last(g: Graph, x: Flow, dims: Sequence[int]) -> tuple[Flow, list[int]]:
    """With these axes at the end, and the order that puts them back."""
    order = [*(dim for dim in range(x.rank) if dim not in dims), *dims]
    return views.permute(g, x, order), [order.index(dim) for dim in range(x.rank)]


def sizes(x: Flow, start: int, stop: int | None = None) -> tuple[int, ...]:
    return shapes.known(x.shape[start:stop])
