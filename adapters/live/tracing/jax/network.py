"""What each JAX library provides: its model as a pure function of a checkpoint's arrays."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import Protocol, TypeAlias

import jax

from .... import ir
from ....errors import RefusedError, listing
from ....formats.containers.checkpoint import Checkpoint
from ....formats.weights import fitting
from ....formats.weights.layers import Weights
from ...kinds import Live
from ..arguments import Given
from ..model import Method

# Takes the weights by path, and gives the model as a function of its inputs.
Loader: TypeAlias = Callable[[Mapping[str, Live]], Callable[..., Live]]

_LIBRARIES = ("flax.", "equinox.", "keras.")


class LateMisfitError(RefusedError):
    """Weights that turn out not to fit only as the model runs. It has one line for each."""


class Network(Protocol):
    """`parameters` are those of the method that is traced."""

    name: str
    parameters: list[inspect.Parameter]
    takes_one_row: bool

    def prepare(self, rows: Sequence[ir.Row]) -> None:
        """`rows` are those of --input, for a model that makes its weights when it is first called."""
        return

    def completed(self, given: Given) -> Given:
        """With what the model itself declares of its inputs."""
        return given

    def mismatches(self, weights: Weights, checkpoint: Checkpoint) -> list[str]:
        """As many as can be told without inputs."""

    def settings(self, weights: Weights, checkpoint: Checkpoint) -> Mapping[str, object]:
        """Plain numbers of the checkpoint that the trace may hold, as it holds those of the code."""
        return {}

    def assigned(self) -> set[str]:
        """The paths of the variables that its last call gave new values."""
        return set()

    def loader(self, weights: Weights, checkpoint: Checkpoint) -> Loader:
        """It is called while JAX traces, and must leave the user's object as it is."""


def path_of(keys: Iterable[Live]) -> str:
    """The path that `Weights` gives to a leaf of a pytree."""
    return fitting.path_of(jax.tree_util.keystr(tuple(keys), simple=True, separator="/"))


def method_of(model: Live, method: Method, who: str, default: str = "__call__") -> Callable[..., Live]:
    """A method, or a submodule's call."""
    if callable(method):
        return partial(method, model)
    try:
        function = attrgetter(method or default)(model)
    except AttributeError:
        function = None
    if callable(function):
        return function if inspect.isroutine(function) else getattr(function, default, function)
    own = [
        name
        for kind in type(model).__mro__
        if not kind.__module__.startswith(_LIBRARIES)
        for name, value in vars(kind).items()
        if inspect.isfunction(value) and not name.startswith("_") and name != "setup"
    ]
    remedy = f"Give --method (in Python, method=) one of {listing(own, 20)}." if own else "Check its class."
    raise RefusedError(f"{who} has no method or submodule '{method or default}'. {remedy}")
