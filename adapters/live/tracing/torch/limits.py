"""Asks the real model what lies beyond each guard of its trace.

Where it fails, the guard is a condition of the graph. Where it agrees with the trace, the guard is an
artefact. Where it answers otherwise, that result cannot be exported.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import torch

from .... import ir
from ....errors import RefusedError
from ....graphs.outputs import Key
from ....ir import sizes
from ...blame import blamed_on, call_model
from . import comparing, export, probing
from .comparing import Numbers
from .forward import Forward
from .symbols import Guard

_MOST_NUMBERS = 1 << 24  # in one tensor of a run
_MOST_INPUT_NUMBERS = 1 << 27
_MOST_TRACES = 4


class Limits:
    """`kept` are the guards beyond which the model fails, and `errors` the results that differ beyond one."""

    def __init__(self, who: str, forward: Forward, traced: export.Exported, keys: Sequence[Key]) -> None:
        self._who, self._forward, self._traced, self._keys = who, forward, traced, keys
        self._outcomes: dict[tuple[int, ...], set[Key] | None] = {}
        self._traces_left = _MOST_TRACES
        self.kept: list[Guard] = []
        self.errors: dict[Key, RefusedError] = {}
        # torch takes each open size to be more than 1, and makes no guard of that.
        guards = [*traced.guards, *(Guard.of(f"{name} >= 2") for name in traced.open)]
        self._seen = {guard.text for guard in guards}
        self._judge(guards, traced.numbers, self.kept)

    def _judge(self, guards: Sequence[Guard], base: Numbers, kept: list[Guard]) -> None:
        lines = [
            [(point, {guard.text for guard in guards if not guard.holds(point)}) for point in line]
            for line in _lines(base, self._traced.open, guards)
        ]
        for guard in guards:
            excluded, is_limit = {each.text for each in kept}, False
            for line in lines:
                beyond = [each for each in line if guard.text in each[1] and not each[1] & excluded]
                points = [point for point, _ in sorted(beyond, key=lambda each: len(each[1]))]
                if points and not self._is_confirmed(guard, points, base):
                    is_limit = True
            if is_limit:
                kept.append(guard)

    def _is_confirmed(self, guard: Guard, points: Sequence[Numbers], base: Numbers) -> bool:
        """Whether the model runs at the first of these. A branch of its own is tried at further ones."""
        first = points[0]
        name = next(name for name in first if first[name] != base[name] and name in guard.code.co_names)
        if not guard.is_own and self._is_large(first):
            return False
        further = [
            next((x for x in points if is_wanted(x[name]) and not self._is_large(x)), first)
            for is_wanted in _further(first[name])
        ]
        for point in (first, *further) if guard.is_own else (first,):
            for key in (self._outcome(point) or set()) - self.errors.keys():
                if key in (self._outcome(self._traced.numbers) or ()):
                    continue  # no size is the cause, and the proof will report it
                place = guard.place or self._place_of_one(point, name)
                problem = f"it takes another branch{place} where that is {point[name]} than at {base[name]}"
                self.errors[key] = comparing.size_error(self._who, name, problem)
        if guard.is_own and self._outcome(first) == set() and self._traces_left:
            # Behind one branch there may be another, as in `if height > 99 and width > 99`.
            self._traces_left -= 1
            with suppress(RefusedError):
                more = [x for x in self._trace(first).guards if x.is_own and x.text not in self._seen]
                self._seen |= {each.text for each in more}
                self._judge(more, first, [])
        return self._outcome(first) is not None

    def _outcome(self, numbers: Numbers) -> set[Key] | None:
        """The results in which the trace and the model differ, or None if the model fails."""
        if (key := tuple(numbers.values())) not in self._outcomes:
            self._outcomes[key] = (self._by_tracing if self._is_large(numbers) else self._by_running)(numbers)
        return self._outcomes[key]

    def _by_running(self, numbers: Numbers) -> set[Key] | None:
        found = None
        for tensors in comparing.drawn(self._forward, numbers):
            if (real := comparing.results(self._forward, tensors)) is not None:
                traced = {}
                with suppress(RefusedError), export.inference(), blamed_on(self._who, ""):
                    traced = dict(zip(self._keys, call_model(self._traced.replay, tensors), strict=True))
                differing = {
                    key for key in self._keys if not comparing.is_close(real.get(key), traced.get(key))
                }
                found = (found or set()) | differing
        return found

    def _by_tracing(self, numbers: Numbers) -> set[Key] | None:
        if comparing.input_count(self._forward, numbers) <= _MOST_INPUT_NUMBERS:
            with suppress(RefusedError):
                return set() if self._trace(numbers).code == self._traced.code else set(self._keys)
        return None

    def _is_large(self, numbers: Numbers) -> bool:
        return self._traced.largest(numbers) > _MOST_NUMBERS

    def _trace(self, numbers: Numbers) -> export.Exported:
        tensors = probing.inputs(self._forward, numbers[ir.BATCH.text], numbers)
        return export.exported(self._who, probing.copied(self._forward), tensors, numbers, self._traced.open)

    def _place_of_one(self, numbers: Numbers, name: str) -> str:
        """Where the model asks whether a size is 1. torch can be told to make a guard of that too."""
        with suppress(RefusedError), torch.fx.experimental._config.patch(backed_size_oblivious=True):
            broken = [x for x in self._trace(self._traced.numbers).guards if not x.holds(numbers)]
            return next((x.place for x in sorted(broken, key=lambda x: not x.is_own)), "")
        return ""

    def open_sizes(self) -> dict[str, ir.Size]:
        """Each but the batch, with the range that the kept guards give it."""
        found: dict[str, ir.Size] = {}
        for name in self._traced.open:
            traced = self._traced.numbers[name]
            own = [x for x in self.kept if self._traced.numbers.keys() & x.code.co_names == {name}]
            low = next(n for n in range(1, traced + 1) if all(x.holds({name: n}) for x in own))
            ends = sorted(n + step for x in own for n in x.numbers for step in (-1, 0, 1))
            high = next((n for n in ends if n >= traced and _excludes_all_above(own, name, n)), None)
            found[name] = sizes.named(name, low, high, traced)
        return found | {ir.BATCH.text: ir.BATCH}

    def conditions(self) -> list[ir.Condition]:
        """What the ranges do not say."""
        known = self.open_sizes()
        return [x for guard in self.kept for x in guard.conditions(known) if x.verdict() is None]


def _excludes_all_above(guards: Sequence[Guard], name: str, number: int) -> bool:
    above = {name: sizes.named(name, number + 1)}
    return any(x.verdict() is False for guard in guards for x in guard.conditions(above))


def _lines(base: Numbers, names: Sequence[str], guards: Sequence[Guard]) -> Iterator[list[Numbers]]:
    """Sizes that differ from these in one name: upwards and then downwards, the nearest first."""
    marks = {n for guard in guards for n in guard.numbers}
    tried = {m for n in marks for m in (n - 1, n, n + 1, n // 64 * 64 + 64, 2 * n + 2)}
    tried |= {1 << power for power in range(32)}
    for name in names:
        options = sorted({*tried, *range(2 * base[name] + 65)} - {-1, 0})
        yield [{**base, name: n} for n in options if n > base[name]]
        yield [{**base, name: n} for n in reversed(options) if n < base[name]]


def _further(first: int) -> list[Callable[[int], bool]]:
    """The other branch may take only round sizes, or differ only far from its edge."""
    return [lambda n: n % 8 == 0, lambda n: n % 64 == 0, lambda n: not first / 2 < n < 2 * first]
