"""A graph as a spec. Reading that spec gives the same graph."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from .. import ir
from ..errors import RefusedError, listing
from ..formats.weights.layers import join, parent
from ..ir import activations, ops
from ..ir.graph import open_sizes
from . import vocabulary
from .document import Entry, Input, Range, Sizes, Source, Spec
from .entries import as_number
from .leaves import Leaves

# The dtypes that a number has when it stands by itself.
_PLAIN = ("float32", "int64", "bool")


def spec_of(graph: ir.Graph, default: Sequence[str], leaves: Leaves) -> Spec:
    printer = _Printer(graph, leaves)
    used = ir.origins(printer.nodes)
    ranges = {
        name: Range(int(size.low), None if size.high == np.inf else int(size.high))
        for name, size in open_sizes(port.value for port in graph.inputs).items()
    }
    return Spec(
        inputs={port.name: _declaration(port.value) for port in graph.inputs},
        sizes={name: limits for name, limits in ranges.items() if limits != Range()},
        conditions=list(map(str, graph.conditions)),
        layers=printer.entries(),
        outputs=list(default),
        unused=sorted(name for name in leaves.weights.tensors if name not in used),
    )


def _declaration(value: ir.Value) -> Sizes | Input:
    shape: Sizes = [size if isinstance(size, int) else size.text for size in value.shape]
    return shape if value.dtype == "float32" else Input(shape, value.dtype)


class _Printer:
    """An entry is given a name only if it is read from further down."""

    def __init__(self, graph: ir.Graph, leaves: Leaves) -> None:
        self._leaves, self._outputs = leaves, graph.outputs
        self._states = ir.keep_only(graph, graph.outputs).states
        self._names = {port.value: port.name for port in reversed(graph.inputs)}
        self._above: ir.Value | None = graph.inputs[0].value
        self._taken = {"logits", "value", *(port.name for port in (*graph.inputs, *graph.outputs))}
        self._counts: Counter[str] = Counter()
        self._written: list[tuple[ir.Value | None, Entry]] = []
        # For each value that has been written: what to call it, and the layer that it follows.
        self._labels, self._places = dict(self._names), dict(self._names)
        ends = [*(port.value for port in graph.outputs), *(state.new.value for state in self._states)]
        self.nodes = ir.order(ends, lambda node: node.results[0] in self._labels or _is_written_out(node))
        self._readers = Counter(
            _named(x)
            for x in (*ends, *(x for node in self.nodes if not _is_alias(node) for x in node.inputs))
        )
        self._own_state = self._recurrent_ports()

    def _recurrent_ports(self) -> set[ir.Node]:
        """The recurrent layers that make their own ports. They do only if those are all the state."""
        pairs = [(state.old.value, state.new.value) for state in self._states]
        olds = {old for old, _ in pairs}
        states = {
            node: node.op.named(node.inputs).state
            for node in self.nodes
            if isinstance(node.op, ops.Recurrent)
        }
        nodes = [node for node, state in states.items() if olds.intersection(state)]
        own = [pair for node in nodes for pair in zip(states[node], node.results[1:], strict=True)]
        return set(nodes) if own == pairs and all(self._readers[old] == 1 for old in olds) else set()

    def entries(self) -> list[Entry]:
        for port in self._outputs:  # an input or a constant cannot take an output's name
            if not port.value.constant:
                self._names.setdefault(_named(port.value), port.name)
        for node in self.nodes:
            if node.results[0] not in self._labels and not _is_alias(node):
                self._print(node)
        for state in () if self._own_state else self._states:
            self._add(None, Entry("store"), [state.old.value, state.new.value], "")
        for port in self._outputs:
            if self._names.get(value := _named(port.value)) == port.name:
                self._ensure(value)
            else:
                self._add(None, Entry("activation", name=port.name), [value], "")
        return [entry if y is None else replace(entry, name=self._names.get(y)) for y, entry in self._written]

    def _print(self, node: ir.Node) -> None:
        op, y = node.op, node.results[0]
        if isinstance(op, ops.Input):
            if not self._own_state:
                settings = {"shape": _plain(op.shape)} | (
                    {} if op.dtype == "float32" else {"dtype": op.dtype}
                )
                self._add(y, Entry("recall", settings=settings), [], "state")
        elif isinstance(op, ops.Activation):
            self._activate(y, _named(node.inputs[0]), activations.show(op))
        elif not _is_written_out(node):  # a constant is written where it is first needed
            self._operation(node)

    def _activate(self, y: ir.Value, x: ir.Value, activation: str) -> None:
        if (
            self._written
            and self._written[-1][0] is x
            and sum(self._readers[result] for result in x.node.results) == 1
            and not self._written[-1][1].activation
        ):
            self._written[-1] = y, replace(self._written[-1][1], activation=activation)
            self._labels[y], self._places[y], self._above = self._labels[x], self._places[x], y
        else:
            self._add(y, Entry("activation", activation=activation), [x], "")

    def _operation(self, node: ir.Node) -> None:
        op, word = node.op, vocabulary.words()[node.op.name]
        usual = {x.name: x.default for x in msgspec.structs.fields(op)} | vocabulary.defaults(
            self._leaves.weights.framework, word
        )
        settings = {
            key: _plain(getattr(op, key))
            for key in word.settings
            if key in usual and getattr(op, key) != usual[key]
        }
        count = len(op.roles) - (isinstance(op, ops.Recurrent) and not op.projected)
        roles = dict(zip(op.roles, node.inputs[1 : 1 + count], strict=False))
        sources = [*node.inputs[:1], *node.inputs[1 + len(roles) :]]
        if node in self._own_state and isinstance(op, ops.Recurrent):
            sources = [sources[0], *sources[1 + len(op.state_names) :]]
            settings |= {"stateful": True} if op.sequence else {}
        roles = {role: x for role, x in roles.items() if not _stands_for_none(x, op.roles[role], role)}
        weights = self._layer(op, roles, settings)
        if weights is None:
            settings |= {role: self._role(role, _named(x), node) for role, x in roles.items()}
        stored = [x.constant.origins[0] for x in roles.values() if x.constant and x.constant.origins]
        self._add(
            node.results[0],
            Entry(op.name, weights, settings),
            sources,
            weights or parent(stored[0]) if stored else "",
            node,
        )

    def _layer(self, op: ops.Op, roles: dict[str, ir.Value], settings: dict[str, Any]) -> str | None:
        """The path of the layer whose tensors these are, if they are just that."""
        layer = self._leaves.owner(next(iter(roles.values()))) if roles else None
        if layer is None or not layer.path or not all(map(self._leaves.owner, roles.values())):
            return None
        given = {role: x.constant for role, x in roles.items()}
        if not isinstance(op, ops.Recurrent):
            return layer.path if given == dict(layer.tensors) else None
        for index, cell in enumerate(layer.cells if layer.kind == op.kind else ()):
            if given == {role: x for role, x in cell.tensors.items() if x.origins}:
                settings.pop("reset_after", None)
                settings |= {} if op.reset_after == cell.reset_after else {"reset_after": op.reset_after}
                settings |= {"layer": index} if len(layer.cells) > 1 else {}
                return layer.path
        return None

    def _role(self, role: str, x: ir.Value, node: ir.Node) -> object:
        if x.constant and not x.constant.origins and _is_written_out(x.node) and x.dtype in _PLAIN[:2]:
            return x.constant.exact().tolist() if role == "mean" else _numbers(x)
        return self._source(x, node)

    def _add(
        self,
        y: ir.Value | None,
        entry: Entry,
        read: Iterable[ir.Value],
        label: str,
        node: ir.Node | None = None,
    ) -> None:
        read = list(map(_named, read))
        sources = None if read in ([], [self._above]) else [self._source(x, node) for x in read]
        if y is not None:
            place = label or next((self._places[x] for x in read if x in self._places and not x.constant), "")
            self._places[y], self._labels[y] = place, label or join(place, entry.op)
        self._written.append((y, replace(entry, sources=sources)))
        self._above = y

    def _source(self, x: ir.Value, reader: ir.Node | None = None) -> Source:
        """How an entry names a value. If that needs an entry of its own, this adds it."""
        op = x.op
        if (
            x not in self._labels
            and isinstance(op, ops.Constant)
            and op.path
            and op.dtype == ir.constant(op.tensor).dtype
        ):
            return f"/{op.path}" if op.path in self._taken or as_number(op.path) is not None else op.path
        if (
            x not in self._labels
            and x.constant
            and not x.constant.origins
            and not x.shape
            and _keeps_dtype(x, reader)
        ):
            number: Source = _numbers(x)
            return number
        self._ensure(x)
        if x not in self._names:
            self._names[x] = self._free(self._labels[x])
        return self._names[x]

    def _ensure(self, x: ir.Value) -> None:
        op = x.op
        if x in self._labels:
            return
        if isinstance(op, ops.Recurrent) and x.index:
            settings = {"part": "c"} if x.index == 2 else {}
            self._add(x, Entry("final_state", settings=settings), [x.node.results[0]], "")
        elif isinstance(op, ops.Loop) and x.index:
            self._add(x, Entry("result", settings={"index": x.index}), [x.node.results[0]], "")
        elif isinstance(op, ops.Constant) and op.path:
            self._add(x, Entry("weight", op.path, {"dtype": op.dtype}), [], op.path)
        elif x.constant and not x.constant.origins:
            dtype = {} if x.dtype == "float32" else {"dtype": x.dtype}
            self._add(x, Entry("numbers", settings={"values": _numbers(x), **dtype}), [], "")
        else:
            raise RefusedError(
                f"the network computes with numbers made from {listing(ir.origins([x.node]))}, in a way that "
                "a spec cannot say. Export each checkpoint without a spec."
            )

    def _free(self, label: str) -> str:
        """A layer's path is free to name its result, but a stored tensor's is not."""
        name = label
        while name in self._taken or self._leaves.find(name):
            self._counts[label] += 1
            name = f"{label}_{self._counts[label] + 1}"
        self._taken.add(name)
        return name


def _is_alias(node: ir.Node) -> bool:
    return node.op == activations.IDENTITY


def _named(x: ir.Value) -> ir.Value:
    while _is_alias(x.node):
        x = x.node.inputs[0]
    return x


def _is_written_out(node: ir.Node) -> bool:
    """Whether it is a leaf. Of a list of numbers, only the part that is used is written."""
    tensor = node.results[0].constant
    if tensor is None or isinstance(node.op, ops.Constant):
        return tensor is not None
    parts = [x.op.tensor for x in node.inputs if isinstance(x.op, ops.Constant)]
    return not tensor.origins and (not tensor.shape or any(tensor.size <= part.size for part in parts))


def _stands_for_none(x: ir.Value, neutral: float | None, role: str) -> bool:
    if x.constant is None or x.constant.origins:
        return False
    if role in ("bias_ih", "bias_hh"):
        return not x.constant.read().any()
    return not x.shape and bool(x.constant.read() == neutral)


def _keeps_dtype(x: ir.Value, reader: ir.Node | None) -> bool:
    """Whether the scalar gets its dtype again if it is written as a bare number."""
    others = (
        [y for y in reader.inputs if y.dtype == x.dtype and (y.shape or not y.constant)] if reader else []
    )
    return x.dtype in _PLAIN or (bool(others) and reader is not None and reader.op.typing[-1] != "own")


def _numbers(x: ir.Value) -> Any:
    """A float32 has its shortest spelling, such as 0.1."""
    numbers = np.asarray(x.constant.read() if x.constant else ()).astype(x.dtype)
    return (numbers.astype(str).astype(np.float64) if x.dtype == "float32" else numbers).tolist()


def _plain(setting: object) -> object:
    if isinstance(setting, tuple):
        return list(map(_plain, setting))
    if isinstance(setting, ops.Step):
        return {"op": setting.op.name, "from": list(setting.reads), **_settings_of_step(setting.op)}
    return setting.text if isinstance(setting, ir.Dim) else setting


def _settings_of_step(op: ops.Op) -> dict[str, object]:
    """A step has no framework's defaults."""
    if isinstance(op, ops.Activation):
        return {"activation": activations.show(op)}
    fields = [x for x in msgspec.structs.fields(op) if x.name != "kind"]
    return {x.name: _plain(getattr(op, x.name)) for x in fields if getattr(op, x.name) != x.default}
