"""The values to try for an argument, judged from its name and from the shapes that do not fit."""

import re
from collections.abc import Iterator, Sequence

from ...formats.containers.checkpoint import natural
from ...formats.weights.fitting import Misshapen
from ...formats.weights.layers import Weights
from ...guessing.parameters import USUAL_SIDES, kind_of
from ..kinds import Live

# Each divides by the usual numbers of heads, and has a factor of its own by which it shows in a shape.
_FIRST_SIZES = tuple(24 * factor for factor in (5, 7, 11, 13, 17, 19, 23, 29))
_FIRST_FRACTION, _OTHER_FRACTION = 0.37, 0.61
_MOST_REPEATS = 12
_MOST_WIDTHS = 12
_MOST_PAIRS = 6


def first(name: str, place: int, compared: Sequence[Live]) -> list[Live]:
    """The forms that an argument may have, the likeliest first. `compared` are those that the code tests."""
    size = _FIRST_SIZES[place % len(_FIRST_SIZES)]
    texts = [x for x in compared if isinstance(x, str)]
    images = [(4, 84, 84), (84, 84, 4)]
    forms: dict[str, list[Live]] = {
        "device": ["cpu"],
        "activation": [*texts, "relu"],
        "text": [*texts, "."],
        "flag": [False, True],
        "table": [{}, size],
        "heads": [1],
        "count": [2, [size]],
        "step": [3, [3, 3]],
        "side": [84, (84, 84), 224],
        "shape": [(size,), *images, size],
        "widths": [[size, 64], 2, *images],
        "fraction": [_FIRST_FRACTION, 2],
    }
    return forms.get(kind_of(name), [*texts, size, [size, 64], {}, images[0], 64, _FIRST_FRACTION])


def is_first(value: Live) -> bool:
    return _is_size(value) and value in _FIRST_SIZES


def equal_sizes(value: Live, problems: Sequence[str]) -> Iterator[Live]:
    """Where a layer has this very size, the one that was saved."""
    if _is_size(value):
        yield from (stored for wanted, stored in _pairs(problems) if wanted == value)
    elif _is_sizes(value):
        saved = dict(reversed(_pairs(problems)))
        yield type(value)(saved.get(size, size) for size in value)


def others(name: str, value: Live, problems: Sequence[str], weights: Weights) -> Iterator[Live]:
    """A size may be a factor or a term of a layer's, or say how many layers there are."""
    kind, is_counted = kind_of(name), not all(isinstance(x, Misshapen) for x in problems)
    if isinstance(value, bool):
        yield not value
    elif _is_size(value):
        if is_counted and (kind == "count" or value <= _MOST_REPEATS):
            yield from _counts(weights)
        if kind != "count":
            yield from _related(value, problems)
        if kind == "side":
            yield from USUAL_SIDES
    elif _is_sizes(value) or (value is None and kind in ("widths", "size")):
        form = type(value or [])
        if value is None or is_counted:
            yield from map(form, _runs(weights))
        for place, size in enumerate(value or ()):
            changed = [*_related(size, problems), *(_counts(weights) if is_counted and size < 9 else ())]
            yield from (form([*value[:place], x, *value[place + 1 :]]) for x in changed)
        if value and len(value) == 3 and 84 in value:
            yield from (form(side if x == 84 else x for x in value) for side in USUAL_SIDES)


def alternatives(name: str, value: Live, compared: Sequence[Live]) -> list[list[Live]]:
    """Groups of other values, to see whether the argument matters. Of each, the first that works will do."""
    if isinstance(value, bool):
        return [[not value]]
    tested = [[x] for x in compared if x != value]
    if _is_size(value):
        factors = [value // x for x in range(2, _MOST_REPEATS) if value % x == 0]
        return [[value + 1, 2 * value, value - 1, *factors, 3 * value], *tested, [0]]
    if _is_sizes(value):
        return [[type(value)(x + 1 for x in value), type(value)(2 * x for x in value)]]
    if isinstance(value, float):
        return [[value * _OTHER_FRACTION + 0.1], *tested]
    if isinstance(value, str):
        return [[f"{value}."], *tested]
    return [[x for x in first(name, 0, compared) if x != value]]


def _is_size(value: Live) -> bool:
    return type(value) is int


def _is_sizes(value: Live) -> bool:
    return type(value) in (list, tuple) and all(map(_is_size, value))


def _pairs(problems: Sequence[str]) -> list[tuple[int, int]]:
    """Each size that the model has, with the one that was saved in its place."""
    shapes = [x for x in problems if isinstance(x, Misshapen) and len(x.wanted) == len(x.stored)]
    pairs = (pair for x in shapes for pair in zip(x.wanted, x.stored, strict=True) if pair[0] != pair[1])
    return list(dict.fromkeys(pairs))


def _related(value: int, problems: Sequence[str]) -> Iterator[int]:
    pairs = _pairs(problems)[:_MOST_PAIRS]
    for wanted, stored in pairs:
        if wanted and value and wanted % value == 0 and stored % (wanted // value) == 0:
            yield stored // (wanted // value)
    for wanted, stored in pairs:
        for factor in (1, 2, 3, 4):
            if (stored - wanted) % factor == 0 and (size := value + (stored - wanted) // factor) > 0:
                yield size


def _counts(weights: Weights) -> list[int]:
    numbers = [int(x) for path in weights.tensors for x in re.findall(r"(?<![\d.])\d{1,2}(?!\d)", path)]
    return list(dict.fromkeys([*range(1, _MOST_REPEATS + 1), max(numbers, default=0) + 1, 0]))


def _runs(weights: Weights) -> list[list[int]]:
    """The widths of layers that follow each other, with and without those of the two ends."""
    paths = sorted(weights.tensors, key=natural) if weights.order == "none" else list(weights.tensors)
    shapes = [x.shape for path in paths if (x := weights.tensors[path]).ndim > 1]
    ends = [(x[1], x[0]) if weights.framework.out_first else x[-2:] for x in shapes]
    widths = [*(each[0] for each in ends[:1]), *(each[1] for each in ends)]
    starts = sorted(range(min(len(widths), _MOST_WIDTHS)), key=lambda start: abs(start - 0.9))
    runs = (widths[start:stop] for start in starts for stop in range(len(widths), start, -1))
    return [list(run) for run in dict.fromkeys(tuple(run) for run in runs if len(run) <= 2 * _MOST_WIDTHS)]
