"""Godot RL Agents: flat float inputs, and one `output` that the plugin cuts into the agent's actions."""

from msgspec.structs import replace

from ..adapters import ir
from ..adapters.ir import ops, spaces
from . import fitting


def shape(network: ir.Network) -> ir.Network:
    if network.heads:
        network = _packed_actions(network)
    else:
        network = ir.keep_only(network, [replace(fitting.logits(network, "godot"), name="output")])
    if network.states:
        raise fitting.misfit("godot", "it is recurrent, and the plugin never feeds state back")
    if len(network.outputs[0].value.shape) != 1:
        raise fitting.misfit("godot", "that needs one flat output")
    fitting.require_sizes(network, "godot")
    swaps: fitting.Swaps = {}
    inputs = tuple(fitting.flat_input(port, network, swaps, "godot") for port in network.inputs)
    network = replace(ir.rewrite(network, swaps), inputs=inputs)
    return fitting.with_idle_state(fitting.without_mask(network, "the plugin"))


def _packed_actions(network: ir.Network) -> ir.Network:
    is_mixed = not all(isinstance(head.space, spaces.Box) for head in network.heads)
    values: list[ir.Value] = []
    blocks: list[tuple[str, int, str]] = []
    notes: list[ir.Note] = []
    for head in network.heads:
        if not isinstance(head.space, spaces.Box):
            sizes, logits = fitting.choices(head)
            values.append(logits)
            blocks += fitting.logit_blocks(head, sizes)
            continue
        means = _means(head, head.space, notes)
        values.append(means)
        blocks.append((head.name, means.width, "means, which the plugin clamps to +-1"))
        if is_mixed:
            values.append(ir.apply(ops.Affine(scale=fitting.ZERO), means))
            blocks.append((head.name, means.width, "zeros, where the plugin skips the noise's scale"))
    if len(network.heads) > 1:
        order = ", ".join(head.name for head in network.heads)
        notes.append(ir.Note("caller", "action", f"keep the agent's action dictionary in the order {order}"))
    parts = fitting.side_by_side(blocks)
    meaning = "each action's logits or means, side by side" if parts else blocks[0][2]
    output = ir.Port("output", ir.apply(ops.Concat(0), *values), meaning, "action", parts=parts)
    # The plugin does the rest, so of the library's steps only those that `_means` took are inside.
    kept = [note for note in network.notes if (note.kind, note.stage) != ("inside", "action")]
    return replace(ir.keep_only(network, [output]), notes=tuple(dict.fromkeys([*kept, *notes])))


def _means(head: ir.Head, space: spaces.Box, notes: list[ir.Note]) -> ir.Value:
    """The action as Godot has it, between -1 and 1. `notes` gets the steps taken and any warning."""
    if (space.low == -1).all() and (space.high == 1).all():
        steps = [(text, op) for text, op in head.steps if text not in head.final_clips]
    else:
        steps = list(head.squashing)
        text = f"the plugin clamps '{head.name}' to +-1, but its space is {space}"
        if rest := ", then ".join(text for text, _ in head.steps[len(steps) :]):
            text += f", and like Godot's own export this graph leaves out {rest}"
        notes.append(ir.Note("warning", "action", text))
    value = head.scores
    for text, op in steps:
        value = ir.apply(op, value)
        notes.append(ir.Note("inside", "action", text))
    return value
