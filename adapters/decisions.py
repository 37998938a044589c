"""What a checkpoint leaves open. Recognisers state the evidence; `exporter.resolve` weighs it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from enum import IntEnum
from typing import Generic, Protocol, TypeVar

from msgspec import Struct

from .ir import Stage

T = TypeVar("T", bound=Hashable)
T_co = TypeVar("T_co", bound=Hashable, covariant=True)

CONFIRM_OR_SPEC = "Confirm with --expect, or write the wiring out with --spec."


class Basis(IntEnum):
    """Where an answer comes from, the strongest first. The last two are assumptions."""

    FLAG = 0
    SPEC = 1
    CHECKPOINT = 2
    CONFIG = 3
    SAMPLES = 4
    FOUND_CONFIG = 5
    CONVENTION = 6
    DEFAULT = 7
    GUESS = 8


class Claim(Struct, Generic[T_co], frozen=True):
    """One source's answer. For an assumption, `why` completes "assumed X, as ...".

    A source that cannot be understood has a `problem`, which matters only if no stronger source answers.
    """

    value: T_co
    basis: Basis
    why: str = ""
    problem: str | None = None


class Decision(Struct, Generic[T_co], frozen=True, eq=False):
    """A question about the network. With no claim, its alternatives are equally likely.

    `code` is the stable name that the manifest gives an assumption, and `subject` tells decisions of one
    code apart. `alternatives` is only called for a search or a refusal.
    """

    code: str
    subject: str
    claims: tuple[Claim[T_co], ...]
    remedy: str
    alternatives: Callable[[], Iterable[T_co]] = tuple
    stage: Stage = "network"

    @property
    def key(self) -> str:
        return f"{self.code} {self.subject}".strip()


class Choose(Protocol):
    """Answers each decision that comes up while a network is built."""

    def __call__(self, decision: Decision[T], /) -> T: ...


def assume(choose: Choose, code: str, what: str, why: str, remedy: str, stage: Stage = "network") -> None:
    """State an assumption that has no alternatives to try."""
    choose(Decision(code, "", (Claim(what, Basis.GUESS, why),), remedy, stage=stage))
