"""Puts a network together from spec entries, and remembers them so that the spec can be written out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import cast

from msgspec import Struct
from msgspec.structs import replace

from .. import ir, limits
from ..decisions import Basis, Choose, Claim, Decision
from ..errors import WRITE_A_SPEC, RefusedError, ShapeError, listing
from ..formats.weights.layers import Weights, join, parent
from ..formats.weights.names import is_counter, is_exploration_noise
from ..ir import activations, folding, ops
from ..ir.tensor import Tensor
from . import spec, transcript
from .scope import Scope, as_number, refuse_unsupported
from .transcript import Operand, Step, Stored

ACTIVATION_REMEDY = "Set --activation, or confirm with --expect."

_MEANINGS = {"logits": "the network's raw output", "value": "the critic's estimate"}


class Assembly(Struct, frozen=True):
    """A built network, why each weight outside it was left out, and how to write its spec.

    `consulted` names the stored tensors whose numbers decided a size or a branch.
    """

    network: ir.Network
    left_out: Mapping[str, str]
    consulted: frozenset[str]
    spec: Callable[[], spec.Spec]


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
        self.consulted: set[str] = set()
        self.place = ""  # where in the model the reader stands, which names the steps that it adds
        self._scope = Scope(weights, self.inputs)
        self._steps: list[Step] = []
        self._operand_of: dict[ir.Value, Operand] = {}
        self._stored_values: dict[str, ir.Value] = {}
        self._constants: dict[str, Step] = {}
        self._constant_names: dict[Step, str] = {}
        self._names = transcript.Names(weights.tensors, self.inputs, self._scope.constants)
        self._labels: Counter[str] = Counter()
        self._excuses: dict[str, str] = {}

    def input(self, name: str, value: ir.Value) -> ir.Value:
        """Begin the bare network at a value: a graph input, or what a library's preprocessing gives."""
        self.inputs[name] = value
        self._operand_of.setdefault(value, name)
        return value

    def tensor(self, path: str) -> ir.Value:
        """A stored tensor as a constant, which any entry can read."""
        if path not in self._stored_values:
            self._stored_values[path] = folding.known(
                self._scope.exact_tensor(path) or self.weights.tensor(path)
            )
            self._operand_of[self._stored_values[path]] = Stored(path)
        return self._stored_values[path]

    def has_tensor(self, path: str) -> bool:
        return self._scope.exact_tensor(path) is not None

    def number(self, number: float) -> ir.Value:
        value = folding.known(Tensor.of(float(number)))
        self._operand_of[value] = float(number)
        return value

    def literal(self, numbers: Tensor) -> ir.Value:
        """Numbers from the model's code. A spec writes them out, so they must not be learned ones."""
        return self.add(transcript.literals(folding.known(numbers)))

    def reference(self, constant: ir.Value) -> str:
        """How an entry names a constant in its `weights`, or among its numbers."""
        operand = self._operand_of[constant]
        if isinstance(operand, Stored):
            return operand.path if as_number(operand.path) is None else f"/{operand.path}"
        if not isinstance(operand, Step):
            return self.reference(self.literal(cast(Tensor, folding.tensor_of(constant))))
        if operand not in self._constant_names:
            self.name_constant(self._names.new(f"{operand.label}/constant"), constant)
        return self._constant_names[operand]

    def name_constant(self, name: str, value: ir.Value) -> None:
        """Let later entries use a layer as they would a stored tensor, if no input affects it."""
        if (tensor := folding.tensor_of(value)) is None:
            return
        if not isinstance(step := self._operand_of[value], Step) or step in self._constant_names:
            step = Step(spec.Activation(), (step,), value, name)
            self._steps.append(step)
        self._scope.constants[name], self._constants[name], self._constant_names[step] = tensor, step, name

    def operand(self, value: ir.Value) -> Operand:
        """Where a value came from."""
        return self._operand_of[value]

    def add(self, entry: spec.Entry, *inputs: ir.Value) -> ir.Value:
        """Apply an entry, and its activation if it names one."""
        if isinstance(entry, spec.Activation) and len(inputs) == 1:
            if entry.activation is None and (inputs[0].dtype != "float32" or folding.tensor_of(inputs[0])):
                return inputs[0]  # it only gives a second name
            return self.stated(inputs[0], activations.parse(entry.activation or "identity", "it"))
        if isinstance(entry, spec.Dense) and isinstance(inputs[0].op, ops.Dense):
            inputs = (self.stated(inputs[0], activations.IDENTITY), *inputs[1:])  # so that a flag can set one
        label = self._label_for(entry)
        try:
            _check_arity(entry, len(inputs))
            value = entry.lower(self._scope, *inputs)
        except ShapeError as error:
            after = f" after '{self.label(inputs[0])}'" if inputs else ""
            raise ShapeError(f"'{label}' does not fit{after}: {error}.") from error
        if value not in self._operand_of or isinstance(entry, spec.Store):
            self._record(replace(entry, activation=None), inputs if entry.arity[0] else (), value, label)
        return self.stated(value, activations.parse(entry.activation, "it")) if entry.activation else value

    def stated(self, x: ir.Value, activation: ops.Activation) -> ir.Value:
        if folding.tensor_of(x):
            return self.fixed(x, activation)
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
        decision = Decision(
            code, subject, tuple(claims), remedy, lambda: options, flags=("--activation", "NAME")
        )
        chosen = self.choose(decision)
        return self.fixed(x, ops.Activation(chosen.kind, chosen.parameters, decision.key))

    def fixed(self, x: ir.Value, activation: ops.Activation) -> ir.Value:
        """Apply an activation that is not open to choice."""
        value = folding.apply(activation, folding.apply(ops.ToFloat(), x))
        self._record(spec.Activation(activation=activations.show(activation)), (x,), value, self.label(x))
        return value

    def label(self, value: ir.Value) -> str:
        operand = self._operand_of[value]
        if isinstance(operand, Step):
            return operand.label
        return operand.path if isinstance(operand, Stored) else str(operand)

    def leave_out(self, reason: str, *paths: str) -> None:
        """Say why the weights at or below these paths need not be used."""
        self._excuses.update(dict.fromkeys(paths, reason))

    def finish(self, network: ir.Network | None = None) -> Assembly:
        """Add state and notes to the network, by default the bare one, and account for each weight."""
        network = network or self.bare_network()
        states = tuple(
            ir.State(ir.Port("", old, f"recurrent state {kind}"), ir.Port("", new, f"the new {kind}"), kind)
            for old, new, kind in self._scope.all_state()
        )
        network = replace(network, states=states, notes=tuple(self.notes), missing=self.missing)
        nodes = ir.order(
            [
                *self.inputs.values(),
                *(step.value for step in self._steps),
                *(port.value for port in network.outputs),
            ]
        )
        fed = {port.value.node for port in network.all_inputs}
        if any(isinstance(node.op, ops.Input) and node not in fed for node in nodes):
            raise RefusedError("the spec has a `recall` that nothing stores to. Add a `store` for it.")
        _check_folds(network)
        used = ir.origins(nodes) | self.consulted | self._scope.starts
        left_out = {name: self._excuse(name) for name in self.weights.tensors if name not in used}
        if strays := [name for name, reason in left_out.items() if not reason]:
            self._refuse(strays)
        return Assembly(network, left_out, frozenset(self.consulted), lambda: self._spec(network))

    def bare_network(self) -> ir.Network:
        inputs = (ir.Port(name, value, "the network's input") for name, value in self.inputs.items())
        outputs = (
            ir.Port(
                name,
                self._scope.varying(x),
                _MEANINGS.get(name, "an output of the model"),
                "value" if name == "value" else "network",
            )
            for name, x in self.outputs.items()
        )
        default = ("logits",) if set(self.outputs) == {"logits", "value"} else tuple(self.outputs)
        return ir.Network(tuple(inputs), tuple(outputs), default=default)

    def _label_for(self, entry: spec.Entry) -> str:
        where = getattr(entry, "weights", None)
        return where if isinstance(where, str) and where else join(self.place, spec.op_name(entry))

    def _record(self, entry: spec.Entry, inputs: Iterable[ir.Value], value: ir.Value, label: str) -> None:
        limits.OPERATIONS.check(len(self._steps), self.weights.name)
        uses = tuple(self._constants[name] for name in entry.references() if name in self._constants)
        self._steps.append(Step(entry, tuple(self._operand_of[x] for x in inputs), value, label, uses))
        self._operand_of.setdefault(value, self._steps[-1])

    def _unique(self, label: str) -> str:
        self._labels[label] += 1
        return label if self._labels[label] == 1 else f"{label} #{self._labels[label]}"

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

    def _spec(self, network: ir.Network) -> spec.Spec:
        if self.consulted:
            names = listing(sorted(self.consulted))
            raise RefusedError(
                f"the wiring of {self.weights.name} depends on the numbers in {names}, so a spec of it could "
                "be wrong for another checkpoint. Export each checkpoint without a spec."
            )
        ends = {name: (self._operand_of[value], value) for name, value in self.outputs.items()}
        transcript.shortened(self._steps)
        steps = transcript.needed(self._steps, (operand for operand, _ in ends.values()))
        used = ir.origins(ir.order([*self.outputs.values(), *(step.value for step in steps)]))
        used |= self._scope.starts
        referred = {use for step in steps for use in step.uses}
        constants = {step: name for step, name in self._constant_names.items() if step in referred}
        return spec.Spec(
            inputs={name: _declaration(value) for name, value in self.inputs.items()},
            layers=transcript.layers(steps, list(self.inputs), ends, constants, self.weights.tensors),
            outputs=list(network.default),
            unused=sorted(name for name in self.weights.tensors if name not in used),
        )


def _check_folds(network: ir.Network) -> None:
    """Each `fold` multiplies the rows, and each `unfold` must divide them again."""
    rows: dict[ir.Node, float] = {}
    for node in network.nodes():
        counts = {rows[value.node] for value in node.inputs} or {1}
        if len(counts) > 1:
            raise RefusedError("a layer reads a folded value beside another. Add an `unfold` before it.")
        rows[node] = counts.pop()
        if isinstance(node.op, ops.Fold):
            rows[node] *= node.inputs[0].shape[0] or 1
        elif isinstance(node.op, ops.Unfold):
            rows[node] /= node.op.count
    if any(rows[port.value.node] != 1 for port in network.all_outputs):
        raise RefusedError("an output is still folded. Give each `fold` an `unfold` with its `count`.")


def _check_arity(entry: spec.Entry, count: int) -> None:
    least, most = entry.arity
    if not least <= count <= most:
        wanted = f"at least {least}" if count < least else f"at most {most}"
        raise ShapeError(f"it reads {wanted}, but `from` has {count}")


def _declaration(value: ir.Value) -> list[int | None] | spec.Input:
    if value.dtype == "float32":
        return list(value.shape)
    return spec.Input(list(value.shape), cast(spec.Dtype, value.dtype))
