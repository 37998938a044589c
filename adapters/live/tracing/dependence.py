"""Finds the stored tensors that shape a trace, by tracing again with other numbers in them.

A model may compute from a tensor as it is loaded, or test one in Python. The trace then holds the outcome and
not the tensor, so its spec is right only for a checkpoint with the same numbers there.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ...errors import ExportError
from ...ir.tensor import Array, Tensor
from ...weights import names
from ...weights.layers import Weights
from ...wiring import spec

Change = Callable[[Array], Array]

_MOST_TRACES = 48  # after which whatever is still under suspicion counts as found
_LEARNED = ("weight", "bias", "kernel", "scale", "num_batches_tracked")
# A flag, a mode or a threshold may show only at some values.
_JUMPS: tuple[Change, ...] = (np.zeros_like, lambda x: x - 1, lambda x: x + 1000, lambda x: -x - 1000)


class Dependence(Struct, frozen=True):
    """`ties` gives the tensor that each must equal, and `fixed` are those that must keep their numbers."""

    ties: dict[str, str]
    fixed: list[str]


def find(written: spec.Spec, weights: Weights, trace: Callable[[Weights], spec.Spec]) -> Dependence:
    """`trace` gives the spec of a fresh model with these weights."""
    search = _Search(written, weights, trace)
    equal = _copies(written.unused, weights.tensors)
    ties = {path: equal[path] for path in search.culprits(list(equal), _nudged)}
    search.ties = ties
    paths = [
        path for path in weights.tensors if path not in ties and not path.endswith("num_batches_tracked")
    ]
    fixed = search.culprits(paths, _nudged)
    for jump in _JUMPS:
        settings = [path for path in written.unused if path in paths and path not in fixed]
        fixed += search.culprits([path for path in settings if _may_be_a_setting(path, weights)], jump)
    return Dependence(ties, fixed)


def _nudged(x: Array) -> Array:
    """Other numbers that are as valid: a variance stays positive, and an index in its range."""
    if x.dtype.kind == "f":
        return x * 1.25 + 0.125
    return np.roll(x, 1) if x.min() < x.max() else x + 1 if x.dtype.kind != "b" else ~x


def _may_be_a_setting(path: str, weights: Weights) -> bool:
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


class _Search:
    def __init__(self, written: spec.Spec, weights: Weights, trace: Callable[[Weights], spec.Spec]) -> None:
        self._written, self._weights, self._trace = written, weights, trace
        self._traces = 0
        self.ties: Mapping[str, str] = {}

    def culprits(self, paths: Sequence[str], change: Change) -> list[str]:
        """Those of the tensors that give another trace when they are changed."""
        paths = [path for path in paths if self._weights.tensors[path].size]
        if not paths or self._traces >= _MOST_TRACES:
            return paths
        if not self._shows(paths, change):
            return []
        if len(paths) == 1:
            return paths
        half = len(paths) // 2
        return self.culprits(paths[:half], change) + self.culprits(paths[half:], change) or paths

    def _shows(self, paths: Sequence[str], change: Change) -> bool:
        self._traces += 1
        changed = {*paths, *(path for path, original in self.ties.items() if original in paths)}
        try:
            return self._trace(_with_changes(self._weights, changed, change)) != self._written
        except ExportError:  # the model cannot take those numbers, so it looks at them
            return True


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
