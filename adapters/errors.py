"""The error types. Each message names the thing, the cause and the way out."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from .printing import printable


class ExportError(Exception):
    """Base of every error that ckpt2onnx raises. Each argument is one line of the message."""

    exit_status = 2

    def __str__(self) -> str:
        return "\n  ".join(printable(str(line)) for line in self.args)


class RefusedError(ExportError):
    """The input or the call cannot be used as it is. `other_outputs` are those that it does not stop."""

    other_outputs: tuple[str, ...] = ()


class ShapeError(RefusedError):
    """Two things that must fit each other do not."""


class UnsupportedError(RefusedError):
    """Its message completes "the model uses ...". The reader adds where, and what to do.

    `way_round` is a sentence that names the outputs which it does not stop.
    """

    way_round = ""


class SamplingError(UnsupportedError):
    """An output needs a random sample."""


class AcrossBatchError(UnsupportedError):
    """The rows of a batch affect each other, in a graph that was recorded for one size of batch."""

    def __init__(self, what: str = "an operation") -> None:
        super().__init__(f"{what} across the batch")


class OpenSizeError(UnsupportedError):
    """A size is needed as a number, and is only known when the model runs."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.names = tuple(names)
        super().__init__(f"the dynamic size {listing(self.names)} where a fixed number is needed")


class EndlessError(RefusedError):
    """A loop of the model does not end on some inputs."""


class CostlyLoopError(EndlessError):
    """Such a loop, on values so large that it is not tried on other inputs."""


class OpsetError(RefusedError):
    """The model needs a newer opset than it is being built for."""

    def __init__(self, what: str, least: int) -> None:
        super().__init__(f"the model {what}, which needs --opset {least} or newer.")
        self.what, self.least = what, least

    def __reduce__(self) -> tuple[type, tuple[str, int]]:
        return type(self), (self.what, self.least)  # a batch's workers hand their errors back


class UnsettledError(RefusedError):
    """The files do not say what the model is. `flags` would, and `command` is the caller's call with them."""

    flags: tuple[str, ...] = ()
    command = ""

    def __str__(self) -> str:
        return f"{super().__str__()}\n{printable(self.command)}" if self.command else super().__str__()


def unsettled(flags: tuple[str, ...], *lines: str) -> UnsettledError:
    error = UnsettledError(*lines)
    error.flags = flags
    return error


class UnsupportedSourceError(RefusedError, TypeError):
    """The Python object is of no accepted type."""


class CheckError(ExportError):
    """Numbers or hashes differ from what they should be."""

    exit_status = 1


class ExportWarning(UserWarning):
    """An assumption, or something else that the caller should know."""


COPY_AGAIN = "Copy or save it again."
REAL_WEIGHTS = "ONNX runtimes compute with real numbers: rewrite the model on real and imaginary parts."
WRITE_A_SPEC = (
    "Give the model's code with --model FILE.py:EXPRESSION, or describe the layers with --spec; "
    "`inspect --write-spec FILE` drafts one."
)


# A parser raises these on damaged bytes, but so does a mistake in our own code.
_AMBIGUOUS = (TypeError, AttributeError, LookupError, NameError, AssertionError, ArithmeticError)


@contextmanager
def parsing(what: str, remedy: str = COPY_AGAIN) -> Iterator[None]:
    """The edge of a parser: whatever malformed input raises inside becomes one refusal."""
    try:
        yield
    except ExportError:
        raise
    except Exception as error:
        _raise_if_not_the_content(what, error)
        if isinstance(error, _AMBIGUOUS):
            raise RefusedError(
                f"{what} could not be read ({_cause(error)}). It is in a layout that ckpt2onnx does not "
                f"know, or damaged, or this is a fault in ckpt2onnx. {remedy}"
            ) from error
        raise RefusedError(
            f"{what} is damaged, truncated or in an unknown layout ({_cause(error)}). {remedy}"
        ) from error


@contextmanager
def interpreting(what: str) -> Iterator[None]:
    """The edge of a recogniser. The file has been opened, so a surprise here is no sign of damage."""
    try:
        yield
    except ExportError:
        raise
    except Exception as error:
        _raise_if_not_the_content(what, error)
        raise RefusedError(
            f"ckpt2onnx opened {what}, but could not interpret its content ({_cause(error)}). That is a "
            "layout which this release does not know, or a fault in it. Please report it, with the output "
            "of `ckpt2onnx inspect`."
        ) from error


def _raise_if_not_the_content(what: str, error: Exception) -> None:
    """Name a failure of the machine or the installation as what it is."""
    # A native library that is interrupted while it loads reports an ImportError.
    if isinstance(interrupt := error.__cause__ or error.__context__, KeyboardInterrupt):
        raise interrupt from None
    if isinstance(error, PermissionError):
        problem = "permission denied. Check its permissions."
    elif isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
        problem = f"{_cause(error)}. Check the path, and the disk that it is on."
    elif isinstance(error, MemoryError):
        problem = "there is not enough memory. Free some, and try again."
    elif isinstance(error, ImportError):
        problem = f"a package does not load ({_cause(error)}). Install ckpt2onnx again."
    else:
        return
    raise RefusedError(f"{what} cannot be read: {problem}") from error


def _cause(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:160]}"


def listing(names: Iterable[object], most: int = 8) -> str:
    """Quote names for a message: 'a', 'b' and 'c'."""
    quoted = [f"'{name}'" for name in names]
    if len(quoted) > most:
        quoted[most:] = [f"{len(quoted) - most} more"]
    return " and ".join(filter(None, [", ".join(quoted[:-1]), *quoted[-1:]])) or "none"


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or else lists them."""
    import difflib

    known = list(known)
    near = difflib.get_close_matches(word, known, n=1)
    return f"Did you mean '{near[0]}'?" if near else f"Choose from {listing(known, most=30)}."
