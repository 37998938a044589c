"""Arithmetic on shapes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias

from ..errors import OpenSizeError, ShapeError
from . import sizes
from .sizes import BATCH, Condition, Dim, Relation, Size

Shape: TypeAlias = tuple[Size, ...]

_assumed: ContextVar[list[Condition] | None] = ContextVar("assumed", default=None)


def show(shape: Sequence[object]) -> str:
    return f"[{', '.join(map(str, shape))}]"


def is_known(shape: Sequence[Size]) -> bool:
    return not any(isinstance(size, Dim) for size in shape)


def known(shape: Sequence[Size]) -> tuple[int, ...]:
    """The numbers, for whatever cannot do without them."""
    if not is_known(shape):
        raise OpenSizeError(sizes.names(*shape))
    return tuple(map(int, shape))


def count(shape: Sequence[Size], open_size: int = 1) -> int:
    """The number of elements in one row of a batch, with this for each other open size."""
    values = dict.fromkeys(sizes.names(*shape), open_size) | {BATCH.text: 1}
    return int(sizes.product(max(int(sizes.resolve(size, values)), 1) if size else 0 for size in shape))


def has_batch(size: Size) -> bool:
    return isinstance(size, Dim) and BATCH.text in sizes.names(size)


def admits(row: Shape, numbers: tuple[int, ...]) -> bool:
    """Whether a row of data can stand for this one. A critic's value is as often [batch] as [batch, 1]."""
    if len(numbers) != len(row):
        return {row, numbers} == {(), (1,)}
    return all(isinstance(size, Dim) or size == n for size, n in zip(row, numbers, strict=True))


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise ShapeError(problem)


@contextmanager
def assumptions() -> Iterator[list[Condition]]:
    """Collects what the shape rules inside take for granted of open sizes."""
    found: list[Condition] = []
    token = _assumed.set(found)
    try:
        yield found
    finally:
        _assumed.reset(token)


def assume(left: Size, relation: Relation, right: Size) -> bool:
    """False if it cannot hold. If that depends on open sizes, it becomes a condition of the graph."""
    condition = Condition(left, relation, right)
    verdict = condition.verdict()
    if verdict is None and (found := _assumed.get()) is not None:
        found.append(condition)
    return verdict is not False


def agree(a: Size, b: Size) -> bool:
    """Whether two sizes can be equal. The batch is any number, so it equals no other size."""
    return a == b or (has_batch(a) == has_batch(b) and assume(a, "==", b))


def simpler(a: Size, b: Size) -> Size:
    """Of two sizes that agree."""
    return min(a, b, key=lambda size: (isinstance(size, Dim), len(str(size))))


def fit(a: Sequence[Size], b: Sequence[Size]) -> bool:
    return len(a) == len(b) and all(map(agree, a, b))


def require_ending(x: Shape, wanted: Shape) -> None:
    if len(x) < len(wanted) or not fit(x[len(x) - len(wanted) :], wanted):
        raise ShapeError(f"it takes {show(['...', *wanted])} but is given {show(x)}")


def axis_of(shape: Sequence[object], axis: int) -> int:
    """An axis that may be negative, counted from 0."""
    if not -len(shape) <= axis < len(shape):
        raise ShapeError(f"{show(shape)} has no axis {axis}")
    return axis % len(shape)


def put(shape: Shape, axis: int, *new: Size) -> Shape:
    """With these sizes, or none, in the place of one axis."""
    axis = axis_of(shape, axis)
    return (*shape[:axis], *new, *shape[axis + 1 :])


def broadcast(first: Shape, *others: Shape) -> Shape:
    """The shape that values have together, by NumPy's rule. An open size is not taken to be 1."""
    for other in others:
        if other == first or not other:
            continue
        rank = max(len(first), len(other))
        pairs = list(zip(*((1,) * (rank - len(x)) + x for x in (first, other)), strict=True))
        if not all(1 in pair or agree(*pair) for pair in pairs):
            raise ShapeError(f"{show(first)} and {show(other)} cannot be combined")
        first = tuple(b if a == 1 else a if b == 1 else simpler(a, b) for a, b in pairs)
    return first


def reshaped(x: Shape, shape: Sequence[Size]) -> Shape:
    """A new shape for x, with its -1 worked out."""
    is_shape = shape.count(-1) <= 1 and all(isinstance(n, Dim) or n >= -1 for n in shape)
    if not is_shape:
        raise ShapeError(f"{show(shape)} is no shape")
    old, new = list(x), [n for n in shape if n != -1]
    for size in set(old) & set(new) - {0}:
        for _ in range(min(old.count(size), new.count(size))):
            old.remove(size)
            new.remove(size)
    total, stated = sizes.product(old), sizes.product(new)
    if -1 not in shape and agree(total, stated):
        return tuple(shape)
    if -1 in shape and stated != 0:
        rest = total % stated
        if rest == 0 or (not has_batch(rest) and assume(rest, "==", 0)):
            return tuple(total // stated if n == -1 else n for n in shape)
    raise ShapeError(f"{show(x)} cannot become {show(shape)}")


def sliced(size: Size, start: Size, stop: Size | None, step: int) -> Size:
    """The length of range(size)[start:stop:step]."""
    if is_known((size, start, stop or 0)):
        return len(range(size)[int(start) : None if stop is None else int(stop) : step])
    if step < 0:  # as the same slice of the reversed axis
        return sliced(size, -1 - start, None if stop is None else -1 - stop, -step)

    def place(index: Size) -> Size:
        if sizes.bounds(index)[1] < 0:
            return size - sizes.minimum(-index, size)
        assume(index, ">=", 0)
        return sizes.minimum(index, size)

    length = (size if stop is None else place(stop)) - place(start)
    if start != 0 and stop is not None:
        length = sizes.maximum(length, 0)
    return (length + step - 1) // step
