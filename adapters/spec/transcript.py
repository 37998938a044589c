"""The steps by which a network was put together, and the spec that repeats them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from .. import ir
from ..ir import folding
from . import spec


class Step(Struct, eq=False):
    """One entry with what it read. `uses` are the constant steps that it names outside `from`."""

    entry: spec.Entry
    sources: tuple[Operand, ...]
    value: ir.Value
    label: str
    uses: tuple[Step, ...] = ()


class Stored(Struct, frozen=True):
    """A stored tensor as an operand."""

    path: str


# What an entry reads: an earlier step, an input by its name, a stored tensor, or a number.
Operand: TypeAlias = Step | str | Stored | float


def needed(steps: Sequence[Step], ends: Iterable[Operand]) -> list[Step]:
    """The steps that the ends depend on, and those that renew the state which they read."""
    stores = {step.sources[0]: step for step in steps if isinstance(step.entry, spec.Store)}
    live: set[Step] = set()
    pending = list(ends)
    while pending:
        step = pending.pop()
        if isinstance(step, Step) and step not in live:
            live.add(step)
            pending += [*step.sources, *step.uses]
            if step in stores:
                pending.append(stores[step])
    return [step for step in steps if step in live]


def shortened(steps: Sequence[Step]) -> None:
    """Where only a part of some written-out numbers is used, write that part alone."""
    for step in steps:
        part, whole = folding.tensor_of(step.value), step.sources[0] if len(step.sources) == 1 else None
        if not (part and isinstance(whole, Step) and isinstance(whole.entry, spec.Literals)):
            continue
        if (numbers := folding.tensor_of(whole.value)) and part.size <= numbers.size and not part.origins:
            step.entry, step.sources, step.uses = literals(step.value), (), ()


def literals(constant: ir.Value) -> spec.Literals:
    tensor = folding.tensor_of(constant)
    if tensor is None:
        raise TypeError("only a constant can be written out")
    if constant.dtype == "float32":
        return spec.Literals(values=tensor.exact().tolist())
    values = tensor.read().astype("int64").tolist()
    return spec.Literals(values=values, dtype="bool" if constant.dtype == "bool" else "int64")


class Names:
    """Hands out layer names that no input, output or stored tensor has."""

    def __init__(self, *taken: Iterable[str]) -> None:
        self._groups = taken
        self._given: set[str] = set()
        self._counts: Counter[str] = Counter()

    def new(self, label: str) -> str:
        name = label
        while name in self._given or any(name in group for group in self._groups):
            self._counts[label] += 1
            name = f"{label}_{self._counts[label] + 1}"
        self._given.add(name)
        return name


def layers(
    steps: Sequence[Step],
    inputs: Sequence[str],
    outputs: Mapping[str, tuple[Operand, ir.Value]],
    constants: Mapping[Step, str],
    stored: Iterable[str],
) -> list[spec.Entry]:
    """The entries in running order. Only those that are read from further down get a name."""
    names = dict(constants)
    steps = list(steps)
    for name, (end, value) in outputs.items():
        if not isinstance(end, Step) or end in names:
            end = Step(spec.Activation(), (end,), value, name)
            steps.append(end)
        names[end] = name
    free = Names(set(stored), {*inputs, *names.values(), "logits", "value"})
    taken = {*inputs, *names.values()}

    def spelled(operand: Operand) -> str | float:
        if isinstance(operand, Stored):
            return f"/{operand.path}" if operand.path in taken else operand.path
        if isinstance(operand, Step):
            if operand not in names:
                names[operand] = free.new(merged.get(operand, operand).label)
            return names[operand]
        return operand

    merged = _layers_before_activations(steps, names)
    absorbed = set(merged.values())
    written: list[tuple[Step, spec.Entry]] = []
    above: Operand = inputs[0]
    for step in steps:
        if step in absorbed:
            continue
        layer = merged.get(step, step)
        activation = None if step.entry.activation == "identity" else step.entry.activation
        sources = None if layer.sources in ((above,), ()) else list(map(spelled, layer.sources))
        written.append((step, replace(layer.entry, sources=sources, activation=activation)))
        above = step
    return [replace(entry, name=names.get(step)) for step, entry in written]


def _layers_before_activations(steps: Sequence[Step], named: Iterable[Step]) -> dict[Step, Step]:
    """For each activation that can be written on the layer above it, that layer."""
    readers = Counter(source for step in steps for source in step.sources if isinstance(source, Step))
    readers.update(list(named))
    return {
        step: layer
        for layer, step in pairwise(steps)
        if isinstance(step.entry, spec.Activation)
        and step.entry.activation
        and step.sources == (layer,)
        and readers[layer] == 1
        and not isinstance(layer.entry, spec.Activation)
    }
