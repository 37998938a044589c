"""A program as one expression, without calls or loops, in which patterns can be looked for."""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterable, Sequence

import numpy as np
from msgspec import Struct, field

from ...ir import Dim, Size, shapes, sizes
from ...ir.shapes import Shape
from ...ir.tensor import Array
from .program import Origin, Settings

_serials = itertools.count()


class Term(Struct, frozen=True, eq=False):
    """A primitive with its operands. The leaves are `input`, `weight`, `numbers`, `size` and `iota`."""

    primitive: str
    inputs: tuple[Term, ...]
    shape: Shape
    dtype: str
    settings: Settings = field(default_factory=dict)
    origin: Origin = str
    is_fixed: bool = True  # no input and no open size affects it
    serial: int = field(default_factory=lambda: next(_serials))

    def __repr__(self) -> str:
        return f"<{self.primitive} {list(self.shape)}>"

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return sizes.product(self.shape)

    @property
    def number(self) -> float | None:
        """Its value, if it is one number from the model's code."""
        if self.primitive != "numbers" or self.shape or "complex" in self.dtype:
            return None
        value = self.settings["values"][()]
        # The shortest digits that give the same float32: 0.01, and not 0.009999999776.
        return float(str(value)) if self.dtype == "float32" else value.item()

    @property
    def count(self) -> Size | None:
        """Its value, if it is an open size, or one whole number from the model's code."""
        if self.primitive == "size":
            size: Dim = self.settings["size"]
            return size
        is_whole = self.number is not None and float(self.number).is_integer()
        return int(self.settings["values"]) if is_whole else None

    def shape_among(self, rank: int) -> Shape:
        """Its shape as broadcasting sees it, beside tensors of this rank."""
        return (1,) * (rank - self.rank) + self.shape

    def becomes(self, primitive: str, *inputs: Term, shape: Shape | None = None, **settings: object) -> Term:
        """Another term from the same line, by default of the same shape."""
        shape = self.shape if shape is None else shape
        return applied(primitive, inputs, shape, self.dtype, settings, self.origin)


def applied(
    primitive: str, inputs: Sequence[Term], shape: Shape, dtype: str, settings: Settings, origin: Origin
) -> Term:
    is_fixed = all(x.is_fixed for x in inputs) and shapes.is_known(shape)
    return Term(primitive, tuple(inputs), shape, dtype, settings, origin, is_fixed)


def numbers(values: Array) -> Term:
    return Term("numbers", (), values.shape, values.dtype.name, {"values": values})


def counted(size: Size, dtype: str) -> Term:
    """A size as a scalar."""
    if isinstance(size, Dim):
        return Term("size", (), (), dtype, {"size": size}, is_fixed=False)
    return numbers(np.asarray(size).astype(dtype))


def reshaped(x: Term, shape: Sequence[Size]) -> Term:
    x, shape = unshaped(x), tuple(shape)
    if x.shape == shape:
        return x
    if x.primitive == "expand" and not x.inputs[0].shape:
        return expanded(x.inputs[0], shape)
    if x.number is not None or x.primitive == "size":
        return expanded(x, shape)
    if x.primitive == "numbers":
        return numbers(np.reshape(x.settings["values"], shapes.known(shape)))
    return x.becomes("reshape", x, shape=shape)


def unshaped(x: Term) -> Term:
    """What was reshaped to give this term, or else the term itself."""
    return x.inputs[0] if x.primitive == "reshape" else x


def expanded(x: Term, shape: Shape) -> Term:
    x = x.inputs[0] if x.primitive == "expand" else x
    if x.shape == shape:
        return x
    is_repeated = x.size != sizes.product(shape) or not x.shape
    return x.becomes("expand", x, shape=shape) if is_repeated else reshaped(x, shape)


def order(ends: Iterable[Term], leaves: Container[Term] = ()) -> list[Term]:
    """The terms that these depend on, and they themselves, in the order in which the model runs them."""
    found, pending = set(), list(ends)
    while pending:
        if (term := pending.pop()) not in found:
            found.add(term)
            pending += () if term in leaves else term.inputs
    return sorted(found, key=lambda term: term.serial)
