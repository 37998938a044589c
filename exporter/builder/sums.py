"""Long sums and means of floats, in stages.

A runtime adds one term after another in float32. Over a large image of nearly one colour, as a masked scan
is, the errors all go one way, and an instance norm then magnifies them.
"""

from collections.abc import Sequence

from ..adapters import ir
from ..adapters.ir import sizes
from .arranging import reshape
from .graph import Graph

_MOST_TERMS, _BLOCK = 8192, 1024


def is_long(size: ir.Size) -> bool:
    """An open length is taken to be short, and a product of open sizes, such as an image's, to be long."""
    if isinstance(size, int):
        return size > _MOST_TERMS
    return any(len(factors) > 1 or times > _BLOCK for factors, times in size.terms.items() if factors)


def in_stages(g: Graph, x: ir.Value, name: str, axes: Sequence[int], is_mean: bool, keep: bool) -> str:
    """One axis after another, from the last."""
    shape = list(x.shape)
    for axis in sorted(axes, reverse=True):
        if is_long(size := g.resolved(shape[axis])):
            name = g.reduce("ReduceSum", _block_sums(g, name, shape, axis, x.dtype), [axis], keep)
            name = g.add("Div", name, _number(g, size, x.dtype)) if is_mean else name
        else:
            name = g.reduce("ReduceMean" if is_mean else "ReduceSum", name, [axis], keep)
        shape[axis : axis + 1] = [1] if keep else []
    return name


def _block_sums(g: Graph, name: str, shape: Sequence[ir.Size], axis: int, dtype: str) -> str:
    blocks = (shape[axis] + _BLOCK - 1) // _BLOCK
    padded = [*shape[:axis], blocks * _BLOCK, *shape[axis + 1 :]]
    if padded != list(shape):
        name = g.pad(
            name, [(0, new - old) for old, new in zip(shape, padded, strict=True)], g.constant(0, dtype)
        )
    name = reshape(g, name, padded, [*shape[:axis], blocks, _BLOCK, *shape[axis + 1 :]])
    return g.reduce("ReduceSum", name, [axis + 1], keep=False)


def _number(g: Graph, size: ir.Size, dtype: str) -> str:
    return g.cast(g.scalar(size), dtype) if isinstance(size, sizes.Dim) else g.constant(size, dtype)
