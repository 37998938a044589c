"""How well the forward pass is known, and what to tell the user when it is only guessed."""

from collections.abc import Sequence

from msgspec import Struct

from ..adapters import decisions, errors, ir
from ..adapters.ir import activations
from .choices import Answer, show
from .samples import Finding, Samples

# These assumptions are parts of the guess at the forward pass, and share its one warning.
_PART_OF_THE_GUESS = ("custom_forward", "skip_connections")


class Verdict(Struct, frozen=True):
    """The evidence, with the (code, message) of each assumption and the warnings about what is unproved."""

    evidence: decisions.Level
    assumptions: Sequence[tuple[str, str]]
    warnings: Sequence[str]


def judge(
    answers: Sequence[Answer], network: ir.Network, samples: Samples | None, finding: Finding | None
) -> Verdict:
    messages = {answer.decision.key: _assumed(answer) for answer in answers if answer.is_assumed}
    warnings = []
    if samples and finding and finding.weakness:
        warnings.append(
            f"the samples in {samples.origin} ({count_rows(finding.rows)}) prove nothing, as "
            f"{finding.weakness}. Record more rows, with varied inputs and raw outputs."
        )
    guess = next((x for x in answers if x.decision.code == decisions.FORWARD and x.is_open), None)
    if guess:
        merged = _merged(answers)
        text = _guessed(guess, merged, answers, _next_step(network, finding))
        messages |= {answer.decision.key: text for answer in merged}
        if not merged:
            warnings.append(text)
    codes = {answer.decision.key: answer.decision.code for answer in answers}
    assumptions = list(dict.fromkeys((codes[key], text) for key, text in messages.items()))
    evidence: decisions.Level = "recorded"
    if guess or assumptions:
        evidence = "guessed"
    elif samples and finding and not finding.weakness:
        evidence = "model" if samples.is_model else "samples"
    return Verdict(evidence, assumptions, warnings)


def count_rows(rows: int) -> str:
    return "1 row" if rows == 1 else f"{rows:,} rows"


def enforce(verdict: Verdict, is_strict: bool, required: decisions.Level | None) -> None:
    """Refuse what --strict or --require forbids."""
    assumed = list(dict.fromkeys(text for _, text in verdict.assumptions))
    if is_strict and assumed:
        raise errors.RefusedError(f"--strict refuses unconfirmed assumptions: {' '.join(assumed)}")
    if decisions.meets(verdict.evidence, required):
        return
    reasons = [f"{text[0].upper()}{text[1:]}" for text in (*assumed, *verdict.warnings)]
    if required == "model":
        reasons.append("For 'model', give your own with --model FILE.py:EXPRESSION or --reference.")
    elif not reasons:
        reasons.append("Give recorded samples with --expect, or your own model with --model or --reference.")
    raise errors.RefusedError(
        f"--require {required} is not met, as the evidence is '{verdict.evidence}'. {' '.join(reasons)}"
    )


def _assumed(answer: Answer) -> str:
    what = show(answer.claim.value)
    if answer.decision.code in ("final_activation", "no_activation"):
        what = f"{'no activation' if what == 'identity' else what} {answer.decision.subject}"
    return f"assumed {what}, as {answer.claim.why}. {answer.decision.remedy}"


def _merged(answers: Sequence[Answer]) -> list[Answer]:
    """The assumptions that the warning about the guess also states. Of activations, it states one kind."""
    assumed = [answer for answer in answers if answer.is_assumed]
    hidden = [answer for answer in assumed if answer.decision.code == "activation"]
    alike = [answer for answer in hidden if answer.claim == hidden[0].claim]
    return [*alike, *(answer for answer in assumed if answer.decision.code in _PART_OF_THE_GUESS)]


def _guessed(guess: Answer, merged: Sequence[Answer], answers: Sequence[Answer], next_step: str) -> str:
    finals = [x.claim.value for x in answers if x.decision.code == "final_activation"]
    end = "linear" if not finals or finals[0] == activations.IDENTITY else f"in {show(finals[0])}"
    chain = f"guessed a plain chain that ends {end}, with no skip, scale or clip{guess.decision.detail}"
    if merged and merged[0].decision.code == "activation":
        claim = merged[0].claim
        return f"assumed {show(claim.value)}, as {claim.why} (--activation sets it), and {chain}. {next_step}"
    return f"{chain}, as {(merged[0] if merged else guess).claim.why}. {next_step}"


def _next_step(network: ir.Network, finding: Finding | None) -> str:
    if finding and not finding.weakness:
        return "The proof covers only some outputs. Record the others too, or leave them out of --outputs."
    if "action" in network.default:  # a trainer's whole policy, which no class of the user's describes
        return "Prove it with --expect."
    return "Prove it with --model FILE.py:EXPRESSION, or with --expect."
