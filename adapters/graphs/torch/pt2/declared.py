"""The sizes that a program declares dynamic, as the open sizes of its inputs and the conditions on them."""

import ast
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ....errors import RefusedError, ShapeError
from ....formats.containers.checkpoint import Data
from ....ir import BATCH, Condition, Dim, Row, Size, shapes, sizes
from ....ir.shapes import Shape
from ...ends import Argument
from . import guards, scalars
from .signature import Input

# An input by its place, and one of its axes.
Axis = tuple[int, int]


class Declared(NamedTuple):
    """`fixed` describes the sizes that stay as they were traced, since a guard on them cannot be read."""

    rows: Size
    arguments: Sequence[Argument]
    conditions: Sequence[Condition]
    fixed: Sequence[str]


class Symbols:
    """What the file says, in its own symbols. Their names begin with `#`, which no open size's does."""

    def __init__(self, program: Data, inputs: Sequence[Input], source: str) -> None:
        self._inputs, self._source, self._ranges = inputs, source, program["range_constraints"]
        self._sizes: dict[Axis, Size] = {}
        self._unread: set[Axis] = set()
        for place, x in enumerate(inputs):
            for axis, (traced, text) in enumerate(zip(x.shape, x.symbols, strict=True)):
                self._sizes[place, axis] = self._parsed(text, traced) if text else traced
                if text and self._sizes[place, axis] == traced:
                    self._unread.add((place, axis))
        self._conditions: list[Condition] = []
        for guard in program.get("guards_code") or ():
            self._read_guard(guard)
        for index in range(len(self._conditions)):
            if self._is_equality(condition := self._conditions[index]):
                self._rename(str(condition.right), condition.left)

    def _is_equality(self, condition: Condition) -> bool:
        """A gather asks only that its indices have no more rows than its input, but they are one batch."""
        sides = {condition.left, condition.right}
        if len(sides) < 2 or not all(map(_is_named, sides)):
            return False
        firsts = {size: self._traced(axis) for axis, size in self._sizes.items() if axis[1] == 0}
        is_one_batch = sides <= firsts.keys() and firsts[condition.left] == firsts[condition.right]
        return condition.relation == "==" or (condition.relation in ("<=", ">=") and is_one_batch)

    def _parsed(self, text: str, traced: int) -> Size:
        whole = guards.syntax(text)

        def symbol(node: ast.AST) -> Size | None:
            if (name := guards.symbol_of(node)) is None:
                return None
            limits = self._ranges.get(name, {})
            low = int(limits.get("min_val") or 0)
            # torch starts every dynamic size at 2, unless it was told a higher start.
            return sizes.named(
                f"#{name}", low if low > 2 else 1, limits.get("max_val"), traced if node is whole else None
            )

        return size if isinstance(size := guards.evaluate(whole, symbol), Dim) else traced

    def _read_guard(self, text: str) -> None:
        places = {name: place for place, x in enumerate(self._inputs) for name in x.sources}

        def axis_at(node: ast.AST) -> Axis | None:
            source = guards.source_of(node)
            return source and (places.get(source[0], -1), source[1])

        tree = guards.syntax(text)
        with shapes.assumptions() as assumed:
            verdict = guards.evaluate(tree, lambda node: self._sizes.get(axis_at(node) or (-1, 0)))
        if verdict is True or isinstance(verdict, scalars.Truth):
            self._conditions += scalars.needed([*scalars.truth(verdict).holds, *assumed])
            return
        named = set(filter(None, map(axis_at, ast.walk(tree)))) if tree else set()
        is_clear = named and named <= self._sizes.keys()
        self._unread |= {
            axis for axis in (named if is_clear else self._sizes) if isinstance(self._sizes[axis], Dim)
        }

    def _rename(self, name: str, size: Size) -> None:
        if old := sizes.names(*self._sizes.values()).get(name):
            self._conditions += _within(size, Dim({(old,): 1}))
        self._sizes = {axis: sizes.resolve(each, {name: size}) for axis, each in self._sizes.items()}
        self._conditions = [condition.resolved({name: size}) for condition in self._conditions]

    def join_first_axes(self, batch: Dim) -> bool:
        """Take each first axis that was traced at the batch's size for the batch. False if there is none."""
        firsts = {size: self._traced(axis) for axis, size in self._sizes.items() if axis[1] == 0}
        alike = [x for x, traced in firsts.items() if _is_named(x) and x != batch and traced == firsts[batch]]
        for size in alike:
            self._rename(str(size), batch)
        return bool(alike)

    def shapes(self) -> list[Shape]:
        return [
            tuple(self._sizes[place, axis] for axis in range(len(x.shape)))
            for place, x in enumerate(self._inputs)
        ]

    def declared(
        self, batch_axes: Sequence[int | None], examples: Mapping[str, Row], batch_size: int | None = None
    ) -> Declared:
        """With the batch on these axes. The numbers in `examples`, and `batch_size`, fix open sizes."""
        batch = next(((place, axis) for place, axis in enumerate(batch_axes) if axis is not None), None)
        rows = [
            [(place, axis) for axis in range(len(x.shape)) if axis != batch_axes[place]]
            for place, x in enumerate(self._inputs)
        ]
        found, conditions = self._opened(batch_axes, batch)
        stated = self._stated(rows, examples) | ({batch: batch_size} if batch and batch_size else {})
        numbers = self._numbers(
            found, conditions, {axis: self._traced(axis) for axis in self._unread} | stated
        )
        found = {axis: sizes.resolve(size, numbers) for axis, size in found.items()}
        arguments = [
            Argument(x.name, Row(tuple(found[axis] for axis in row), x.dtype), batch_axis)
            for x, row, batch_axis in zip(self._inputs, rows, batch_axes, strict=True)
        ]
        left = dict.fromkeys(condition.resolved(numbers) for condition in conditions)
        fixed = [self._described(axis) for axis in sorted(self._unread - {batch})]
        return Declared(found[batch] if batch else 1, arguments, [x for x in left if not x.verdict()], fixed)

    def _opened(
        self, batch_axes: Sequence[int | None], batch: Axis | None
    ) -> tuple[dict[Axis, Size], list[Condition]]:
        """Each axis's size, and the conditions. An axis that is just a symbol is the first to name it."""
        found: dict[Axis, Size] = {}
        values: dict[str, Size] = {}
        conditions = []
        for axis in sorted(self._sizes, key=lambda x: (x != batch, not _is_named(self._sizes[x]))):
            size = found[axis] = sizes.resolve(self._sizes[axis], values)
            if isinstance(size, int) or (not _symbols_in(size) and (size.name or shapes.has_batch(size))):
                continue
            own = found[axis] = BATCH if axis == batch else self._named(axis, batch_axes, found.values())
            values |= _solved(size - own, _symbols_in(size))
            if _symbols_in(size := sizes.resolve(size, values)):
                raise RefusedError(
                    f"{self._source} gives {self._described(axis)} a dynamic size that cannot be read. "
                    "Export the program with that size fixed."
                )
            conditions += [*_within(own, self._sizes[axis]), Condition(own, "==", size)]
        return found, conditions + [condition.resolved(values) for condition in self._conditions]

    def _numbers(
        self, found: Mapping[Axis, Size], conditions: Sequence[Condition], stated: Mapping[Axis, int]
    ) -> dict[str, Size]:
        """The open sizes that are stated, and those that follow from them."""
        numbers: dict[str, Size] = {}
        for axis, number in stated.items():
            size = found[axis]
            if axis in self._unread and number != self._traced(axis):
                raise self._refusal(axis, number, "may break a condition under which it was recorded")
            if not isinstance(size, Dim) or not size.name:
                continue
            if not size.low <= number <= size.high:
                high = "any size" if math.isinf(size.high) else f"{size.high:.0f}"
                raise self._refusal(axis, number, f"is outside its range of {size.low:.0f} to {high}")
            numbers.setdefault(size.name, number)
            for condition in (x.resolved(numbers) for x in conditions if x.relation == "=="):
                gap = sizes.resolve(condition.left - condition.right, numbers)
                numbers |= _solved(gap, list(sizes.names(gap)))
            if broken := [x for x in conditions if not _may_hold(x, numbers)]:
                raise self._refusal(
                    axis, number, f"breaks a condition under which it was recorded: {broken[0]}"
                )
        return numbers

    def _stated(self, rows: Sequence[Sequence[Axis]], examples: Mapping[str, Row]) -> dict[Axis, int]:
        numbers: dict[Axis, int] = {}
        for x, row in zip(self._inputs, rows, strict=True):
            stated = examples.get(x.name) or (examples.get("obs") if x is self._inputs[0] else None)
            pairs = zip(row, stated.shape, strict=True) if stated and len(stated.shape) == len(row) else ()
            numbers |= {axis: n for axis, n in pairs if isinstance(n, int) and x.symbols[axis[1]]}
        return numbers

    def _named(self, axis: Axis, batch_axes: Sequence[int | None], taken: Iterable[Size]) -> Dim:
        """It is called after its port, which has the batch first."""
        (place, index), batch_axis = axis, batch_axes[axis[0]]
        port = self._inputs[place].name if len(self._inputs) > 1 else "obs"
        name = sizes.name_for(port, index + (batch_axis is not None and index < batch_axis))
        while name in sizes.names(*taken):
            name += "_"
        low, high = sizes.bounds(self._sizes[axis])
        return sizes.named(
            name, int(max(low, 1)), None if math.isinf(high) else int(high), self._traced(axis)
        )

    def _traced(self, axis: Axis) -> int:
        return self._inputs[axis[0]].shape[axis[1]]

    def _described(self, axis: Axis) -> str:
        return f"axis {axis[1]} of '{self._inputs[axis[0]].name}'"

    def _refusal(self, axis: Axis, number: int, problem: str) -> RefusedError:
        return RefusedError(
            f"--input gives {self._described(axis)} the size {number}, which for {self._source} {problem}. "
            "Export the program again at that size."
        )


def _is_named(size: Size) -> bool:
    return isinstance(size, Dim) and size.name is not None


def _symbols_in(size: Size) -> list[str]:
    return [name for name in sizes.names(size) if name.startswith("#")]


def _within(size: Size, other: Size) -> list[Condition]:
    """That a size lies in another's range."""
    low, high = sizes.bounds(other)
    ends = [Condition(size, ">=", int(max(low, 1)))]
    return ends if math.isinf(high) else [*ends, Condition(size, "<=", int(high))]


def _solved(zero: Size, unknown: Sequence[str]) -> dict[str, Size]:
    """The one unknown name, if `zero` is a * name + b."""
    if len(unknown) != 1:
        return {}
    name = Dim({(sizes.names(zero)[unknown[0]],): 1})
    times = zero.terms.get((name.factor,), 0) if isinstance(zero, Dim) and name.factor else 0
    rest = zero - times * name
    return {unknown[0]: -rest // times} if times and unknown[0] not in sizes.names(rest) else {}


def _may_hold(condition: Condition, numbers: Mapping[str, Size]) -> bool:
    try:
        return condition.resolved(numbers).verdict() is not False
    except ShapeError:  # a size is divided by 0
        return False
