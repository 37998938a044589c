"""Convolutions and pools, on any number of spatial axes."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

from ....errors import RefusedError
from ....ir import Size, Value, apply, ops, shapes, sizes
from ....ir.formulas import indexing, layers, sampling, views
from ....ir.formulas.arithmetic import cast
from .table import TABLE, Argument, aten
from .unpooling import max_pool_indices, places_of_maxima

Pooling = Literal["max", "average"]


def _listed(setting: Argument) -> tuple[Argument, ...]:
    return tuple(setting) if isinstance(setting, tuple | list) else (setting,)


def _per_axis(setting: Argument, least: int = 1) -> Argument:
    """torch takes one number, or a list of one, for all axes. A padding may be a word."""
    if isinstance(setting, str):
        return setting
    numbers = shapes.known(_listed(setting))
    shapes.require(min(numbers) >= least, f"its window has a setting of {min(numbers)}")
    return numbers[0] if len(set(numbers)) == 1 else numbers


def _convolve(op: ops.Op, x: Value, weight: Value, bias: Value | None) -> Value:
    if x.rank == weight.rank - 1:  # a lone sample
        return views.squeeze(_convolve(op, views.unsqueeze(x, 0), weight, bias), [0])
    return layers.with_roles(op, x, weight, bias)


def _each_channel(op: ops.Op, x: Value, rank: int) -> Value:
    """The first axis of a lone sample holds its channels, which are treated as samples are."""
    if x.rank == rank + 1:
        return views.squeeze(_each_channel(op, views.unsqueeze(x, 1), rank), [1])
    shapes.require(x.rank == rank + 2, f"it takes {rank} spatial axes, but is given {shapes.show(x.shape)}")
    return apply(op, x)


@aten("conv1d", "conv2d", "conv3d", "_convolution_mode")
def conv(
    input: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Argument = 1,
    padding: Argument = 0,
    dilation: Argument = 1,
    groups: int = 1,
) -> Value:
    op = ops.Conv(
        stride=_per_axis(stride),
        padding=_per_axis(padding, 0) or "valid",
        dilation=_per_axis(dilation),
        groups=int(groups),
    )
    return _convolve(op, input, weight, bias)


@aten("conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
def conv_transpose(
    input: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Argument = 1,
    padding: Argument = 0,
    output_padding: Argument = 0,
    groups: int = 1,
    dilation: Argument = 1,
) -> Value:
    op = ops.ConvTranspose(
        stride=_per_axis(stride),
        padding=_per_axis(padding, 0) or "valid",
        output_padding=_per_axis(output_padding, 0),
        dilation=_per_axis(dilation),
        groups=int(groups),
    )
    return _convolve(op, input, weight, bias)


@aten("convolution", "_convolution")
def convolution(input: Value, weight: Value, bias: Value | None, *settings: Argument) -> Value:
    stride, padding, dilation, transposed, output_padding, groups = settings[:6]
    if transposed:
        return conv_transpose(input, weight, bias, stride, padding, output_padding, groups, dilation)
    return conv(input, weight, bias, stride, padding, dilation, groups)


def _pool(
    kind: Pooling, size: Argument, stride: Argument, padding: Argument, **settings: Argument
) -> ops.Pool:
    size, stride = _per_axis(size), _per_axis(stride or size)
    return ops.Pool(
        kind, size, None if stride == size else stride, _per_axis(padding, 0) or "valid", **settings
    )


def _covers_open_image(x: Value, rank: int, kernel_size: Argument, padding: Argument) -> bool:
    image = x.shape[-rank:]
    return _listed(kernel_size) == image and not shapes.is_known(image) and not any(_listed(padding))


def max_pool_with_indices(
    rank: int,
    self: Value,
    kernel_size: Argument,
    stride: Argument = (),
    padding: Argument = 0,
    dilation: Argument = 1,
    ceil_mode: bool = False,
    *,
    has_indices: bool = True,
) -> Argument:
    """If the indices cannot be had, that matters only where they are read."""
    if not has_indices and _covers_open_image(self, rank, kernel_size, padding):
        return adaptive_pool("max", rank, self, 1)
    op = _pool("max", kernel_size, stride, padding, dilation=_per_axis(dilation), ceil=ceil_mode)
    pooled = cast(_each_channel(op, self, rank), self.dtype)
    if not has_indices:
        return pooled
    try:
        return pooled, max_pool_indices(self, pooled, op.window(self.shape[-rank:]))
    except RefusedError as error:
        return pooled, error


def avg_pool(
    rank: int,
    self: Value,
    kernel_size: Argument,
    stride: Argument = (),
    padding: Argument = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    if not divisor_override and _covers_open_image(self, rank, kernel_size, padding):
        return adaptive_pool("average", rank, self, 1)
    counts = count_include_pad and any(_listed(padding))
    op = _pool(
        "average",
        kernel_size,
        stride,
        padding,
        ceil=ceil_mode,
        count_padding=counts,
        divisor=divisor_override,
    )
    return cast(_each_channel(op, self, rank), self.dtype)


def adaptive_pool(kind: Pooling, rank: int, self: Value, output_size: Argument) -> Value:
    """A size of None is that of the input."""
    wanted = _listed(output_size) * (rank if len(_listed(output_size)) == 1 else 1)
    size = tuple(self.size(dim) if new is None else new for dim, new in enumerate(wanted, start=-rank))
    op = ops.GlobalPool(kind, keep=True) if set(size) == {1} else ops.AdaptivePool(kind, size)
    return _each_channel(op, self, rank)


def adaptive_max_pool(rank: int, self: Value, output_size: Argument) -> tuple[Value, Value]:
    pooled = adaptive_pool("max", rank, self, output_size)
    taps = map(sampling.adaptive_taps, self.shape[-rank:], pooled.shape[-rank:])
    return pooled, places_of_maxima(self, list(taps))


for _rank in (1, 2, 3):
    TABLE[f"max_pool{_rank}d"] = partial(max_pool_with_indices, _rank, has_indices=False)
    TABLE[f"max_pool{_rank}d_with_indices"] = partial(max_pool_with_indices, _rank)
    TABLE[f"avg_pool{_rank}d"] = partial(avg_pool, _rank)
    TABLE[f"adaptive_avg_pool{_rank}d"] = partial(adaptive_pool, "average", _rank)
    TABLE[f"adaptive_max_pool{_rank}d"] = partial(adaptive_max_pool, _rank)
TABLE.update({f"_{name}": TABLE[name] for name in ("adaptive_avg_pool2d", "adaptive_avg_pool3d")})


@aten()
def im2col(
    self: Value,
    kernel_size: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> Value:
    x, first = views.pad(self, {-2: [padding[0]] * 2, -1: [padding[1]] * 2}), self.rank - 2
    for axis in (1, 0):
        x = indexing.windows(x, first + axis, kernel_size[axis], stride[axis], dilation[axis])
    x = views.permute(x, [*range(first), -3, -1, -4, -2])  # the kernel's axes, and then the placements'
    return views.regroup(x, first - 1, x.rank, [sizes.product(x.shape[-5:-2]), sizes.product(x.shape[-2:])])


@aten()
def col2im(
    self: Value, output_size: Sequence[Size], kernel_size: Sequence[int], *settings: Argument
) -> Value:
    """Each number is added to the place from which `im2col` would have taken it."""
    dilation, padding, stride = settings
    height, width = (n + 2 * margin for n, margin in zip(output_size, padding, strict=True))
    grid = views.reshape(views.arange(height * width), [1, height, width])
    places = im2col(grid, kernel_size, dilation, [0, 0], stride)
    x = views.regroup(self, self.rank - 2, self.rank - 1, [-1, places.size(0)])
    zeros = views.full([*x.shape[:-2], height * width], 0, x.dtype)
    sums = indexing.put(zeros, [*[None] * (zeros.rank - 1), places], x, "add")
    image = views.regroup(sums, sums.rank - 1, sums.rank, [height, width])
    return views.pad(image, {-2: [-padding[0]] * 2, -1: [-padding[1]] * 2})
