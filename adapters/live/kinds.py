"""Tells what a live object is from its classes' names, so that nothing is imported just to ask."""

import dataclasses
import importlib.util
import sys
import textwrap
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from ..errors import ExportError, RefusedError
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
_EXTRAS = {"torch": "torch", "jax": "jax", "flax": "jax", "orbax": "jax", "keras": "keras"}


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


def file_of(module: str | None) -> Path:
    """That of a module which is loaded. It is read from its globals, as a lazy module would import more."""
    return Path(getattr(sys.modules.get(module or ""), "__dict__", {}).get("__file__") or "")


def require(package: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise missing(package)


def missing(package: str) -> RefusedError:
    extra = _EXTRAS[package]
    return RefusedError(
        f'this needs {package}, which is not installed. Run: pip install "ckpt2onnx[{extra}]"'
    )


@contextmanager
def blamed_on(who: str, remedy: str, kind: type[RefusedError] = RefusedError) -> Iterator[None]:
    """The edge of code that is not ours. The error stays attached as the cause."""
    try:
        yield
    except ExportError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and error.name in _EXTRAS:
            raise missing(error.name) from error
        if isinstance(error, ModuleNotFoundError) and error.name:
            package = error.name.partition(".")[0]
            remedy = (
                f"The {package} that is installed has no such module. Install the release that the code was "
                f"written for."
                if package in sys.modules
                else f"The model needs it, so install the package that has '{package}'."
            )
        message = str(error)
        for frame in _users_frames(error):  # a batch publishes its errors
            message = message.replace(frame.filename, Path(frame.filename).name)
        message = textwrap.shorten(message, 400, placeholder=" [...]").rstrip(".")
        raise kind(f"{who} raised {type(error).__name__}{place_of(error)}: {message}. {remedy}") from error


def place_of(error: BaseException) -> str:
    """The last line of the user's code that an error came through, as in " at model.py, line 8"."""
    frames = _users_frames(error)
    return f" at {Path(frames[-1].filename).name}, line {frames[-1].lineno}" if frames else ""


def _users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    return [
        frame
        for frame in traceback.extract_tb(error.__traceback__)[2:]
        if not {"site-packages", "adapters"} & set(frame.filename.replace("\\", "/").split("/"))
        and not frame.filename.startswith(("<", "--model"))
    ]
