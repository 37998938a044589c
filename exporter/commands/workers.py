"""Runs a function over many items, so that neither an error nor a dead worker stops the others.

The worker processes are our own. Those of `ProcessPoolExecutor` cannot be stopped, outlive a parent that is
killed, and all fail when one of them dies.
"""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from contextlib import contextmanager, suppress
from itertools import islice
from multiprocessing import connection, resource_tracker
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar

from msgspec import Struct

from ..system import interrupts

Item = TypeVar("Item")
Result = TypeVar("Result")

_IN_FLIGHT = 256  # enough to feed a cluster, and a bound on memory
_GRACE_SECONDS = 5  # for a worker to clean up, before it is killed


class Failure(Struct, frozen=True):
    """Why there is no result for an item."""

    cause: str


def each(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    receive: Callable[[Item, Result | Failure], None],
    jobs: int | None,
    executor: futures.Executor | None,
) -> None:
    """Hand each item to `receive` with its result or its failure, in the order in which they finish.

    An item is taken from `items` only when there is room to run it.
    """
    if executor:
        _on_executor(function, iter(items), receive, executor)
    elif jobs:
        _in_processes(function, iter(items), receive, jobs)
    else:
        for item in items:
            receive(item, _attempt(function, item))


def _attempt(function: Callable[[Item], Result], item: Item) -> Result | Failure:
    try:
        return function(item)
    except Exception as error:  # noqa: BLE001 - it is reported, and the other items go on
        return _failure(error)


def _failure(error: BaseException) -> Failure:
    return Failure(f"{type(error).__name__}: {error}")


def _on_executor(
    function: Callable[[Item], Result],
    waiting: Iterator[Item],
    receive: Callable[[Item, Result | Failure], None],
    executor: futures.Executor,
) -> None:
    running: dict[futures.Future[Result], Item] = {}
    try:
        while True:
            for item in waiting:
                try:
                    running[executor.submit(function, item)] = item
                except RuntimeError as error:  # it is broken or shut down
                    receive(item, _failure(error))
                if len(running) == _IN_FLIGHT:
                    break
            if not running:
                return
            for future in futures.wait(running, return_when=futures.FIRST_COMPLETED).done:
                raised = RuntimeError("it was cancelled") if future.cancelled() else future.exception()
                receive(running.pop(future), _failure(raised) if raised else future.result())
    finally:
        for future in running:
            future.cancel()


def _in_processes(
    function: Callable[[Item], Result],
    waiting: Iterator[Item],
    receive: Callable[[Item, Result | Failure], None],
    jobs: int,
) -> None:
    """Each worker has one item at a time, so a death is the failure of that item alone."""
    workers: dict[Any, BaseProcess] = {}  # by our end of the pipe to each
    busy: dict[Any, Item] = {}
    try:
        while True:
            for item in islice(waiting, jobs - len(busy)):
                idle = [pipe for pipe in workers if pipe not in busy]
                pipe = idle[0] if idle else _start(function, workers)
                busy[pipe] = item
                with suppress(OSError):  # a worker that is dead shows as such below
                    pipe.send(item)
            if not busy:
                return
            ready: list[Any] = connection.wait(list(busy))
            for pipe in ready:
                try:
                    result = pipe.recv()
                except (EOFError, OSError):
                    interrupts.check()  # a signal to the whole group ends the workers too
                    result = _death(workers.pop(pipe))
                receive(busy.pop(pipe), result)
    finally:
        with interrupts.held():
            for pipe, process in workers.items():
                if pipe in busy:
                    process.terminate()
                pipe.close()
            _await_end(workers.values())


def _start(function: Callable[[Item], Result], workers: dict[Any, BaseProcess]) -> Any:
    """Add a worker, and give the pipe to it."""
    # Forking is unsafe once tensorstore or onnxruntime has threads.
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(function, theirs))
    with interrupts.held(), _ctrl_c_blocked(), theirs:
        process.start()
        workers[ours] = process
    return ours


@contextmanager
def _ctrl_c_blocked() -> Iterator[None]:
    """A process started here inherits the block, so Ctrl-C cannot hit it in the middle of its imports."""
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # starting it would lift the block
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _death(process: BaseProcess) -> Failure:
    _await_end([process])
    status = process.exitcode or 0
    return Failure(f"signal {-status}" if status < 0 else f"exit status {status}")


def _await_end(processes: Iterable[BaseProcess]) -> None:
    deadline = time.monotonic() + _GRACE_SECONDS
    for process in processes:
        process.join(max(deadline - time.monotonic(), 0))
        process.kill()
        process.join()


def _serve(function: Callable[[Item], Result], pipe: Any) -> None:
    """A worker's life. It ends when the pipe is closed, on SIGTERM, or with its parent."""
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is left to the parent
        interrupts.install()
        if sys.stdout and sys.stderr:  # the descriptor of a closed one now belongs to something else
            os.dup2(2, 1)  # a user's code may print, and stdout is for the result
        threading.Thread(target=_end_with_parent, daemon=True).start()
        with suppress(EOFError, OSError):
            while True:
                result = _attempt(function, pipe.recv())
                interrupts.check()
                pipe.send(result)
        interrupts.uninstall()
    except KeyboardInterrupt:
        os._exit(interrupts.EXIT_STATUS)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(_GRACE_SECONDS)
        os._exit(interrupts.EXIT_STATUS)
