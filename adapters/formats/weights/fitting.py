"""Finds the weights in a checkpoint that fit a known model. A trace and its spec both choose in this way."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TypeAlias

from ...errors import RefusedError, listing
from ...ir.shapes import show
from ..containers.checkpoint import Checkpoint
from . import models, names
from .layers import Weights, join

Shapes: TypeAlias = Mapping[str, Sequence[int]]
# One line for each missing, extra or misshapen weight.
Mismatches: TypeAlias = Callable[[Weights], list[str]]

_MOST_PARTS = 64


class MisfitError(RefusedError):
    """No weights of the checkpoint fit the model."""


class Misshapen(str):
    """The line for a weight of another shape. From the two shapes, a constructor's sizes are solved."""

    path: str
    wanted: tuple[int, ...]
    stored: tuple[int, ...]

    @classmethod
    def of(cls, path: str, wanted: Sequence[int], stored: Sequence[int]) -> "Misshapen":
        line = cls(f"misshapen: '{path}' is {show(stored)} in the checkpoint, not {show(wanted)}")
        line.path, line.wanted, line.stored = path, tuple(wanted), tuple(stored)
        return line


def differences(wanted: Shapes, weights: Weights) -> list[str]:
    """How the weights differ from these paths and shapes. A spare counter is no difference."""
    found = []
    for path, shape in wanted.items():
        if path not in weights.tensors:
            found.append(f"missing: '{path}' {show(shape)}")
        elif (stored := weights.tensors[path].shape) != tuple(shape):
            found.append(Misshapen.of(path, shape, stored))
    for path, tensor in weights.tensors.items():
        is_counter = tensor.size == 1 and (names.is_counter(path) or not tensor.is_float)
        if path not in wanted and not is_counter:
            found.append(f"extra: '{path}' {show(tensor.shape)}")
    return found


def choose(
    checkpoint: Checkpoint,
    key: str | None,
    mismatches: Mismatches,
    who: str,
    remedy: str,
    *,
    may_be_a_part: bool,
) -> Weights:
    """The model that `key` names, or else the likely one if it fits, or else the only one that does.

    A part of a model is taken only where something else answers for the rest, as a trainer's reader does.
    """
    tried: list[tuple[Weights, list[str]]] = []
    for group in _candidates(checkpoint, key):
        judged = [(weights, mismatches(weights)) for weights in group]
        # A wrapper fits the same tensors with its prefix and without.
        distinct = {weights.outside: weights for weights, problems in reversed(judged) if not problems}
        fitting = [weights for weights, _ in judged if any(weights is each for each in distinct.values())]
        if len(fitting) == 1:
            return fitting[0]
        if fitting:
            raise RefusedError(
                f"{checkpoint.name} holds {len(fitting)} models that fit {who}, "
                f"{listing(weights.chosen for weights in fitting)}. Choose one with --weights."
            )
        tried += judged
    nearest, problems = min(tried, key=lambda pair: len(pair[1]))
    parts = [part for part in _parts(checkpoint, nearest) if not mismatches(part)]
    if may_be_a_part and len({part.outside for part in parts}) == 1:
        return parts[0]
    if parts:
        fitted = listing(part.chosen for part in parts)
        remedy = f"It does fit {fitted}: to export that part alone, name it with --weights."
    place = f"'{nearest.chosen}' in {checkpoint.name}" if nearest.chosen else checkpoint.name
    raise MisfitError(f"{who} does not fit {place}. {remedy}", *problems)


def _candidates(checkpoint: Checkpoint, key: str | None) -> Iterator[list[Weights]]:
    """Groups of equally likely choices, the likeliest first."""
    if key:
        yield from ([weights] for weights in _unwrapped(checkpoint, models.choose_model(checkpoint, key)))
        return
    with suppress(RefusedError):  # it holds several models, or none
        yield [models.choose_model(checkpoint, None)]
    owners = models.contents(checkpoint.tree, checkpoint.name).owners.values()
    roots = dict.fromkeys([*models.model_names(checkpoint), *owners, ""])
    found: dict[str, Weights] = {}
    for root in list(roots)[:_MOST_PARTS]:
        for weights in _unwrapped(checkpoint, models.choose_parts(checkpoint, [root])):
            found.setdefault(weights.chosen, weights)
    # Two paths can lead to the same tensors under the same names, as `state` and `state/params` do.
    distinct = {(tuple(weights.tensors), weights.outside): weights for weights in found.values()}
    yield list(distinct.values())


def _unwrapped(checkpoint: Checkpoint, weights: Weights) -> Iterator[Weights]:
    """The weights, and then the same without each prefix that all of their paths share."""
    yield weights
    paths = [path.split("/") for path, tensor in weights.tensors.items() if tensor.size > 1]
    for depth in range(1, min(map(len, paths), default=0)):
        if any(path[:depth] != paths[0][:depth] for path in paths):
            return
        yield models.choose_parts(checkpoint, [join(weights.chosen, *paths[0][:depth])])


def _parts(checkpoint: Checkpoint, weights: Weights) -> Iterator[Weights]:
    paths = [path.split("/") for path in weights.tensors]
    prefixes = dict.fromkeys(join(*path[:depth]) for depth in (1, 2) for path in paths if len(path) > depth)
    for prefix in list(prefixes)[:_MOST_PARTS]:
        yield models.choose_parts(checkpoint, [join(weights.chosen, prefix)])


def path_of(key: str) -> str:
    """The path that `Weights` gives to the tensor which a model calls by this key."""
    return models.plain_path(models.without_nnx_value(models.path_of((key,))))
