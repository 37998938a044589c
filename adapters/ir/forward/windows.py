"""Convolutions, pools and resizing, on [samples, channels, *image]."""

import functools
import itertools
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .. import ops, shapes
from ..tensor import Array

_MOST_COLUMNS = 1 << 20  # of numbers, for one product of a convolution
# Convolutions are the longest single task of an image model's export. The blocks are the same on every
# machine, and so are the results.
_THREADS = 2
_WORTH_THREADS = 1 << 26  # multiplications


def _windows(window: ops.Window, x: Array, fill: float) -> Array:
    """A view of [*kernel, *x.shape[:2], *placements]: what lies under each position of the kernel."""
    if any(map(any, window.pads)):
        x = np.pad(x, [(0, 0), (0, 0), *window.fixed_pads], constant_values=fill)
    rank = len(window.size)
    view = sliding_window_view(x, window.spans, tuple(range(2, x.ndim)))
    view = view[:, :, *(slice(None, None, step) for step in (*window.strides, *window.dilations))]
    return np.moveaxis(view, range(-rank, 0), range(rank))


def _taps(window: ops.Window, x: Array, fill: float) -> Iterator[Array]:
    windows = _windows(window, x, fill)
    return (windows[position] for position in np.ndindex(window.size))


def conv(op: ops.Conv, x: Array, weight: Array, bias: Array | None = None) -> Array:
    """One product for each block of samples, or band of a large image, with its windows as columns.

    The result has its channels first in memory, so the next layer finds the columns of all samples in a run.
    """
    kernel = weight.astype(np.float64).reshape(op.groups, len(weight) // op.groups, -1)
    rank = x.ndim - 2
    # [channels, *kernel, samples, *placements]
    windows = np.moveaxis(_windows(op.window(x.shape[2:], weight.shape), x, 0), rank + 1, 0)
    height, *rest = image = windows.shape[-rank:]
    line, rows = math.prod(rest), op.groups * kernel.shape[2]
    y = np.empty((*kernel.shape[:2], len(x) * height * line))
    lines = max(1, _MOST_COLUMNS // (rows * line))
    samples = max(1, min(lines // height, math.ceil(len(x) / _THREADS)))

    def fill(first: int, top: int) -> None:
        part = windows[*[slice(None)] * (rank + 1), first : first + samples, top : top + lines]
        columns = part.reshape(op.groups, kernel.shape[2], -1)
        start = (first * height + top) * line
        block = y[..., start : start + columns.shape[2]]
        with np.errstate(all="ignore"):  # each thread has its own setting
            np.matmul(kernel, columns, out=block)
            if bias is not None:
                block += bias.reshape(op.groups, -1, 1)

    blocks = itertools.product(range(0, len(x), samples), range(0, height, lines))
    if y.size * kernel.shape[2] < _WORTH_THREADS:
        list(itertools.starmap(fill, blocks))
    else:
        with ThreadPoolExecutor(_THREADS) as threads:
            list(threads.map(lambda block: fill(*block), blocks))
    return y.reshape(-1, len(x), *image).swapaxes(0, 1)


def conv_transpose(op: ops.ConvTranspose, x: Array, weight: Array, bias: Array | None = None) -> Array:
    image, window = x.shape[2:], op.window(x.shape[2:], weight.shape)
    result = shapes.known(op.shape_of(x.shape, weight.shape))
    whole = [size + sum(pads) for size, pads in zip(result[2:], window.fixed_pads, strict=True)]
    total = np.zeros((*result[:2], *whole))
    grouped = x.reshape(len(x), op.groups, -1, math.prod(image))
    for position in itertools.product(*map(range, window.size)):
        kernel = (
            np.moveaxis(weight, (0, 1), (-2, -1))[position]
            .astype(np.float64)
            .reshape(op.groups, -1, weight.shape[1])
        )
        axes = zip(position, image, window.strides, window.dilations, strict=True)
        places = [slice(i * gap, i * gap + (n - 1) * stride + 1, stride) for i, n, stride, gap in axes]
        total[:, :, *places] += (kernel.swapaxes(1, 2) @ grouped).reshape(len(x), -1, *image)
    kept = [slice(before, before + n) for n, (before, _) in zip(result[2:], window.fixed_pads, strict=True)]
    total = total[:, :, *kept]
    return total if bias is None else total + bias.reshape(-1, *[1] * len(image))


def pool(op: ops.Pool, x: Array) -> Array:
    window = op.window(x.shape[2:])
    if op.kind == "max":
        return functools.reduce(np.maximum, _taps(window, x, -np.inf))
    return np.asarray(sum(_taps(window, x, 0)) / sum(_taps(window, np.ones_like(x[:1, :1]), 0)))


def resize(op: ops.Resize, x: Array) -> Array:
    """One axis after another."""
    result = shapes.known(op.shape_of(x.shape))
    for axis, factor in enumerate(op.factors(x.shape[2:]), 2):
        old, new = x.shape[axis], result[axis]
        step = 1 / factor if factor else old / new
        if op.mode.startswith("nearest"):
            # In float32, since that decides on which side of an edge a place falls.
            places = np.arange(new, dtype=np.float32) + (0.5 if op.mode == "nearest_exact" else 0)
            x = x.take(np.minimum(places * np.float32(step), old - 1).astype(np.int64), axis)
            continue
        places = np.linspace(0, old - 1, new) if op.align_corners else (np.arange(new) + 0.5) * step - 0.5
        mixed = np.zeros(shapes.known(shapes.put(x.shape, axis, new)))
        for offset in (0, 1) if op.mode == "linear" else (-1, 0, 1, 2):
            neighbours = np.floor(places).astype(np.int64) + offset
            distance = np.abs(places - neighbours).reshape(-1, *[1] * (x.ndim - axis - 1))
            share = 1 - distance if op.mode == "linear" else _cubic(distance)
            mixed += share * x.take(neighbours.clip(0, old - 1), axis)
        x = mixed
    return x


def _cubic(distance: Array) -> Array:
    """Keys's cubic kernel, with the -0.75 that torch and OpenCV use."""
    a = -0.75
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.asarray(np.where(distance <= 1, near, far))


def grid_sample(op: ops.GridSample, x: Array, grid: Array) -> Array:
    """Between the four entries round each place."""
    rows, columns = (_neighbours(op, grid[..., 1 - axis], size) for axis, size in enumerate(x.shape[2:]))
    samples = np.arange(len(x))[:, None, None]
    corners = itertools.product(rows, columns)
    total = sum(x[samples, :, i, j] * (down * across)[..., None] for (i, down), (j, across) in corners)
    return np.moveaxis(np.asarray(total), -1, 1)


def _neighbours(op: ops.GridSample, grid: Array, size: int) -> list[tuple[Array, Array]]:
    """The index and the share of the entries before and after each place."""
    start, span = (0, size - 1) if op.align_corners else (-0.5, size)
    places = (grid + 1) / 2 * span
    if op.padding == "reflection" and span:
        places = span - np.abs(places % (2 * span) - span)
    places = places + start if op.padding == "zeros" else (places + start).clip(0, size - 1)
    found = []
    for index in (np.floor(places), np.floor(places) + 1):
        share = (1 - np.abs(places - index)) * ((index >= 0) & (index < size))
        found.append((np.nan_to_num(index).clip(0, size - 1).astype(np.int64), share))
    return found
