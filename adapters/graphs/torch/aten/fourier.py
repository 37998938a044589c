"""Fourier transforms and spectrograms."""

from collections.abc import Sequence
from functools import partial

from ....ir import Size, Value, shapes, sizes
from ....ir.formulas import indexing, spectra, views
from ....ir.formulas.arithmetic import as_float, cast, compare, sqrt, where
from ....ir.formulas.spectra import Complex
from .joining import roll
from .table import TABLE, Argument, aten, dtype_for

# torch's codes for what a transform is divided by.
_BY_NOTHING, _BY_ROOT, _BY_LENGTH = range(3)


def _divided(x: Value, lengths: Sequence[Size], normalization: int) -> Value:
    count = cast(sizes.product(lengths), x.dtype)
    return x if normalization == _BY_NOTHING else x / (sqrt(count) if normalization == _BY_ROOT else count)


@aten("_fft_c2c")
def complex_to_complex(
    self: Complex | Value, dim: Sequence[int], normalization: int, forward: bool
) -> Complex:
    for axis in dim:
        self = spectra.fft(self, axis, is_inverse=not forward)
    z = Complex.of(self)
    return z.map(lambda part: _divided(part, [part.size(axis) for axis in dim], normalization))


@aten("_fft_r2c")
def real_to_complex(self: Value, dim: Sequence[int], normalization: int, onesided: bool) -> Complex:
    z = complex_to_complex(
        (spectra.rfft if onesided else spectra.fft)(self, dim[-1]), dim[:-1], _BY_NOTHING, True
    )
    return z.map(lambda part: _divided(part, [self.size(axis) for axis in dim], normalization))


@aten("_fft_c2r")
def complex_to_real(
    self: Complex | Value, dim: Sequence[int], normalization: int, last_dim_size: Size
) -> Value:
    y = spectra.irfft(complex_to_complex(self, dim[:-1], _BY_NOTHING, False), dim[-1], last_dim_size)
    return _divided(y, [y.size(axis) for axis in dim], normalization)


def transform(
    name: str,
    self: Complex | Value,
    s: Sequence[Size] | None = None,
    dim: Sequence[int] | None = None,
    norm: str | None = None,
) -> Complex | Value:
    """`fftn`, `ifftn`, `rfftn` or `irfftn`. `s` has the signal's lengths, to which it is cut or filled up."""
    like, is_inverse = Complex.of(self).real, name.startswith("i")
    dim = dim or range(like.rank - len(s or like.shape), like.rank)
    usual = [
        2 * (like.size(axis) - 1) if name == "irfft" and axis == dim[-1] else like.size(axis) for axis in dim
    ]
    lengths = [old if new == -1 else new for old, new in zip(usual, s or usual, strict=True)]
    x = self if isinstance(self, Complex) else as_float(self)
    for axis, length in list(zip(dim, lengths, strict=True))[: -1 if name == "irfft" else None]:
        x = spectra.each_part(x, partial(spectra.to_length, axis=axis, length=length))
    normalization = (
        _BY_ROOT if norm == "ortho" else _BY_LENGTH if (norm == "forward") != is_inverse else _BY_NOTHING
    )
    if name == "irfft":
        return complex_to_real(x, dim, normalization, lengths[-1])
    if name == "rfft" and isinstance(x, Value):
        return real_to_complex(x, dim, normalization, onesided=True)
    return complex_to_complex(x, dim, normalization, not is_inverse)


def _of_one_axis(
    name: str, self: Complex | Value, n: Size | None = None, dim: int = -1, norm: str | None = None
) -> Complex | Value:
    return transform(name, self, None if n is None else [n], [dim], norm)


def _of_two_axes(
    name: str,
    self: Complex | Value,
    s: Sequence[Size] | None = None,
    dim: Sequence[int] = (-2, -1),
    norm: str | None = None,
) -> Complex | Value:
    return transform(name, self, s, dim, norm)


for _name in ("fft", "ifft", "rfft", "irfft"):
    TABLE[f"fft_{_name}"] = partial(_of_one_axis, _name)
    TABLE[f"fft_{_name}2"] = partial(_of_two_axes, _name)
    TABLE[f"fft_{_name}n"] = partial(transform, _name)


def _shift(direction: int, self: Value, dim: Sequence[int] | None = None) -> Value:
    dims = dim or range(self.rank)
    return roll(self, [direction * (self.size(axis) // 2) for axis in dims], dims)


TABLE.update(fft_fftshift=partial(_shift, 1), fft_ifftshift=partial(_shift, -1))


@aten()
def fft_rfftfreq(n: Size, d: float = 1, dtype: int | None = None, **placement: Argument) -> Value:
    return cast(views.arange(n // 2 + 1), dtype_for(dtype, "float32")) / n / d


@aten()
def fft_fftfreq(n: Size, d: float = 1, dtype: int | None = None, **placement: Argument) -> Value:
    steps = views.arange(n)
    return (
        cast(where(compare("less", steps, (n + 1) // 2), steps, steps - n), dtype_for(dtype, "float32"))
        / n
        / d
    )


def _window(n_fft: int, win_length: int | None, window: Value | None, like: Value) -> Value:
    """In the middle of a frame."""
    window = window or views.full([win_length or n_fft], 1, like.dtype)
    spare = n_fft - window.size(0)
    return views.pad(window, {0: (spare // 2, spare - spare // 2)})


@aten()
def stft(
    self: Value,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Value | None = None,
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Complex | Value:
    """torch has padded the signal by now, if its frames are to be centred."""
    if align_to_window:
        self = views.pad(self, {-1: [(n_fft - (win_length or n_fft)) // 2] * 2})
    frames = indexing.windows(self, -1, n_fft, hop_length or n_fft // 4) * _window(
        n_fft, win_length, window, self
    )
    z = real_to_complex(frames, [-1], _BY_ROOT if normalized else _BY_NOTHING, onesided is not False)
    z = z.map(lambda part: views.swap_axes(part, -1, -2))
    return z if return_complex else views.stack([z.real, z.imag], -1)


@aten()
def istft(
    self: Complex,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Value | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: Size | None = None,
    return_complex: bool = False,
) -> Value:
    """The frames are added up where they overlap, and divided by what their windows add up to."""
    shapes.require(not return_complex, "its result must be real")
    hop, taper = hop_length or n_fft // 4, _window(n_fft, win_length, window, self.real)
    spectrum = self.map(lambda part: views.swap_axes(part, -1, -2))
    frames = complex_to_real(spectrum, [-1], _BY_ROOT if normalized else _BY_LENGTH, n_fft) * taper
    total = n_fft + hop * (frames.size(-2) - 1)
    places = indexing.windows(views.arange(total), 0, n_fft, hop)
    start = n_fft // 2 if center else 0

    def overlapped(x: Value) -> Value:
        zeros = views.full([*x.shape[:-2], total], 0, x.dtype)
        sums = indexing.put(zeros, [*[None] * (x.rank - 2), places], x, "add")
        return views.cut(sums, -1, start, total - start if length is None else start + length)

    y = overlapped(frames) / overlapped(views.expand(taper * taper, places.shape))
    return y if length is None else spectra.to_length(y, -1, length)


@aten("complex")
def from_parts(real: Value, imag: Value) -> Complex:
    return Complex(*views.broadcast_all([real, imag]))


@aten()
def view_as_complex(self: Value) -> Complex:
    return Complex(views.select(self, -1, 0), views.select(self, -1, 1))


TABLE["polar"] = spectra.polar
