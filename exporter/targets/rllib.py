"""RLlib's own export: the bare model, with a state that a feed-forward policy only hands back."""

from msgspec.structs import replace

from ..adapters import ir
from ..adapters.ir import ops, spaces
from . import fitting


def shape(network: ir.Network) -> ir.Network:
    logits, bare = fitting.logits(network, "rllib"), network.policy.bare_input
    network = ir.keep_only(network, [replace(logits, name="output", parts=_parts(network, logits.value))])
    if bare and bare.node.inputs:
        network = _without_preprocessing(network, bare)
    network = fitting.one_input(network, "rllib")
    return network if network.states else fitting.with_idle_state(network)


def _parts(network: ir.Network, logits: ir.Value) -> tuple[ir.Part, ...]:
    heads = sorted(network.policy.heads, key=lambda head: head.offset)
    if not heads:
        return ()
    blocks: list[tuple[str, int, str]] = []
    for head, end in zip(heads, [*(head.offset for head in heads[1:]), logits.width], strict=True):
        blocks += _blocks(head, end - head.offset, logits)
    return fitting.side_by_side(blocks)


def _blocks(head: ir.Head, room: int, logits: ir.Value) -> list[tuple[str, int, str]]:
    """What the `room` columns of one head hold."""
    space, scores = head.space, head.scores
    is_as_stored = scores == logits or (isinstance(scores.op, ops.Slice) and scores.node.inputs == (logits,))
    if is_as_stored and isinstance(space, spaces.Discrete) and room == space.width:
        return fitting.logit_blocks(head, space.sizes)
    if is_as_stored and isinstance(space, spaces.Box) and room == space.width:
        return [(head.name, room, f"raw means of {space}")]
    if is_as_stored and isinstance(space, spaces.Box) and room == 2 * space.width:
        return [
            (head.name, space.width, f"raw means of {space}"),
            (head.name, space.width, "the noise's scale"),
        ]
    return [(head.name, room, f"the parameters of the distribution over {space}")]


def _without_preprocessing(network: ir.Network, bare: ir.Value) -> ir.Network:
    meaning = "the observation after RLlib's preprocessor and filter"
    obs = ir.Port("obs", ir.apply(ops.Input(bare.shape)), meaning)
    inside = [note for note in network.notes if (note.kind, note.stage) == ("inside", "observation")]
    steps = ", then ".join(note.text for note in inside) or "flattening"
    order = ", ".join(port.name for port in network.inputs)
    joined = f", with its keys joined as {order}" if len(network.inputs) > 1 else ""
    notes = (
        *(note for note in network.notes if note not in inside),
        ir.Note("caller", "observation", f"apply {steps} to the observation{joined}"),
        ir.Note("warning", "observation", f"like RLlib's own export, this graph leaves out {steps}"),
    )
    return replace(ir.rewrite(network, {bare: obs.value}), inputs=(obs,), notes=notes)
