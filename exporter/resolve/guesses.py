"""What may be assumed. The plain network exports on a guess, and anything else is refused until --guess."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from ..adapters import decisions, errors, ir, reading
from ..adapters.ir import activations, ops, outline
from ..adapters.weights import layers, names
from .choices import Answer
from .evidence import Verdict

if TYPE_CHECKING:
    from ..adapters.guessing import definitions, signs

_ANY_MODEL = ("--model", "FILE.py:EXPRESSION")
_ANY_SAMPLES = ("--expect", "FILE.npz")


class Objection(Struct, frozen=True):
    """Why a guess is not exported by default. `signs` speak against it, and `flags` would settle it."""

    signs: Sequence[str]
    flags: tuple[str, ...]
    advice: str


def objection(
    read: reading.Reading,
    whole: ir.Network,
    exported: ir.Network,
    answers: Sequence[Answer],
    verdict: Verdict,
) -> Objection | None:
    """What stops the export of a guessed reading. `whole` is the network before its ports were shaped."""
    if verdict.evidence != "guessed":
        return None
    is_inferred = any(x.decision.code == decisions.FORWARD and x.is_open for x in answers)
    if not is_inferred or "action" in whole.default:
        return Objection((), _settling_flags(verdict.doubted), "Or say what is missing:")
    found = _definitions(read)
    chains = _plain_chains(whole, read.weights) if all(map(_is_unstated, verdict.doubted)) else None
    if chains is None:
        return _through_code((), found, read.weights)
    from ..adapters.guessing import signs

    shipped = chains if "value" in exported.stages else chains[:1]
    is_stated = not any(x.decision.code == "activation" for x in verdict.doubted)
    in_code = [
        f"{definition} does more than chain them (it {text})"
        for definition in found
        if (text := signs.in_the_code(definition, shipped, read.weights, is_stated))
    ]
    if in_code:
        return _through_code(in_code[:1], found, read.weights)
    in_file = [x.claim.why for x in verdict.doubted if x.decision.code == "final_activation"]
    if read.checkpoint and not in_file and not any(x.claim.basis == decisions.Basis.FLAG for x in answers):
        in_file = list(signs.in_the_file(chains[0], read.weights, read.checkpoint))
    if not in_file:
        return None
    if found:
        return _through_code(in_file, found, read.weights)
    each = ",".join(["HIDDEN"] * (len(chains[0]) - 1) + ["FINAL"])
    return Objection(
        in_file, ("--activation", each), "Or name each layer's activation, with `identity` for none:"
    )


def refusal(
    read: reading.Reading, network: ir.Network, verdict: Verdict, found: Objection
) -> errors.UnsettledError:
    name = read.weights.name
    if found.signs:
        cause = f"{name} holds weights only. They may be a plain chain of layers, but {found.signs[0]}."
    else:
        cause = f"{name} does not say all that its model computes, and a guess is often wrong."
    lines = [
        cause,
        *(f"Also, {sign}." for sign in found.signs[1:]),
        f"reading: {outline.outline(network)}",
        *verdict.reasons,
    ]
    return unsettled([*lines, f"--guess exports that reading, unproved. {found.advice}"], found.flags)


def with_code_nearby(error: errors.UnsettledError, read: reading.Reading) -> errors.UnsettledError:
    """For weights that no guess can arrange, the way out through their class."""
    found = _through_code((), _definitions(read), read.weights)
    return unsettled([*error.args, found.advice.replace("Or export", "Export")], found.flags)


def unsettled(lines: Sequence[str], flags: tuple[str, ...]) -> errors.UnsettledError:
    error = errors.UnsettledError(*lines)
    error.flags = flags
    return error


def _definitions(read: reading.Reading) -> list[definitions.Definition]:
    if read.checkpoint is None or read.checkpoint.path is None:
        return []
    from ..adapters.guessing import definitions

    return definitions.find(read.weights, read.checkpoint.path)


def _through_code(
    signs: Sequence[str], found: list[definitions.Definition], weights: layers.Weights
) -> Objection:
    from ..adapters.guessing import definitions

    if not found:
        return Objection(signs, _ANY_MODEL, "Or export it through its code:")
    chosen = definitions.likeliest(found, weights)
    if chosen is None:
        others = "; ".join(dict.fromkeys(map(str, found[:6])))
        return Objection(
            signs, _ANY_MODEL, f"Or export it through its code, which is one of these: {others}."
        )
    expression = definitions.expression(chosen)
    if chosen.source.path.suffix == ".ipynb":
        advice = f"Or export it through {chosen}, copied to a .py file:"
        return Objection(signs, ("--model", f"FILE.py:{expression}"), advice)
    flags = ("--model", f"{os.path.relpath(chosen.source.path)}:{expression}")
    return Objection(signs, flags, f"Or export it through {chosen}:")


def _settling_flags(doubted: Sequence[Answer]) -> tuple[str, ...]:
    """A config settles a trainer's activation too. Samples settle whatever has no flag of its own."""
    each = dict.fromkeys(answer.decision.flags or _ANY_SAMPLES for answer in doubted)
    if _ANY_SAMPLES in each or not each:
        return _ANY_SAMPLES
    has_config = any("--config" in flags for flags in each)
    return tuple(word for flags in each if not (has_config and "--activation" in flags) for word in flags)


def _is_unstated(answer: Answer) -> bool:
    """Whether it only takes the plain network's own activation, where nothing names one."""
    plain = {"activation": activations.RELU, "final_activation": activations.IDENTITY}
    return answer.claim.basis == decisions.Basis.GUESS and answer.claim.value == plain.get(
        answer.decision.code
    )


def _plain_chains(network: ir.Network, weights: layers.Weights) -> list[list[signs.Layer]] | None:
    """The layers up to `logits`, and those up to a value head beside the last. None if it has more."""
    paths = {
        origin: x.path for x in weights.layers.values() for t in x.tensors.values() for origin in t.origins
    }
    ports = [port for name in ("logits", "value") if (port := network.output(name))]
    chains = [chain for port in ports if (chain := _chain(port.value, paths))]
    if not chains or len(chains) < len(ports) or network.states:
        return None
    if len(chains) > 1 and chains[0][:-1] != chains[1][:-1]:
        return None
    used = {layer.path for chain in chains for layer in chain}
    others = [path for path, x in weights.layers.items() if x.kind != "other" and path not in used]
    return chains if all(names.role(path) == "noise" for path in others) else None


def _chain(end: ir.Value, paths: dict[str, str]) -> list[signs.Layer] | None:
    from ..adapters.guessing import signs

    chain, activation = [], activations.IDENTITY
    while not isinstance(op := end.op, ops.Input):
        if isinstance(op, ops.Activation) and activation == activations.IDENTITY:
            activation = activations.make(op.kind, *op.parameters)
        elif isinstance(op, ops.Dense) and (path := paths.get(min(op.weight.origins, default=""))):
            chain.append(signs.Layer(path, end.width, activation))
            activation = activations.IDENTITY
        else:
            return None
        end = end.node.inputs[0]
    return chain[::-1] if len(end.shape) == 1 and activation == activations.IDENTITY else None
