"""Layers that merge several tensors, and their masks."""

from collections.abc import Sequence
from functools import partial, reduce

from ...formats.containers.checkpoint import Data
from ...ir import Value, ops
from ...ir.formulas import arithmetic, products, views
from . import formulas
from .call import Call, Masked, Table, listed, masks_of

_ARITHMETIC: dict[str, ops.Combination] = {
    "Add": "add",
    "Average": "add",
    "Maximum": "maximum",
    "Minimum": "minimum",
    "Multiply": "multiply",
    "Subtract": "subtract",
}


def _merged_mask(call: Call, given: Sequence[Value | None]) -> Value | None:
    """Keras 2 keeps the steps that all inputs keep, and Keras 3 those that any keeps."""
    masks = list(filter(None, given))
    if not masks or (len(masks) < len(given) and not call.is_keras2):
        return None
    return reduce(partial(arithmetic.logic, "and" if call.is_keras2 else "or"), masks)


def merge(call: Call, inputs: Data) -> Masked:
    kind, masks = _ARITHMETIC[call.kind], listed(masks_of(call.given["inputs"]))
    given = call.promoted(*listed(inputs))
    rank = max(x.rank for x in given)
    # Unlike NumPy, these layers put the missing axes after the batch. Such an input's mask is not applied.
    parts = [views.regroup(x, 1, 1, [1] * (rank - x.rank)) if x.rank else x for x in given]
    applied = [mask if x.rank == rank else None for x, mask in zip(given, masks, strict=True)]
    if kind in ("add", "subtract") or call.is_keras2 or not any(applied):
        y = reduce(partial(arithmetic.combine, kind), parts)
    elif kind == "multiply":
        factors = (_kept(x, mask, 1) for x, mask in zip(parts, applied, strict=True))
        y = _kept(reduce(partial(arithmetic.combine, kind), factors), _merged_mask(call, applied), 0)
    else:
        y = parts[0]
        for count in range(1, len(parts)):
            x = _kept(parts[count], applied[count], y)
            y = arithmetic.combine(kind, _kept(y, _merged_mask(call, applied[:count]), x), x)
    return Masked(y / len(parts) if call.kind == "Average" else y, _merged_mask(call, masks))


def _kept(x: Value, mask: Value | None, otherwise: Value | int) -> Value:
    return arithmetic.where(views.unsqueeze(mask, -1), x, otherwise) if mask else x


def concatenate(call: Call, inputs: Data, axis: int = -1) -> Masked:
    parts, masks = call.promoted(*listed(inputs)), listed(masks_of(call.given["inputs"]))
    y = views.concat(parts, axis)
    if y.axis(axis) == y.rank - 1 or not any(masks):
        return Masked(y, _merged_mask(call, masks))
    masks = [mask or views.full(x.shape[:-1], True) for x, mask in zip(parts, masks, strict=True)]
    return Masked(y, arithmetic.cast(views.concat(masks, y.axis(axis)), "bool"))


def dot(call: Call, inputs: list[Value], axes: Data, normalize: bool = False) -> Value:
    factors, labels = [], []
    for side, (x, axis) in enumerate(
        zip(inputs, axes if isinstance(axes, list) else [axes] * 2, strict=True)
    ):
        factors.append(
            formulas.unit_length(x, [axis], 1e-12 if call.is_keras2 else 1e-14) if normalize else x
        )
        labels.append(
            ["batch", *("summed" if each == x.axis(axis) else f"{side}.{each}" for each in range(1, x.rank))]
        )
    kept = ["batch", *(label for side in labels for label in side[1:] if label != "summed")]
    y = products.contract(factors[0], labels[0], factors[1], labels[1], kept)
    return views.unsqueeze(y, 1) if y.rank == 1 else y


LAYERS: Table = {**dict.fromkeys(_ARITHMETIC, merge), "Concatenate": concatenate, "Dot": dot}
