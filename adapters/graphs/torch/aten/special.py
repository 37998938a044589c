"""Tensors that no one value can stand for. Each kind has a small table of the operations that take it."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from ....errors import UnsupportedError
from ....ir import Value, apply, ops, sizes
from ....ir.formulas.spectra import Complex
from . import complex_numbers, packing, selections
from .packing import BatchSizes, Packed
from .selections import Selected
from .table import Argument

Special: TypeAlias = Complex | Packed | BatchSizes | Selected


def refusal(x: Special) -> UnsupportedError:
    """For when an ordinary tensor is needed."""
    home = complex_numbers if isinstance(x, Complex) else selections if isinstance(x, Selected) else packing
    return UnsupportedError(home.WHAT)


def shaped_like(x: Special) -> Value | UnsupportedError:
    """What answers questions about its shape."""
    match x:
        case Complex():
            return x.real
        case BatchSizes():
            return apply(ops.Input((x.longest,), "int64"))
        case Packed(padded):
            return apply(ops.Input((sizes.named("packed_steps"), *padded.shape[2:]), padded.dtype))
    return refusal(x)


def function_for(name: str, arguments: Sequence[Argument], dtype: Argument) -> Callable[..., Argument] | None:
    """None if all the arguments are ordinary."""
    for x in arguments:
        if isinstance(x, Packed | BatchSizes | Selected):
            table = selections.TABLE if isinstance(x, Selected) else packing.TABLE
            if name not in table:
                raise refusal(x)
            return table[name]
    return complex_numbers.function_for(name) if complex_numbers.is_among(arguments, dtype) else None
