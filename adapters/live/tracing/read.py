"""From the user's model and a checkpoint to a reading, with the real model as its reference."""

import dataclasses
from collections.abc import Callable
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from ... import ir, plain
from ...containers.checkpoint import Checkpoint
from ...decisions import Basis, Decision, T
from ...errors import RefusedError
from ...graphs.flow.ends import Followed
from ...guessing.surroundings import warn_of_statistics
from ...reading import Reading, Reference, Request
from ...weights.fitting import MisfitError
from ...wiring import spec
from ...wiring.assemble import Assembly
from ..kinds import Live
from . import constructing, expression, stepping
from .arguments import Given
from .model import Model


class Traced(Struct, frozen=True):
    """`examples` gives the user's own inputs to a network, as one step; it is empty if there are none."""

    name: str
    reading: Reading
    reference: Reference
    examples: Callable[[ir.Network], stepping.Feeds]


def model_of(thing: Live, method: str | None) -> Model:
    """Each framework is imported only for its own objects."""
    raise RefusedError(
        f"--model gives an object of type {type(thing).__name__}. Make it give a torch Module, a Flax, "
        "Equinox or Keras model, or a JAX function of the parameters and the inputs."
    )


def read_named(
    named: Live, method: str | None, checkpoint: Checkpoint, request: Request, given: Given
) -> Traced:
    """Trace what --model names. In Python, that may be the object itself."""
    thing = expression.evaluate(named, request.files) if isinstance(named, str) else named
    if not constructing.is_maker(thing):
        return read(model_of(thing, method), checkpoint, request, given)
    model = model_of(constructing.construct(thing, checkpoint), method)
    try:
        return read(model, checkpoint, request, given, constructing.advice(thing))
    except MisfitError as error:
        raise MisfitError(*error.args, *constructing.beside_layers(thing, checkpoint)) from error


def read(
    model: Model,
    checkpoint: Checkpoint,
    request: Request,
    given: Given,
    remedy: str = "Nothing was loaded. Check its class and its arguments.",
) -> Traced:
    weights = plain.fitting_weights(checkpoint, request, model.mismatches, model.name, remedy)
    trace = model.trace(weights, given)
    followed = trace.follow(_as_stated)
    return Traced(
        model.name,
        Reading(weights, lambda choose: _assembled(trace.follow(choose))),
        partial(stepping.run, trace, followed),
        lambda network: stepping.examples_by_port(trace.examples, followed, network.inputs),
    )


def _as_stated(decision: Decision[T]) -> T:
    """A trace leaves nothing open, so each decision has its one claim."""
    return decision.claims[0].value


def _assembled(followed: Followed) -> Assembly:
    net = followed.net
    assembly = net.finish(dataclasses.replace(net.bare_network(), default=followed.default))

    def written() -> spec.Spec:
        shapes = {path: list(tensor.shape) for path, tensor in net.weights.tensors.items()}
        return replace(assembly.spec(), tensors=shapes)

    net.basis = Basis.SPEC  # as with a spec, the user has said what the network is
    return warn_of_statistics(replace(assembly, spec=written), net, None)
