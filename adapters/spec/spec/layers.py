"""Entries for dense layers, tables and learned slopes."""

from ... import ir
from ...errors import RefusedError
from ...formats.weights.layers import Layer
from ...ir import folding, ops, shapes
from ...ir.tensor import Tensor
from ..scope import Scope
from .entry import Channels, Layout, Weighted, as_float, as_integer


class Dense(Weighted, tag="dense", frozen=True, kw_only=True):
    """x W + b on the last axis."""

    layout: Layout | None = None

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        layer = scope.layer(self.weights)
        op = ops.Dense(_matrix(layer), layer.tensors.get("bias"), scope.is_out_first(self.layout))
        return folding.apply(op, as_float(inputs[0]))


class Embedding(Weighted, tag="embedding", frozen=True, kw_only=True):
    """Look up int64 tokens."""

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        tokens = inputs[0]
        is_float_input = isinstance(tokens.op, ops.Input) and tokens.dtype == "float32"
        shapes.require(not is_float_input, "it cannot read float32 values")
        return folding.apply(ops.Embedding(_matrix(scope.layer(self.weights))), as_integer(tokens))


class PRelu(Weighted, tag="prelu", frozen=True, kw_only=True):
    """A leaky ReLU with learned slopes."""

    channels: Channels | None = None

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        x = as_float(inputs[0])
        slope = scope.layer(self.weights).tensor("weight")
        return folding.apply(ops.PRelu(scope.per_channel(slope, x, self.channels)), x)


def _matrix(layer: Layer) -> Tensor:
    weight = layer.tensor("weight")
    shapes.require(weight.ndim == 2, f"its weight is {shapes.show(weight.shape)}, not a matrix")
    if not weight.is_float:
        raise RefusedError(
            f"'{layer.path}' holds {weight.dtype} weights. Save the model before quantising it."
        )
    return weight
