"""Finds what a trace depends on, by tracing again with other numbers in a tensor or another setting.

A model may compute from a tensor as it is loaded, or test one in Python. The trace then holds the outcome and
not the tensor, as it does of every setting. So it is right only for a checkpoint that agrees on those.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ...formats.weights import hyperparameters, names
from ...formats.weights.hyperparameters import Setting
from ...formats.weights.layers import Weights
from ...ir.tensor import Array, Tensor
from .settings import Settings

Change: TypeAlias = Callable[[Array], Array]
# Whether the model traces otherwise with these weights and changed settings; None if it cannot take them.
Differs: TypeAlias = Callable[[Weights, Mapping[str, Setting]], bool | None]

_MOST_TRACES = 48  # of one search, after which whatever is still under suspicion counts as found
_MOST_WORDS = 4
_LEARNED = ("weight", "bias", "kernel", "scale", "num_batches_tracked")
# A flag, a mode or a threshold may show only at some values.
_JUMPS: tuple[Change, ...] = (
    np.zeros_like,
    lambda x: x - 1,
    lambda x: x + 1_000_000_001,
    lambda x: -x - 1_000_000_001,
)


class OnTensors(Struct, frozen=True):
    """`ties` gives the tensor that each must equal, and `fixed` are those that must keep their numbers."""

    ties: dict[str, str]
    fixed: list[str]


def on_tensors(weights: Weights, unused: Sequence[str], differs: Differs) -> OnTensors:
    ties: dict[str, str] = {}

    def shows(change: Change, paths: Sequence[str]) -> bool:
        changed = {*paths, *(path for path, original in ties.items() if original in paths)}
        return differs(_with_changes(weights, changed, change), {}) is not False

    equal = _copies(unused, weights.tensors)
    ties |= {path: equal[path] for path in culprits(list(equal), partial(shows, _nudged))}
    paths = [path for path, tensor in weights.tensors.items() if tensor.size and path not in ties]
    fixed = culprits([x for x in paths if not x.endswith("num_batches_tracked")], partial(shows, _nudged))
    for jump in _JUMPS:
        flags = [x for x in unused if x in paths and x not in fixed and _may_be_a_flag(x, weights)]
        fixed += culprits(flags, partial(shows, jump))
    return OnTensors(ties, fixed)


def on_saved_settings(
    weights: Weights, own: Settings, saved: Mapping[str, Setting], differs: Differs
) -> dict[str, Setting]:
    """The saved values that the model was not made with, and that would give it another forward.

    One that the model cannot take, or with which its weights would not fit, is the setting of something else.
    """
    other: dict[str, Setting] = {}
    for name, values in own.values.items():
        stored = hyperparameters.named(name, saved)
        if stored and not any(hyperparameters.is_same(x, y) for x in stored for y in values):
            other[name] = stored[0]
    changes = {
        name: _alike(x, own.values[name][0]) for name, x in other.items() if name not in own.activations
    }

    def shows(chosen: Sequence[str]) -> bool:
        outcome = differs(weights, {name: changes[name] for name in chosen})
        return len(chosen) > 1 if outcome is None else outcome

    found = culprits(list(changes), shows, may_be_none=True)
    found += [name for name in own.activations & other.keys() if hyperparameters.is_activation(other[name])]
    return {name: other[name] for name in sorted(found)}


def on_own_settings(weights: Weights, own: Settings, differs: Differs) -> list[str]:
    """The settings of the user's code that the forward may depend on, and that no weight's shape shows."""
    sizes = {size for tensor in weights.tensors.values() for size in tensor.shape}
    values = {name: own.values[name][0] for name in sorted(own.own - own.activations)}
    values = {name: x for name, x in values.items() if not hyperparameters.is_width(name, x, sizes)}

    def shows(word: str, chosen: Sequence[str]) -> bool:
        return differs(weights, {name: _another(values[name], word) for name in chosen}) is not False

    found = culprits(list(values), partial(shows, "another"))
    # A text may be the one that the code's `else` stands for.
    texts = [name for name, x in values.items() if isinstance(x, str) and name not in found]
    for word in sorted(own.words)[:_MOST_WORDS]:
        found += culprits([name for name in texts if name not in found], partial(shows, word))
    if len(own.words) > _MOST_WORDS:
        found += [name for name in texts if name not in found and str(values[name]).isidentifier()]
    return sorted({*found, *(own.own & own.activations)})


def culprits(suspects: list[str], shows: Callable[[list[str]], bool], may_be_none: bool = False) -> list[str]:
    """By halving, those that show alone. Unless `may_be_none`, a group that shows only as a whole counts."""
    room = iter(range(_MOST_TRACES))

    def among(group: list[str]) -> list[str]:
        if not group or next(room, None) is None:
            return group
        if not shows(group):
            return []
        if len(group) == 1:
            return group
        found = among(group[: len(group) // 2]) + among(group[len(group) // 2 :])
        return found if found or may_be_none else group

    return list(among(suspects))


def _alike(saved: Setting, own: Setting) -> Setting:
    """A limit may be saved for each action, where the model takes one for all."""
    if isinstance(saved, list) and isinstance(own, int | float):
        return next((x for x in saved if x != own), own)
    return saved


def _another(value: Setting, word: str) -> Setting:
    if isinstance(value, list):
        return [word if isinstance(x, str) else 2 * x + 1 for x in value]
    if value is None:
        return 0.6  # true as a flag, and no usual default as a number
    if isinstance(value, bool):
        return not value
    return word if isinstance(value, str) else value + 1 if isinstance(value, int) else value / 2 + 0.1


def _nudged(x: Array) -> Array:
    """Other numbers that are as valid: a variance stays positive, and an index in its range."""
    if x.dtype.kind == "f":
        return x * 1.25 + 0.125
    if x.min() < x.max():
        return np.roll(x, 1)
    return ~x if x.dtype.kind == "b" else x + 1


def _may_be_a_flag(path: str, weights: Weights) -> bool:
    tensor = weights.tensors[path]
    is_learned = names.last_part(path) in _LEARNED or names.is_exploration_noise(path)
    return tensor.dtype != "bool" and (tensor.size == 1 or not tensor.is_float) and not is_learned


def _copies(unused: Sequence[str], tensors: Mapping[str, Tensor]) -> dict[str, str]:
    """For each unused tensor, a used one with the same numbers. One of the same name is the likelier."""
    used: dict[tuple[int, ...], list[str]] = {}
    for path in sorted(tensors.keys() - set(unused)):
        used.setdefault(tensors[path].shape, []).append(path)
    found = {}
    for path in unused:
        if not (others := used.get(tensors[path].shape)) or not tensors[path].size:
            continue
        values = tensors[path].read()
        alike = [x for x in others if names.last_part(x) == names.last_part(path)]
        if values.min() < values.max():  # two scalars, or two vectors of ones, are often equal by chance
            alike += others
        if original := next((x for x in alike if np.array_equal(tensors[x].read(), values)), None):
            found[path] = original
    return found


def _with_changes(weights: Weights, paths: Iterable[str], change: Change) -> Weights:
    new = {weights.tensors[path]: _changed(weights.tensors[path], change) for path in paths}

    def renewed(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {name: new.get(tensor, tensor) for name, tensor in tensors.items()}

    layers = {path: replace(layer, tensors=renewed(layer.tensors)) for path, layer in weights.layers.items()}
    return replace(weights, tensors=renewed(weights.tensors), layers=layers)


def _changed(tensor: Tensor, change: Change) -> Tensor:
    def load() -> Array:
        values = tensor.read()
        wide = values.astype(np.int64) if values.dtype.kind in "iu" else values
        return np.asarray(change(wide)).astype(values.dtype)

    return Tensor(tensor.shape, tensor.dtype, load, tensor.origins)
