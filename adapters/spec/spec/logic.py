"""Entries that compare, choose and convert."""

from typing import Literal, assert_never

from ... import ir
from ...ir import folding, ops, shapes
from ...ir.tensor import Tensor
from ..scope import Scope
from .entry import Entry, as_float, as_integer, moved


def as_truth(x: ir.Value) -> ir.Value:
    """Whatever is not 0 is true."""
    if x.dtype == "bool":
        return x
    return folding.broadcasting(ops.Compare("not_equal"), as_float(x), folding.known(Tensor.of(0.0)))


class Compare(Entry, tag="compare", frozen=True, kw_only=True):
    """Whether the first value in `from` stands in a relation to the second."""

    arity = (2, 2)

    relation: ops.Relation

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        return folding.broadcasting(ops.Compare(self.relation), *map(as_float, inputs))


class Logic(Entry, tag="logic", frozen=True, kw_only=True):
    """`not` reads one truth value, and the others two."""

    arity = (1, 2)

    connective: ops.Connective

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        count = 1 if self.connective == "not" else 2
        shapes.require(
            len(inputs) == count, f"`{self.connective}` reads {count}, but `from` has {len(inputs)}"
        )
        return folding.broadcasting(ops.Logic(self.connective), *map(as_truth, inputs))


class Where(Entry, tag="where", frozen=True, kw_only=True):
    """`from` names a condition, the value where it holds, and the value elsewhere."""

    arity = (3, 3)

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        return folding.broadcasting(ops.Where(), as_truth(inputs[0]), *map(as_float, inputs[1:]))


class Cast(Entry, tag="cast", frozen=True, kw_only=True):
    """Floats become integers by cutting towards zero."""

    to: Literal["float32", "int64", "bool"]

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        match self.to:
            case "float32":
                return as_float(inputs[0])
            case "int64":
                return as_integer(inputs[0])
            case "bool":
                return as_truth(inputs[0])
        assert_never(self.to)


class ArgMax(Entry, tag="argmax", frozen=True, kw_only=True):
    """The index of the largest entry along an axis, as int64. That axis is dropped."""

    axis: int = -1

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        x = as_float(inputs[0])
        x = moved(x, shapes.axis_of(x.shape, self.axis), len(x.shape) - 1)
        return folding.apply(ops.ArgMax((x.width,), is_scalar=True), x)
