"""Steps a recurrent model through time, whatever runs it and however it names its ends."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from .tensor import Array

End = TypeVar("End", bound=Hashable)


def zero_state(shape: Iterable[object], rows: int, dtype: str = "float32") -> Array:
    """Zeros for a piece of state. Whatever is no number in its shape is the batch."""
    return np.zeros([size if isinstance(size, int) else rows for size in shape], dtype)


def step_through(
    call: Callable[[Sequence[End], Mapping[End, Array]], Sequence[Array]],
    wanted: Sequence[End],
    feeds: Mapping[End, Array],
    state: Mapping[tuple[End, End], Array],
) -> dict[End, Array]:
    """The wanted results for inputs of [time, batch, ...], stacked along time.

    `call(ends, inputs)` computes one step. `state` has the first value of each (input, output) pair.
    """
    asked = list(dict.fromkeys([*wanted, *(new for _, new in state)]))
    carried = {old: first for (old, _), first in state.items()}
    history = []
    for t in range(len(next(iter(feeds.values())))):
        now = {end: values[t, ...] for end, values in feeds.items()}
        results = dict(zip(asked, call(asked, now | carried), strict=True))
        carried = {old: results[new] for old, new in state}
        history.append(results)
    if len(history) == 1:  # a large result is not copied
        return {end: np.asarray(history[0][end])[None] for end in wanted}
    return {end: np.stack([results[end] for results in history]) for end in wanted}
