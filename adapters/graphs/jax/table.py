"""The table of primitives. A function takes the operands, then the settings under JAX's own names."""

from collections.abc import Callable
from typing import TypeVar

from ...ir import Value

Function = TypeVar("Function", bound=Callable[..., Value])

TABLE: dict[str, Callable[..., Value]] = {}


def primitive(*names: str) -> Callable[[Function], Function]:
    """Enter a function under these names, or under its own.

    One with a parameter `shape` or `dtype` is given that of its result, and one with `rows` the batch.
    """

    def enter(function: Function) -> Function:
        TABLE.update(dict.fromkeys(names or [function.__name__], function))
        return function

    return enter
