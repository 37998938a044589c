"""Where a pass through the code has its batch, and at which steps the rows meet."""

from collections.abc import Iterable

from .... import ir
from ....errors import AcrossBatchError
from ....ir import ops, sizes
from ....ir.passes import rows as row_analysis
from ....ir.passes.rows import Place

_MOVES = (ops.Reshape, ops.Flatten, ops.Slice, ops.Take, ops.Concat)


class Places:
    """`meetings` are the nodes at which the batch was lost, among those that were asked about."""

    def __init__(self, rows: ir.Size, values: Iterable[ir.Value] = ()) -> None:
        self._rows = rows
        self._places: dict[ir.Node, Place | None] = {}
        self.meetings: list[ir.Node] = []
        for value in values:
            self._follow(value)

    def shape(self, x: ir.Value) -> list[ir.Size]:
        """With the batch by its name, even where it is a number in this pass."""
        shape = list(x.shape)
        if (place := self._follow(x)) and (times := sizes.exact_quotient(shape[place.axis], self._rows)):
            shape[place.axis] = times * ir.BATCH
        return shape

    def computes_across_rows(self) -> bool:
        """Whether a step such as a mean runs along the batch itself, and does more than move numbers."""
        mixed = (x for node in self.meetings if not isinstance(node.op, _MOVES) for x in node.inputs)
        return any(self._rows in x.shape for x in mixed)

    def _follow(self, x: ir.Value) -> Place | None:
        for node in ir.order([x], lambda node: node in self._places or node.results[0].constant is not None):
            if node not in self._places:
                self._places[node] = self._of(node)
        return self._places[x.node]

    def _of(self, node: ir.Node) -> Place | None:
        if isinstance(node.op, ops.Input):
            return Place(0) if node.op.shape[:1] == (self._rows,) else None
        places = [self._places.get(x.node) for x in node.inputs]
        try:
            return row_analysis.followed(node, places, self._rows) if any(places) else None
        except AcrossBatchError:
            self.meetings.append(node)
            return None
