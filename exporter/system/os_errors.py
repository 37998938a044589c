"""The edge of each command, for what the system can answer at any path that we touch."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..adapters import errors


@contextmanager
def refused() -> Iterator[None]:
    """A closed folder, a name that is too long, a failing disk or a lack of memory becomes one refusal."""
    try:
        yield
    except BrokenPipeError:
        raise  # the reader of our output has gone, and wants no message
    except MemoryError as error:
        raise errors.RefusedError(
            "there is not enough memory for this model. Free some, and check the sizes of its inputs."
        ) from error
    except OSError as error:
        raise errors.RefusedError(
            f"cannot reach {error.filename or 'a file'}: {error.strerror or error}. "
            "Check the path and its permissions."
        ) from error
