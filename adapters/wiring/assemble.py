"""Puts a network together on a checkpoint's weights, and accounts for each of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from .. import ir, limits
from ..decisions import Basis, Choose, Claim, Decision
from ..errors import WRITE_A_SPEC, RefusedError, ShapeError, listing
from ..formats.weights.layers import Weights, parent
from ..formats.weights.names import is_counter, is_exploration_noise
from ..ir import activations, ops
from ..ir.passes import sizing
from ..ir.rebuilding import reapplied
from ..spec import entries
from ..spec.document import Entry, Spec
from ..spec.leaves import Leaves, refuse_unsupported
from ..spec.memory import Memory

ACTIVATION_REMEDY = "Set --activation, or confirm with --expect."

_MEANINGS = {"logits": "the network's raw output", "value": "the critic's estimate"}


class NetworkAsRead(Struct, frozen=True):
    """A network as it was read, which may still have composites, and why each weight outside it was left out.

    `bare` is the part of it that a spec describes, and `annotate` adds to that spec what a trace holds for.
    `consulted` names the stored tensors whose numbers decided a size or a branch. `confirm` runs the checks
    of a reading that are worth making only on the network that is exported.
    """

    network: ir.Network
    left_out: Mapping[str, str]
    consulted: frozenset[str]
    bare: ir.Graph
    leaves: Leaves
    annotate: Callable[[Spec], Spec] = lambda written: written
    confirm: Callable[[], None] = lambda: None

    def spec(self) -> Spec:
        from ..spec.printing import spec_of

        if self.consulted:
            raise RefusedError(
                f"the graph of {self.leaves.weights.name} depends on the numbers in "
                f"{listing(sorted(self.consulted))}, so a spec of it could be wrong for another checkpoint. "
                "Export each checkpoint without a spec."
            )
        return self.annotate(spec_of(self.bare, self.network.default, self.leaves))

    def with_sizes(self, values: Mapping[str, ir.Size]) -> NetworkAsRead:
        """With numbers, or other names, in the place of some open sizes."""
        if not values:
            return self
        network, bare = sizing.specialise(self.network, values), sizing.specialise(self.bare, values)
        return replace(self, network=network, bare=bare)


class Wiring:
    """A network under construction. `basis` is where activations that are simply stated come from.

    Operations and formulas need no Wiring. It is for weights, state, and whatever is open to a decision.
    """

    def __init__(self, weights: Weights, choose: Choose, basis: Basis = Basis.CHECKPOINT) -> None:
        self.weights = weights
        self.choose = choose
        self.basis = basis
        self.leaves = Leaves(weights)
        self.memory = Memory()
        self.inputs: dict[str, ir.Value] = {}
        self.outputs: dict[str, ir.Value] = {}
        self.conditions: list[ir.Condition] = []
        self.notes: list[ir.Note] = []
        self.missing: dict[str, str] = {}
        self.consulted: set[str] = set()
        self._prepared: dict[ir.Value, ir.Value] = {}
        self._layers: list[ir.Value] = []
        self._labels: dict[ir.Value, str] = {}
        self._subjects: Counter[str] = Counter()
        self._excuses: dict[str, str] = {}

    def input(self, name: str, value: ir.Value) -> ir.Value:
        """Begin the bare network at a value: a graph input, or what a library's preprocessing gives.

        The second gets an input of its own until `finish`, so that nothing is simplified across that border.
        """
        if not isinstance(value.op, ops.Input) or value in self.inputs.values():
            prepared, value = value, ir.apply(ops.Input(value.shape, value.dtype))
            self._prepared[value] = prepared
        self.inputs[name] = value
        self._labels.setdefault(value, name)
        return value

    def layer(
        self, op: str, *inputs: ir.Value, weights: str | dict[str, str] | None = None, **settings: object
    ) -> ir.Value:
        """Add a layer as a spec's entry would: on the weights at a path, with their framework's defaults."""
        return self.add(Entry(op, weights, settings), *inputs)

    def add(
        self,
        entry: Entry,
        *inputs: ir.Operand,
        scope: entries.Scope | None = None,
        add: Callable[..., ir.Value] = entries.add,
    ) -> ir.Value:
        """Add an entry, and its activation if it names one."""
        limits.OPERATIONS.check(len(self._layers), self.weights.name)
        x = next((each for each in inputs if isinstance(each, ir.Value)), None)
        if entry.op == "dense" and x and x is inputs[0]:
            inputs = (self._between_dense_layers(x), *inputs[1:])
        try:
            value = add(scope or entries.Scope(self.leaves, self.memory), entry, inputs)
        except (ShapeError, msgspec.ValidationError) as error:
            label = entry.weights if isinstance(entry.weights, str) and entry.weights else entry.op
            after = f" after '{self.label(x)}'" if x else ""
            raise ShapeError(f"'{label}' does not fit{after}: {error}.") from error
        self._layers.append(value)
        return self.stated(value, activations.parse(entry.activation, "it")) if entry.activation else value

    def _between_dense_layers(self, x: ir.Value) -> ir.Value:
        """A flag can set an activation where there is none."""
        return self.stated(x, activations.IDENTITY) if isinstance(x.op, ops.Dense) and not x.constant else x

    def stated(self, x: ir.Value, activation: ops.Activation) -> ir.Value:
        return ir.apply(activation, x) if x.constant else self.activate(x, [Claim(activation, self.basis)])

    def activate(
        self,
        x: ir.Value,
        claims: Iterable[Claim[ops.Activation]],
        code: str = "activation",
        remedy: str = ACTIVATION_REMEDY,
    ) -> ir.Value:
        """Apply whichever activation is chosen on this evidence."""
        options = activations.FINAL if code == "final_activation" else activations.HIDDEN
        subject = f"after {self.label(x)}"
        self._subjects[subject] += 1
        if self._subjects[subject] > 1:
            subject += f" #{self._subjects[subject]}"
        decision = Decision(
            code, subject, tuple(claims), remedy, lambda: options, flags=("--activation", "NAME")
        )
        chosen = self.choose(decision)
        return ir.apply(ops.Activation(chosen.kind, chosen.parameters, decision.key), x)

    def with_stated_activations(self, values: Sequence[ir.Value]) -> dict[ir.Value, ir.Value]:
        """What the values of a recorded graph become, once each activation in it is a decision."""

        def rule(node: ir.Node, inputs: Sequence[ir.Value]) -> Sequence[ir.Value]:
            if isinstance(node.op, ops.Activation) and node.op.decision is None:
                return [self.stated(inputs[0], node.op)]
            if isinstance(node.op, ops.Dense):
                inputs = [self._between_dense_layers(inputs[0]), *inputs[1:]]
            return reapplied(node, inputs)

        return ir.rebuild(values, {}, rule)

    def label(self, value: ir.Value) -> str:
        """The layer with weights, or the input, that a value last came through."""
        passed = []
        while value not in self._labels:
            passed.append(value)
            stored = [x.origins[0] for x in ir.weights_of(value.node) if x.origins]
            varying = [x for x in value.node.inputs if not x.constant]
            if (stored and value.op.roles) or not varying:
                layer = self.leaves.owner(value.node.inputs[1]) if stored and varying else None
                self._labels[value] = (
                    (layer and layer.path) or (stored and (parent(stored[0]) or stored[0])) or value.op.name
                )
            else:
                value = varying[0]
        self._labels |= dict.fromkeys(passed, self._labels[value])
        return self._labels[value]

    def leave_out(self, reason: str, *paths: str) -> None:
        """Say why the weights at or below these paths need not be used."""
        self._excuses.update(dict.fromkeys(paths, reason))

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
        return ir.Network(inputs=tuple(inputs), outputs=tuple(outputs), default=default)

    def finish(self, network: ir.Network | None = None) -> NetworkAsRead:
        """Add state and notes to the network, by default the bare one, and account for each weight."""
        known = {"states": self.memory.states(), "conditions": tuple(self.conditions)}
        bare = replace(self.bare_network(), **known)
        network = replace(network or bare, notes=tuple(self.notes), missing=self.missing, **known)
        ends = [port.value for port in (*bare.inputs, *bare.outputs, *network.all_outputs)]
        nodes = ir.order([*ends, *self._layers, *self._prepared.values()])
        limits.OPERATIONS.check(len(nodes) // 4, self.weights.name)  # a layer has weights, and a step or two
        used = ir.origins(nodes) | self.consulted
        left_out = {name: self._excuse(name) for name in self.weights.tensors if name not in used}
        if strays := [name for name, reason in left_out.items() if not reason]:
            self._refuse(strays)
        network = ir.rewrite(network, self._prepared) if self._prepared else network
        as_read = NetworkAsRead(network, left_out, frozenset(self.consulted), bare, self.leaves)
        return as_read.with_sizes(sizing.equal_sizes(network))

    def _excuse(self, name: str) -> str:
        path = name
        while path and path not in self._excuses:
            path = parent(path)
        if path in self._excuses:
            return self._excuses[path]
        if not self.weights.tensors[name].is_float or is_counter(name):
            return "a counter or a random key, not a weight"
        if is_exploration_noise(name):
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
