"""Lazy tensors: a shape and a dtype now, the numbers when somebody asks."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import limits
from ..errors import parsing

Array: TypeAlias = NDArray[Any]

# Larger tensors are read again at each use, which keeps a large model's peak memory flat.
_KEPT_ELEMENTS = 1 << 19
_FLOATS = ("float16", "bfloat16", "float32", "float64")


def numpy_dtype(name: str) -> np.dtype[Any]:
    """The dtype of that name, including those that NumPy only has through ml_dtypes."""
    if name.startswith(("bfloat", "float8")):
        import ml_dtypes

        kind: type[np.generic] = getattr(ml_dtypes, name)
        return np.dtype(kind)
    return np.dtype(name)


@dataclass(frozen=True, slots=True, eq=False)
class Tensor:
    """An array that is not read until needed. `origins` names the stored tensors that it comes from."""

    shape: tuple[int, ...]
    dtype: str
    load: Callable[[], Array] = field(repr=False)
    origins: tuple[str, ...] = ()
    _kept: list[Array] = field(default_factory=list, init=False, repr=False)
    # What a read goes through, where two readers share it.
    go_betweens: list[Callable[[Callable[[], Array]], Array]] = field(
        default_factory=list, init=False, repr=False
    )

    @staticmethod
    def of(values: ArrayLike) -> Tensor:
        array = np.asarray(values)
        return Tensor(array.shape, array.dtype.name, lambda: array)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype in _FLOATS

    @property
    def is_complex(self) -> bool:
        return self.dtype.startswith("complex")

    @property
    def label(self) -> str:
        """What to call it in a message."""
        return self.origins[0] if self.origins else "a constant"

    @property
    def is_kept(self) -> bool:
        return bool(self._kept)

    def keep(self, numbers: Array) -> None:
        """Spare later reads their work, if the numbers are few."""
        if self.size <= _KEPT_ELEMENTS and not self._kept:
            self._kept.append(numbers)

    def read(self) -> Array:
        """The numbers, with half-precision types widened to float32."""
        if self._kept:
            return self._kept[0]
        return self.go_betweens[0](self._read) if self.go_betweens else self._read()

    def _read(self) -> Array:
        what = f"tensor '{self.origins[0]}'" if self.origins else "a tensor"
        limits.TENSOR_BYTES.check(self.size * numpy_dtype(self.dtype).itemsize, what)
        with parsing(what), np.errstate(all="ignore"):
            array = np.asarray(self.load()).reshape(self.shape)
            if self.dtype in ("float16", "bfloat16"):
                array = array.astype(np.float32)
        self.keep(array)
        return array

    def exact(self) -> Array:
        """The numbers as float64."""
        return self.read().astype(np.float64, copy=False)

    def reshape(self, *shape: int) -> Tensor:
        return Tensor(shape, self.dtype, self.read, self.origins)

    def transpose(self, *axes: int) -> Tensor:
        shape = tuple(self.shape[axis] for axis in axes)
        return Tensor(shape, self.dtype, lambda: self.read().transpose(axes), self.origins)


def derive(shape: tuple[int, ...], formula: Callable[..., Array], *parts: Tensor) -> Tensor:
    """A tensor computed in float64 from others. Formulas avoid BLAS, whose sums differ between machines."""
    origins = tuple(origin for part in parts for origin in part.origins)
    return Tensor(shape, "float64", lambda: formula(*(part.exact() for part in parts)), origins)
