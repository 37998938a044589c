"""Specs of versions 1 and 2. Their shapes and axes leave out the batch, and they compute in float32.

`renamed` gives such a document today's words as it is read. The rest depends on the shapes, so `apply` and
`add` give each entry its old meaning as the graph is built.
"""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from .. import ir
from ..errors import RefusedError
from ..formats.containers.checkpoint import Data
from ..ir import ops, shapes
from ..ir.formulas import views
from ..ir.passes.lifting import for_each_row
from ..ir.passes.rows import samples_among
from . import entries
from .document import Entry

# The entries whose operation was named by one of their keys.
_NAMED_BY = {"math": "function", "compare": "relation", "logic": "connective", "reduce": "kind"}
# Those that have no successor, with their keys.
RETIRED = {"fold": (), "unfold": ("count",), "constant": ("size",)}


def renamed(data: Data) -> Data:
    """Whatever is malformed is left for the validation to name."""
    new = dict(data, version=data.get("version", 2))
    if isinstance(data.get("inputs"), dict):
        new["inputs"] = {name: _with_batch(declared) for name, declared in data["inputs"].items()}
    if isinstance(data.get("layers"), list):
        new["layers"] = [_renamed(dict(x)) if isinstance(x, dict) else x for x in data["layers"]]
    return new


def _with_batch(declared: Data) -> Data:
    if isinstance(declared, dict):
        return declared | {"shape": _with_batch(declared.get("shape"))}
    return [ir.BATCH.text, *declared] if isinstance(declared, list) else declared


def _renamed(layer: dict[str, Any]) -> dict[str, Any]:
    op = layer.get("op")
    if op == "mean":
        layer |= {"axes": [layer.pop("axis", -1)], "keep": True}
    elif isinstance(op, str) and op in _NAMED_BY:
        layer["op"] = layer.pop(_NAMED_BY[op], op)
    elif op == "adaptive_pool":
        layer["op"] = f"adaptive_{layer.pop('kind', None)}_pool"
    elif op == "flatten":
        layer |= {"op": "reshape", "shape": [-1]}
    elif op == "resize" and layer.get("factor"):
        layer.pop("size", None)
    elif op == "recall":
        layer["shape"] = _with_batch(layer.get("shape"))
    return layer


def add(scope: entries.Scope, entry: Entry, operands: Sequence[ir.Operand]) -> ir.Value:
    x = ir.as_value(operands[0])
    match entry.op:
        case "fold":
            shapes.require(x.rank > _has_rows(x), "it has no axis to fold")
            return views.regroup(with_rows(_as_float(x)), 0, 2, [-1])
        case "unfold":
            x, count = with_rows(_as_float(x)), _count(entry, "count")
            return views.regroup(x, 0, 1, [-1, count])
        case "constant":
            stored = views.reshape(ir.as_value(scope.role("weights", entry.weights), "float32"), [-1])
            return views.expand(
                stored, [ir.BATCH, _count(entry, "size") if entry.settings.get("size") else -1]
            )
        case "store":
            operands = [x, *(with_rows(ir.as_value(each)) for each in operands[1:])]
    return entries.add(replace(scope, apply=apply), entry, operands)


def _count(entry: Entry, key: str) -> int:
    count = entry.settings.get(key)
    shapes.require(isinstance(count, int) and count > 0, f"its `{key}` must be a positive number")
    return int(entry.settings[key])


def apply(op: ops.Op, *operands: ir.Operand) -> Sequence[ir.Value]:
    """An operation on rows. A constant has none."""
    inputs = [_typed(op, place, ir.as_value(x)) for place, x in enumerate(operands)]
    has_rows = list(map(_has_rows, inputs))
    if len({x.shape[0] for x in inputs if _has_rows(x)}) > 1:
        raise RefusedError("a layer reads a folded value beside another. Add an `unfold` before it.")
    if isinstance(op, ops.OnSamples | ops.PRelu):  # a row is one sample
        is_lone = not any(has_rows) and not isinstance(op, ops.Recurrent)
        rows = 1 if is_lone else next((x.shape[0] for x in inputs if _has_rows(x)), ir.BATCH)
        samples = zip(inputs, samples_among(op, len(inputs)), strict=True)
        inputs = [with_rows(x, rows) if is_sample else x for x, is_sample in samples]
        if isinstance(op, ops.Recurrent) and op.masked:
            inputs[-1] = views.flatten(inputs[-1])
        return [views.squeeze(y, [0]) if is_lone else y for y in ir.apply_all(op, *inputs)]
    if not any(has_rows):
        return ir.apply_all(op, *inputs)
    if isinstance(op, ops.Elementwise | ops.MatMul | ops.Attention):
        rank = max(x.rank - 1 for x in inputs if _has_rows(x))
        inputs = [x if _has_rows(x) else views.squeeze(x, range(x.rank - rank)) for x in inputs]
    return for_each_row(op, inputs, has_rows)


def _typed(op: ops.Op, place: int, x: ir.Value) -> ir.Value:
    if op.typing[min(place, len(op.typing) - 1)] == "index":
        return ir.as_value(x, "int64")
    is_only_moved = isinstance(op, ops.Reshape | ops.Transpose | ops.Slice | ops.Expand | ops.Take)
    if isinstance(op, ops.Cast) or (is_only_moved and x.constant):
        return x
    is_kept = is_only_moved or (isinstance(op, ops.Attention) and place == 3) or op.typing[0] == "bool"
    return x if is_kept and x.dtype == "bool" and not (isinstance(op, ops.Where) and place) else _as_float(x)


def _as_float(x: ir.Value) -> ir.Value:
    return ir.as_value(x, "float32")


def _has_rows(x: ir.Value) -> bool:
    return bool(x.shape) and shapes.has_batch(x.shape[0])


def with_rows(x: ir.Value, rows: ir.Size = ir.BATCH) -> ir.Value:
    """A constant is repeated for each row."""
    return x if _has_rows(x) else views.expand(x, [rows, *x.shape])


def as_output(x: ir.Value) -> ir.Value:
    if with_rows(x).shape[0] != ir.BATCH:
        raise RefusedError("an output is still folded. Give each `fold` an `unfold` with its `count`.")
    return with_rows(x)
