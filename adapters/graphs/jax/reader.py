"""Follows the terms of a traced JAX model through the table."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache

from msgspec.structs import replace

from ...errors import RefusedError, ShapeError
from ..flow.ends import Key, Results
from ..flow.flow import AcrossBatchError, Flow, Graph, UnsupportedError, kind_of
from . import arithmetic, indexing, layers, views  # noqa: F401 (they fill the table)
from .table import TABLE
from .terms import Term, order

# Settings that make no difference to the numbers, or that the result's shape and dtype repeat.
_IRRELEVANT = {
    "accuracy", "precision", "preferred_element_type", "sharding", "out_sharding", "weak_type",
    "new_dtype", "out_dtype", "index_dtype", "dtype", "new_sizes", "shape",
    "indices_are_sorted", "unique_indices", "mode", "fill_value", "update_jaxpr", "update_consts",
}  # fmt: skip
_NAMES = {"while": "a loop whose length depends on the data", "top_k": "top_k, which sorts"}
_REWRITE = "Rewrite that line with what docs/operations.md lists, or name a method without it in --method."


def run(who: str, ends: Mapping[Key, Term], g: Graph, inputs: Sequence[Flow]) -> Results:
    """What cannot be exported spoils only the results that need it."""
    values: dict[Term, Flow | RefusedError] = {}
    terms = order(ends.values())
    # The outermost module is in every scope, so its name tells nothing.
    has_one_root = len({term.origin.scope.partition("/")[0] for term in terms} - {""}) == 1
    for term in terms:
        operands = [values[x] for x in term.inputs]
        if failure := next((x for x in operands if isinstance(x, RefusedError)), None):
            values[term] = failure
            continue
        g.net.place = term.origin.scope.partition("/")[2] if has_one_root else term.origin.scope
        try:
            flows = [x for x in operands if isinstance(x, Flow)]
            values[term] = (
                inputs[term.settings["place"]] if term.primitive == "input" else _flow(g, term, flows)
            )
        except (UnsupportedError, ShapeError) as error:
            values[term] = _refusal(who, term, error)
    g.net.place = ""
    results = {key: values[term] for key, term in ends.items()}
    if not any(x.batch for x in inputs):  # the model takes one row, and a first axis of size 1 is part of it
        return {key: g.unbatched(x) if isinstance(x, Flow) else x for key, x in results.items()}
    return results


def _flow(g: Graph, term: Term, operands: Sequence[Flow]) -> Flow:
    if term.primitive == "weight":
        return g.stored(term.settings["path"])
    if term.primitive == "numbers":
        return g.literal(term.settings["values"]) if term.number is None else g.flow(term.number)
    if term.primitive.startswith(("random_", "threefry", "rng_")):
        raise _SamplingError("a random sample")
    if term.primitive not in TABLE:
        raise UnsupportedError(_NAMES.get(term.primitive, f"the JAX primitive '{term.primitive}'"))
    if term.dtype in ("float16", "bfloat16") or term.dtype.startswith("complex"):
        raise _PrecisionError(f"{term.dtype} arithmetic")
    function = TABLE[term.primitive]
    given = {**term.settings, "shape": term.shape, "dtype": term.dtype}
    if unknown := given.keys() - _parameters(function) - _IRRELEVANT:
        raise UnsupportedError(f"'{term.primitive}' with the setting '{min(unknown)}'")
    settings = {name: value for name, value in given.items() if name in _parameters(function)}
    try:
        result = function(g, *operands, **settings)
    except AcrossBatchError:
        if g.batch_size != 1:
            raise
        result = function(g, *map(g.unbatched, operands), **settings)
    return replace(result, kind=kind_of(term.dtype))


@cache
def _parameters(function: Callable[..., Flow]) -> frozenset[str]:
    return frozenset(inspect.signature(function).parameters)


class _SamplingError(UnsupportedError):
    """The model draws random numbers."""


class _PrecisionError(UnsupportedError):
    """The model does not compute in real numbers of 32 bits."""


def _refusal(who: str, term: Term, error: RefusedError) -> RefusedError:
    line = term.origin.line()
    what = f"'{term.primitive}' where {error}" if isinstance(error, ShapeError) else str(error)
    remedy = _REWRITE
    if isinstance(error, _SamplingError):
        remedy = "Turn dropout and noise off, or name a method that returns the mean with --method."
    elif isinstance(error, _PrecisionError):
        remedy = "Make the model with dtype=float32; the same checkpoint fits it."
    elif isinstance(error, AcrossBatchError):
        remedy = (
            "An exported model treats each row by itself. Use running statistics, or if the code is "
            "written for one row, wrap it in jax.vmap."
        )
    return RefusedError(
        f"{who} uses {what}{f' at {line}' if line else ''}, which cannot be exported. {remedy}"
    )
