"""Convolutions, pools and resizing as ONNX nodes."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from ..adapters import ir
from ..adapters.ir import ops
from .graph import LOWEST, Graph
from .inputs import Inputs


def _attributes(window: ops.Window) -> dict[str, Sequence[int]]:
    pads = [pair[side] for side in (0, 1) for pair in window.fixed_pads]
    return {"kernel_shape": window.size, "strides": window.strides, "pads": pads}


def conv(g: Graph, op: ops.Conv | ops.ConvTranspose, inputs: Inputs) -> str:
    window = op.window(inputs.values[0].shape[2:], inputs.values[1].shape)
    extra = {"output_padding": op.extra(window)} if isinstance(op, ops.ConvTranspose) else {}
    settings = {"group": op.groups, "dilations": window.dilations, **_attributes(window), **extra}
    return g.add(type(op).__name__, *inputs.all(), **settings)


def pool(g: Graph, op: ops.Pool, inputs: Inputs) -> str:
    x, window = inputs[0], op.window(inputs.values[0].shape[2:])
    if op.kind == "average":
        return g.add("AveragePool", x, **_attributes(window))
    if any(map(any, window.pads)) and not _may_pad_itself(window):
        x = g.pad(x, [(0, 0), (0, 0), *window.pads], g.constant(LOWEST))
        window = replace(window, pads=((0, 0),) * len(window.size))
    dilations = {"dilations": window.dilations} if max(window.dilations) > 1 else {}
    return g.add("MaxPool", x, **_attributes(window), **dilations)


def _may_pad_itself(window: ops.Window) -> bool:
    """onnx's evaluator misplaces a MaxPool's padding, unless it has a stride and pads all sides alike."""
    first, *others = (size for pair in window.pads for size in pair)
    is_even = (
        isinstance(first, int) and all(size == first for size in others) and 2 * first <= min(window.size)
    )
    return is_even and min(window.strides) > 1 and max(window.dilations) == 1


def resize(g: Graph, op: ops.Resize, inputs: Inputs) -> str:
    x, (old, new) = inputs[0], (inputs.values[0].shape, inputs.node.results[0].shape)
    axes = list(zip(old[2:], new[2:], op.factors(old[2:]), strict=True))
    scales = [_scale(*axis) for axis in axes]
    factors = [1.0, 1.0, *filter(None, scales)]
    unused = g.constant([]) if g.opset < 13 else ""  # only optional from opset 13
    if op.mode.startswith("nearest"):
        if not all(scale and scale.is_integer() for scale in scales):
            for axis, sizes in enumerate(axes, 2):
                x = g.add("Gather", x, _nearest(g, *sizes, op.mode == "nearest_exact"), axis=axis)
            return x
        settings = {
            "mode": "nearest",
            "coordinate_transformation_mode": "asymmetric",
            "nearest_mode": "floor",
        }
        return g.add("Resize", x, unused, g.constant(factors), **settings)
    settings = {
        "mode": op.mode,
        "coordinate_transformation_mode": "align_corners" if op.align_corners else "half_pixel",
    }
    # With corners aligned a factor only gives the size, and onnx's evaluator would use it for the places too.
    is_scaled = op.factor is not None and not op.align_corners
    if is_scaled and old == new and (growth := max(factors) - 1) > 0:
        # onnxruntime copies an image whose size stays the same, so it is made to grow and is cut afterwards.
        ends = [math.ceil(1 / growth) if factor == max(factors) else 0 for factor in factors]
        x = g.add("Pad", x, g.integers(*[0] * len(old), *ends), mode="edge")
        x = g.add("Resize", x, unused, g.constant(factors), **settings)
        return g.add(
            "Slice", x, g.integers(*[0] * len(axes)), g.integers(*new[2:]), g.integers(*range(2, len(old)))
        )
    if all(scales) and (is_scaled or all(scale and scale.is_integer() for scale in scales)):
        return g.add("Resize", x, unused, g.constant(factors), **settings)
    return g.add("Resize", x, unused, unused, g.integers(*new), **settings)


def _scale(old: ir.Size, new: ir.Size, factor: float | None) -> float | None:
    """A float32 by which a runtime gets from the old size to the new one, if there is one."""
    if factor is None:
        return next((float(times) for times in range(1, 33) if old * times == new), None)
    scale = np.float32(factor)
    return float(scale if float(scale) >= factor else np.nextafter(scale, np.float32(np.inf)))


def _nearest(g: Graph, old: ir.Size, new: ir.Size, factor: float | None, is_centred: bool) -> str:
    """The index of each new entry. Resize rounds otherwise than torch, where a place falls on an edge."""
    if isinstance(old, int) and isinstance(new, int):
        places = np.arange(new, dtype=np.float32) + np.float32(is_centred / 2)
        return g.constant(
            np.minimum(places * np.float32(1 / factor if factor else old / new), old - 1), "int64"
        )
    sizes = [g.cast(g.scalar(size), "float32") for size in (old, new, old - 1)]
    step = g.constant(1 / factor) if factor else g.add("Div", *sizes[:2])
    centres = g.add("Add", g.cast(g.range(new), "float32"), g.constant(is_centred / 2))
    return g.cast(g.add("Min", g.add("Mul", centres, step), sizes[2]), "int64")


def grid_sample(g: Graph, op: ops.GridSample, inputs: Inputs) -> str:
    """Its default mode is the linear one, under whichever name an opset has for that."""
    g.require_opset(16, "samples an image on a grid")
    return g.add("GridSample", *inputs.all(), padding_mode=op.padding, align_corners=int(op.align_corners))
