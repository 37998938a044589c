"""Saved statistics beside a model, which show that training did something round the network."""

import dataclasses

from msgspec.structs import replace

from .. import ir
from ..decisions import assume
from ..errors import listing
from ..weights import names
from ..weights.layers import Weights, parent
from ..wiring.assemble import Assembly, Wiring


def warn_of_statistics(assembly: Assembly, net: Wiring, library: str | None) -> Assembly:
    """Name the normalisers that a finished wiring leaves out. `library` is one that would apply them."""
    weights = net.weights
    remedy = "If the model applies them, give its code with --model; if it does not, confirm with --expect."
    if library:
        remedy = f"Leave --weights out to export {library}'s whole policy, which applies them."
    if statistics := _input_statistics(weights, {x.shape[-1] for x in net.inputs.values() if x.shape}):
        why = f"the statistics {listing(statistics, 3)} are saved beside the model and are not applied"
        assume(net.choose, "normalizer", "that the caller normalises the input", why, remedy)
    if statistics := [path for path in weights.outside if names.is_value_statistic(path)]:
        text = f"the value may be in normalised units, as {listing(statistics, 3)} are not applied"
        is_critic = names.role(weights.chosen) == "critic"
        notes = (*assembly.network.notes, ir.Note("warning", "network" if is_critic else "value", text))
        return replace(assembly, network=dataclasses.replace(assembly.network, notes=notes))
    return assembly


def _input_statistics(weights: Weights, widths: set[int | None]) -> list[str]:
    outside = weights.outside
    # A mean beside a weight is a batch norm's, in another model of the file.
    layers = {parent(path) for path in outside if names.last_part(path) in ("weight", "num_batches_tracked")}
    return [
        path
        for path in outside
        if names.is_input_statistic(path)
        or (
            names.may_be_input_mean(path)
            and weights.outside_sizes.get(path) in widths - {None}
            and parent(path) not in layers
            and "batch_stats" not in path
        )
    ]
