"""Operators that onnx's evaluator gets wrong, runs one number at a time in Python, or runs in vast memory.

They follow the ONNX specification and read only the node's own attributes, so they know nothing of the IR.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from onnx.reference.op_run import OpRun
from onnx.reference.ops import op_conv

_MOST_COLUMNS = 1 << 24


class Conv(op_conv.Conv):
    """The evaluator's own, on bands of a large image. It takes 30 bytes for each number in each window."""

    op_domain = ""

    def _run(self, x: Any, weight: Any, bias: Any = None, **attributes: Any) -> Any:  # type: ignore[override]
        run: Any = super()._run
        taps = math.prod(weight.shape[2:])
        if x.size * taps <= _MOST_COLUMNS:
            return run(x, weight, bias, **attributes)
        rank = x.ndim - 2
        x = _padded(x, attributes["pads"] or [0] * 2 * rank, 0)
        stride, gap = ((attributes[name] or [1])[0] for name in ("strides", "dilations"))
        span = (weight.shape[2] - 1) * gap + 1
        lines = max(_MOST_COLUMNS // (x[:, :, 0].size * taps), 1)
        bands = (
            x[:, :, top : top + (lines - 1) * stride + span]
            for top in range(0, x.shape[2] - span + 1, lines * stride)
        )
        return (
            np.concatenate([run(band, weight, bias, **attributes | {"pads": None})[0] for band in bands], 2),
        )


def _padded(x: Any, pads: Sequence[int], fill: float) -> Any:
    pairs = zip(pads[: x.ndim - 2], pads[x.ndim - 2 :], strict=True)
    return np.pad(x, [(0, 0), (0, 0), *pairs], constant_values=fill) if any(pads) else x


class MaxPool(OpRun):
    """The evaluator's own takes seconds for each image of a ResNet."""

    op_domain = ""

    def _run(self, x: Any, **attributes: Any) -> Any:
        if attributes["ceil_mode"]:
            raise NotImplementedError("a MaxPool that rounds its size up")
        x = _padded(x, attributes["pads"], -np.inf)
        size, strides = attributes["kernel_shape"], attributes["strides"]
        dilations = attributes["dilations"] or [1] * len(size)
        spans = tuple((k - 1) * gap + 1 for k, gap in zip(size, dilations, strict=True))
        windows = sliding_window_view(x, spans, tuple(range(2, x.ndim)))
        windows = windows[:, :, *(slice(None, None, step) for step in (*strides, *dilations))]
        return (np.maximum.reduce([windows[..., *tap] for tap in np.ndindex(*size)]),)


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
