"""Products of tensors. Whichever way a model writes one with a stored matrix, it becomes a dense layer."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TypeAlias

from msgspec.structs import replace

from ... import ir
from ...ir import shapes
from ...spec import spec
from . import arithmetic, views
from .flow import AcrossBatchError, Flow, Graph, UnsupportedError
from .joining import aligned, with_batch

# A name for each axis, as the letters of an einsum are.
Labels: TypeAlias = Sequence[Hashable]


def dense(g: Graph, x: Flow, weight: Flow, bias: Flow | None, layout: spec.Layout) -> Flow:
    if not weight.is_shared or weight.rank != 2:
        y = matmul(g, x, views.swap_axes(g, weight, -1, 0) if layout == "out_in" else weight)
        return y if bias is None else arithmetic.combine(g, "add", y, bias)
    if weight.value in g.transposes:
        weight, layout = g.transposes[weight.value], "in_out" if layout == "out_in" else "out_in"
    if bias and (not bias.is_shared or bias.shape != (weight.size(0 if layout == "out_in" else 1),)):
        return arithmetic.combine(g, "add", dense(g, x, weight, None, layout), bias)
    x, _ = arithmetic.along(g, x, [-1], "a product")
    return g.add(spec.Dense(weights=g.weights(weight=weight, bias=bias), layout=g.layout(layout)), x)


def matmul(g: Graph, a: Flow, b: Flow) -> Flow:
    """As in NumPy."""
    if b.is_shared and b.rank == 2:
        return dense(g, a, b, None, "in_out")
    first = [*range(2 - a.rank, 0), "row", "summed"][-a.rank :]
    second = [*range(2 - b.rank, 0), "summed", "column"] if b.rank > 1 else ["summed"]
    kept = [label for label in ("row", "column") if label in (*first, *second)]
    return contract(g, a, first, b, second, [*range(2 - max(a.rank, b.rank), 0), *kept])


def einsum(g: Graph, equation: str, operands: Sequence[Flow]) -> Flow:
    given, has_result, result = equation.replace(" ", "").partition("->")
    terms = given.split(",")
    shapes.require(len(terms) == len(operands), f"'{equation}' is not for {len(operands)} tensors")
    unnamed = [x.rank - len(term.replace("...", "")) for term, x in zip(terms, operands, strict=True)]
    if not has_result:
        result = "..." + "".join(sorted(c for c in set(given) if c.isalpha() and given.count(c) == 1))
    labels = [_labels(term, count) for term, count in zip(terms, unnamed, strict=True)]
    wanted = _labels(result, max(unnamed))
    x, held = operands[0], labels[0]
    for index in range(1, len(operands)):
        later = {*wanted, *(label for term in labels[index + 1 :] for label in term)}
        kept = [label for label in dict.fromkeys([*held, *labels[index]]) if label in later]
        kept = wanted if index == len(operands) - 1 else kept
        x, held = contract(g, x, held, operands[index], labels[index], kept), kept
    x, held = _summed(g, x, held, wanted)
    return views.permute(g, x, [held.index(label) for label in wanted])


def _labels(term: str, unnamed: int) -> list[Hashable]:
    before, has_dots, after = term.partition("...")
    labels: list[Hashable] = [*before, *range(-unnamed if has_dots else 0, 0), *after]
    if len(set(labels)) < len(labels):
        raise UnsupportedError("an einsum that takes a diagonal")
    return labels


def _summed(g: Graph, x: Flow, labels: Labels, kept: Labels) -> tuple[Flow, list[Hashable]]:
    """Without the axes that nothing else has."""
    shapes.require(x.rank == len(labels), f"{shapes.show(x.shape)} does not have {len(labels)} axes")
    dims = [dim for dim, label in enumerate(labels) if label not in kept]
    return arithmetic.reduce(g, "sum", x, dims), [label for label in labels if label in kept]


def contract(g: Graph, a: Flow, first: Labels, b: Flow, second: Labels, result: Labels) -> Flow:
    """Multiply, and sum over the axes that the result does not have."""
    a, first = _summed(g, a, first, [*second, *result])
    b, second = _summed(g, b, second, [*first, *result])
    batches = {
        (labels[x.batch.axis], x.batch.inner): x.batch for x, labels in ((a, first), (b, second)) if x.batch
    }
    if not batches:
        return Flow(_contract_rows(g, a.value, first, b.value, second, result))
    (label, _), batch = batches.popitem()
    if label not in result:
        raise AcrossBatchError("a product")
    sizes = {x.shape[labels.index(label)] for x, labels in ((a, first), (b, second)) if label in labels}
    if batches or (batch.size == 1 and sizes != {1}):
        return contract(g, g.unbatched(a, "a product"), first, g.unbatched(b, "a product"), second, result)

    def row(x: Flow, labels: Labels) -> tuple[ir.Value, Labels]:
        if (
            x.batch is None
            and label in labels
            and not (batch.is_merged and x.shape[labels.index(label)] == 1)
        ):
            x = with_batch(g, x, replace(batch, axis=labels.index(label)))
        return g.opened(x).value, [each for each in labels if each != label or batch.is_merged]

    kept = [each for each in result if each != label or batch.is_merged]
    value = _contract_rows(g, *row(a, first), *row(b, second), kept)
    return Flow(value, replace(batch, axis=result.index(label)))


def _contract_rows(
    g: Graph, a: ir.Value, first: Labels, b: ir.Value, second: Labels, result: Labels
) -> ir.Value:
    if Flow(a).constant and not Flow(b).constant and not set(first) & set(second) & set(result):
        a, first, b, second = b, second, a, first
    shared = [label for label in first if label in second and label in result]
    summed = [label for label in first if label not in result]
    left = [label for label in first if label not in second]
    right = [label for label in second if label not in first]
    sizes: dict[Hashable, int | None] = {}
    for label, size in (*zip(first, a.shape, strict=True), *zip(second, b.shape, strict=True)):
        sizes[label] = shapes.broadcast((sizes.get(label, 1),), (size,))[0]
    apart = [[label] for label in shared]
    if Flow(b).constant and not shared:
        x = _grouped(g, a, first, [*([label] for label in left), summed])
        is_out_first = list(second) == [*right, *summed]
        weight = _grouped(g, b, second, [right, summed] if is_out_first else [summed, right])
        y = dense(g, Flow(x), Flow(weight), None, "out_in" if is_out_first else "in_out").value
    else:
        factors = (
            _grouped(g, a, first, [*apart, left, summed]),
            _grouped(g, b, second, [*apart, summed, right]),
        )
        y = g.net.add(spec.MatMul(), *factors)
    order = [*shared, *left, *right]
    return _grouped(g, g.reshaped(y, _sizes(order, sizes)), order, [[label] for label in result])


def _sizes(labels: Labels, sizes: Mapping[Hashable, int | None]) -> list[int | None]:
    return [sizes[label] for label in labels]


def _grouped(g: Graph, x: ir.Value, labels: Labels, groups: Sequence[Labels]) -> ir.Value:
    """With its axes in the order of the groups, and each group merged into one axis."""
    sizes = dict(zip(labels, x.shape, strict=True))
    ordered = views.permute(g, Flow(x), [labels.index(label) for group in groups for label in group])
    return g.reshaped(ordered.value, [shapes.size(_sizes(group, sizes)) for group in groups])


def attention(
    g: Graph,
    q: Flow,
    k: Flow,
    v: Flow,
    mask: Flow | None = None,
    scale: float | None = None,
    causal: bool = False,
) -> Flow:
    """Scaled dot-product attention on [..., time, n]. A mask of truth values is true where a query looks."""
    if mask and mask.kind == "bool" and mask.value.dtype != "bool":
        mask = g.add(spec.Cast(to="bool"), mask, kind="bool")
    elif mask and mask.kind != "bool":
        mask = g.add(spec.Cast(to="float32"), mask)
    given = [q, k, v] if mask is None else [q, k, v, mask]
    given = [g.unbatched(x, "attention") if x.batch and x.batch.axis >= x.rank - 2 else x for x in given]
    layout, flows = aligned(g, *given)
    return layout.like(g.add(spec.Attention(scale=scale, causal=causal), *flows).value, "float")
