"""Recorded inputs and outputs, matched to a network's ports."""

from collections.abc import Mapping

import numpy as np
from msgspec import Struct

from ..adapters import errors, ir
from ..adapters.ir import shapes, tensor
from ..checks.inputs import Feeds, is_recurrent
from .choices import Given


class Samples(Struct, frozen=True):
    """Arrays by port name. `origin` is their file's name, or says that a model gave them."""

    origin: str
    arrays: Mapping[str, tensor.Array]
    is_model: bool = False


class Trial(Struct, frozen=True):
    """Samples as [time, batch, ...] arrays, with the part of a network that they speak of."""

    network: ir.Network
    inputs: Feeds
    outputs: Feeds


class Finding(Struct, frozen=True):
    """The decisions that the samples settle, and how well the result reproduces them."""

    given: Given
    trial: Trial
    error: float
    scale: float
    is_partial: bool


def match(samples: Samples, network: ir.Network) -> Trial:
    """Raises ShapeError if the arrays have the right names but do not fit this network."""
    arrays, known = samples.arrays, [port.name for port in (*network.inputs, *network.outputs)]
    outputs = [port for port in network.outputs if port.name in arrays and not port.unbatched]
    kept = ir.keep_only(network, outputs)
    strangers = [name for name in arrays if name not in known]
    if strangers or not outputs or any(port.name not in arrays for port in kept.inputs):
        raise errors.RefusedError(
            f"{samples.origin} has the arrays {errors.listing(arrays)}, but the graph takes "
            f"{errors.listing(port.name for port in network.inputs)} and gives "
            f"{errors.listing(port.name for port in network.outputs)}. "
            "Name its arrays after the inputs and at least one output."
        )
    lead = _lead(samples, kept.inputs[0], is_recurrent(kept))
    inputs, wanted = (
        {port.name: _fitted(samples, port, lead) for port in side} for side in (kept.inputs, outputs)
    )
    for port in kept.inputs:
        values = inputs[port.name]
        inputs[port.name] = values.astype(port.value.dtype)
        if port.value.dtype != "float32" and (inputs[port.name] != values).any():
            raise errors.RefusedError(
                f"'{port.name}' in {samples.origin} must hold {port.value.dtype} values. "
                "Record it as the model takes it."
            )
    return Trial(kept, inputs, {name: values.astype(np.float64) for name, values in wanted.items()})


def _lead(samples: Samples, port: ir.Port, has_time: bool) -> tuple[int, ...]:
    shape = samples.arrays[port.name].shape
    lead = shape[: max(len(shape) - len(port.value.shape), 0)]
    if len(lead) != 1 + has_time or 0 in shape:
        wanted = ", ".join([*["time"] * has_time, "batch", *(str(n or "?") for n in port.value.shape)])
        raise errors.ShapeError(
            f"'{port.name}' in {samples.origin} is {shapes.show(shape)}, but the graph needs [{wanted}]. "
            "Record it in that shape."
        )
    return lead


def _fitted(samples: Samples, port: ir.Port, lead: tuple[int, ...]) -> tensor.Array:
    values = samples.arrays[port.name]
    if not np.isfinite(values).all():
        raise errors.RefusedError(
            f"'{port.name}' in {samples.origin} holds NaN or infinite values. Record it again."
        )
    row = values.shape[len(lead) :]
    if values.shape[: len(lead)] != lead or not shapes.admits(port.value.shape, row):
        raise errors.ShapeError(
            f"'{port.name}' in {samples.origin} is {shapes.show(values.shape)}, but the graph's is "
            f"{shapes.show([*lead, *port.value.shape])}. Check that it comes from this model."
        )
    row = row if len(row) == len(port.value.shape) else (1,) * len(port.value.shape)
    return values.reshape(*(1, *lead)[-2:], *row)
