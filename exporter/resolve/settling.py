"""From a reading to the one network to export, with what was assumed on the way."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial

from msgspec import Struct

from ..adapters import decisions, errors, ir, reading
from ..adapters.ir import ops
from ..adapters.wiring import assemble
from ..options import Options
from ..targets import shaping, sizes
from . import evidence, guesses
from .choices import SOURCES, Answer, CandidateNetwork, Given, build_candidate, show, slots
from .samples import Finding, Samples

Basis = decisions.Basis


class SettledNetwork(Struct, frozen=True):
    """`answers` are the decisions that bear on `network`; `assumptions` are (code, message) pairs.

    With `needs_guess`, it would have been refused without --guess.
    """

    as_read: assemble.NetworkAsRead
    network: ir.Network
    answers: Sequence[Answer]
    assumptions: Sequence[tuple[str, str]]
    warnings: Sequence[str]
    evidence: decisions.Level
    samples: Samples | None = None
    finding: Finding | None = None
    found: Sequence[str] = ()
    needs_guess: bool = False


def resolve(
    read: reading.Reading, options: Options, get_samples: Callable[[ir.Network], Samples] | None
) -> SettledNetwork:
    """`get_samples` takes a network, as a reference needs to see its ports before it can be run."""
    build = partial(build_candidate, read, options.activation)
    try:
        likely = candidate = build({})
    except errors.UnsettledError as error:
        raise guesses.with_code_nearby(error, read) from error
    samples = finding = None
    if get_samples:
        from .search import search

        samples = get_samples(likely.as_read.network)
        finding = search(build, partial(_view, options, samples), samples)
        candidate = build(finding.given)
        given = {**_carried_over(candidate, finding.given), **finding.given}
        exported = shaping.shape(candidate.as_read.network, options.interface)
        if finding.weakness:  # then they confirm nothing that would have been read without them
            given = {key: claim for key, claim in given.items() if not _is_likely(key, claim, likely)}
        elif not _covers(finding, samples, exported):
            given.pop(decisions.FORWARD, None)
        candidate = build(given)
    network = shaping.shape(candidate.as_read.network, options.interface)
    if options.fixed_batch:
        sizes.check_batch(network, options.fixed_batch)
    candidate.as_read.confirm()
    answers = _relevant(candidate, network)
    for answer in answers:
        if answer.claim.problem:
            raise errors.RefusedError(answer.claim.problem)
    verdict = evidence.judge(answers, network, read.weights.framework.dialect, samples, finding)
    objection = guesses.objection(read, candidate.as_read.network, network, answers, verdict)
    if objection and not options.guess:
        raise guesses.refusal(read, network, verdict, objection)
    evidence.enforce(verdict, options.require)
    warnings = _overruled(answers, verdict)
    if options.activation and not any(answer.claim.basis == Basis.FLAG for answer in answers):
        warnings.append("--activation has no effect, as the exported network has no hidden activation")
    if objection:
        warnings += [f"the guess may well be wrong: {sign}" for sign in objection.signs]
    warnings += [note.text for note in network.notes if note.kind == "warning"]
    warnings += [*_unapplied(candidate.as_read.network, network), *verdict.warnings]
    return SettledNetwork(
        as_read=candidate.as_read,
        network=network,
        answers=answers,
        assumptions=verdict.assumptions,
        warnings=warnings,
        evidence=verdict.evidence,
        samples=samples,
        finding=finding,
        found=_found(answers),
        needs_guess=objection is not None,
    )


def _is_likely(key: str, claim: decisions.Claim[Hashable], likely: CandidateNetwork) -> bool:
    return key in likely.answers and likely.answers[key].claim.value == claim.value


def _view(options: Options, samples: Samples, network: ir.Network) -> ir.Network:
    """The ports by which samples are named: the graph's own, or for a model the plain ones."""
    if samples.is_model:
        return ir.keep_only(network, [port for port in network.outputs if port.name in samples.arrays])
    return shaping.shape(network, options.interface, also=samples.arrays)


