"""Holds a spec or a trace against the forward that a checkpoint records itself.

Either has the constants and settings of the model that it came from. This checkpoint's may be others.
"""

from msgspec.structs import replace

from ..adapters import decisions, errors, ir, reading, recognise
from ..adapters.formats.containers import checkpoint
from ..adapters.ir import ops, shapes
from ..adapters.ir.passes import sizing
from ..adapters.wiring import assemble
from ..checks import inputs
from ..checks.rollout import rollout
from . import proof
from .choices import CandidateNetwork, build_candidate, show


def doubted(
    given: reading.Reading, saved: checkpoint.Checkpoint, request: reading.Request, is_traced: bool
) -> reading.Reading:
    """The same reading, which assumes that a difference is meant if there is one."""
    is_trainers = recognise.is_trainers(saved)
    if not (is_trainers or saved.describes_itself or saved.format == "torch module"):
        return given
    network = build_candidate(given, (), {}).as_read.network
    if (own := _own(saved, request, None if is_trainers else network)) is None:
        return given
    # A trace of a trainer's network need not have the trainer's ports, or its action mapping.
    why = _lacking_activation(network, own) if is_trainers and is_traced else _other_answers(network, own)
    if not why:
        return given
    flag = "--spec" if request.spec else "--model"

    def build(choose: decisions.Choose) -> assemble.NetworkAsRead:
        what = f"that {flag} is meant to have another forward than {saved.name} records"
        decisions.assume(
            choose, "recorded_forward", what, why, f"Leave {flag} out to export the recorded one."
        )
        return given.build(choose)

    return replace(given, build=build)


def _own(
    saved: checkpoint.Checkpoint, request: reading.Request, like: ir.Network | None
) -> CandidateNetwork | None:
    """None where the checkpoint alone is refused or guessed: that is what a spec and --model are for."""
    rows = {port.name: ir.Row(port.value.row, port.value.dtype) for port in like.inputs} if like else {}
    rows = rows if like and all(shapes.is_known(port.value.row) for port in like.inputs) else {}
    unlisted = replace(request.files, seen=dict(request.files.seen))
    alone = replace(request, files=unlisted, spec=None, examples=rows, examples_are_stated=bool(rows))
    try:
        own = build_candidate(recognise.read(saved, alone), (), {})
    except errors.RefusedError:
        return None
    is_guessed = any(x.is_assumed or x.decision.code == decisions.FORWARD for x in own.answers.values())
    return None if is_guessed else own


def _lacking_activation(network: ir.Network, own: CandidateNetwork) -> str:
    """Only a trace of the policy is judged, which shows in its having the policy's weights."""
    policy = own.as_read.network.output("logits")
    if policy is None or not _matrices(ir.order([policy.value])) <= _matrices(network.nodes()):
        return ""
    kinds = {node.op.kind for node in network.nodes() if isinstance(node.op, ops.Activation)}
    for node in ir.order([policy.value]):
        if isinstance(op := node.op, ops.Activation) and op.decision and op.kind not in (*kinds, "identity"):
            return f"the run used {show(op)}, and the trace does not"
    return ""


def _matrices(nodes: list[ir.Node]) -> set[tuple[ir.Size, ir.Size]]:
    dense = (node for node in nodes if isinstance(node.op, ops.Dense))
    return {(node.inputs[0].size(-1), node.results[0].size(-1)) for node in dense}


def _other_answers(network: ir.Network, own: CandidateNetwork) -> str:
    try:  # either may leave open a size that the other has as a number
        network = _sized_like(network, own.as_read.network)
        recorded = _sized_like(own.as_read.network, network)
    except errors.ShapeError:
        return ""
    ports = {port.name: port for port in recorded.outputs}
    shared = [x for x in network.outputs if x.name in ports and _numbers(x) == _numbers(ports[x.name])]
    if not shared or _inputs(network) != _inputs(recorded):
        return ""

    def reference(asked: ir.Network, feeds: inputs.Feeds) -> inputs.Feeds:
        theirs = ir.keep_only(recorded, [ports[port.name] for port in asked.outputs])
        answers = rollout(theirs, [port.value for port in theirs.outputs], feeds)
        return {port.name: answers[port.value] for port in theirs.outputs}

    try:
        proof.hold_against("the checkpoint", reference, replace(network, outputs=tuple(shared)), {})
    except errors.CheckError:
        return "the two give different answers"
    return ""


def _sized_like(network: ir.Network, other: ir.Network) -> ir.Network:
    pairs = (
        pair
        for ours, theirs in zip(network.inputs, other.inputs, strict=False)
        for pair in zip(ours.value.shape, theirs.value.shape, strict=False)
    )
    numbers = {own.text: size for own, size in pairs if isinstance(own, ir.Dim) and isinstance(size, int)}
    return sizing.specialise(network, numbers) if numbers else network


def _inputs(network: ir.Network) -> list[tuple[str, list[int | None]]]:
    return [(port.name, _numbers(port)) for port in network.inputs]


def _numbers(port: ir.Port) -> list[int | None]:
    """Its shape, whatever its open sizes are called."""
    return [size if isinstance(size, int) else None for size in port.value.shape]
