"""Brings the many ways in which JAX spells one thing to a single way, and drops what does nothing."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...ir import Condition, Size, shapes
from ...ir.shapes import Shape
from ...ir.sizes import Relation
from .terms import Term, counted, expanded, numbers, reshaped, unshaped

_UNCHANGING = (
    "copy", "copy_p", "stop_gradient", "name", "device_put", "sharding_constraint", "reshard",
)  # fmt: skip
_REDUCTIONS = ("reduce_sum", "reduce_max", "reduce_min", "reduce_prod", "mean")
# Primitives that work on each number by itself, with the NumPy function for numbers that are known.
_POINTWISE: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
    "pow": np.power,
    "rem": np.fmod,
    "neg": np.negative,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "exp": np.exp,
    "log": np.log,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "clamp": lambda low, x, high: np.clip(x, low, high),
    "select_n": lambda which, *cases: cases[int(which)],
    "convert_element_type": np.asarray,
}
_LARGEST_OFFSET = 1 << 20  # beyond it, a sum with a size might wrap round or be rounded
_RELATIONS: dict[str, Relation] = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


def tidied(term: Term) -> Term:
    if term.primitive == "dim_as_value":
        return counted(term.settings["dim"], term.dtype)
    if term.primitive == "iota":
        axis = term.settings["dimension"]
        line = term.becomes("iota", shape=(term.shape[axis],))
        others = tuple(other for other in range(term.rank) if other != axis)
        return expanded(reshaped(line, kept_shape(term, others)), term.shape)
    if not term.inputs:
        return term
    x, settings = term.inputs[0], term.settings
    if term.primitive in _UNCHANGING:
        return x
    if term.primitive == "broadcast_in_dim":
        sizes = dict(zip(settings["broadcast_dimensions"], x.shape, strict=True))
        placed = _reshape(x, tuple(sizes.get(dim, 1) for dim in range(term.rank)))
        return placed if placed.shape == term.shape else expanded(placed, term.shape)
    if term.primitive == "squeeze" or (term.primitive == "reshape" and "dimensions" not in settings):
        return _reshape(x, term.shape)
    if term.primitive == "concatenate":
        parts = [part for part in term.inputs if part.size] or [x]
        return parts[0] if len(parts) == 1 else term.becomes("concatenate", *parts, **settings)
    if (term.primitive, settings.get("y")) == ("integer_pow", 2) or (
        term.primitive == "mul" and x is term.inputs[1] and x.dtype == term.dtype
    ):
        return term.becomes("square", x)
    return _pointwise(term) if term.primitive in _POINTWISE else term


def _reshape(x: Term, shape: Shape) -> Term:
    """A reduction whose axes are put back at size 1 is one that keeps them."""
    source = unshaped(x)
    if source.primitive in _REDUCTIONS:
        whole, axes = source.inputs[0], source.settings["axes"]
        if shape == kept_shape(whole, axes) != source.shape:
            return source.becomes(source.primitive, whole, shape=shape, axes=axes, keep=True)
    return reshaped(x, shape)


def kept_shape(x: Term, axes: tuple[int, ...]) -> Shape:
    return tuple(1 if dim in axes else size for dim, size in enumerate(x.shape))


def _pointwise(term: Term) -> Term:
    """Work on the operands as they were before they were broadcast, and broadcast the result."""
    inputs = [_compact(x) for x in term.inputs]
    shape = shapes.broadcast(*(x.shape for x in inputs))
    same = _of_numbers(term, inputs) or _of_sizes(term, inputs) or _unchanged(term, inputs)
    return expanded(same or term.becomes(term.primitive, *inputs, shape=shape, **term.settings), term.shape)


def _of_numbers(term: Term, inputs: list[Term]) -> Term | None:
    """Only the table knows JAX's integers where NumPy's differ: divided by 0, or made from a large float."""
    if any(x.number is None for x in inputs) or "complex" in term.dtype:
        return None
    arrays = [x.settings["values"] for x in inputs]
    with np.errstate(all="ignore"):
        exact = np.asarray(_POINTWISE[term.primitive](*arrays))
        result = exact.astype(term.dtype)
    if "int" in term.dtype and term.primitive in ("div", "rem"):
        return numbers(result) if arrays[1] and abs(inputs[0].number or 0) < 1 << 31 else None
    is_cut_off = "int" in term.dtype and "float" in inputs[-1].dtype and result != np.trunc(exact)
    return None if is_cut_off else numbers(result)


def _of_sizes(term: Term, inputs: list[Term]) -> Term | None:
    """What is known of open sizes: their sums, and the comparisons that their ranges settle."""
    counts: list[Size] = [x.count for x in inputs if x.count is not None]
    is_wide = all(x.dtype in ("int32", "int64", "float32", "float64") for x in inputs)
    if len(counts) < len(inputs) or shapes.is_known(counts) or not is_wide:
        return None
    if term.primitive in _RELATIONS:
        verdict = Condition(counts[0], _RELATIONS[term.primitive], counts[1]).verdict()
        return None if verdict is None else numbers(np.asarray(verdict))
    if term.primitive == "convert_element_type" and term.dtype in ("int32", "int64", "float32", "float64"):
        return counted(counts[0], term.dtype)
    if term.primitive in ("add", "sub") and all(abs(x.number or 0) < _LARGEST_OFFSET for x in inputs):
        return counted(counts[0] + (counts[1] if term.primitive == "add" else -counts[1]), term.dtype)
    return None


def _compact(x: Term) -> Term:
    x = x.inputs[0] if x.primitive == "expand" else x
    source = unshaped(x)
    return source if x.is_fixed and source.shape_among(x.rank) == x.shape else x


def _unchanged(term: Term, inputs: list[Term]) -> Term | None:
    """The operand that this term only passes on."""
    first, last = inputs[0], inputs[-1]
    if term.primitive == "select_n" and first.number is not None:
        return inputs[1 + int(first.number)]
    if term.primitive == "convert_element_type":
        return first if first.dtype == term.dtype else None
    neutral = {"add": 0, "sub": 0, "mul": 1, "div": 1, "max": -np.inf, "min": np.inf}.get(term.primitive)
    if first.dtype != term.dtype:
        return None
    if neutral is not None and last.number == neutral:
        return first
    if neutral is not None and first.number == neutral and term.primitive not in ("sub", "div"):
        return last
    return None
