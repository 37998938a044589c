"""Finds the arguments with which a class fits a checkpoint, and those of them that its shapes leave open."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from ...errors import RefusedError
from ...formats.weights.fitting import Misshapen
from ...formats.weights.layers import Weights
from ..blame import is_a_slip
from ..kinds import Live
from . import proposals
from .calls import Call, LacksError, Place

Changes: TypeAlias = Mapping[Place, Live]

_MOST_ATTEMPTS = 600
_MOST_FORMS = 80
_MOST_LACKS = 64


class Outcome(Struct, frozen=True):
    """Of making the model: the error of its constructor, or how it differs from the checkpoint."""

    problems: Sequence[str] = ()
    error: RefusedError | None = None

    @property
    def distance(self) -> float:
        return float("inf") if self.error else sum(map(_distance, self.problems))

    @property
    def moved(self) -> set[object]:
        """What does not fit, with no sizes in it."""
        axes = ((x.path, axis) for x in self.problems if isinstance(x, Misshapen) for axis in _axes(x))
        return {*axes, *(x.rpartition("'")[0] for x in self.problems if not isinstance(x, Misshapen))}


def _axes(problem: Misshapen) -> list[int]:
    pairs = itertools.zip_longest(problem.wanted, problem.stored)
    return [axis for axis, (wanted, stored) in enumerate(pairs) if wanted != stored]


def _distance(problem: str) -> int:
    """A missing layer counts for more than one with every size wrong."""
    return min(len(_axes(problem)), 2) if isinstance(problem, Misshapen) else 3


class Solver:
    """`attempt` makes the model. `compared` gives the constants that the code tests a parameter against."""

    def __init__(
        self, attempt: Callable[[Call], Outcome], weights: Weights, compared: Callable[[str], Sequence[Live]]
    ) -> None:
        self._attempt, self._weights, self._compared = attempt, weights, compared
        self._outcomes: dict[str, Outcome] = {}

    def outcome(self, call: Call) -> Outcome:
        if (key := repr(sorted(call.values.items()))) not in self._outcomes:
            self._outcomes[key] = self._attempt(call)
        return self._outcomes[key]

    def started(self, call: Call, forms: Mapping[Place, Sequence[Live]]) -> Call:
        """A call that the constructor accepts, with one of its `forms` at each place, if there is one."""
        for _ in range(_MOST_LACKS):
            options = [call.with_values(each) for each in itertools.islice(_likeliest(forms), _MOST_FORMS)]
            for option in options:
                if (error := self.outcome(option).error) is None:
                    return option
                if isinstance(lack := error.__cause__, LacksError) and lack.place not in forms:
                    break
            else:
                return next((x for x in options if is_a_slip(self.outcome(x).error)), options[0])
            dotted = option.dotted | ({lack.place[:-1]} if lack.is_attribute else set())
            call = replace(option, dotted=dotted)
            forms = {place: each for place, each in forms.items() if place != lack.place[: len(place)]}
            forms[lack.place] = self.forms(lack.place, len(call.values))
        return call

    def forms(self, place: Place, number: int) -> list[Live]:
        return proposals.first(str(place[-1]), number, self._compared(str(place[-1])))

    def fitted(self, call: Call, free: Changes) -> Call:
        """The call that comes nearest to the checkpoint. `free` has the defaults that may be changed too."""
        while self.outcome(call).problems:
            values = {x: call.values[x] for x in call.values if x in call.invented}
            values |= {place: x for place, x in free.items() if place not in call.values}
            problems = self.outcome(call).problems
            equal = ({x: y} for x in values for y in proposals.equal_sizes(values[x], problems))
            better = next(self._improved(call, equal), None)
            for place in values if better is None else ():
                others = proposals.others(str(place[-1]), values[place], problems, self._weights)
                found = self._improved(call, ({place: x} for x in others))
                if nearer := sorted(found, key=lambda each: self.outcome(each).distance):
                    better = nearer[0]
                    break
            if better is None:
                # The terms of a sum may each be larger than all of it.
                unsolved = {
                    x: 1 for x, value in values.items() if x in call.invented and proposals.is_first(value)
                }
                better = call.with_values(unsolved)
                if not unsolved or self.outcome(better).error:
                    break
            call = better
        return call

    def _improved(self, call: Call, changes: Iterable[Changes]) -> Iterator[Call]:
        for option in map(call.with_values, changes):
            if len(self._outcomes) > _MOST_ATTEMPTS:
                return
            if (distance := self.outcome(option).distance) < self.outcome(call).distance:
                yield option
                if not distance:
                    return

    def rivals(self, call: Call) -> dict[Place, list[Changes]]:
        """For each invented argument that the shapes leave open, the other calls that fit as well.

        The list is empty if the constructor takes no other value that we know of.
        """
        values = {x: y for x, y in call.values.items() if x in call.invented and not isinstance(y, dict)}
        found: dict[Place, list[Changes]] = {}
        moved: dict[Place, set[object]] = {}
        for place, value in values.items():
            groups = proposals.alternatives(str(place[-1]), value, self._compared(str(place[-1])))
            taken = [self._accepted(call, place, group) for group in groups]
            firsts = [first for each in taken if (first := next(each, None))]
            if firsts and self.outcome(firsts[0]).problems:
                moved[place] = self.outcome(firsts[0]).moved
            fitting: list[Changes] = [
                {place: x.values[place]} for x in firsts if not self.outcome(x).problems
            ]
            if fitting or not firsts:
                found[place] = fitting
        for place in moved.keys() - found.keys():
            partners = [x for x in moved if x != place and moved[x] & moved[place]]
            is_covered = moved[place] <= set().union(*(moved[x] for x in partners))
            if is_covered and (traded := next(self._traded(call, place, partners), None)):
                found[place] = [traded]
        return dict(sorted(found.items()))

    def _accepted(self, call: Call, place: Place, values: Sequence[Live]) -> Iterator[Call]:
        options = (call.with_values({place: value}) for value in values)
        return (option for option in options if not self.outcome(option).error)

    def _traded(self, call: Call, place: Place, partners: Sequence[Place]) -> Iterator[Changes]:
        """Two sizes that a layer has only as a sum or a product can each make up for the other."""
        [values, *_] = proposals.alternatives(str(place[-1]), call.values[place], ())
        for option in self._accepted(call, place, values):
            problems = self.outcome(option).problems
            for partner in partners:
                for value in proposals.others(
                    str(partner[-1]), call.values[partner], problems, self._weights
                ):
                    if not self.outcome(option.with_values({partner: value})).distance:
                        yield {place: option.values[place], partner: value}


def _likeliest(forms: Mapping[Place, Sequence[Live]]) -> Iterator[Changes]:
    """Each choice of forms, those that depart least from the first ones first."""
    first = {place: each[0] for place, each in forms.items()}
    for count in range(len(forms) + 1):
        for places in itertools.combinations(forms, count):
            for chosen in itertools.product(*(forms[place][1:] for place in places)):
                yield first | dict(zip(places, chosen, strict=True))
