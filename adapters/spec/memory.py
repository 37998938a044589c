"""The state that a graph keeps between calls."""

from collections.abc import Mapping

from .. import ir
from ..errors import RefusedError
from ..ir import ops, shapes
from ..ir.formulas import views


class Memory:
    """Each piece is an input of [rows, ...], with the value that it has on the next call."""

    def __init__(self, rows: ir.Size = ir.BATCH) -> None:
        self.rows = rows
        self.recalled: list[ir.Value] = []
        self.renewals: dict[ir.Value, ir.Value] = {}
        self._running: ir.Value | None = None

    def recall(
        self, row: shapes.Shape, dtype: ir.Dtype = "float32", start: ir.Value | None = None
    ) -> ir.Value:
        """A new piece. `start` is what an episode begins with, if that may be other than zeros."""
        piece = ir.Row(shapes.known(row), dtype).input(rows=self.rows)
        self.recalled.append(piece)
        if start is None:
            return piece
        self._running = self._running or ir.Row((1,)).input(rows=self.rows)
        return ir.apply(ops.Resume(), piece, start, self._running)

    def store(self, recalled: ir.Value, new: ir.Value) -> None:
        piece = recalled.node.inputs[0] if isinstance(recalled.op, ops.Resume) else recalled
        fits = piece in self.recalled and piece not in self.renewals and shapes.fit(piece.shape, new.shape)
        shapes.require(fits, "it needs a `recall` that nothing else stores to, and a layer of the same shape")
        self.renewals[piece] = ir.as_value(new, piece.dtype)

    def pieces(self) -> dict[ir.Value, ir.Value]:
        """With the piece that is 0 on an episode's first call and 1 from then on, if any start needs it."""
        if len(self.renewals) < len(self.recalled):
            raise RefusedError("the spec has a `recall` that nothing stores to. Add a `store` for it.")
        running = {self._running: views.full(self._running.shape, 1.0)} if self._running else {}
        return self.renewals | running

    def replace(self, pieces: Mapping[ir.Value, ir.Value]) -> None:
        """With what a pass has made of `pieces()`."""
        self.recalled, self.renewals, self._running = list(pieces), dict(pieces), None

    def states(self) -> tuple[ir.State, ...]:
        found = []
        for old, new in self.pieces().items():
            kind = (
                new.op.state_names[max(new.index - 1, 0)] if isinstance(new.op, ops.Recurrent) else "buffer"
            )
            found.append(
                ir.State(
                    ir.Port("", old, f"recurrent state {kind}"), ir.Port("", new, f"the new {kind}"), kind
                )
            )
        return tuple(found)
