"""Complex numbers as pairs of real ones, and Fourier transforms as products that any runtime has."""

from __future__ import annotations

import math
from collections.abc import Callable

from msgspec import Struct

from .. import ops, shapes
from ..dtypes import Dtype
from ..graph import Value, apply
from ..sizes import Size
from . import arithmetic, views
from .arithmetic import cast, compare, function, where

_LONGEST_PRODUCT = 1024  # a longer transform is split into two shorter ones


class Complex(Struct, frozen=True):
    """Both parts have one shape and one dtype."""

    real: Value
    imag: Value

    @staticmethod
    def of(x: Complex | Value) -> Complex:
        if isinstance(x, Complex):
            return x
        x = arithmetic.as_float(x)
        return Complex(x, views.full(x.shape, 0, x.dtype))

    def map(self, linear: Callable[[Value], Value]) -> Complex:
        return Complex(linear(self.real), linear(self.imag))

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def power(self) -> Value:
        """The square of its magnitude."""
        return self.real * self.real + self.imag * self.imag


def product(
    a: Complex | Value, b: Complex | Value, times: Callable[[Value, Value], Value] = Value.__mul__
) -> Complex:
    """`times` is any product of real tensors."""
    if isinstance(a, Value):
        return Complex.of(b).map(lambda part: times(a, part))
    if isinstance(b, Value):
        return a.map(lambda part: times(part, b))
    return Complex(
        times(a.real, b.real) - times(a.imag, b.imag), times(a.real, b.imag) + times(a.imag, b.real)
    )


def quotient(a: Complex | Value, b: Complex | Value) -> Complex:
    if isinstance(b, Value):
        return Complex.of(a).map(lambda part: part / b)
    return quotient(product(a, b.conjugate()), b.power())


def polar(magnitude: Value, angle: Value) -> Complex:
    return Complex(magnitude * function("cos", angle), magnitude * function("sin", angle))


def exp(z: Complex) -> Complex:
    return polar(arithmetic.exp(z.real), z.imag)


def fft(x: Complex | Value, axis: int, is_inverse: bool = False, count: Size | None = None) -> Complex:
    """The first `count` frequencies, by default all.

    Nothing is divided by the length, in either direction.
    """
    like = x if isinstance(x, Value) else x.real
    shapes.require(like.rank > 0, "a scalar has no spectrum")
    moved = each_part(x, lambda part: views.with_rank(views.move_axis(part, axis, -1), 2))
    y = _transform(moved, like.size(axis) if count is None else count, is_inverse)
    return y.map(lambda part: views.move_axis(part if like.rank > 1 else views.squeeze(part, [0]), -1, axis))


def rfft(x: Value, axis: int, is_inverse: bool = False) -> Complex:
    return fft(arithmetic.as_float(x), axis, is_inverse, x.size(axis) // 2 + 1)


def irfft(z: Complex, axis: int, length: Size, is_inverse: bool = True) -> Value:
    """The real signal of which these are the lower frequencies. The others are their mirror image."""
    z = z.map(lambda part: to_length(part, axis, length // 2 + 1))
    mirrored = z.map(
        lambda part: views.reverse(views.cut(part, axis, 1, (length + 1) // 2), axis)
    ).conjugate()
    whole = (views.concat(pair, axis) for pair in ((z.real, mirrored.real), (z.imag, mirrored.imag)))
    return fft(Complex(*whole), axis, is_inverse).real


def to_length(x: Value, axis: int, length: Size) -> Value:
    """Cut off, or filled up with zeros."""
    return views.pad(x, {axis: (0, length - x.size(axis))})


def each_part(x: Complex | Value, linear: Callable[[Value], Value]) -> Complex | Value:
    return linear(x) if isinstance(x, Value) else x.map(linear)


def _transform(x: Complex | Value, count: Size, is_inverse: bool) -> Complex:
    """Along the last axis. A long one is laid out as a matrix, and transformed down and across."""
    like = x if isinstance(x, Value) else x.real
    length, last = like.size(-1), like.rank - 1
    is_long = isinstance(length, int) and length > _LONGEST_PRODUCT
    rows = next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0) if is_long else 1
    if rows == 1:
        waves = _waves(length, count, length, like.dtype, is_inverse)
        return product(x, waves, lambda a, b: apply(ops.MatMul(), a, b))

    def flipped(part: Value) -> Value:
        return views.swap_axes(part, -1, -2)

    columns = length // rows
    down = _transform(
        each_part(x, lambda part: flipped(views.regroup(part, last, last + 1, [rows, columns]))),
        rows,
        is_inverse,
    )
    turned = product(down, _waves(columns, rows, length, like.dtype, is_inverse))
    across = _transform(turned.map(flipped), columns, is_inverse)
    return across.map(
        lambda part: views.cut(views.regroup(flipped(part), last, last + 2, [length]), -1, 0, count)
    )


def _waves(rows: Size, columns: Size, period: Size, dtype: Dtype, is_inverse: bool) -> Complex:
    """exp(-2 pi i * row * column / period).

    A sine that is 0 is exactly so, since its sign decides an angle.
    """
    steps = arithmetic.combine(
        "remainder", views.unsqueeze(views.arange(rows), 1) * views.arange(columns), period
    )
    angles = cast(steps, dtype) / period * (2 * math.pi if is_inverse else -2 * math.pi)
    is_real = compare("equal", arithmetic.combine("remainder", steps * 2, period), 0)
    return Complex(function("cos", angles), where(is_real, 0, function("sin", angles)))
