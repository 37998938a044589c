"""Runs a function over many items, so that neither an error nor a dead worker stops the others."""

import multiprocessing
import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, ProcessPoolExecutor, wait
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_IN_FLIGHT = 256  # enough to feed a cluster, and a bound on memory


def each(
    function: Callable[[Item], Result], items: Iterable[Item], jobs: int | None, executor: Executor | None
) -> Iterator[tuple[Item, Result | BaseException]]:
    """Each item with its result or its failure, in the order in which they finish."""
    waiting = deque(items)
    if executor:
        while waiting:
            yield from _drain(function, waiting, executor, _IN_FLIGHT)
    elif jobs is None:
        yield from ((item, function(item)) for item in waiting)
    while jobs and waiting:
        suspects: list[Item] = []
        with _pool(min(jobs, len(waiting))) as pool:
            for item, result in _drain(function, waiting, pool, 2 * jobs):
                if isinstance(result, BrokenExecutor):
                    suspects.append(item)
                else:
                    yield item, result
        # A dead worker fails all that was in flight, so each of those gets a process to itself.
        for item in suspects:
            with _pool(1) as pool:
                yield from _drain(function, deque([item]), pool, 1)


def _pool(size: int) -> ProcessPoolExecutor:
    # Forking is unsafe once tensorstore or onnxruntime has threads. Ctrl-C is left to the parent.
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(size, context, signal.signal, (signal.SIGINT, signal.SIG_IGN))


def _drain(
    function: Callable[[Item], Result], waiting: deque[Item], executor: Executor, in_flight: int
) -> Iterator[tuple[Item, Result | BaseException]]:
    """Work through the queue until it is empty or the executor breaks."""
    running: dict[Future[Result], Item] = {}
    is_broken = False
    while running or (waiting and not is_broken):
        while waiting and not is_broken and len(running) < in_flight:
            item = waiting.popleft()
            try:
                running[executor.submit(function, item)] = item
            except RuntimeError as error:  # it is broken or shut down
                is_broken = True
                yield item, error
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            failure = RuntimeError("it was cancelled") if future.cancelled() else future.exception()
            is_broken |= isinstance(failure, BrokenExecutor)
            yield running.pop(future), failure or future.result()
