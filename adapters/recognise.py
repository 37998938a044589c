"""The way in: which recogniser reads a checkpoint. A new library is one file and one line here."""

import importlib
from types import ModuleType

from msgspec.structs import replace

from . import plain
from .containers.checkpoint import Checkpoint, leaves
from .decisions import Choose
from .errors import RefusedError, listing, parsing
from .ir.tensor import Tensor
from .reading import Reading, Request
from .weights.models import contents, model_names
from .wiring.assemble import Assembly

# Each library's module, with the container formats worth showing it. It has `matches` and `read`, and
# `policies` if its checkpoints can hold several.
_LIBRARIES = {
    "sb3": ("stable-baselines3",),
    "rllib_old": ("rllib (old stack)",),
    "rllib_new": ("rllib (new stack)",),
    "rsl_rl": ("torch", "torch (legacy)", "tree"),
    "skrl": ("torch", "torch (legacy)", "tree"),
    "rl_games": ("torch", "torch (legacy)", "tree"),
    "brax": ("orbax", "pickle", "flax msgpack", "tree"),
}
_SELF_DESCRIBING = ("keras", "torchscript", "rllib", "stable-baselines3")
_UNEXPECTED = "If it is as its library saved it, describe the wiring with --spec."


def _library(checkpoint: Checkpoint) -> ModuleType | None:
    for name, formats in _LIBRARIES.items():
        if checkpoint.format in formats:
            module = importlib.import_module(f".libraries.{name}", __package__)
            if module.matches(checkpoint):
                return module
    return None


def policies(checkpoint: Checkpoint) -> list[str]:
    """The policy ids of a checkpoint whose library has them."""
    with parsing(checkpoint.name, _UNEXPECTED):
        library = _library(checkpoint)
        return list(library.policies(checkpoint)) if library and hasattr(library, "policies") else []


def models(checkpoint: Checkpoint) -> list[str]:
    """The names that `--weights` can choose between."""
    if checkpoint.format.startswith(_SELF_DESCRIBING):
        return []
    with parsing(checkpoint.name, _UNEXPECTED):
        return [name for name in model_names(checkpoint) if name]


def tensors(checkpoint: Checkpoint) -> dict[str, Tensor]:
    """Every tensor outside the optimiser's state, for a checkpoint in which no model was recognised."""
    with parsing(checkpoint.name, _UNEXPECTED):
        everything = {
            "/".join(keys): x for keys, x in leaves(checkpoint.tree, checkpoint.name) if isinstance(x, Tensor)
        }
        return contents(checkpoint.tree, checkpoint.name).tensors or everything


def read(checkpoint: Checkpoint, request: Request) -> Reading:
    """Recognise one model. Whatever an unexpected layout raises, now or at a build, becomes a refusal."""
    ids = policies(checkpoint)
    if ids and request.policy not in ids:
        if request.policy is not None or len(ids) > 1:
            asked = f"has no policy '{request.policy}'" if request.policy else "holds several policies"
            raise RefusedError(f"{checkpoint.name} {asked}. Give --policy one of {listing(ids, 30)}.")
        request = replace(request, policy=ids[0])
    with parsing(checkpoint.name, _UNEXPECTED):
        library = _library(checkpoint)
        _check_options(checkpoint, request)
        reading: Reading = (library if library and not request.weights else plain).read(checkpoint, request)

    def build(choose: Choose) -> Assembly:
        with parsing(checkpoint.name, _UNEXPECTED):
            return reading.build(choose)

    return replace(reading, build=build)


def _check_options(checkpoint: Checkpoint, request: Request) -> None:
    """An option that would have no effect is refused, since its user expects one."""
    if request.normalizer and checkpoint.format != "stable-baselines3":
        raise RefusedError(
            f"--normalizer takes a Stable-Baselines3 VecNormalize file, and {checkpoint.name} is not from "
            "that library. Leave it out, or put the statistics in a spec as a `scale` layer."
        )
    if request.weights and checkpoint.format.startswith(_SELF_DESCRIBING):
        raise RefusedError(
            f"--weights does not apply to {checkpoint.format} checkpoints. Use --outputs, --policy or --spec."
        )
