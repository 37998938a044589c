"""Locks on folders, which the system lets go of when their holder dies."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..system import interrupts

NAME = ".ckpt2onnx.lock"


@contextmanager
def locked(
    folder: Path, name: str = NAME, waiting: Callable[[], None] | None = lambda: None
) -> Iterator[bool]:
    """Gives whether it is held: not if it is busy and we do not wait, or the file system has no locks.

    `waiting` is called before a wait, and without it there is none. The lock's file lies in the folder, where
    other users and machines see it, and only while it is held.
    """
    import filelock

    lock = filelock.FileLock(folder / name, mode=0o666, thread_local=False, fallback_to_soft=False)
    try:
        with suppress(OSError):
            try:
                lock.acquire(blocking=False)
            except filelock.Timeout:
                if waiting:
                    waiting()
                    lock.acquire(poll_interval=0.01)
        yield lock.is_locked
    finally:
        if lock.is_locked:
            with interrupts.held():
                # Whoever is waiting sees that the file is gone, and makes another.
                with suppress(OSError):
                    (folder / name).unlink()
                lock.release()


def remove_if_abandoned(folder: Path) -> None:
    """Remove a folder of work whose maker, who would hold its lock, was killed."""
    with locked(folder, waiting=None) as is_held:
        is_abandoned = is_held
    if is_abandoned:
        shutil.rmtree(folder, ignore_errors=True)
