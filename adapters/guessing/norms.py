"""Where norms and PReLUs stand among the layers that change the width."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import combinations, islice

from msgspec import Struct

from ..decisions import CONFIRM_OR_SPEC, Basis, Choose, Claim, Decision
from ..errors import WRITE_A_SPEC, RefusedError, listing
from ..formats.containers.checkpoint import natural
from ..formats.weights.layers import parent
from .orders import Chain, numbered
from .plans import Plan
from .units import Unit


class Place(Struct, frozen=True):
    """Directly after a main unit, or directly before it."""

    unit: Unit
    is_before: bool = False

    def __str__(self) -> str:
        return f"{'before' if self.is_before else 'after'} {self.unit.path}"

    def fits(self, follower: Unit) -> bool:
        return follower.reads in (None, self.unit.reads if self.is_before else self.unit.gives)


def place_followers(units: Sequence[Unit], plan: Plan, order: str, choose: Choose) -> dict[Place, list[Unit]]:
    """The norms and PReLUs at each place, in running order."""
    mains = {*plan.policy, *plan.critic}
    followers = [unit for unit in units if unit.kind != "main"]
    hidden = [Place(unit) for unit in (*plan.policy[:-1], *plan.critic[:-1])]
    slopes = [unit for unit in followers if unit.kind == "prelu"]
    places: dict[Place, list[Unit]] = {}
    shared = (
        slopes[0] if len(slopes) == 1 and len(hidden) > 1 and not re.search(r"\d", slopes[0].path) else None
    )
    if shared and all(place.fits(shared) for place in hidden) and order != "run":
        followers.remove(shared)
    else:
        shared = None
    is_indexed = all(unit.path.rpartition("/")[2].isdecimal() for unit in followers)
    sequence = [unit for unit in units if unit in mains or unit in followers]
    if order == "none" and is_indexed:
        sequence.sort(key=lambda unit: natural(unit.path))
    if followers and (order != "none" or is_indexed):
        places = _by_position(sequence, plan, is_certain=is_indexed or order == "run")
    if not places:
        for series in numbered(followers):
            for follower, place in zip(series, _by_width(series, plan, choose), strict=True):
                places.setdefault(place, []).append(follower)
    if shared:
        claim = Claim(
            f"'{shared.path}' after every hidden layer", Basis.GUESS, "it is the model's only PReLU"
        )
        choose(Decision("norm_position", shared.path, (claim,), CONFIRM_OR_SPEC))
        for place in hidden:
            places.setdefault(place, []).append(shared)
    return places


def _by_position(sequence: Sequence[Unit], plan: Plan, is_certain: bool) -> dict[Place, list[Unit]]:
    """Each follower by its neighbours in the stored order; nothing if that order is not a running one."""
    ends = {plan.policy[-1], *plan.critic[-1:]}
    upcoming: dict[Unit, Unit | None] = {}
    following = None
    for unit in reversed(sequence):
        upcoming[unit] = following
        following = unit if unit.kind == "main" else following
    places: dict[Place, list[Unit]] = {}
    previous = None
    for unit in sequence:
        if unit.kind == "main":
            previous = unit
            continue
        options = [Place(previous)] if previous and (is_certain or previous not in ends) else []
        options += [Place(after, is_before=True)] if (after := upcoming[unit]) else []
        options = [place for place in options if place.fits(unit)]
        options.sort(key=lambda place: parent(place.unit.path) != parent(unit.path))
        if not options or (
            not is_certain and any(x.series == unit.series for x in places.get(options[0], []))
        ):
            return {}
        places.setdefault(options[0], []).append(unit)
    return places


def _by_width(series: Chain, plan: Plan, choose: Choose) -> tuple[Place, ...]:
    """A numbered series of followers takes, in order, places of its widths in its own module."""
    mains = [*plan.policy, *plan.critic]
    modules = {parent(unit.path) for unit in series}
    near = [unit for unit in mains if parent(unit.path) in modules] or mains
    near = [unit for unit in near if unit.role == series[0].role or series[0].role == "shared"] or near
    if len({unit.series for unit in near}) == 1:
        near.sort(key=lambda unit: natural(unit.path))
    ends = {plan.policy[-1], *plan.critic[-1:]}
    hidden = [Place(unit) for unit in near if unit not in ends]
    start = Place(near[0], is_before=True)
    everywhere = [start, *map(Place, near)]

    def assignments(places: Sequence[Place]) -> Iterator[tuple[Place, ...]]:
        fitting = [place for place in places if any(map(place.fits, series[:64]))]
        options = islice(combinations(fitting, len(series)), 2000)
        return (option for option in options if all(map(Place.fits, option, series)))

    likely = next(filter(None, (list(assignments(p)) for p in (hidden, [start, *hidden], everywhere))), [])
    if not likely:
        raise RefusedError(
            f"{listing(unit.path for unit in series)} match the width of no layer, so their place is not "
            f"known. {WRITE_A_SPEC}"
        )
    # bn2 belongs to fc2. Flax's automatic names count each class apart, so there a number shows nothing.
    matched = [option for option in likely if all(map(_shares_suffix, option, series))]
    claims = []
    if len(likely) == 1:
        claims = [Claim(likely[0], Basis.CONVENTION)]
    elif len(matched) == 1 and not series[0].path.rpartition("/")[2][0].isupper():
        claims = [Claim(matched[0], Basis.GUESS, "the names pair them so")]
    return choose(
        Decision(
            "norm_position", series[0].path, tuple(claims), CONFIRM_OR_SPEC, lambda: assignments(everywhere)
        )
    )


def _shares_suffix(place: Place, follower: Unit) -> bool:
    suffixes = [re.findall(r"[A-Za-z]+|\d+", unit.path)[-1:] for unit in (place.unit, follower)]
    return suffixes[0] == suffixes[1]
