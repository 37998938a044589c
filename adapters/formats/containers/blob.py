"""A range of bytes in a file or in memory, read on demand."""

from __future__ import annotations

import io
import math
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ... import limits
from ...errors import RefusedError
from ...ir.tensor import Array, Tensor, numpy_dtype


class Blob(Struct, frozen=True):
    """Files are read rather than mapped: a trainer that truncates a mapped file would kill the process."""

    name: str
    store: Path | bytes
    start: int
    size: int

    @staticmethod
    def of(name: str, store: Path | bytes) -> Blob:
        return Blob(name, store, 0, len(store) if isinstance(store, bytes) else store.stat().st_size)

    def part(self, start: int, size: int) -> Blob:
        if start < 0 or size < 0 or start + size > self.size:
            raise self._truncated(start + size)
        return replace(self, start=self.start + start, size=size)

    def head(self, size: int) -> bytes:
        return self.part(0, min(size, self.size)).read()

    def read(self) -> bytes:
        if isinstance(self.store, bytes):
            return self.store[self.start : self.start + self.size]
        with self.store.open("rb") as file:
            file.seek(self.start)
            return file.read(self.size)

    def small_bytes(self) -> bytes:
        """The bytes of something that ought to be small."""
        limits.TEXT_BYTES.check(self.size, self.name)
        return self.read()

    def array(self) -> Array:
        """The bytes as uint8, without a second copy."""
        if isinstance(self.store, bytes):
            return np.frombuffer(self.store, np.uint8, self.size, self.start)
        array = np.fromfile(self.store, np.uint8, self.size, offset=self.start)
        if array.size != self.size:
            raise self._truncated(self.start + self.size)
        return array

    def tensor(self, shape: tuple[int, ...], dtype: str | np.dtype[Any]) -> Tensor:
        """The C-ordered array that these bytes hold."""
        element = numpy_dtype(dtype) if isinstance(dtype, str) else dtype
        if min(shape, default=0) < 0 or math.prod(shape) * element.itemsize != self.size:
            raise ValueError(f"{self.size} bytes are declared as {element.name} {list(shape)}")
        return Tensor(shape, element.name, lambda: self.array().view(element).reshape(shape))

    def open(self) -> io.BufferedReader[Any]:
        return io.BufferedReader(_Window(self), 1 << 16)

    def _truncated(self, needed: int) -> RefusedError:
        return RefusedError(
            f"{self.name} is truncated or damaged: it points to byte {needed:,}, which it does not have. "
            "Copy or download it again."
        )


class _Window(io.RawIOBase):
    """A blob as a file of its own."""

    def __init__(self, blob: Blob) -> None:
        self._blob = blob
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        position = offset + (0, self._position, self._blob.size)[whence]
        if position < 0:
            raise OSError("seek before the start")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        size = min(len(buffer), self._blob.size - self._position)
        if size <= 0:
            return 0
        data = self._blob.part(self._position, size).read()
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
