"""Entries that multiply two values as matrices."""

import math

import numpy as np

from ... import ir
from ...ir import folding, ops, shapes
from ...ir.tensor import Tensor
from ..scope import Scope
from .entry import Entry, as_float, combined, moved


class MatMul(Entry, tag="matmul", frozen=True, kw_only=True):
    """The matrix product of the two values in `from`, on their last two axes."""

    arity = (2, 2)

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        return product(*map(as_float, inputs))


class Attention(Entry, tag="attention", frozen=True, kw_only=True):
    """softmax(q k^T * scale + mask) v. `from` names q, k and v as [..., time, n], and perhaps a mask.

    A mask of truth values is true where a query may look; any other is added to the scores. A query that
    may look nowhere gives zeros. The scale defaults to 1 / sqrt(n).
    """

    arity = (3, 4)

    scale: float | None = None
    causal: bool = False

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        q, k, v = map(as_float, inputs[:3])
        shapes.require(min(len(x.shape) for x in (q, k, v)) > 1, "it takes rows of [..., time, n]")
        scale = 1 / math.sqrt(q.width) if self.scale is None else self.scale
        scores = product(q, moved(k, len(k.shape) - 2, len(k.shape) - 1))
        scores = scores if scale == 1 else combined("multiply", scores, _number(scale))
        masks = [_additive(mask) for mask in inputs[3:]]
        if self.causal:
            masks.append(
                _additive(folding.known(Tensor.of(np.tri(*shapes.known(scores.shape[-2:]), dtype=bool))))
            )
        if not masks:
            return product(_softmax(scores), v)
        mask = combined("add", *masks) if len(masks) > 1 else masks[0]
        best = folding.apply(ops.Reduce("max", (len(mask.shape) - 1,), keep=True), mask)
        can_look = folding.broadcasting(ops.Compare("greater"), best, _number(-math.inf))
        if (fixed := folding.tensor_of(can_look)) and fixed.read().all():
            return product(_softmax(combined("add", scores, mask)), v)
        mask = folding.broadcasting(ops.Where(), can_look, mask, _number(0))
        return combined("multiply", product(_softmax(combined("add", scores, mask)), v), as_float(can_look))


def product(a: ir.Value, b: ir.Value) -> ir.Value:
    fits = min(len(a.shape), len(b.shape)) > 1
    shapes.require(fits, f"{shapes.show(a.shape)} and {shapes.show(b.shape)} are not both matrices")
    return folding.broadcasting(ops.MatMul(), a, b)


def _number(value: float) -> ir.Value:
    return folding.known(Tensor.of(float(value)))


def _softmax(x: ir.Value) -> ir.Value:
    return folding.apply(ops.Activation("softmax"), x)


def _additive(mask: ir.Value) -> ir.Value:
    shapes.require(bool(mask.shape), "its mask has no axis for the keys")
    if mask.dtype != "bool":
        return as_float(mask)
    return folding.broadcasting(ops.Where(), mask, _number(0), _number(-math.inf))
