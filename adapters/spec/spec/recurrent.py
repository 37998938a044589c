"""Entries for recurrent layers, and for state that is kept between calls."""

import math
from typing import ClassVar, Literal

from msgspec.structs import replace

from ... import ir
from ...errors import RefusedError, listing
from ...ir import activations, folding, ops, shapes
from ...ir.tensor import Tensor, derive
from ..scope import Carried, Scope
from .entry import MANY, Entry, Size, Weighted, as_float


class Recurrent(Weighted, frozen=True, kw_only=True):
    """One step with state ports; or a whole sequence from zeros, giving `all` its steps or the `last`.

    `from` may go on to name the state to start from, and then, if it is `masked`, a mask of [time].
    """

    arity = (1, 4)
    kind: ClassVar[ops.CellKind]

    sequence: Literal["all", "last"] | None = None
    stateful: bool = False
    masked: bool = False
    gate_activation: str | None = None
    cell_activation: str = "tanh"

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        x, *given = map(as_float, inputs)
        rank, wanted = (2, "[time, n]") if self.sequence else (1, "one step")
        shapes.require(len(x.shape) == rank, f"it takes {wanted} but is given {shapes.show(x.shape)}")
        shapes.require(not self.masked or bool(given and self.sequence), "it needs a sequence and its mask")
        mask = [folding.apply(ops.Reshape((-1, 1)), given.pop())] if self.masked else []
        cells = self.cells(scope)
        shapes.require(len(cells) == 1 or not given, "a stack of layers cannot be given one state")
        gate = activations.parse(self.gate_activation or scope.weights.framework.gate, "gate_activation")
        activation = activations.parse(self.cell_activation, "cell_activation")
        has_ports = not given and (self.stateful or not self.sequence)
        for index, cell in enumerate(cells):
            every_step = self.sequence == "all" or (self.sequence == "last" and index < len(cells) - 1)
            old = [ir.apply(ops.Input((width,))) for width in cell.state_widths] if has_ports else given
            op = ops.Recurrent(cell, gate, activation, every_step, self.masked)
            x = scope.varying(x)
            x, *new = ir.apply_all(op, x, *(folding.repeated(value, x) for value in (*old, *mask)))
            if has_ports:
                scope.state += map(Carried, old, new, cell.state_names)
        return x

    def cells(self, scope: Scope) -> tuple[ops.Cell, ...]:
        return scope.cells(self.weights, self.kind)


class Lstm(Recurrent, tag="lstm", frozen=True, kw_only=True):
    """An LSTM, whose state is h and c."""

    kind = "lstm"


class Gru(Recurrent, tag="gru", frozen=True, kw_only=True):
    """A GRU. `reset_after` defaults to what its biases show."""

    kind = "gru"

    reset_after: bool | None = None

    def cells(self, scope: Scope) -> tuple[ops.Cell, ...]:
        cells = scope.cells(self.weights, self.kind)
        if self.reset_after is None:
            return cells
        return tuple(replace(cell, reset_after=self.reset_after) for cell in cells)


class Rnn(Recurrent, tag="rnn", frozen=True, kw_only=True):
    """A plain recurrent layer: h = cell_activation(x W + h U + b)."""

    kind = "rnn"


class FinalState(Entry, tag="final_state", frozen=True, kw_only=True):
    """The h or the c in which the recurrent layer that it reads ends."""

    part: Literal["h", "c"] = "h"

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        op = inputs[0].op
        names = op.cell.state_names if isinstance(op, ops.Recurrent) else ()
        shapes.require(self.part in names, f"it needs a recurrent layer with a state {self.part}")
        return inputs[0].node.results()[1 + names.index(self.part)]


class Recall(Entry, tag="recall", frozen=True, kw_only=True):
    """A piece of state, as the last call left it. An episode begins with zeros, or with `start`."""

    arity = (0, MANY)

    shape: list[Size]
    start: str | None = None

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        port = ir.apply(ops.Input(tuple(self.shape)))
        if self.start is None:
            return port
        start = scope.tensor(self.start)
        scope.starts.update(start.origins)
        size = math.prod(self.shape)
        shapes.require(start.size % size == 0, f"its start is {shapes.show(start.shape)}")
        rows = start.read().reshape(-1, size)
        if not rows.any():
            return port
        if (rows != rows[0]).any():
            raise RefusedError(
                f"the state {listing(start.origins or [self.start])} was saved with other numbers for each "
                "row of a batch, but a graph starts every row alike. Reset the model, and save it again."
            )
        # The consumer feeds zeros. Adding the start to those would lose small numbers beside a large start.
        first = folding.known(
            derive(tuple(self.shape), lambda x: x.ravel()[:size].reshape(self.shape), start)
        )
        is_running = folding.broadcasting(
            ops.Compare("not_equal"), scope.running(), folding.known(Tensor.of(0.0))
        )
        recalled = folding.broadcasting(ops.Where(), is_running, port, as_float(first))
        scope.state_ports[recalled] = port
        return recalled

    def references(self) -> list[str]:
        return [self.start] if self.start else []


class Store(Entry, tag="store", frozen=True, kw_only=True):
    """`from` names a `recall`, then what it gives on the next call."""

    arity = (2, 2)

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        old, new = scope.state_ports.get(inputs[0], inputs[0]), scope.varying(as_float(inputs[1]))
        fits = isinstance(old.op, ops.Input) and old.shape == new.shape
        shapes.require(fits, "it needs a `recall` and a layer of the same shape")
        kinds = ("buffer", *new.op.cell.state_names) if isinstance(new.op, ops.Recurrent) else ("buffer",)
        scope.state.append(Carried(old, new, kinds[new.index]))
        return new
