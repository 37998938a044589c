"""Lets the writer and the float64 forward, which run side by side, share one read of each weight."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from ..adapters.ir import tensor


class _Handover:
    """Holds an array from its first read until its second, which may be on another thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held: list[tensor.Array] = []
        self._is_first = True

    def take(self, read: Callable[[], tensor.Array]) -> tensor.Array:
        with self._lock:
            if self._held:
                return self._held.pop()
            array = read()
            if self._is_first:
                self._held.append(array)
            self._is_first = False
            return array


@contextmanager
def shared_by_two(tensors: Sequence[tensor.Tensor]) -> Iterator[None]:
    """Inside, the first two reads of each tensor load it once. Its memory is let go at the second."""
    for each in tensors:
        each.go_betweens.append(_Handover().take)
    try:
        yield
    finally:
        for each in tensors:
            each.go_betweens.pop()
