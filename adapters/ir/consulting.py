"""Reading the numbers of a constant in order to wire a graph, and keeping note of whose they were.

A spec of such a graph would be wrong for a checkpoint with other numbers there.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ..errors import UnsupportedError
from .graph import Value
from .tensor import Array

_consulted: ContextVar[set[str] | None] = ContextVar("consulted", default=None)


@contextmanager
def noted_in(paths: set[str]) -> Iterator[None]:
    """The stored tensors that are read inside are added to this set."""
    token = _consulted.set(paths)
    try:
        yield
    finally:
        _consulted.reset(token)


def read(x: Value, purpose: str) -> Array:
    """`purpose` says what the numbers decide, as in "a branch"."""
    if x.constant is None:
        raise UnsupportedError(f"{purpose} that depends on the data")
    if (paths := _consulted.get()) is not None:
        paths.update(x.constant.origins)
    return x.constant.read()
