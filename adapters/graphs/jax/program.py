"""A jaxpr as plain data."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from msgspec import Struct

from ...ir.shapes import Shape
from ...ir.tensor import Array

# A primitive's parameters under JAX's names: numbers, sizes, text, tuples and dicts of those, and programs.
Settings: TypeAlias = Mapping[str, Any]
# Finds the line of the user's code that an equation comes from, if there is one.
Origin: TypeAlias = Callable[[], str]


class Variable(Struct, frozen=True, eq=False):
    """An array that a program takes or computes."""

    shape: Shape
    dtype: str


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
