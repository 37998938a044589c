"""Takes the indices of a gather or a scatter apart, and tells which of them need no guard."""

import math

from ...ir import Condition, Size
from .patterns import anything, count, op, where
from .terms import Term, numbers, reshaped, unshaped

_x = anything("x")
_WRAPPED = where(op("lt", _x, 0), _x + count("size"), _x)  # what jnp makes of an index that may be negative


def with_columns(term: Term) -> Term:
    """Its last inputs become the indices of each indexed axis, which are broadcast against `index_shape`.

    `unguarded` lists the axes whose indices can be used as they are, even where they are negative.
    """
    if term.primitive == "take_along":
        return _argsort(term) or term
    if term.primitive != "gather" and not term.primitive.startswith("scatter"):
        return term
    table, indices, *updates = term.inputs
    dimensions = term.settings["dimension_numbers"]
    axes = dimensions["scatter_dims_to_operand_dims" if updates else "start_index_map"]
    columns, unguarded = [], []
    for axis, column in zip(axes, _columns(indices), strict=True):
        is_single = (
            axis in dimensions["inserted_window_dims"] if updates else term.settings["slice_sizes"][axis] == 1
        )
        if is_single and (bare := _unguarded(_source(column), table.shape[axis], term)):
            column = reshaped(bare, column.shape)
            unguarded.append(axis)
        columns.append(column)
    settings = {"unguarded": unguarded, "index_shape": indices.shape[:-1], **term.settings}
    return term.becomes(term.primitive, table, *updates, *columns, **settings)


def _argsort(term: Term) -> Term | None:
    """jnp.argsort sorts the numbers 0, 1, 2 and so on along with the keys."""
    (x, indices), axis = term.inputs, term.settings["axis"]
    placed = _unexpanded(x).shape_among(x.rank)
    is_counting = _source(x).primitive == "iota" and placed[axis] == _source(x).size == x.shape[axis]
    if not is_counting:
        return None
    return indices if indices.dtype == x.dtype else term.becomes("convert_element_type", indices)


def _columns(indices: Term) -> list[Term]:
    shape, width = indices.shape[:-1], int(indices.shape[-1])
    if width == 1:
        column = _unexpanded(indices)
        return [reshaped(column, column.shape_among(indices.rank)[:-1]) if column.shape else column]
    if indices.primitive == "concatenate" and indices.settings["dimension"] == len(shape):
        return [column for part in indices.inputs for column in _columns(part)]
    if indices.primitive == "numbers":
        return [numbers(indices.settings["values"][..., place]) for place in range(width)]
    return [indices.becomes("select", indices, shape=shape, axis=-1, index=place) for place in range(width)]


def _unexpanded(x: Term) -> Term:
    return x.inputs[0] if x.primitive == "expand" else x


def _source(x: Term) -> Term:
    return unshaped(_unexpanded(x))


def _unguarded(indices: Term, size: Size, access: Term) -> Term | None:
    """The indices as the model gave them, if they are within the axis or may be an error where they are not.

    They may where JAX would give NaN, and where they are an input's tokens.
    """
    found = next(_WRAPPED.ways(indices, {}), {})
    given: Term = found["x"] if found.get("size") == size else indices
    if _is_within(_source(given), size):
        return given
    if given is indices or access.primitive != "gather" or given.is_fixed:
        return None
    dimensions = access.settings["dimension_numbers"]
    if len(dimensions["start_index_map"]) > 1 or len(dimensions["operand_batching_dims"]) > 1:
        return None  # the axes are merged, where a wrong index would find another entry
    if access.settings["mode"] == "FILL_OR_DROP":
        return given if math.isnan(access.settings["fill_value"]) else None
    return given if _source(given).primitive == "input" and access.settings["mode"] != "CLIP" else None


def _is_within(indices: Term, size: Size) -> bool:
    if indices.primitive == "iota":
        limit = indices.size
    elif indices.primitive in ("argmax", "argmin"):
        limit = indices.inputs[0].shape[indices.settings["axes"][0]]
    elif indices.primitive == "top_k":
        limit = indices.inputs[0].shape[indices.settings["axis"]]
    else:
        return False
    return indices.dtype in ("int32", "int64") and bool(Condition(limit, "<=", size).verdict())
