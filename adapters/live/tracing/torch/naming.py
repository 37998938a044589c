"""The path in a checkpoint of each tensor that a torch module saves."""

from collections.abc import Collection, Iterator, Mapping

from ....formats.weights import fitting
from ....formats.weights.layers import Weights, join

# What scripts add to a network's name, as they save its state_dict beside others.
_ENDINGS = ("_state_dict", "_state", "_weights", "_dict")


def paths(keys: Collection[str], weights: Weights) -> dict[str, str]:
    """By key. Of the ways to name them, the first under which the most are in the checkpoint."""
    own = {key: fitting.path_of(key) for key in keys}
    return max(_namings(own), key=lambda named: sum(path in weights.tensors for path in named.values()))


def by_id(state: Mapping[str, object], named: Mapping[str, str], weights: Weights) -> dict[int, str]:
    """The path of each tensor that the checkpoint has. Of tied weights, it may hold just one."""
    found: dict[int, str] = {}
    for key, x in state.items():
        if named.get(key) in weights.tensors:
            found.setdefault(id(x), named[key])
    return found


def _namings(own: dict[str, str]) -> Iterator[dict[str, str]]:
    yield own
    split = {key: path.split("/") for key, path in own.items()}
    # A wrapper has all of its weights in one submodule, which is the one that was saved.
    for depth in range(1, min(map(len, split.values()), default=0)):
        if len({tuple(parts[:depth]) for parts in split.values()}) == 1:
            yield {key: join(*parts[depth:]) for key, parts in split.items()}
    for ending in _ENDINGS:
        yield {key: join(parts[0] + ending, *parts[1:]) for key, parts in split.items()}
