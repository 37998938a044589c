"""What a framework provides so that its models can be traced."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Protocol, TypeAlias

from msgspec import Struct, field

from ...decisions import Choose, Decision, T
from ...errors import RefusedError
from ...formats.weights.hyperparameters import Setting
from ...formats.weights.layers import Weights
from ...graphs.ends import Argument, GraphEnds
from ...graphs.outputs import Key
from ...ir.tensor import Array
from ..blame import place_of
from ..kinds import Live, is_a
from .arguments import Given

# Takes an array for each argument, with the batch on that argument's axis. Gives the results under the keys
# that `Wired` knows them by, each with its batch where the model puts it.
Call: TypeAlias = Callable[[Sequence[Array]], Mapping[Key, Array]]

# The name of a method or a submodule, or a function that takes the model first.
Method: TypeAlias = str | Callable[..., Live] | None
# Runs the code that made a model again.
Remake: TypeAlias = Callable[[], tuple[Live, Method]]


class TracingError(RefusedError):
    """The framework could not record the model's forward. The message says where in the user's code."""


class DataDependentError(TracingError):
    """The forward wants the numbers in a tensor, and a trace has only its shape."""


@contextmanager
def without_data(who: str) -> Iterator[None]:
    """Round a trace. The frameworks tell of code that needs the data in terms of their own workings."""
    try:
        yield
    except (RuntimeError, TypeError, IndexError) as error:
        if not (cause := _need_for_data(error)):
            raise
        raise DataDependentError(
            f"{who} cannot be traced{place_of(error)}: it {cause}. Use tensor operations there, such as "
            "`where`, and take out any check of the data."
        ) from error


def _need_for_data(error: Exception) -> str | None:
    if is_a(error, "torch", "GuardOnDataDependentSymNode"):
        return "branches on its data, or takes a number or a size from it"
    if is_a(error, "jax", "TracerBoolConversionError"):
        return "branches on its data"
    if is_a(error, "jax", "NonConcreteBooleanIndexError"):
        return "takes a size from its data"
    if is_a(error, "jax", "ConcretizationTypeError") or is_a(error, "jax", "TracerIntegerConversionError"):
        return "takes a Python number out of a tensor"
    if is_a(error, "jax", "TracerArrayConversionError") or str(error).startswith(".numpy() is not supported"):
        return "hands a tensor to NumPy"
    return None


def as_stated(decision: Decision[T]) -> T:
    """A trace leaves nothing open, so each decision has its one claim."""
    return decision.claims[0].value


class Trace(Struct, frozen=True):
    """A recorded forward, and the real model to hold it against.

    `call` is given `rows` rows at a time, or any number if that is None. If no argument has a batch axis,
    it is given one row without one. `reset` comes before each episode, for a model with state of its own.
    `examples` are the user's own inputs by argument, with the batch first. `settings` are those of a config
    that a library made the model from.
    """

    arguments: Sequence[Argument]
    wire: Callable[[Choose], GraphEnds]
    call: Call
    rows: int | None = None
    reset: Callable[[], None] = lambda: None
    examples: Mapping[str, Array] = field(default_factory=dict)
    settings: Mapping[str, Setting] = field(default_factory=dict)


class Model(Protocol):
    """One method of a framework's model. Nothing here changes the user's object."""

    # Whether some of its weights may be known only once it runs. Then only a trace shows that they fit.
    is_lazy: bool

    @property
    def name(self) -> str:
        """What messages call it, such as "the Actor"."""

    def mismatches(self, weights: Weights, given: Given) -> list[str]:
        """A line for each missing, extra or misshapen weight, as `fitting.differences` gives them."""

    def trace(self, weights: Weights, given: Given) -> Trace:
        """Record the forward in evaluation mode, with weights that have no mismatches."""
