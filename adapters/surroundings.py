"""Statistics that were saved beside a model, which show that training did something round the network."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path

import numpy as np

from .decisions import assume
from .errors import RefusedError, listing
from .files import Files, folders
from .formats.containers import detect
from .formats.containers.checkpoint import Checkpoint
from .formats.weights import names
from .formats.weights.layers import Weights, parent
from .formats.weights.models import contents
from .ir import Size
from .reading import Request
from .wiring.assemble import Wiring

_FLAGS = ("--normalizer", "none")


def doubt_statistics(
    net: Wiring,
    checkpoint: Checkpoint,
    request: Request,
    taken: Collection[str] = (),
) -> None:
    """A graph that leaves saved statistics out rests on an assumption, until --normalizer says so.

    `taken` are the settings that the model's own code has.
    """
    if request.no_normalizer or request.normalizer:
        return
    weights = net.weights
    loose = [path for path in _loose(weights) if names.last_part(path).lower() not in taken]
    widths = {x.shape[-1] for x in net.inputs.values() if x.row}
    remedy = "If the model's code or its caller applies them, say --normalizer none."
    if found := _of_inputs(loose, weights, widths) or _files_beside(checkpoint, request.files):
        why = f"{listing(found, 3)}, saved beside the model, may be statistics of its input"
        assume(net.choose, "normalizer", "that the input comes normalised", why, remedy, flags=_FLAGS)
    elif found := list(filter(names.is_action_statistic, loose)):
        why = f"{listing(found, 3)}, saved beside the model, may be statistics of its output"
        assume(net.choose, "normalizer", "that the caller rescales the output", why, remedy, flags=_FLAGS)
    if found := list(filter(names.is_value_statistic, loose)):
        why = f"{listing(found, 3)}, saved beside the model, are not applied"
        is_critic = names.role(weights.chosen) == "critic"
        what = "that the value is wanted in normalised units"
        assume(net.choose, "value_statistics", what, why, remedy, "network" if is_critic else "value", _FLAGS)


def _loose(weights: Weights) -> list[str]:
    """What lies beside the model, in no layer of another model, and is no copy of a tensor of its own."""
    layers = {parent(path) for path in weights.outside if names.last_part(path) in ("weight", "kernel")}
    nested = {path for path in weights.tensors if "/" in path}

    def is_copy(path: str) -> bool:
        parts = path.split("/")
        return any("/".join(parts[start:]) in nested for start in range(1, len(parts)))

    return [
        path
        for path in weights.outside_sizes
        if parent(path) not in layers and "batch_stats" not in path and not is_copy(path)
    ]


def _of_inputs(loose: list[str], weights: Weights, widths: set[Size]) -> list[str]:
    """Those that are named so, or else vectors of an input's width that lie side by side."""
    loose = list(filter(names.may_be_of_input, loose))
    vectors = [path for path in loose if weights.outside_sizes[path] in widths]
    named = [x for x in loose if names.is_input_statistic(x) or (x in vectors and names.may_be_input_mean(x))]
    counts = Counter(map(parent, vectors))
    return named or [x for x in vectors if counts[parent(x)] > 1 and weights.outside_sizes[x] > 1]


def _files_beside(checkpoint: Checkpoint, read: Files) -> list[str]:
    """Stable-Baselines3's reader finds and applies its own."""
    if checkpoint.path is None or checkpoint.format == "stable-baselines3":
        return []
    is_bundle = checkpoint.path.is_dir() and checkpoint.format in ("safetensors", "torch")
    folder = checkpoint.path if is_bundle else checkpoint.path.parent
    taken = {checkpoint.path.name, *(file.name for file in read.seen.values() if file.role == "normalizer")}
    return [name for name in _statistics_in(folder) if name not in taken]


@folders.once_in_a_batch
def _statistics_in(folder: Path) -> list[str]:
    try:
        found = [path for path in folders.entries(folder) if names.is_statistics_file(path.name)]
    except OSError:
        return []
    return [path.name for path in found if not _changes_nothing(path)]


def _changes_nothing(path: Path) -> bool:
    """Whether a file has only means of 0 and deviations of 1."""
    if path.suffix != ".safetensors":
        return False
    try:
        tensors = contents(detect.open_checkpoint(path, None, Files()).tree, path.name).tensors
    except RefusedError:
        return False
    neutral = {"mean": 0, "std": 1}
    return all((x.read() == neutral.get(names.last_part(key), np.nan)).all() for key, x in tensors.items())
