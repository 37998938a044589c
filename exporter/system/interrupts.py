"""Turns the signals that ask a process to stop into KeyboardInterrupt, at a moment when that is safe.

Only our own processes install this: the command line and a batch's workers. A program that calls the
Python API keeps its own handlers.
"""

import _thread
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ExtensionFileLoader
from types import FrameType

EXIT_STATUS = 130
_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_RETRY_SECONDS = 0.05
_NATIVE_IMPORT = (ExtensionFileLoader.create_module.__code__, ExtensionFileLoader.exec_module.__code__)

_is_requested = False
_holds: list[int] = []  # the threads that are inside `held`


def install() -> None:
    for number in _SIGNALS:
        if number == signal.SIGTERM or signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores some
            signal.signal(number, _handle)


def uninstall() -> None:
    """From here on there is nothing to clean up, so a signal may simply end the process."""
    for number in _SIGNALS:
        if signal.getsignal(number) == _handle:
            signal.signal(number, signal.SIG_DFL)


def check() -> None:
    """Raise a request to stop that was put off, or that a library swallowed or turned into another error."""
    if _is_requested:
        raise KeyboardInterrupt


@contextmanager
def held() -> Iterator[None]:
    """Put a signal off until this short piece of work is done."""
    _holds.append(_thread.get_ident())
    try:
        yield
    finally:
        _holds.remove(_thread.get_ident())


def _handle(number: int, frame: FrameType | None) -> None:
    global _is_requested
    if not _is_requested:
        _is_requested = True
        _thread.start_new_thread(_insist, ())  # `threading` takes locks that the interrupted code may hold
    is_delicate = _is_in_importlib(frame) or _is_loading_native_code(frame)
    if not (_thread.get_ident() in _holds or _is_cleaning_up() or is_delicate):
        raise KeyboardInterrupt


def _insist() -> None:
    """Repeat the request for as long as the process lives."""
    while True:
        time.sleep(_RETRY_SECONDS)
        _thread.interrupt_main(signal.SIGTERM)


def _is_cleaning_up() -> bool:
    """Whether an earlier interruption is on its way out. A second one would cut its clean-up short."""
    error = sys.exception()
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None


def _is_in_importlib(frame: FrameType | None) -> bool:
    """An exception there can leave the import lock held, and another thread's import would wait for ever."""
    return frame is not None and frame.f_code.co_filename == "<frozen importlib._bootstrap>"


def _is_loading_native_code(frame: FrameType | None) -> bool:
    """An exception inside a C++ module's set-up can abort the process."""
    while frame is not None and frame.f_code not in _NATIVE_IMPORT:
        frame = frame.f_back
    return frame is not None
