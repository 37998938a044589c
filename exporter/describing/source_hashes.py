"""Hashes the files that an export reads."""

import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from ..adapters import errors, files
from ..release import manifest
from ..system.hashing import Digest


def of(read: files.Files, done: Mapping[files.File, manifest.Read] = {}) -> list[manifest.Read]:
    ordered = sorted(read.seen.values(), key=lambda file: (file.role, file.name))
    return [done.get(file) or _hashed(file) for file in ordered]


@contextmanager
def in_background(read: files.Files) -> Iterator[Callable[[], list[manifest.Read]]]:
    """Gives a function that waits for the hashes. Files that are read in the meantime are hashed then."""
    seen, has_ended = list(read.seen.values()), threading.Event()
    with ThreadPoolExecutor(1) as thread:
        try:
            early = thread.submit(lambda: {file: _hashed(file, has_ended.is_set) for file in seen})
            yield lambda: of(read, early.result())
        finally:
            has_ended.set()


def _hashed(file: files.File, is_cancelled: Callable[[], bool] = lambda: False) -> manifest.Read:
    with errors.parsing(file.name):
        return manifest.Read(file.name, file.role, *Digest.of(file.name, file.path, is_cancelled)[1:])
