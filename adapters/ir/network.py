"""A graph with named ends, and what those ends mean."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Literal, TypeAlias

from msgspec import Struct, field
from msgspec.structs import replace

from . import ops
from .graph import Node, Value, apply_all, order
from .spaces import Space
from .tensor import Array

# The part of a policy that a note or a decision is about.
Stage: TypeAlias = Literal["observation", "network", "action", "value"]
NoteKind: TypeAlias = Literal["inside", "caller", "unknown", "warning"]


class Part(Struct, frozen=True):
    """The columns of an output that belong to one action."""

    name: str
    start: int
    stop: int
    meaning: str


class Port(Struct, frozen=True):
    """A named end of the graph. An `unbatched` input may have any length, whatever the batch.

    `parts` divide an output that packs several actions. `stands_for` names the inputs that this one
    replaces because the file does not give their shapes, such as "sensors 0 and 1, side by side".
    """

    name: str
    value: Value
    meaning: str
    stage: Stage = "network"
    batch_axis: int = 0
    unbatched: bool = False
    parts: tuple[Part, ...] = ()
    stands_for: str = ""

    def dimensions(self, batch_size: int | None) -> list[int | str]:
        """The whole shape, with a name for each symbolic size."""
        sizes: list[int | str] = [n or f"{self.name}_{axis + 1}" for axis, n in enumerate(self.value.shape)]
        sizes.insert(self.batch_axis, "length" if self.unbatched else batch_size or "batch")
        return sizes


class Fixed(Struct, frozen=True):
    """An output that has no batch and never changes: a number that a consumer reads from the model."""

    name: str
    values: Array
    meaning: str


class State(Struct, frozen=True):
    """What comes out of `new` goes into `old` on the next call. `kind` is h, c, buffer or packed."""

    old: Port
    new: Port
    kind: str


class Head(Struct, frozen=True):
    """One part of a policy's action. `scores` are its logits or means, from `offset` in the logits.

    `steps` lead from a Box's means to its action, each with the text of its note. `unclipped` lacks the
    clips that come after any squashing.
    """

    name: str
    space: Space
    scores: Value
    action: Value
    unclipped: Value
    offset: int = 0
    steps: tuple[tuple[str, ops.Op], ...] = ()

    @property
    def squashing(self) -> tuple[tuple[str, ops.Op], ...]:
        """The steps up to the last activation."""
        ends = [index + 1 for index, (_, op) in enumerate(self.steps) if isinstance(op, ops.Activation)]
        return self.steps[: max(ends, default=0)]

    @property
    def final_clips(self) -> list[str]:
        """The texts of the steps that `unclipped` lacks."""
        return [text for text, op in self.steps[len(self.squashing) :] if isinstance(op, ops.Clip)]


class Note(Struct, frozen=True):
    """Something done inside the graph, left to the caller, unknown to the checkpoint, or to warn of."""

    kind: NoteKind
    stage: Stage
    text: str


class Network(Struct, frozen=True):
    """A graph with named ends.

    `default` names the outputs that are exported unless others are asked for, and `missing` says why an
    output cannot be had. `bare_input` is where RLlib's own export begins, after its preprocessing.
    """

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    states: tuple[State, ...] = ()
    default: tuple[str, ...] = ()
    heads: tuple[Head, ...] = ()
    notes: tuple[Note, ...] = ()
    missing: Mapping[str, str] = field(default_factory=dict)
    needs_mask: bool = False
    bare_input: Value | None = None
    fixed: tuple[Fixed, ...] = ()

    @property
    def all_inputs(self) -> tuple[Port, ...]:
        return (*self.inputs, *(state.old for state in self.states))

    @property
    def all_outputs(self) -> tuple[Port, ...]:
        return (*self.outputs, *(state.new for state in self.states))

    @property
    def stages(self) -> set[Stage]:
        """The stages that the outputs pass through."""
        return {"observation", "network", *(port.stage for port in self.outputs)}

    def nodes(self) -> list[Node]:
        return order(port.value for port in self.all_outputs)

    def output(self, name: str) -> Port | None:
        return next((port for port in self.outputs if port.name == name), None)


def keep_only(network: Network, outputs: Iterable[Port]) -> Network:
    """The network with these outputs, and only the inputs and state that they read, numbered from 0."""
    outputs = tuple(outputs)
    states: list[State] = []
    while True:
        used = set(order(port.value for port in (*outputs, *(state.new for state in states))))
        if len(read := [state for state in network.states if state.old.value.node in used]) == len(states):
            break
        states = read
    return replace(
        network,
        outputs=outputs,
        inputs=tuple(port for port in network.inputs if port.value.node in used),
        states=tuple(
            State(
                replace(state.old, name=f"state_in_{i}"),
                replace(state.new, name=f"state_out_{i}"),
                state.kind,
            )
            for i, state in enumerate(states)
        ),
    )


def substitute(
    ends: Iterable[Value], swaps: Mapping[Value, Value], change: Callable[[ops.Op], ops.Op] = lambda op: op
) -> dict[Value, Value]:
    """What each value up to the ends becomes, once some are swapped and each operation is changed."""
    new = dict(swaps)
    for node in order(ends):
        if node.inputs:
            results = apply_all(change(node.op), *(new.get(value, value) for value in node.inputs))
            for old, result in zip(node.results(), results, strict=True):
                new.setdefault(old, result)
    return new


def rewrite(
    network: Network, swaps: Mapping[Value, Value], change: Callable[[ops.Op], ops.Op] = lambda op: op
) -> Network:
    """The network with some values replaced by others, and each operation passed through `change`."""
    new = substitute((port.value for port in network.all_outputs), swaps, change)

    def moved(port: Port) -> Port:
        return replace(port, value=new.get(port.value, port.value))

    return replace(
        network,
        outputs=tuple(map(moved, network.outputs)),
        states=tuple(replace(state, new=moved(state.new)) for state in network.states),
        heads=(),
        bare_input=None,
    )
