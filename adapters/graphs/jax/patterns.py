"""Formulas to look for among terms, written as Python arithmetic: `x * op("logistic", x)`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from msgspec import Struct

from .terms import Term, unshaped

# The terms, numbers and settings that a pattern's names stand for.
Found: TypeAlias = Mapping[str, Any]

_SYMMETRIC = ("add", "mul", "max", "min")


class Pattern(Struct, frozen=True):
    """`ways` gives each way in which a term fits, given what has been found so far."""

    ways: Callable[[Term, Found], Iterator[Found]]

    def __add__(self, other: Part) -> Pattern:
        return op("add", self, other)

    def __sub__(self, other: Part) -> Pattern:
        return op("sub", self, other)

    def __mul__(self, other: Part) -> Pattern:
        return op("mul", self, other)

    def __truediv__(self, other: Part) -> Pattern:
        return op("div", self, other)

    def __neg__(self) -> Pattern:
        return op("neg", self)

    def __or__(self, other: Pattern) -> Pattern:
        def ways(term: Term, found: Found) -> Iterator[Found]:
            yield from self.ways(term, found)
            yield from other.ways(term, found)

        return Pattern(ways)

    def named(self, name: str) -> Pattern:
        """Also remember the term that fits."""
        return Pattern(lambda term, found: _all((anything(name), self), (term, term), found))


Part: TypeAlias = Pattern | float


def _bound(name: str, value: object, found: Found) -> Iterator[Found]:
    if found.get(name, value) == value:
        yield {**found, name: value}


def anything(name: str) -> Pattern:
    return Pattern(lambda term, found: _bound(name, term, found))


def fixed(name: str) -> Pattern:
    """A term that no input affects, as a weight is."""
    return Pattern(lambda term, found: _bound(name, term, found) if term.is_fixed else iter(()))


def number(name: str) -> Pattern:
    return Pattern(lambda term, found: iter(()) if term.number is None else _bound(name, term.number, found))


def count(name: str) -> Pattern:
    """A whole number or an open size."""
    return Pattern(lambda term, found: iter(()) if term.count is None else _bound(name, term.count, found))


def loosely(pattern: Pattern) -> Pattern:
    """The pattern, perhaps reshaped. Whoever uses this must check the shapes."""
    return Pattern(lambda term, found: pattern.ways(unshaped(term), found))


def op(primitive: str, *parts: Part, **settings: object) -> Pattern:
    """A setting that is given as `...` is remembered under its name, and must be the same throughout."""

    def ways(term: Term, found: Found) -> Iterator[Found]:
        if term.primitive != primitive or len(term.inputs) != len(parts):
            return
        for name, wanted in settings.items():
            value = term.settings.get(name)
            if value != (found.get(name, value) if wanted is ... else wanted):
                return
            found = {**found, name: value}
        yield from _all(parts, term.inputs, found)
        if primitive in _SYMMETRIC:
            yield from _all(parts, term.inputs[::-1], found)

    return Pattern(ways)


def where(condition: Pattern, yes: Part, no: Part) -> Pattern:
    return op("select_n", condition, no, yes)


def _all(parts: Sequence[Part], terms: Sequence[Term], found: Found) -> Iterator[Found]:
    if not parts:
        yield found
    elif isinstance(parts[0], Pattern):
        for more in parts[0].ways(terms[0], found):
            yield from _all(parts[1:], terms[1:], more)
    elif terms[0].number is not None and math.isclose(terms[0].number, parts[0], rel_tol=2e-7):
        yield from _all(parts[1:], terms[1:], found)
