"""What shape each operation gives, and whether its inputs fit it."""

import math
from collections.abc import Sequence

from ..errors import ShapeError
from . import ops
from .ops import Shape


def show(shape: Sequence[int | None]) -> str:
    return "[" + ", ".join("?" if size is None else str(size) for size in shape) + "]"


def size(shape: Shape) -> int | None:
    """The number of elements, if it is known."""
    return None if None in shape else math.prod(n for n in shape if n is not None)


def admits(shape: Shape, row: tuple[int, ...]) -> bool:
    """Whether a row of data can stand for this shape. A value is as often [batch] as [batch, 1]."""
    is_alike = len(row) == len(shape) and all(n in (m, None) for m, n in zip(row, shape, strict=True))
    return is_alike or {row, shape} == {(), (1,)}


def infer(op: ops.Op, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
    """The shapes of an operation's results."""
    if isinstance(op, ops.Input):
        return (op.shape,)
    if isinstance(op, ops.Recurrent):
        return _recurrent(op, inputs[0])
    return (_single(op, inputs[0], inputs),)


def _single(op: ops.Op, x: Shape, inputs: Sequence[Shape]) -> Shape:
    match op:
        case ops.Constant(row):
            return row.shape
        case ops.Dense(weight, bias, transposed):
            _require(weight.ndim == 2, f"its weight is {show(weight.shape)}, not a matrix")
            reads, gives = weight.shape[::-1] if transposed else weight.shape
            _takes(x[-1:], (reads,), x)
            _require(bias is None or bias.shape == (gives,), f"its bias does not have {gives} entries")
            return (*x[:-1], gives)
        case ops.Affine() | ops.PRelu() | ops.Clip():
            for tensor in ops.tensors(op):
                fits = tensor.ndim <= len(x) and all(
                    n in (1, have) or have is None
                    for n, have in zip(tensor.shape[::-1], x[::-1], strict=False)
                )
                _require(fits, f"it has numbers for {show(tensor.shape)} but is given {show(x)}")
            return x
        case ops.LayerNorm(scale, bias):
            _takes(x[-scale.ndim :], scale.shape, x)
            _require(bias is None or bias.shape == scale.shape, "its scale and bias differ in shape")
            return x
        case ops.Combine():
            return _broadcast(x, inputs[1])
        case ops.Reduce(_, axes, keep):
            return tuple(1 if i in axes else n for i, n in enumerate(x) if keep or i not in axes)
        case ops.Concat(axis):
            for other in inputs:
                fits = len(other) == len(x) and _put(other, axis, 0) == _put(x, axis, 0)
                _require(fits, f"{show(x)} and {show(other)} cannot be joined on axis {axis}")
            sizes = [shape[axis] for shape in inputs]
            return _put(x, axis, None if None in sizes else sum(n or 0 for n in sizes))
        case ops.Slice(axis, start, stop):
            if (n := x[axis]) is None:
                return _put(x, axis, -start if start < 0 and stop is None else None)
            _require(bool(range(n)[start:stop]), f"the range {start}:{stop} of {n} entries is empty")
            return _put(x, axis, len(range(n)[start:stop]))
        case ops.Reshape(shape):
            return _reshaped(x, shape)
        case ops.Transpose(axes):
            _require(
                sorted(axes) == list(range(len(x))), f"{list(axes)} is no order of the axes of {show(x)}"
            )
            return tuple(x[axis] for axis in axes)
        case ops.OneHot(sizes):
            return (sum(sizes),)
        case ops.ArgMax(sections, is_scalar):
            _takes(x, (sum(sections),), x)
            return () if is_scalar else (len(sections),)
        case ops.Embedding(table):
            return (*x, table.shape[1])
        case ops.Conv(weight, bias, window, groups):
            _takes(x[:1], (weight.shape[1] * groups,), x)
            _require(weight.shape[0] % groups == 0, f"{groups} groups do not divide its filters")
            _require(bias is None or bias.shape == weight.shape[:1], "its bias does not match its filters")
            return (weight.shape[0], *_slide(window, x[1:]))
        case ops.Pool(_, window):
            return (*x[:1], *_slide(window, x[1:]))
    return x


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise ShapeError(problem)


def _takes(have: Shape, want: Shape, whole: Shape) -> None:
    fits = len(have) == len(want) and all(a in (b, None) for a, b in zip(have, want, strict=True))
    _require(fits, f"it takes {show(want)} but is given {show(whole)}")


def _put(shape: Shape, axis: int, n: int | None) -> Shape:
    return (*shape[:axis], n, *shape[axis + 1 :])


def _broadcast(a: Shape, b: Shape) -> Shape:
    pairs = list(zip(a, b, strict=False))
    fits = len(a) == len(b) and all(m == n or {m, n} & {1, None} for m, n in pairs)
    _require(fits, f"{show(a)} and {show(b)} cannot be combined")
    return tuple(n if m == 1 or (m is None and n != 1) else m for m, n in pairs)


def _reshaped(x: Shape, shape: tuple[int, ...]) -> Shape:
    _require(shape.count(-1) <= 1 and all(n > 0 or n == -1 for n in shape), f"{show(shape)} is no shape")
    total, known = size(x), math.prod(n for n in shape if n != -1)
    if total is None:
        return tuple(None if n == -1 else n for n in shape)
    _require(total % known == 0 if -1 in shape else total == known, f"{show(x)} cannot become {show(shape)}")
    return tuple(total // known if n == -1 else n for n in shape)


def _slide(window: ops.Window, image: Shape) -> Shape:
    _require(len(image) == len(window.size), f"a {len(window.size)}-D window cannot slide over {show(image)}")
    result: list[int | None] = []
    for n, k, stride, dilation, pads in zip(
        image, window.size, window.strides, window.dilations, window.pads, strict=True
    ):
        room = None if n is None else n + sum(pads) - dilation * (k - 1) - 1
        _require(room is None or room >= 0, f"its window {show(window.size)} is larger than {show(image)}")
        result.append(None if room is None else room // stride + 1)
    return tuple(result)


def _recurrent(op: ops.Recurrent, x: Shape) -> tuple[Shape, ...]:
    cell = op.cell
    rows = cell.units * (4 if cell.kind == "lstm" else 3)
    _require(all(tensor.shape[0] == rows for tensor in ops.tensors(op)), f"its gates do not have {rows} rows")
    _require(len(x) in (1, 2), f"it takes a step or a sequence but is given {show(x)}")
    _takes(x[-1:], cell.input_weight.shape[1:], x)
    h = (*x[:-1], cell.units) if op.every_step else (cell.units,)
    return (h, *((cell.units,) for _ in cell.state_names))
