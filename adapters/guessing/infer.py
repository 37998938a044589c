"""Wires a model that records nothing but its weights, stating each guess as a decision."""

from collections.abc import Mapping, Sequence

from msgspec import Struct, field

from .. import ir
from ..decisions import CONFIRM_OR_SPEC, Basis, Claim, Decision, assume
from ..formats.configs.config import Config
from ..formats.weights import names
from ..formats.weights.layers import parent
from ..ir import activations, ops
from ..spec.document import Entry
from ..wiring.assemble import Wiring
from .dueling import combine_heads, dueling_sign
from .norms import Place, place_followers
from .plans import Plan
from .units import RECURRENT, Unit

_ASIDE = {
    "noise": "named as exploration noise, which a deterministic policy does not use",
    "critic": "named as a critic's, and off the policy's path",
}
_LONE_WEIGHTS = ("prelu", "rms_norm", "layer_norm")


class Evidence(Struct, frozen=True):
    """What is known beside the weights.

    `fallback` is the activation to take when nothing names one, and `after` has better ones by layer.
    """

    configs: Sequence[Config]
    fallback: Claim[ops.Activation]
    is_pickled: bool = False
    after: Mapping[str, Claim[ops.Activation]] = field(default_factory=dict)


def wire(net: Wiring, x: ir.Value, units: Sequence[Unit], plan: Decision[Plan], evidence: Evidence) -> None:
    """Add the planned layers after x, and name the outputs `logits` and, if there is a critic, `value`."""
    _Inference(net, units, net.choose(plan), evidence).run(x)


