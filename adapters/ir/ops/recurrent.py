"""Recurrent layers, and other state that is kept between calls."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, Generic, Literal, TypeAlias, TypeVar

from msgspec import Struct

from .. import shapes
from ..dtypes import Dtype
from ..shapes import Shape, require, show
from .base import OnSamples

CellKind: TypeAlias = Literal["lstm", "gru", "rnn"]
GATES: Mapping[CellKind, int] = {"lstm": 4, "gru": 3, "rnn": 1}

T = TypeVar("T")


class RecurrentInputs(Struct, Generic[T], frozen=True):
    """A recurrent layer's inputs by name, as shapes, values or arrays."""

    x: T
    weight_ih: T
    weight_hh: T
    bias_ih: T
    bias_hh: T
    projection: T | None
    state: Sequence[T]
    mask: T | None


class Recurrent(OnSamples, frozen=True):
    """A cell, run on one step of [samples, n], or on a `sequence` of [samples, time, n].

    Its weights are [gates * units, in]. An LSTM's gates are i, f, g, o, and a GRU's r, z, n. After them
    come the state to start from, unless that is zeros, and then, if it is `masked`, a mask of [samples,
    time]. A step at which that is 0 leaves the state as it was. The results are h, of `all` steps or of the
    `last`, and then the new state.

    With `reset_after`, a GRU's r multiplies the hidden term after its weights and bias. A `projected` LSTM
    narrows its h with `weight_hr`.
    """

    tag = "{}"
    arity = (5, 9)
    roles: ClassVar[Mapping[str, float | None]] = dict.fromkeys(
        ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")
    )

    kind: CellKind
    sequence: Literal["all", "last"] | None = None
    gate_activation: str = "sigmoid"
    cell_activation: str = "tanh"
    reset_after: bool = True
    projected: bool = False
    masked: bool = False

    @property
    def state_names(self) -> tuple[str, ...]:
        return ("h", "c") if self.kind == "lstm" else ("h",)

    def named(self, inputs: Sequence[T]) -> RecurrentInputs[T]:
        x, weight_ih, weight_hh, bias_ih, bias_hh, *rest = inputs
        require(len(rest) >= self.projected + self.masked, "it lacks its mask or its projection")
        projection = rest.pop(0) if self.projected else None
        mask = rest.pop() if self.masked else None
        return RecurrentInputs(x, weight_ih, weight_hh, bias_ih, bias_hh, projection, rest, mask)

    def state_widths(self, weight_hh: Shape) -> tuple[int, ...]:
        rows, h = shapes.known(weight_hh)
        return (h, rows // GATES[self.kind]) if self.kind == "lstm" else (h,)

    def shape_of(self, *inputs: Shape) -> Shape:
        given = self.named(inputs)
        x, rank = given.x, 3 if self.sequence else 2
        wanted = "[samples, time, n]" if self.sequence else "one step"
        require(len(x) == rank, f"it takes {wanted} but is given {show(x)}")
        require(len(given.weight_ih) == len(given.weight_hh) == 2, "its weights are not matrices")
        h, units = (self.state_widths(given.weight_hh)[place] for place in (0, -1))
        rows = units * GATES[self.kind]
        gated = (given.weight_ih[:1], given.weight_hh[:1], given.bias_ih, given.bias_hh)
        require(set(gated) == {(rows,)}, f"its gates do not have {rows} rows")
        require((given.projection or (units, units)) == (h, units), "its hidden weight does not read its h")
        shapes.require_ending(x, given.weight_ih[1:])
        state = [(x[0], width) for width in self.state_widths(given.weight_hh)]
        fits = len(given.state) == len(state) and all(map(shapes.fit, given.state, state))
        require(fits or not given.state, f"its state must be {' and '.join(map(show, state))}")
        if given.mask is not None:
            require(rank == 3 and shapes.fit(given.mask, x[:2]), "its mask does not have one number a step")
        return (*x[:-1], h) if self.sequence == "all" else (x[0], h)

    def shapes_of(self, *inputs: Shape) -> tuple[Shape, ...]:
        return (self.shape_of(*inputs), *((inputs[0][0], width) for width in self.state_widths(inputs[2])))

    def dtypes_of(self, *inputs: Dtype) -> Sequence[Dtype]:
        return [inputs[0]] * (1 + len(self.state_names))

    def terms(self, *inputs: tuple[int, ...]) -> int:
        return inputs[1][1] + inputs[2][1]

    @property
    def is_curved(self) -> bool:
        return True

    @property
    def needs_float32(self) -> bool:
        return True

    def matrices(self) -> Mapping[int, int]:
        return {1: 0, 2: 0}


class Resume(OnSamples, frozen=True):
    """A piece of state, or the `start` of an episode where the last input, of [samples, 1], is 0.

    The start has the numbers of one sample, or of several that are all alike.
    """

    tag = "resume"
    arity = (3, 3)
    typing = ("own",)
    roles: ClassVar[Mapping[str, float | None]] = {"start": None}

    def shape_of(self, *inputs: Shape) -> Shape:
        state, start, _ = inputs
        fits = shapes.count(start) % max(shapes.count(shapes.known(state[1:])), 1) == 0
        require(fits, f"its start is {show(start)}")
        return state

    def is_composite(self, *inputs: Shape) -> bool:
        return True
