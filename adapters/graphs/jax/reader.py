"""Takes the terms of a traced JAX model through the table."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeAlias

from msgspec.structs import replace

from ... import ir
from ...errors import RefusedError, SamplingError, ShapeError, UnsupportedError
from ...ir import dtypes
from ...ir.formulas.spectra import Complex
from .. import state
from ..outputs import Key, Results
from ..scope import Scope
from . import arithmetic, complex_numbers, indexing, layers, loops, views, windows  # noqa: F401 (they fill the table)
from .table import TABLE
from .terms import Term, order

# Settings that make no difference to the numbers, or that the result's shape and dtype repeat.
_IRRELEVANT = {
    "accuracy", "precision", "preferred_element_type", "sharding", "out_sharding", "weak_type",
    "new_dtype", "out_dtype", "index_dtype", "new_sizes", "indices_are_sorted", "unique_indices",
    "update_consts",
}  # fmt: skip


class PrecisionError(UnsupportedError):
    """The model computes in 16 bits."""


# A loop has several results.
_Outcome: TypeAlias = ir.Value | Complex | Sequence[ir.Value] | RefusedError


def run(ends: Mapping[Key, Term], scope: Scope, inputs: Sequence[ir.Value]) -> Results:
    """What cannot be exported spoils only the results that need it."""
    given = {x: inputs[x.settings["place"]] for x in order(ends.values()) if x.primitive == "input"}
    outcomes = _outcomes(scope, list(ends.values()), given)
    return {key: _as_output(_real(outcome)) for key, outcome in zip(ends, outcomes, strict=True)}


def _outcomes(scope: Scope, ends: Sequence[Term], given: Mapping[Term, ir.Value]) -> list[_Outcome]:
    values: dict[Term, _Outcome] = dict(given)
    for term in (x for x in order(ends, given) if x not in given):
        operands = [values[x] for x in term.inputs]
        if failure := next((x for x in operands if isinstance(x, RefusedError)), None):
            values[term] = failure
            continue
        try:
            values[term] = _outcome(scope, term, operands)
        except (UnsupportedError, ShapeError) as error:
            if line := term.origin():
                error.add_note(f"at {line}")
            values[term] = error
    return [values[term] for term in ends]


def _outcome(scope: Scope, term: Term, operands: Sequence[Any]) -> _Outcome:
    if term.primitive == "result":
        return ir.as_value(operands[0][term.settings["place"]])
    if term.primitive in ("scan", "while"):

        def evaluate(ends: Sequence[Term], given: dict[Term, ir.Value]) -> list[ir.Value]:
            return [state.value_of(_real(x)) for x in _outcomes(scope, ends, given)]

        return loops.run(term, [state.value_of(_real(x)) for x in operands], evaluate)
    if term.primitive != "weight" and any("complex" in x.dtype for x in (term, *term.inputs)):
        part = replace(term, dtype=complex_numbers.part_dtype(term))
        return complex_numbers.value(term, operands, lambda reals: ir.as_value(_value(scope, part, reals)))
    return ir.as_value(_value(scope, term, operands), dtypes.of(term.dtype))


def _real(outcome: _Outcome) -> ir.Value | RefusedError:
    if isinstance(outcome, ir.Value | RefusedError):
        return outcome
    return UnsupportedError("complex numbers in a result or a loop, where ONNX needs their parts")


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
