"""The interfaces that particular consumers expect. A new one is a function and a line in the table."""

from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate

from ..adapters import errors, ir
from ..adapters.ir import ops, spaces


def _misfit(target: str, reason: str) -> errors.RefusedError:
    return errors.RefusedError(
        f"this policy does not fit --target {target}: {reason}. Export it without --target."
    )


def _logits(network: ir.Network, target: str) -> ir.Port:
    if (port := network.output("logits")) is None:
        raise _misfit(target, "it has no single policy head")
    return port


def _one_input(network: ir.Network, target: str) -> ir.Network:
    if len(network.inputs) != 1 or network.inputs[0].value.dtype != "float32":
        held = errors.listing(f"{port.name}: {port.value.dtype}" for port in network.inputs)
        raise _misfit(target, f"that takes one float input, and this reads {held}")
    return replace(network, inputs=(replace(network.inputs[0], name="obs"),))


def _noted(network: ir.Network, *notes: ir.Note) -> ir.Network:
    return replace(network, notes=(*network.notes, *notes))


def rllib(network: ir.Network) -> ir.Network:
    """RLlib's own export is the bare model, with a state that a feed-forward policy only hands back."""
    bare = network.bare_input
    network = ir.keep_only(network, [replace(_logits(network, "rllib"), name="output")])
    if bare and bare.node.inputs:
        obs = ir.Port(
            "obs", ir.apply(ops.Input(bare.shape)), "the observation after RLlib's preprocessor and filter"
        )
        inside = [note for note in network.notes if (note.kind, note.stage) == ("inside", "observation")]
        steps = ", then ".join(note.text for note in inside) or "flattening"
        network = replace(
            ir.rewrite(network, {bare: obs.value}),
            inputs=(obs,),
            notes=tuple(n for n in network.notes if n not in inside),
        )
        network = _noted(
            network,
            ir.Note(
                "caller",
                "observation",
                f"apply {steps} to the observation, with its keys joined in sorted order",
            ),
            ir.Note("warning", "observation", f"like RLlib's own export, this graph leaves out {steps}"),
        )
    network = _one_input(network, "rllib")
    if network.states:
        return network
    dummy = ir.apply(ops.Input(()))
    return replace(
        network,
        inputs=(*network.inputs, ir.Port("state_ins", dummy, "unused; any length", unbatched=True)),
        outputs=(*network.outputs, ir.Port("state_outs", dummy, "state_ins, unchanged", unbatched=True)),
    )


def schola(network: ir.Network) -> ir.Network:
    """Schola 1.1 to 2.0 binds flat float buffers by key, and has one state of rank 3."""
    if not network.heads:
        raise _misfit("schola", "its checkpoint records no action space to name the outputs by")
    outputs, duties = [], []
    for head in network.heads:
        is_switch = isinstance(head.space, spaces.MultiBinary)
        value = ir.apply(ops.ToFloat(), head.action) if is_switch else head.scores
        meaning = "0 or 1" if is_switch else "raw means" if isinstance(head.space, spaces.Box) else "logits"
        outputs.append(ir.Port(head.name, value, f"{meaning} of {head.space}"))
        if isinstance(head.space, spaces.Box) and any(
            isinstance(node.op, ops.Affine | ops.Activation)
            for node in set(ir.order([head.action])) - set(ir.order([value]))
        ):
            text = f"'{head.name}' is the raw mean, which training squashed or rescaled and Unreal does not"
            duties.append(ir.Note("warning", "network", text))
    network = _noted(ir.keep_only(network, outputs), *duties)
    swaps: dict[ir.Value, ir.Value] = {}
    inputs = tuple(_flat_input(port, network, swaps) for port in network.inputs)
    widths = [state.old.value.width for state in network.states]
    packed = ir.apply(ops.Input((1, sum(widths) or 1)))
    for state, end, width in zip(network.states, accumulate(widths), widths, strict=True):
        swaps[state.old.value] = ir.apply(
            ops.Slice(0, end - width, end), ir.apply(ops.Reshape((-1,)), packed)
        )
    network = ir.rewrite(network, swaps)
    new = [state.new.value for state in network.states]
    renewed = ir.apply(ops.Reshape((1, -1)), ir.apply(ops.Concat(0), *new)) if new else packed
    layout = ", ".join(f"{state.kind}[{width}]" for state, width in zip(network.states, widths, strict=True))
    meaning = f"all recurrent state side by side: {layout}" if new else "unused"
    return replace(
        network,
        inputs=inputs,
        states=(
            ir.State(ir.Port("state_in", packed, meaning), ir.Port("state_out", renewed, meaning), "packed"),
        ),
    )


