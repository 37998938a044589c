"""What a framework provides so that its models can be traced."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol, TypeAlias

from msgspec import Struct, field

from ...decisions import Choose, Decision, T
from ...errors import RefusedError
from ...graphs.flow.ends import Argument, Followed, Key
from ...ir.tensor import Array
from ...weights.layers import Weights
from .arguments import Given

# Takes an array for each argument, with the batch on that argument's axis. Gives the results under the keys
# that `Followed` knows them by, each with its batch where the model puts it.
Call: TypeAlias = Callable[[Sequence[Array]], Mapping[Key, Array]]


class TracingError(RefusedError):
    """The framework could not record the model's forward. The message says where in the user's code."""


def as_stated(decision: Decision[T]) -> T:
    """A trace leaves nothing open, so each decision has its one claim."""
    return decision.claims[0].value


class Trace(Struct, frozen=True):
    """A recorded forward, and the real model to hold it against.

    `call` is given `rows` rows at a time, or any number if that is None. If no argument has a batch axis,
    it is given one row without one. `reset` comes before each episode, for a model with state of its own.
    `examples` are the user's own inputs by argument, with the batch first.
    """

    arguments: Sequence[Argument]
    follow: Callable[[Choose], Followed]
    call: Call
    rows: int | None = None
    reset: Callable[[], None] = lambda: None
    examples: Mapping[str, Array] = field(default_factory=dict)


class Model(Protocol):
    """One method of a framework's model. Nothing here changes the user's object."""

    @property
    def name(self) -> str:
        """What messages call it, such as "the Actor"."""

    def mismatches(self, weights: Weights, given: Given) -> list[str]:
        """A line for each missing, extra or misshapen weight, as `fitting.differences` gives them."""

    def trace(self, weights: Weights, given: Given) -> Trace:
        """Record the forward in evaluation mode, with weights that have no mismatches."""
