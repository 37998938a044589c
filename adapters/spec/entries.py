"""Adds the operation of one entry to a graph."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, TypeAlias

import msgspec
import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from .. import ir, limits
from ..errors import ShapeError, listing, suggestion
from ..formats.weights.layers import clean_path
from ..ir import activations, loops, ops, shapes, sizes
from ..ir.formulas import layers
from ..ir.tensor import Tensor
from . import vocabulary
from .document import Entry
from .leaves import Leaves, check_matrix, check_roles
from .memory import Memory

Apply: TypeAlias = Callable[..., Sequence[ir.Value]]


class Scope(Struct):
    """What entries can name: `values` has the inputs and the named layers, and `sizes` the open sizes."""

    leaves: Leaves
    memory: Memory
    values: dict[str, ir.Value] = field(default_factory=dict)
    sizes: Mapping[str, ir.Size] = field(default_factory=lambda: {ir.BATCH.text: ir.BATCH})
    apply: Apply = ir.apply_all

    def operand(self, source: object) -> ir.Operand:
        """An input or an earlier layer; or else a stored tensor; or else a number."""
        if isinstance(source, list):
            return ir.literal(_array(source))
        if isinstance(source, bool | int | float):
            return source
        shapes.require(isinstance(source, str), f"{source!r} is neither a name nor a number")
        text = str(source)
        if text in self.values:
            return self.values[text]
        if self.leaves.find(clean_path(text)):
            return self.leaves.at(clean_path(text))
        if (number := as_number(text)) is not None:
            return number
        raise ShapeError(
            f"no input or earlier layer is named '{text}'. {suggestion(text, self.values)}".rstrip(".")
        )

    def role(self, name: str, source: object) -> ir.Operand:
        """As `operand`, but a stored tensor's path may leave out leading parts."""
        if isinstance(source, str) and source not in self.values and as_number(source) is None:
            return self.leaves.at(source if self.leaves.find(source) else clean_path(source))
        if name == "mean" and not isinstance(source, str):  # a large one needs more digits than float32 has
            return ir.constant(Tensor.of(_array(source).astype(np.float64)))
        return self.operand(source)


def add(scope: Scope, entry: Entry, inputs: Sequence[ir.Operand]) -> ir.Value:
    """The entry's result, before its activation."""
    word = vocabulary.words()[entry.op]
    settings = vocabulary.defaults(scope.leaves.weights.framework, word)
    record = vocabulary.record_of(word, settings | {k: v for k, v in entry.settings.items() if v is not None})
    if not isinstance(record, ops.Operation):
        return _end(scope, entry, record, inputs)
    if isinstance(record, ops.Loop):
        return _loop(scope, record, list(map(ir.as_value, inputs)))
    op: Any = record.with_sizes(lambda text: sizes.parse(text, scope.sizes))
    if isinstance(op, ops.SizeOf | ops.Range):
        return ir.apply(op)
    if isinstance(op, ops.Recurrent):
        return _recurrent(scope, entry, op, inputs)
    if isinstance(op, ops.Combine | ops.Divide | ops.Logic) and len(inputs) > 2:
        return reduce(lambda a, b: scope.apply(op, a, b)[0], inputs[2:], scope.apply(op, *inputs[:2])[0])
    given = _roles(scope, entry, op.roles)
    if not given and len(inputs) > 1:  # `from` has them all
        return scope.apply(op, *inputs)[0]
    filled = layers.filled(op, [given.get(role) for role in op.roles])
    if op.matrices():
        check_matrix(ir.as_value(filled[0]))
    return scope.apply(op, *inputs[:1], *filled, *inputs[1:])[0]


def _loop(scope: Scope, written: ops.Loop, inputs: Sequence[ir.Value]) -> ir.Value:
    """Its body is applied and recorded anew, which converts dtypes as any other entry does."""
    op = _with_steps(scope, written)
    starts, sequences, _ = op.parts(inputs)
    shapes.require(all(x.rank for x in sequences), "a scalar is no sequence")
    return loops.closed(op.kind, starts, sequences, loops.opened(op, inputs))[0]


def _with_steps(scope: Scope, written: ops.Loop) -> ops.Loop:
    limits.OPERATIONS.check(len(written.steps), "a loop's body")
    return replace(written, steps=tuple(_step(scope, step) for step in written.steps))


def _step(scope: Scope, written: Any) -> ops.Step:
    name, reads = str(written.get("op")), msgspec.convert(written.get("from"), tuple[int, ...])
    if name == "activation":
        return ops.Step(activations.parse(str(written.get("activation")), "a step"), reads)
    word = vocabulary.words().get(name)
    if word is None or not issubclass(word.record, ops.Operation):
        raise ShapeError(f"'{name}' is no operation for a step")
    unknown = written.keys() - {"op", "from", *word.record.__struct_fields__}
    shapes.require(not unknown, f"a `{name}` step has no setting {listing(sorted(unknown))}")
    op = vocabulary.record_of(word, written)
    if isinstance(op, ops.Loop):
        return ops.Step(_with_steps(scope, op), reads)
    return ops.Step(op.with_sizes(lambda text: sizes.parse(text, scope.sizes)), reads)


