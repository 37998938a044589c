"""A live object as a checkpoint, so that it goes through the same recognisers as a file."""

import os
from collections.abc import Mapping
from operator import attrgetter

from ..errors import UnsupportedSourceError
from . import flax_objects, keras_objects, rllib_objects, sb3_objects, torch_objects, trees
from .blame import blamed_on
from .frameworks import refuse_old_for
from .kinds import Captured, Live, kind_of

_ACCEPTED = (
    "a checkpoint's path, a state_dict or params tree, a torch Module or ExportedProgram, a Flax linen "
    "(module, variables) pair, an NNX or Equinox module, a JAX (function, params) pair, a Keras model, "
    "a Stable-Baselines3 model, an RLlib Policy, RLModule or Algorithm, or a dict of policies"
)


def capture(source: Live, normalizer: Live) -> Captured:
    kind = kind_of(source)
    if kind is None:
        raise UnsupportedSourceError(
            f"an object of type {type(source).__name__} cannot be exported. Give {_ACCEPTED}."
        )
    if kind != "tree":  # plain arrays, for which no framework is called
        refuse_old_for(source)
    with blamed_on(f"reading the {type(source).__name__}", "Save it to a file and export that."):
        match kind:
            case "sb3":
                return sb3_objects.capture(source, normalizer)
            case "torch" if sb3_objects.is_whole_policy(source):
                return sb3_objects.capture_policy(source)
            case "torch":
                return torch_objects.capture(source)
            case "torch_program":
                return torch_objects.capture(source.module())
            case "keras":
                return keras_objects.capture(source)
            case "linen":
                return flax_objects.capture_linen(*source)
            case "nnx":
                return flax_objects.capture_nnx(source)
            case "equinox":
                return flax_objects.capture_equinox(source)
            case "function":
                return flax_objects.capture_function(*source)
            case "tree":
                return Captured(trees.checkpoint_of(source, "the given tree"))
        return rllib_objects.capture(source, kind)


def submodule_path(model: Live, weights: str) -> str | None:
    """The path by which `method=` would name the submodule that `weights=` names, if it names one."""
    path = weights.replace("/", ".").strip(".")
    return path if kind_of(_part(model, path)) in ("torch", "nnx", "equinox", "keras") else None


def capture_recorded(model: Live, method: str | None) -> Captured | None:
    """A torch module, or the submodule that `method` names, if it can be read as its pickle would be."""
    part = _part(model, method) if method else model
    if kind_of(part) != "torch" or not torch_objects.is_recorded(torch_objects.unwrapped(part)):
        return None
    return torch_objects.capture(part)


def _part(model: Live, path: str) -> Live:
    try:
        return attrgetter(path)(model)
    except AttributeError:
        return None


def is_policy_dict(source: Mapping[Live, Live]) -> bool:
    """Whether its values are models. A dict of dicts is a training checkpoint instead."""
    return bool(source) and all(
        isinstance(x, os.PathLike) or kind_of(x) not in (None, "tree") for x in source.values()
    )
