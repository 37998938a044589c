"""Saved statistics beside a model, which show that training did something round the network."""

import dataclasses

from msgspec.structs import replace

from .. import ir
from ..decisions import Basis, assume
from ..errors import listing
from ..weights import names
from ..weights.layers import Weights, parent
from ..wiring.assemble import Assembly, Wiring


def warn_of_statistics(assembly: Assembly, net: Wiring, library: str | None) -> Assembly:
    """Name the normalisers that a finished wiring leaves out. `library` is one that would apply them."""
    weights, notes = net.weights, list(assembly.network.notes)
    if statistics := _input_statistics(weights, {x.shape[-1] for x in net.inputs.values() if x.shape}):
        why = f"{listing(statistics, 3)}, saved beside the model, may be statistics of its input"
        remedy = "If the model applies them, give its code with --model; if not, confirm with --expect."
        if library:
            remedy = f"Leave --weights out to export the whole {library} policy, which applies them."
        if net.basis == Basis.SPEC:  # its author has said what the network is
            text = f"{why}, and the graph does not apply them"
            notes.append(ir.Note("warning", "network", f"{text}. {remedy}" if library else text))
        else:
            assume(net.choose, "normalizer", "that the caller normalises the input", why, remedy)
    if statistics := [path for path in weights.outside if names.is_value_statistic(path)]:
        text = f"the value may be in normalised units, as {listing(statistics, 3)} are not applied"
        is_critic = names.role(weights.chosen) == "critic"
        notes.append(ir.Note("warning", "network" if is_critic else "value", text))
    return replace(assembly, network=dataclasses.replace(assembly.network, notes=tuple(notes)))


def _input_statistics(weights: Weights, widths: set[int | None]) -> list[str]:
    # A mean in a layer is a batch norm's or a head's, in another model of the file.
    layers = {
        parent(x)
        for x in weights.outside
        if names.last_part(x) in ("weight", "kernel", "num_batches_tracked")
    }
    return [
        path
        for path in weights.outside
        if names.is_input_statistic(path)
        or (
            names.may_be_input_mean(path)
            and weights.outside_sizes.get(path, -1) in widths
            and parent(path) not in layers
            and "batch_stats" not in path
        )
    ]
