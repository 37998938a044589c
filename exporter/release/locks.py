"""Locks on folders, which the system lets go of when their holder dies."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..system import interrupts

_NAME = ".ckpt2onnx.lock"


@contextmanager
def locked(folder: Path, wait: bool = True) -> Iterator[bool]:
    """Gives whether it is held: not if it is busy and we do not wait, or the file system has no locks.

    The lock's file lies in the folder, where other users and machines see it, and only while it is held.
    """
    import filelock

    lock = filelock.FileLock(folder / _NAME, mode=0o666, thread_local=False, fallback_to_soft=False)
    try:
        with suppress(OSError):  # Timeout is one
            lock.acquire(blocking=wait, poll_interval=0.01)
        yield lock.is_locked
    finally:
        if lock.is_locked:
            with interrupts.held():
                # Whoever is waiting sees that the file is gone, and makes another.
                with suppress(OSError):
                    (folder / _NAME).unlink()
                lock.release()
