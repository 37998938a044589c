"""sha256 of files, and the one digest that stands for a whole source."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from pathlib import Path
from typing import NamedTuple


class Digest(NamedTuple):
    """A file's name, size and hash."""

    name: str
    size_bytes: int
    sha256: str

    @staticmethod
    def of(name: str, content: bytes | Path, is_cancelled: Callable[[], bool] = lambda: False) -> Digest:
        if isinstance(content, bytes):
            return Digest(name, len(content), hashlib.sha256(content).hexdigest())
        digest, size = hashlib.sha256(), 0
        with content.open("rb", buffering=0) as file:
            # Large reads, since a hashing thread must win the interpreter's lock back after each one.
            buffer = memoryview(bytearray(min(content.stat().st_size + 1, 1 << 22)))
            while count := file.readinto(buffer):
                if is_cancelled():
                    raise CancelledError
                digest.update(buffer[:count])
                size += count
        return Digest(name, size, digest.hexdigest())

    @property
    def line(self) -> str:
        """As sha256sum writes it."""
        escaped = self.name.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r")
        return ("" if escaped == self.name else "\\") + f"{self.sha256}  {escaped}\n"


def source_digest(files: Iterable[Digest]) -> str:
    """A lone file's own hash; for several, the hash of their sha256sum lines, sorted by name."""
    ordered = sorted(files, key=lambda file: file.name.encode(errors="surrogateescape"))
    if len(ordered) == 1:
        return ordered[0].sha256
    return hashlib.sha256("".join(file.line for file in ordered).encode(errors="surrogateescape")).hexdigest()