def _roles(scope: Scope, entry: Entry, roles: Mapping[str, object]) -> dict[str, ir.Operand]:
    given: dict[str, ir.Operand] = {}
    if isinstance(entry.weights, str):
        layer = scope.leaves.layer(entry.weights)
        shapes.require(bool(roles), "it takes no weights")
        needed = [role for role, neutral in roles.items() if neutral is None and role not in entry.settings]
        given |= scope.leaves.of(
            {role: layer.tensor(role) for role in roles if role in (*needed, *layer.tensors)}
        )
    named = (entry.weights if isinstance(entry.weights, dict) else {}) | {
        role: source for role, source in entry.settings.items() if role in roles and source is not None
    }
    check_roles(named, roles)
    return given | {role: scope.role(role, source) for role, source in named.items()}


def _recurrent(scope: Scope, entry: Entry, op: ops.Recurrent, inputs: Sequence[ir.Operand]) -> ir.Value:
    """Without state in `from`, a step gets ports for it, and a sequence begins with zeros."""
    stacking = msgspec.convert(
        {k: v for k, v in entry.settings.items() if v is not None}, vocabulary.Stacking
    )
    for key in ("gate_activation", "cell_activation"):
        activations.parse(getattr(op, key), key)
    x, *state = map(ir.as_value, inputs)
    shapes.require(not op.masked or bool(state and op.sequence), "it needs a sequence and its mask")
    mask = state.pop() if op.masked else None
    cells: list[tuple[Mapping[str, ir.Operand], bool]] = []
    if isinstance(entry.weights, str):
        layer = scope.leaves.layer(entry.weights)
        shapes.require(layer.kind == op.kind, f"its weights are those of a layer of kind {layer.kind}")
        chosen = layer.cells if stacking.layer is None else layer.cells[stacking.layer :][:1]
        shapes.require(bool(chosen), f"its stack has no layer {stacking.layer}")
        is_stated = entry.settings.get("reset_after") is not None
        cells += [
            (scope.leaves.of(x.tensors), op.reset_after if is_stated else x.reset_after) for x in chosen
        ]
    else:
        cells.append((_roles(scope, entry, op.roles), op.reset_after))
    shapes.require(len(cells) == 1 or not state, "a stack of layers cannot be given one state")
    has_ports = not state and (stacking.stateful or not op.sequence)
    for index, (given, reset_after) in enumerate(cells):
        weights = [ir.as_value(given[role]) if role in given else None for role in op.roles]
        is_inner = op.sequence and index < len(cells) - 1
        own = replace(op, reset_after=reset_after, sequence="all" if is_inner else op.sequence)
        if has_ports and weights[1]:
            shapes.require(weights[1].rank == 2, "its weights are not matrices")
            state = [scope.memory.recall((width,)) for width in op.state_widths(weights[1].shape)]
        x, *new = layers.recurrent(own, x, weights, state, mask, scope.apply)
        for old, renewed in zip(state if has_ports else (), new, strict=False):
            scope.memory.store(old, renewed)
    return x


def _end(scope: Scope, entry: Entry, record: Struct, operands: Sequence[ir.Operand]) -> ir.Value:
    inputs = list(map(ir.as_value, operands))
    match record, inputs:
        case vocabulary.Numbers(values, dtype), _:
            return ir.literal(_array(values), dtype)
        case vocabulary.Weight(dtype), _:
            shapes.require(isinstance(entry.weights, str), "it needs the path of a tensor as its `weights`")
            return scope.leaves.at(str(entry.weights), dtype)
        case vocabulary.Recall(shape, dtype, start), _:
            whole = [sizes.parse(str(size), scope.sizes) for size in shape]
            shapes.require(whole[:1] == [scope.memory.rows], f"its shape must begin with {scope.memory.rows}")
            shapes.require(all(isinstance(n, int) and n > 0 for n in whole[1:]), "its sizes must be numbers")
            first = None if start is None else ir.as_value(scope.role("start", start))
            return scope.memory.recall(tuple(whole[1:]), dtype, first)
        case vocabulary.Alias(), [x]:
            return x
        case vocabulary.Store(), [old, new]:
            scope.memory.store(old, new)
            return new
        case vocabulary.FinalState(part), [x]:
            names = x.op.state_names if isinstance(x.op, ops.Recurrent) else ()
            shapes.require(part in names, f"it needs a recurrent layer with a state {part}")
            return x.node.results[1 + names.index(part)]
        case vocabulary.Result(index), [x]:
            is_result = isinstance(x.op, ops.Loop) and 0 <= index < len(x.node.results)
            shapes.require(is_result, f"it needs a loop with a result {index}")
            return x.node.results[index]
    raise ShapeError(f"it cannot read the {len(inputs)} values in `from`")


def _array(written: object) -> Any:
    try:
        array = np.asarray(written)
        # YAML leaves 1e-3 as text.
        return array if array.dtype.kind in "biuf" else np.asarray(written, np.float64)
    except (ValueError, TypeError, OverflowError):
        raise ShapeError("its list of numbers is ragged, or holds something else") from None


def as_number(text: str) -> float | None:
    """A number that YAML left as text, as it does `1e-3`, or a fraction such as `1/255`."""
    above, is_fraction, below = text.partition("/")
    try:
        return float(above) / float(below) if is_fraction else float(above)
    except (ValueError, ZeroDivisionError):
        return None
