"""A resolved network in the terms of the manifest, which `inspect` uses too."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise

from ..adapters import ir
from ..adapters.ir import activations, ops, shapes
from ..adapters.weights import layers
from ..resolve.choices import show
from ..resolve.resolution import Resolution
from . import manifest


def rounded(error: float) -> float:
    """Two digits: the rest is noise, and would only make manifests differ."""
    return float(f"{error:.1e}")


def ports(listed: Iterable[ir.Port], batch_size: int | None) -> list[manifest.Port]:
    return [
        manifest.Port(port.name, port.value.dtype, port.dimensions(batch_size), port.meaning)
        for port in listed
    ]


def decisions(resolution: Resolution) -> list[manifest.Decision]:
    sources = {"samples": "model"} if resolution.samples and resolution.samples.is_model else {}
    return [
        manifest.Decision(a.decision.code, a.decision.subject, show(a.claim.value), sources.get(name, name))
        for a in resolution.answers
        for name in [a.claim.basis.name.lower()]
    ]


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
        and all(_width(a) == b.weight.shape[b.transposed] for a, b in pairwise(dense))
    )
    widths = {_width(op) for op in dense[:-1]}
    return (
        _lone_width(inputs),
        _lone_width([head.value]) if head else None,
        widths.pop() if is_chain and len(widths) == 1 else None,
        len(dense) - 1 if is_chain else None,
    )


def outline(network: ir.Network) -> str:
    """One line, such as `obs[454] -> 3 x 512 relu -> logits[96]`."""
    steps: list[str] = []
    for node in ir.order([network.outputs[0].value]):
        match node.op:
            case ops.Dense():
                steps.append(str(_width(node.op)))
            case ops.Conv(weight):
                steps.append(f"conv {weight.shape[0]}")
            case ops.Recurrent(cell):
                steps.append(f"{cell.kind} {cell.units}")
            case ops.Embedding(table):
                steps.append(f"embedding {table.shape[1]}")
            case ops.Pool(name):
                steps.append(f"{name} pool")
            case ops.Activation() | ops.PRelu() if steps and node.op != activations.IDENTITY:
                steps[-1] += (
                    f" {activations.show(node.op) if isinstance(node.op, ops.Activation) else 'prelu'}"
                )
    steps = steps[:-1] if steps and steps[-1].isdecimal() else steps
    runs = [step if (count := len(list(run))) == 1 else f"{count} x {step}" for step, run in groupby(steps)]
    first, last = (
        ", ".join(f"{port.name}{shapes.show(port.value.shape) * bool(port.value.shape)}" for port in side)
        for side in (network.inputs, network.outputs)
    )
    return " -> ".join([first, *(runs if len(runs) <= 12 else [f"{len(steps)} layers"]), last])


def kind(op: ops.Op) -> str:
    """What to call an operation in a table."""
    match op:
        case ops.Activation():
            return activations.show(op)
        case ops.Recurrent(cell):
            return cell.kind
        case ops.Combine(name) | ops.Reduce(name):
            return name
        case ops.Pool(name, window):
            return f"{name}_pool {list(window.size)}, stride {list(window.strides)}"
        case ops.Conv(window=window):
            return f"conv {list(window.size)}, stride {list(window.strides)}"
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", type(op).__name__).lower()


def _width(op: ops.Dense) -> int:
    return op.weight.shape[0 if op.transposed else 1]


def _lone_width(values: Sequence[ir.Value]) -> int | None:
    return values[0].shape[0] if len(values) == 1 and len(values[0].shape) == 1 else None


def _layers(value: ir.Value) -> list[ir.Node]:
    return [
        node
        for node in ir.order([value])
        if isinstance(node.op, ops.Dense | ops.Conv | ops.Recurrent | ops.Embedding)
    ]
