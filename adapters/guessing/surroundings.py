"""Saved statistics beside a model, which show that training did something round the network."""

from collections import Counter

from msgspec.structs import replace

from .. import ir
from ..decisions import CONFIRM_OR_SPEC, FORWARD, Basis, Claim, Decision, assume
from ..errors import listing
from ..weights import names
from ..weights.layers import Weights, parent
from ..wiring.assemble import Assembly, Wiring


def warn_of_statistics(assembly: Assembly, net: Wiring, library: str | None) -> Assembly:
    """Name the normalisers that a finished wiring leaves out. `library` is one that would apply them."""
    weights, notes = net.weights, list(assembly.network.notes)
    widths = {x.shape[-1] for x in net.inputs.values() if x.shape}
    if statistics := _input_statistics(weights, widths):
        why = f"{listing(statistics, 3)}, saved beside the model, may be statistics of its input"
        remedy = "If the model applies them, give its code with --model; if not, confirm with --expect."
        if library:
            remedy = f"Leave --weights out to export the whole {library} policy, which applies them."
        if net.basis == Basis.SPEC:  # its author has said what the network is
            text = f"{why}, and the graph does not apply them"
            notes.append(ir.Note("warning", "network", f"{text}. {remedy}" if library else text))
        else:
            assume(net.choose, "normalizer", "that the caller normalises the input", why, remedy)
    elif vectors := _paired_vectors(weights, widths):
        # No name says what these are, so they are a doubt that --strict lets pass.
        text = f"{listing(vectors, 3)}, saved beside the model, have the width of its input"
        notes.append(ir.Note("warning", "network", f"{text}. If they normalise it, the caller must do so."))
        if weights.objects and net.basis != Basis.SPEC:
            why = f"{weights.name} does not record whether its input is normalised"
            net.choose(
                Decision(FORWARD, "", (Claim("a plain chain", Basis.CONVENTION, why),), CONFIRM_OR_SPEC)
            )
    if statistics := [path for path in weights.outside if names.is_value_statistic(path)]:
        text = f"the value may be in normalised units, as {listing(statistics, 3)} are not applied"
        is_critic = names.role(weights.chosen) == "critic"
        notes.append(ir.Note("warning", "network" if is_critic else "value", text))
    return replace(assembly, network=replace(assembly.network, notes=tuple(notes)))


def _input_statistics(weights: Weights, widths: set[int | None]) -> list[str]:
    vectors = set(_loose_vectors(weights, widths))
    return [
        path
        for path in weights.outside
        if names.is_input_statistic(path) or (path in vectors and names.may_be_input_mean(path))
    ]


def _paired_vectors(weights: Weights, widths: set[int | None]) -> list[str]:
    """Vectors that lie side by side, as a mean and its deviation do."""
    vectors = list(filter(names.may_be_of_input, _loose_vectors(weights, widths)))
    counts = Counter(map(parent, vectors))
    return [path for path in vectors if counts[parent(path)] > 1 and weights.outside_sizes[path] > 1]


def _loose_vectors(weights: Weights, widths: set[int | None]) -> list[str]:
    """What lies beside the model, has an input's width, and is in no layer of another model."""
    layers = {
        parent(path)
        for path in weights.outside
        if names.last_part(path) in ("weight", "kernel", "num_batches_tracked")
    }
    return [
        path
        for path, size in weights.outside_sizes.items()
        if size in widths and parent(path) not in layers and "batch_stats" not in path
    ]
