"""Convolutions, pools and upsampling as ONNX nodes."""

from collections.abc import Sequence

from msgspec.structs import replace

from ..adapters.ir import ops
from .graph import LOWEST, Graph


def _attributes(window: ops.Window) -> dict[str, Sequence[int]]:
    pads = [pair[side] for side in (0, 1) for pair in window.pads]
    return {"kernel_shape": window.size, "strides": window.strides, "pads": pads}


def _filters(g: Graph, op: ops.Conv | ops.ConvTranspose) -> list[str]:
    weight = g.matrix(op.weight, op.matrices()["weight"])
    return [weight, g.vector(op.bias, "bias")] if op.bias else [weight]


def conv(g: Graph, op: ops.Conv, x: str) -> str:
    window = op.window
    return g.add(
        "Conv", x, *_filters(g, op), group=op.groups, dilations=window.dilations, **_attributes(window)
    )


def conv_transpose(g: Graph, op: ops.ConvTranspose, x: str) -> str:
    return g.add(
        "ConvTranspose",
        x,
        *_filters(g, op),
        group=op.groups,
        dilations=op.window.dilations,
        output_padding=op.extra,
        **_attributes(op.window),
    )


def pool(g: Graph, op: ops.Pool, x: str) -> str:
    window = op.window
    unpadded = _attributes(replace(window, pads=((0, 0),) * len(window.size)))
    if op.kind == "max":  # onnx's evaluator misplaces a MaxPool's own padding
        dilations = {"dilations": window.dilations} if max(window.dilations) > 1 else {}
        return g.add("MaxPool", _padded(g, x, window, LOWEST), **unpadded, **dilations)
    if op.count_padding:  # Unity ignores count_include_pad
        return g.add("AveragePool", _padded(g, x, window, 0), **unpadded)
    return g.add("AveragePool", x, **_attributes(window))


def _padded(g: Graph, x: str, window: ops.Window, fill: float) -> str:
    pads = [size for side in (0, 1) for size in (0, 0, *(pair[side] for pair in window.pads))]
    return g.add("Pad", x, g.integers(*pads), g.constant(fill)) if any(pads) else x


def upsample(g: Graph, x: str, factors: Sequence[int]) -> str:
    region = g.constant([]) if g.opset < 13 else ""  # unused, and only optional from opset 13
    return g.add(
        "Resize",
        x,
        region,
        g.constant([1, 1, *factors]),
        mode="nearest",
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )
