"""The sizes that TorchScript's code reads from its tensors, and what it does with them.

The code always sees the batch as a Dim, even in a pass at one size of batch. So it shows where that is more
than a part of a shape.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import reduce

from .... import ir
from ....errors import OpenSizeError, UnsupportedError
from ....formats.containers.checkpoint import Data
from ....ir import shapes, sizes
from .places import Places

RELATIONS: Mapping[str, sizes.Relation] = {
    "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=",
}  # fmt: skip
_ARITHMETIC: Mapping[str, Callable[..., ir.Size]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "floordiv")},
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "rsub": lambda a, b: b - a,
    "min": lambda *numbers: reduce(sizes.minimum, numbers),
    "max": lambda *numbers: reduce(sizes.maximum, numbers),
    "sum": lambda *numbers: sum(numbers),
    "__derive_index": lambda index, start, step: start + index * step,
}
LARGE_BATCH = 1025
_NO_END = 1 << 31  # a slice that has no stop is traced with the largest integer


class UndecidedError(OpenSizeError):
    """Stands for a comparison of open sizes. Code that only asserts it makes it a condition of the graph."""

    def __init__(self, condition: ir.Condition) -> None:
        super().__init__(sizes.names(condition.left, condition.right))
        self.condition = condition


class BakedSizeError(UnsupportedError):
    """A trace has a number in the place of a size that is to stay open."""

    def __init__(self, number: int, size: ir.Size) -> None:
        super().__init__(f"the number {number}, which was '{size}' when it was traced,")


class Sizes:
    """Of one pass. `decided` has the comparisons that were answered for this pass's batch alone."""

    def __init__(self, rows: ir.Size) -> None:
        self._batch = {ir.BATCH.text: rows}
        self.of = Places(rows).shape
        self.decided: list[ir.Condition] = []

    def resolved(self, x: Data) -> Data:
        """A size, or a list of them, as this pass's tensors have it."""
        if isinstance(x, list | tuple):
            return [sizes.resolve(item, self._batch) for item in x]
        return sizes.resolve(x, self._batch)

    def number(self, size: ir.Size) -> int:
        """For what cannot do without one, such as a loop."""
        number = int(self.resolved(size))
        if isinstance(size, ir.Dim):
            self.decided.append(ir.Condition(size, "==", number))
        return number

    def note_floats(self, operands: Sequence[Data]) -> None:
        """A float of the batch's size is not followed, so only a large batch can show a branch on it."""
        if has_batch(operands):
            self.decided.append(ir.Condition(ir.BATCH, "<", LARGE_BATCH))

    def compare(self, a: Data, relation: sizes.Relation, b: Data) -> bool | OpenSizeError:
        """Of two sizes, or whether two shapes are equal."""
        if isinstance(a, list | tuple):
            equal = [self.compare(m, "==", n) for m, n in zip(a, b, strict=False)]
            if len(a) != len(b) or False in equal:
                return relation == "!="
            undecided = [x for x in equal if isinstance(x, OpenSizeError)]
            return OpenSizeError(undecided[0].names) if undecided else relation == "=="
        condition = ir.Condition(a, relation, b)
        if (verdict := condition.verdict()) is None:
            if (verdict := condition.resolved(self._batch).verdict()) is None:
                return UndecidedError(condition)
            self.decided.append(condition)
        return verdict


def computed(name: str, operands: Sequence[Data], keywords: Mapping[str, Data]) -> ir.Size | None:
    """The size that an operation makes of sizes, one of which is open, if it makes one."""
    if not all(map(is_size, operands)) or not any(isinstance(x, ir.Dim) for x in operands):
        return None
    rounding = keywords.get("rounding_mode")
    is_positive = all(sizes.bounds(x)[0] >= 0 for x in operands)
    if name == "div" and (rounding == "floor" or (rounding and is_positive)):
        name = "floordiv"
    if name in _ARITHMETIC and keywords.get("alpha", 1) == 1:
        with suppress(TypeError):  # another overload
            return _ARITHMETIC[name](*operands)
    return None


def is_size(x: Data) -> bool:
    return type(x) in (int, ir.Dim)


def has_batch(x: Data) -> bool:
    return any(map(shapes.has_batch, x if isinstance(x, list | tuple) else [x]))


def baked(name: str, x: ir.Value, settings: Sequence[Data]) -> BakedSizeError | None:
    """The trace of `len(x)`, `int(size)` or a loop shows only in numbers that match the traced size."""
    traced = {axis: n for axis, size in enumerate(x.shape) if (n := _traced(size))}
    suspects: list[int] = []
    match name, settings:
        case "select", [int(dim), int(index)]:
            suspects = [axis for axis, n in traced.items() if axis == x.axis(dim) and 0 < index == n - 1]
        case "slice", [int(dim), start, int(stop), *_] if stop < _NO_END:
            last = (axis for axis, n in traced.items() if stop == n or (start and stop > n))
            suspects = [axis for axis in last if axis == x.axis(dim)]
        case (("view" | "reshape"), [list(shape)]):
            lost = (axis for axis in traced if x.shape[axis] not in shape)
            suspects = [axis for axis in lost if shape.count(traced[axis]) > x.shape.count(traced[axis])]
    return BakedSizeError(traced[suspects[0]], x.shape[suspects[0]]) if suspects else None


def baked_divisor(x: ir.Value, divisor: float) -> BakedSizeError | None:
    """As of a sum that is divided by `len(x)`. Any open size that x was computed from may be meant."""
    found = (size for node in ir.order([x]) for size in node.results[0].shape if _traced(size) == divisor)
    return next((BakedSizeError(int(divisor), size) for size in found), None)


def _traced(size: ir.Size) -> int | None:
    """What an open size was in the trace. A size of 1 cannot be told from any other 1."""
    numbers = {name: factor.traced for name, factor in sizes.names(size).items() if factor.traced}
    number = sizes.resolve(size, numbers)
    return number if numbers and isinstance(number, int) and number > 1 else None
