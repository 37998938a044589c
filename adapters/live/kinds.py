"""Tells what a live object is from its classes' names, so that nothing is imported just to ask."""

import dataclasses
import inspect
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from ..formats.containers.checkpoint import Checkpoint
from ..reading import Reference

# An object of a framework, whose types are not visible from here.
Live: TypeAlias = Any

# The first match wins: an RLModule is a torch Module too, and so is a Keras model on the torch backend.
_CLASSES = (
    ("sb3", "stable_baselines3", "BaseAlgorithm"),
    ("rllib_algorithm", "ray", "Algorithm"),
    ("rllib_policy", "ray", "Policy"),
    ("rllib_module", "ray", "RLModule"),
    ("keras", "keras", "Model"),
    ("torch", "torch", "Module"),
    ("torch_program", "torch", "ExportedProgram"),
    ("nnx", "flax.nnx", "Module"),
    ("equinox", "equinox", "Module"),
)


class Captured(NamedTuple):
    """A live object as a checkpoint, with its own forward for each policy id.

    `model` is the object to trace, if it can be. `saved` has its weights as its framework would save them,
    where that differs from `checkpoint`.
    """

    checkpoint: Checkpoint
    reference: Callable[[str | None], Reference | None] = lambda policy: None
    model: Live = None
    saved: Checkpoint | None = None


def is_a(thing: object, package: str, name: str) -> bool:
    return any(
        kind.__name__ == name and f"{kind.__module__}.".startswith(f"{package}.")
        for kind in type(thing).__mro__
    )


def kind_of(thing: Live) -> str | None:
    if isinstance(thing, tuple) and len(thing) == 2 and is_a(thing[0], "flax.linen", "Module"):
        return "linen"
    if isinstance(thing, tuple) and len(thing) == 2 and _is_function(thing[0]):
        return "function"
    if kind := next((kind for kind, package, name in _CLASSES if is_a(thing, package, name)), None):
        return kind
    is_train_state = dataclasses.is_dataclass(thing) and hasattr(thing, "params")
    is_brax = isinstance(thing, tuple) and len(thing) > 1 and hasattr(thing[0], "summed_variance")
    return (
        "tree" if isinstance(thing, Mapping) or is_train_state or is_brax or _is_params_list(thing) else None
    )


def _is_params_list(thing: Live) -> bool:
    """A list of layers, each a dict or a pair of arrays."""
    if not isinstance(thing, list | tuple) or not thing:
        return False
    layers = [layer.values() if isinstance(layer, Mapping) else layer for layer in thing]
    is_nested = all(isinstance(layer, Mapping | list | tuple) for layer in thing)
    return is_nested and any(hasattr(x, "shape") for layer in layers for x in layer)


def _is_function(thing: Live) -> bool:
    return callable(thing) and not isinstance(thing, type) and kind_of(thing) is None


def is_routine(thing: Live) -> bool:
    """Python 3.14 takes a partial for one too."""
    return inspect.isroutine(thing) and not isinstance(thing, partial)


def file_of(module: str | None) -> Path:
    """That of a module which is loaded. It is read from its globals, as a lazy module would import more."""
    return Path(getattr(sys.modules.get(module or ""), "__dict__", {}).get("__file__") or "")
