"""Layers that merge several tensors, and their masks."""

from collections.abc import Sequence
from functools import partial, reduce

from ...formats.containers.checkpoint import Data
from ...ir import ops
from ..flow import arithmetic, joining, products, views
from ..flow.flow import Flow
from . import formulas
from .call import Call, Table, listed

_ARITHMETIC: dict[str, ops.Arithmetic] = {
    "Add": "add",
    "Average": "add",
    "Maximum": "maximum",
    "Minimum": "minimum",
    "Multiply": "multiply",
    "Subtract": "subtract",
}


def _merged_mask(call: Call, flows: Sequence[Flow]) -> Flow | None:
    """Keras 2 keeps the steps that all inputs keep, and Keras 3 those that any keeps."""
    masks = [call.masks[x] for x in flows if x in call.masks]
    if not masks or (len(masks) < len(flows) and not call.is_keras2):
        return None
    return reduce(partial(arithmetic.logic, call.g, "and" if call.is_keras2 else "or"), masks)


def merge(call: Call, inputs: Data) -> Flow:
    g, kind = call.g, _ARITHMETIC[call.kind]
    given = list(map(call.tensor, listed(inputs)))
    flows = [_with_rank(call, x, max(each.rank for each in given)) for x in given]
    if kind in ("add", "subtract") or call.is_keras2 or not any(x in call.masks for x in flows):
        y = reduce(partial(arithmetic.combine, g, kind), flows)
    elif kind == "multiply":
        y = _masked_product(call, flows)
    else:
        y = _masked_extreme(call, kind, flows)
    if call.kind == "Average":
        y = formulas.divide(g, y, len(flows))
    return call.masked(y, _merged_mask(call, given))


def _with_rank(call: Call, x: Flow, rank: int) -> Flow:
    """Unlike NumPy, these layers put the missing axes after the batch."""
    while 0 < x.rank < rank:
        x = views.unsqueeze(call.g, x, 1)
    return x


def _kept(call: Call, x: Flow, mask: Flow | None, otherwise: Flow | float) -> Flow:
    return arithmetic.where(call.g, views.unsqueeze(call.g, mask, -1), x, otherwise) if mask else x


def _masked_product(call: Call, flows: Sequence[Flow]) -> Flow:
    factors = [_kept(call, x, call.masks.get(x), 1.0) for x in flows]
    return _kept(call, reduce(partial(formulas.multiply, call.g), factors), _merged_mask(call, flows), 0.0)


def _masked_extreme(call: Call, kind: ops.Arithmetic, flows: Sequence[Flow]) -> Flow:
    y = flows[0]
    for count, x in enumerate(flows[1:], 1):
        x = _kept(call, x, call.masks.get(x), y)
        y = arithmetic.combine(call.g, kind, _kept(call, y, _merged_mask(call, flows[:count]), x), x)
    return y


def concatenate(call: Call, inputs: Data, axis: int = -1) -> Flow:
    g, flows = call.g, list(map(call.tensor, listed(inputs)))
    y = joining.concat(g, flows, axis)
    if y.dim(axis) == y.rank - 1 or not any(x in call.masks for x in flows):
        return call.masked(y, _merged_mask(call, flows))
    masks = [call.masks.get(x) or formulas.filled_like(g, views.select(g, x, -1, 0), 1.0) for x in flows]
    joined = joining.concat(g, masks, y.dim(axis))
    return call.masked(y, arithmetic.compare(g, "not_equal", joined, 0))


def dot(call: Call, inputs: list[Flow], axes: Data, normalize: bool = False) -> Flow:
    g, factors, labels = call.g, [], []
    for side, (x, axis) in enumerate(
        zip(inputs, axes if isinstance(axes, list) else [axes] * 2, strict=True)
    ):
        dim = x.dim(axis)
        factors.append(
            formulas.unit_length(g, x, [dim], 1e-12 if call.is_keras2 else 1e-14) if normalize else x
        )
        labels.append(
            ["batch", *("summed" if each == dim else f"{side}.{each}" for each in range(1, x.rank))]
        )
    kept = ["batch", *(label for side in labels for label in side[1:] if label != "summed")]
    y = products.contract(g, factors[0], labels[0], factors[1], labels[1], kept)
    return views.unsqueeze(g, y, 1) if y.rank == 1 else y


LAYERS: Table = {**dict.fromkeys(_ARITHMETIC, merge), "Concatenate": concatenate, "Dot": dot}
