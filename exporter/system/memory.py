"""Has glibc use freed memory again. On other systems this does nothing.

By default it hands each large block back at once, and the kernel must then map and clear new pages for the
next one. That can be a third of the time that a large export takes.
"""

import ctypes
import sys
from typing import Any

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_MOST_KEPT = 512 << 20


def keep_freed() -> None:
    """It holds for the whole process, so it is for the command line alone."""
    if mallopt := _of_glibc("mallopt"):
        mallopt(_M_ARENA_MAX, 1)  # a thread's own arena is too small for a large tensor
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, _MOST_KEPT)


def release_freed() -> None:
    if malloc_trim := _of_glibc("malloc_trim"):
        malloc_trim(0)


def _of_glibc(name: str) -> Any:
    return getattr(ctypes.CDLL(None), name, None) if sys.platform == "linux" else None
