"""Whole pickled torch modules. A Sequential says everything; a user's class says only what it holds."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Literal, NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from ... import ir
from ...decisions import Basis, Claim, assume, first_claim
from ...errors import RefusedError, ShapeError, listing
from ...formats.containers.checkpoint import Global
from ...formats.weights.layers import Weights
from ...formats.weights.models import is_module, path_of
from ...formats.weights.names import is_branching_class, is_training_class, role
from ...guessing.arrange import arrange, input_for
from ...guessing.infer import Evidence
from ...guessing.units import Unit, from_layers, shared_prefix
from ...ir import activations, ops
from ...spec import spec
from ...wiring.assemble import Assembly, Wiring
from ..flow import ends
from ..flow.flow import Batch, Flow, Graph, UnsupportedError, kind_of
from . import modules

_CONTAINERS = ("Sequential", "ModuleList", "ModuleDict")
_WRAPPERS = ("AveragedModel", "DataParallel", "DistributedDataParallel", "OptimizedModule", "Sequential")
_GIVE_THE_CODE = "Give its code with --model, or confirm with --expect."
_WEIGHTED: dict[str, type[spec.Weighted]] = {
    "Linear": spec.Dense,
    "Embedding": spec.Embedding,
    "PReLU": spec.PRelu,
    **dict.fromkeys(("LSTM", "LSTMCell"), spec.Lstm),
    **dict.fromkeys(("GRU", "GRUCell"), spec.Gru),
}
_MAIN = (spec.Dense, spec.Conv, spec.Embedding, spec.Recurrent)


class _Layer(NamedTuple):
    """One of torch's own modules. `outline` is the entry that tells guessing what sort of layer it is."""

    path: str
    outline: spec.Entry


def build(
    net: Wiring, evidence: Callable[[], Evidence], example: ops.Input | None, is_exact: bool
) -> Assembly:
    weights = net.weights
    for path, module in weights.objects.items():
        modules.check_unpatched(module, path)
    _see_through_wrappers(net)
    if "" in weights.objects and (chain := _recorded(weights, "")) is not None:
        outlines = [layer.outline for layer in chain]
        is_sized = any(isinstance(entry, _MAIN) for entry in outlines)
        if example and (is_exact or not is_sized):
            is_tokens = isinstance(next(iter(outlines), None), spec.Embedding)
            x = ir.apply(ops.Input(example.shape, "int64" if is_tokens else example.dtype))
        elif is_sized:
            x = input_for(outlines, weights, example)
        else:
            raise RefusedError(
                f"no layer of {weights.name} tells the shape of its input. Give it with --input."
            )
        try:
            net.outputs["logits"] = _wire(chain, net, net.input("obs", x))
        except ShapeError as error:
            raise ShapeError(
                f"{str(error).rstrip('.')}. Give the shape of one input row with --input."
            ) from error
        net.leave_out("not used by the module's forward", "")
        return net.finish()
    parts = _Parts(weights)
    for path in [""] if "" in weights.objects else [path for path in weights.objects if "/" not in path]:
        parts.collect(path)
    why = f"the forward of {listing(parts.classes)} is not stored"
    assume(net.choose, "custom_forward", "a plain chain of the layers", why, _GIVE_THE_CODE)
    arrangement = arrange(weights, parts.units(), parts.evidence(evidence()))
    arrangement.wire(net, net.input("obs", arrangement.input(net, example)))
    return net.finish()


def _see_through_wrappers(net: Wiring) -> None:
    """Paths leave out a child named `module`, so that child stands in its holder's place."""
    unknown = []
    for path, wrapper in net.weights.wrappers:
        modules.check_unpatched(wrapper, path)
        if sum(map(is_module, wrapper.attributes["_modules"].values())) > 1:
            raise modules.refusal(wrapper, path, "holds a child named as a wrapper's, and others beside it")
        if not (wrapper.kind.module.startswith("torch.") and wrapper.kind.name in _WRAPPERS):
            unknown.append(wrapper.kind.name)
    if unknown:
        why = f"the forward of {listing(unknown)} is not stored"
        assume(net.choose, "wrapper", "that a wrapper only calls its module", why, _GIVE_THE_CODE)


def _children(weights: Weights, path: str) -> list[str]:
    """A Sequential calls all its children. Another class may hold a loss, which only training calls."""
    module = weights.objects[path]
    return [
        path_of((path, key))
        for key, child in module.attributes["_modules"].items()
        if is_module(child)
        and (modules.kind_of(module) == "Sequential" or not is_training_class(str(child.kind)))
    ]


def _wire(chain: Sequence[_Layer], net: Wiring, x: ir.Value) -> ir.Value:
    g, flow = Graph(net, 1), Flow(x, Batch(1), kind_of(x.dtype))
    try:
        for layer in chain:
            flow = modules.Module(g, net.weights.objects[layer.path], layer.path).forward(flow)
    except UnsupportedError as error:
        raise ends.refusal(net.weights.name, error) from error
    return flow.value


