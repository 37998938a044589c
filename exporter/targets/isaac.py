"""Isaac Lab's export: one flat observation, unclipped actions, and state as [layers, batch, units]."""

from msgspec.structs import replace

from ..adapters import ir
from ..adapters.ir import spaces
from ..adapters.ir.formulas import arithmetic, views
from . import fitting


def shape(network: ir.Network) -> ir.Network:
    heads = network.policy.heads
    if len(heads) > 1 or not all(isinstance(head.space, spaces.Box) for head in heads):
        raise fitting.misfit("isaac", "that needs one continuous (Box) action")
    if heads:
        value, clips = heads[0].unclipped, heads[0].final_clips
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
    value = arithmetic.cast(value, "float32")
    network = ir.keep_only(network, [ir.Port("actions", value, "the action, unclipped", "action")])
    network = fitting.one_input(network, "isaac")
    if network.inputs[0].value.rank != 2:
        raise fitting.misfit("isaac", "that takes a flat observation")
    return _stacked_state(network)


def _marks_the_start(state: ir.State) -> bool:
    """Whether it is the flag by which a graph tells an episode's first call from the later ones."""
    nodes = ir.order([state.new.value])
    is_constant = not ir.origins(nodes) and state.old.value.node not in nodes
    return state.kind == "buffer" and state.old.value.row == (1,) and is_constant


def _stacked_state(network: ir.Network) -> ir.Network:
    """One port for the h of every layer, and one for their c."""
    kinds = [state.kind for state in network.states]
    remedy = "Export it with --batch-size 1 and no --target, and feed each state output back, from zeros."
    if any(map(_marks_the_start, network.states)):
        cause = (
            "its state does not start at zeros, and Isaac Lab has no input to mark an episode's first step"
        )
        raise fitting.misfit("isaac", cause, remedy)
    if "buffer" in kinds:
        raise fitting.misfit("isaac", "it keeps state other than the h and c of recurrent layers", remedy)
    is_alike = len(kinds) in (kinds.count("h"), 2 * kinds.count("c"))
    if not is_alike or len({state.old.value.shape for state in network.states}) > 1:
        raise fitting.misfit(
            "isaac", "its recurrent layers differ in kind or width, so their state does not stack", remedy
        )
    stacks: dict[str, ir.Value] = {}
    swaps: fitting.Swaps = {}
    for kind in dict.fromkeys(kinds):
        olds = [state.old.value for state in network.states if state.kind == kind]
        stacks[kind] = ir.Row((len(olds), olds[0].width)).input()
        for layer, value in enumerate(olds):
            swaps[value] = arithmetic.cast(views.select(stacks[kind], 1, layer), value.dtype)
    network = ir.rewrite(network, swaps)
    states = []
    for kind, stack in stacks.items():
        news = [fitting.as_floats(state.new.value) for state in network.states if state.kind == kind]
        old = ir.Port(f"{kind}_in", stack, f"recurrent state {kind} of each layer", batch_axis=1)
        new = replace(old, name=f"{kind}_out", value=views.stack(news, 1))
        states.append(ir.State(old, new, kind))
    return replace(network, states=tuple(states))
