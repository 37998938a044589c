"""A pickled class of the user's says only what it holds. This turns that into units for guessing."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from ... import ir
from ...decisions import Basis, Claim
from ...errors import ShapeError, UnsupportedError, listing
from ...formats.containers.checkpoint import Global
from ...formats.weights.layers import Weights
from ...formats.weights.names import is_branching_class, role
from ...guessing.infer import Evidence
from ...guessing.units import RECURRENT, Unit, from_layers, shared_prefix
from ...ir import activations, ops
from ...ir.passes.rows import places_in
from ...wiring.assemble import Wiring
from .. import refusals
from . import chains, modules
from .chains import MAIN, Layer, children_of


class Parts(Struct):
    """What a user's classes hold: runs of known layers, and activations whose place is not recorded."""

    weights: Weights
    classes: dict[str, None] = field(default_factory=dict)
    runs: list[tuple[str, list[Layer]]] = field(default_factory=list)
    loose: list[tuple[str, str]] = field(default_factory=list)  # the run before it, and the activation

    def collect(self, path: str) -> None:
        module, weights = self.weights.objects[path], self.weights
        if (entries := chains.recorded(weights, path)) is not None:
            self._add(path, entries)
            return
        children = children_of(weights, path)
        if modules.kind_of(module) is None:
            if not children or is_branching_class(module.kind.name):
                raise modules.refusal(module, path, "is a custom class that is more than a holder of layers")
            self.classes[module.kind.name] = None
            functions = [value for value in module.attributes.values() if isinstance(value, Global)]
            self.loose += [
                ("", f.name) for f in functions if f.module.startswith("torch") and activations.lookup(f.name)
            ]
        recorded = [(child, chains.recorded(weights, child)) for child in children]
        has_activation = any(
            layer.outline.op == "activation" for _, found in recorded for layer in found or ()
        )
        is_ordered = has_activation and all(child.rpartition("/")[2].isdecimal() for child in children)
        for is_known, group in groupby(recorded, key=lambda pair: pair[1] is not None):
            members = list(group)
            if is_known and is_ordered:
                self._add(members[0][0], [entry for _, found in members for entry in found or ()])
            else:
                for child, _ in members:
                    self.collect(child)

    def _add(self, path: str, chain: list[Layer]) -> None:
        while chain and chain[0].outline.op == "activation":
            before = self.runs[-1][0] if self.runs else ""
            self.loose.append((before, chain.pop(0).outline.activation or "identity"))
        if any(layer.outline.weights for layer in chain):
            self.runs.append((path, chain))
        elif not all(layer.outline.op == "flatten" for layer in chain):
            raise modules.refusal(self.weights.objects[path], path, "is used somewhere in a custom forward")

    def units(self) -> list[Unit]:
        plain = {unit.path: unit for unit in from_layers(self.weights)}
        prefix = shared_prefix([path for path, _ in self.runs])
        units = []
        for path, chain in self.runs:
            entries, wire = [layer.outline for layer in chain], partial(_wire, chain)
            mains = [entry for entry in entries if entry.op in MAIN]
            if not mains:
                if len(entries) > 1 or path not in plain:
                    raise modules.refusal(self.weights.objects[path], path, "is used in a custom forward")
                kind: Literal["prelu", "norm"] = "prelu" if entries[0].op == "prelu" else "norm"
                units.append(replace(plain[path], kind=kind, entries=(entries[0],), gap=None, wire=wire))
                continue
            first, last = (plain.get(str(entry.weights)) for entry in (mains[0], mains[-1]))
            reads = 0 if mains[0].op == "embedding" else first.reads if first else None
            gives = None if not last else last.reads if mains[-1].op == "embedding" else last.gives
            unit = Unit(
                path,
                "main",
                reads,
                gives,
                tuple(entries),
                role(path.removeprefix(prefix)),
                name=path,
                wire=wire,
            )
            tail = entries[entries.index(mains[-1]) :]
            if any(entry.op in ("activation", "prelu") for entry in tail):
                unit = replace(unit, ending="activated")
            units.append(replace(unit, ending="bare") if tail[-1].op in ("embedding", *RECURRENT) else unit)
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
                "which goes where. Give --activation a name for each layer, or samples with --expect."
            )
            return replace(evidence, fallback=replace(evidence.fallback, problem=problem))
        return evidence


def _guess(name: str, why: str) -> Claim[ops.Activation]:
    return Claim(activations.parse(name, "the module"), Basis.GUESS, why)


def _wire(chain: Sequence[Layer], net: Wiring, x: ir.Value) -> ir.Value:
    """Each activation in the run is a decision, as a guessed one is."""
    try:
        y = chains.forward(chain, net, x)
    except ShapeError as error:  # another arrangement may fit
        raise ShapeError(refusals.explanation(net.weights.name, error)) from error
    except UnsupportedError as error:
        raise refusals.refusal(net.weights.name, error) from error
    if places_in([y]) is None:
        raise modules.refusal(
            net.weights.objects[chain[-1].path], chain[-1].path, "mixes rows in a custom forward"
        )
    pieces = net.memory.pieces()
    new = net.with_stated_activations([y, *pieces.values()])
    net.memory.replace({old: new[renewed] for old, renewed in pieces.items()})
    return new[y]
