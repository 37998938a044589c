"""A resolved network in the terms of the manifest, which `inspect` uses too."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

from ..adapters import ir
from ..adapters.formats.weights import layers
from ..adapters.ir import ops, outline
from ..resolve.choices import show
from ..resolve.resolution import Basis, Resolution
from . import manifest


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


def _slices(port: ir.Port) -> list[manifest.Slice]:
    return [manifest.Slice(part.name, part.start, part.stop, part.meaning) for part in port.parts]


def decisions(resolution: Resolution) -> list[manifest.Decision]:
    is_model = resolution.samples is not None and resolution.samples.is_model
    listed = []
    for answer in resolution.answers:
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


def left_out(resolution: Resolution, weights: layers.Weights) -> list[manifest.LeftOut]:
    used = ir.origins(resolution.network.nodes()) | resolution.assembly.consulted
    reasons: dict[str, list[str]] = {}
    for name in (name for name in weights.tensors if name not in used):
        reasons.setdefault(
            resolution.assembly.left_out.get(name, "not needed for the exported outputs"), []
        ).append(name)
    if weights.outside:
        reasons["outside the chosen model"] = list(weights.outside)
    return [manifest.LeftOut(reason, names) for reason, names in reasons.items()]


def sizes(resolution: Resolution) -> tuple[int | None, int | None, int | None, int | None]:
    """The input's width, the head's, the hidden layers' and their number, where one number fits."""
    whole = resolution.assembly.network
    inputs = [
        port.value for port in resolution.network.inputs if port.stage != "action" and not port.unbatched
    ]
    head = whole.output("logits") or (whole.outputs[0] if len(whole.outputs) == 1 else None)
    layers = _layers(head.value) if head else []
    dense = [node.op for node in layers if isinstance(node.op, ops.Dense)]
    is_chain = (
        bool(dense)
        and len(dense) == len(layers)
        and all(outline.width(a) == b.weight.shape[b.transposed] for a, b in pairwise(dense))
    )
    widths = {outline.width(op) for op in dense[:-1]}
    return (
        _lone_width(inputs),
        _lone_width([head.value]) if head else None,
        widths.pop() if is_chain and len(widths) == 1 else None,
        len(dense) - 1 if is_chain else None,
    )


def _lone_width(values: Sequence[ir.Value]) -> int | None:
    return values[0].shape[0] if len(values) == 1 and len(values[0].shape) == 1 else None


def _layers(value: ir.Value) -> list[ir.Node]:
    return [
        node
        for node in ir.order([value])
        if isinstance(node.op, ops.Dense | ops.Conv | ops.Recurrent | ops.Embedding)
    ]
