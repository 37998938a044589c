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
    """One axis after another, from the last."""
    shape = list(map(g.resolved, x.shape))
    for axis in sorted(axes, reverse=True):
        if may_be_long(size := shape[axis]):
            blocks, _ = _in_blocks(g, name, shape, axis, x.dtype)
            name = g.reduce("ReduceSum", g.reduce("ReduceSum", blocks, [axis + 1], keep=False), [axis], keep)
            name = g.add("Div", name, _number(g, size, x.dtype)) if is_mean else name
        else:
            name = g.reduce("ReduceMean" if is_mean else "ReduceSum", name, [axis], keep)
        shape[axis : axis + 1] = [1] if keep else []
    return name


def running(g: Graph, x: ir.Value, name: str, axis: int) -> str:
    """A cumulative sum. On a long axis each block has its own, added to the sum of the earlier blocks."""
    shape = list(map(g.resolved, x.shape))
    if x.dtype != "float32" or not may_be_long(shape[axis]):
        return g.add("CumSum", name, g.scalar(axis))
    blocks, split = _in_blocks(g, name, shape, axis, x.dtype)
    within = g.add("CumSum", blocks, g.scalar(axis + 1))
    earlier = g.add("CumSum", g.slice(within, axis + 1, -1, None), g.scalar(axis), exclusive=1)
    padded = [*split[:axis], split[axis] * split[axis + 1], *split[axis + 2 :]]
    name = reshape(g, g.add("Add", within, earlier), split, padded)
    return name if padded == shape else g.slice(name, axis, 0, shape[axis])


def _in_blocks(
    g: Graph, name: str, shape: Sequence[ir.Size], axis: int, dtype: str
) -> tuple[str, list[ir.Size]]:
    """With the axis padded and split in two. Also gives that shape.

    An open axis that turns out short is one block of its own length, so that it does not grow.
    """
    length = sizes.maximum(shape[axis], 1)
    blocks, width = (length + _BLOCK - 1) // _BLOCK, sizes.minimum(length, _BLOCK)
    padded = [*shape[:axis], blocks * width, *shape[axis + 1 :]]
    if padded != list(shape):
        name = g.pad(
            name, [(0, new - old) for old, new in zip(shape, padded, strict=True)], g.constant(0, dtype)
        )
    split = [*shape[:axis], blocks, width, *shape[axis + 1 :]]
    return reshape(g, name, padded, split), split


def _number(g: Graph, size: ir.Size, dtype: str) -> str:
    return g.cast(g.scalar(size), dtype) if isinstance(size, sizes.Dim) else g.constant(size, dtype)
