"""The IR's operations. Each is data; `evaluate.py` and the ONNX builder give it its two meanings.

Shapes and axes leave out the batch. Images are channel-first.
"""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Literal, TypeAlias

from .spaces import Space
from .tensor import Tensor

# None is a size that is only known when the model runs.
Shape: TypeAlias = tuple[int | None, ...]


@dataclass(frozen=True, slots=True)
class Input:
    """A value that the caller gives."""

    shape: Shape
    dtype: str = "float32"
    space: Space | None = None


@dataclass(frozen=True, slots=True)
class Constant:
    """The same row for every row of its input's batch."""

    row: Tensor


@dataclass(frozen=True, slots=True)
class Dense:
    """x W + b on the last axis. The weight is [in, out], or [out, in] if `transposed`."""

    weight: Tensor
    bias: Tensor | None
    transposed: bool


@dataclass(frozen=True, slots=True)
class Activation:
    """A function from `activations.PARAMETERS`. `decision` is the key of the decision that chose it."""

    kind: str
    parameters: tuple[float, ...] = ()
    decision: str | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class PRelu:
    """x where positive, else slope * x."""

    slope: Tensor


@dataclass(frozen=True, slots=True)
class Affine:
    """(x - mean) * scale + shift: a batch norm, an observation normaliser or an action's rescaling."""

    mean: Tensor | None = None
    scale: Tensor | None = None
    shift: Tensor | None = None


@dataclass(frozen=True, slots=True)
class LayerNorm:
    """Normalise the last axes, as many as `scale` has, then scale and shift. Uncentred, it is RMSNorm."""

    scale: Tensor
    bias: Tensor | None
    epsilon: float
    centred: bool = True


@dataclass(frozen=True, slots=True)
class Clip:
    """Limit each element to its bounds, which may be infinite."""

    low: Tensor
    high: Tensor


@dataclass(frozen=True, slots=True)
class Combine:
    """Elementwise arithmetic on two values of one rank."""

    kind: Literal["add", "subtract", "multiply", "divide", "maximum", "minimum"]


@dataclass(frozen=True, slots=True)
class Reduce:
    """Collapse some axes, keeping them at size 1 if `keep`."""

    kind: Literal["mean", "max"]
    axes: tuple[int, ...]
    keep: bool


@dataclass(frozen=True, slots=True)
class Concat:
    """Join values along an axis."""

    axis: int


@dataclass(frozen=True, slots=True)
class Slice:
    """A range of one axis, with Python's meaning of negative and absent ends."""

    axis: int
    start: int
    stop: int | None


@dataclass(frozen=True, slots=True)
class Reshape:
    """Give each row another shape, in which one size may be -1."""

    shape: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Transpose:
    """Reorder the axes."""

    axes: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class ToFloat:
    """Integers as float32."""


@dataclass(frozen=True, slots=True)
class OneHot:
    """One index for each of `sizes`, counted from `start`, as one-hots side by side."""

    sizes: tuple[int, ...]
    start: int = 0


@dataclass(frozen=True, slots=True)
class ArgMax:
    """The best index of each section; a second input masks entries out with zeros."""

    sections: tuple[int, ...]
    is_scalar: bool


@dataclass(frozen=True, slots=True)
class Positive:
    """1 where x > 0, else 0, as int64."""


@dataclass(frozen=True, slots=True)
class Embedding:
    """Look tokens up in the rows of a table."""

    table: Tensor


@dataclass(frozen=True, slots=True)
class Window:
    """How a kernel slides. `pads` has a (before, after) pair for each spatial axis."""

    size: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[tuple[int, int], ...]


@dataclass(frozen=True, slots=True)
class Conv:
    """Cross-correlation with a weight of [out, in / groups, *size]."""

    weight: Tensor
    bias: Tensor | None
    window: Window
    groups: int


@dataclass(frozen=True, slots=True)
class Pool:
    """The maximum or the average of each window."""

    kind: Literal["max", "average"]
    window: Window
    count_padding: bool = False


@dataclass(frozen=True, slots=True)
class Cell:
    """A recurrent layer's weights, [gates * units, in]. An LSTM's gates are i, f, g, o; a GRU's r, z, n.

    With `reset_after`, a GRU's r multiplies the hidden term after its weights and bias.
    """

    kind: Literal["lstm", "gru"]
    input_weight: Tensor
    hidden_weight: Tensor
    input_bias: Tensor
    hidden_bias: Tensor
    reset_after: bool = True

    @property
    def units(self) -> int:
        return self.hidden_weight.shape[1]

    @property
    def state_names(self) -> tuple[str, ...]:
        return ("h", "c") if self.kind == "lstm" else ("h",)


@dataclass(frozen=True, slots=True)
class Recurrent:
    """Run a cell over one step [n] or a sequence [time, n], from the state given after it or from zeros.

    The results are h (of every step if `every_step`), then the new state.
    """

    cell: Cell
    gate: Activation
    activation: Activation
    every_step: bool = False


Op: TypeAlias = (
    Input | Constant | Dense | Activation | PRelu | Affine | LayerNorm | Clip | Combine | Reduce | Concat
    | Slice | Reshape | Transpose | ToFloat | OneHot | ArgMax | Positive | Embedding | Conv | Pool | Recurrent
)  # fmt: skip


def tensors(op: Op) -> list[Tensor]:
    """Every tensor that an operation holds."""
    holder = op.cell if isinstance(op, Recurrent) else op
    held = (getattr(holder, member.name) for member in fields(holder))
    return [tensor for tensor in held if isinstance(tensor, Tensor)]
