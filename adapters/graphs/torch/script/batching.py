"""The batch at which TorchScript's code is read: any, if it can be, and else one that is then freed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
from msgspec import Struct

from .... import ir
from ....decisions import Decision
from ....errors import AcrossBatchError, ShapeError, UnsupportedError
from ....ir import evaluate, ops, shapes, sizes
from ....ir.graph import open_sizes
from ....ir.passes import rows as row_analysis
from ....ir.passes.lowering import lowered
from ....ir.tensor import Array
from ...ends import GraphEnds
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
    wired: GraphEnds
    asked: Sequence[str]
    decided: Sequence[ir.Condition]
    squeezes: Sequence[bool]
    decisions: Sequence[Decision[Any]]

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
    is_rowwise, takes_one_row = _is_rowwise(opened), _takes_one_row(opened)
    if takes_one_row or opened.squeezes:
        with suppress(ShapeError, UnsupportedError):
            one = read(1, False)
            # Whoever squeezes the first axis away by name expects a batch of one.
            agrees = not takes_one_row and _agree(opened, one, 1) is not False
            if takes_one_row or (any(opened.squeezes) and not agrees):
                return one
            is_rowwise &= agrees
    if is_rowwise or _compares_rows(opened):
        return opened
    # Scripted code declares no batch. It may be meant for one row as well as for many.
    if not batch_size:
        raise _across_the_batch(" Or export it for one size of batch, with --batch-size N.")
    return read(batch_size, True)


def for_traced(read: Read, rows: int, batch_size: int | None) -> Pass:
    """A trace holds for `rows`. If its code is rowwise at any batch, nothing needs freeing."""
    opened = None
    with suppress(ShapeError, UnsupportedError):
        opened = read(ir.BATCH, False)
    if opened and rows == 1 and opened.squeezes:
        opened = None
    if (
        opened
        and _is_rowwise(opened)
        and all(map(row_analysis.is_batch_first, opened.wired.net.inputs.values()))
    ):
        return opened
    recorded = read(rows, batch_size == rows)
    if batch_size == rows:
        return recorded
    if recorded.decided:  # it calls scripted code
        _confirm(read, recorded)
    # At a batch of one, any step can be done to each row alone. But `x - x.mean(0)` is not meant so.
    if opened and rows == 1 and _spans_rows(opened):
        raise _across_the_batch(" Or keep the batch that it was recorded with: add --batch-size 1.")
    return recorded


def doubt(found: Pass, mixes_rows: Callable[[], bool]) -> str | None:
    """Why a guessed shape on which the code runs may not be the one that it was written for.

    `mixes_rows` tells whether it did so in any pass, such as one that failed.
    """
    for condition in found.conditions:
        sides = (condition.left, condition.right)
        is_named = any(isinstance(x, ir.Dim) and x.name for x in sides)
        if condition.relation == "==" and is_named and any(isinstance(x, int) for x in sides):
            return "a dynamic size of an image or a sequence turns out to be fixed"
    if found.rows != ir.BATCH and not (found.wired.buffers or found.wired.state) and mixes_rows():
        return "the code runs across the batch, so its first axis may be something else"
    return None


def _across_the_batch(way_round: str) -> AcrossBatchError:
    error = AcrossBatchError("a step that runs")
    error.way_round = way_round
    return error


def _is_rowwise(opened: Pass) -> bool:
    is_batch_first = all(map(row_analysis.is_batch_first, opened.outputs))
    return is_batch_first and row_analysis.places_in(opened.outputs) is not None


def _compares_rows(opened: Pass) -> bool:
    """A product of [batch, batch], such as CLIP's logits, is of no use for a lone row."""
    meetings = Places(ir.BATCH, opened.outputs).meetings
    has_pairs = any(x.shape == (ir.BATCH, ir.BATCH) for x in opened.outputs)
    return (
        has_pairs and all(isinstance(node.op, ops.MatMul | ops.Dense) for node in meetings) and bool(meetings)
    )


def _spans_rows(opened: Pass) -> bool:
    """Whether it computes across the batch, counts it, or numbers its rows."""
    if row_analysis.places_in(opened.outputs) is not None:
        return False
    counts = (node.op for node in ir.order(opened.outputs) if isinstance(node.op, ops.SizeOf | ops.Range))
    is_counted = any(shapes.has_batch(size) for op in counts for size in op.open_sizes())
    return is_counted or Places(ir.BATCH, opened.outputs).computes_across_rows()


def _takes_one_row(opened: Pass) -> bool:
    """Whether it only picks a row or reshapes the batch away, as code for a lone observation does."""
    if _is_rowwise(opened):
        return False
    has_batch = any(shapes.has_batch(size) for x in opened.outputs for size in x.shape)
    return row_analysis.places_in(opened.outputs) is not None if has_batch else not _spans_rows(opened)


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
