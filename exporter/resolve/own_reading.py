"""Holds a spec against the forward that a checkpoint records itself.

A spec has the constants and settings of the checkpoint that it was written from. The next may have others.
"""

from msgspec.structs import replace

from ..adapters import decisions, errors, ir, reading, recognise
from ..adapters.containers import checkpoint
from ..adapters.ir import ops
from ..checks import inputs
from ..checks.rollout import rollout
from . import proof
from .choices import realise


def check(by_spec: reading.Reading, saved: checkpoint.Checkpoint, request: reading.Request) -> None:
    """Nothing is compared where the checkpoint alone is refused or guessed: that is what a spec is for."""
    if not (saved.describes_itself or saved.format == "torch module" or by_spec.library):
        return
    network = realise(by_spec, (), {}).assembly.network
    rows = {port.name: ops.Input(port.value.shape, port.value.dtype) for port in network.inputs}
    is_sized = not by_spec.library and all(None not in row.shape for row in rows.values())
    alone = replace(request, spec=None, examples=rows if is_sized else {}, examples_are_stated=is_sized)
    try:
        own = recognise.read(saved, alone)
        realised = realise(own, (), {})
    except errors.RefusedError:
        return
    recorded = realised.assembly.network
    if any(x.is_assumed or x.decision.code == decisions.FORWARD for x in realised.answers.values()):
        return
    remedy = "Leave --spec out, or write this checkpoint's own with `inspect --write-spec`."
    problem = f"{request.spec_name} was written for another forward than {own.weights.name} records. {remedy}"
    ports = {port.name: port for port in recorded.outputs}
    shared = [port for port in network.outputs if port.name in ports]
    if not shared or _inputs(network) != _inputs(recorded):
        return

    def reference(asked: ir.Network, feeds: inputs.Feeds) -> inputs.Feeds:
        theirs = ir.keep_only(recorded, [ports[port.name] for port in asked.outputs])
        answers = rollout(theirs, [port.value for port in theirs.outputs], feeds)
        return {port.name: answers[port.value] for port in theirs.outputs}

    if any(port.value.shape != ports[port.name].value.shape for port in shared):
        raise errors.RefusedError(problem)
    try:
        proof.hold_against(own.weights.name, reference, replace(network, outputs=tuple(shared)), {})
    except errors.CheckError as error:
        raise errors.RefusedError(problem) from error


def _inputs(network: ir.Network) -> list[tuple[str, object]]:
    return [(port.name, port.value.shape) for port in network.inputs]
