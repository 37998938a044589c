"""torch's operations that only rearrange a tensor, and whose results share its memory."""

import math
from collections.abc import Callable

import numpy as np

from ....containers.checkpoint import Data
from ....errors import ShapeError
from ....ir.shapes import size as size_of
from ....wiring import spec
from .values import Batch, Flow, Trace, unsupported

_END = 1 << 62  # the code writes an open end as the largest int64


def _viewed(trace: Trace, entry: spec.Entry, x: Flow) -> Flow:
    return x.view(trace.add(entry, x).value, x.lead)


def _reshape(trace: Trace, x: Flow, shape: list[Data]) -> Flow:
    first, *rest = shape
    row = size_of(x.value.shape)
    rest = [n if isinstance(n, int) else -1 for n in rest]
    is_whole = -1 not in rest and row in (None, math.prod(rest))
    if not (isinstance(first, Batch) or is_whole or (first == 1 and -1 in rest)):
        raise ShapeError(f"a reshape to {shape} mixes the rows of a batch")
    return x.view(trace.add(spec.Reshape(shape=rest), x).value, 0)


def _flatten(trace: Trace, x: Flow, start_dim: int = 0, end_dim: int = -1) -> Flow:
    if end_dim % len(x.shape) != len(x.shape) - 1:
        raise unsupported("a flatten that stops before the last axis")
    return _viewed(trace, spec.Reshape(shape=[*map(_known, x.value.shape[: x.axis(start_dim)]), -1]), x)


def _unflatten(trace: Trace, x: Flow, dim: int, shape: list[int]) -> Flow:
    row, axis = list(map(_known, x.value.shape)), x.axis(dim)
    return _viewed(trace, spec.Reshape(shape=[*row[:axis], *shape, *row[axis + 1 :]]), x)


def _known(size: int | None) -> int:
    return -1 if size is None else size


def _unsqueeze(trace: Trace, x: Flow, dim: int) -> Flow:
    axis = dim % (len(x.shape) + 1) - x.lead - 1
    if axis < 0:
        return x.view(x.value, x.lead + 1)
    row = list(map(_known, x.value.shape))
    return _viewed(trace, spec.Reshape(shape=[*row[:axis], 1, *row[axis:]]), x)


def without(trace: Trace, x: Flow, axis: int) -> Flow:
    return _viewed(
        trace, spec.Reshape(shape=[_known(n) for i, n in enumerate(x.value.shape) if i != axis]), x
    )


def _squeeze(trace: Trace, x: Flow, dim: int | None = None) -> Flow:
    if dim is None:
        return x.view(trace.add(spec.Reshape(shape=[_known(n) for n in x.value.shape if n != 1]), x).value, 0)
    if dim % len(x.shape) <= x.lead:  # squeezing the batch of one away leaves each row as it is
        return x.view(x.value, max(x.lead - 1, 0))
    return without(trace, x, x.axis(dim)) if x.shape[dim] == 1 else x


def _slice(trace: Trace, x: Flow, dim: int = 0, start: Data = None, end: Data = None, step: int = 1) -> Flow:
    end = None if end is None or end >= _END else end
    if step != 1:
        raise unsupported("a slice with a step")
    trace.slices_input |= end is not None and not x.value.node.inputs
    return (
        _viewed(trace, spec.Slice(start=start or 0, stop=end, axis=x.axis(dim)), x)
        if start or end is not None
        else x
    )


def _select(trace: Trace, x: Flow, dim: int, index: int) -> Flow:
    if dim % len(x.shape) < x.lead:
        return x.view(x.value, x.lead - 1)
    return without(trace, _slice(trace, x, dim, index, index + 1 or None), x.axis(dim))


def _split(trace: Trace, x: Flow, widths: Data, dim: int = 0) -> list[Flow]:
    total = _known(x.shape[dim])
    edges = [*range(0, total, widths), total] if isinstance(widths, int) else np.cumsum([0, *widths]).tolist()
    return [_slice(trace, x, dim, edges[i], edges[i + 1]) for i in range(len(edges) - 1)]


def _permute(trace: Trace, x: Flow, dims: list[int]) -> Flow:
    if [dim % len(x.shape) for dim in dims[: x.lead + 1]] != list(range(x.lead + 1)):
        raise ShapeError("a permutation moves the batch")
    return _viewed(trace, spec.Transpose(axes=[x.axis(dim) for dim in dims[x.lead + 1 :]]), x)


def _transpose(trace: Trace, x: Flow, a: int, b: int) -> Flow:
    dims = list(range(len(x.shape)))
    dims[a], dims[b] = dims[b], dims[a]
    return _permute(trace, x, dims)


VIEWS: dict[str, Callable[..., Data]] = {
    **dict.fromkeys(("view", "reshape"), _reshape),
    "flatten": _flatten,
    "unflatten": _unflatten,
    "unsqueeze": _unsqueeze,
    "squeeze": _squeeze,
    "slice": _slice,
    "select": _select,
    **dict.fromkeys(("split", "split_with_sizes"), _split),
    "chunk": lambda trace, x, chunks, dim=0: _split(trace, x, -(-x.shape[dim] // chunks), dim),
    "permute": _permute,
    "transpose": _transpose,
}
