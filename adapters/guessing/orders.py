"""The orders in which layers can run, judged by shapes, numbering and names."""

from collections.abc import Iterator, Sequence
from itertools import groupby, islice, pairwise
from typing import TypeAlias

from ..formats.containers.checkpoint import natural
from ..formats.weights import names
from ..formats.weights.layers import parent
from .units import Unit

Chain: TypeAlias = tuple[Unit, ...]

MOST_ORDERS = 720


def is_chain(units: Sequence[Unit]) -> bool:
    return all(a.feeds(b) for a, b in pairwise(units))


def is_head(unit: Unit) -> bool:
    """Whether its name says that it is at the end."""
    return unit.role == "actor" or names.is_last(unit.name)


def numbered(units: Sequence[Unit]) -> list[Chain]:
    """Units that differ only in their numbers, each series in ascending order."""
    series: dict[str, list[Unit]] = {}
    for unit in sorted(units, key=lambda unit: natural(unit.path)):
        series.setdefault(unit.series, []).append(unit)
    return [tuple(members) for members in series.values()]


def interleavings(series: Sequence[Chain]) -> Iterator[Chain]:
    """Every chain of all the units that keeps each series in order, within a bounded effort."""
    total = sum(map(len, series))
    taken = [0] * len(series)
    chain: list[Unit] = []
    picks: list[int] = []
    start = 0
    for _ in range((100_000 + 4 * total * len(series)) // max(len(series), 1)):
        fits = (
            i
            for i in range(start, len(series))
            if taken[i] < len(series[i]) and (not chain or chain[-1].feeds(series[i][taken[i]]))
        )
        if (pick := next(fits, None)) is not None:
            chain.append(series[pick][taken[pick]])
            picks.append(pick)
            taken[pick], start = taken[pick] + 1, 0
            if len(chain) == total:
                yield tuple(chain)
        elif picks:
            chain.pop()
            taken[picks[-1]] -= 1
            start = picks.pop() + 1
        else:
            return


def all_orders(units: Sequence[Unit]) -> Iterator[Chain]:
    """The orders that a search tries.

    Up to six layers may run in any order, as when fc3 comes before fc2. More than six, or the layers of a
    Sequential, keep the order of their numbers.
    """
    may_defy = len(units) <= 6 and all(unit.gap is None for unit in units)
    return islice(
        interleavings([(unit,) for unit in units] if may_defy else numbered(units)), MOST_ORDERS + 1
    )


def likely_orders(units: Sequence[Unit], order: str) -> tuple[list[Chain], bool]:
    """The likeliest chains, and whether choosing them over other possible ones is a guess."""
    stored = tuple(units)
    if order == "run" and is_chain(stored):
        return [stored], False
    possible = list(islice(interleavings(numbered(units)), MOST_ORDERS))
    if order == "made" and is_chain(stored):
        position = {unit: index for index, unit in enumerate(stored)}
        if all(position[a] < position[b] for series in numbered(units) for a, b in pairwise(series)):
            return [stored], len(_by_names(possible)) > 1 or stored not in _by_names(possible)
        return [stored, *possible], True
    if not possible:
        possible = list(islice(all_orders(units), 2))
    best = _by_names(possible)
    return best, len(possible) > 1


def _by_names(chains: list[Chain]) -> list[Chain]:
    """The chains that best keep modules together, with inputs first and heads last."""

    def oddness(chain: Chain) -> tuple[int, int, int]:
        actor_early = sum(a.role == "actor" and b.role != "actor" for a, b in pairwise(chain))
        misplaced = sum(names.is_first(unit.name) for unit in chain[1:])
        misplaced += sum(is_head(unit) and unit.role != "actor" for unit in chain[:-1])
        modules = [module for module, _ in groupby(parent(unit.path) for unit in chain) if module]
        return actor_early, len(modules) - len(set(modules)), misplaced

    scores = list(map(oddness, chains))
    return [chain for chain, score in zip(chains, scores, strict=True) if score == min(scores)]
