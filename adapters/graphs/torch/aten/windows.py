"""Convolutions, pools and resizing."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import numpy as np

from .... import limits
from ....errors import RefusedError
from ....ir import shapes
from ....spec import spec
from ...flow import indexing, layers, products, views
from ...flow.flow import Flow, Graph, UnsupportedError
from .table import TABLE, Argument, aten, sizes
from .unpooling import max_pool_indices
from .views import pad


def _spatial(g: Graph, entry: spec.Entry, x: Flow, rank: int) -> Flow:
    if rank > 2:
        raise UnsupportedError("a 3-D layer")
    if x.rank == rank + 1 and x.batch and not isinstance(entry, spec.Convolution):
        # A pool takes the first axis for the channels of a lone sample, and treats each by itself.
        return views.squeeze(g, layers.apply(g, entry, views.unsqueeze(g, x, 1), rank + 1), [1])
    if isinstance(entry, spec.Convolution) and x.rank > rank:
        shapes.require(x.shape[-rank - 1] is not None, "a convolution's channels are of no known size")
    return layers.apply(g, entry, x, rank + 1)


@aten("conv1d", "conv2d", "_convolution_mode")
def conv(
    g: Graph,
    input: Flow,
    weight: Flow,
    bias: Flow | None = None,
    stride: Argument = 1,
    padding: Argument = 0,
    dilation: Argument = 1,
    groups: int = 1,
) -> Flow:
    entry = spec.Conv(
        weights=g.weights(weight=weight, bias=bias),
        stride=sizes(stride),
        padding=sizes(padding),
        dilation=sizes(dilation),
        groups=groups,
        layout=g.layout("out_in"),
        channels=g.channels("first"),
    )
    return _spatial(g, entry, input, weight.rank - 2)


@aten("conv_transpose1d", "conv_transpose2d")
def conv_transpose(
    g: Graph,
    input: Flow,
    weight: Flow,
    bias: Flow | None = None,
    stride: Argument = 1,
    padding: Argument = 0,
    output_padding: Argument = 0,
    groups: int = 1,
    dilation: Argument = 1,
) -> Flow:
    entry = spec.ConvTranspose(
        weights=g.weights(weight=weight, bias=bias),
        stride=sizes(stride),
        padding=sizes(padding),
        output_padding=sizes(output_padding),
        dilation=sizes(dilation),
        groups=groups,
        layout=g.layout("out_in"),
        channels=g.channels("first"),
    )
    return _spatial(g, entry, input, weight.rank - 2)


@aten("convolution", "_convolution")
def convolution(g: Graph, input: Flow, weight: Flow, bias: Flow | None, *settings: Argument) -> Flow:
    stride, padding, dilation, transposed, output_padding, groups = settings[:6]
    if transposed:
        return conv_transpose(g, input, weight, bias, stride, padding, output_padding, groups, dilation)
    return conv(g, input, weight, bias, stride, padding, dilation, groups)


def max_pool(
    rank: int,
    g: Graph,
    self: Flow,
    kernel_size: Argument,
    stride: Argument = (),
    padding: Argument = 0,
    dilation: Argument = 1,
    ceil_mode: bool = False,
) -> Flow:
    entry = spec.MaxPool(
        size=sizes(kernel_size),
        stride=sizes(stride or kernel_size),
        padding=sizes(padding),
        dilation=sizes(dilation),
        ceil=ceil_mode,
        channels=g.channels("first"),
    )
    return _spatial(g, entry, self, rank)


def max_pool_with_indices(
    rank: int, g: Graph, self: Flow, *settings: Argument, **named: Argument
) -> tuple[Flow, Flow | RefusedError]:
    """If the indices cannot be had, that matters only where they are read."""
    pooled = max_pool(rank, g, self, *settings, **named)
    if None in self.shape:
        return pooled, UnsupportedError("the indices of a max pool over an image of any size")
    try:
        return pooled, max_pool_indices(rank, g, pooled, self, *settings, **named)
    except RefusedError as error:
        return pooled, error


def avg_pool(
    rank: int,
    g: Graph,
    self: Flow,
    kernel_size: Argument,
    stride: Argument = (),
    padding: Argument = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Flow:
    entry = spec.AveragePool(
        size=sizes(kernel_size),
        stride=sizes(stride or kernel_size),
        padding=sizes(padding),
        ceil=ceil_mode,
        count_padding=count_include_pad,
        divisor=divisor_override,
        channels=g.channels("first"),
    )
    return _spatial(g, entry, self, rank)


@aten()
def avg_pool3d(
    g: Graph, self: Flow, kernel_size: Argument, stride: Argument = (), padding: Argument = 0, *rest: Argument
) -> Flow:
    """Only as a local response norm uses it: along the first of the three axes."""
    if (
        list(kernel_size[1:]) != [1, 1]
        or sizes(stride) not in (1, [1, 1, 1])
        or sizes(padding) not in (0, [0, 0, 0])
    ):
        raise UnsupportedError("a 3-D layer")
    y = avg_pool(2, g, views.regroup(g, self, self.rank - 2, self.rank, [-1]), kernel_size[:2], 1, 0, *rest)
    return views.regroup(g, y, y.rank - 1, y.rank, shapes.spelled(self.shape[-2:]))


def adaptive_pool(
    kind: Literal["max", "average"], rank: int, g: Graph, self: Flow, output_size: Argument
) -> Flow:
    size, channels = sizes(output_size), g.channels("first")
    if isinstance(size, list):  # None keeps an axis's size
        size = [new or self.size(dim) for dim, new in enumerate(size, start=-rank)]
    entry: spec.Entry = spec.AdaptivePool(kind=kind, size=size, channels=channels)
    if size in (1, [1, 1]):
        entry = (spec.GlobalMaxPool if kind == "max" else spec.GlobalAveragePool)(
            keep=True, channels=channels
        )
    return _spatial(g, entry, self, rank)


def _with_indices(pool: Callable[..., Flow]) -> Callable[..., tuple[Flow, UnsupportedError]]:
    return lambda *arguments, **settings: (
        pool(*arguments, **settings),
        UnsupportedError("the indices of an adaptive max pool"),
    )


for _rank in (1, 2):
    TABLE[f"max_pool{_rank}d"] = partial(max_pool, _rank)
    TABLE[f"max_pool{_rank}d_with_indices"] = partial(max_pool_with_indices, _rank)
    TABLE[f"avg_pool{_rank}d"] = partial(avg_pool, _rank)
    TABLE[f"adaptive_avg_pool{_rank}d"] = partial(adaptive_pool, "average", _rank)
    TABLE[f"adaptive_max_pool{_rank}d"] = _with_indices(partial(adaptive_pool, "max", _rank))
TABLE["_adaptive_avg_pool2d"] = TABLE["adaptive_avg_pool2d"]


def upsample(mode: Argument, g: Graph, input: Flow, output_size: Argument, *settings: Argument) -> Flow:
    """After the size come `align_corners`, except for `nearest`, and then the factors."""
    align_corners, given = (False, settings) if mode.startswith("nearest") else (settings[0], settings[1:])
    factors = given[0] if given and isinstance(given[0], list) else list(given)
    entry = spec.Resize(
        size=sizes(output_size) if output_size else None,
        factor=factors if factors and None not in factors else None,
        mode=mode,
        align_corners=align_corners,
        channels=g.channels("first"),
    )
    return _spatial(g, entry, input, input.rank - 2)


_MODES = {
    "upsample_nearest1d": "nearest",
    "upsample_nearest2d": "nearest",
    "_upsample_nearest_exact1d": "nearest_exact",
    "_upsample_nearest_exact2d": "nearest_exact",
    "upsample_linear1d": "linear",
    "upsample_bilinear2d": "linear",
    "upsample_bicubic2d": "cubic",
}
TABLE.update({name: partial(upsample, mode) for name, mode in _MODES.items()})


def _patches(
    image: Sequence[int], kernel: Sequence[int], dilation: Sequence[int], stride: Sequence[int]
) -> list[Argument]:
    """For each axis of a padded image, [kernel, placements]: the entries under the window."""
    limits.VALUE_SIZE.check(max(image) ** 2 * max(kernel), "a sliding window")
    axes = zip(image, kernel, dilation, stride, strict=True)
    return [gap * np.arange(k)[:, None] + np.arange(0, n - gap * (k - 1), step) for n, k, gap, step in axes]


@aten()
def im2col(
    g: Graph, self: Flow, kernel_size: Argument, dilation: Argument, padding: Argument, stride: Argument
) -> Flow:
    x = pad(g, self, [padding[1], padding[1], padding[0], padding[0]])
    rows, columns = _patches(shapes.known(x.shape[-2:]), kernel_size, dilation, stride)
    x = indexing.take(g, indexing.take(g, x, -2, g.literal(rows)), -1, g.literal(columns))
    x = views.swap_axes(g, x, -3, -2)  # channels, then the kernel's axes, then the placements'
    return views.regroup(g, x, x.rank - 5, x.rank, [-1, rows.shape[1] * columns.shape[1]])


@aten()
def col2im(g: Graph, self: Flow, output_size: Argument, kernel_size: Argument, *settings: Argument) -> Flow:
    dilation, padding, stride = settings
    padded = [n + 2 * margin for n, margin in zip(output_size, padding, strict=True)]
    rows, columns = _patches(padded, kernel_size, dilation, stride)
    x = views.regroup(g, self, self.rank - 2, self.rank, [-1, *kernel_size, rows.shape[1], columns.shape[1]])
    onto = [
        g.literal((places[..., None] == margin + np.arange(n)).astype(float))
        for places, margin, n in zip((rows, columns), padding, output_size, strict=True)
    ]
    return products.einsum(g, "...ijab,iah,jbw->...hw", [x, *onto])
