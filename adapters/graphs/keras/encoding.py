"""Layers that put numbers into bins, and spell categories out as vectors."""

from ...formats.containers.checkpoint import Data
from ...formats.weights.keras_config import BIN_BOUNDS
from ...formats.weights.layers import join
from ...ir import Value
from ...ir.formulas import arithmetic, indexing, reductions, views
from .call import Call, Table


def category_encoding(
    call: Call, inputs: Value, count_weights: Data = None, *, num_tokens: int, output_mode: str
) -> Value:
    if output_mode == "multi_hot" or call.is_keras2:
        inputs = arithmetic.cast(inputs, "int64")
    if output_mode == "one_hot" and inputs.rank > 1:
        inputs = views.squeeze(inputs, [-1])
    hits = arithmetic.cast(indexing.one_hot(inputs, num_tokens), call.dtype)
    if output_mode == "one_hot":
        return hits
    if output_mode not in ("multi_hot", "count"):
        raise call.refusal(f"sets output_mode to {output_mode}, which is not supported")
    if count_weights is not None:
        hits = hits * views.unsqueeze(call.tensor(count_weights, call.dtype), -1)
    return reductions.reduce("sum" if output_mode == "count" else "max", hits, [min(inputs.rank - 1, 1)])


def discretization(
    call: Call,
    inputs: Value,
    bin_boundaries: Data,
    num_bins: int | None = None,
    epsilon: float = 0.01,
    output_mode: str = "int",
) -> Value:
    """A number's bin is the count of the boundaries that it is not below. So NaN is in the last."""
    if not bin_boundaries:
        raise call.refusal("has no bin boundaries", "Call its `adapt`, and save the model again.")
    if sorted(bin_boundaries) != bin_boundaries:
        raise call.refusal("has bin boundaries that do not rise, which is not supported")
    call.net.leave_out("what `adapt` gathered to find the bins", call.paths[0])
    bounds = call.net.leaves.at(
        join(call.paths[0], BIN_BOUNDS), "float64" if call.dtype == "float64" else None
    )
    is_past = arithmetic.logical_not(arithmetic.compare("less", views.unsqueeze(inputs, -1), bounds))
    bins = reductions.reduce("sum", is_past, [-1])
    if output_mode == "int":
        return bins if call.is_keras2 else arithmetic.cast(bins, "int32")
    return category_encoding(call, bins, num_tokens=len(bin_boundaries) + 1, output_mode=output_mode)


LAYERS: Table = {"CategoryEncoding": category_encoding, "Discretization": discretization}
