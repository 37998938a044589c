"""Bounds on what a file may ask of us, all far above real use. docs/formats.md states them."""

from msgspec import Struct

from .errors import RefusedError


class Limit(Struct, frozen=True):
    """The most of something that is accepted."""

    unit: str
    most: int
    remedy: str = "If it is genuine, save the model's weights on their own."

    def check(self, amount: int, what: str) -> None:
        if amount > self.most:
            raise RefusedError(
                f"{what} is past the limit of {self.most:,} {self.unit} (it reaches {amount:,}). "
                f"{self.remedy}"
            )


TENSOR_BYTES = Limit("bytes in one tensor", 8 << 30)
TEXT_BYTES = Limit("bytes of configuration, metadata or code", 16 << 20)
GRAPH_BYTES = Limit("bytes of a recorded graph", 128 << 20)
NESTING = Limit("levels of nesting", 100)
ENTRIES = Limit("entries", 200_000)
HDF5_OBJECTS = Limit("HDF5 groups and data sets", 50_000)
PICKLE_STEPS = Limit("pickle instructions", 5_000_000)
SCRIPT_STEPS = Limit("steps of a recorded program", 500_000)
OPERATIONS = Limit("layers", 50_000)
VALUE_SIZE = Limit(
    "numbers in one row of an input or a layer", 1 << 28, "Export it for a smaller input, or in parts."
)
SIZE_FORMULA = Limit("characters", 4096, "Give --input numbers in the place of its names.")


def check_expansion(declared: int, stored: int, what: str) -> None:
    """Refuse data that would grow, on reading, far beyond the bytes that back it."""
    Limit(f"bytes that {stored:,} stored bytes may expand to", max(64 << 20, 100 * stored)).check(
        declared, what
    )
