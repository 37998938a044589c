"""The dtypes that values have, and the one that several have together."""

from collections.abc import Iterable
from typing import Literal, TypeAlias, get_args

import numpy as np

from ..errors import UnsupportedError

Dtype: TypeAlias = Literal[
    "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "bool"
]
ALL: tuple[Dtype, ...] = get_args(Dtype)


def of(name: str) -> Dtype:
    """The dtype in which numbers of a stored type are computed. Narrow floats are widened."""
    if name in ALL:
        return name
    if "float" not in name:
        raise UnsupportedError(f"numbers of the type {name}")
    return "float32"


def is_float(dtype: str) -> bool:
    return dtype.startswith("float")


def is_integer(dtype: str) -> bool:
    return "int" in dtype


def common(operands: Iterable[tuple[Dtype, int]]) -> Dtype:
    """Each operand has a dtype and a weight: 0 for a Python number, 1 for a scalar, and 2 for a tensor.

    As in torch, a float beats an integer and that a truth value. Within its kind, the heaviest decides.
    """
    ranked = [((is_float(dtype), is_integer(dtype), weight), dtype) for dtype, weight in operands]
    best = max(rank for rank, _ in ranked)
    found = {dtype for rank, dtype in ranked if rank == best}
    return found.pop() if len(found) == 1 else of(np.result_type(*found).name)
