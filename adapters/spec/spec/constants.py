"""Entries that give numbers of their own."""

from typing import Any, Literal

import numpy as np

from ... import ir, limits
from ...ir import folding, ops, shapes
from ...ir.tensor import Tensor, derive
from ..scope import Scope
from .entry import MANY, Entry, Size


class Literals(Entry, tag="numbers", frozen=True, kw_only=True):
    """A constant that is written out: a number, or nested lists of them."""

    arity = (0, MANY)

    values: float | list[Any]
    dtype: Literal["float32", "int64", "bool"] = "float32"

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        values = scope.numbers(self.values).read()
        return folding.known(Tensor.of(values if self.dtype == "float32" else values.astype(self.dtype)))


class Range(Entry, tag="range", frozen=True, kw_only=True):
    """The constant 0, 1, ..., size - 1."""

    arity = (0, MANY)

    size: Size

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        limits.VALUE_SIZE.check(self.size, "a range")
        return folding.known(Tensor((self.size,), "int64", lambda: np.arange(self.size)))


class Constant(Entry, tag="constant", frozen=True, kw_only=True):
    """A stored tensor repeated to [batch, size]."""

    weights: str
    size: Size | None = None

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        stored = scope.tensor(self.weights)
        size = self.size or stored.size
        shapes.require(stored.size in (1, size), f"{stored.size} stored numbers cannot be repeated to {size}")
        row = derive((size,), lambda values: np.broadcast_to(values.ravel(), (size,)), stored)
        return folding.apply(ops.Constant(row), inputs[0])

    def references(self) -> list[str]:
        return [self.weights]
