"""A jaxpr as plain data."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from msgspec import Struct

from ...ir.tensor import Array

Shape: TypeAlias = tuple[int, ...]
# A primitive's parameters under JAX's names: numbers, text, tuples and dicts of those, and programs.
Settings: TypeAlias = Mapping[str, Any]


class Variable(Struct, frozen=True, eq=False):
    """An array that a program takes or computes."""

    shape: Shape
    dtype: str


class Origin(Struct, frozen=True):
    """The module that made an equation, and a function that finds its line in the user's code."""

    scope: str = ""
    line: Callable[[], str] = str


class Equation(Struct, frozen=True):
    """One use of a primitive."""

    primitive: str
    inputs: Sequence[Variable | Array]
    outputs: Sequence[Variable]
    settings: Settings
    origin: Origin


class Program(Struct, frozen=True, eq=False):
    """`constants` are the arrays that the code holds itself. None stands for a random key."""

    inputs: Sequence[Variable]
    constants: Mapping[Variable, Array | None]
    equations: Sequence[Equation]
    outputs: Sequence[Variable | Array]