class _Inference:
    def __init__(self, net: Wiring, units: Sequence[Unit], plan: Plan, evidence: Evidence) -> None:
        self.net, self.units, self.plan, self.evidence = net, units, plan, evidence
        planned = {*plan.policy, *plan.critic}
        aside = [
            u
            for u in units
            if u not in planned and (u.kind == "main" or (u.role == "critic" and not plan.critic))
        ]
        for unit in aside:
            net.leave_out(_ASIDE.get(unit.role, "off the policy's path"), unit.path)
        kept = [unit for unit in units if unit not in set(aside)] if aside else units
        self.places: Mapping[Place, list[Unit]] = place_followers(kept, plan, net.weights.order, net.choose)
        self.sequentials = {parent(unit.path) for unit in units if unit.gap}

    def run(self, x: ir.Value) -> None:
        net, policy, critic = self.net, self.plan.policy, self.plan.critic
        taps = [x]
        for index, unit in enumerate(policy):
            taps.append(self._stage(taps[-1], unit, (index, len(policy) - 1), is_critic=False))
        net.outputs["logits"] = taps[-1]
        forks = self.plan.forks()
        if not forks:
            net.missing["value"] = "its critic reads other inputs" if critic else "no critic was recognised"
            followers = [u for place, held in self.places.items() if place.unit in critic for u in held]
            net.leave_out(
                "part of a critic that reads other inputs", *(unit.path for unit in (*critic, *followers))
            )
            return
        fork = self._fork(forks)
        x = taps[fork]
        if fork == 0 and Place(critic[0], is_before=True) not in self.places:
            for unit in self.places.get(Place(policy[0], is_before=True), []):
                if unit.role != "actor":
                    x = self._follower(x, unit, self._entry(unit))
        for index, unit in enumerate(critic):
            x = self._stage(x, unit, (fork + index, fork + len(critic) - 1), is_critic=True)
        net.outputs["value"] = x
        net.outputs["logits"] = combine_heads(net, self.units, self.plan, taps[-1], x)

    def _fork(self, forks: list[int]) -> int:
        """After how many of the policy's layers the critic begins."""
        policy, critic = self.plan.policy, self.plan.critic
        is_dueling = bool(dueling_sign(self.net.weights, self.units, self.plan))
        if is_dueling:  # neither stream begins in the middle of the other's Sequential
            forks = [
                n for n in forks if n == 0 or not self._share_a_sequential(*policy[n - 1 : n + 1])
            ] or forks
        starts = {f"the critic reads {policy[n - 1].path if n else 'the input'}": n for n in forks}
        is_clear = len(forks) == 1 or forks[0] == len(policy) - len(critic)
        claim = Claim(
            next(iter(starts)), Basis.CONVENTION if is_clear else Basis.GUESS, "several widths fit it"
        )
        stage: ir.Stage = "network" if is_dueling else "value"
        return starts[
            self.net.choose(Decision("value_branch", "", (claim,), CONFIRM_OR_SPEC, starts.keys, stage))
        ]

    def _share_a_sequential(self, first: Unit, second: Unit) -> bool:
        return parent(first.path) == parent(second.path) and parent(first.path) in self.sequentials

    def _stage(self, x: ir.Value, unit: Unit, place: tuple[int, int], is_critic: bool) -> ir.Value:
        """A main unit with its norms and its activation."""
        for follower in self.places.get(Place(unit, is_before=True), []):
            x = self._follower(x, follower, self._entry(follower))
        if x.rank > 2 and x.shape[-1] != unit.reads and unit.entries[0].op == "dense":
            x = self.net.layer("flatten", x)
        x = unit.wire(self.net, x) if unit.wire else self.net.add(unit.entries[0], x)
        if unit.entries[0].op in RECURRENT and self.net.weights.framework.gate != "sigmoid":
            why = "that was this Keras release's default"
            assume(self.net.choose, "gate_activation", "hard-sigmoid gates", why, CONFIRM_OR_SPEC)
        followers = [(follower, self._entry(follower)) for follower in self.places.get(Place(unit), [])]
        has_prelu = any(entry.op == "prelu" for _, entry in followers)
        members = [unit, *(follower for follower, _ in followers)]
        is_last = place[0] == place[1]
        position = None if has_prelu or unit.ending == "activated" else self._position(members, is_last)
        for index, member in enumerate(members):
            if index:
                x = self._follower(x, *followers[index - 1])
            if index == position:
                x = self._end(x, member, is_critic) if is_last else self._hidden(x, members, place, is_critic)
        return x

    def _position(self, members: Sequence[Unit], is_last: bool) -> int:
        """After which member of a stage the activation comes."""
        gaps = [index for index, member in enumerate(members) if member.gap]
        if len(members) == 1 or len(gaps) == 1 or is_last or members[0].gap is False:
            return gaps[0] if len(gaps) == 1 and not is_last else len(members) - 1
        claims = [claim for config in self.evidence.configs for claim in config.norm_placement()]
        claims.append(Claim("before", Basis.GUESS, f"{self.net.weights.name} does not record the order"))
        sides = [Claim(f"norms {claim.value} their activation", claim.basis, claim.why) for claim in claims]
        options = ("norms before their activation", "norms after their activation")
        side = self.net.choose(Decision("norm_placement", "", tuple(sides), CONFIRM_OR_SPEC, lambda: options))
        return len(members) - 1 if side == options[0] else 0

    def _hidden(
        self, x: ir.Value, members: Sequence[Unit], place: tuple[int, int], is_critic: bool
    ) -> ir.Value:
        net, last = self.net, members[-1]
        has_gap = any(member.gap for member in members)
        if all(member.gap is False for member in members):
            return net.activate(x, [Claim(activations.IDENTITY, Basis.CHECKPOINT)], "no_activation")
        if members[0].ending == "bare" and not has_gap:
            return net.activate(x, [Claim(activations.IDENTITY, Basis.CONVENTION)], "no_activation")
        ends_bare = (
            not has_gap and last.gap is None and parent(last.path) in self.sequentials and net.weights.modules
        )
        if ends_bare or (self.evidence.is_pickled and len(members[0].entries) > 1):
            claim = Claim(
                activations.IDENTITY,
                Basis.GUESS,
                f"the Sequential that ends in '{last.path}' has none there",
            )
            return net.activate(
                x, [claim], "no_activation", "Give --activation one name a layer, or use --expect."
            )
        fallback = self.evidence.after.get(members[0].path, self.evidence.fallback)
        return net.activate(x, [*self._configured("activation", place, is_critic), fallback])

    def _end(self, x: ir.Value, last: Unit, is_critic: bool) -> ir.Value:
        if is_critic:
            return x
        if last.path in self.evidence.after:
            return self.net.activate(x, [self.evidence.after[last.path]], "final_activation")
        why = f"a module without weights follows '{last.path}' and its kind is not recorded"
        linear = Claim(activations.IDENTITY, Basis.GUESS if last.gap else Basis.CONVENTION, why)
        remedy = "Give --activation one name for each hidden layer and one for the end, or use --expect."
        return self.net.activate(
            x, [*self._configured("final_activation", (0, 1), False), linear], "final_activation", remedy
        )

    def _configured(
        self, setting: str, place: tuple[int, int], is_critic: bool
    ) -> list[Claim[ops.Activation]]:
        dialect = self.net.weights.framework.dialect
        return [
            c
            for config in self.evidence.configs
            for c in config.activation(setting, dialect, place, is_critic)
        ]

    def _entry(self, unit: Unit) -> Entry:
        """A lone 1-D weight is a PReLU, unless its name or an activation after it says no."""
        if unit.kind != "vector":
            return unit.entries[0]
        is_norm = unit.gap or names.is_norm(unit.path) or not self.net.weights.framework.out_first
        why = f"'{unit.path}' is a lone weight where an activation would be"
        claims = [] if is_norm else [Claim("prelu", Basis.GUESS, why)]
        claims += [Claim("rms_norm", Basis.CONVENTION)] if names.is_rms_norm(unit.path) else []
        kind = self.net.choose(
            Decision("layer_kind", unit.path, tuple(claims), CONFIRM_OR_SPEC, lambda: _LONE_WEIGHTS)
        )
        return Entry(kind, unit.path)

    def _follower(self, x: ir.Value, unit: Unit, entry: Entry) -> ir.Value:
        framework, kind = self.net.weights.framework, entry.op
        if kind in framework.epsilons and entry.settings.get("epsilon") is None:
            what = f"epsilon {framework.epsilons[kind]:g} in each {kind}"
            claim = Claim(what, Basis.DEFAULT, f"that is {framework.variant or framework.name}'s default")
            self.net.choose(Decision("epsilon", kind, (claim,), CONFIRM_OR_SPEC))
        return unit.wire(self.net, x) if unit.wire else self.net.add(entry, x)
