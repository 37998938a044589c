"""Godot RL Agents: flat float inputs, and one `output` that the plugin cuts into the agent's actions."""

from msgspec.structs import replace

from ..adapters import ir
from ..adapters.ir import spaces
from ..adapters.ir.formulas import arithmetic, views
from . import fitting

# Godot's wrappers train such actions as one Box, which no checkpoint tells from an all-continuous one.
_MAY_BE_MIXED = ir.Note(
    "unknown",
    "action",
    "whether the agent has two-way choices among its continuous actions (if so, the plugin needs them named, "
    "as in --actions move=continuous:2,jump=discrete:2)",
)


def shape(network: ir.Network) -> ir.Network:
    if network.policy.heads:
        network = _packed_actions(network)
    else:
        logits = fitting.logits(network, "godot")
        output = replace(logits, name="output", value=arithmetic.cast(logits.value, "float32"))
        network = ir.keep_only(network, [output])
    if network.states:
        raise fitting.misfit("godot", "it is recurrent, and the plugin never feeds state back")
    if network.outputs[0].value.rank != 2:
        raise fitting.misfit("godot", "that needs one flat output")
    fitting.require_sizes(network, "godot")
    swaps: fitting.Swaps = {}
    inputs = tuple(fitting.flat_input(port, network, swaps, "godot") for port in network.inputs)
    network = replace(ir.rewrite(network, swaps), inputs=inputs)
    return fitting.with_idle_state(fitting.without_mask(network, "the plugin"))


def _packed_actions(network: ir.Network) -> ir.Network:
    is_mixed = not all(isinstance(head.space, spaces.Box) for head in network.policy.heads)
    values: list[ir.Value] = []
    blocks: list[tuple[str, int, str]] = []
    notes: list[ir.Note] = []
    for head in network.policy.heads:
        if not isinstance(head.space, spaces.Box):
            sizes, logits = fitting.choices(head)
            values.append(logits)
            blocks += fitting.logit_blocks(head, sizes)
            continue
        means = _means(head, head.space, notes)
        values.append(means)
        blocks.append((head.name, means.width, "means, which the plugin clamps to +-1"))
        if is_mixed:
            values.append(means * 0)
            blocks.append((head.name, means.width, "zeros, where the plugin skips the noise's scale"))
    if len(network.policy.heads) > 1:
        order = ", ".join(head.name for head in network.policy.heads)
        notes.append(ir.Note("caller", "action", f"keep the agent's action dictionary in the order {order}"))
    elif not is_mixed and values[0].width > 1 and network.policy.heads[0].name == "action":
        notes.append(_MAY_BE_MIXED)
    parts = fitting.side_by_side(blocks)
    meaning = "each action's logits or means, side by side" if parts else blocks[0][2]
    output = ir.Port(
        "output", arithmetic.cast(views.concat(values, 1), "float32"), meaning, "action", parts=parts
    )
    # The plugin does the rest, so of the library's steps only those that `_means` took are inside.
    kept = [note for note in network.notes if (note.kind, note.stage) != ("inside", "action")]
    return replace(ir.keep_only(network, [output]), notes=tuple(dict.fromkeys([*kept, *notes])))


def _means(head: ir.Head, space: spaces.Box, notes: list[ir.Note]) -> ir.Value:
    """The action as Godot has it, between -1 and 1. `notes` gets the steps taken and any warning."""
    if (space.low == -1).all() and (space.high == 1).all():
        steps = [step for step in head.steps if step.text not in head.final_clips]
    else:
        steps = list(head.squashing)
        text = f"the plugin clamps '{head.name}' to +-1, but its space is {space}"
        if rest := ", then ".join(step.text for step in head.steps[len(steps) :]):
            text += f", and like Godot's own export this graph leaves out {rest}"
        notes.append(ir.Note("warning", "action", text))
    value = head.scores
    for step in steps:
        value = step.after(value)
        notes.append(ir.Note("inside", "action", step.text))
    return value
