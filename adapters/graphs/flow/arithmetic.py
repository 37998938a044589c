"""Arithmetic on each number by itself, and along axes."""

import math
from collections.abc import Sequence

from ...ir import activations, ops
from ...spec import spec
from . import views
from .flow import AcrossBatchError, Flow, Graph, Kind, Operand
from .joining import aligned, broadcast, common_kind

_ENTRIES: dict[ops.Arithmetic, type[spec.Entry]] = {
    "add": spec.Add,
    "subtract": spec.Subtract,
    "multiply": spec.Multiply,
    "divide": spec.Divide,
    "maximum": spec.Maximum,
    "minimum": spec.Minimum,
    "power": spec.Power,
}


def combine(g: Graph, kind: ops.Arithmetic, a: Operand, b: Operand) -> Flow:
    flows = [g.flow(a), g.flow(b)]
    result = broadcast(g, _ENTRIES[kind](), *flows, kind="float" if kind == "divide" else None)
    # A sum of truth values is their `or`, and not 2.
    return cast(g, result.like(result.value, "int"), "bool") if result.kind == "bool" else result


def compare(g: Graph, relation: ops.Relation, a: Operand, b: Operand) -> Flow:
    return broadcast(g, spec.Compare(relation=relation), a, b, kind="bool")


def logic(g: Graph, connective: ops.Connective, *operands: Operand) -> Flow:
    return broadcast(g, spec.Logic(connective=connective), *operands, kind="bool")


def where(g: Graph, condition: Operand, a: Operand, b: Operand) -> Flow:
    flows = [g.flow(a), g.flow(b)]
    return broadcast(g, spec.Where(), condition, *flows, kind=common_kind(flows))


def function(g: Graph, name: ops.Function, x: Flow) -> Flow:
    is_whole = name in ("abs", "sign", "floor", "ceil", "round")
    return g.add(spec.Math(function=name), x, kind=x.kind if is_whole else "float")


def activate(g: Graph, x: Flow, kind: str, *parameters: float) -> Flow:
    """One of `activations.PARAMETERS`."""
    return x.like(g.net.stated(x.value, activations.make(kind, *parameters)), "float")


def cast(g: Graph, x: Flow, kind: Kind) -> Flow:
    if kind == x.kind or (kind, x.kind) == ("int", "row number"):
        return x
    if kind == "bool":
        return g.add(spec.Cast(to="bool"), x, kind=kind)
    if x.kind in ("float", "row number"):
        return g.add(spec.Cast(to="int64"), x, kind=kind)
    return x.like(x.value, kind)  # whatever reads it makes floats of it


def clip(g: Graph, x: Flow, low: Operand | None, high: Operand | None) -> Flow:
    bounds = [bound for bound in (low, high) if bound is not None]
    layout, (inside, *fitted) = aligned(g, x, *bounds)
    is_held = x.constant is None and all(_spreads_over(bound, x) for bound in map(g.flow, bounds))
    if not is_held:
        x = x if low is None else combine(g, "maximum", x, low)
        return x if high is None else combine(g, "minimum", x, high)
    spelled = [
        g.net.reference(flow.value) if isinstance(bound, Flow) else float(bound)
        for bound, flow in zip(bounds, fitted, strict=True)
    ]
    entry = spec.Clip(low=None if low is None else spelled[0], high=None if high is None else spelled[-1])
    return layout.like(g.add(entry, inside).value, common_kind([x, *fitted]))


def _spreads_over(bound: Flow, x: Flow) -> bool:
    pairs = zip(bound.shape[::-1], x.shape[::-1], strict=False)
    return bound.is_shared and bound.rank <= x.rank and all(n in (1, size) for n, size in pairs)


def along(g: Graph, x: Flow, dims: Sequence[int], what: str) -> tuple[Flow, list[int]]:
    """The tensor, and these axes of it as axes of its value. None may be the batch."""
    if any(map(x.holds_batch, dims)):
        if not g.is_batch_unsure:
            raise AcrossBatchError(what)
        x = g.unbatched(x, what)
    x = g.opened(x, *dims)
    return x, [x.axis(dim) for dim in dims]


def reduce(g: Graph, kind: ops.Reduction, x: Flow, dims: Sequence[int], keep: bool = False) -> Flow:
    if not dims or not x.rank:
        return x
    x, axes = along(g, x, dims, f"a {kind}")
    result: Kind = "float" if kind == "mean" else "int" if (kind, x.kind) == ("sum", "bool") else x.kind
    reduced = g.add(spec.Reduce(kind=kind, axes=sorted(axes), keep=keep), x, kind=result)
    if keep or x.batch is None:
        return reduced
    return reduced.shifted(reduced.value, -sum(x.dim(dim) < x.batch.axis for dim in dims))


def softmax(g: Graph, x: Flow, dim: int, log: bool = False) -> Flow:
    x, (axis,) = along(g, x, [dim], "a softmax")
    if axis == len(x.value.shape) - 1:
        return activate(g, x, "log_softmax" if log else "softmax")
    return g.add(spec.Softmax(axis=axis, log=log), x)


def logsumexp(g: Graph, x: Flow, dims: Sequence[int], keep: bool = False) -> Flow:
    """An infinite peak is not subtracted, so that a row which is all masked gives -inf and not NaN."""
    peak = reduce(g, "max", x, dims, keep=True)
    peak = where(g, compare(g, "less", function(g, "abs", peak), math.inf), peak, 0.0)
    shifted = combine(g, "subtract", x, peak)
    powers = shifted.like(g.net.fixed(shifted.value, activations.make("exp")), "float")
    y = combine(g, "add", function(g, "log", reduce(g, "sum", powers, dims, keep=True)), peak)
    return y if keep else views.squeeze(g, y, dims)


def running_sum(g: Graph, x: Flow, dim: int) -> Flow:
    x, (axis,) = along(g, x, [dim], "a running sum")
    return g.add(spec.RunningSum(axis=axis), x, kind="float" if x.kind == "float" else "int")


def argmax(g: Graph, x: Flow, dim: int, keep: bool = False) -> Flow:
    x, (axis,) = along(g, x, [dim], "an argmax")
    best = g.add(spec.ArgMax(axis=-1 if axis == len(x.value.shape) - 1 else axis), x, kind="int")
    if x.batch and x.dim(dim) < x.batch.axis:
        best = best.shifted(best.value, -1)
    return views.unsqueeze(g, best, x.dim(dim)) if keep else best
