"""Frees the batch of a graph that was recorded at one size of it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ...errors import AcrossBatchError, EndlessError, RefusedError, ShapeError, UnsupportedError
from .. import evaluate, ops, shapes
from ..formulas import views
from ..graph import Node, Value, apply, apply_all, order, weights_of
from ..sizes import BATCH
from ..tensor import Array
from .lifting import for_each_row
from .lowering import lowered
from .rows import Place, followed, kept_axes

_LAST_BITS = 1e-6  # equal rows of a constant may have been rounded apart
_MANY_WEIGHTS = 1 << 22
_OPEN_SIZE = 32


class _Freed(NamedTuple):
    """A recorded value in the new graph. Without a place, it has the batch as a further first axis."""

    value: Value
    place: Place | None


class Freeing:
    """`inputs` has each recorded input of [rows, ...] with its new one. One that is left out has no batch."""

    def __init__(self, inputs: Mapping[Value, Value], rows: int) -> None:
        self._inputs, self._rows = inputs, rows
        self._freed: dict[Value, _Freed | RefusedError | None] = {
            old: _Freed(new, Place(0)) for old, new in inputs.items()
        }
        self._ends: dict[Value, tuple[Value, int | None]] = {}

    def batch_first(self, value: Value) -> tuple[Value, int | None]:
        """A recorded value as [batch, ...], and its axis that held the batch, if it had one."""
        for node in order(
            [value], lambda node: node.results[0] in self._freed or node.results[0].constant is not None
        ):
            if node.results[0] not in self._freed:
                self._freed |= zip(node.results, self._of(node), strict=True)
        freed = self._freed[value]
        if isinstance(freed, RefusedError):
            raise freed
        if freed is None and value.shape[:1] not in ((self._rows,), (1,)):
            return views.expand(value, [BATCH, *value.shape]), None
        if freed is None:
            return views.expand(self._one_row(value, Place(0)), [BATCH, *value.row]), 0
        if freed.place and value.shape[freed.place.axis] != self._rows:
            raise AcrossBatchError("a result that is laid out")
        axis = freed.place and freed.place.axis
        if self._rows == 1 and axis != 0 and value.shape[:1] == (1,):  # the batch is most likely first
            self._ends[value] = views.reshape(self._lifted(value, freed), [BATCH, *value.row]), 0
        else:
            self._ends[value] = views.move_axis(freed.value, axis or 0, 0), axis
        return self._ends[value]

    def _of(self, node: Node) -> Sequence[_Freed | RefusedError | None]:
        given = [self._freed.get(x) for x in node.inputs] if node.results[0].constant is None else []
        inputs = [x for x in given if not isinstance(x, RefusedError)]
        if len(inputs) < len(given) or not any(inputs):
            return [next((x for x in given if isinstance(x, RefusedError)), None)] * len(node.results)
        try:
            try:
                return self._in_place(node, inputs)
            except AcrossBatchError:
                if self._rows > 1:
                    raise
                return self._row_by_row(node, inputs)
        except (UnsupportedError, ShapeError) as error:
            return [error] * len(node.results)

    def _in_place(self, node: Node, inputs: Sequence[_Freed | None]) -> list[_Freed]:
        """The same operation on a batch of any size."""
        if any(x and not x.place for x in inputs):
            raise AcrossBatchError
        op, shape = node.op, node.results[0].shape
        place = followed(node, [x and x.place for x in inputs], self._rows)
        size = shape[place.axis] // self._rows * BATCH
        is_broadcast = isinstance(op, ops.Elementwise | ops.MatMul | ops.Attention)
        new = []
        for old, freed, kept in zip(node.inputs, inputs, kept_axes(node), strict=True):
            if freed or place.axis not in kept or (is_broadcast and old.shape[kept.index(place.axis)] == 1):
                new.append(freed.value if freed else old)
            else:
                new.append(self._repeated(old, Place(kept.index(place.axis), place.inner), is_broadcast))
        if isinstance(op, ops.Reshape | ops.Flatten):
            op = ops.Reshape(shapes.put(shape, place.axis, size))
        elif isinstance(op, ops.Expand):
            op = ops.Expand(shapes.put(shape, place.axis, 1))
        elif isinstance(op, ops.Slice) and node.inputs[0].axis(op.axis) == place.axis:
            stop = None if op.stop is None else op.stop // self._rows * BATCH
            op = replace(op, start=op.start // self._rows * BATCH, stop=stop)
        return [_Freed(y, place) for y in apply_all(op, *new)]

    def _row_by_row(self, node: Node, inputs: Sequence[_Freed | None]) -> list[_Freed]:
        """At a batch of one, whatever the model does can be done to each row."""
        lifted = [self._lifted(old, x) if x else old for old, x in zip(node.inputs, inputs, strict=True)]
        results = for_each_row(node.op, lifted, [x is not None for x in inputs])
        return [
            _Freed(views.squeeze(y, [1]), Place(0))
            if y.shape[1:2] == (1,) and y.rank > 2
            else _Freed(y, None)
            for y in results
        ]

    def _lifted(self, old: Value, freed: _Freed) -> Value:
        if freed.place is None:
            return freed.value
        return views.reshape(views.move_axis(freed.value, freed.place.axis, 0), [BATCH, *old.shape])

    def _repeated(self, x: Value, place: Place, is_broadcast: bool) -> Value:
        """A value that has no batch and is the same for each row, such as zeros(batch, n), for any batch."""
        row, size = self._one_row(x, place), x.shape[place.axis]
        if size == self._rows:
            return row if is_broadcast else views.expand(row, shapes.put(row.shape, place.axis, BATCH))
        inner = place.inner or 1
        apart = views.regroup(row, place.axis, place.axis + 1, [-1, 1, inner])
        repeated = apply(ops.Expand((BATCH, 1, *[1] * (x.rank - place.axis - 1))), apart)
        return views.regroup(repeated, place.axis, place.axis + 3, [size // self._rows * BATCH])

    def _one_row(self, x: Value, place: Place) -> Value:
        if x.shape[place.axis] == 1:
            return x
        apart = views.regroup(x, place.axis, place.axis + 1, [-1, self._rows, place.inner or 1])
        tensor = lowered([apart])[0].constant
        numbers = tensor.exact() if tensor else None
        if numbers is None or not _is_close(numbers, np.take(numbers, [0], place.axis + 1)):
            raise AcrossBatchError("a constant that changes")
        return views.regroup(views.cut(apart, place.axis + 1, 0, 1), place.axis, place.axis + 3, [-1])

    def confirm(self, wanted: Iterable[Value]) -> None:
        """On two batches at once, the freed graph must give what the recorded one gives on each."""
        ends = {old: new for old in wanted if (new := self._ends.get(old))}
        nodes = order(ends)
        is_plain = all(
            isinstance(x, _Freed | None) and (not x or x.place == Place(0)) for x in self._freed.values()
        )
        if is_plain and sum(x.size for node in nodes for x in weights_of(node)) > _MANY_WEIGHTS:
            return  # each operation is the recorded one, with another number of samples
        random = np.random.RandomState(0)
        leaves = [node.results[0] for node in nodes if isinstance(node.op, ops.Input)]
        shared = {x: _drawn(random, x) for x in leaves if x not in self._inputs}
        batches = [{x: _drawn(random, x) for x in leaves if x in self._inputs} for _ in range(2)]
        both = {self._inputs[old]: np.concatenate([feeds[old] for feeds in batches]) for old in batches[0]}
        try:
            recorded = [evaluate.compute(lowered(list(ends)), feeds | shared) for feeds in batches]
        except (IndexError, ValueError, EndlessError):
            return  # such inputs are not the model's, and the export's check finds some
        freed = evaluate.compute(lowered([new for new, _ in ends.values()]), both | shared)
        for (_, axis), got, *parts in zip(ends.values(), freed, *recorded, strict=True):
            wanted_rows = np.concatenate(
                [y[None] if axis is None else np.moveaxis(y, axis, 0) for y in parts]
            )
            if not _is_close(got, wanted_rows):
                raise AcrossBatchError("a step that could not be followed")


def _drawn(random: np.random.RandomState, x: Value) -> Array:
    shape = [size if isinstance(size, int) else _OPEN_SIZE for size in x.shape]
    return np.asarray(random.standard_normal(shape) if x.is_float else random.randint(0, 2, shape)).astype(
        x.dtype
    )


def _is_close(a: Array, b: Array) -> bool:
    a, b = a.astype(np.float64), b.astype(np.float64)
    largest = np.abs(b).max(initial=0, where=np.isfinite(b))
    return bool(np.allclose(a, b, rtol=0, atol=_LAST_BITS * largest, equal_nan=True))