def _recorded(weights: Weights, path: str) -> list[_Layer] | None:
    """The layers of a module whose computation the file fixes, or None."""
    module = weights.objects[path]
    kind = modules.kind_of(module)
    if kind is not None and kind not in _CONTAINERS:
        return [_Layer(path, _outline(weights, path))] if modules.has_effect(module) else []
    if kind != "Sequential":
        return None
    chain = []
    for child in _children(weights, path):
        if (found := _recorded(weights, child)) is None:
            return None
        chain += found
    return chain


def _outline(weights: Weights, path: str) -> spec.Entry:
    module = weights.objects[path]
    family = modules.family_of(module)
    if family == "Conv":
        return spec.Conv(weights=path, groups=module.attributes["groups"])
    if family in _WEIGHTED:
        return _WEIGHTED[family](weights=path)
    if family == "Flatten":
        return spec.Flatten()
    if family.endswith("Norm") and path in weights.layers:
        return spec.LayerNorm(weights=path, epsilon=module.attributes["eps"])
    if activation := _as_activation(weights, path):
        return spec.Activation(activation=activations.show(activation))
    return spec.Scale()  # any other layer: guessing only counts it


def _as_activation(weights: Weights, path: str) -> ops.Activation | None:
    """The activation that a module turns out to be, when it is tried on a flat input."""
    if not activations.lookup(modules.kind_of(weights.objects[path]) or ""):
        return None
    net = Wiring(weights, first_claim)
    x = net.input("obs", ir.apply(ops.Input((2,))))
    try:
        y = _wire([_Layer(path, spec.Activation())], net, x)
    except RefusedError:
        return None
    return y.op if isinstance(y.op, ops.Activation) and y.node.inputs == (x,) else None


class _Parts(Struct):
    """What a user's classes hold: runs of known layers, and activations whose place is not recorded."""

    weights: Weights
    classes: dict[str, None] = field(default_factory=dict)
    runs: list[tuple[str, list[_Layer]]] = field(default_factory=list)
    loose: list[tuple[str, str]] = field(default_factory=list)  # the run before it, and the activation

    def collect(self, path: str) -> None:
        module, weights = self.weights.objects[path], self.weights
        if (entries := _recorded(weights, path)) is not None:
            self._add(path, entries)
            return
        children = _children(weights, path)
        if modules.kind_of(module) is None:
            if not children or is_branching_class(module.kind.name):
                raise modules.refusal(module, path, "is a custom class that is more than a holder of layers")
            self.classes[module.kind.name] = None
            functions = [value for value in module.attributes.values() if isinstance(value, Global)]
            self.loose += [
                ("", f.name) for f in functions if f.module.startswith("torch") and activations.lookup(f.name)
            ]
        recorded = [(child, _recorded(weights, child)) for child in children]
        has_activation = any(
            isinstance(layer.outline, spec.Activation) for _, found in recorded for layer in found or ()
        )
        is_ordered = has_activation and all(child.rpartition("/")[2].isdecimal() for child in children)
        for is_known, group in groupby(recorded, key=lambda pair: pair[1] is not None):
            members = list(group)
            if is_known and is_ordered:
                self._add(members[0][0], [entry for _, found in members for entry in found or ()])
            else:
                for child, _ in members:
                    self.collect(child)

    def _add(self, path: str, chain: list[_Layer]) -> None:
        while chain and isinstance(chain[0].outline, spec.Activation):
            before = self.runs[-1][0] if self.runs else ""
            self.loose.append((before, chain.pop(0).outline.activation or "identity"))
        if any(getattr(layer.outline, "weights", None) for layer in chain):
            self.runs.append((path, chain))
        elif not all(isinstance(layer.outline, spec.Flatten) for layer in chain):
            raise modules.refusal(self.weights.objects[path], path, "is used somewhere in a custom forward")

    def units(self) -> list[Unit]:
        plain = {unit.path: unit for unit in from_layers(self.weights)}
        prefix = shared_prefix([path for path, _ in self.runs])
        units = []
        for path, chain in self.runs:
            entries, wire = [layer.outline for layer in chain], partial(_wire, chain)
            mains = [entry for entry in entries if isinstance(entry, _MAIN)]
            if not mains:
                if len(entries) > 1 or path not in plain:
                    raise modules.refusal(self.weights.objects[path], path, "is used in a custom forward")
                kind: Literal["prelu", "norm"] = "prelu" if isinstance(entries[0], spec.PRelu) else "norm"
                units.append(replace(plain[path], kind=kind, entries=(entries[0],), gap=None, wire=wire))
                continue
            first, last = (plain.get(str(entry.weights)) for entry in (mains[0], mains[-1]))
            reads = 0 if isinstance(mains[0], spec.Embedding) else first.reads if first else None
            gives = None if not last else last.reads if isinstance(mains[-1], spec.Embedding) else last.gives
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
