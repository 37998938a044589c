"""Where the batch is in the inputs that a torch model was traced on, if it was not declared dynamic."""

from collections.abc import Sequence

from ...formats.weights.layers import Weights
from ...ir.shapes import Shape
from .. import state


def axes(shapes: Sequence[Shape], weights: Weights) -> list[int | None]:
    """The batch is as large as the first input's first axis. None is for an input that lacks it."""
    size = next(shape[0] for shape in shapes if shape)
    found: list[int | None] = []
    for place, shape in enumerate(shapes):
        if place and state.is_layered(shape, size, weights):
            found.append(1)
        else:
            found.append(0 if shape[:1] == (size,) else None)
    return found


def may_be_one_sample(shapes: Sequence[Shape], weights: Weights) -> bool:
    """torch's layers also take a lone vector, or a lone image with as many channels as a kernel reads."""
    kernels = {(x.ndim - 1, x.shape[1]) for x in weights.tensors.values() if x.ndim > 2}
    return all(len(shape) <= 1 or (len(shape), shape[0]) in kernels for shape in shapes)
