"""From the user's model and a checkpoint to a reading, with the real model as its reference."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ... import ir, standalone
from ...decisions import Choose, assume
from ...errors import ExportError, interpreting
from ...formats.containers.checkpoint import Checkpoint
from ...formats.weights import hyperparameters
from ...formats.weights.layers import Weights
from ...graphs.ends import GraphEnds, Wanted
from ...reading import Reading, Reference, Request
from ...spec import conditions
from ...spec.document import Spec
from ...surroundings import doubt_statistics
from ...wiring.assemble import NetworkAsRead
from ..blame import attributed
from . import arguments, dependence, stepping
from .arguments import Given, UnknownInputsError
from .making import Made
from .model import Model, Trace, TracingError, as_stated

_CHECK = "Nothing was loaded. Check its class and its arguments."


class Traced(Struct, frozen=True):
    """`examples` gives the user's own inputs to a network, as one step; it is empty if there are none.

    `outputs` are those that the model itself gives.
    """

    name: str
    reading: Reading
    reference: Reference
    examples: Callable[[ir.Network], stepping.Feeds]
    outputs: frozenset[str]


class Job(Struct, frozen=True):
    """What a model is made for."""

    checkpoint: Checkpoint
    request: Request
    given: Given

    @classmethod
    def of(cls, checkpoint: Checkpoint, request: Request, given: Given) -> "Job":
        wanted = Wanted(request.outputs, request.batch_size)
        return cls(checkpoint, request, replace(given, checkpoint=checkpoint, wanted=wanted))

    def weights_for(self, model: Model, remedy: str = _CHECK) -> Weights:
        mismatches = partial(model.mismatches, given=self.given)
        return standalone.fitting_weights(self.checkpoint, self.request, mismatches, model.name, remedy)

    def steps_of(self, model: Model, weights: Weights) -> object:
        """Equal for two models whose traces compute the same."""
        trace, _ = _traced(model, weights, self.given)
        with interpreting(model.name):
            return _steps(trace.wire(as_stated))


def _traced(model: Model, weights: Weights, given: Given) -> tuple[Trace, Given]:
    """Inputs with dots in their names are nested. If the model looks for something else, they are keys."""
    try:
        return model.trace(weights, given), given
    except TracingError as error:
        if given.rows and isinstance(error.__cause__, LookupError | TypeError | AttributeError):
            for keyed in arguments.as_keys(given):
                with suppress(TracingError, UnknownInputsError):
                    return model.trace(weights, keyed), keyed
        raise


@attributed()
def read(made: Made, checkpoint: Checkpoint, request: Request, given: Given, remedy: str = _CHECK) -> Traced:
    model, job = made.model, Job.of(checkpoint, request, given)
    weights = job.weights_for(model, remedy)
    trace, given = _traced(model, weights, job.given)

    def wire(trace: Trace, choose: Choose) -> GraphEnds:
        with interpreting(model.name):
            return trace.wire(choose)

    steps = cache(lambda: _steps(wire(trace, as_stated)))

    def differs(other: Weights, changes: Mapping[str, hyperparameters.Setting]) -> bool | None:
        def other_steps() -> object:
            with made.again(changes) as again:
                is_fit = not again.mismatches(other, given)
                return _steps(wire(again.trace(other, given), as_stated)) if is_fit else None

        try:
            changed = made.retrying(other_steps)
            return None if changed is None else changed != steps()
        except ExportError:
            return None

    saved = request.saved_settings(checkpoint)
    ignored = dependence.on_saved_settings(weights, made.settings, saved, differs)

    @attributed()
    def annotated(layers: Spec) -> Spec:
        on_tensors = dependence.on_tensors(weights, layers.unused, differs)
        listed = {
            name: next(iter(hyperparameters.named(name, saved)), made.settings.values[name][0])
            for name in dependence.on_own_settings(weights, made.settings, differs)
        }
        return replace(
            layers,
            tensors={path: list(tensor.shape) for path, tensor in weights.tensors.items()},
            hyperparameters=hyperparameters.to_write(
                {**trace.settings, **listed}, saved, checkpoint, made.settings.words
            ),
            ties=on_tensors.ties,
            fixed={path: conditions.digest(weights.tensors[path]) for path in on_tensors.fixed},
            code=made.code(),
        )

    def build(choose: Choose) -> NetworkAsRead:
        wired = wire(trace, choose)
        as_read = wired.as_read()
        if ignored:
            _doubt_settings(choose, made, ignored)
        doubt_statistics(wired.net, checkpoint, request, taken=made.settings.values)
        return replace(as_read, annotate=annotated)

    wired = wire(trace, as_stated)
    return Traced(
        model.name,
        Reading(weights, build, call=made.call, defaults=made.defaults),
        partial(stepping.run, trace, wired),
        lambda network: stepping.examples_by_port(trace.examples, wired, network),
        frozenset(wired.outputs.values()),
    )


def _steps(wired: GraphEnds) -> object:
    """What a trace computes, without the names of its layers, which Keras numbers anew for each model."""
    wired.net.consulted.clear()  # which would refuse the spec
    layers = msgspec.to_builtins(wired.as_read().spec().layers)
    places = {layer["name"]: [place] for place, layer in enumerate(layers) if "name" in layer}

    def unnamed(part: object) -> object:
        if isinstance(part, dict):
            return {key: item if key == "op" else unnamed(item) for key, item in part.items()}
        if isinstance(part, list):
            return list(map(unnamed, part))
        return places.get(part, part)

    return repr(unnamed(layers))  # in which NaN equals NaN


def _doubt_settings(choose: Choose, made: Made, ignored: Mapping[str, hyperparameters.Setting]) -> None:
    differences = [
        f"{name} is {value!r:.40} where it was saved, and {made.settings.values[name][0]!r:.40} in "
        f"{made.model.name}, whose answers depend on it"
        for name, value in ignored.items()
    ]
    remedy = "Make the model with the saved value. If that is the setting of something else, say --no-config."
    what, flags = "that what was saved is not the model's setting", ("--model", f"{made.file}:EXPRESSION")
    assume(choose, "hyperparameters", what, "; ".join(differences), remedy, flags=flags)
