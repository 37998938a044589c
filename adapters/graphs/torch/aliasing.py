"""Which tensors share memory in torch, and what a write to a view does to its base."""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from operator import mul

from ...errors import UnsupportedError
from ...ir import Value, apply, ops
from ...ir.formulas import indexing, views
from .aten.table import VIEWS, Argument

# These share memory or copy, as the strides allow.
RESHAPES = ("reshape", "reshape_as", "flatten", "ravel")
CASTS = ("to", "type_as", "as_tensor")
# Each result of these may be a view of one tensor in a list.
OF_LISTS = ("broadcast_tensors", "meshgrid", "atleast_1d", "atleast_2d", "atleast_3d")
_ALWAYS_CONTIGUOUS = (
    "linear", "matmul", "mm", "bmm", "addmm", "embedding", "contiguous", "ravel", "zeros", "ones", "empty",
    "full", "new_zeros", "new_ones", "new_empty", "new_full",
)  # fmt: skip


def is_contiguous(
    name: str, keywords: Mapping[str, Argument], given: Sequence[Value], are_contiguous: bool, result: Value
) -> bool:
    """Whether a result is surely laid out in the order of its axes."""
    if keywords.get("memory_format") not in (None, 0):
        return False
    if name in _ALWAYS_CONTIGUOUS:
        return True
    if not are_contiguous:
        return False
    if name in ("view", "view_as", "unflatten", "squeeze", "unsqueeze", *RESHAPES, *CASTS):
        return True
    if name in ("clone", "detach", "alias", "dropout", "cat", "stack"):
        return all(x.rank < 4 for x in given) or name not in ("cat", "stack")
    return name not in (*VIEWS, *OF_LISTS, "einsum") and isinstance(result.op, ops.Elementwise | ops.Reduce)


def merges_no_axes(old: Value, new: Value) -> bool:
    """Such a reshape is a view, whatever the strides."""
    return set(accumulate(old.shape, mul, initial=1)) <= set(accumulate(new.shape, mul, initial=1))


def written_back(view: Callable[[Value], Value], base: Value, content: Value) -> Value:
    """The base, once its view holds this content. Each step of the view is undone, the last one first."""
    if 0 in content.shape:
        return base
    x = view(start := apply(ops.Input(base.shape, base.dtype)))
    steps = []
    while x is not start:
        if not isinstance(x.op, ops.Reshape | ops.Transpose | ops.Slice | ops.Take):
            raise UnsupportedError("a write to a view in which several entries share one place")
        steps.append(x.node)
        x = x.node.inputs[0]
    before = [base]
    for node in steps[:0:-1]:
        before.append(apply(node.op, before[-1], *node.inputs[1:]))
    for node, old in zip(steps, reversed(before), strict=False):
        match node.op:
            case ops.Transpose(axes):
                content = views.permute(content, [axes.index(axis) for axis in range(old.rank)])
            case ops.Slice(first, stop, step, axis=axis):
                content = indexing.put_slice(old, content, axis, first, stop, step)
            case ops.Take(axis):
                content = indexing.put(old, [*[None] * old.axis(axis), node.inputs[1]], content)
            case _:
                content = views.reshape(content, old.shape)
    return content
