"""Entries that normalise."""

from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta

from ... import ir
from ...ir import folding, ops, shapes
from ...ir.tensor import Array, Tensor, derive
from ..scope import Scope
from .entry import Channels, Entry, Size, Weighted, as_float, combined, moved, op_name


class Norm(Entry, frozen=True, kw_only=True):
    """The epsilon defaults to the framework's."""

    weights: str | dict[str, str] | None = None
    epsilon: Annotated[float, Meta(ge=0)] | None = None

    def _epsilon(self, scope: Scope, like: str | None = None) -> float:
        return (
            scope.weights.framework.epsilons[like or op_name(self)] if self.epsilon is None else self.epsilon
        )


class BatchNorm(Norm, tag="batch_norm", frozen=True, kw_only=True):
    """Normalise with the running statistics.

    `fused` puts the mean into the shift. Runtimes merge that form into a convolution that stands before it.
    """

    channels: Channels | None = None
    fused: bool = False

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        x, layer, epsilon = as_float(inputs[0]), scope.layer(self.weights), self._epsilon(scope)
        mean, variance = layer.tensor("mean"), layer.tensor("variance")

        def scale(variance: Array, gain: Array) -> Array:
            return gain / np.sqrt(variance + epsilon)

        def shift(mean: Array, factor: Array, bias: Array) -> Array:
            return np.asarray(bias - mean * factor)

        gain = layer.tensors.get("weight") or Tensor.of(1.0)
        factor, bias = derive(variance.shape, scale, variance, gain), layer.tensors.get("bias")
        parts: tuple[Tensor | None, ...] = (mean, factor, bias)
        if self.fused:
            parts = (None, factor, derive(mean.shape, shift, mean, factor, bias or Tensor.of(0.0)))
        return folding.apply(
            ops.Affine(*(part and scope.per_channel(part, x, self.channels) for part in parts)), x
        )


class LastAxesNorm(Norm, frozen=True, kw_only=True):
    """Normalise the last `axes` axes; by default as many as the weights have."""

    is_centred: ClassVar[bool]

    axes: Size | None = None

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        x, tensors = as_float(inputs[0]), scope.layer(self.weights).tensors
        scale, bias = tensors.get("weight"), tensors.get("bias")
        sizes = x.shape[-(self.axes or (scale or bias or Tensor.of([1])).ndim) :]
        scale = scale or Tensor.of(np.ones(shapes.known(sizes)))
        shapes.require(scale.ndim == len(sizes), f"its weights do not have {len(sizes)} axes")
        return folding.apply(ops.LayerNorm(scale, bias, self._epsilon(scope), self.is_centred), x)


class LayerNorm(LastAxesNorm, tag="layer_norm", frozen=True, kw_only=True):
    """Subtract the mean of the last axes and divide by their deviation."""

    is_centred = True


class RmsNorm(LastAxesNorm, tag="rms_norm", frozen=True, kw_only=True):
    """A layer norm that does not subtract the mean."""

    is_centred = False


class GroupNorm(Norm, tag="group_norm", frozen=True, kw_only=True):
    """Normalise each group of channels over the whole image. With a group a channel, an instance norm."""

    groups: Size
    channels: Channels | None = None

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        x, tensors = as_float(inputs[0]), scope.layer(self.weights).tensors
        place = 0 if scope.channels(self.channels) == "first" else len(x.shape) - 1
        x = moved(x, place, 0)
        x = combined("subtract", x, self._group_means(x))
        variance = self._group_means(combined("multiply", x, x))
        variance = folding.apply(
            ops.Affine(shift=Tensor.of(self._epsilon(scope, like="layer_norm"))), variance
        )
        x = combined("divide", x, folding.apply(ops.Unary("sqrt"), variance))
        scale, shift = (
            part and scope.per_channel(part, x, "first") for part in map(tensors.get, ("weight", "bias"))
        )
        return moved(folding.apply(ops.Affine(None, scale, shift), x), 0, place)

    def _group_means(self, x: ir.Value) -> ir.Value:
        """For each channel, the mean of its group. The image's size need not be known."""
        (count,), spatial = shapes.known(x.shape[:1]), tuple(range(1, len(x.shape)))
        shapes.require(count % self.groups == 0, f"{self.groups} groups do not divide {count} channels")
        if spatial:
            x = folding.apply(ops.Reduce("mean", spatial, keep=True), x)
        if count == self.groups:
            return x
        grouped = (self.groups, count // self.groups)
        for op in (
            ops.Reshape(grouped),
            ops.Reduce("mean", (1,), keep=True),
            ops.Expand(grouped),
            ops.Reshape((count, *[1] * len(spatial))),
        ):
            x = folding.apply(op, x)
        return x


class Standardize(Weighted, tag="standardize", frozen=True, kw_only=True):
    """Keras's Normalization: (x - mean) / max(sqrt(variance), 1e-7), or with `invert` its inverse."""

    invert: bool = False

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        mean, variance = map(scope.layer(self.weights).tensor, ("mean", "variance"))
        deviation = derive(variance.shape, lambda v: np.maximum(np.sqrt(v), 1e-7), variance)
        if self.invert:
            return folding.apply(ops.Affine(None, deviation, mean), as_float(inputs[0]))
        return folding.apply(
            ops.Affine(mean, derive(variance.shape, np.reciprocal, deviation)), as_float(inputs[0])
        )
