"""Arithmetic on the shapes of rows."""

import math
from collections.abc import Sequence
from typing import TypeAlias

from ..errors import ShapeError

# None is a size that is only known when the model runs.
Shape: TypeAlias = tuple[int | None, ...]


def show(shape: Sequence[int | None]) -> str:
    return "[" + ", ".join("?" if size is None else str(size) for size in shape) + "]"


def size(shape: Sequence[int | None]) -> int | None:
    """The number of elements, if it is known."""
    return None if None in shape else math.prod(n for n in shape if n is not None)


def known(shape: Sequence[int | None]) -> tuple[int, ...]:
    """The sizes, for an operation that cannot do without them."""
    require(None not in shape, f"it needs the sizes of {show(shape)}, which --input can give")
    return tuple(n for n in shape if n is not None)


def spelled(shape: Sequence[int | None]) -> list[int]:
    """A shape as a reshape takes it: -1 stands for the one size that is not known."""
    require(shape.count(None) < 2, f"it needs the sizes of {show(shape)}, which --input can give")
    return [-1 if n is None else n for n in shape]


def admits(shape: Shape, row: tuple[int, ...]) -> bool:
    """Whether a row of data can stand for this shape. A value is as often [batch] as [batch, 1]."""
    is_alike = len(row) == len(shape) and all(n in (m, None) for m, n in zip(row, shape, strict=True))
    return is_alike or {row, shape} == {(), (1,)}


def spreads_over(numbers: Shape, x: Shape) -> bool:
    """Whether broadcasting these numbers against x leaves x's shape as it is."""
    pairs = zip(numbers[::-1], x[::-1], strict=False)
    return len(numbers) <= len(x) and all(n in (1, have) or have is None for n, have in pairs)


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise ShapeError(problem)


def require_ending(x: Shape, wanted: Shape) -> None:
    have = x[len(x) - len(wanted) :]
    fits = len(have) == len(wanted) and all(a in (b, None) for a, b in zip(have, wanted, strict=True))
    require(fits, f"it takes {show(wanted)} but is given {show(x)}")


def axis_of(shape: Sequence[int | None], axis: int) -> int:
    """An axis that may be negative, counted from 0."""
    require(-len(shape) <= axis < len(shape), f"{show(shape)} has no axis {axis}")
    return axis % len(shape)


def put(shape: Shape, axis: int, n: int | None) -> Shape:
    return (*shape[:axis], n, *shape[axis + 1 :])


def broadcast(first: Shape, *others: Shape) -> Shape:
    """The shape that values of one rank have together."""
    for other in others:
        pairs = list(zip(first, other, strict=False))
        fits = len(first) == len(other) and all(m == n or {m, n} & {1, None} for m, n in pairs)
        require(fits, f"{show(first)} and {show(other)} cannot be combined")
        first = tuple(n if m == 1 or (m is None and n != 1) else m for m, n in pairs)
    return first


def reshaped(x: Shape, shape: Sequence[int]) -> Shape:
    """A new shape for x, with its -1 worked out where x's size is known."""
    require(shape.count(-1) <= 1 and all(n > 0 or n == -1 for n in shape), f"{show(shape)} is no shape")
    total, given = size(x), math.prod(n for n in shape if n != -1)
    if total is None:
        return tuple(None if n == -1 else n for n in shape)
    require(total % given == 0 if -1 in shape else total == given, f"{show(x)} cannot become {show(shape)}")
    return tuple(total // given if n == -1 else n for n in shape)
