"""Isaac Lab's export: one flat observation, unclipped actions, and state as [layers, batch, units]."""

from msgspec.structs import replace

from ..adapters import ir
from ..adapters.ir import ops, spaces
from . import fitting


def shape(network: ir.Network) -> ir.Network:
    if network.is_action_optional:
        network = _without_action(network)
    if len(network.heads) > 1 or not all(isinstance(head.space, spaces.Box) for head in network.heads):
        raise fitting.misfit("isaac", "that needs one continuous (Box) action")
    if network.heads:
        value, clips = network.heads[0].unclipped, network.heads[0].final_clips
    else:
        value, clips = fitting.logits(network, "isaac").value, []
    network = fitting.without_steps(network, clips)
    for clip in clips:
        network = fitting.noted(
            network,
            ir.Note("caller", "action", f"apply {clip}"),
            ir.Note(
                "warning", "action", f"like Isaac Lab's own export, this graph leaves out the run's {clip}"
            ),
        )
    network = ir.keep_only(network, [ir.Port("actions", value, "the action, unclipped", "action")])
    network = fitting.one_input(network, "isaac")
    if len(network.inputs[0].value.shape) != 1:
        raise fitting.misfit("isaac", "that takes a flat observation")
    return _stacked_state(network)


def _without_action(network: ir.Network) -> ir.Network:
    """A network whose action must be asked for gives its logits here too, and says what they lack."""
    if not network.heads:
        return network
    head = network.heads[0]
    is_box = isinstance(head.space, spaces.Box)
    if is_box and len(head.final_clips) == len(head.steps):
        return network
    steps = [note.text for note in network.notes if (note.kind, note.stage) == ("inside", "action")]
    lacking = ", then ".join(steps)
    remedy = ". Add --actions continuous to have that inside" if is_box else ""
    return fitting.noted(
        fitting.without_steps(replace(network, heads=()), steps),
        ir.Note("caller", "action", f"apply {lacking}"),
        ir.Note("warning", "action", f"'actions' is the raw head, without {lacking}{remedy}"),
    )


def _stacked_state(network: ir.Network) -> ir.Network:
    """One port for the h of every layer, and one for their c."""
    kinds = [state.kind for state in network.states]
    is_alike = len(kinds) in (kinds.count("h"), 2 * kinds.count("c"))
    if not is_alike or len({state.old.value.shape for state in network.states}) > 1:
        raise fitting.misfit(
            "isaac", "its recurrent layers differ in kind or width, so their state does not stack"
        )
    stacks: dict[str, ir.Value] = {}
    swaps: fitting.Swaps = {}
    for kind in dict.fromkeys(kinds):
        olds = [state.old.value for state in network.states if state.kind == kind]
        stacks[kind] = ir.apply(ops.Input((len(olds), olds[0].width)))
        for layer, value in enumerate(olds):
            swaps[value] = fitting.flat(ir.apply(ops.Slice(0, layer, layer + 1), stacks[kind]))
    network = ir.rewrite(network, swaps)
    states = []
    for kind, stack in stacks.items():
        news = [
            ir.apply(ops.Reshape((1, -1)), state.new.value) for state in network.states if state.kind == kind
        ]
        old = ir.Port(f"{kind}_in", stack, f"recurrent state {kind} of each layer", batch_axis=1)
        new = replace(old, name=f"{kind}_out", value=ir.apply(ops.Concat(0), *news))
        states.append(ir.State(old, new, kind))
    return replace(network, states=tuple(states))
