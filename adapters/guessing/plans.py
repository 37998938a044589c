"""Which layers form the policy and which the critic, and where the critic branches off."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain

from msgspec import Struct

from ..formats.containers.checkpoint import natural
from ..formats.weights.layers import parent
from .orders import Chain, all_orders, is_chain, is_head, likely_orders
from .units import Unit

_LONGEST_CRITIC = 32


class Plan(Struct, frozen=True):
    """The policy's layers from the input on, and the critic's own."""

    policy: Chain
    critic: Chain = ()

    def __str__(self) -> str:
        text = " -> ".join(unit.path for unit in self.policy)
        return (
            f"{text}, with the critic {' -> '.join(unit.path for unit in self.critic)}"
            if self.critic
            else text
        )

    def forks(self) -> list[int]:
        """After how many of the policy's layers the critic can begin, the likeliest first."""
        if not self.critic:
            return []
        first, policy = self.critic[0], self.policy
        trunk = next((i for i, unit in enumerate(policy) if unit.role == "actor"), len(policy) - 1)
        fits = [
            n
            for n in range(trunk + 1)
            if (policy[n - 1].feeds(first) if n else policy[0].reads == first.reads)
        ]
        is_named = policy[trunk].role == "actor"
        mirrored = len(policy) - len(self.critic)
        if is_named and trunk == 0 and len(self.critic) == 1:  # a value head on layers named after the policy
            fits += [n for n in range(1, len(policy)) if policy[n - 1].feeds(first)]
        return sorted(fits, key=lambda n: (n != mirrored, not (is_named and n == trunk), n != 0, -n))


class Plans(Struct, frozen=True):
    """The likeliest plans; whether picking them is a guess; and others that only a config would pick."""

    likely: list[Plan]
    is_guess: bool
    others: list[Plan]

    def alternatives(self) -> Iterator[Plan]:
        known = [*self.likely, *self.others]
        reordered = (Plan(order, plan.critic) for plan in known[:4] for order in all_orders(plan.policy))
        seen = set()
        for plan in chain(known, reordered):
            if plan not in seen:
                seen.add(plan)
                yield plan


def find_plans(units: Sequence[Unit], order: str) -> Plans:
    """Arrange the main units. `likely` is empty if they fit together in no known way."""
    critic = [unit for unit in units if unit.role == "critic"]
    policy = [unit for unit in units if unit.role != "critic"]
    if not critic or not policy:
        return _unnamed(units, order)
    chains, is_guess = likely_orders(policy, order)
    critics = likely_orders(critic, order)[0]
    plans = [Plan(found, critics[0] if len(critics) == 1 else ()) for found in chains]
    whole = [Plan(found) for found in likely_orders(units, order)[0]]
    if not critics and not any(map(is_head, policy)):
        # Both heads of a trunk may be named as values, as `q_values` and `state_value` are.
        heads = _unnamed(units, order)
        if heads.likely and all(plan.critic and plan.policy[-1].gives != 1 for plan in heads.likely):
            return heads
    if (
        whole
        and not any(map(is_head, policy))
        and not any(p.forks()[:1] == [0] or _is_fork(p) for p in plans)
    ):
        return Plans(whole, any(plan.forks() for plan in plans), plans)
    return Plans(plans, is_guess, [])


def _is_fork(plan: Plan) -> bool:
    """Whether the critic could not simply be the policy's continuation."""
    return bool(plan.forks()) and not plan.policy[-1].feeds(plan.critic[0])


def _unnamed(units: Sequence[Unit], order: str) -> Plans:
    """With no names to go by, a width-1 end beside a wider one is the critic."""
    sequence = tuple(units) if order != "none" else tuple(sorted(units, key=lambda unit: natural(unit.path)))
    is_evidence = order != "none" or len({unit.series for unit in units}) == 1
    is_sequential = len({parent(unit.path) for unit in units}) == 1 and any(unit.gap for unit in units)
    cuts = _cuts(sequence) if is_evidence and not is_sequential else []
    if towers := [plan for plan in cuts if _is_mirror(plan)]:
        is_chain_too = is_chain(sequence)
        return Plans(towers[:1], is_chain_too, [*([Plan(sequence)] if is_chain_too else []), *cuts])
    if cuts and not is_chain(sequence):
        return Plans(cuts[:1], len(cuts) > 1, cuts)
    chains, is_guess = likely_orders(units, order)
    whole = [Plan(found) for found in chains]
    if is_evidence and is_chain(sequence):
        is_automatic = len({unit.series for unit in units}) == 1 and order == "none"
        return Plans(whole, is_guess or (is_automatic and len(units) > 2 and bool(cuts)), cuts)
    forked = _by_shapes(units, order)
    clear = [plan for plan in forked if _is_fork(plan)]
    return Plans([*whole, *clear], is_guess, forked)


def _cuts(sequence: Chain) -> list[Plan]:
    """Ways to take a run that ends in width 1 out of the sequence so that both parts chain."""
    plans: list[tuple[int, int, Plan]] = []
    for end in [i + 1 for i, unit in enumerate(sequence) if unit.gives == 1][-2:]:
        for start in range(end - 1, max(end - _LONGEST_CRITIC, 0) - 1, -1):
            plan = Plan(sequence[:start] + sequence[end:], sequence[start:end])
            if not is_chain(plan.critic):
                break
            if plan.policy and plan.policy[-1].gives != 1 and is_chain(plan.policy) and plan.forks():
                after = len(sequence) - end
                plans.append((abs(len(plan.critic) - (after or 1)), len(plans), plan))
    return [plan for *_, plan in sorted(plans)]


def _is_mirror(plan: Plan) -> bool:
    """Whether the policy and the critic are two towers of the same hidden widths."""
    hidden = [[(unit.reads, unit.gives) for unit in side[:-1]] for side in (plan.policy, plan.critic)]
    return hidden[0] == hidden[1] and bool(hidden[0]) and plan.policy[0].reads != plan.policy[0].gives


def _by_shapes(units: Sequence[Unit], order: str) -> list[Plan]:
    """The critic is a width-1 layer, alone or with the module that holds it."""
    ends = [unit for unit in units if unit.gives == 1]
    if len(ends) != 1:
        return []
    module = [unit for unit in units if parent(unit.path) == parent(ends[0].path)]
    for critic in (module, ends):
        rest = [unit for unit in units if unit not in critic]
        plans = [
            Plan(policy, own)
            for own in likely_orders(critic, order)[0][:1]
            for policy in (likely_orders(rest, order)[0] if rest else [])
        ]
        if plans := [plan for plan in plans if plan.forks()]:
            return plans
    return []
