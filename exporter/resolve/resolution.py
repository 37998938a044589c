"""From a reading to the one network to export, with what was assumed on the way."""

from collections.abc import Callable, Sequence
from functools import partial

from msgspec import Struct

from ..adapters import decisions, errors, ir, reading
from ..adapters.ir import ops
from ..adapters.wiring import assemble
from ..options import Options
from ..ports import shaping
from .choices import Answer, Given, Realised, realise, show, slots
from .samples import Finding, Samples

Basis = decisions.Basis


class Resolution(Struct, frozen=True):
    """`answers` are the decisions that bear on `network`; `assumptions` are (code, message) pairs."""

    assembly: assemble.Assembly
    network: ir.Network
    answers: Sequence[Answer]
    assumptions: Sequence[tuple[str, str]]
    warnings: Sequence[str]
    samples: Samples | None = None
    finding: Finding | None = None
    found: Sequence[str] = ()


def resolve(
    read: reading.Reading, options: Options, evidence: Callable[[ir.Network], Samples] | None
) -> Resolution:
    """`evidence` gives the samples; a reference needs to see a network's ports before it can be run."""
    build = partial(realise, read, options.activation)
    likely = realised = build({})
    samples = finding = None
    if evidence:
        from .search import search

        samples = evidence(likely.assembly.network)
        finding = search(build, partial(_view, options, samples), samples)
        realised = build(finding.given)
        realised = build({**_carried_over(realised, finding.given), **finding.given})
    network = shaping.shape(realised.assembly.network, options.interface)
    answers = _relevant(realised, network)
    for answer in answers:
        if answer.claim.problem:
            raise errors.RefusedError(answer.claim.problem)
    assumptions = _assumptions(answers)
    if options.strict and assumptions:
        raise errors.RefusedError(
            f"--strict refuses unconfirmed assumptions: {' '.join(text for _, text in assumptions)}"
        )
    warnings = [*_overruled(answers), *_flag_warnings(read, options, answers)]
    warnings += [note.text for note in network.notes if note.kind == "warning"]
    if finding and samples:
        _require_relevance(finding, samples, network)
    return Resolution(
        realised.assembly, network, answers, assumptions, warnings, samples, finding, _found(answers)
    )


def _view(options: Options, samples: Samples, network: ir.Network) -> ir.Network:
    """The ports by which samples are named: the graph's own, or for a model the plain ones."""
    if samples.is_model:
        return ir.keep_only(network, [port for port in network.outputs if port.name in samples.arrays])
    return shaping.shape(network, options.interface, also=samples.arrays)


def _require_relevance(finding: Finding, samples: Samples, exported: ir.Network) -> None:
    sampled, shipped = (
        {port.stage == "value" for port in side.outputs} for side in (finding.trial.network, exported)
    )
    if not sampled & shipped:
        raise errors.RefusedError(
            f"{samples.origin} has none of the exported outputs, so it proves nothing of them. "
            "Record one of them."
        )


def _carried_over(realised: Realised, given: Given) -> Given:
    """A branch that the samples do not reach most likely has the activation that all the others have."""
    hidden = [
        key
        for key in slots([port.value for port in realised.assembly.network.outputs])[0]
        if realised.answers[key].decision.code == "activation"
    ]
    found = {given[key].value for key in hidden if key in given}
    reached = set(
        slots([port.value for port in realised.assembly.network.outputs if port.stage != "value"])[0]
    )
    if len(found) != 1:
        return {}
    claim = decisions.Claim(
        found.pop(), Basis.DEFAULT, "the samples show it in the policy but do not cover the critic"
    )
    return {key: claim for key in hidden if key not in reached}


def _relevant(realised: Realised, network: ir.Network) -> list[Answer]:
    used = {key for keys in slots([port.value for port in network.all_outputs]) for key in keys}
    stages = network.stages
    return [
        answer
        for key, answer in realised.answers.items()
        if (
            key in used if isinstance(answer.claim.value, ops.Activation) else answer.decision.stage in stages
        )
    ]


def _assumptions(answers: Sequence[Answer]) -> list[tuple[str, str]]:
    def message(answer: Answer) -> str:
        what = show(answer.claim.value)
        if answer.decision.code in ("final_activation", "no_activation"):
            what = f"{'no activation' if what == 'identity' else what} {answer.decision.subject}"
        return f"assumed {what}, as {answer.claim.why}. {answer.decision.remedy}"

    return list(
        dict.fromkeys((answer.decision.code, message(answer)) for answer in answers if answer.is_assumed)
    )


def _overruled(answers: Sequence[Answer]) -> list[str]:
    """Where a stated answer lost to a stronger one."""
    names = {
        Basis.FLAG: "--activation",
        Basis.SPEC: "the spec",
        Basis.CHECKPOINT: "the checkpoint",
        Basis.CONFIG: "the config",
        Basis.SAMPLES: "the samples",
        Basis.FOUND_CONFIG: "the config that was found",
    }
    texts = [
        f"using {show(answer.claim.value)} from {names[answer.claim.basis]}, although "
        f"{names[claim.basis]} says {show(claim.value)}"
        for answer in answers
        for claim in answer.decision.claims
        if claim.basis in names and not claim.problem and claim.value != answer.claim.value
    ]
    return list(dict.fromkeys(texts))


def _flag_warnings(read: reading.Reading, options: Options, answers: Sequence[Answer]) -> list[str]:
    if options.activation and not any(answer.claim.basis == Basis.FLAG for answer in answers):
        return ["--activation has no effect, as the exported network has no hidden activation"]
    is_stated = [answer for answer in answers if answer.claim.basis in (Basis.FLAG, Basis.SPEC)]
    if read.weights.framework.name == "flax" and any(
        answer.claim.value == ops.Activation("gelu") for answer in is_stated
    ):
        return [
            "gelu is the exact form here, but Flax's nn.gelu is the tanh approximation; for that, say "
            "gelu_tanh"
        ]
    return []


def _found(answers: Sequence[Answer]) -> list[str]:
    """What the samples settled, in words."""
    settled = [answer for answer in answers if answer.claim.basis == Basis.SAMPLES]
    chosen = [answer for answer in settled if isinstance(answer.claim.value, ops.Activation)]
    hidden = [show(answer.claim.value) for answer in chosen if answer.decision.code != "final_activation"]
    found = [f"activations {', '.join(hidden[:1] if len(set(hidden)) == 1 else hidden)}"] if hidden else []
    for answer in settled:
        is_news = all(claim.value != answer.claim.value for claim in answer.decision.claims)
        if is_news and (answer not in chosen or answer.decision.code == "final_activation"):
            found.append(f"{answer.decision.code.replace('_', ' ')} {show(answer.claim.value)}")
    return found
