"""Primitives that only rearrange numbers."""

from collections.abc import Sequence

from ...ir import Size, Value, consulting
from ...ir.formulas import views
from ...ir.shapes import Shape
from .table import TABLE, primitive

TABLE |= {
    "expand": views.expand,
    "cut": views.cut,
    "select": views.select,
    "transpose": lambda x, permutation: views.permute(x, permutation),
    "concatenate": lambda *parts, dimension: views.concat(parts, dimension),
    "stack": lambda *parts, axis: views.stack(parts, axis),
    "iota": lambda shape: views.arange(shape[0]),
}


@primitive()
def reshape(x: Value, shape: Shape, dimensions: Sequence[int] = ()) -> Value:
    return views.reshape(views.permute(x, dimensions) if dimensions else x, shape)


@primitive("slice")
def slice_(x: Value, start_indices: Shape, limit_indices: Shape, strides: Sequence[int] = ()) -> Value:
    for axis, (start, stop) in enumerate(zip(start_indices, limit_indices, strict=True)):
        x = views.cut(
            x, axis, start, None if stop == x.shape[axis] else stop, strides[axis] if strides else 1
        )
    return x


@primitive()
def rev(x: Value, dimensions: Sequence[int]) -> Value:
    for axis in dimensions:
        x = views.reverse(x, axis)
    return x


@primitive()
def tile(x: Value, reps: Shape) -> Value:
    for axis, times in enumerate(reps):
        x = views.repeat(x, axis, times)
    return x


@primitive()
def pad(x: Value, fill: Value, padding_config: Sequence[Sequence[Size]]) -> Value:
    number = consulting.read(fill, "a value to pad with").item()
    for axis, (_, _, between) in enumerate(padding_config):
        if between:
            spaced = views.pad(views.unsqueeze(x, axis + 1), {axis + 1: (0, between)}, fill=number)
            length = x.size(axis) * (between + 1)
            x = views.cut(views.regroup(spaced, axis, axis + 2, [length]), axis, 0, length - between)
    margins = {axis: (before, after) for axis, (before, after, _) in enumerate(padding_config)}
    return views.pad(x, margins, fill=number)
