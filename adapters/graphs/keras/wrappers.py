"""Layers that run another layer: both ways, on each step, or with a normalised kernel."""

from ... import ir
from ...formats.containers.checkpoint import Data
from ...formats.weights.keras_config import POWER_ITERATION, directions
from ...formats.weights.layers import join
from ...ir import Value, ops
from ...ir.formulas import reductions, views
from ...ir.passes import rows
from .call import Call, Masked, Table, bare, listed
from .recurrent import inputs_of, passes_masks_on


def bidirectional(
    call: Call,
    sequences: Data,
    initial_state: Data = None,
    mask: Data = None,
    *,
    layer: Data,
    backward_layer: Data = None,
    merge_mode: str | None = "concat",
) -> Data:
    x, state, kept = inputs_of(call, sequences, initial_state, mask)
    half = len(state) // 2
    first, second = directions(layer, backward_layer, call.release)
    forward, *ends = listed(bare(call.inner(first, x, initial_state=state[:half], mask=kept)))
    backward, *other_ends = listed(bare(call.inner(second, x, initial_state=state[half:], mask=kept)))
    if is_sequence := layer["config"].get("return_sequences"):
        backward = views.reverse(backward, 0 if layer["config"].get("time_major") else 1)
    match merge_mode:
        case None:
            merged = [forward, backward]
        case "concat":
            merged = [views.concat([forward, backward], -1)]
        case "sum":
            merged = [forward + backward]
        case "mul":
            merged = [forward * backward]
        case "ave":
            merged = [(forward + backward) / 2]
        case _:
            raise call.refusal(f"sets merge_mode to {merge_mode}, which is not supported")
    passed_on = kept if is_sequence and passes_masks_on(call) else None
    results = [*(Masked(y, passed_on) for y in merged), *ends, *other_ends]
    return results if len(results) > 1 else results[0]


def time_distributed(call: Call, inputs: Value, layer: Data, mask: Value | None = None) -> Masked:
    if _ignores_leading_axes(layer):  # which spares the graph two reshapes
        each = call.inner(layer, inputs)
        y, own_mask = each.value, each.mask
    else:
        each = call.inner(
            layer, Masked(views.regroup(inputs, 0, 2, [-1]), mask and views.regroup(mask, 0, 2, [-1]))
        )
        if not call.is_keras2 and _mixes_rows(each.value, *filter(None, (inputs, mask))):
            raise call.refusal("wraps a layer that works along the batch, which is not supported")
        y, own_mask = (x and views.regroup(x, 0, 1, inputs.shape[:2]) for x in (each.value, each.mask))
    if call.is_keras2:
        mask = own_mask or (mask and reductions.any_of(mask, range(2, mask.rank)))
    return Masked(y, mask if passes_masks_on(call) else None)


def _mixes_rows(y: Value, *sources: Value) -> bool:
    """Keras 3 runs each step by itself, but here all steps are one batch."""
    starts = {x: ir.apply(ops.Input(x.shape, x.dtype)) for x in sources}
    return rows.places_in([ir.rebuild([y], starts)[y]]) is None


def _ignores_leading_axes(layer: Data) -> bool:
    kind, activation = layer["class_name"], layer["config"].get("activation")
    if isinstance(activation, dict) and activation["class_name"] in ("Softmax", "PReLU"):
        return False
    return kind in ("Activation", "Dense", "Dropout", "ELU", "Embedding", "LeakyReLU", "ReLU", "Rescaling")


def spectral_normalization(call: Call, inputs: Value, layer: Data, power_iterations: int = 1) -> Value:
    """Training has normalised the kernel already."""
    call.net.leave_out("used only in training", *(join(call.paths[0], name) for name in POWER_ITERATION))
    y: Value = call.inner(layer, call.given["inputs"]).value
    return y if call.is_keras2 else call.cast(y, inputs.dtype)


LAYERS: Table = {
    "Bidirectional": bidirectional,
    "SpectralNormalization": spectral_normalization,
    "TimeDistributed": time_distributed,
}
