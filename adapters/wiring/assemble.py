"""Puts a network together from spec entries, and remembers them so that the spec can be written out."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from msgspec import Struct
from msgspec.structs import replace as amend

from .. import ir, limits
from ..decisions import Basis, Choose, Claim, Decision
from ..errors import WRITE_A_SPEC, RefusedError, ShapeError, listing
from ..ir import activations, ops
from ..weights.layers import Weights, parent
from ..weights.roles import role
from . import spec
from .lower import Memory, lower, refuse_unsupported

ACTIVATION_REMEDY = "Set --activation, or confirm with --expect."

# A deviation under such a name normalises an input, and is no exploration noise.
_STATISTICS = re.compile(r"obs|input|state(?!_dict)|norm|running|(^|/)(x|in|feat\w*)_", re.IGNORECASE)
_MEANINGS = {"logits": "the network's raw output", "value": "the critic's estimate"}


class Assembly(Struct, frozen=True):
    """A built network, why each weight outside it was left out, and how to write its spec."""

    network: ir.Network
    left_out: Mapping[str, str]
    folded: frozenset[str]
    spec: Callable[[], spec.Spec]


class _Step(Struct, frozen=True):
    entry: spec.Entry
    sources: tuple[int | str, ...]  # earlier steps by index, and inputs by name
    label: str


class Wiring:
    """A network under construction. `basis` is where activations that are simply stated come from."""

    def __init__(self, weights: Weights, choose: Choose, basis: Basis = Basis.CHECKPOINT) -> None:
        self.weights = weights
        self.choose = choose
        self.basis = basis
        self.inputs: dict[str, ir.Value] = {}
        self.outputs: dict[str, ir.Value] = {}
        self.notes: list[ir.Note] = []
        self.missing: dict[str, str] = {}
        self.folded: set[str] = set()
        self._steps: list[_Step] = []
        self._step_of: dict[ir.Value, int | str] = {}
        self._labels: Counter[str] = Counter()
        self._memory: Memory = []
        self._excuses: dict[str, str] = {}

    def input(self, name: str, value: ir.Value) -> ir.Value:
        """Begin the bare network at a value: a graph input, or what a library's preprocessing gives."""
        self.inputs[name] = value
        self._step_of.setdefault(value, name)
        return value

    def add(self, entry: spec.Entry, *inputs: ir.Value) -> ir.Value:
        """Apply an entry, and its activation if it names one."""
        if isinstance(entry, spec.Activation):
            return self.stated(inputs[0], activations.parse(entry.activation or "identity", "it"))
        if isinstance(entry, spec.Dense) and isinstance(inputs[0].op, ops.Dense):
            inputs = (self.stated(inputs[0], activations.IDENTITY), *inputs[1:])  # so that a flag can set one
        where = getattr(entry, "weights", None)
        label = where if isinstance(where, str) and where else spec.op_name(entry)
        try:
            value = lower(entry, inputs, self.weights, self._memory)
        except ShapeError as error:
            raise ShapeError(f"'{label}' does not fit after '{self.label(inputs[0])}': {error}.") from error
        self._record(amend(entry, activation=None), inputs, value, label)
        return self.stated(value, activations.parse(entry.activation, "it")) if entry.activation else value

    def stated(self, x: ir.Value, activation: ops.Activation) -> ir.Value:
        return self.activate(x, [Claim(activation, self.basis)])

    def activate(
        self,
        x: ir.Value,
        claims: Iterable[Claim[ops.Activation]],
        code: str = "activation",
        remedy: str = ACTIVATION_REMEDY,
    ) -> ir.Value:
        """Apply whichever activation is chosen on this evidence."""
        options = activations.FINAL if code == "final_activation" else activations.HIDDEN
        subject = self._unique(f"after {self.label(x)}")
        decision = Decision(code, subject, tuple(claims), remedy, lambda: options)
        return self.fixed(x, replace(self.choose(decision), decision=decision.key))

    def fixed(self, x: ir.Value, activation: ops.Activation) -> ir.Value:
        """Apply an activation that is not open to choice."""
        value = ir.apply(activation, ir.apply(ops.ToFloat(), x))
        return self._record(
            spec.Activation(activation=activations.show(activation)), (x,), value, self.label(x)
        )

    def label(self, value: ir.Value) -> str:
        step = self._step_of[value]
        return step if isinstance(step, str) else self._steps[step].label

    def leave_out(self, reason: str, *paths: str) -> None:
        """Say why the weights at or below these paths need not be used."""
        self._excuses.update(dict.fromkeys(paths, reason))

    def finish(self, network: ir.Network | None = None) -> Assembly:
        """Add state and notes to the network, by default the bare one, and account for each weight."""
        network = network or self.bare_network()
        states = tuple(
            ir.State(ir.Port("", old, f"recurrent state {kind}"), ir.Port("", new, f"the new {kind}"), kind)
            for old, new, kind in self._memory
        )
        network = replace(network, states=states, notes=tuple(self.notes), missing=self.missing)
        nodes = ir.order([*self._step_of, *(port.value for port in network.outputs)])
        fed = {port.value.node for port in network.all_inputs}
        if any(not node.inputs and node not in fed for node in nodes):
            raise RefusedError("the spec has a `recall` that nothing stores to. Add a `store` for it.")
        used = ir.origins(nodes) | self.folded
        left_out = {name: self._excuse(name) for name in self.weights.tensors if name not in used}
        if strays := [name for name, reason in left_out.items() if not reason]:
            self._refuse(strays)
        return Assembly(network, left_out, frozenset(self.folded), lambda: self._spec(network, left_out))

    def bare_network(self) -> ir.Network:
        inputs = (ir.Port(name, value, "the network's input") for name, value in self.inputs.items())
        outputs = (
            ir.Port(
                name,
                x,
                _MEANINGS.get(name, "an output of the model"),
                "value" if name == "value" else "network",
            )
            for name, x in self.outputs.items()
        )
        default = ("logits",) if set(self.outputs) == {"logits", "value"} else tuple(self.outputs)
        return ir.Network(tuple(inputs), tuple(outputs), default=default)

    def _record(self, entry: spec.Entry, inputs: Iterable[ir.Value], value: ir.Value, label: str) -> ir.Value:
        limits.OPERATIONS.check(len(self._steps), self.weights.name)
        self._steps.append(_Step(entry, tuple(self._step_of[x] for x in inputs), label))
        self._step_of[value] = len(self._steps) - 1
        return value

    def _unique(self, label: str) -> str:
        self._labels[label] += 1
        return label if self._labels[label] == 1 else f"{label} #{self._labels[label]}"

    def _excuse(self, name: str) -> str:
        path = name
        while path and path not in self._excuses:
            path = parent(path)
        if path in self._excuses:
            return self._excuses[path]
        if not self.weights.tensors[name].is_float or re.search(
            r"(^|/|_)(count|steps?|epoch|rngs?)(/|$)", name
        ):
            return "a counter or a random key, not a weight"
        if role(name) == "noise" and not _STATISTICS.search(name):
            return "exploration noise, which a deterministic policy does not use"
        return ""

    def _refuse(self, strays: list[str]) -> None:
        for name in strays:
            if parent(name) in self.weights.layers:
                refuse_unsupported(self.weights.layers[parent(name)], self.weights.name)
        if self.basis == Basis.SPEC:
            raise RefusedError(
                f"the spec does not use {listing(strays)}. Add layers for them, or list them in `unused`."
            )
        raise RefusedError(
            f"{self.weights.name} holds {listing(strays)}, whose place in the network is not known, and "
            f"leaving them out could change its answers. {WRITE_A_SPEC}"
        )

    def _spec(self, network: ir.Network, left_out: Mapping[str, str]) -> spec.Spec:
        steps = dict(enumerate(self._steps))
        names: dict[int | str, str] = {name: name for name in self.inputs}
        for name, value in self.outputs.items():
            if (index := self._step_of[value]) in names:
                steps[index := len(steps)] = _Step(spec.Activation(), (self._step_of[value],), name)
            names[index] = name
        _merge_activations(steps, names)
        layers: list[spec.Entry] = []
        above: int | str = next(iter(self.inputs))
        reads_above = {}
        for index, step in steps.items():
            reads_above[index], above = step.sources == (above,), index
            for source in () if reads_above[index] else step.sources:
                names.setdefault(source, f"layer_{source}")
        for index, step in steps.items():
            sources = None if reads_above[index] else [names[source] for source in step.sources]
            layers.append(amend(step.entry, name=names.get(index), sources=sources))
        return spec.Spec(
            inputs={name: _declaration(value) for name, value in self.inputs.items()},
            layers=layers,  # type: ignore[arg-type]
            outputs=list(network.default),
            unused=sorted({*left_out, *self.folded}),
        )


def _merge_activations(steps: dict[int, _Step], names: Mapping[int | str, str]) -> None:
    """Fold each activation into the layer before it, where nothing else reads that layer."""
    readers = Counter(source for step in steps.values() for source in step.sources)
    for index, step in list(steps.items()):
        source = step.sources[0]
        if not isinstance(step.entry, spec.Activation) or source != index - 1 or source in names:
            continue
        if readers[source] == 1 and steps[index - 1].entry.activation is None:
            before = steps.pop(index - 1)
            activation = None if step.entry.activation == "identity" else step.entry.activation
            steps[index] = amend(before, entry=amend(before.entry, activation=activation))


def _declaration(value: ir.Value) -> list[int | None] | spec.Input:
    if value.dtype == "float32":
        return list(value.shape)
    return spec.Input(list(value.shape), "uint8" if value.dtype == "uint8" else "int64")
