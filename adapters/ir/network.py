"""A graph with named ends, and the records that say what a reading knows beside it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Literal, TypeAlias, TypeVar

from msgspec import Struct, field
from msgspec.structs import replace

from . import ops, sizes
from .dtypes import Dtype
from .graph import Node, Value, apply, order
from .rebuilding import Rule, reapplied, rebuild
from .sizes import BATCH, Condition, Size
from .spaces import Space
from .tensor import Array

# The part of a policy that a note or a decision is about.
Stage: TypeAlias = Literal["observation", "network", "action", "value"]
NoteKind: TypeAlias = Literal["inside", "caller", "unknown", "warning"]
Numbers: TypeAlias = float | list[float | None] | None


class Row(Struct, frozen=True):
    """What one row of an input is. None is an open size that has no name yet."""

    shape: tuple[Size | None, ...]
    dtype: Dtype = "float32"

    def named(self, port: str) -> tuple[Size, ...]:
        """Its shape, with each nameless size called after the port and its axis."""
        axes = enumerate(self.shape, start=1)
        return tuple(sizes.named(sizes.name_for(port, axis)) if n is None else n for axis, n in axes)

    def input(self, port: str = "obs", rows: Size = BATCH) -> Value:
        """An input of [rows, *shape]."""
        return apply(ops.Input((rows, *self.named(port)), self.dtype))


class Part(Struct, frozen=True):
    """The columns of a port that belong to one action, or to one term of an observation.

    The rest is what the caller does to them, by one number for all or one for each of the named `columns`.
    """

    name: str
    start: int
    stop: int
    meaning: str
    columns: tuple[str, ...] = ()
    scale: Numbers = None
    offset: Numbers = None
    clip_low: Numbers = None
    clip_high: Numbers = None


class Port(Struct, frozen=True):
    """A named end of the graph. With a `batch_axis` of 1, the file has the value's first two axes swapped.

    `parts` divide a port that packs several things. `stands_for` names the inputs that this one
    replaces because the file does not give their shapes, such as "sensors 0 and 1, side by side". `space`
    says which numbers an input takes.
    """

    name: str
    value: Value
    meaning: str
    stage: Stage = "network"
    batch_axis: int = 0
    parts: tuple[Part, ...] = ()
    stands_for: str = ""
    space: Space | None = None

    def dimensions(self, batch_size: int | None) -> list[int | str]:
        """The shape in the file. Equal open sizes have equal names."""
        shape = [
            sizes.resolve(size, {BATCH.text: batch_size}) if batch_size else size for size in self.value.shape
        ]
        if self.batch_axis:
            shape[:2] = shape[1::-1]
        return [int(size) if isinstance(size, int) else size.text for size in shape]  # True is an int too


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


class Graph(Struct, frozen=True, kw_only=True, dict=True):
    """All that is built and checked. `conditions` are what the model's file states of the open sizes."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    states: tuple[State, ...] = ()
    fixed: tuple[Fixed, ...] = ()
    conditions: tuple[Condition, ...] = ()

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

    def is_idle(self, port: Port) -> bool:
        """Whether it is a vector of any length that is only handed back, as some consumers demand."""
        is_free = (
            port.value.rank == 1 and port.value.shape != (BATCH,) and isinstance(port.value.op, ops.Input)
        )
        return is_free and any(other.value is port.value for other in self.outputs)


class Step(Struct, frozen=True):
    """One step from a Box's means to its action, with the text of its note."""

    text: str
    op: ops.Op
    constants: tuple[Value, ...] = ()

    def after(self, x: Value) -> Value:
        return apply(self.op, x, *self.constants)


class Head(Struct, frozen=True):
    """One part of a policy's action. `scores` are its logits or means, from `offset` in the logits.

    `unclipped` lacks the clips that come after any squashing.
    """

    name: str
    space: Space
    scores: Value
    action: Value
    unclipped: Value
    offset: int = 0
    steps: tuple[Step, ...] = ()

    @property
    def squashing(self) -> tuple[Step, ...]:
        """The steps up to the last activation."""
        ends = [index + 1 for index, step in enumerate(self.steps) if isinstance(step.op, ops.Activation)]
        return self.steps[: max(ends, default=0)]

    @property
    def final_clips(self) -> list[str]:
        """The texts of the steps that `unclipped` lacks."""
        return [step.text for step in self.steps[len(self.squashing) :] if isinstance(step.op, ops.Clip)]


