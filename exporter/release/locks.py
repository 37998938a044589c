"""Locks on folders that the system lets go of when their holder dies, and that leave no file behind."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

if sys.platform == "win32":
    import hashlib
    import tempfile

    import filelock

    @contextmanager
    def locked(folder: Path, wait: bool = True) -> Iterator[bool]:
        """Windows cannot lock a folder, so a file named after it stands in."""
        name = hashlib.sha256(os.fsencode(os.path.normcase(folder.resolve()))).hexdigest()[:32]
        lock = filelock.FileLock(Path(tempfile.gettempdir(), f"ckpt2onnx-{name}.lock"), thread_local=False)
        try:
            lock.acquire(blocking=wait)
        except filelock.Timeout:
            yield False
            return
        try:
            yield True
        finally:
            lock.release()

else:
    import fcntl

    @contextmanager
    def locked(folder: Path, wait: bool = True) -> Iterator[bool]:
        """Gives whether it is held: not if it is busy and we do not wait, or the file system has no locks."""
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                is_held = True
            except OSError:
                is_held = False
            yield is_held
        finally:
            os.close(descriptor)
