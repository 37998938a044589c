"""Runs the real model at other sizes than it was traced at, and compares what it gives."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TypeAlias

import torch

from .... import ir
from ....errors import RefusedError
from ....graphs.outputs import Key
from ...blame import blamed_on
from ...kinds import Live
from . import export, probing
from .forward import Forward

Numbers: TypeAlias = Mapping[str, int]

_FEW = 5
_BATCHES = (1, 2, _FEW, 33, 1025)
_MOST_NUMBERS = 1 << 18  # in the inputs of more than a few rows


class SizeError(RefusedError):
    """The model's answers depend on a size in a way that one graph does not hold."""


def size_error(who: str, name: str, problem: str) -> SizeError:
    if name == ir.BATCH.text:
        return SizeError(
            f"the batch of {who} cannot be dynamic: {problem}. Write that step for any batch, or export one "
            "size of batch with --batch-size."
        )
    return SizeError(
        f"the size '{name}' of {who} cannot be dynamic: {problem}. Write that step for any size, or give "
        f"--input a number in the place of '{name}'."
    )


def by_batch(
    who: str, forward: Forward, rows: int, axes: Mapping[Key, int], place: str
) -> dict[Key, RefusedError]:
    """For a trace at one batch of a model that takes any: the results whose rows depend on the others."""
    errors: dict[Key, RefusedError] = {}
    traced = probing.traced_sizes(forward)
    for count in _BATCHES:
        if input_count(forward, traced | {ir.BATCH.text: count}) > _MOST_NUMBERS and count > _FEW:
            break
        for many in drawn(forward, traced | {ir.BATCH.text: count}):
            for row in {0, count - 1}:
                picked = torch.tensor([row] * rows)
                few = [
                    x.index_select(slot.batch_axis, picked)
                    for x, slot in zip(many, forward.slots, strict=True)
                ]
                whole, alone = results(forward, many), results(forward, few)
                for key in axes.keys() - errors.keys() if whole and alone else ():
                    ends = _row(whole, key, axes[key], row, count), _row(alone, key, axes[key], 0, rows)
                    if not is_close(*ends):
                        problem = f"its size is fixed{place}, and a row's answer depends on the batch"
                        errors[key] = size_error(who, ir.BATCH.text, problem)
    return errors


def _row(answers: Live, key: Key, axis: int, row: int, rows: int) -> Live:
    x = answers.get(key)
    has_rows = x is not None and rows > 1 and x.shape[axis : axis + 1] == (rows,)
    return x.select(axis, row) if has_rows else x


def input_count(forward: Forward, numbers: Numbers) -> int:
    return numbers[ir.BATCH.text] * sum(math.prod(slot.shape_at(numbers)) for slot in forward.slots)


def drawn(forward: Forward, numbers: Numbers) -> Iterator[list[Live]]:
    """Inputs that any function can take, and then floats that are large enough for a clip to show."""
    usual = probing.inputs(forward, numbers[ir.BATCH.text], numbers)
    random = torch.Generator().manual_seed(0)
    noise = [torch.rand(x.shape, generator=random) for x in usual]
    tame = [
        x * (y + 0.5) if x.is_floating_point() else x if slot.example is not None else (y < 0.7).to(x.dtype)
        for slot, x, y in zip(forward.slots, usual, noise, strict=True)
    ]
    yield tame
    if any(x.is_floating_point() for x in usual):
        yield [(20 * y - 10).to(x) if x.is_floating_point() else x for x, y in zip(tame, noise, strict=True)]


def results(forward: Forward, tensors: Sequence[Live]) -> dict[Key, Live] | None:
    with suppress(RefusedError), export.inference(), blamed_on("the model", ""):
        return probing.copied(forward).results([x.clone() for x in tensors])
    return None


def is_close(a: Live, b: Live) -> bool:
    """Axes of size 1 do not count, since `squeeze()` takes away a batch of one.

    Nor does a NaN in `a`, the model's answer. torch's own kernels differ there, as for a fully masked row.
    """
    if a is None or b is None or a.squeeze().shape != b.squeeze().shape:
        return False
    a, b = a.squeeze(), b.squeeze().to(a.dtype)
    if not a.is_floating_point() or not a.numel():
        return bool(torch.equal(a, b))
    largest = float(a.abs().nan_to_num(0, 0).masked_fill(a.abs() > 1e30, 0).max())
    return bool((torch.isclose(a, b, rtol=1e-5, atol=2e-5 * largest) | a.isnan()).all())
