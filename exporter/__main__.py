"""The process round the command line: a lean start, signals, and a prompt exit."""

import gc
import io
import os
import sys
from contextlib import suppress
from typing import NoReturn

from .system import interrupts, memory, streams

_BROKEN_PIPE = 128 + 13  # as if by SIGPIPE, which Python ignores


def run() -> None:
    try:
        interrupts.install()
        # The checks hold BLAS to one thread anyway, and its idle threads would only spin during the imports.
        for variable in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
            os.environ.setdefault(variable, "1")
        gc.set_threshold(100_000)  # imports make many objects and no garbage
        memory.keep_freed()
        _prepare_streams()
        try:
            from .cli.main import main

            status = main(sys.argv[1:])
        finally:
            interrupts.check()
        _exit(status)
    except KeyboardInterrupt as interrupt:
        with suppress(OSError):
            print(f"interrupted; {_left_by(interrupt)}", file=sys.stderr, flush=True)
        os._exit(interrupts.EXIT_STATUS)
    except BrokenPipeError:
        os._exit(_BROKEN_PIPE)


def _left_by(error: BaseException | None) -> str:
    """Work that cannot be undone puts a note on the exception that stops it."""
    while error is not None:
        if notes := getattr(error, "__notes__", None):
            return str(notes[0])
        error = error.__context__
    return "nothing was left half written"


def _prepare_streams() -> None:
    streams.fill_closed()
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # the caller closed it
            setattr(sys, name, open(os.devnull, "w"))  # noqa: PTH123, SIM115
        if isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _exit(status: int) -> NoReturn:
    """Tearing the libraries down takes a tenth of a small export, and our files are already synced."""
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    except OSError:
        os._exit(status)  # an ordinary exit would try again, and complain
    # A user's own code, profilers and coverage tools get the ordinary exit.
    if sys.gettrace() or sys.getprofile() or "exporter.adapters.live" in sys.modules:
        interrupts.uninstall()
        sys.exit(status)
    os._exit(status)


if __name__ == "__main__":
    run()
