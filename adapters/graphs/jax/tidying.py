"""Brings the many ways in which JAX spells one thing to a single way, and drops what does nothing."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..flow.flow import kind_of
from .terms import Term, expanded, numbers, reshaped, unshaped

_UNCHANGING = (
    "copy", "copy_p", "stop_gradient", "name", "device_put", "sharding_constraint", "reshard", "real",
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


def tidied(term: Term) -> Term:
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
        parts = [part for part in term.inputs if part.size]
        return parts[0] if len(parts) == 1 else term.becomes("concatenate", *parts, **settings)
    if (term.primitive, settings.get("y")) == ("integer_pow", 2) or (
        term.primitive == "mul" and x is term.inputs[1]
    ):
        return term.becomes("square", x)
    return _pointwise(term) if term.primitive in _POINTWISE else term


def _reshape(x: Term, shape: tuple[int, ...]) -> Term:
    """A reduction whose axes are put back at size 1 is one that keeps them."""
    source = unshaped(x)
    if source.primitive in _REDUCTIONS:
        whole, axes = source.inputs[0], source.settings["axes"]
        if shape == kept_shape(whole, axes) != source.shape:
            return source.becomes(source.primitive, whole, shape=shape, axes=axes, keep=True)
    return reshaped(x, shape)


def kept_shape(x: Term, axes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(1 if dim in axes else size for dim, size in enumerate(x.shape))


def _pointwise(term: Term) -> Term:
    """Work on the operands as they were before they were broadcast, and broadcast the result."""
    inputs = [_compact(x) for x in term.inputs]
    shape = np.broadcast_shapes(*(x.shape for x in inputs))
    if all(x.number is not None for x in inputs):
        with np.errstate(all="ignore"):
            result = _POINTWISE[term.primitive](*(x.settings["values"] for x in inputs))
        return expanded(numbers(np.asarray(result).astype(term.dtype)), term.shape)
    same = _unchanged(term, inputs)
    return expanded(same or term.becomes(term.primitive, *inputs, shape=shape, **term.settings), term.shape)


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
        is_rounded = term.dtype in ("float16", "bfloat16")
        return first if kind_of(first.dtype) == kind_of(term.dtype) and not is_rounded else None
    neutral = {"add": 0, "sub": 0, "mul": 1, "div": 1, "max": -np.inf, "min": np.inf}.get(term.primitive)
    if neutral is not None and last.number == neutral:
        return first
    if neutral is not None and first.number == neutral and term.primitive not in ("sub", "div"):
        return last
    return None