def _flat_input(port: ir.Port, network: ir.Network, swaps: dict[ir.Value, ir.Value]) -> ir.Port:
    """The port as flat floats, one-hot if it was discrete; `swaps` gets what now stands in for it."""
    if len(port.value.shape) == 1 and port.value.dtype == "float32":
        return port
    readers = [node for node in network.nodes() if node.inputs == (port.value,)]
    stand_ins = [node for node in readers if isinstance(node.op, ops.OneHot | ops.ToFloat)]
    olds = [replace(ir.apply(node.op, port.value), node=node) for node in stand_ins] or [port.value]
    sizes = tuple(size or 0 for size in olds[0].shape)
    flat = ir.apply(ops.Input(ir.apply(ops.Reshape((-1,)), olds[0]).shape))
    swaps |= dict.fromkeys(olds, ir.apply(ops.Reshape(sizes), flat))
    return ir.Port(
        port.name, flat, f"{port.meaning}, {'one-hot' if port.value.dtype == 'int64' else 'flattened'}"
    )


def isaac(network: ir.Network) -> ir.Network:
    """Isaac Lab's export: one flat observation, unclipped actions, and state as [layers, batch, units]."""
    if len(network.heads) > 1 or not all(isinstance(head.space, spaces.Box) for head in network.heads):
        raise _misfit("isaac", "that needs one continuous (Box) action")
    value = network.heads[0].unclipped if network.heads else _logits(network, "isaac").value
    if network.heads and len(ir.order([value])) < len(ir.order([network.heads[0].action])):
        clip = [
            n
            for n in network.notes
            if (n.kind, n.stage) == ("inside", "action") and n.text.startswith("clipping")
        ][-1]
        network = _noted(
            replace(network, notes=tuple(note for note in network.notes if note != clip)),
            ir.Note("caller", "action", f"apply {clip.text}"),
            ir.Note(
                "warning",
                "action",
                f"like Isaac Lab's own export, this graph leaves out the run's {clip.text}",
            ),
        )
    network = _one_input(
        ir.keep_only(network, [ir.Port("actions", value, "the action, unclipped", "action")]), "isaac"
    )
    if len(network.inputs[0].value.shape) != 1:
        raise _misfit("isaac", "that takes a flat observation")
    groups = {kind: [state for state in network.states if state.kind == kind] for kind in ("h", "c")}
    widths = {state.old.value.shape for state in network.states}
    if len(widths) > 1 or len(network.states) not in (len(groups["h"]), 2 * len(groups["c"])):
        raise _misfit("isaac", "its recurrent layers differ in kind or width, so their state does not stack")
    stacks = {
        kind: ir.apply(ops.Input((len(held), held[0].old.value.width)))
        for kind, held in groups.items()
        if held
    }
    swaps = {
        state.old.value: ir.apply(ops.Reshape((-1,)), ir.apply(ops.Slice(0, i, i + 1), stack))
        for kind, stack in stacks.items()
        for i, state in enumerate(groups[kind])
    }
    network = ir.rewrite(network, swaps)
    states = []
    for kind, stack in stacks.items():
        layers = [
            ir.apply(ops.Reshape((1, -1)), state.new.value) for state in network.states if state.kind == kind
        ]
        old = ir.Port(f"{kind}_in", stack, f"recurrent state {kind} of each layer", batch_axis=1)
        states.append(
            ir.State(old, replace(old, name=f"{kind}_out", value=ir.apply(ops.Concat(0), *layers)), kind)
        )
    return replace(network, states=tuple(states))


TARGETS: dict[str, Callable[[ir.Network], ir.Network]] = {"rllib": rllib, "schola": schola, "isaac": isaac}

# Targets whose consumers build their buffers from a literal batch size.
BATCH_SIZES = {"isaac": 1}
