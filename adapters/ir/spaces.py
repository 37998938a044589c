"""What an observation or an action is, in gymnasium's terms and without gymnasium."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
from msgspec import Struct

from .tensor import Array


class Box(Struct, frozen=True, eq=False):
    """Numbers between bounds, which have the space's shape and may be infinite."""

    low: Array
    high: Array
    dtype: str = "float32"

    @staticmethod
    def unbounded(*shape: int) -> Box:
        return Box(np.broadcast_to(-np.inf, shape), np.broadcast_to(np.inf, shape))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.low.shape

    @property
    def width(self) -> int:
        return self.low.size

    @property
    def is_bounded(self) -> bool:
        return bool(np.isfinite(self.low).all() and np.isfinite(self.high).all())

    def __str__(self) -> str:
        return f"Box({self.low.min():g}, {self.high.max():g}, {list(self.shape)})"


class Discrete(Struct, frozen=True):
    """One choice for each of `sizes`: gymnasium's Discrete if `is_scalar`, else its MultiDiscrete."""

    sizes: tuple[int, ...]
    is_scalar: bool = False
    start: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.is_scalar else (len(self.sizes),)

    @property
    def width(self) -> int:
        return sum(self.sizes)

    def __str__(self) -> str:
        return f"Discrete({self.sizes[0]})" if self.is_scalar else f"MultiDiscrete({list(self.sizes)})"


class MultiBinary(Struct, frozen=True):
    """Independent switches, each 0 or 1."""

    shape: tuple[int, ...]

    @property
    def width(self) -> int:
        return int(np.prod(self.shape))

    def __str__(self) -> str:
        return f"MultiBinary({list(self.shape)})"


Space: TypeAlias = Box | Discrete | MultiBinary

# The leaves of a Dict or Tuple space by port name, in the order in which the library joins them.
Spaces: TypeAlias = dict[str, Space]
