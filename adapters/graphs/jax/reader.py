"""Takes the terms of a traced JAX model through the table."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache

from ... import ir
from ...errors import OpenSizeError, RefusedError, SamplingError, ShapeError, UnsupportedError
from ...ir import dtypes, sizes
from ..outputs import Key, Results
from ..scope import Scope
from . import arithmetic, indexing, layers, views, windows  # noqa: F401 (they fill the table)
from .table import TABLE
from .terms import Term, order

# Settings that make no difference to the numbers, or that the result's shape and dtype repeat.
_IRRELEVANT = {
    "accuracy", "precision", "preferred_element_type", "sharding", "out_sharding", "weak_type",
    "new_dtype", "out_dtype", "index_dtype", "new_sizes", "indices_are_sorted", "unique_indices",
    "update_consts",
}  # fmt: skip


class PrecisionError(UnsupportedError):
    """The model computes in 16 bits, or with complex numbers."""


class OpenScanError(OpenSizeError):
    """A scan of an open length, which is no recurrent layer that ONNX has."""


def run(ends: Mapping[Key, Term], scope: Scope, inputs: Sequence[ir.Value]) -> Results:
    """What cannot be exported spoils only the results that need it."""
    values: dict[Term, ir.Value | RefusedError] = {}
    for term in order(ends.values()):
        operands = [values[x] for x in term.inputs]
        if failure := next((x for x in operands if isinstance(x, RefusedError)), None):
            values[term] = failure
            continue
        try:
            given = [x for x in operands if isinstance(x, ir.Value)]
            value = (
                inputs[term.settings["place"]] if term.primitive == "input" else _value(scope, term, given)
            )
            values[term] = ir.as_value(value, dtypes.of(term.dtype))
        except (UnsupportedError, ShapeError) as error:
            if line := term.origin():
                error.add_note(f"at {line}")
            values[term] = error
    return {key: _as_output(values[term]) for key, term in ends.items()}


def _as_output(result: ir.Value | RefusedError) -> ir.Value | RefusedError:
    """JAX's own integer is int32, where that of ONNX and of the other frameworks is int64."""
    if isinstance(result, RefusedError) or result.dtype != "int32":
        return result
    return ir.as_value(arithmetic.widened(result), "int64")


def _value(scope: Scope, term: Term, operands: Sequence[ir.Value]) -> ir.Operand:
    match term.primitive:
        case "weight":
            return scope.stored(
                term.settings["path"], dtypes.of(term.dtype) if "float" in term.dtype else None
            )
        case "numbers":
            return ir.literal(term.settings["values"], dtypes.of(term.dtype))
        case "size":
            return ir.as_value(term.settings["size"])
        case "scan":
            raise OpenScanError(sizes.names(term.settings["length"]))
        case "while":
            raise UnsupportedError("a loop whose length depends on the data")
    if term.primitive.startswith(("random_", "threefry", "rng_")):
        raise SamplingError("a random sample")
    if term.primitive not in TABLE:
        raise UnsupportedError(f"the JAX primitive '{term.primitive}'")
    if term.dtype not in dtypes.ALL:
        raise PrecisionError(f"{term.dtype} arithmetic")
    function = TABLE[term.primitive]
    if unknown := term.settings.keys() - _parameters(function) - _IRRELEVANT:
        raise UnsupportedError(f"'{term.primitive}' with the setting '{min(unknown)}'")
    given = {**term.settings, "shape": term.shape, "dtype": term.dtype, "rows": scope.rows}
    return function(*operands, **{name: x for name, x in given.items() if name in _parameters(function)})


@cache
def _parameters(function: Callable[..., ir.Value]) -> frozenset[str]:
    return frozenset(inspect.signature(function).parameters)
