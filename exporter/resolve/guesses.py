"""What may be assumed. The plain network exports on a guess, and anything else is refused until --guess."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from ..adapters import decisions, errors, ir, reading
from ..adapters.formats.weights import layers, names
from ..adapters.ir import activations, ops, outline
from .choices import Answer
from .evidence import Verdict

if TYPE_CHECKING:
    from ..adapters.guessing import definitions, signs
    from .remedies import Remedy


class Objection(Struct, frozen=True):
    """Why a guess is not exported by default. `signs` speak against it.

    `other_layers` lie beside a chain that would export if it were alone in its file.
    """

    remedy: Remedy
    signs: Sequence[str] = ()
    other_layers: Sequence[str] = ()


def objection(
    read: reading.Reading,
    whole: ir.Network,
    exported: ir.Network,
    answers: Sequence[Answer],
    verdict: Verdict,
) -> Objection | None:
    """What stops the export of a guessed reading. `whole` is the network before its ports were shaped."""
    if verdict.evidence != "guessed" or (
        not verdict.doubted and any(x.decision.is_accepted for x in answers)
    ):
        return None
    from ..adapters.guessing import ranking, signs
    from . import remedies

    is_inferred = any(x.decision.code == decisions.FORWARD and x.is_open for x in answers)
    if not is_inferred or "action" in whole.default:
        return Objection(remedies.by_flags(verdict.doubted))
    found, weights = _definitions(read), read.weights
    chains = _plain_chains(whole, weights) if all(map(_is_unstated, verdict.doubted)) else None
    if chains is None:
        chain = _chain(port.value, weights) if (port := whole.output("logits")) else None
        others = _other_layers([chain], weights) if chain else []
        return Objection(remedies.by_code(found, read), other_layers=others)
    shipped = chains if "value" in exported.stages else chains[:1]
    is_stated = not any(x.decision.code == "activation" for x in verdict.doubted)
    likeliest = ranking.likeliest(found, weights)
    for definition in sorted(found, key=lambda each: each is not likeliest):
        if text := signs.in_the_code(definition, shipped, weights, is_stated):
            also = "" if likeliest in (None, definition) else ", which fits them too,"
            sign = f"{definition}{also} does more than chain them (it {text})"
            return Objection(remedies.by_code(found, read, chains[0]), [sign])
    in_file = [x.claim.why for x in verdict.doubted if x.decision.code == "final_activation"]
    if read.checkpoint and not in_file and not any(x.claim.basis == decisions.Basis.FLAG for x in answers):
        in_file = list(signs.in_the_file(chains[0], weights, read.checkpoint))
    if not in_file:
        return None
    remedy = remedies.by_code(found, read, chains[0]) if found else remedies.by_activations(chains[0])
    return Objection(remedy, in_file)


def refusal(
    read: reading.Reading, network: ir.Network, verdict: Verdict, found: Objection
) -> errors.UnsettledError:
    name = read.weights.name
    if found.signs:
        cause = f"{name} holds weights only. They may be a plain chain of layers, but {found.signs[0]}."
    else:
        such = f", such as the use of {errors.listing(found.other_layers)}" if found.other_layers else ""
        cause = f"the export of {name} would have to assume what its files do not record{such}."
    # The model's code settles its layers, and not what is done to its input.
    is_of_the_input = "--model" in found.remedy.flags and any(
        x.decision.code == "normalizer" for x in verdict.doubted
    )
    return errors.unsettled(
        (*found.remedy.flags, *(("--normalizer", "none") if is_of_the_input else ())),
        cause,
        *(f"Also, {sign}." for sign in found.signs[1:]),
        f"assumed network: {outline.outline(network)}",
        *verdict.reasons,
        f"--guess accepts that network. Or {found.remedy.advice}",
    )


def with_code_nearby(error: errors.UnsettledError, read: reading.Reading) -> errors.UnsettledError:
    """For weights that no guess can arrange, the way out through their class."""
    from . import remedies

    remedy = remedies.by_code(_definitions(read), read)
    return errors.unsettled(remedy.flags, *error.args, f"You can {remedy.advice}")


def _definitions(read: reading.Reading) -> list[definitions.Definition]:
    if read.checkpoint is None or read.checkpoint.path is None:
        return []
    from ..adapters.guessing import definitions, likenesses, nearby

    files = nearby.Nearby(read.checkpoint.path)
    return definitions.find(read.weights, files) or likenesses.find(read.weights, files)


def _is_unstated(answer: Answer) -> bool:
    """Whether it only takes the plain network's own activation, where nothing names one."""
    plain = {"activation": activations.RELU, "final_activation": activations.IDENTITY}
    claim = answer.claim
    return claim.basis == decisions.Basis.GUESS and claim.value == plain.get(answer.decision.code)


def _plain_chains(network: ir.Network, weights: layers.Weights) -> list[list[signs.Layer]] | None:
    """The layers up to `logits`, and those up to a value head beside the last. None if it has more."""
    ports = [port for name in ("logits", "value") if (port := network.output(name))]
    chains = [chain for port in ports if (chain := _chain(port.value, weights))]
    if not chains or len(chains) < len(ports) or network.states:
        return None
    if len(chains) > 1 and chains[0][:-1] != chains[1][:-1]:
        return None
    return None if _other_layers(chains, weights) else chains


def _other_layers(chains: Sequence[Sequence[signs.Layer]], weights: layers.Weights) -> list[str]:
    used = {layer.path for chain in chains for layer in chain}
    paths = [path for path, x in weights.layers.items() if x.kind != "other" and path not in used]
    return [path for path in paths if names.role(path) != "noise"]


def _chain(end: ir.Value, weights: layers.Weights) -> list[signs.Layer] | None:
    from ..adapters.guessing import signs

    paths = {
        origin: x.path for x in weights.layers.values() for t in x.tensors.values() for origin in t.origins
    }
    chain, activation = [], activations.IDENTITY
    while not isinstance(op := end.op, ops.Input):
        if isinstance(op, ops.Activation) and activation == activations.IDENTITY:
            activation = activations.make(op.kind, *op.parameters)
        elif isinstance(op, ops.Dense) and (path := paths.get(_origin(end.node.inputs[1]))):
            chain.append(signs.Layer(path, end.width, activation))
            activation = activations.IDENTITY
        else:
            return None
        end = end.node.inputs[0]
    return chain[::-1] if end.rank == 2 and activation == activations.IDENTITY else None


def _origin(weight: ir.Value) -> str:
    return min(weight.constant.origins, default="") if weight.constant else ""
