"""The primitives that take or give complex arrays, as those round a Fourier transform do."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ...errors import UnsupportedError
from ...ir import Dtype, Value, literal, sizes
from ...ir.formulas import arithmetic, spectra, views
from ...ir.formulas.spectra import Complex
from .terms import Term

Operand: TypeAlias = Value | Complex

# These treat the two parts alike and apart.
LINEAR = (
    "add", "sub", "neg", "reshape", "expand", "transpose", "slice", "cut", "select", "rev", "concatenate",
    "stack", "pad", "gather", "dynamic_slice", "dynamic_update_slice", "scatter", "select_n", "reduce_sum",
)  # fmt: skip


def part_dtype(term: Term) -> Dtype:
    return "float64" if term.dtype in ("complex128", "float64") else "float32"


def value(term: Term, operands: Sequence[Operand], of_reals: Callable[[Sequence[Value]], Value]) -> Operand:
    """`of_reals` applies the term's primitive to real operands."""
    if term.primitive in LINEAR:
        parts = (
            [getattr(x, which) if isinstance(x, Complex) else x for x in operands]
            for which in ("real", "imag")
        )
        return Complex(*map(of_reals, parts))
    if term.primitive in ("mul", "dot_general"):
        return spectra.product(operands[0], operands[1], lambda a, b: of_reals([a, b]))
    if term.primitive not in TABLE:
        raise UnsupportedError(f"the JAX primitive '{term.primitive}' on complex numbers")
    return TABLE[term.primitive](term, *operands)


def _numbers(term: Term) -> Complex:
    return Complex(
        *(literal(getattr(term.settings["values"], x), part_dtype(term)) for x in ("real", "imag"))
    )


def _converted(term: Term, x: Operand) -> Operand:
    y = Complex.of(x).map(lambda part: arithmetic.cast(part, part_dtype(term)))
    return y if "complex" in term.dtype else y.real


def _fft(term: Term, x: Any) -> Operand:
    kind, lengths = term.settings["fft_type"], term.settings["fft_lengths"]
    is_inverse = kind.startswith("I")
    if kind == "RFFT":
        x = spectra.rfft(x, -1)
    for axis in range(-len(lengths), -1 if "R" in kind else 0):
        x = spectra.fft(x, axis, is_inverse)
    if kind == "IRFFT":
        x = spectra.irfft(x, -1, lengths[-1])
    return spectra.each_part(x, lambda part: part / sizes.product(lengths) if is_inverse else part)


TABLE: dict[str, Callable[..., Operand]] = {
    "numbers": _numbers,
    "convert_element_type": _converted,
    "fft": _fft,
    "complex": lambda term, real, imag: Complex(*views.broadcast_all([real, imag])),
    "real": lambda term, z: z.real,
    "imag": lambda term, z: z.imag,
    "conj": lambda term, z: Complex.of(z).conjugate(),
    "abs": lambda term, z: arithmetic.sqrt(z.power()),
    "exp": lambda term, z: spectra.exp(z),
    "square": lambda term, z: spectra.product(z, z),
    "div": lambda term, a, b: spectra.quotient(a, b),
}
