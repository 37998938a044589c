"""Long sums and means of floats, in stages.

A runtime adds one term after another in float32. Over a large image of nearly one colour, as a masked scan
is, or over a recording with long silences, the errors all go one way. An instance norm then magnifies them.
"""

from collections.abc import Sequence

from ..adapters import ir
from ..adapters.ir import sizes
from .arranging import reshape
from .graph import Graph

_MOST_TERMS, _BLOCK = 8192, 1024


def may_be_long(size: ir.Size) -> bool:
    return sizes.bounds(size)[1] > _MOST_TERMS


def in_stages(g: Graph, x: ir.Value, name: str, axes: Sequence[int], is_mean: bool, keep: bool) -> str:
    """One axis after another, from the last. Several open axes are an image's sides, and each is short."""
    shape = list(map(g.resolved, x.shape))
    is_image = sum(isinstance(shape[axis], ir.Dim) for axis in axes) > 1
    for axis in sorted(axes, reverse=True):
        size = shape[axis]
        if may_be_long(size) and not (is_image and len(sizes.names(size)) == 1):
            name = g.reduce("ReduceSum", _block_sums(g, name, shape, axis, x.dtype), [axis], keep)
            name = g.add("Div", name, _number(g, size, x.dtype)) if is_mean else name
        else:
            name = g.reduce("ReduceMean" if is_mean else "ReduceSum", name, [axis], keep)
        shape[axis : axis + 1] = [1] if keep else []
    return name


def _block_sums(g: Graph, name: str, shape: Sequence[ir.Size], axis: int, dtype: str) -> str:
    """An open axis that turns out short is one block of its own length, so that it is not padded."""
    length = sizes.maximum(shape[axis], 1)
    blocks, width = (length + _BLOCK - 1) // _BLOCK, sizes.minimum(length, _BLOCK)
    padded = [*shape[:axis], blocks * width, *shape[axis + 1 :]]
    if padded != list(shape):
        name = g.pad(
            name, [(0, new - old) for old, new in zip(shape, padded, strict=True)], g.constant(0, dtype)
        )
    name = reshape(g, name, padded, [*shape[:axis], blocks, width, *shape[axis + 1 :]])
    return g.reduce("ReduceSum", name, [axis + 1], keep=False)


def _number(g: Graph, size: ir.Size, dtype: str) -> str:
    return g.cast(g.scalar(size), dtype) if isinstance(size, sizes.Dim) else g.constant(size, dtype)
