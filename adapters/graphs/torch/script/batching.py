"""The batch at which TorchScript's code is read: any, if it can be, and else one that is then freed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TypeAlias

import numpy as np
from msgspec import Struct

from .... import ir
from ....errors import AcrossBatchError, ShapeError, UnsupportedError
from ....ir import evaluate, ops, shapes, sizes
from ....ir.graph import open_sizes
from ....ir.passes import rows as row_analysis
from ....ir.passes.lowering import lowered
from ....ir.tensor import Array
from ...ends import Wired
from .places import Places
from .sizes import LARGE_BATCH

_MOST_OTHER_BATCHES = 16
_OPEN_SIZES = (*range(5, 300), 4, 3, 2, 1)
_ROUNDING = 1e-6


class Pass(Struct, frozen=True):
    """The code, read at one size of batch or at `ir.BATCH`. `asked` are the outputs that the user named.

    `decided` has the comparisons that were answered for that size alone. `squeezes` has an entry for each
    `squeeze` that would drop a batch of one, which says whether it names that axis.
    """

    rows: ir.Size
    wired: Wired
    asked: Sequence[str]
    decided: Sequence[ir.Condition]
    squeezes: Sequence[bool]

    @property
    def outputs(self) -> list[ir.Value]:
        return [x for name, x in self.wired.net.outputs.items() if name in (*self.wired.default, *self.asked)]

    @property
    def conditions(self) -> list[ir.Condition]:
        return [*self.wired.net.conditions, *(x for node in ir.order(self.outputs) for x in node.conditions)]


# Reads the code at a size of batch. With True, it may keep that size if it cannot be freed.
Read: TypeAlias = Callable[[ir.Size, bool], Pass]


class BatchDependenceError(UnsupportedError):
    """No one graph gives what the code gives at every size of batch."""


def for_scripted(read: Read, state_sizes: Sequence[int], batch_size: int | None) -> Pass:
    """`state_sizes` are the batches for which a buffer could be the state."""
    try:
        opened = read(ir.BATCH, False)
    except (ShapeError, UnsupportedError):
        return _fixed(read, state_sizes, batch_size)
    if not opened.squeezes and not _takes_one_row(opened):
        return opened
    try:
        one = read(1, False)
    except (ShapeError, UnsupportedError):
        return opened
    if _takes_one_row(opened):
        return one
    if _agree(opened, one, 1) is not False:
        return opened
    if any(opened.squeezes):  # whoever squeezes the first axis away expects a batch of one
        return one
    if not batch_size:
        raise BatchDependenceError("a `squeeze()` that changes its answer at a batch of one")
    return one if batch_size == 1 else read(batch_size, True)


def for_traced(read: Read, rows: int, batch_size: int | None) -> Pass:
    recorded = read(rows, batch_size == rows)
    if batch_size == rows:
        return recorded
    if recorded.decided:  # it calls scripted code
        _confirm(read, recorded)
    if rows > 1 or recorded.wired.buffers:
        return recorded
    # At a batch of one, any step can be done to each row alone. But `x - x.mean(0)` is not meant so.
    try:
        opened = read(ir.BATCH, False)
    except (ShapeError, UnsupportedError):
        return recorded
    if _spans_rows(opened) and not opened.squeezes:
        error = AcrossBatchError("a step that runs")
        error.way_round = " Or keep the batch that it was recorded with: add --batch-size 1."
        raise error
    return recorded


def doubt(found: Pass, mixes_rows: Callable[[], bool]) -> str | None:
    """Why a guessed shape on which the code runs may not be the one that it was written for.

    `mixes_rows` tells whether it did so in any pass, such as one that failed.
    """
    for condition in found.conditions:
        sides = (condition.left, condition.right)
        is_named = any(isinstance(x, ir.Dim) and x.name for x in sides)
        if condition.relation == "==" and is_named and any(isinstance(x, int) for x in sides):
            return "a size that was left open for an image or a sequence turns out to be fixed"
    if found.rows != ir.BATCH:
        is_mixed = not (found.wired.buffers or found.wired.state) and mixes_rows()
    else:
        # A result of [batch, batch] leaves no doubt of what the first axis is.
        is_plain = found.wired.is_rowwise or any(x.shape.count(ir.BATCH) > 1 for x in found.outputs)
        is_mixed = not is_plain and bool(Places(ir.BATCH, found.outputs).meetings)
    return "the code runs across the batch, so its first axis may be something else" if is_mixed else None


def _spans_rows(opened: Pass) -> bool:
    """Whether it computes across the batch, counts it, or numbers its rows."""
    if row_analysis.places_in(opened.outputs) is not None:
        return False
    counts = (node.op for node in ir.order(opened.outputs) if isinstance(node.op, ops.SizeOf | ops.Range))
    is_counted = any(shapes.has_batch(size) for op in counts for size in op.open_sizes())
    return is_counted or Places(ir.BATCH, opened.outputs).computes_across_rows()


def _takes_one_row(opened: Pass) -> bool:
    """Whether it only picks a row or flattens the batch away, as code for a lone observation does."""

    def has_no_rows(x: ir.Value) -> bool:
        is_flat = x.shape.count(1) == x.rank - 1 and all(n == 1 or n % ir.BATCH == 0 for n in x.shape)
        return is_flat or not any(map(shapes.has_batch, x.shape))

    return not opened.wired.is_rowwise and all(map(has_no_rows, opened.outputs)) and not _spans_rows(opened)


def _fixed(read: Read, state_sizes: Sequence[int], batch_size: int | None) -> Pass:
    """For code that needs the batch's size as a number."""
    try:
        one = read(1, batch_size == 1)
    except ShapeError:
        for rows in state_sizes:
            with suppress(ShapeError):
                if (found := read(rows, batch_size == rows)).wired.buffers:
                    return found
        with suppress(ShapeError):
            if batch_size and (found := read(batch_size, True)).decided:
                return found
        raise
    try:
        if batch_size != 1 and not one.wired.buffers:  # state in a buffer fixes the batch
            _confirm(read, one)
    except BatchDependenceError:
        if not batch_size:
            raise
        return read(batch_size, True)
    return one


