"""What the targets share: refusals, notes, float inputs and packed state."""

from collections.abc import Iterable, Sequence
from itertools import accumulate

from msgspec.structs import replace

from ..adapters import errors, ir
from ..adapters.ir import ops, shapes, spaces, tensor
from . import stated_actions

Swaps = dict[ir.Value, ir.Value]

ZERO = tensor.Tensor.of(0.0)


def misfit(target: str, reason: str, remedy: str = "Export it without --target.") -> errors.RefusedError:
    return errors.RefusedError(f"this policy does not fit --target {target}: {reason}. {remedy}")


def logits(network: ir.Network, target: str) -> ir.Port:
    if (port := network.output("logits")) is None:
        raise misfit(target, "it has no single policy head")
    return port


def require_actions(network: ir.Network, target: str) -> None:
    if reason := network.missing.get("action"):
        raise misfit(target, f"it cannot give an action, as {reason}")
    if not network.heads:
        raise misfit(target, "its checkpoint records no action space", stated_actions.REMEDY)


def one_input(network: ir.Network, target: str) -> ir.Network:
    if len(network.inputs) != 1 or network.inputs[0].value.dtype != "float32":
        held = errors.listing(f"{port.name}: {port.value.dtype}" for port in network.inputs)
        raise misfit(target, f"that takes one float input, and this reads {held}")
    return replace(network, inputs=(replace(network.inputs[0], name="obs"),))


def require_sizes(network: ir.Network, target: str) -> None:
    """For a consumer that makes its buffers from the shapes in the file."""
    for port in network.inputs:
        if None in port.value.shape:
            what = "the image's height and width" if len(port.value.shape) == 3 else "every size"
            raise misfit(
                target,
                f"that needs {what} in the graph, and the checkpoint only tells that '{port.name}' is "
                f"{shapes.show(port.value.shape)}",
                f"Fill in the sizes that it was trained on: {size_flag(port)}.",
            )


def size_flag(port: ir.Port) -> str:
    return f"--input {port.name}={','.join(str(size or 'N') for size in port.value.shape)}"


def noted(network: ir.Network, *notes: ir.Note) -> ir.Network:
    return replace(network, notes=(*network.notes, *notes))


def without_steps(network: ir.Network, texts: Iterable[str]) -> ir.Network:
    """The network without the notes of action steps that the target leaves out of the graph."""
    dropped = {ir.Note("inside", "action", text) for text in texts}
    return replace(network, notes=tuple(note for note in network.notes if note not in dropped))


def without_mask(network: ir.Network, consumer: str) -> ir.Network:
    if not network.needs_mask:
        return network
    text = f"this policy was trained with action masks, which {consumer} does not give, so any action can win"
    return noted(network, ir.Note("warning", "network", text))


def with_idle_state(network: ir.Network) -> ir.Network:
    """Adds the `state_ins` that RLlib's and Godot's feed-forward models take and hand back."""
    idle = ir.apply(ops.Input(()))
    return replace(
        network,
        inputs=(*network.inputs, ir.Port("state_ins", idle, "unused; any length", unbatched=True)),
        outputs=(*network.outputs, ir.Port("state_outs", idle, "state_ins, unchanged", unbatched=True)),
    )


def flat(value: ir.Value) -> ir.Value:
    return ir.apply(ops.Reshape((-1,)), value)


def as_floats(port: ir.Port, network: ir.Network) -> list[ir.Value]:
    """Where an input first is floats: itself, its casts or its one-hots."""
    read = {value for node in network.nodes() for value in node.inputs}
    return [
        value
        for value in read
        if isinstance(value.op, ops.OneHot | ops.ToFloat) and value.node.inputs == (port.value,)
    ] or [port.value]


def flat_input(port: ir.Port, network: ir.Network, swaps: Swaps, target: str) -> ir.Port:
    """The port as flat floats, one-hot if it was discrete. `swaps` gets what now stands in for it."""
    if len(port.value.shape) == 1 and port.value.dtype == "float32":
        return port
    olds = as_floats(port, network)
    if olds[0].dtype != "float32":
        raise misfit(target, f"that gives only floats, and '{port.name}' holds tokens")
    new = ir.apply(ops.Input(flat(olds[0]).shape))
    swaps |= dict.fromkeys(olds, ir.apply(ops.Reshape(tuple(size or 0 for size in olds[0].shape)), new))
    form = "one-hot" if isinstance(olds[0].op, ops.OneHot) else "flattened"
    return ir.Port(port.name, new, f"{port.meaning}, {form}")


def packed_state(network: ir.Network, swaps: Swaps, old_name: str, new_name: str) -> ir.Network:
    """Applies the swaps, and lays all state side by side in one [batch, 1, size]."""
    widths = [flat(state.old.value).width for state in network.states]
    packed = ir.apply(ops.Input((1, sum(widths) or 1)))
    for state, end, width in zip(network.states, accumulate(widths), widths, strict=True):
        piece = ir.apply(ops.Slice(0, end - width, end), flat(packed))
        shape = tuple(size or 0 for size in state.old.value.shape)
        swaps = swaps | {state.old.value: ir.apply(ops.Reshape(shape), piece)}
    network = ir.rewrite(network, swaps)
    renewed, meaning = packed, "unused"
    if network.states:
        pieces = [flat(state.new.value) for state in network.states]
        renewed = ir.apply(ops.Reshape((1, -1)), ir.apply(ops.Concat(0), *pieces))
        layout = (f"{state.kind}[{width}]" for state, width in zip(network.states, widths, strict=True))
        meaning = f"all recurrent state side by side: {', '.join(layout)}"
    state = ir.State(ir.Port(old_name, packed, meaning), ir.Port(new_name, renewed, meaning), "packed")
    return replace(network, states=(state,))


def choices(head: ir.Head) -> tuple[tuple[int, ...], ir.Value]:
    """The size of each of a head's choices, and their logits. A switch is a choice between off and on."""
    if isinstance(head.space, spaces.Discrete):
        return head.space.sizes, head.scores
    on = ir.apply(ops.Reshape((-1, 1)), head.scores)
    off = ir.apply(ops.Affine(scale=ZERO), on)
    return (2,) * head.space.width, flat(ir.apply(ops.Concat(1), off, on))


def choice_names(head: ir.Head, count: int) -> list[str]:
    return [head.name] if count == 1 else [f"{head.name}[{index}]" for index in range(count)]


def logit_blocks(head: ir.Head, sizes: Sequence[int]) -> list[tuple[str, int, str]]:
    """A block for each choice, as `side_by_side` takes them."""
    names = choice_names(head, len(sizes))
    return [(name, size, f"logits of {size} choices") for name, size in zip(names, sizes, strict=True)]


def side_by_side(blocks: Sequence[tuple[str, int, str]]) -> tuple[ir.Part, ...]:
    """The parts of an output, from the name, width and meaning of each block. One block needs none."""
    ends = accumulate(width for _, width, _ in blocks)
    parts = [
        ir.Part(name, end - width, end, meaning)
        for (name, width, meaning), end in zip(blocks, ends, strict=True)
    ]
    return tuple(parts) if len(parts) > 1 else ()
