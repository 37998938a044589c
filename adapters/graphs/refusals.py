"""The whole message for what stopped a reader."""

from ..errors import (
    AcrossBatchError,
    OpenSizeError,
    RefusedError,
    SamplingError,
    ShapeError,
    UnsupportedError,
)


def refusal(source: str, error: RefusedError, remedy: str = "") -> RefusedError:
    """The error's first note says where it was raised."""
    way_round = error.way_round if isinstance(error, UnsupportedError) else ""
    return RefusedError(f"{explanation(source, error)}. {remedy or _remedy(error)}{way_round}")


def explanation(source: str, error: RefusedError) -> str:
    place = "".join(f" {note}" for note in getattr(error, "__notes__", [])[:1])
    if isinstance(error, UnsupportedError):
        return f"{source} cannot be exported: it uses {str(error).rstrip(',')}{place}"
    if isinstance(error, ShapeError):
        return f"the shapes in {source} do not fit{place}: {str(error).rstrip('.')}"
    return str(error).rstrip(".")


def _remedy(error: RefusedError) -> str:
    if isinstance(error, AcrossBatchError):
        return (
            "Record it with the batch declared dynamic. If the first axis is not the batch, put that first."
        )
    if isinstance(error, OpenSizeError):
        return "Give that size a number with --input, or write that step for any size."
    if isinstance(error, SamplingError):
        return (
            "A graph cannot draw one. Trace a method or submodule that gives the mean, the logits or the "
            "distribution, with --method; if there is none, add one in a subclass."
        )
    if isinstance(error, UnsupportedError):
        return "Rewrite that part with what docs/operations.md lists, or use the framework's own exporter."
    return "Check the shapes of its inputs, which --input can give."