def _confirm(read: Read, freed: Pass) -> None:
    """Each other batch that the code takes must be answered as the freed graph answers it."""
    seen, pending = [freed.rows], [2, 3, *_other_sides(freed)]
    for rows in pending:
        if rows in seen:
            continue
        seen.append(rows)
        problem = f"code that answers a batch of {rows} otherwise than one of {freed.rows}"
        try:
            other = read(rows, True)
        except ShapeError:
            continue
        except UnsupportedError as error:
            raise BatchDependenceError(problem) from error
        is_freed = other.outputs[0].shape[:1] == (ir.BATCH,)
        if len(seen) > _MOST_OTHER_BATCHES or not _agree(freed, other, 2 if is_freed else rows):
            raise BatchDependenceError(problem)
        pending += (n for n in _other_sides(other) if n not in pending)


def _other_sides(found: Pass) -> Iterator[int]:
    """For each comparison that was decided, the least batch that would decide it otherwise."""
    for condition in dict.fromkeys(found.decided):

        def holds(rows: ir.Size, condition: ir.Condition = condition) -> bool | None:
            return condition.resolved({ir.BATCH.text: rows}).verdict()

        edge = sizes.resolve(condition.left - condition.right, {ir.BATCH.text: 0})
        large = [abs(edge), abs(edge) + 1] if isinstance(edge, int) and edge else []
        yield from [
            rows for rows in (*range(1, LARGE_BATCH + 1), *large) if holds(rows) != holds(found.rows)
        ][:1]


def _agree(a: Pass, b: Pass, rows: int) -> bool | None:
    """Whether two readings give the same numbers on such a batch. None if only their shapes are known to."""
    names = open_sizes(a.wired.net.inputs.values())
    conditions = [*a.conditions, *b.conditions]
    tried = (dict.fromkeys(names, n) | {ir.BATCH.text: rows} for n in _OPEN_SIZES)
    numbers = next((x for x in tried if all(each.resolved(x).verdict() for each in conditions)), None)
    if numbers is None:
        return None if [x.shape for x in a.outputs] == [x.shape for x in b.outputs] else False
    first, second = _answers(a, numbers), _answers(b, numbers)
    return len(first) == len(second) and all(
        x.size == y.size and np.allclose(x, y, _ROUNDING, _ROUNDING, equal_nan=True)
        for x, y in zip(first, second, strict=True)
    )


def _answers(found: Pass, numbers: dict[str, int]) -> list[Array]:
    net, random = found.wired.net, np.random.RandomState(0)
    pieces = net.memory.pieces()
    feeds = {}
    for x in (*net.inputs.values(), *pieces):
        shape = [int(sizes.resolve(size, numbers)) for size in x.shape]
        drawn = random.standard_normal(shape) if x.is_float else random.randint(0, 2, shape)
        feeds[x] = drawn.astype(x.dtype)
    return [y.ravel() for y in evaluate.compute(lowered([*found.outputs, *pieces.values()]), feeds)]
