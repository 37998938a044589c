"""Recorded inputs and outputs, matched to a network's ports."""

from collections.abc import Mapping

import numpy as np
from msgspec import Struct

from ..adapters import errors, ir
from ..adapters.ir import shapes, tensor
from ..checks.inputs import Feeds, is_recurrent, seeded
from ..checks.rollout import rollout
from .choices import Given

_ELEMENTS_AT_ONCE = 1 << 18
_MORE_THAN_READ = "Give the model's code with --model FILE.py:EXPRESSION, or describe it with --spec."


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

    @property
    def rows(self) -> int:
        return int(next(iter(self.inputs.values())).shape[1])

    def part(self, rows: slice) -> "Trial":
        inputs, outputs = (
            {name: x[:, rows] for name, x in side.items()} for side in (self.inputs, self.outputs)
        )
        return Trial(self.network, inputs, outputs)


class Finding(Struct, frozen=True):
    """The decisions that the samples settle, and how well the result reproduces them.

    `weakness` says why they prove nothing, if they do not.
    """

    given: Given
    trial: Trial
    error: float
    scale: float
    is_partial: bool
    weakness: str

    @property
    def rows(self) -> int:
        return self.trial.rows


def rows_at_once(network: ir.Network) -> int:
    """How many rows can go through the network together in a few megabytes a layer."""
    widest = max(
        (shapes.size(x.shape) or 1 << 14 for node in network.nodes() for x in node.inputs), default=1
    )
    return max(32, _ELEMENTS_AT_ONCE // widest)


def probes(trial: Trial) -> Trial:
    """The network's own answers to wide seeded inputs. A reading that misses them is another function."""
    network = trial.network
    feeds = {name: x * 2 if x.dtype == np.float32 else x for name, x in seeded(network, seed=2).items()}
    answers = rollout(network, [port.value for port in network.outputs], feeds)
    return Trial(network, feeds, {port.name: answers[port.value] for port in network.outputs})


def match(samples: Samples, network: ir.Network, most_rows: int | None = None) -> Trial:
    """The samples for this network; with `most_rows`, only so many, evenly spread.

    Raises ShapeError if the arrays have the right names but do not fit the network.
    """
    arrays, known = samples.arrays, [port.name for port in (*network.inputs, *network.outputs)]
    outputs = [port for port in network.outputs if port.name in arrays and not port.unbatched]
    kept = ir.keep_only(network, outputs)
    strangers = [name for name in arrays if name not in known]
    is_complete = bool(outputs) and all(port.name in arrays for port in kept.inputs)
    if strangers and is_complete:
        raise errors.RefusedError(
            f"{samples.origin} has {errors.listing(strangers)}, but the graph takes only "
            f"{errors.listing(port.name for port in network.inputs)} and gives only "
            f"{errors.listing(port.name for port in network.outputs)}. Leave out what is no input or output "
            "of the model. If it has more of them, its weights do not show "
            f"how they are used. {_MORE_THAN_READ}"
        )
    if not is_complete:
        remedy = "Name its arrays after the inputs and at least one output."
        if "action" in strangers:
            remedy += " If 'action' holds the index of the largest logit, add --actions discrete."
        raise errors.RefusedError(
            f"{samples.origin} has the arrays {errors.listing(arrays)}, but the graph takes "
            f"{errors.listing(port.name for port in network.inputs)} and gives "
            f"{errors.listing(port.name for port in network.outputs)}. {remedy}"
        )
    lead = _lead(samples, kept.inputs[0], is_recurrent(kept))
    stride = -(-lead[-1] // most_rows) if most_rows else 1
    inputs, wanted = (
        {port.name: _fitted(samples, port, lead)[:, ::stride] for port in side}
        for side in (kept.inputs, outputs)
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
        leading = ["time", "batch"] if has_time else ["batch"]
        wanted = ", ".join([*leading, *(str(n or "?") for n in port.value.shape)])
        raise errors.ShapeError(
            f"'{port.name}' in {samples.origin} is {shapes.show(shape)}, but the graph needs [{wanted}]. "
            f"Record it in that shape. If the model takes another, its forward reshapes it. {_MORE_THAN_READ}"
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
            f"{shapes.show([*lead, *port.value.shape])}. If it comes from this model, the forward does "
            f"more than was read, such as taking the last step or a part of the head. {_MORE_THAN_READ}"
        )
    row = row if len(row) == len(port.value.shape) else (1,) * len(port.value.shape)
    return values.reshape(*(1, *lead)[-2:], *row)