class Policy(Struct, frozen=True):
    """How a network acts. `bare_input` is where RLlib's own export begins, after its preprocessing."""

    heads: tuple[Head, ...] = ()
    needs_mask: bool = False
    bare_input: Value | None = None


class Note(Struct, frozen=True):
    """Something done inside the graph, left to the caller, unknown to the checkpoint, or to warn of."""

    kind: NoteKind
    stage: Stage
    text: str


class Network(Graph, frozen=True, kw_only=True):
    """A graph as it was read, from which the exported one is cut.

    `default` names the outputs that are exported unless others are asked for, and `missing` says why an
    output cannot be had. `metadata` is plain data for whoever deploys it.
    """

    default: tuple[str, ...] = ()
    policy: Policy = Policy()
    notes: tuple[Note, ...] = ()
    missing: Mapping[str, str] = field(default_factory=dict)
    metadata: Mapping[str, object] = field(default_factory=dict)


AnyGraph = TypeVar("AnyGraph", bound=Graph)


def keep_only(graph: AnyGraph, outputs: Iterable[Port]) -> AnyGraph:
    """With these outputs, and only the inputs and state that they need. The state is numbered from 0."""
    outputs = tuple(outputs)
    states: list[State] = []
    while True:
        used = set(order(port.value for port in (*outputs, *(state.new for state in states))))
        if len(read := [state for state in graph.states if state.old.value.node in used]) == len(states):
            break
        states = read
    # An input may be needed for no more than one of its sizes.
    known = _names_in(node for node in used if isinstance(node.op, ops.Input))
    needed = _names_in(used) - known
    inputs = []
    for port in graph.inputs:
        if port.value.node in used or needed & sizes.names(*port.value.shape).keys():
            inputs.append(port)
            needed -= sizes.names(*port.value.shape).keys()
    renamed = (
        State(replace(state.old, name=f"state_in_{i}"), replace(state.new, name=f"state_out_{i}"), state.kind)
        for i, state in enumerate(states)
    )
    kept = sizes.names(*(size for port in inputs for size in port.value.shape)).keys() | known
    conditions = tuple(x for x in graph.conditions if sizes.names(x.left, x.right).keys() <= kept)
    return replace(graph, outputs=outputs, inputs=tuple(inputs), states=tuple(renamed), conditions=conditions)


def _names_in(nodes: Iterable[Node]) -> set[str]:
    return set(sizes.names(*(size for node in nodes for size in node.op.open_sizes())))


def rewrite(graph: AnyGraph, swaps: Mapping[Value, Value], rule: Rule = reapplied) -> AnyGraph:
    """With some values replaced by others, and each node passed through a rule. A policy moves along."""
    policy = graph.policy if isinstance(graph, Network) else Policy()
    ends = [port.value for port in (*graph.all_inputs, *graph.all_outputs)]
    ends += [value for head in policy.heads for value in (head.scores, head.action, head.unclipped)]
    new = rebuild([*ends, *filter(None, [policy.bare_input])], swaps, rule)

    def moved(port: Port) -> Port:
        return replace(port, value=new[port.value])

    changes: dict[str, object] = {
        "inputs": tuple(map(moved, graph.inputs)),
        "outputs": tuple(map(moved, graph.outputs)),
        "states": tuple(State(moved(state.old), moved(state.new), state.kind) for state in graph.states),
    }
    if isinstance(graph, Network):
        heads = (
            replace(head, scores=new[head.scores], action=new[head.action], unclipped=new[head.unclipped])
            for head in policy.heads
        )
        changes["policy"] = Policy(
            tuple(heads), policy.needs_mask, policy.bare_input and new[policy.bare_input]
        )
    return replace(graph, **changes)
