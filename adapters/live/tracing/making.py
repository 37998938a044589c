"""A framework's object as a model to trace, and the same with other settings."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial

from msgspec import Struct

from ...errors import RefusedError, listing
from ...formats.weights.hyperparameters import Setting
from ...formats.weights.names import is_copy
from ..blame import attributed
from ..frameworks import refuse_old, refuse_old_for
from ..kinds import Live, is_a, kind_of
from .model import Method as Method, Model, Remake
from .settings import Settings


class Made(Struct, frozen=True):
    """A model to trace. `again` gives it with changed settings, and without the traces that `model` keeps.

    `code` gives the digests of its definitions, and `file` is where --model found them. Whatever uses `again`
    goes through `retrying`. `call` is the one that was solved for it, which relied on the `defaults`.
    """

    model: Model
    again: Callable[[Mapping[str, Setting]], AbstractContextManager[Model]]
    settings: Settings
    code: Callable[[], dict[str, dict[str, str]]] = dict
    file: str = "FILE.py"
    retrying: Callable[[Callable[[], Live]], Live] = lambda action: action()
    call: str | None = None
    defaults: Sequence[str] = ()


def model_of(thing: Live, method: Method, remake: Remake | None = None) -> Model:
    """Each framework is imported only for its own objects."""
    if kind_of(thing) == "torch_program":
        thing = thing.module()
    thing = _keras_model_or_itself(thing, method)
    if "torch" in sys.modules and not is_a(thing, "keras", "Model"):
        from .torch import agents

        if agents.holds_modules(thing):
            refuse_old("torch")
            from .torch.model import TorchModel

            return TorchModel(thing, method, remake)
    is_jax = kind_of(thing) in ("linen", "nnx", "equinox", "keras") or is_a(thing, "flax.linen", "Module")
    if is_jax or (callable(thing) and not inspect.isclass(thing) and "jax" in sys.modules):
        refuse_old_for(thing)
        refuse_old("jax")
        from .jax.model import JaxModel
        from .jax.objects import network_of

        if remake is None:
            return JaxModel(network_of(thing, method, is_live=True))
        return JaxModel(network_of(thing, method), partial(_network, remake))
    raise RefusedError(
        f"--model gives an object of type {type(thing).__name__}. Make it give a torch Module or an agent "
        f"that has some, a Flax, Equinox or Keras model, or a JAX function of the parameters and the inputs."
    )


def _network(remake: Remake) -> Live:
    from .jax.objects import network_of

    thing, method = remake()
    return network_of(_keras_model_or_itself(thing, method), method)


def _keras_model_or_itself(agent: Live, method: Method) -> Live:
    """An agent stands for its own model, beside which it may keep a copy as a target."""
    if kind_of(agent) is not None or callable(method):
        return agent
    held = {name: x for name, x in getattr(agent, "__dict__", {}).items() if is_a(x, "keras", "Model")}
    own = ["model"] if "model" in held else [name for name in held if not is_copy(name)]
    if len(own) > 1:
        kind = type(agent).__name__
        raise RefusedError(
            f"the {kind} has the models {listing(own)}. Name one, as in 'FILE.py:{kind}(4, 2).{own[0]}'."
        )
    return held[own[0]] if own else agent


@attributed()
def made_of(thing: Live, method: str | None) -> Made:
    """A live model is traced as it is. Only to be tried with other weights is it loaded."""
    settings = Settings()
    settings.visit_model(thing)
    return Made(model_of(thing, method), partial(changed, thing, method), settings)


@contextmanager
def changed(thing: Live, method: Method, changes: Mapping[str, Setting]) -> Iterator[Model]:
    """The user's own object is changed and put back, as not every model can be copied. Globals stay."""
    settings = Settings(changes)
    with settings.undo:
        settings.visit_model(thing, with_globals=False)
        yield model_of(thing, method, lambda: (thing, method))
