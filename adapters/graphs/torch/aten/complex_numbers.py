"""The operations that take complex tensors, as those between a Fourier transform and a real result do."""

from collections.abc import Callable, Sequence
from functools import partial

from ....errors import UnsupportedError
from ....ir import Value, as_value
from ....ir.formulas import arithmetic, spectra, views
from ....ir.formulas.spectra import Complex
from .table import CODES, TABLE, VIEWS, Argument

WHAT = "a complex result, where ONNX needs `torch.view_as_real` of it"
# The code of each complex dtype, with that of its parts.
PART_CODES = {CODES["complex64"]: CODES["float32"], CODES["complex128"]: CODES["float64"]}

# These treat the two parts alike and apart.
_LINEAR = (
    "add", "sub", "rsub", "neg", "sum", "mean", "cumsum", "clone", "contiguous", "copy", "reshape", "flatten",
    "cat", "stack", "flip", "roll", "repeat", "index", "index_select", "slice_scatter", "select_scatter",
    "fft_fftshift", "fft_ifftshift", "zeros_like", "new_zeros",
)  # fmt: skip
_TAKE_COMPLEX = ("fft_", "_fft_", "istft")


def is_among(arguments: Sequence[Argument], dtype: Argument) -> bool:
    return dtype in PART_CODES or any(isinstance(x, Complex | complex) for x in arguments)


def function_for(name: str) -> Callable[..., Argument]:
    if name in _OWN:
        return _OWN[name]
    if name in _LINEAR or name in VIEWS:
        return partial(_on_parts, name)
    if name.startswith(_TAKE_COMPLEX) and name in TABLE:
        return TABLE[name]
    raise UnsupportedError(f"`torch.{name}` of complex numbers")


def _operand(x: Argument) -> Complex | Value:
    if isinstance(x, complex):
        return Complex(as_value(x.real), as_value(x.imag))
    return x if isinstance(x, Complex) else as_value(x)


def _on_parts(name: str, *arguments: Argument, **settings: Argument) -> Argument:
    if name in ("add", "sub", "rsub", "copy"):  # a real number has an imaginary part of 0
        arguments = (*(Complex.of(_operand(x)) for x in arguments[:2]), *arguments[2:])

    def part(x: Argument, which: str) -> Argument:
        if isinstance(x, list):
            return [part(item, which) for item in x]
        is_number = isinstance(x, Complex) or (isinstance(x, Value) and x.is_float)
        return getattr(Complex.of(x), which) if is_number else x

    settings |= {"dtype": PART_CODES[settings["dtype"]]} if settings.get("dtype") in PART_CODES else {}
    real, imag = (TABLE[name](*part(list(arguments), which), **settings) for which in ("real", "imag"))
    return list(map(Complex, real, imag)) if isinstance(real, list) else Complex(real, imag)


def _product(name: str, self: Argument, other: Argument) -> Complex:
    return spectra.product(_operand(self), _operand(other), TABLE[name])


def _einsum(equation: str, tensors: Sequence[Argument], path: Argument = None) -> Complex:
    if len(tensors) != 2:
        raise UnsupportedError("an `einsum` of complex numbers that is not of two tensors")
    return spectra.product(tensors[0], tensors[1], lambda a, b: TABLE["einsum"](equation, [a, b]))


def _pad(self: Complex, pad: Argument, mode: str = "constant", value: float | None = None) -> Complex:
    return Complex(TABLE["pad"](self.real, pad, mode, value), TABLE["pad"](self.imag, pad, mode))


def _to(
    self: Complex | Value, *settings: Argument, dtype: int | None = None, **placement: Argument
) -> Complex:
    code = next((x for x in (dtype, *settings[:2]) if type(x) is int), None)
    if code is not None and code not in PART_CODES:
        raise UnsupportedError("a cast that drops the imaginary parts")
    return Complex.of(self).map(lambda part: TABLE["to"](part, dtype=PART_CODES.get(code or -1)))


def _full(
    size: Argument, fill_value: complex, dtype: int = CODES["complex64"], **placement: Argument
) -> Complex:
    return Complex(*(TABLE["full"](size, x, PART_CODES[dtype]) for x in (fill_value.real, fill_value.imag)))


_OWN: dict[str, Callable[..., Argument]] = {
    **{name: partial(_product, name) for name in ("mul", "matmul", "bmm")},
    "div": lambda self, other: spectra.quotient(_operand(self), _operand(other)),
    "einsum": _einsum,
    "real": lambda self: self.real,
    "imag": lambda self: self.imag,
    "view_as_real": lambda self: views.stack([self.real, self.imag], -1),
    **dict.fromkeys(("conj", "_conj", "conj_physical"), Complex.conjugate),
    "abs": lambda self: arithmetic.sqrt(self.power()),
    "angle": lambda self: arithmetic.atan2(self.imag, self.real),
    "exp": spectra.exp,
    "pad": _pad,
    "constant_pad_nd": lambda self, pad, value=0: _pad(self, pad, "constant", value),
    **dict.fromkeys(("to", "_to_copy"), _to),
    "zeros": lambda size, dtype, **placement: _full(size, 0, dtype),
    "full": _full,
}
