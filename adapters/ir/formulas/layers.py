"""Layers whose weights may be absent, or be computed from the input."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal

import numpy as np
from msgspec.structs import replace

from ...errors import ShapeError
from .. import ops, shapes
from ..graph import Operand, Value, apply, apply_all, literal
from . import arithmetic, reductions, views


def filled(op: ops.Op, weights: Sequence[Operand | None]) -> list[Operand]:
    """Weights in the order of `op.roles`, with a number for each absent one that must have a place."""
    given = list(weights)
    while given and given[-1] is None and len(given) >= op.arity[0]:
        given.pop()
    inputs = []
    for weight, (role, neutral) in zip(given, op.roles.items(), strict=False):
        if (stated := neutral if weight is None else weight) is None:
            raise ShapeError(f"it has no {role}")
        inputs.append(stated)
    return inputs


def with_roles(op: ops.Op, x: Value, *weights: Value | None) -> Value:
    """Apply a layer to x and its weights. None is for one that it lacks."""
    return apply(op, x, *filled(op, weights))


def per_channel(numbers: Value, x: Value, channels: ops.Channels) -> Value:
    """A vector of one number a channel, shaped to broadcast against [samples, ...]."""
    if channels == "last" or numbers.rank != 1:
        return numbers
    return views.regroup(numbers, 1, 1, [1] * (x.rank - 2))


def scaled(x: Value, weight: Value | None, bias: Value | None) -> Value:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def standardized(x: Value, axes: Iterable[int], epsilon: float) -> Value:
    """With the mean 0 and the variance 1 over these axes."""
    axes = list(axes)
    centred = x - reductions.reduce("mean", x, axes, keep=True)
    return centred / arithmetic.sqrt(reductions.reduce("mean", centred * centred, axes, keep=True) + epsilon)


def layer_norm(
    kind: Literal["layer", "rms"],
    x: Value,
    rank: int,
    weight: Value | None,
    bias: Value | None,
    epsilon: float,
) -> Value:
    """Over the last `rank` axes."""
    if all(part is None or (part.constant and part.shape == x.shape[-rank:]) for part in (weight, bias)):
        is_implied = rank == 1 or weight or bias
        return with_roles(ops.LayerNorm(kind, epsilon, None if is_implied else rank), x, weight, bias)
    return scaled(layer_norm(kind, x, rank, None, None, epsilon), weight, bias)


def batch_norm(
    x: Value,
    mean: Value,
    variance: Value,
    weight: Value | None,
    bias: Value | None,
    epsilon: float,
    channels: ops.Channels,
) -> Value:
    """With running statistics."""
    if all(part is None or part.constant for part in (mean, variance, weight, bias)):
        op = ops.BatchNorm(epsilon=epsilon, channels=channels, fused=isinstance(x.op, ops.Conv))
        return with_roles(op, x, mean, variance, weight, bias)
    y = (x - per_channel(mean, x, channels)) / arithmetic.sqrt(per_channel(variance, x, channels) + epsilon)
    return scaled(y, *(part and per_channel(part, x, channels) for part in (weight, bias)))


def group_norm(
    x: Value, groups: int, weight: Value | None, bias: Value | None, epsilon: float, channels: ops.Channels
) -> Value:
    op = ops.GroupNorm(groups, epsilon=epsilon, channels=channels)
    if all(part is None or part.constant for part in (weight, bias)):
        return with_roles(op, x, weight, bias)
    return scaled(apply(op, x), *(part and per_channel(part, x, channels) for part in (weight, bias)))


def recurrent(
    op: ops.Recurrent,
    x: Value,
    weights: Sequence[Value | None],
    state: Sequence[Value] = (),
    mask: Value | None = None,
    add: Callable[..., Sequence[Value]] = apply_all,
) -> Sequence[Value]:
    """Gives h, and then the new state. `weights` are in the order of `op.roles`, and biases may be None."""
    weight_ih, weight_hh, *rest = (*weights, None, None, None)[:5]
    if weight_ih is None or weight_hh is None:
        raise ShapeError("it lacks weight_ih or weight_hh")
    biases = [bias or literal(np.zeros(shapes.known(weight_hh.shape[:1]))) for bias in rest[:2]]
    op = replace(op, projected=rest[2] is not None, masked=mask is not None)
    if not op.sequence and not state:  # a step always takes its state
        op, x = replace(op, sequence="last"), views.unsqueeze(x, 1)
    return add(op, x, weight_ih, weight_hh, *biases, *filter(None, (rest[2], *state, mask)))


def over_time(
    op: ops.Recurrent,
    x: Value,
    weights: Sequence[Value | None],
    state: Sequence[Value],
    mask: Value | None = None,
) -> Sequence[Value]:
    """As `recurrent`, on [samples, time, n]. One step from a state, as a policy takes, stays a step."""
    if not state or mask or x.rank != 3 or x.shape[1] != 1:
        return recurrent(op, x, weights, state, mask)
    _, *new = recurrent(replace(op, sequence=None), views.squeeze(x, [1]), weights, state)
    return [views.unsqueeze(new[0], 1) if op.sequence == "all" else new[0], *new]
