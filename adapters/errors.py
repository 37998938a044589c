"""The error types. Each message names the thing, the cause and the way out."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class ExportError(Exception):
    """Base of every error that ckpt2onnx raises."""

    exit_status = 2


class RefusedError(ExportError):
    """The input or the call cannot be used as it is."""


class ShapeError(RefusedError):
    """Two things that must fit each other do not."""


class UnsupportedSourceError(RefusedError, TypeError):
    """The Python object is of no accepted type."""


class CheckError(ExportError):
    """Numbers or hashes differ from what they should be."""

    exit_status = 1


class ExportWarning(UserWarning):
    """An assumption, or something else that the caller should know."""


NEW_FORMAT = "Copy or save it again; if a newer release wrote it, try --loader framework."
WRITE_A_SPEC = "Describe the wiring with --spec; `inspect --write-spec FILE` drafts one."


@contextmanager
def parsing(what: str, remedy: str = NEW_FORMAT) -> Iterator[None]:
    """The edge of a parser: whatever malformed input raises inside becomes one refusal."""
    try:
        yield
    except ExportError:
        raise
    except PermissionError as error:
        raise RefusedError(f"{what} cannot be read: permission denied. Check its permissions.") from error
    except Exception as error:
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:160]}"
        raise RefusedError(
            f"{what} is damaged, truncated or in an unknown layout ({cause}). {remedy}"
        ) from error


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
