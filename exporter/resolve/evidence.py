"""How well the forward pass is known, and what to tell the user when it is only guessed."""

from collections.abc import Sequence

from msgspec import Struct

from ..adapters import decisions, errors, ir
from ..adapters.ir import activations, ops
from .choices import SOURCES, Answer, show
from .samples import Finding, Samples

Basis = decisions.Basis

# These assumptions are parts of the guess at the forward pass, and share its one warning.
_PART_OF_THE_GUESS = ("custom_forward", "skip_connections")


class Verdict(Struct, frozen=True):
    """The evidence, with the (code, message) of each assumption and the warnings about what is unproved.

    `doubted` are the answers that those assumptions stand for.
    """

    evidence: decisions.Level
    assumptions: Sequence[tuple[str, str]] = ()
    warnings: Sequence[str] = ()
    doubted: Sequence[Answer] = ()

    @property
    def reasons(self) -> list[str]:
        """Why the evidence is no stronger."""
        return list(dict.fromkeys([*(text for _, text in self.assumptions), *self.warnings]))


def judge(
    answers: Sequence[Answer],
    network: ir.Network,
    dialect: str,
    samples: Samples | None,
    finding: Finding | None,
) -> Verdict:
    guess = next((x for x in answers if x.decision.code == decisions.FORWARD and x.is_open), None)
    is_proved = finding is not None and not finding.weakness
    doubted = [x for x in answers if x.is_assumed]
    if not is_proved:
        doubts = ((answer, _doubt(answer, dialect, is_guess=guess is not None)) for answer in answers)
        doubted += [_as_assumed(answer, why) for answer, why in doubts if why]
    messages = {answer.decision.key: _assumed(answer) for answer in doubted}
    warnings = []
    if samples and finding and finding.weakness:
        warnings.append(
            f"the samples in {samples.origin} ({count_rows(finding.rows)}) prove nothing, as "
            f"{finding.weakness}. Record more rows, with varied inputs and raw outputs."
        )
    if guess:
        merged = _merged(answers)
        is_spec = any(x.claim.basis == Basis.SPEC for x in answers)
        text = _guessed(
            guess, merged, network, guess.decision.remedy if is_spec else _next_step(network, finding)
        )
        messages |= {answer.decision.key: text for answer in merged}
        if not merged:
            warnings.append(text)
    codes = {answer.decision.key: answer.decision.code for answer in answers}
    assumptions = list(dict.fromkeys((codes[key], text) for key, text in messages.items()))
    evidence: decisions.Level = "recorded"
    if guess or assumptions:
        evidence = "guessed"
    elif samples and is_proved:
        evidence = "model" if samples.is_model else "samples"
    return Verdict(evidence, assumptions, warnings, doubted)


def _doubt(answer: Answer, dialect: str, is_guess: bool) -> str:
    """Why an answer that was stated or found is an assumption all the same. It is empty if it is none."""
    basis, value = answer.claim.basis, answer.claim.value
    if basis == Basis.SAMPLES:
        return "it fits samples that prove nothing"
    if basis != Basis.FLAG:
        return ""
    # A guess is the user's to correct, whatever a config says. A trainer's run did what its config says.
    binding = [Basis.CHECKPOINT] if is_guess else [Basis.CHECKPOINT, Basis.CONFIG, Basis.FOUND_CONFIG]
    for claim in answer.decision.claims:
        if claim.basis in binding and not claim.problem and claim.value != value:
            return f"--activation says so, although {SOURCES[claim.basis]} says {show(claim.value)}"
    if dialect == "flax" and value == activations.make("gelu"):
        return (
            "--activation says so, although Flax's nn.gelu is the approximation that is called gelu_tanh here"
        )
    return ""


def _as_assumed(answer: Answer, why: str) -> Answer:
    return Answer(answer.decision, decisions.Claim(answer.claim.value, Basis.DEFAULT, why))


def count_rows(rows: int) -> str:
    return "1 row" if rows == 1 else f"{rows:,} rows"


def enforce(verdict: Verdict, required: decisions.Level | None) -> None:
    """Refuse less evidence than --require asks for."""
    if decisions.meets(verdict.evidence, required):
        return
    reasons = [f"{text[0].upper()}{text[1:]}" for text in verdict.reasons]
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


def _guessed(guess: Answer, merged: Sequence[Answer], network: ir.Network, next_step: str) -> str:
    heads = network.policy.heads if network.output("action") else ()
    last = (heads[0].scores if heads else (network.output("logits") or network.outputs[0]).value).op
    end = (
        f"in {show(last)}" if isinstance(last, ops.Activation) and last != activations.IDENTITY else "linear"
    )
    chain = f"guessed a plain chain that ends {end}, with no skip, scale or clip{guess.decision.detail}"
    if heads and heads[0].steps:
        chain += f" (`action` adds {', then '.join(step.text for step in heads[0].steps)})"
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
