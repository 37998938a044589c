"""Running several requests at once, and showing how far a long transfer is."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from ..system import urls

Result = TypeVar("Result")

_THREADS = 8
_LONG_BYTES = 8 << 20


def in_parallel(work: Callable[[Path], None], paths: Sequence[Path]) -> None:
    """The first failure is raised, and work that has not begun is dropped."""
    pool = ThreadPoolExecutor(_THREADS)
    try:
        list(pool.map(work, paths))
    finally:
        # Work that has begun ends at its next piece, once `counted` has closed.
        pool.shutdown(wait=False, cancel_futures=True)


def interruptibly(work: Callable[[], Result]) -> Result:
    """obstore lets no signal through while it waits or retries, so the main thread leaves that to another."""
    return within(None, work) if threading.current_thread() is threading.main_thread() else work()


def within(seconds: float | None, work: Callable[[], Result]) -> Result:
    """Raises `TimeoutError` if it takes longer. Work that is left behind does not keep the process alive."""
    result = Future[Result]()

    def run() -> None:
        try:
            result.set_result(work())
        except BaseException as error:  # noqa: BLE001 - the waiting thread raises it
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return result.result(seconds)


@contextmanager
def counted(doing: str, total: int) -> Iterator[Callable[[int], None]]:
    """Gives a function that any thread calls with the bytes it has moved. It raises once this has closed."""
    lock, closed = threading.Lock(), threading.Event()
    done = 0
    with urls.DISPLAY.get()() as show:

        def advance(size: int) -> None:
            nonlocal done
            with lock:
                if closed.is_set():
                    raise InterruptedError
                done += size
                if total > _LONG_BYTES:
                    show(f"{doing}: {done / 1e6:,.0f} of {total / 1e6:,.0f} MB")

        try:
            advance(0)
            yield advance
        finally:
            with lock:
                closed.set()
