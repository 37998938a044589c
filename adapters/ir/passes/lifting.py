"""Applies an operation that is written for one row to each row of a batch."""

from collections.abc import Sequence

from msgspec.structs import replace

from ...errors import UnsupportedError
from .. import loops, ops, shapes, sizes
from ..formulas import indexing, views
from ..graph import Value, apply, apply_all
from ..sizes import Size
from .rows import samples_among


def for_each_row(op: ops.Op, inputs: Sequence[Value], has_rows: Sequence[bool]) -> Sequence[Value]:
    """The inputs that have rows have them on a further first axis, and so have the results."""
    pairs = list(zip(inputs, has_rows, strict=True))
    rows = next(x.shape[0] for x, is_batched in pairs if is_batched)
    if isinstance(op, ops.Loop):
        return _loop(op, pairs, rows)
    row_shapes = [x.row if is_batched else x.shape for x, is_batched in pairs]
    results = op.shapes_of(*row_shapes)
    x, shape = inputs[0], results[0]

    def repeated(place: int) -> Value:
        return inputs[place] if has_rows[place] else views.expand(inputs[place], [rows, *row_shapes[place]])

    def shifted(axis: int) -> int:
        return shapes.axis_of(row_shapes[0], axis) + 1

    match op:
        case ops.Reshape() | ops.Flatten():
            return [views.reshape(x, [rows, *shape])]
        case ops.Transpose(axes):
            return [views.permute(x, [0, *map(shifted, axes)])]
        case ops.Reduce(axes=axes):
            return [apply(replace(op, axes=tuple(map(shifted, axes))), x)]
        case ops.AlongAxis(axis=axis):
            return [apply(replace(op, axis=shifted(axis)), *map(repeated, range(len(inputs))))]
        case ops.Take(axis) if has_rows[0] and has_rows[1]:
            return [_from_own_row(x, shifted(axis), inputs[1], shape)]
        case ops.Take(axis) if has_rows[0]:
            return [apply(ops.Take(shifted(axis)), *inputs)]
        case ops.Take(axis):
            return [views.move_axis(apply(op, *inputs), shifted(axis) - 1, 0)]
        case ops.PRelu() if op.is_composite(*row_shapes):
            slope = views.regroup(inputs[1], inputs[1].rank, inputs[1].rank, [1] * (len(shape) - 2))
            return for_each_row(ops.PRelu(), [x, slope], has_rows)
        case ops.PRelu():
            op = ops.PRelu()
    if isinstance(op, ops.Elementwise | ops.Expand | ops.MatMul | ops.Attention):
        aligned = [views.regroup(x, 1, 1, [1] * (len(shape) + 1 - x.rank)) if has else x for x, has in pairs]
        return [apply(op, *aligned)]
    is_sample = samples_among(op, len(inputs))
    if any(has and not sample for has, sample in zip(has_rows, is_sample, strict=True)):
        raise UnsupportedError(f"a `{op.name}` whose weights are computed from the input")
    if not isinstance(op, ops.OnSamples):  # it works on the last axes
        return apply_all(op, *inputs)
    merged = [
        views.regroup(repeated(place), 0, 2, [rows * row_shapes[place][0]]) if sample else inputs[place]
        for place, sample in enumerate(is_sample)
    ]
    return [
        views.regroup(y, 0, 1, [rows, row[0]]) for y, row in zip(apply_all(op, *merged), results, strict=True)
    ]


def _loop(op: ops.Loop, inputs: Sequence[tuple[Value, bool]], rows: Size) -> Sequence[Value]:
    starts, sequences, outer = op.parts(inputs)

    def repeated(x: Value, has_rows: bool) -> Value:
        return x if has_rows else views.expand(x, [rows, *x.shape])

    def run(step: ops.Op, given: Sequence[tuple[Value, bool]]) -> list[tuple[Value, bool]]:
        values, has_rows = zip(*given, strict=True)
        results = for_each_row(step, values, has_rows) if any(has_rows) else apply_all(step, *values)
        return [(y, any(has_rows)) for y in results]

    def turn(*own: Value) -> list[Value]:
        return [repeated(*y) for y in op.walk([*((x, True) for x in own), *outer], run)]

    first = [repeated(*x) for x in starts]
    if op.kind == "while":
        return loops.while_loop(lambda *own: own[0], turn, first)
    results = loops.scan(turn, first, [views.swap_axes(repeated(*x), 0, 1) for x in sequences])
    return [*results[: op.carried], *(views.swap_axes(y, 0, 1) for y in results[op.carried :])]


def _from_own_row(x: Value, axis: int, indices: Value, shape: shapes.Shape) -> Value:
    count = sizes.product(indices.row)
    column = views.reshape(indices, [indices.shape[0], *[1] * (axis - 1), count, *[1] * (x.rank - axis - 1)])
    return views.reshape(indexing.take_along_axis(x, axis, column), [x.shape[0], *shape])
