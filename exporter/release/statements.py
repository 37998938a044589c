"""in-toto statements: the form that a signature's payload and the provenance share."""

from pathlib import Path
from typing import Final, Generic, Literal, TypeVar

from msgspec import Struct, field

from .manifest import Sha256

TYPE: Final = "https://in-toto.io/Statement/v1"
_LARGEST = 64 << 20

Predicate = TypeVar("Predicate")


class Hashes(Struct, frozen=True):
    sha256: Sha256


class Subject(Struct, frozen=True):
    name: str
    digest: Hashes


class Statement(Struct, Generic[Predicate], frozen=True, rename="camel"):
    """Says `predicate` of the files in `subject`."""

    kind: Literal["https://in-toto.io/Statement/v1"] = field(name="_type")
    subject: list[Subject]
    predicate_type: str
    predicate: Predicate


def read(path: Path) -> bytes:
    """The bytes of a signature or of provenance. A file too large to be one is cut, and so does not parse."""
    with path.open("rb") as file:
        return file.read(min(path.stat().st_size, _LARGEST))
