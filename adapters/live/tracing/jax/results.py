"""Names what a model returns, and finds the results that renew its state."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

import jax.numpy as jnp

from ....errors import RefusedError
from ....graphs.jax.terms import Term, order
from ....graphs.outputs import Key
from ...kinds import Live
from .. import distributions

Place: TypeAlias = tuple[Key, ...]


def leaves(result: Live, place: Place = ()) -> Iterator[tuple[Place, Live]]:
    """Each array with its place, or the error that stands for one."""
    if distributions.is_distribution(result):
        result = distributions.statistic(result)
    elif dataclasses.is_dataclass(result):
        result = {member.name: getattr(result, member.name) for member in dataclasses.fields(result)}
    if isinstance(result, Mapping):
        for key, item in result.items():
            yield from leaves(item, (*place, str(key)))
    elif isinstance(result, tuple | list):
        for index, item in enumerate(distributions.with_branches_joined(result, jnp.concatenate)):
            yield from leaves(item, (*place, index))
    elif isinstance(result, RefusedError) or (hasattr(result, "shape") and hasattr(result, "dtype")):
        yield place, result


def renewals(
    states: Sequence[Mapping[str, Term]], results: Mapping[Place, Term], is_first: bool
) -> dict[str, Place]:
    """For each tensor of state, the result that renews it. A state comes back in the form that it had.

    Where several parts have that form, the others are computed from it. Failing that, a state that is the
    first argument is the first result, as in Flax's cells.
    """
    found: dict[str, Place] = {}
    for state in states:
        shapes = [term.shape for term in state.values()]
        fitting = [
            part
            for part in _parts([place for place in results if place not in found.values()])
            if [results[place].shape for place in part] == shapes
            and set(state.values()) & set(order(results[place] for place in part))
        ]
        ends = [{results[place] for place in part} for part in fitting]
        sources = [
            part for part, own in zip(fitting, ends, strict=True)
            if not any(other != own and other <= set(order(own)) for other in ends)
        ] or fitting  # fmt: skip
        if sources:
            found |= zip(state, sources[0 if is_first else -1], strict=True)
    return found


def _parts(places: Sequence[Place]) -> list[list[Place]]:
    """The leaves of each branch, with those of a dict in the order of its keys."""
    prefixes = dict.fromkeys(place[:depth] for place in places for depth in range(len(place) + 1))
    return [sorted(place for place in places if place[: len(prefix)] == prefix) for prefix in prefixes]


def keys(places: Sequence[Place], renewing: Sequence[Place]) -> list[Key]:
    """The items of a dict go by their keys. If there is any other answer, all go by position."""
    answers = [place for place in places if place not in renewing]
    names = {place: "_".join(map(str, _from_first_key(place))) for place in answers}
    is_keyed = all(names.values()) and len(set(names.values())) == len(names)
    return [names[place] if is_keyed and place in names else index for index, place in enumerate(places)]


def _from_first_key(place: Place) -> Place:
    return next((place[depth:] for depth, part in enumerate(place) if isinstance(part, str)), ())
