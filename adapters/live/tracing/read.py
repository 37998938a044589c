"""From the user's model and a checkpoint to a reading, with the real model as its reference."""

import sys
from collections.abc import Callable, Mapping
from functools import lru_cache, partial

from msgspec import Struct
from msgspec.structs import replace

from ... import ir, plain
from ...containers.checkpoint import Checkpoint
from ...decisions import Basis, Choose
from ...errors import RefusedError, interpreting
from ...files import Files
from ...graphs.flow.ends import Followed
from ...guessing.surroundings import warn_of_statistics
from ...reading import Reading, Reference, Request
from ...weights import hyperparameters
from ...weights.fitting import MisfitError
from ...wiring import spec
from ...wiring.assemble import Assembly
from ..kinds import Live, is_a, kind_of
from . import constructing, expression, stepping
from .arguments import Given
from .model import Model, as_stated


class Traced(Struct, frozen=True):
    """`examples` gives the user's own inputs to a network, as one step; it is empty if there are none."""

    name: str
    reading: Reading
    reference: Reference
    examples: Callable[[ir.Network], stepping.Feeds]


def model_of(thing: Live, method: str | None, remake: Callable[[], Live] | None = None) -> Model:
    """Each framework is imported only for its own objects. `remake` makes the thing afresh."""
    if kind_of(thing) == "torch_program":
        thing = thing.module()
    if is_a(thing, "torch", "Module") and not is_a(thing, "keras", "Model"):
        from .torch_model import TorchModel

        return TorchModel(thing, method, remake)
    is_jax = kind_of(thing) in ("linen", "nnx", "equinox", "keras") or is_a(thing, "flax.linen", "Module")
    if is_jax or (callable(thing) and "jax" in sys.modules):
        from .jaxpr.model import JaxModel
        from .jaxpr.objects import network_of

        return JaxModel(network_of(thing, method))
    raise RefusedError(
        f"--model gives an object of type {type(thing).__name__}. Make it give a torch Module, a Flax, "
        "Equinox or Keras model, or a JAX function of the parameters and the inputs."
    )


class Maker:
    """What --model names. It makes a model once for each set of saved hyperparameters."""

    def __init__(self, named: Live, method: str | None) -> None:
        self._named, self._method, self._files = named, method, Files()
        self._thing = self._evaluated(self._files)
        self._models: dict[str, Model] = {}

    def read(self, checkpoint: Checkpoint, request: Request, given: Given) -> Traced:
        request.files.seen |= self._files.seen
        thing, is_bare = self._thing, constructing.is_maker(self._thing)

        def made(thing: Live) -> Live:
            return constructing.construct(thing, checkpoint) if is_bare else thing

        key = repr(constructing.saved_arguments(thing, checkpoint)) if is_bare else ""
        if key not in self._models:
            self._models[key] = model_of(made(thing), self._method, lambda: made(self._evaluated(Files())))
        if not is_bare:
            return read(self._models[key], checkpoint, request, given)
        settings = hyperparameters.by_path(constructing.taken_by(thing, checkpoint), checkpoint.name)
        try:
            return read(
                self._models[key], checkpoint, request, given, constructing.advice(thing), settings=settings
            )
        except MisfitError as error:
            raise MisfitError(*error.args, *constructing.beside_layers(thing, checkpoint)) from error

    def _evaluated(self, files: Files) -> Live:
        return expression.evaluate(self._named, files) if isinstance(self._named, str) else self._named


@lru_cache(1)
def batch_maker(batch: str, named: str, method: str | None) -> Maker:
    """The exports of one batch share their models, and so the traces of them."""
    return Maker(named, method)


def read(
    model: Model,
    checkpoint: Checkpoint,
    request: Request,
    given: Given,
    remedy: str = "Nothing was loaded. Check its class and its arguments.",
    settings: Mapping[str, hyperparameters.Setting] | None = None,
) -> Traced:
    """`settings` are the saved hyperparameters that the model was made with."""
    given = replace(given, checkpoint=checkpoint, outputs=tuple(request.outputs or ()))
    weights = plain.fitting_weights(
        checkpoint, request, lambda x: model.mismatches(x, given), model.name, remedy
    )
    trace = model.trace(weights, given)

    def follow(choose: Choose) -> Followed:
        with interpreting(model.name):
            return trace.follow(choose)

    followed = follow(as_stated)
    return Traced(
        model.name,
        Reading(weights, lambda choose: _assembled(follow(choose), settings or {})),
        partial(stepping.run, trace, followed),
        lambda network: stepping.examples_by_port(trace.examples, followed, network.inputs),
    )


def _assembled(followed: Followed, settings: Mapping[str, hyperparameters.Setting]) -> Assembly:
    net = followed.net
    assembly = net.finish(replace(net.bare_network(), default=followed.default))

    def written() -> spec.Spec:
        shapes = {path: list(tensor.shape) for path, tensor in net.weights.tensors.items()}
        return replace(assembly.spec(), tensors=shapes, hyperparameters=dict(settings))

    net.basis = Basis.SPEC  # as with a spec, the user has said what the network is
    return warn_of_statistics(replace(assembly, spec=written), net, None)
