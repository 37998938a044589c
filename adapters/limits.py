"""Bounds on what a file may ask of us, all far above real use. docs/formats.md states them."""

from msgspec import Struct

from .errors import RefusedError


class Limit(Struct, frozen=True):
    """The most of something that is accepted."""

    unit: str
    most: int
    remedy: str

    def check(self, amount: int, what: str) -> None:
        if amount > self.most:
            raise RefusedError(
                f"{what} is past the limit of {self.most:,} {self.unit} (it reaches {amount:,}). "
                f"{self.remedy}"
            )


_WEIGHTS_ALONE = "If it is genuine, save the model's weights on their own."
_FEWER_STEPS = "Export it in parts, or record a long loop as a loop, with torch.while_loop or a scan."
_SMALLER = "Check its sizes. If they are right, export it for a smaller input, or in parts."

TENSOR_BYTES = Limit("bytes in one tensor", 8 << 30, "If it is genuine, split that layer into several.")
TEXT_BYTES = Limit(
    "bytes of configuration, metadata or code",
    16 << 20,
    "Take any data or logs out of it, and save it again.",
)
GRAPH_BYTES = Limit("bytes of a recorded graph", 128 << 20, _FEWER_STEPS)
NESTING = Limit("levels of nesting", 100, "Look for something that holds itself, or write it flatter.")
ENTRIES = Limit("entries", 200_000, "Keep only the model and its settings in it, without logs or data.")
HDF5_OBJECTS = Limit("HDF5 groups and data sets", 50_000, _WEIGHTS_ALONE)
PICKLE_STEPS = Limit("pickle instructions", 5_000_000, _WEIGHTS_ALONE)
SCRIPT_STEPS = Limit("steps of a recorded program", 500_000, _FEWER_STEPS)
OPERATIONS = Limit("layers", 50_000, _FEWER_STEPS)
VALUE_SIZE = Limit("numbers in one row of an input or a layer", 1 << 28, _SMALLER)
SIZE_FORMULA = Limit("characters", 4096, "Give --input numbers in the place of its names.")


def work(weights: int, inputs: int = 0) -> Limit:
    """On the operations for one row of a graph whose weights and inputs have so many numbers."""
    for_inputs = min(20_000 * inputs, 1 << 35)  # their size is only declared
    most = min(max(1 << 29, 20_000 * weights + for_inputs), 1 << 40)
    return Limit(f"operations that {weights + inputs:,} weights and inputs may ask for", most, _SMALLER)


def memory(weights: int, inputs: int) -> Limit:
    """On the numbers that such a graph keeps in memory for one row."""
    most = min(max(1 << 27, 5_000 * (weights + inputs)), 1 << 30)
    return Limit(f"numbers in memory at once for {weights + inputs:,} weights and inputs", most, _SMALLER)


def check_expansion(declared: int, stored: int, what: str) -> None:
    """Refuse data that would grow, on reading, far beyond the bytes that back it."""
    unit, remedy = (
        f"bytes that {stored:,} stored bytes may expand to",
        "Save it in full, without compression.",
    )
    Limit(unit, max(64 << 20, 100 * stored), remedy).check(declared, what)
