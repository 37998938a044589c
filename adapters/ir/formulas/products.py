"""Products of tensors. Whichever way a model writes one with a stored matrix, it becomes a dense layer."""

from collections.abc import Hashable, Sequence
from typing import TypeAlias

from .. import ops, shapes, sizes
from ..graph import Value, apply
from . import indexing, reductions, views

# A name for each axis, as the letters of an einsum are.
Labels: TypeAlias = Sequence[Hashable]


def dense(x: Value, weight: Value, bias: Value | None, layout: ops.Layout) -> Value:
    if not (weight.constant and weight.rank == 2 and weight.is_float):
        y = matmul(x, views.swap_axes(weight, -1, 0) if layout == "out_in" else weight)
    elif bias and bias.constant and bias.shape == (weight.size(0 if layout == "out_in" else 1),):
        return apply(ops.Dense(layout), x, weight, bias)
    else:
        y = apply(ops.Dense(layout), x, weight)
    return y if bias is None else y + bias


def matmul(a: Value, b: Value) -> Value:
    """As in NumPy."""
    if b.constant and b.rank == 2 and b.is_float:
        return dense(a, b, None, "in_out")
    shapes.require(min(a.rank, b.rank) > 0, "a scalar is no matrix")
    if min(a.rank, b.rank) > 1 and not (a.constant and a.rank == 2):
        return apply(ops.MatMul(), a, b)
    first = [*range(2 - a.rank, 0), "row", "summed"][-a.rank :]
    second = [*range(2 - b.rank, 0), "summed", "column"] if b.rank > 1 else ["summed"]
    kept = [label for label in ("row", "column") if label in (*first, *second)]
    return contract(a, first, b, second, [*range(2 - max(a.rank, b.rank), 0), *kept])


def tensordot(a: Value, b: Value, axes_a: Sequence[int], axes_b: Sequence[int]) -> Value:
    first = [("a", axis) for axis in range(a.rank)]
    second = [("b", axis) for axis in range(b.rank)]
    for own, theirs in zip(axes_a, axes_b, strict=True):
        second[b.axis(theirs)] = first[a.axis(own)]
    return contract(a, first, b, second, [x for x in (*first, *second) if (x in first) != (x in second)])


def einsum(equation: str, operands: Sequence[Value]) -> Value:
    given, has_result, result = equation.replace(" ", "").partition("->")
    terms = given.split(",")
    shapes.require(len(terms) == len(operands), f"'{equation}' is not for {len(operands)} tensors")
    unnamed = [x.rank - len(term.replace("...", "")) for term, x in zip(terms, operands, strict=True)]
    if not has_result:
        result = "..." + "".join(sorted(c for c in set(given) if c.isalpha() and given.count(c) == 1))
    factors = list(map(_without_repeats, operands, map(_labels, terms, unnamed)))
    wanted = _labels(result, max(unnamed))
    x, labels = factors[0]
    for place, (other, its_labels) in enumerate(factors[1:], start=2):
        later = {*wanted, *(label for _, term in factors[place:] for label in term)}
        kept = [label for label in dict.fromkeys([*labels, *its_labels]) if label in later]
        kept = wanted if place == len(factors) else kept
        x, labels = contract(x, labels, other, its_labels, kept), kept
    x, labels = _summed(x, labels, wanted)
    return views.permute(x, [labels.index(label) for label in wanted])


def diagonal(x: Value, offset: int, first: int, second: int) -> Value:
    """A diagonal of two axes, as a new last axis."""
    rows, columns = x.size(first) - max(-offset, 0), x.size(second) - max(offset, 0)
    start = max(-offset, 0) * x.size(second) + max(offset, 0)
    others = [axis for axis in range(x.rank) if axis not in (x.axis(first), x.axis(second))]
    flat = views.regroup(views.permute(x, [*others, first, second]), len(others), x.rank, [-1])
    return indexing.take(flat, -1, views.arange(sizes.minimum(rows, columns)) * (x.size(second) + 1) + start)


def _labels(term: str, unnamed: int) -> list[Hashable]:
    before, has_dots, after = term.partition("...")
    return [*before, *range(-unnamed if has_dots else 0, 0), *after]


def _without_repeats(x: Value, labels: list[Hashable]) -> tuple[Value, list[Hashable]]:
    """A label that stands twice takes the diagonal of its axes."""
    for place, label in enumerate(labels):
        if (first := labels.index(label)) != place:
            rest = [each for axis, each in enumerate(labels) if axis not in (first, place)]
            return _without_repeats(diagonal(x, 0, first, place), [*rest, label])
    return x, labels


def _summed(x: Value, labels: Labels, kept: Labels) -> tuple[Value, list[Hashable]]:
    """Without the axes that nothing else has."""
    shapes.require(x.rank == len(labels), f"{shapes.show(x.shape)} does not have {len(labels)} axes")
    axes = [axis for axis, label in enumerate(labels) if label not in kept]
    return reductions.reduce("sum", x, axes), [label for label in labels if label in kept]


def contract(a: Value, first: Labels, b: Value, second: Labels, result: Labels) -> Value:
    """Multiply, and sum over the axes that the result does not have."""
    a, first = _summed(a, first, [*second, *result])
    b, second = _summed(b, second, [*first, *result])
    shared = [label for label in first if label in second and label in result]
    if a.constant and not b.constant and not shared:
        a, first, b, second = b, second, a, first
    summed = [label for label in first if label not in result]
    left = [label for label in first if label not in second]
    right = [label for label in second if label not in first]
    lengths: dict[Hashable, sizes.Size] = {}
    for label, size in (*zip(first, a.shape, strict=True), *zip(second, b.shape, strict=True)):
        lengths[label] = shapes.broadcast((lengths.get(label, 1),), (size,))[0]
    a, b = (
        views.expand(x, [lengths[label] if label in summed else -1 for label in labels])
        for x, labels in ((a, first), (b, second))
    )
    if b.constant and b.is_float and not shared:
        is_out_first = list(second) == [*right, *summed]
        weight = _grouped(b, second, [right, summed] if is_out_first else [summed, right])
        x = _grouped(a, first, [*([label] for label in left), summed])
        y = dense(x, weight, None, "out_in" if is_out_first else "in_out")
    else:
        apart = [[label] for label in shared]
        y = apply(
            ops.MatMul(),
            _grouped(a, first, [*apart, left, summed]),
            _grouped(b, second, [*apart, summed, right]),
        )
    order = [*shared, *left, *right]
    y = views.reshape(y, [lengths[label] for label in order])
    return views.permute(y, [order.index(label) for label in result])


def _grouped(x: Value, labels: Labels, groups: Sequence[Labels]) -> Value:
    """With its axes in the order of the groups, and each group merged into one axis."""
    lengths = dict(zip(labels, x.shape, strict=True))
    ordered = views.permute(x, [labels.index(label) for group in groups for label in group])
    return views.reshape(ordered, [sizes.product(lengths[label] for label in group) for group in groups])


def attention(
    q: Value, k: Value, v: Value, mask: Value | None = None, scale: float | None = None, causal: bool = False
) -> Value:
    """Scaled dot-product attention on [..., time, n]. A mask of truth values is true where a query looks."""
    masks = [] if mask is None else [views.with_rank(mask, 1)]
    return apply(ops.Attention(scale, causal), q, k, v, *masks)
