"""Makes the model that --model names, and makes it again with other settings."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache, partial
from pathlib import Path

from msgspec import Struct

from ...errors import RefusedError
from ...files import Files
from ...formats.containers.checkpoint import Checkpoint
from ...formats.weights.hyperparameters import Setting
from ...spec import code_digests
from ..kinds import Live, is_a, kind_of
from . import constructing, expression
from .model import Model
from .settings import Settings


class Made(Struct, frozen=True):
    """A model to trace. `again` gives it with changed settings, and without the traces that `model` keeps.

    `code` gives the digests of its definitions, and `file` is where --model found them.
    """

    model: Model
    again: Callable[[Mapping[str, Setting]], AbstractContextManager[Model]]
    settings: Settings
    code: Callable[[], dict[str, dict[str, str]]] = dict
    file: str = "FILE.py"


def model_of(thing: Live, method: str | None, remake: Callable[[], Live] | None = None) -> Model:
    """Each framework is imported only for its own objects. `remake` makes the thing afresh."""
    if kind_of(thing) == "torch_program":
        thing = thing.module()
    if is_a(thing, "torch", "Module") and not is_a(thing, "keras", "Model"):
        from .torch.model import TorchModel

        return TorchModel(thing, method, remake)
    is_jax = kind_of(thing) in ("linen", "nnx", "equinox", "keras") or is_a(thing, "flax.linen", "Module")
    if is_jax or (callable(thing) and "jax" in sys.modules):
        from .jax.model import JaxModel
        from .jax.objects import network_of

        if remake is None:
            return JaxModel(network_of(thing, method, is_live=True))
        return JaxModel(network_of(thing, method), lambda: network_of(remake(), method))
    raise RefusedError(
        f"--model gives an object of type {type(thing).__name__}. Make it give a torch Module, a Flax, "
        "Equinox or Keras model, or a JAX function of the parameters and the inputs."
    )


def made_of(thing: Live, method: str | None) -> Made:
    """A live model is traced as it is. Only to be tried with other weights is it loaded."""
    settings = Settings()
    settings.visit_model(thing)
    return Made(model_of(thing, method), partial(_changed, thing, method), settings)


@contextmanager
def _changed(thing: Live, method: str | None, changes: Mapping[str, Setting]) -> Iterator[Model]:
    """The user's own object is changed and put back, as not every model can be copied. Globals stay."""
    settings = Settings(changes)
    with settings.undo:
        settings.visit_model(thing, with_globals=False)
        yield model_of(thing, method, lambda: thing)


class Maker:
    """What --model names. It makes a model once for each set of saved hyperparameters."""

    def __init__(self, named: Live, method: str | None) -> None:
        self._named, self._method = named, method
        self.files = Files()
        self._settings = Settings()
        self.thing = self._evaluated(self.files, self._settings)
        self.is_bare = constructing.is_maker(self.thing)
        self._made: dict[str, Made] = {}

    def made_for(self, checkpoint: Checkpoint) -> Made:
        key = repr(constructing.saved_arguments(self.thing, checkpoint)) if self.is_bare else ""
        if key not in self._made:
            self._made[key] = self._make(checkpoint)
        return self._made[key]

    def _make(self, checkpoint: Checkpoint) -> Made:
        def constructed(thing: Live, settings: Settings, seed: int = 0) -> Live:
            if self.is_bare:
                with settings.watching_calls():
                    thing = constructing.construct(thing, checkpoint, seed)
            settings.visit_model(thing, with_globals=isinstance(self._named, str) or not settings.changes)
            return thing

        def afresh(settings: Settings, seed: int = 0) -> Live:
            return constructed(self._evaluated(Files(), settings), settings, seed)

        def again(changes: Mapping[str, Setting]) -> AbstractContextManager[Model]:
            if changes and (self.is_bare or isinstance(self._named, str)):
                changed = afresh(Settings(changes))
                return nullcontext(model_of(changed, self._method, lambda: changed))
            return _changed(thing, self._method, changes)

        settings = Settings() if self.is_bare else self._settings
        thing = constructed(self.thing, settings)
        model = model_of(thing, self._method, lambda: afresh(Settings(), seed=1))  # the training's is unknown
        if not isinstance(self._named, str):
            return Made(model, again, settings)
        return Made(model, again, settings, self._digests, expression.split(self._named)[0])

    def _evaluated(self, files: Files, settings: Settings) -> Live:
        return (
            expression.evaluate(self._named, files, settings) if isinstance(self._named, str) else self._named
        )

    def _digests(self) -> dict[str, dict[str, str]]:
        """A spec names each file from the working folder, and says nothing of where that is."""
        files = {}
        for file in self.files.seen.values():
            path = file.path.resolve()
            is_below = path.is_relative_to(Path.cwd())
            files[path.relative_to(Path.cwd()).as_posix() if is_below else file.name] = path
        return code_digests.of_definitions(files, expression.split(self._named)[1])


@lru_cache(1)
def batch_maker(batch: str, named: str, method: str | None) -> Maker:
    """The exports of one batch share their models, and so the traces of them."""
    return Maker(named, method)
