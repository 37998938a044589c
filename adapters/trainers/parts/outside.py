"""What a trainer does round its network, for a reading of the network alone: by --model or --weights."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ... import ir
from ...decisions import Choose, assume
from ...errors import listing
from ...formats.containers.checkpoint import Checkpoint, Data
from ...formats.weights.models import contents
from ...ir.tensor import Array
from ...reading import Reading, Request
from ...wiring.assemble import NetworkAsRead


class Step(Struct, frozen=True):
    """Something that the trainer applies. `why` says where that is recorded.

    A network that computes with each of the `tensors` has the step inside. `flags` are those that lift the
    doubt, where the usual ones would not do.
    """

    why: str
    stage: ir.Stage = "observation"
    tensors: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()


def saved_statistics(checkpoint: Checkpoint, pattern: str, tree: Data = None) -> list[Step]:
    """The normaliser of observations whose means are at the paths that match, if there is one."""
    tensors = contents(checkpoint.tree if tree is None else tree, checkpoint.name).tensors
    means = tuple(path for path, tensor in tensors.items() if tensor.size and re.search(pattern, path))
    return [Step(f"the trainer normalised it by {listing(means, 3)}", tensors=means)] if means else []


def doubted(bare: Reading, request: Request, steps: Sequence[Step]) -> Reading:
    """The same reading, which assumes that each step that it lacks is done elsewhere."""
    steps = [step for step in steps if step.stage == "action" or not request.no_normalizer]

    def build(choose: Choose) -> NetworkAsRead:
        as_read = bare.build(choose)
        used = ir.origins(as_read.network.nodes())
        for stage in dict.fromkeys(step.stage for step in steps):
            if lacking := [step for step in steps if step.stage == stage and not _is_inside(step, used)]:
                doubt(choose, replace(lacking[0], why=", and ".join(step.why for step in lacking)))
        return as_read

    return replace(bare, build=build) if steps else bare


def doubt(choose: Choose, step: Step) -> None:
    if step.stage == "action":
        remedy = "If the code does that, or you will, say --no-config."
        what = "that the network's output is the action"
        assume(choose, "action_settings", what, step.why, remedy, "action", flags=("--no-config",))
        return
    remedy = (
        "Say --normalizer none if the code or its caller prepares it. To have it inside, export the whole "
        "policy: without --weights or --model, and with --spec for layers of your own."
    )
    if step.flags:
        remedy = f"Give {' '.join(step.flags)}, or say --normalizer none."
    flags = step.flags or ("--normalizer", "none")
    assume(choose, "normalizer", "that the observation comes prepared", step.why, remedy, flags=flags)


def holds(network: ir.Network, statistics: Sequence[Array]) -> bool:
    """Whether any of the network's constants has the numbers of one of these, whatever their signs."""
    return any(
        np.allclose(np.abs(tensor.exact()).ravel(), np.abs(form).ravel(), rtol=1e-2, atol=1e-4)
        for node in ir.whole_order(port.value for port in network.all_outputs)
        for tensor in ir.weights_of(node)
        for form in statistics
        if tensor.size == form.size
    )


def _is_inside(step: Step, used: Iterable[str]) -> bool:
    """The network names its tensors from its own root, which may lie deeper than the checkpoint's."""
    return bool(step.tensors) and all(
        any(f"/{path}".endswith(f"/{name}") for name in used) for path in step.tensors
    )
