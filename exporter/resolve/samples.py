"""Recorded inputs and outputs, matched to a network's ports."""

from collections.abc import Mapping

import numpy as np
from msgspec import Struct

from ..adapters import errors, ir
from ..adapters.ir import evaluate, shapes, sizes, tensor
from ..adapters.ir.passes import rows as row_analysis, sizing
from ..checks.inputs import Feeds, is_recurrent, seeded
from ..checks.rollout import rollout
from .choices import Given

_ELEMENTS_AT_ONCE = 1 << 18
_FEWEST_AT_ONCE = 32
_TIME = sizes.named("time steps")  # no size of a graph has such a name
_MORE_THAN_READ = "Give the model's code with --model FILE.py:EXPRESSION, or describe it with --spec."


class Samples(Struct, frozen=True):
    """Arrays by port name. `origin` is their file's name, or says that a model gave them."""

    origin: str
    arrays: Mapping[str, tensor.Array]
    is_model: bool = False


class Trial(Struct, frozen=True):
    """Samples as arrays of [time, *shape], with the part of a network that they speak of."""

    network: ir.Network
    inputs: Feeds
    outputs: Feeds

    @property
    def rows(self) -> int:
        return self.sizes.get(ir.BATCH.text) or next(
            (x.shape[1] for x in self.inputs.values() if x.ndim > 1), 1
        )

    @property
    def sizes(self) -> dict[str, int]:
        """The number that each open size has here."""
        return evaluate.sizes_in({port.value: self.inputs[port.name][0] for port in self.network.inputs})

    @property
    def widest(self) -> int:
        """The most numbers that one row has in any layer."""
        numbers = self.sizes | {ir.BATCH.text: 1}
        computed = {x.shape for node in self.network.nodes() for x in node.results if not x.constant}
        return max([1, *(int(sizes.resolve(sizes.product(shape), numbers)) for shape in computed)])

    @property
    def rows_at_once(self) -> int:
        """How many rows can go through the network together in a few megabytes a layer."""
        if not row_analysis.is_rowwise(self.network):
            return self.rows
        return max(_FEWEST_AT_ONCE, _ELEMENTS_AT_ONCE // self.widest)

    def part(self, rows: slice) -> "Trial":
        """Only these rows, or all of them where they affect each other."""
        if not row_analysis.is_rowwise(self.network):
            return self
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


def probes(trial: Trial) -> Trial:
    """The network's own answers to wide seeded inputs. A reading that misses them is another function."""
    network = trial.network
    feeds = {name: x * 2 if x.dtype.kind == "f" else x for name, x in seeded(network, seed=2).items()}
    answers = rollout(network, [port.value for port in network.outputs], feeds)
    return Trial(network, feeds, {port.name: answers[port.value] for port in network.outputs})


def match(samples: Samples, network: ir.Network, most_rows: int | None = None) -> Trial:
    """The samples for this network; with `most_rows`, only so many, evenly spread.

    Raises ShapeError if the arrays have the right names but do not fit the network.
    """
    arrays, known = samples.arrays, [port.name for port in (*network.inputs, *network.outputs)]
    outputs = [port for port in network.outputs if port.name in arrays and not network.is_idle(port)]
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
    inputs, numbers = inputs_for(samples, kept)
    lead = next(iter(inputs.values())).shape[:1] if is_recurrent(kept) else ()
    trial = Trial(kept, inputs, {port.name: _fitted(samples, port, lead, numbers) for port in outputs})
    return trial.part(slice(None, None, -(-trial.rows // most_rows))) if most_rows else trial


def inputs_for(samples: Samples, network: ir.Network) -> tuple[Feeds, dict[str, int]]:
    """With the number that each open size has in them."""
    if missing := [port.name for port in network.inputs if port.name not in samples.arrays]:
        raise errors.RefusedError(
            f"{samples.origin} has the arrays {errors.listing(samples.arrays)}, but none for the input "
            f"{errors.listing(missing)}. Name its arrays after the inputs."
        )
    numbers: dict[str, int] = {}
    inputs = {port.name: _input(samples, port, is_recurrent(network), numbers) for port in network.inputs}
    _check_sizes(samples, network, numbers)
    return inputs, numbers


def _input(samples: Samples, port: ir.Port, has_time: bool, numbers: dict[str, int]) -> tensor.Array:
    """`numbers` gets the open sizes that this input is the first to have."""
    values = _finite(samples, port)
    wanted = (*([_TIME] if has_time else []), *port.value.shape)
    is_scalar = {port.value.row, values.shape[1 + has_time :]} == {(), (1,)} and values.ndim > has_time
    if not values.size or not (values.ndim == len(wanted) or (is_scalar and numbers)):
        raise errors.ShapeError(
            f"'{port.name}' in {samples.origin} is {shapes.show(values.shape)}, but the graph needs "
            f"{shapes.show(['time', *port.value.shape] if has_time else wanted)}. Record it in that shape. "
            f"If the model takes another, its forward reshapes it. {_MORE_THAN_READ}"
        )
    for size, number in zip(wanted, values.shape, strict=False):
        if isinstance(size, ir.Dim):
            numbers.setdefault(size.text, number)
    values = _fitted(samples, port, (numbers[_TIME.text],) if has_time else (), numbers)
    converted = values.astype(port.value.dtype)
    if not port.value.is_float and (converted != values).any():
        raise errors.RefusedError(
            f"'{port.name}' in {samples.origin} must hold {port.value.dtype} values. "
            "Record it as the model takes it."
        )
    return converted


def _check_sizes(samples: Samples, network: ir.Network, numbers: Mapping[str, int]) -> None:
    remedy = "Record inputs of a size that the model takes."
    for name, size in sizing.of_inputs(network).items():
        if not size.low <= numbers.get(name, size.low) <= size.high:
            limit = f"at least {size.low:.0f}" if numbers[name] < size.low else f"at most {size.high:.0f}"
            raise errors.ShapeError(
                f"the size '{name}' is {numbers[name]} in {samples.origin}, but must be {limit}. {remedy}"
            )
    for condition in sizing.conditions(network):
        if condition.resolved(numbers).verdict() is False:
            raise errors.ShapeError(
                f"the inputs in {samples.origin} do not fit the network, which needs {condition}. {remedy}"
            )


def _fitted(
    samples: Samples, port: ir.Port, lead: tuple[int, ...], numbers: Mapping[str, int]
) -> tensor.Array:
    """With a time axis. Integers keep their dtype, in which they are compared exactly."""
    values = _finite(samples, port)
    wanted = (*lead, *shapes.known([sizes.resolve(size, numbers) for size in port.value.shape]))
    first = len(lead) + 1
    if values.shape[:first] != wanted[:first] or not shapes.admits(wanted[first:], values.shape[first:]):
        raise errors.ShapeError(
            f"'{port.name}' in {samples.origin} is {shapes.show(values.shape)}, but the graph's is "
            f"{shapes.show(wanted)}. If it comes from this model, the forward does "
            f"more than was read, such as taking the last step or a part of the head. {_MORE_THAN_READ}"
        )
    values = values.reshape(wanted if lead else (1, *wanted))
    return values.astype(np.float64) if port.value.is_float else values


def _finite(samples: Samples, port: ir.Port) -> tensor.Array:
    values = samples.arrays[port.name]
    if not np.isfinite(values).all():
        raise errors.RefusedError(
            f"'{port.name}' in {samples.origin} holds NaN or infinite values. Record it again."
        )
    return values
