"""Operators that onnx's evaluator gets wrong, runs one number at a time in Python, or runs in vast memory.

They follow the ONNX specification and read only the node's own attributes, so they know nothing of the IR.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from onnx.reference.op_run import OpRun
from onnx.reference.ops import op_conv

_FEW_COLUMNS = 1 << 17


class Conv(op_conv.Conv):
    """The evaluator's own takes 30 bytes for each number in each window. A large image goes tap by tap."""

    op_domain = ""

    def _run(self, x: Any, weight: Any, bias: Any = None, **attributes: Any) -> Any:  # type: ignore[override]
        size, groups = weight.shape[2:], attributes["group"]
        if x.size * math.prod(size) <= _FEW_COLUMNS:
            own: Any = super()._run
            return own(x, weight, bias, **attributes)
        windows = _windows(x, size, attributes, 0)
        total = np.zeros((len(x), len(weight), *windows.shape[2 : x.ndim]), x.dtype)
        for tap in np.ndindex(*size):
            kernel = np.ascontiguousarray(weight[..., *tap]).reshape(groups, -1, weight.shape[1])
            under = np.ascontiguousarray(windows[..., *tap]).reshape(len(x), groups, weight.shape[1], -1)
            total += (kernel @ under).reshape(total.shape)
        return (total if bias is None else total + bias.reshape(-1, *[1] * len(size)),)


class MaxPool(OpRun):
    """The evaluator's own takes seconds for each image of a ResNet."""

    op_domain = ""

    def _run(self, x: Any, **attributes: Any) -> Any:
        if attributes["ceil_mode"]:
            raise NotImplementedError("a MaxPool that rounds its size up")
        size = attributes["kernel_shape"]
        windows = _windows(x, size, attributes, -np.inf)
        return (functools.reduce(np.maximum, (windows[..., *tap] for tap in np.ndindex(*size))),)


def _windows(x: Any, size: Sequence[int], attributes: Mapping[str, Any], fill: float) -> Any:
    """A view of [samples, channels, *places, *size]."""
    rank = len(size)
    strides, dilations = (attributes[name] or [1] * rank for name in ("strides", "dilations"))
    if any(pads := attributes["pads"] or []):
        x = np.pad(x, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)], constant_values=fill)
    spans = tuple((k - 1) * gap + 1 for k, gap in zip(size, dilations, strict=True))
    windows = sliding_window_view(x, spans, tuple(range(2, x.ndim)))
    return windows[:, :, *(slice(None, None, step) for step in (*strides, *dilations))]


class ConvTranspose(OpRun):
    """The evaluator's own is as slow, and misplaces groups. This spreads the input out and correlates."""

    op_domain = ""

    def _run(self, x: Any, weight: Any, bias: Any = None, **attributes: Any) -> Any:
        rank, groups = x.ndim - 2, attributes["group"]
        strides, dilations, pads = attributes["strides"], attributes["dilations"], attributes["pads"]
        reach = [(k - 1) * gap for k, gap in zip(weight.shape[2:], dilations, strict=True)]
        inner = [(n - 1) * step + 1 for n, step in zip(x.shape[2:], strides, strict=True)]
        sizes = [inner[i] + reach[i] + attributes["output_padding"][i] for i in range(rank)]
        spread = np.zeros((*x.shape[:2], *np.add(sizes, reach)), x.dtype)
        spread[:, :, *(slice(reach[i], reach[i] + inner[i], strides[i]) for i in range(rank))] = x
        kept = [sizes[i] - pads[i] - pads[rank + i] for i in range(rank)]
        total = 0
        for tap in np.ndindex(*weight.shape[2:]):
            starts = [reach[i] - tap[i] * dilations[i] + pads[i] for i in range(rank)]
            under = spread[:, :, *(slice(start, start + n) for start, n in zip(starts, kept, strict=True))]
            kernel = weight[:, :, *tap].reshape(groups, -1, weight.shape[1]).transpose(0, 2, 1)
            total = total + kernel @ under.reshape(len(x), groups, kernel.shape[2], -1)
        result = np.reshape(total, (len(x), -1, *kept))
        return (result if bias is None else result + bias.reshape(-1, *[1] * rank),)


class GridSample(OpRun):
    """The evaluator's own goes point by point. The builder asks only for the linear mode, on images."""

    op_domain = ""

    def _run(self, x: Any, grid: Any, **attributes: Any) -> Any:
        if attributes["mode"] not in ("bilinear", "linear"):
            raise NotImplementedError(f"a GridSample in the mode {attributes['mode']}")
        sizes, padding = np.array(x.shape[:1:-1]), attributes["padding_mode"]
        if padding == "reflection":  # the grid's own edges, -1 and 1, are the mirrors
            grid = np.abs((grid - 1) % 4 - 2) - 1
        places = (grid + 1) / 2 * (sizes - 1) if attributes["align_corners"] else ((grid + 1) * sizes - 1) / 2
        # In a frame of zeros, whose far side is two entries wide so that each place has one after it.
        framed = np.pad(x.transpose(0, 2, 3, 1), [(0, 0), (1, 2), (1, 2), (0, 0)])
        places = 1 + (places.clip(-1, sizes) if padding == "zeros" else places.clip(0, sizes - 1))
        left, top = np.moveaxis(np.nan_to_num(places).astype(np.int64), -1, 0)
        across, down = np.split(places % 1, 2, -1)
        samples = np.arange(len(x))[:, None, None]
        upper, lower = (
            framed[samples, row, left] * (1 - across) + framed[samples, row, left + 1] * across
            for row in (top, top + 1)
        )
        return ((upper * (1 - down) + lower * down).transpose(0, 3, 1, 2).astype(x.dtype),)


class ScatterElements(OpRun):
    """The evaluator's own goes number by number, and knows no `mul`."""

    op_domain = ""

    def _run(self, data: Any, indices: Any, updates: Any, **attributes: Any) -> Any:
        places = list(np.indices(indices.shape))
        places[attributes["axis"]] = indices % data.shape[attributes["axis"]]
        flat, result = np.ravel_multi_index(places, data.shape).ravel(), data.flatten()
        reductions = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
        if reduction := reductions.get(attributes.get("reduction", "none")):
            reduction.at(result, flat, updates.ravel())
        else:
            result[flat] = updates.ravel()
        return (result.reshape(data.shape),)


class DequantizeLinear(OpRun):
    """The evaluator has none before opset 19."""

    op_domain = ""

    def _run(self, x: Any, scale: Any, zero_point: Any, **attributes: Any) -> Any:
        shape = [-1 if scale.ndim and axis == attributes["axis"] else 1 for axis in range(x.ndim)]
        return ((x.astype(scale.dtype) - zero_point.reshape(shape)) * scale.reshape(shape),)


KERNELS: list[type[OpRun]] = [Conv, MaxPool, ConvTranspose, GridSample, ScatterElements, DequantizeLinear]
