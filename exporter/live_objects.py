"""Chooses how a live model is read: from its trace, or else by the search that a checkpoint gets.

A model that the search can read keeps the ports that the search gives it, as programs rely on them. For
example, `forward(x) -> (value, logits)` gives its second result as `logits`, and an LSTM takes one step.
"""

from collections.abc import Callable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from .adapters import decisions, errors, ir, live, reading
from .adapters.containers import checkpoint
from .adapters.ir import ops
from .options import Options
from .ports import shaping
from .resolve import proof
from .resolve.choices import realise
from .resolve.resolution import Resolution
from .resolve.samples import Samples

_Ports = list[tuple[str, ops.Shape, str]]


class Choice(Struct, frozen=True):
    reading: reading.Reading
    resolution: Resolution


class LiveModel(Struct, frozen=True):
    """The user's object, with what they asked for."""

    thing: object
    weights: checkpoint.Checkpoint
    request: reading.Request
    options: Options
    samples: Samples | None
    given: live.Given

    def trace(self, given: live.Given, outputs: Mapping[str, ops.Shape] | None = None) -> live.Traced:
        model = live.model_of(self.thing, self.options.method)
        return live.read_model(model, self.weights, self.request, given, outputs=outputs)

    def proved(self, traced: live.Traced) -> Choice:
        return Choice(traced.reading, proof.resolve_traced(traced, self.options, self.samples))


class Search(Struct, frozen=True):
    """The way that does not trace: a reading from names and shapes, settled by the model's answers."""

    read: Callable[[], reading.Reading]
    resolve: Callable[[reading.Reading], Resolution]
    reference: Callable[[], reading.Reference | None]


def choose(model: LiveModel, search: Search) -> Choice:
    traced: live.Traced | errors.RefusedError
    try:
        traced = model.trace(model.given)
    except errors.RefusedError as error:
        traced = error
    searched = None if model.options.method else _searched(search, traced, model.options)
    if searched is None or (_has_state(traced) and not searched.resolution.network.states):
        if isinstance(traced, errors.RefusedError):
            raise traced
        return model.proved(traced)
    return _retraced(model, searched) or _standing_in(model, search, searched, traced)


def _has_state(traced: live.Traced | errors.RefusedError) -> bool:
    """A search that tries one step from zeros cannot tell such a model from one without state."""
    if isinstance(traced, errors.RefusedError):
        return isinstance(traced, live.KeptStateError)
    return bool(realise(traced.reading, (), {}).assembly.network.states)


def _searched(search: Search, traced: live.Traced | errors.RefusedError, options: Options) -> Choice | None:
    """What the search finds, if anything. It is not run where the trace has the same ports."""
    try:
        read = search.read()
        if isinstance(traced, live.Traced) and _ports(read, options) == _ports(traced.reading, options):
            return None
        return Choice(read, search.resolve(read))
    except errors.ExportError:
        return None


def _ports(read: reading.Reading, options: Options) -> _Ports | None:
    try:
        return _ports_of(shaping.shape(realise(read, (), {}).assembly.network, options.interface))
    except errors.RefusedError:
        return None


def _ports_of(network: ir.Network) -> _Ports:
    return [(x.name, x.value.shape, x.value.dtype) for x in (*network.all_inputs, *network.all_outputs)]


def _retraced(model: LiveModel, searched: Choice) -> Choice | None:
    """The trace with the search's ports, if it can be given them."""
    network = searched.resolution.assembly.network
    if any(None in port.value.shape for port in network.inputs):
        return None
    rows = {port.name: ops.Input(port.value.shape, port.value.dtype) for port in network.inputs}
    ports = sorted(network.outputs, key=lambda port: port.name not in network.default)
    outputs = {port.name: port.value.shape for port in ports}
    try:
        traced = model.trace(live.Given(rows, is_stepwise=bool(network.states)), outputs)
    except errors.RefusedError:
        return None
    if _ports(traced.reading, model.options) != _ports_of(searched.resolution.network):
        return None
    return model.proved(replace(traced, examples=lambda kept: live.examples_for(model.given.examples, kept)))


def _standing_in(
    model: LiveModel, search: Search, searched: Choice, traced: live.Traced | errors.RefusedError
) -> Choice:
    """The search's own result, once it has met the inputs that a trace is tried on."""
    resolution = searched.resolution
    if model.samples or not resolution.finding or not (reference := search.reference()):
        return searched
    network = resolution.finding.trial.network
    try:
        proof.hold_against("the model", reference, network, live.examples_for(model.given.examples, network))
    except errors.CheckError as error:
        if isinstance(traced, errors.RefusedError):
            raise traced from error
        return model.proved(traced)
    is_recorded = all(answer.claim.basis < decisions.Basis.SAMPLES for answer in resolution.answers)
    if is_recorded and not isinstance(traced, live.TracingError):
        return searched  # nothing had to be searched for, as with a Sequential that takes images of any size
    cause = traced if isinstance(traced, errors.RefusedError) else "a trace would give it other ports."
    warning = (
        "the forward was found by a search, which can miss a step that its inputs never reach, such as a "
        f"wide clip. It was not traced, as {cause}"
    )
    return replace(searched, resolution=replace(resolution, warnings=[*resolution.warnings, warning]))
