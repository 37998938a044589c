"""Loops whose length is not known until the model runs."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from .. import shapes
from ..dtypes import Dtype
from ..shapes import Shape, require, show
from ..sizes import Size
from .base import MANY, Operation

Item = TypeVar("Item")


class Step(Struct, frozen=True):
    """One operation of a loop's body. It `reads` the body's values by their places."""

    op: Any
    reads: tuple[int, ...]


if TYPE_CHECKING:
    AnyStep: TypeAlias = Step
else:
    AnyStep = dict[str, Any]  # a spec writes a step as an entry


class Loop(Operation, frozen=True):
    """A `scan` runs its body for each entry of its sequences, and a `while` as long as its first carry is
    true.

    Its inputs are `carried` starts, then `scanned` sequences of [time, ...], and then whatever else the body
    reads. The body's values begin with those, each sequence by its current entry, and each step adds its own.
    `results` has the places of the new carries, and then of the entries that a scan stacks. The loop gives
    the last carries, and then those stacks.
    """

    tag = "{}"
    arity = (1, MANY)
    typing = ("own",)

    kind: Literal["scan", "while"]
    steps: tuple[AnyStep, ...]
    results: tuple[int, ...]
    carried: int = 0
    scanned: int = 0

    def parts(self, inputs: Sequence[Item]) -> tuple[Sequence[Item], Sequence[Item], Sequence[Item]]:
        """The starts, the sequences and the rest."""
        edge = self.carried + self.scanned
        return inputs[: self.carried], inputs[self.carried : edge], inputs[edge:]

    def walk(self, given: Sequence[Item], run: Callable[[Any, Sequence[Item]], Iterable[Item]]) -> list[Item]:
        """Go through the body once, with shapes, values or arrays. `run` gives a step's results."""
        values = list(given)

        def at(places: Sequence[int]) -> list[Item]:
            require(all(0 <= place < len(values) for place in places), "it reads a value before that is made")
            return [values[place] for place in places]

        for step in self.steps:
            values += run(step.op, at(step.reads))
        return at(self.results)

    def shapes_of(self, *inputs: Shape) -> tuple[Shape, ...]:
        starts, sequences, rest = self.parts(inputs)
        fits = (len(starts), len(sequences)) == (self.carried, self.scanned) and self.carried <= len(
            self.results
        )
        require(fits and bool(self.results), "it has fewer inputs or results than it carries and scans")
        if self.kind == "scan":
            fits = bool(sequences) and all(x and shapes.agree(x[0], sequences[0][0]) for x in sequences)
            require(fits, "it needs sequences of one length")
        else:
            fits = starts[:1] == ((),) and not sequences and len(self.results) == self.carried
            require(fits, "it takes and gives only carries, the first of which is one truth value")
        new = self.walk([*starts, *(x[1:] for x in sequences), *rest], lambda op, given: op.shapes_of(*given))
        for start, end in zip(starts, new, strict=False):
            require(shapes.fit(start, end), f"a carry of {show(start)} is renewed as {show(end)}")
        return (*starts, *((sequences[0][0], *shape) for shape in new[self.carried :]))

    def shape_of(self, *inputs: Shape) -> Shape:
        return self.shapes_of(*inputs)[0]

    def dtypes_of(self, *inputs: Dtype) -> Sequence[Dtype]:
        return self.walk(inputs, lambda op, given: op.dtypes_of(*given))

    def is_composite(self, *inputs: Shape) -> bool:
        found = []

        def run(op: Operation, given: Sequence[Shape]) -> Iterable[Shape]:
            found.append(op.is_composite(*given))
            return op.shapes_of(*given)

        starts, sequences, rest = self.parts(inputs)
        self.walk([*starts, *(x[1:] for x in sequences), *rest], run)
        return any(found)

    def terms(self, *inputs: tuple[int, ...]) -> int:
        """As many as the longest axis, for each step of the body."""
        return len(self.steps) * max((n for shape in inputs for n in shape), default=1)

    @property
    def is_curved(self) -> bool:
        return any(step.op.is_curved for step in self.steps)

    @property
    def has_limited_domain(self) -> bool:
        return self.kind == "while" or any(step.op.has_limited_domain for step in self.steps)

    def with_sizes(self, change: Callable[[Any], Size | str]) -> Self:
        return replace(self, steps=tuple(Step(x.op.with_sizes(change), x.reads) for x in self.steps))
