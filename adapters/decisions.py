"""What a checkpoint leaves open. Recognisers state the evidence; `exporter.resolve` weighs it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from enum import IntEnum
from typing import Generic, Literal, Protocol, TypeAlias, TypeVar, get_args

from msgspec import Struct

from .ir import Stage

T = TypeVar("T", bound=Hashable)
T_co = TypeVar("T_co", bound=Hashable, covariant=True)

CONFIRM_OR_SPEC = "Confirm with --model or --expect, or describe the layers with --spec."
# The code of the decision that marks a forward pass as inferred from names and shapes.
FORWARD = "forward"

# How well an export's forward pass is known, the weakest first. docs/checks.md defines each level.
Level: TypeAlias = Literal["guessed", "recorded", "samples", "model"]
LEVELS: tuple[Level, ...] = get_args(Level)

# The least that samples must hold to be evidence. A search tries millions of readings, and one of them
# would match fewer numbers, or fewer discrete choices, by chance.
FEWEST_NUMBERS = 8
FEWEST_CHOICES = 16


def meets(evidence: Level, required: Level | None) -> bool:
    return required is None or LEVELS.index(evidence) >= LEVELS.index(required)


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
    code apart. `alternatives` is only called for a search or a refusal. `detail` is for a message that
    has more to say of the likeliest answer than its value. `flags` would settle it, and go into the command
    that a refusal prints. Their values are placeholders, as in `("--config", "FILE")`, and never the guess.
    A guess that `is_accepted` needs no --guess.
    """

    code: str
    subject: str
    claims: tuple[Claim[T_co], ...]
    remedy: str
    alternatives: Callable[[], Iterable[T_co]] = tuple
    stage: Stage = "network"
    detail: str = ""
    flags: tuple[str, ...] = ()
    is_accepted: bool = False

    @property
    def key(self) -> str:
        return f"{self.code} {self.subject}".strip()


class Choose(Protocol):
    """Answers each decision that comes up while a network is built."""

    def __call__(self, decision: Decision[T], /) -> T: ...


def first_claim(decision: Decision[T]) -> T:
    """Answers for a trial that is thrown away, so that its decisions are not reported."""
    return decision.claims[0].value


def assume(
    choose: Choose,
    code: str,
    what: str,
    why: str,
    remedy: str,
    stage: Stage = "network",
    flags: tuple[str, ...] = (),
) -> None:
    """State an assumption that has no alternatives to try."""
    choose(Decision(code, "", (Claim(what, Basis.GUESS, why),), remedy, stage=stage, flags=flags))
