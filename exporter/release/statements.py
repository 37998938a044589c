"""in-toto statements: the form that a signature's payload and the provenance share."""

from typing import Final, Generic, Literal, TypeVar

from msgspec import Struct, field

from .manifest import Sha256

TYPE: Final = "https://in-toto.io/Statement/v1"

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