def _covers(finding: Finding, samples: Samples, exported: ir.Network) -> bool:
    """Whether the samples speak of the policy and of the critic, as far as those are exported."""
    sampled, shipped = (
        {"critic" if port.stage == "value" else "policy" for port in side.outputs}
        for side in (finding.trial.network, exported)
    )
    if not sampled & shipped:
        raise errors.RefusedError(
            f"{samples.origin} has none of the exported outputs, so it proves nothing of them. "
            "Record one of them."
        )
    # Discrete actions say which logit is the largest, and nothing of how large it is.
    return shipped <= sampled and (_has_numbers(finding.trial.network) or not _has_numbers(exported))


def _has_numbers(network: ir.Network) -> bool:
    return any(port.value.is_float and port.stage != "value" for port in network.outputs)


def _carried_over(candidate: CandidateNetwork, given: Given) -> Given:
    """A branch that the samples do not reach most likely has the activation that all the others have."""
    hidden = [
        key
        for key in slots([port.value for port in candidate.as_read.network.outputs])[0]
        if candidate.answers[key].decision.code == "activation"
    ]
    found = {given[key].value for key in hidden if key in given}
    reached = set(
        slots([port.value for port in candidate.as_read.network.outputs if port.stage != "value"])[0]
    )
    if len(found) != 1:
        return {}
    claim = decisions.Claim(
        found.pop(), Basis.DEFAULT, "the samples show it in the policy but do not cover the critic"
    )
    return {key: claim for key in hidden if key not in reached}


def _relevant(candidate: CandidateNetwork, network: ir.Network) -> list[Answer]:
    used = {key for keys in slots([port.value for port in network.all_outputs]) for key in keys}
    stages = network.stages
    return [
        answer
        for key, answer in candidate.answers.items()
        if (
            key in used if isinstance(answer.claim.value, ops.Activation) else answer.decision.stage in stages
        )
    ]


def _overruled(answers: Sequence[Answer], verdict: evidence.Verdict) -> list[str]:
    """Where a stated answer lost to a stronger one, and no assumption says so already."""
    doubted = {answer.decision.key for answer in verdict.doubted}
    texts = [
        f"using {show(answer.claim.value)} from {SOURCES[answer.claim.basis]}, although "
        f"{SOURCES[claim.basis]} says {show(claim.value)}"
        for answer in answers
        for claim in answer.decision.claims
        if claim.basis in SOURCES and not claim.problem and claim.value != answer.claim.value
        if answer.decision.key not in doubted
    ]
    return list(dict.fromkeys(texts))


def _unapplied(whole: ir.Network, exported: ir.Network) -> list[str]:
    """Where logits are the default output although the action needs further weights, as CleanRL's does."""
    action, logits = whole.output("action"), whole.output("logits")
    if not action or not logits or "action" in whole.default or "action" in exported.stages:
        return []
    unused = ir.origins(ir.order([action.value])) - ir.origins(ir.order([logits.value]))
    if not unused:
        return []
    return [
        f"the output is the raw head: {errors.listing(sorted(unused))} are applied only by --outputs action"
    ]


def _found(answers: Sequence[Answer]) -> list[str]:
    """What the samples settled, in words."""
    by_samples = [answer for answer in answers if answer.claim.basis == Basis.SAMPLES]
    chosen = [answer for answer in by_samples if isinstance(answer.claim.value, ops.Activation)]
    hidden = [show(answer.claim.value) for answer in chosen if answer.decision.code != "final_activation"]
    found = [f"activations {', '.join(hidden[:1] if len(set(hidden)) == 1 else hidden)}"] if hidden else []
    for answer in by_samples:
        is_news = all(claim.value != answer.claim.value for claim in answer.decision.claims)
        if is_news and (answer not in chosen or answer.decision.code == "final_activation"):
            found.append(f"{answer.decision.code.replace('_', ' ')} {show(answer.claim.value)}")
    return found
