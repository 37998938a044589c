"""Ranks what is claimed about each decision, and lays `--activation` over a network's hidden layers."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import islice
from typing import TypeAlias, TypeVar, cast

from msgspec import Struct
from msgspec.structs import replace

from ..adapters import decisions, errors, ir, reading
from ..adapters.ir import activations, ops, work
from ..adapters.ir.passes import lowering
from ..adapters.wiring import assemble

T = TypeVar("T", bound=Hashable)
Given: TypeAlias = Mapping[str, decisions.Claim[Hashable]]

# What messages call each source that states an answer.
SOURCES = {
    decisions.Basis.FLAG: "--activation",
    decisions.Basis.SPEC: "the spec",
    decisions.Basis.CHECKPOINT: "the checkpoint",
    decisions.Basis.CONFIG: "the config",
    decisions.Basis.SAMPLES: "the samples",
    decisions.Basis.FOUND_CONFIG: "the config that was found",
}


class Answer(Struct, frozen=True):
    """A decision with its strongest claim."""

    decision: decisions.Decision[Hashable]
    claim: decisions.Claim[Hashable]

    @property
    def is_open(self) -> bool:
        """Whether samples would outrank it."""
        return self.claim.basis > decisions.Basis.SAMPLES

    @property
    def is_assumed(self) -> bool:
        return self.claim.basis >= decisions.Basis.DEFAULT


class CandidateNetwork(Struct, frozen=True):
    """A network as one set of answers builds it, in primitives."""

    as_read: assemble.NetworkAsRead
    answers: Mapping[str, Answer]


def show(value: object) -> str:
    if isinstance(value, ops.Activation):
        return activations.show(value)
    return ", ".join(map(str, value)) if isinstance(value, tuple) else str(value)


def build_candidate(read: reading.Reading, flags: Sequence[ops.Activation], given: Given) -> CandidateNetwork:
    """Build with the strongest claims. Where flags belong only shows once the layers are in place."""
    candidate = _build(read, given)
    if not flags:
        return candidate
    by_flag = {
        key: decisions.Claim(value, decisions.Basis.FLAG) for key, value in _spread(flags, candidate).items()
    }
    return _build(read, {**given, **by_flag})


def _build(read: reading.Reading, given: Given) -> CandidateNetwork:
    answers: dict[str, Answer] = {}

    def choose(decision: decisions.Decision[T]) -> T:
        if decision.key not in answers or answers[decision.key].decision is not decision:
            claims = [*decision.claims, *([given[decision.key]] if decision.key in given else [])]
            answers[decision.key] = Answer(
                decision, min(claims, key=lambda claim: claim.basis) if claims else _tie(decision)
            )
        return cast(T, answers[decision.key].claim.value)

    with work.of_a_reading(sum(tensor.size for tensor in read.weights.tensors.values())):
        as_read = read.build(choose)
        return CandidateNetwork(replace(as_read, network=lowering.lower(as_read.network)), answers)


def _tie(decision: decisions.Decision[Hashable]) -> decisions.Claim[Hashable]:
    """Any one answer, so that building can go on; it is refused later unless samples settle it."""
    options = list(islice(decision.alternatives(), 4))
    named = "; or ".join(map(show, options[:3])) + ("; and more" if len(options) > 3 else "")
    what = decision.key.replace("_", " ")
    problem = f"the {what} is not recorded, and these are equally likely: {named}. {decision.remedy}"
    return decisions.Claim(options[0], decisions.Basis.GUESS, problem=problem)


def slots(values: Sequence[ir.Value]) -> tuple[list[str], list[str]]:
    """The keys of the chosen activations that these values depend on: the hidden ones, and the final ones."""
    nodes = ir.order(values)
    hidden = set(ir.order(value for node in nodes if node.op.matrices() for value in node.inputs))
    keyed = {
        node.op.decision: node in hidden
        for node in nodes
        if isinstance(node.op, ops.Activation) and node.op.decision
    }
    return [key for key in keyed if keyed[key]], [key for key in keyed if not keyed[key]]


def _spread(flags: Sequence[ops.Activation], candidate: CandidateNetwork) -> dict[str, ops.Activation]:
    network = candidate.as_read.network

    def usual(keys: list[str]) -> list[str]:
        return [key for key in keys if candidate.answers[key].decision.code == "activation"]

    everywhere = slots([port.value for port in network.outputs])[0]
    if len(flags) == 1:
        return dict.fromkeys(usual(everywhere), flags[0])
    hidden, final = slots([(network.output("logits") or network.outputs[0]).value])
    for keys in (
        usual(hidden),
        hidden,
        [*usual(hidden), *final[-1:]],
        [*hidden, *final[-1:]],
        usual(everywhere),
    ):
        if len(keys) == len(flags):
            critic = usual(slots([port.value])[0]) if (port := network.output("value")) else []
            shared = [flag for key, flag in zip(keys, flags, strict=True) if key not in final]
            if len(set(shared)) == 1:
                alike = shared[:1] * len(critic)
            else:
                alike = shared if len(critic) == len(shared) else []
            return dict(zip(critic, alike, strict=False)) | dict(zip(keys, flags, strict=True))
    raise errors.RefusedError(
        f"--activation has {len(flags)} names, but the network has {len(usual(hidden))} hidden layers. "
        "Give one name for all of them, or one each."
    )
