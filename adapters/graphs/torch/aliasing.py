"""Which results of an operation share memory with its arguments in torch."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from operator import mul
from typing import NamedTuple

from ...ir import Value, ops
from .aten import TABLE
from .aten.arithmetic import stated_dtype
from .aten.table import DTYPE_NAMES, VIEWS, Argument
from .handles import Handle

# These share memory or copy, as the strides allow.
_RESHAPES = ("reshape", "reshape_as", "flatten", "ravel")
CASTS = ("to", "type_as", "as_tensor")
# Each result of these may be a view of one tensor in a list.
_OF_LISTS = ("broadcast_tensors", "meshgrid", "atleast_1d", "atleast_2d", "atleast_3d")
_ALWAYS_CONTIGUOUS = (
    "linear", "matmul", "mm", "bmm", "addmm", "embedding", "contiguous", "ravel", "zeros", "ones", "empty",
    "full", "new_zeros", "new_ones", "new_empty", "new_full",
)  # fmt: skip


class Call(NamedTuple):
    name: str
    arguments: Sequence[Argument]
    keywords: Mapping[str, Argument]

    def handles(self) -> Iterator[Handle]:
        for argument in (*self.arguments, *self.keywords.values()):
            items = argument if isinstance(argument, list | tuple) else [argument]
            yield from (x for x in items if isinstance(x, Handle))


def is_contiguous(call: Call, result: Value) -> bool:
    """Whether a result is surely laid out in the order of its axes."""
    name, given = call.name, list(call.handles())
    if call.keywords.get("memory_format") not in (None, 0):
        return False
    if name in _ALWAYS_CONTIGUOUS:
        return True
    if not all(x.is_contiguous or (x is not given[0] and x.rank in (0, 1)) for x in given):
        return False
    if name in (
        "view",
        "view_as",
        "unflatten",
        "squeeze",
        "unsqueeze",
        "clone",
        "detach",
        *_RESHAPES,
        *CASTS,
    ):
        return True
    if name in ("cat", "stack"):  # images may pass for having their channels last
        return result.rank < 4
    return name not in (*VIEWS, *_OF_LISTS, "einsum") and isinstance(result.op, ops.Elementwise | ops.Reduce)


def dtype_of(call: Call, result: Value) -> str | None:
    """Only float32 can stand for another dtype."""
    if result.dtype != "float32":
        return result.dtype
    given, code = list(call.handles()), call.keywords.get("dtype")
    if call.name in ("to", "_to_copy", "type_as"):
        code, given = stated_dtype(tuple(call.arguments[1:]), code), given[-1:]
    elif call.name in ("softmax", "log_softmax") and call.arguments[2:]:
        code = call.arguments[2]
    if code is not None:
        return DTYPE_NAMES.get(code)
    floats = [x for x in given if x.computed_as == "float32"]
    found = {x.dtype for x in [x for x in floats if x.rank != 0] or floats}
    return None if None in found else found.pop() if len(found) == 1 else "float32"


def perhaps_shared(call: Call, item: int | None) -> Argument:
    """The tensor whose memory a result may share. An operation that the table lacks may be a view."""
    name, first = call.name, call.arguments[0] if call.arguments else None
    if name == "einsum":
        operands = call.arguments[1] if len(call.arguments) > 1 else []
        return operands[0] if isinstance(operands, list) and len(operands) == 1 else None
    if name in _OF_LISTS:
        return first[item] if isinstance(first, list) and item is not None else first
    may_share = (
        name in VIEWS
        or name in (*_RESHAPES, *CASTS, "contiguous", "sum_to_size", "view_as_complex")
        or name not in TABLE
    )
    return first if may_share else None


def is_shared(call: Call, base: Handle, result: Handle) -> bool | None:
    """None if that depends on strides or on a dtype that is not known."""
    has_format = call.keywords.get("memory_format") not in (None, 0)
    if call.name in CASTS:
        # In every overload of `to`, the switches are `non_blocking` and then `copy`.
        is_copy = call.keywords.get("copy") or [x for x in call.arguments if isinstance(x, bool)][1:2] == [
            True
        ]
        if is_copy or base.computed_as != result.computed_as:
            return False
        if None in (base.dtype, result.dtype) or has_format:
            return None
        return base.dtype == result.dtype
    if call.name in ("contiguous", "ravel"):
        return (base.is_contiguous and not has_format) or None
    if call.name in _RESHAPES and isinstance(base.content, Value) and isinstance(result.content, Value):
        return base.is_contiguous or _merges_no_axes(base.content, result.content) or None
    return call.name in VIEWS or (call.name == "einsum" and base.rank == result.rank) or None


def _merges_no_axes(old: Value, new: Value) -> bool:
    """Such a reshape is a view, whatever the strides."""
    return set(accumulate(old.shape, mul, initial=1)) <= set(accumulate(new.shape, mul, initial=1))
