"""Makes a model from a bare class or factory, with the hyperparameters that the checkpoint saved."""

import argparse
import inspect
import sys

from ...errors import RefusedError, listing
from ...formats.containers.checkpoint import Checkpoint, Data, Instance
from ...formats.weights import hyperparameters, models
from ...ir.shapes import show
from ..kinds import Live, blamed_on
from .arguments import parameters, required
from .expression import as_script

_MOST_LAYERS = 24
# What NNX and Equinox draw the first weights with. The checkpoint replaces those, so any seed will do.
_SEEDS = {"rngs", "key"}


def is_maker(thing: Live) -> bool:
    """A function that needs positional arguments is a model itself, as JAX's `f(params, x)` is."""
    if not inspect.isfunction(thing):
        return inspect.isclass(thing)
    return set(required([each for each in parameters(thing) if each.kind != each.KEYWORD_ONLY])) <= _SEEDS


def saved_arguments(maker: Live, checkpoint: Checkpoint) -> dict[str, Data]:
    return {name: _plain(value, name, checkpoint.name) for name, value in taken_by(maker, checkpoint).items()}


def taken_by(maker: Live, checkpoint: Checkpoint) -> dict[str, Data]:
    """The saved hyperparameters that the maker takes, if they are all that it needs."""
    names, needed = _keywords(maker), required(parameters(maker))
    for table in hyperparameters.tables(checkpoint):
        found = {name: table[name] for name in names if name in table}
        if found and found.keys() >= set(needed) - _SEEDS:
            return found
    return {}


def _keywords(maker: Live) -> list[str]:
    """The names that it takes. A class with **kwargs hands those on to the constructors of its bases."""
    names = [each.name for each in parameters(maker)]
    for base in getattr(maker, "__mro__", ()):
        if inspect.isfunction(constructor := vars(base).get("__init__")):
            names += [each.name for each in parameters(constructor, skip=1)]
            if not inspect.getfullargspec(constructor).varkw:
                break
    return names


def construct(maker: Live, checkpoint: Checkpoint, seed: int = 0) -> Live:
    arguments = saved_arguments(maker, checkpoint)
    call = f"{maker.__name__}({', '.join(f'{name}={value!r:.40}' for name, value in arguments.items())})"
    try:
        with as_script(maker.__name__), blamed_on(call, advice(maker)):
            return maker(**_seeds(maker, seed) | arguments)
    except RefusedError as error:
        raise RefusedError(*error.args, *beside_layers(maker, checkpoint)) from error


def _seeds(maker: Live, seed: int) -> dict[str, Live]:
    needed, seeds = required(parameters(maker)), {}
    if "rngs" in needed and (nnx := sys.modules.get("flax.nnx")):
        seeds["rngs"] = nnx.Rngs(seed)
    if "key" in needed and (jax := sys.modules.get("jax")):
        seeds["key"] = jax.random.key(seed)
    return seeds


def advice(maker: Live) -> str:
    return f"Give its arguments in the expression, as in --model 'FILE.py:{maker.__name__}(...)'."


def beside_layers(maker: Live, checkpoint: Checkpoint) -> list[str]:
    """The signature and the shapes of the layers, from which a reader can tell the arguments."""
    tensors = models.contents(checkpoint.tree, checkpoint.name).tensors
    layers = [f"  {path} {show(tensor.shape)}" for path, tensor in tensors.items() if tensor.ndim > 1]
    if len(layers) > _MOST_LAYERS:
        layers[_MOST_LAYERS - 4 : -4] = [f"  and {len(layers) - _MOST_LAYERS} more, up to"]
    signature = ", ".join(str(each.replace(annotation=each.empty)) for each in parameters(maker))
    return [f"it takes: {maker.__name__}({signature})", f"{checkpoint.name} has the layers:", *layers]


def _plain(value: Data, name: str, source: str) -> Data:
    """Anything but plain data would take the checkpoint's own code to rebuild."""
    if isinstance(value, Instance) and value.kind.name == "Namespace":
        return argparse.Namespace(**_plain(value.attributes, name, source))
    if isinstance(value, dict):
        return {key: _plain(item, name, source) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_plain(item, name, source) for item in value)
    if isinstance(value, str | int | float | None):
        return value
    if getattr(value, "shape", None) == ():
        return value.read().item()
    raise RefusedError(
        f"the hyperparameter {listing([name])} in {source} is an object, and nothing in a checkpoint is "
        "run. Give the arguments in the expression, as in --model 'model.py:Actor(33, 4, nn.Tanh)'."
    )
