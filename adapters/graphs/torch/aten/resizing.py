"""Resizing an image, and sampling it on a grid."""

from collections.abc import Sequence
from fractions import Fraction
from functools import partial

from ....errors import OpenSizeError, UnsupportedError
from ....ir import Dim, Size, Value, apply, ops, shapes, sizes
from ....ir.formulas import sampling, views
from ....ir.formulas.arithmetic import cast
from .joining import meshgrid
from .table import TABLE, Argument, aten


def upsample(
    mode: Argument, antialias: bool, input: Value, output_size: Argument, *settings: Argument
) -> Value:
    """After the size come `align_corners`, except for `nearest`, and then the factors."""
    align_corners, given = (False, settings) if mode.startswith("nearest") else (settings[0], settings[1:])
    factors = tuple(given[0] if given and isinstance(given[0], list | tuple) else given)
    if not input.is_float and not mode.startswith("nearest"):
        raise UnsupportedError("an interpolation between integers")
    if not factors or None in factors:
        op = ops.Resize(tuple(output_size), None, mode, align_corners, antialias)
    else:
        op = ops.Resize(None, tuple(map(_factor, factors, input.shape[2:])), mode, align_corners, antialias)
    y = apply(op, input)
    if output_size and not shapes.fit(y.shape[2:], output_size):
        raise UnsupportedError("a resizing whose size is not what its factor gives")
    return cast(y, input.dtype)


def _factor(factor: Argument, size: Size) -> float:
    """As floats, 0.7 * 90 is just under 63. No whole-number formula gives such sizes."""
    if isinstance(factor, Value):
        raise UnsupportedError("a resizing by a factor that is computed from a size")
    if (
        isinstance(size, Dim)
        and not 0 <= Fraction(factor) - Fraction(factor).limit_denominator(1 << 12) < 1e-12
    ):
        raise OpenSizeError(sizes.names(size))
    return float(factor)


_MODES = {
    **{f"upsample_nearest{rank}d": "nearest" for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": "nearest_exact" for rank in (1, 2, 3)},
    **dict.fromkeys(("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"), "linear"),
    "_upsample_bilinear2d_aa": "linear",
    **dict.fromkeys(("upsample_bicubic2d", "_upsample_bicubic2d_aa"), "cubic"),
}
TABLE.update({name: partial(upsample, mode, name.endswith("_aa")) for name, mode in _MODES.items()})


@aten("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sampler(
    input: Value, grid: Value, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Value:
    mode: Argument = ("linear", "nearest", "cubic")[interpolation_mode]
    padding: Argument = ("zeros", "border", "reflection")[padding_mode]
    return apply(ops.GridSample(mode, padding, align_corners), input, grid)


@aten()
def affine_grid_generator(theta: Value, size: Sequence[Size], align_corners: bool) -> Value:
    image = size[2:]
    lines = meshgrid([sampling.even_places(n, align_corners, theta) for n in image])
    points = views.stack([*reversed(lines), views.full(image, 1, theta.dtype)], -1)
    moved = apply(ops.MatMul(), views.reshape(points, [-1, len(image) + 1]), views.swap_axes(theta, 1, 2))
    return views.regroup(moved, 1, 2, image)
