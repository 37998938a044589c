"""Recurrent layers."""

from collections.abc import Callable, Mapping
from typing import Literal, Self, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from .. import shapes
from ..shapes import Shape, require, show
from ..tensor import Tensor
from .base import Operation
from .elementwise import Activation

CellKind: TypeAlias = Literal["lstm", "gru", "rnn"]
GATES: Mapping[CellKind, int] = {"lstm": 4, "gru": 3, "rnn": 1}


class Cell(Struct, frozen=True):
    """A recurrent layer's weights, [gates * units, in]. An LSTM's gates are i, f, g, o; a GRU's r, z, n.

    With `reset_after`, a GRU's r multiplies the hidden term after its weights and bias. A `projection`
    narrows an LSTM's h.
    """

    kind: CellKind
    input_weight: Tensor
    hidden_weight: Tensor
    input_bias: Tensor
    hidden_bias: Tensor
    reset_after: bool = True
    projection: Tensor | None = None

    @property
    def units(self) -> int:
        return self.hidden_weight.shape[0] // GATES[self.kind]

    @property
    def state_names(self) -> tuple[str, ...]:
        return ("h", "c") if self.kind == "lstm" else ("h",)

    @property
    def state_widths(self) -> tuple[int, ...]:
        h = self.projection.shape[0] if self.projection else self.units
        return (h, self.units) if self.kind == "lstm" else (h,)


class Recurrent(Operation, frozen=True):
    """Run a cell over one step [n] or a sequence [time, n], from the state given after it or from zeros.

    The results are h (of every step if `every_step`), then the new state. If `is_masked`, the last input
    is [time, 1], and a step at which it is 0 leaves the state as it was.
    """

    cell: Cell
    gate: Activation
    activation: Activation
    every_step: bool = False
    is_masked: bool = False

    def result_shape(self, *inputs: Shape) -> Shape:
        cell, x = self.cell, inputs[0]
        rows, h = cell.units * GATES[cell.kind], cell.state_widths[0]
        gated = (cell.input_weight, cell.hidden_weight, cell.input_bias, cell.hidden_bias)
        require(all(tensor.shape[0] == rows for tensor in gated), f"its gates do not have {rows} rows")
        require(cell.hidden_weight.shape[1] == h, f"its hidden weight does not read {h} numbers")
        require(len(x) in (1, 2), f"it takes a step or a sequence but is given {show(x)}")
        shapes.require_ending(x, cell.input_weight.shape[1:])
        state = list(inputs[1:-1] if self.is_masked else inputs[1:])
        wanted = [(width,) for width in cell.state_widths]
        require(state in ([], wanted), f"its state must be {' and '.join(map(show, wanted))}")
        require(not self.is_masked or inputs[-1] == (x[0], 1), "its mask does not have one number a step")
        return (*x[:-1], h) if self.every_step else (h,)

    def result_shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        return (self.result_shape(*inputs), *((width,) for width in self.cell.state_widths))

    def terms(self, *inputs: tuple[int, ...]) -> int:
        return self.cell.input_weight.shape[1] + self.cell.units

    @property
    def is_curved(self) -> bool:
        return True

    def tensors(self) -> list[Tensor]:
        cell = self.cell
        held = (cell.input_weight, cell.hidden_weight, cell.input_bias, cell.hidden_bias, cell.projection)
        return [tensor for tensor in held if tensor]

    def matrices(self) -> Mapping[str, int]:
        return {"input_weight": 0, "hidden_weight": 0}

    def with_matrices(self, change: Callable[[Tensor, int], Tensor]) -> Self:
        cell = replace(
            self.cell,
            input_weight=change(self.cell.input_weight, 0),
            hidden_weight=change(self.cell.hidden_weight, 0),
        )
        return replace(self, cell=cell)
