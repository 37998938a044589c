"""The process round the command line: a lean start, and a prompt exit."""

import gc
import io
import os
import signal
import sys


def run() -> None:
    # The checks run on one thread anyway, and idle BLAS threads would only spin during the imports.
    for variable in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    gc.set_threshold(100_000)  # imports make many objects and no garbage
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    from .cli.main import main

    try:
        status = main(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        os._exit(128 + 13)  # as if by SIGPIPE, which Python ignores
    # Tearing the libraries down takes a tenth of a small export, and our files are already synced.
    # A user's own code, worker processes, profilers and coverage tools get the ordinary exit.
    if (
        sys.gettrace()
        or sys.getprofile()
        or {"multiprocessing", "exporter.adapters.live"} & sys.modules.keys()
    ):
        sys.exit(status)
    sys.stderr.flush()
    os._exit(status)


if __name__ == "__main__":
    run()
