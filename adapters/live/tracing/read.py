"""From the user's model and a checkpoint to a reading, with the real model as its reference."""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from ... import ir, plain
from ...containers.checkpoint import Checkpoint
from ...decisions import Choose
from ...errors import RefusedError, interpreting
from ...files import Files
from ...graphs.flow.ends import Followed
from ...reading import Reading, Reference, Request
from ...surroundings import doubt_statistics
from ...weights import hyperparameters
from ...weights.fitting import MisfitError
from ...weights.layers import Weights
from ...wiring import code_digests, conditions, spec
from ...wiring.assemble import Assembly
from ..kinds import Live, is_a, kind_of
from . import constructing, dependence, expression, settings, stepping
from .arguments import Given
from .model import Model, Trace, as_stated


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

        if remake is None:
            return JaxModel(network_of(thing, method, is_live=True))
        return JaxModel(network_of(thing, method), lambda: network_of(remake(), method))
    raise RefusedError(
        f"--model gives an object of type {type(thing).__name__}. Make it give a torch Module, a Flax, "
        "Equinox or Keras model, or a JAX function of the parameters and the inputs."
    )


class Made(Struct, frozen=True):
    """A model to trace. `untraced` gives it again, without the traces that `model` keeps.

    `settings` are those that it was made with, and `code` gives the digests of its definitions.
    """

    model: Model
    untraced: Callable[[], Model]
    settings: settings.Settings
    code: Callable[[], dict[str, dict[str, str]]] = dict


def made_of(
    thing: Live,
    method: str | None,
    remake: Callable[[], Live] | None = None,
    arguments: Sequence[dict[str, Live]] = (),
) -> Made:
    """`arguments` are those of the constructors that made it."""
    # A live model is traced as it is. Only to be tried with other weights is it loaded.
    untraced = partial(model_of, thing, method, remake or (lambda: thing))
    return Made(model_of(thing, method, remake), untraced, settings.of_model(thing, arguments))


class Maker:
    """What --model names. It makes a model once for each set of saved hyperparameters."""

    def __init__(self, named: Live, method: str | None) -> None:
        self._named, self._method, self._files = named, method, Files()
        self._arguments: list[dict[str, Live]] = []
        self._thing = self._evaluated(self._files, self._arguments)
        self._made: dict[str, Made] = {}

    def read(self, checkpoint: Checkpoint, request: Request, given: Given) -> Traced:
        request.files.seen |= self._files.seen
        thing, is_bare = self._thing, constructing.is_maker(self._thing)

        def constructed(thing: Live, arguments: list[dict[str, Live]], seed: int = 0) -> Live:
            if not is_bare:
                return thing
            with settings.watching(arguments):
                return constructing.construct(thing, checkpoint, seed)

        def remake() -> Live:
            return constructed(self._evaluated(Files(), []), [], seed=1)  # the training's is not known

        key = repr(constructing.saved_arguments(thing, checkpoint)) if is_bare else ""
        if key not in self._made:
            arguments = list(self._arguments)
            made = made_of(constructed(thing, arguments), self._method, remake, arguments)
            self._made[key] = replace(made, code=self._digests)
        if not is_bare:
            return read(self._made[key], checkpoint, request, given)
        taken = hyperparameters.by_path(constructing.taken_by(thing, checkpoint), checkpoint.name)
        try:
            return read(self._made[key], checkpoint, request, given, constructing.advice(thing), taken)
        except MisfitError as error:
            raise MisfitError(*error.args, *constructing.beside_layers(thing, checkpoint)) from error

    def _evaluated(self, files: Files, arguments: list[dict[str, Live]]) -> Live:
        if isinstance(self._named, str):
            return expression.evaluate(self._named, files, arguments)
        return self._named

    def _digests(self) -> dict[str, dict[str, str]]:
        """A spec names each file from the working folder, and says nothing of where that is."""
        if not isinstance(self._named, str):
            return {}
        files = {}
        for file in self._files.seen.values():
            path = file.path.resolve()
            is_below = path.is_relative_to(Path.cwd())
            files[path.relative_to(Path.cwd()).as_posix() if is_below else file.name] = path
        return code_digests.of_definitions(files, expression.split(self._named)[1])


@lru_cache(1)
def batch_maker(batch: str, named: str, method: str | None) -> Maker:
    """The exports of one batch share their models, and so the traces of them."""
    return Maker(named, method)


def read(
    made: Made,
    checkpoint: Checkpoint,
    request: Request,
    given: Given,
    remedy: str = "Nothing was loaded. Check its class and its arguments.",
    taken: Mapping[str, hyperparameters.Setting] | None = None,
) -> Traced:
    """`taken` are the saved hyperparameters that the model was made with."""
    model = made.model
    given = replace(given, checkpoint=checkpoint, outputs=tuple(request.outputs or ()))
    weights = plain.fitting_weights(
        checkpoint, request, lambda x: model.mismatches(x, given), model.name, remedy
    )
    trace = model.trace(weights, given)
    config = request.model_config(checkpoint)
    saved = hyperparameters.saved(checkpoint, config)

    def follow(trace: Trace, choose: Choose) -> Followed:
        with interpreting(model.name):
            return trace.follow(choose)

    def retraced(other: Weights) -> spec.Spec:
        return _assembled(follow(made.untraced().trace(other, given), as_stated)).spec()

    def written(bare: Callable[[], spec.Spec]) -> spec.Spec:
        found = dependence.find(layers := bare(), weights, retraced)
        listed = settings.listed(made.settings, saved) | dict(taken or {})
        listed = {path: x for path, x in listed.items() if hyperparameters.may_matter(path, x)}
        return replace(
            layers,
            tensors={path: list(tensor.shape) for path, tensor in weights.tensors.items()},
            hyperparameters=listed | hyperparameters.of_folder(checkpoint, config),
            ties=found.ties,
            fixed={path: conditions.digest(weights.tensors[path]) for path in found.fixed},
            code=made.code(),
        )

    def build(choose: Choose) -> Assembly:
        followed = follow(trace, choose)
        assembly = _assembled(followed)
        settings.doubt_differences(choose, made.settings, saved, model.name)
        doubt_statistics(followed.net, checkpoint, request, taken=made.settings)
        return replace(assembly, spec=partial(written, assembly.spec))

    followed = follow(trace, as_stated)
    return Traced(
        model.name,
        Reading(weights, build),
        partial(stepping.run, trace, followed),
        lambda network: stepping.examples_by_port(trace.examples, followed, network.inputs),
    )


def _assembled(followed: Followed) -> Assembly:
    return followed.net.finish(replace(followed.net.bare_network(), default=followed.default))
