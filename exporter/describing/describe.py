"""A resolved network in the terms of the manifest, which `inspect` uses too."""

from collections.abc import Iterable
from itertools import pairwise

from msgspec.structs import astuple

from ..adapters import ir
from ..adapters.formats.weights import layers
from ..adapters.ir import ops
from ..adapters.ir.passes import sizing
from ..release import manifest
from ..resolve.choices import show
from ..resolve.settling import Basis, SettledNetwork


def rounded(error: float) -> float:
    """Two digits: the rest is noise, and would only make manifests differ."""
    return float(f"{error:.1e}")


def ports(listed: Iterable[ir.Port], batch_size: int | None) -> list[manifest.Port]:
    return [
        manifest.Port(port.name, port.value.dtype, port.dimensions(batch_size), port.meaning, _slices(port))
        for port in listed
    ]


def outputs(network: ir.Network, batch_size: int | None) -> list[manifest.Port]:
    """All the outputs, those that never change too."""
    fixed = [manifest.Port(x.name, x.values.dtype.name, [*x.values.shape], x.meaning) for x in network.fixed]
    return [*ports(network.all_outputs, batch_size), *fixed]


def open_sizes(network: ir.Network, batch_size: int | None) -> dict[str, manifest.Range]:
    """The range of each size that is a name in an input."""
    return {name: manifest.Range(*ends) for name, ends in sizing.ranges(network, batch_size)[0].items()}


def conditions(network: ir.Network, batch_size: int | None) -> list[str]:
    """What else must be true of those sizes."""
    return list(map(str, sizing.ranges(network, batch_size)[1]))


def _slices(port: ir.Port) -> list[manifest.Slice]:
    return [manifest.Slice(*astuple(part)) for part in port.parts]


def decisions(settled: SettledNetwork) -> list[manifest.Decision]:
    is_model = settled.samples is not None and settled.samples.is_model
    listed = []
    for answer in settled.answers:
        source = (
            "model" if is_model and answer.claim.basis == Basis.SAMPLES else answer.claim.basis.name.lower()
        )
        listed.append(
            manifest.Decision(answer.decision.code, answer.decision.subject, show(answer.claim.value), source)
        )
    return listed


def processing(network: ir.Network) -> manifest.Processing:
    return manifest.Processing(
        *(
            [note.text for note in network.notes if note.kind == kind]
            for kind in ("inside", "caller", "unknown")
        )
    )


def left_out(settled: SettledNetwork, weights: layers.Weights) -> list[manifest.LeftOut]:
    used = ir.origins(settled.network.nodes()) | settled.as_read.consulted
    reasons: dict[str, list[str]] = {}
    for name in (name for name in weights.tensors if name not in used):
        reasons.setdefault(
            settled.as_read.left_out.get(name, "not needed for the exported outputs"), []
        ).append(name)
    if weights.outside:
        reasons["outside the chosen model"] = list(weights.outside)
    return [manifest.LeftOut(reason, names) for reason, names in reasons.items()]


def sizes(
    settled: SettledNetwork, batch_size: int | None
) -> tuple[int | None, int | None, int | None, int | None]:
    """The input's width, the head's, the hidden layers' and their number, where one number fits."""
    whole, exported = settled.as_read.network, settled.network
    inputs = [x for x in exported.inputs if x.stage != "action" and not exported.is_idle(x)]
    head = whole.output("logits") or (whole.outputs[0] if len(whole.outputs) == 1 else None)
    layers = _layers(head.value) if head else []
    dense = [node for node in layers if isinstance(node.op, ops.Dense) and node.inputs[1].constant]
    is_chain = (
        bool(dense)
        and len(dense) == len(layers)
        and all(a.results[0].size(-1) == b.inputs[0].size(-1) for a, b in pairwise(dense))
    )
    widths = {node.results[0].size(-1) for node in dense[:-1]}
    return (
        _width(inputs[0], batch_size) if len(inputs) == 1 else None,
        _width(head, batch_size) if head else None,
        _number(widths.pop()) if is_chain and len(widths) == 1 else None,
        len(dense) - 1 if is_chain else None,
    )


def _width(port: ir.Port, batch_size: int | None) -> int | None:
    return _number(port.dimensions(batch_size)[1]) if port.value.rank == 2 else None


def _number(size: object) -> int | None:
    return size if isinstance(size, int) else None


def _layers(value: ir.Value) -> list[ir.Node]:
    return [
        node
        for node in filter(ir.is_step, ir.order([value]))
        if isinstance(node.op, ops.Dense | ops.Conv | ops.Recurrent | ops.Embedding)
    ]
