"""Whole pickled torch modules. A Sequential says everything; a user's class says only what it holds."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from ...containers.checkpoint import Global
from ...decisions import Basis, Claim, assume
from ...errors import ShapeError, listing
from ...guessing.arrange import arrange, input_for
from ...guessing.infer import Evidence
from ...guessing.units import Unit, from_layers, shared_prefix
from ...ir import activations, ops
from ...weights.layers import Weights
from ...weights.models import is_module, path_of
from ...weights.names import is_branching_class, is_training_class, role
from ...wiring import spec
from ...wiring.assemble import Assembly, Wiring
from . import layers

_CONTAINERS = ("Sequential", "ModuleList", "ModuleDict")
_MAIN = (spec.Dense, spec.Conv, spec.Embedding, spec.Recurrent)


def build(net: Wiring, evidence: Callable[[], Evidence], example: ops.Input | None) -> Assembly:
    weights = net.weights
    for path, module in weights.objects.items():
        layers.check_hooks(module, path)
    if "" in weights.objects and (entries := _recorded(weights, "")) is not None:
        x = net.input("obs", input_for(entries, weights, example))
        for entry in entries:
            is_axial = isinstance(entry, spec.Activation) and "softmax" in (entry.activation or "")
            if is_axial and len(x.shape) > 1:
                raise ShapeError(f"{weights.name} takes a softmax of an image or a sequence. Use --spec.")
            x = net.add(entry, x)
        net.outputs["logits"] = x
        return net.finish()
    parts = _Parts(weights)
    for path in [""] if "" in weights.objects else [path for path in weights.objects if "/" not in path]:
        parts.collect(path)
    why = f"the forward of {listing(parts.classes)} is not stored"
    remedy = "Confirm with --expect or --reference."
    assume(net.choose, "custom_forward", "a plain chain of the layers", why, remedy)
    arrangement = arrange(weights, parts.units(), parts.evidence(evidence()))
    arrangement.wire(net, net.input("obs", arrangement.input(net, example)))
    return net.finish()


def _children(weights: Weights, path: str) -> list[str]:
    held = weights.objects[path].attributes["_modules"]
    modules = {key: child for key, child in held.items() if is_module(child)}
    return [path_of((path, key)) for key, child in modules.items() if not is_training_class(str(child.kind))]


def _recorded(weights: Weights, path: str) -> list[spec.Entry] | None:
    """The entries of a module whose computation the file fixes, or None."""
    module = weights.objects[path]
    kind = layers.kind_of(module)
    if kind is not None and kind not in _CONTAINERS:
        return layers.entries(module, path)
    if kind != "Sequential":
        return None
    entries = []
    for child in _children(weights, path):
        if (found := _recorded(weights, child)) is None:
            return None
        entries += found
    return entries


class _Parts(Struct):
    """What a user's classes hold: runs of known layers, and activations whose place is not recorded."""

    weights: Weights
    classes: dict[str, None] = field(default_factory=dict)
    runs: list[tuple[str, list[spec.Entry]]] = field(default_factory=list)
    loose: list[tuple[str, str]] = field(default_factory=list)  # the run before it, and the activation

    def collect(self, path: str) -> None:
        module, weights = self.weights.objects[path], self.weights
        if (entries := _recorded(weights, path)) is not None:
            self._add(path, entries)
            return
        children = _children(weights, path)
        if layers.kind_of(module) is None:
            if not children or is_branching_class(module.kind.name):
                raise layers.refusal(module, path, "is a custom class that is more than a holder of layers")
            self.classes[module.kind.name] = None
            functions = [value for value in module.attributes.values() if isinstance(value, Global)]
            self.loose += [
                ("", f.name) for f in functions if f.module.startswith("torch") and activations.lookup(f.name)
            ]
        recorded = [(child, _recorded(weights, child)) for child in children]
        has_activation = any(
            isinstance(entry, spec.Activation) for _, found in recorded for entry in found or ()
        )
        is_ordered = has_activation and all(child.rpartition("/")[2].isdecimal() for child in children)
        for is_known, group in groupby(recorded, key=lambda pair: pair[1] is not None):
            members = list(group)
            if is_known and is_ordered:
                self._add(members[0][0], [entry for _, found in members for entry in found or ()])
            else:
                for child, _ in members:
                    self.collect(child)

    def _add(self, path: str, entries: list[spec.Entry]) -> None:
        while entries and isinstance(entries[0], spec.Activation):
            self.loose.append(
                (self.runs[-1][0] if self.runs else "", entries.pop(0).activation or "identity")
            )
        if any(getattr(entry, "weights", None) for entry in entries):
            self.runs.append((path, entries))
        elif not all(isinstance(entry, spec.Flatten) for entry in entries):
            raise layers.refusal(self.weights.objects[path], path, "is used somewhere in a custom forward")

    def units(self) -> list[Unit]:
        plain = {unit.path: unit for unit in from_layers(self.weights)}
        prefix = shared_prefix([path for path, _ in self.runs])
        units = []
        for path, entries in self.runs:
            mains = [entry for entry in entries if isinstance(entry, _MAIN)]
            if not mains:
                if len(entries) > 1:
                    raise layers.refusal(self.weights.objects[path], path, "is used in a custom forward")
                kind: Literal["prelu", "norm"] = "prelu" if isinstance(entries[0], spec.PRelu) else "norm"
                units.append(replace(plain[path], kind=kind, entries=(entries[0],), gap=None))
                continue
            first, last = (plain.get(str(entry.weights)) for entry in (mains[0], mains[-1]))
            reads = 0 if isinstance(mains[0], spec.Embedding) else first.reads if first else None
            gives = None if not last else last.reads if isinstance(mains[-1], spec.Embedding) else last.gives
            unit = Unit(
                path, "main", reads, gives, tuple(entries), role(path.removeprefix(prefix)), name=path
            )
            tail = entries[entries.index(mains[-1]) :]
            if any(isinstance(entry, spec.Activation | spec.PRelu) for entry in tail):
                unit = replace(unit, ending="activated")
            units.append(
                replace(unit, ending="bare")
                if isinstance(tail[-1], spec.Recurrent | spec.Embedding)
                else unit
            )
        return units

    def evidence(self, evidence: Evidence) -> Evidence:
        """One kind of activation child serves every hidden layer; several go where they were registered."""
        evidence = replace(evidence, is_pickled=True)
        kinds = list(dict.fromkeys(name for _, name in self.loose if "softmax" not in name))
        if len(kinds) == 1:
            return replace(evidence, fallback=_guess(kinds[0], "that is the module's activation child"))
        places: Sequence[str] = [before for before, _ in self.loose]
        if len(kinds) > 1 and all(places) and len(set(places)) == len(places):
            after = {before: _guess(name, "it was registered there") for before, name in self.loose}
            return replace(evidence, after=after)
        if len(kinds) > 1:
            problem = (
                f"{self.weights.name} holds the activations {listing(kinds)}, and only its forward says "
                "which goes where. Give --activation one name a layer, or settle it with --expect."
            )
            return replace(evidence, fallback=replace(evidence.fallback, problem=problem))
        return evidence


def _guess(name: str, why: str) -> Claim[ops.Activation]:
    return Claim(activations.parse(name, "the module"), Basis.GUESS, why)
