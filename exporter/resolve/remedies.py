"""The flags that would settle a guess, for the command that its refusal ends with."""

import os
from collections.abc import Sequence

from msgspec import Struct

from ..adapters import reading
from ..adapters.guessing import definitions, ranking, signs
from ..adapters.ir import activations
from .choices import Answer

_ANY_MODEL = ("--model", "FILE.py:EXPRESSION")
_ANY_SAMPLES = ("--expect", "FILE.npz")


class Remedy(Struct, frozen=True):
    """`advice` follows "Or", and leads to the command."""

    advice: str
    flags: tuple[str, ...]


def by_flags(doubted: Sequence[Answer]) -> Remedy:
    """A config settles a trainer's activation too. Samples settle whatever has no flag of its own."""
    each = dict.fromkeys(answer.decision.flags or _ANY_SAMPLES for answer in doubted)
    if _ANY_SAMPLES in each or not each:
        return Remedy("check it against recorded inputs and outputs:", _ANY_SAMPLES)
    has_config = any("--config" in flags for flags in each)
    needed = [flags for flags in each if not (has_config and "--activation" in flags)]
    return Remedy("say what is missing:", tuple(word for flags in needed for word in flags))


def by_activations(chain: Sequence[signs.Layer]) -> Remedy:
    each = ",".join(["HIDDEN"] * (len(chain) - 1) + ["FINAL"])
    return Remedy("name each layer's activation, with `identity` for none:", ("--activation", each))


def by_code(
    found: list[definitions.Definition], read: reading.Reading, chain: Sequence[signs.Layer] = ()
) -> Remedy:
    """`chain` is the reading, if that is a plain network."""
    from ..adapters.guessing import expressions  # only a refusal needs it

    weights = read.weights
    if not found or not read.checkpoint:
        return Remedy("export it through its code:", _ANY_MODEL)
    if (chosen := ranking.likeliest(found, weights)) is None:
        closest = ranking.ranked(found, weights)
        others = "; ".join(dict.fromkeys(map(str, closest[:6])))
        shared = {expressions.expression(each) for each in closest}
        flags = ("--model", f"FILE.py:{shared.pop() or 'EXPRESSION'}") if len(shared) == 1 else _ANY_MODEL
        return Remedy(f"export it through its code, which is one of these: {others}.", flags)
    if name := expressions.expression(chosen):
        named = f"{os.path.relpath(chosen.source.path)}:{expressions.with_literals(name, chosen)}"
        return Remedy(f"export it through {chosen}:", ("--model", named))
    if chain and len(found) == 1 and (shown := signs.activations_in(chosen, chain, weights)):
        listed = ",".join(map(activations.show, shown))
        return Remedy(f"give it the activations of {chosen}:", ("--activation", listed))
    return Remedy(f"export it through {chosen}, copied to the top level of a file:", _ANY_MODEL)
