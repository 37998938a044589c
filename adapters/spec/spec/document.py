"""A whole spec."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias, Union

from msgspec import Meta, Struct

from . import arithmetic, arranging, constants, layers, logic, norms, products, recurrent, resizing, windows  # noqa: F401
from .entry import Entry, Size, op_name

VERSION = 2
Dtype: TypeAlias = Literal["float32", "int64", "int32", "uint8", "bool"]


def _final_kinds(kind: type[Entry]) -> Iterator[type[Entry]]:
    for subclass in kind.__subclasses__():
        yield from _final_kinds(subclass) if subclass.__subclasses__() else [subclass]


ENTRIES = {op_name(kind): kind for kind in sorted(_final_kinds(Entry), key=op_name)}

if TYPE_CHECKING:
    AnyEntry = Entry
else:
    AnyEntry = Union[*ENTRIES.values()]


class Input(Struct, frozen=True, forbid_unknown_fields=True):
    """An input that is neither float32 nor the tokens of an embedding."""

    shape: list[Size | None]
    dtype: Dtype


class Spec(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The wiring of a bare network. Shapes leave out the batch, and a null size stays symbolic.

    One that `inspect` wrote begins with `written_by` and ends with `digest`, which is that of its own text.
    `guessed` marks a guess, and `assumed` has the codes of what stopped its export.

    The rest is what a trace holds for. `tensors` has the shapes of the stored tensors, `ties` those that
    equal another, and `fixed` the digests of those that must not change. `hyperparameters` has settings by
    path, and `code` the digest of each definition, by file.
    """

    version: Annotated[int, Meta(ge=1, le=VERSION)] = VERSION
    written_by: str = ""
    guessed: bool = False
    assumed: list[str] = []
    inputs: dict[str, list[Size | None] | Input] = {}
    layers: Annotated[list[AnyEntry], Meta(min_length=1)]
    outputs: list[str] = []
    unused: list[str] = []
    tensors: dict[str, list[int]] = {}
    hyperparameters: dict[str, bool | int | float | str | list[bool | int | float | str] | None] = {}
    ties: dict[str, str] = {}
    fixed: dict[str, str] = {}
    code: dict[str, dict[str, str]] = {}
    digest: str = ""
