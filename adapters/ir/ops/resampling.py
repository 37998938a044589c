"""Operations that read an image between its entries."""

from fractions import Fraction
from typing import Annotated, Literal, TypeAlias

from msgspec import Meta

from .. import shapes
from ..shapes import Shape, require, show
from ..sizes import Size
from .base import AnySize, OnSamples
from .windows import OnImages, each_axis

Factor: TypeAlias = Annotated[float, Meta(gt=0, le=1 << 12)]


class Resize(OnImages, frozen=True):
    """To a `size`, or by a `factor`, as torch's interpolate does it.

    `nearest` takes the entry at or before each place, and `nearest_exact` the one under its centre. With
    `antialias`, a `linear` or `cubic` kernel widens as the image shrinks.
    """

    tag = "resize"
    sized = ("size",)

    size: AnySize | tuple[AnySize, ...] | None = None
    factor: Factor | tuple[Factor, ...] | None = None
    mode: Literal["nearest", "nearest_exact", "linear", "cubic"] = "nearest"
    align_corners: bool = False
    antialias: bool = False

    def is_composite(self, *inputs: Shape) -> bool:
        return self.channels == "last" or self.antialias

    def image_of(self, channels: Size, image: Shape, *weights: Shape) -> Shape:
        require((self.size is None) != (self.factor is None), "it needs either a size or a factor")
        require(self.mode != "cubic" or len(image) < 3, "a cubic resizing has at most two axes")
        require(not (self.antialias and self.mode.startswith("nearest")), "`nearest` has no antialiasing")
        if self.size is None:
            new = tuple(map(_scaled, image, each_axis(self.factor, len(image))))
        else:
            new = each_axis(self.size, len(image))
        require(all(shapes.assume(n, ">", 0) for n in new), "its result holds nothing")
        return (channels, *new)

    def factors(self, image: Shape) -> tuple[float | None, ...]:
        """torch ignores a factor that leaves an axis as it is, or that doubles it for `nearest`."""
        found = []
        for old, factor in zip(image, each_axis(self.factor, len(image)), strict=True):
            ignored = (old, 2 * old) if self.mode == "nearest" else (old,) if self.mode == "linear" else ()
            new = _scaled(old, factor) if factor else None
            found.append(float(new // old) if isinstance(new, int) and new in ignored else factor)
        return tuple(found)

    def terms(self, *inputs: tuple[int, ...]) -> int:
        # Runtimes find each place in float32, so the error grows with the image.
        return 1 if self.mode.startswith("nearest") else max(inputs[0][2:]) ** 2


def _scaled(n: Size, factor: float) -> Size:
    if isinstance(n, int):
        return int(n * factor)
    ratio = Fraction(factor).limit_denominator(1 << 12)
    return n * ratio.numerator // ratio.denominator


class GridSample(OnSamples, frozen=True):
    """An image of [samples, channels, *image] at the places in a grid of [samples, *points, axes].

    A place has the image's last axis first, and runs from -1 to 1: from edge to edge, or with `align_corners`
    between the centres of the outermost entries. `padding` says what lies outside.
    """

    tag = "grid_sample"
    arity = (2, 2)

    mode: Literal["nearest", "linear", "cubic"] = "linear"
    padding: Literal["zeros", "border", "reflection"] = "zeros"
    align_corners: bool = False

    def shape_of(self, *inputs: Shape) -> Shape:
        x, grid = inputs
        fits = len(x) == len(grid) > 2 and grid[-1] == len(x) - 2 and shapes.agree(x[0], grid[0])
        require(fits, f"{show(grid)} is no grid on {show(x)}")
        return (*x[:2], *grid[1:-1])

    def is_composite(self, *inputs: Shape) -> bool:
        """Runtimes round `nearest` and pad `cubic` in ways of their own, and most lack volumes."""
        return self.mode != "linear" or len(inputs[0]) != 4

    @property
    def needs_float32(self) -> bool:
        return True

    def terms(self, *inputs: tuple[int, ...]) -> int:
        return max(inputs[0][2:]) ** 2  # as for a resizing


ResamplingOp: TypeAlias = Resize | GridSample
