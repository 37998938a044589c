"""Entries that bring an image to a given size. Each axis is resized by itself, with fixed weights."""

from typing import Annotated, Literal, TypeAlias

import numpy as np
from msgspec import Meta

from ... import ir, limits
from ...ir import folding, ops, shapes
from ...ir.tensor import Array, Tensor
from ..scope import Scope
from .entry import Sizes, moved
from .products import product
from .windows import Spatial, for_each_axis

Factor: TypeAlias = Annotated[float, Meta(gt=0, le=1 << 12)]


class Resize(Spatial, tag="resize", frozen=True, kw_only=True):
    """To a `size`, or by a `factor`, as torch's interpolate does it.

    `nearest` takes the entry at or before each place, and `nearest_exact` the one under its centre.
    """

    size: Sizes | None = None
    factor: Factor | list[Factor] | None = None
    mode: Literal["nearest", "nearest_exact", "linear", "cubic"] = "nearest"
    align_corners: bool = False

    def lower_channels_first(self, scope: Scope, x: ir.Value) -> ir.Value:
        shapes.require(bool(self.size or self.factor), "it needs a size or a factor")
        factors, sizes = for_each_axis(self.factor, x), for_each_axis(self.size, x)
        if self.mode.startswith("nearest") and (whole := _whole_factors(x.shape[1:], factors, sizes)):
            return folding.apply(ops.Upsample(whole), x)
        for axis, (old, factor, size) in enumerate(
            zip(shapes.known(x.shape[1:]), factors, sizes, strict=True), 1
        ):
            new = size or int(old * factor)
            shapes.require(new > 0, "its result holds nothing")
            limits.VALUE_SIZE.check(old * new, "a resizing")
            step = 1 / factor if factor else old / new
            if self.mode.startswith("nearest"):
                x = folding.apply(ops.Take(axis, Tensor.of(self._nearest(old, new, step))), x)
            elif new != old or self.mode == "cubic":
                x = _mixed(x, axis, self._shares(old, new, step))
        return x

    def _nearest(self, old: int, new: int, step: float) -> Array:
        if self.mode == "nearest" and new in (old, 2 * old):  # torch ignores the factor then
            return np.arange(new) * old // new
        # In float32, since that decides on which side of an edge a place falls.
        places = np.arange(new, dtype=np.float32) + (0.5 if self.mode == "nearest_exact" else 0)
        return np.asarray(np.minimum(places * np.float32(step), old - 1), np.int64)

    def _shares(self, old: int, new: int, step: float) -> Array:
        """[old, new]: how much of each old entry goes into each new one."""
        places = np.linspace(0, old - 1, new) if self.align_corners else (np.arange(new) + 0.5) * step - 0.5
        shares = np.zeros((old, new))
        for offset in (0, 1) if self.mode == "linear" else (-1, 0, 1, 2):
            neighbours = np.floor(places).astype(np.int64) + offset
            distance = np.abs(places - neighbours)
            share = 1 - distance if self.mode == "linear" else _cubic(distance)
            np.add.at(shares, (neighbours.clip(0, old - 1), np.arange(new)), share)
        return shares


def _whole_factors(
    image: ops.Shape, factors: tuple[float | None, ...], sizes: tuple[int | None, ...]
) -> tuple[int, ...] | None:
    """The factors, if each entry is only repeated. Then the image's size need not be known."""
    whole = []
    for old, factor, size in zip(image, factors, sizes, strict=True):
        ratio = factor or (size / old if size and old else 0)
        if ratio < 1 or ratio != int(ratio) or (size and old and size != old * ratio):
            return None
        whole.append(int(ratio))
    return tuple(whole)


def _cubic(distance: Array) -> Array:
    """Keys's cubic kernel, with the -0.75 that torch and OpenCV use."""
    a = -0.75
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.asarray(np.where(distance <= 1, near, far))


def _mixed(x: ir.Value, axis: int, shares: Array) -> ir.Value:
    last = len(x.shape) - 1
    return moved(product(moved(x, axis, last), folding.known(Tensor.of(shares))), last, axis)


class AdaptivePool(Spatial, tag="adaptive_pool", frozen=True, kw_only=True):
    """Pool to a `size`, with windows that may differ by one entry and overlap."""

    kind: Literal["max", "average"]
    size: Sizes

    def lower_channels_first(self, scope: Scope, x: ir.Value) -> ir.Value:
        pairs = list(zip(shapes.known(x.shape[1:]), for_each_axis(self.size, x), strict=True))
        if all(old % new == 0 for old, new in pairs):
            size = tuple(old // new for old, new in pairs)
            window = ops.Window(size, size, (1,) * len(size), ((0, 0),) * len(size))
            return folding.apply(ops.Pool(self.kind, window), x)
        for axis, (old, new) in enumerate(pairs, 1):
            limits.VALUE_SIZE.check(old * new, "an adaptive pool")
            starts, stops = np.arange(new) * old // new, -(-np.arange(1, new + 1) * old // new)
            if self.kind == "average":
                entries = np.arange(old)[:, None]
                x = _mixed(x, axis, ((starts <= entries) & (entries < stops)) / (stops - starts))
            else:  # a short window repeats its last entry
                indices = np.minimum(starts[:, None] + np.arange((stops - starts).max()), stops[:, None] - 1)
                x = folding.apply(ops.Take(axis, Tensor.of(indices)), x)
                x = folding.apply(ops.Reduce("max", (axis + 1,), keep=False), x)
        return x
