"""What the targets share: refusals, notes, float inputs and packed state."""

from collections.abc import Iterable, Sequence
from itertools import accumulate

from msgspec.structs import replace

from ..adapters import errors, ir
from ..adapters.ir import dtypes, ops, shapes, sizes, spaces
from ..adapters.ir.formulas import arithmetic, views
from ..adapters.ir.passes import rows
from . import stated_actions

Swaps = dict[ir.Value, ir.Value]

_FIT_A_FLOAT = ("float32", "bool", "int8", "uint8", "int16", "uint16")


def misfit(target: str, reason: str, remedy: str = "Export it without --target.") -> errors.RefusedError:
    return errors.RefusedError(f"this policy does not fit --target {target}: {reason}. {remedy}")


def logits(network: ir.Network, target: str) -> ir.Port:
    if (port := network.output("logits")) is None:
        raise misfit(target, "it has no single policy head")
    return port


def require_actions(network: ir.Network, target: str) -> None:
    if reason := network.missing.get("action"):
        raise misfit(target, f"it cannot give an action, as {reason}")
    if not network.policy.heads:
        raise misfit(target, "its checkpoint records no action space", stated_actions.REMEDY)


def require_rows(network: ir.Network, target: str) -> None:
    """Every consumer gives each agent a row, and expects its answer in that row."""
    ends = [ir.Port(head.name, head.action, "") for head in network.policy.heads]
    ends = ends or [port for port in network.outputs if port.name in ("logits", "action")]
    if ends and not rows.is_rowwise(ir.keep_only(network, ends)):
        raise misfit(target, "that gives each agent a row of a batch, and here rows affect each other")


def one_input(network: ir.Network, target: str) -> ir.Network:
    if len(network.inputs) != 1 or network.inputs[0].value.dtype != "float32":
        held = errors.listing(f"{port.name}: {port.value.dtype}" for port in network.inputs)
        raise misfit(target, f"that takes one float input, and this reads {held}")
    return replace(network, inputs=(replace(network.inputs[0], name="obs"),))


def require_sizes(network: ir.Network, target: str) -> None:
    """For a consumer that makes its buffers from the shapes in the file."""
    for port in network.inputs:
        if not shapes.is_known(port.value.row):
            what = "the image's height and width" if len(port.value.row) == 3 else "every size"
            raise misfit(
                target,
                f"that needs {what} in the graph, and the checkpoint only tells that '{port.name}' is "
                f"{shapes.show(port.value.row)}",
                f"Fill in the sizes that it was trained on: {size_flag(port)}.",
            )


def size_flag(port: ir.Port) -> str:
    row = ("N" if isinstance(size, ir.Dim) else str(size) for size in port.value.row)
    return f"--input {port.name}={','.join(row)}"


def noted(network: ir.Network, *notes: ir.Note) -> ir.Network:
    return replace(network, notes=(*network.notes, *notes))


def without_steps(network: ir.Network, texts: Iterable[str]) -> ir.Network:
    """The network without the notes of action steps that the target leaves out of the graph."""
    dropped = {ir.Note("inside", "action", text) for text in texts}
    return replace(network, notes=tuple(note for note in network.notes if note not in dropped))


def without_mask(network: ir.Network, consumer: str) -> ir.Network:
    if not network.policy.needs_mask:
        return network
    text = f"this policy was trained with action masks, which {consumer} does not give, so any action can win"
    return noted(network, ir.Note("warning", "network", text))


def with_idle_state(network: ir.Network) -> ir.Network:
    """Adds the `state_ins` that RLlib's and Godot's feed-forward models take and hand back."""
    idle = ir.Row(()).input(rows=sizes.named("length"))
    return replace(
        network,
        inputs=(*network.inputs, ir.Port("state_ins", idle, "unused; any length")),
        outputs=(*network.outputs, ir.Port("state_outs", idle, "state_ins, unchanged")),
    )


def mask_port(name: str, logits: ir.Value, meaning: str) -> ir.Port:
    mask = ir.apply(ops.Input(logits.shape))
    return ir.Port(name, mask, meaning, "action", space=spaces.MultiBinary((logits.width,)))


def as_floats(value: ir.Value) -> ir.Value:
    """Flat float32, as most consumers take and give everything."""
    return views.flatten(arithmetic.cast(value, "float32"))


def from_floats(floats: ir.Value, port: ir.Port, network: ir.Network) -> ir.Value:
    """What stands in for an input, now that its numbers come as floats."""
    moved = {port.value}
    for node in network.nodes():
        if moved.isdisjoint(node.inputs):
            continue
        if isinstance(node.op, ops.Reshape | ops.Transpose | ops.Slice):
            moved.update(node.results)
        elif not (isinstance(node.op, ops.Cast) and node.results[0].is_float):
            whole = arithmetic.function("round", floats) if dtypes.is_integer(port.value.dtype) else floats
            return arithmetic.cast(whole, port.value.dtype)
    return floats


def flat_input(port: ir.Port, network: ir.Network, swaps: Swaps, target: str) -> ir.Port:
    """The port as flat floats, one-hot if it was discrete. `swaps` gets what now stands in for it."""
    if port.value.rank == 2 and port.value.dtype == "float32":
        return port
    readers = [node for node in network.nodes() if port.value in node.inputs]
    if readers and all(isinstance(node.op, ops.OneHot) for node in readers):
        new = ir.Row(readers[0].results[0].row).input()
        swaps |= {node.results[0]: new for node in readers}
        return ir.Port(port.name, new, f"{port.meaning}, one-hot")
    if any(isinstance(node.op, ops.Embedding) for node in readers):
        raise misfit(target, f"that gives only floats, and '{port.name}' holds tokens")
    new = ir.Row((sizes.product(port.value.row),)).input()
    swaps[port.value] = from_floats(views.reshape(new, port.value.shape), port, network)
    return ir.Port(port.name, new, f"{port.meaning}, flattened")


def packed_state(network: ir.Network, swaps: Swaps, old_name: str, new_name: str) -> ir.Network:
    """Applies the swaps, and lays all state side by side in one [batch, 1, size] of floats."""
    widths = [shapes.count(state.old.value.row) for state in network.states]
    packed = ir.Row((1, sum(widths) or 1)).input()
    for state, end, width in zip(network.states, accumulate(widths), widths, strict=True):
        old, piece = state.old.value, views.cut(views.flatten(packed), 1, end - width, end)
        swaps = swaps | {old: arithmetic.cast(views.reshape(piece, old.shape), old.dtype)}
    is_rounded = any(state.old.value.dtype not in _FIT_A_FLOAT for state in network.states)
    network = ir.rewrite(network, swaps)
    if is_rounded:
        text = (
            f"'{old_name}' is float32, so it rounds the state's float64 numbers and its integers above 2^24"
        )
        network = noted(network, ir.Note("warning", "network", text))
    renewed, meaning = packed, "unused"
    if network.states:
        pieces = [as_floats(state.new.value) for state in network.states]
        renewed = views.unsqueeze(views.concat(pieces, 1), 1)
        layout = (f"{state.kind}[{width}]" for state, width in zip(network.states, widths, strict=True))
        meaning = f"all recurrent state side by side: {', '.join(layout)}"
    state = ir.State(ir.Port(old_name, packed, meaning), ir.Port(new_name, renewed, meaning), "packed")
    return replace(network, states=(state,))


def choices(head: ir.Head) -> tuple[tuple[int, ...], ir.Value]:
    """The size of each of a head's choices, and their logits. A switch is a choice between off and on."""
    if isinstance(head.space, spaces.Discrete):
        return head.space.sizes, head.scores
    on = views.flatten(head.scores)
    return (2,) * head.space.width, views.flatten(views.stack([on * 0, on], 2))


def choice_names(head: ir.Head, count: int) -> list[str]:
    return [head.name] if count == 1 else [f"{head.name}[{index}]" for index in range(count)]


def logit_blocks(head: ir.Head, counts: Sequence[int]) -> list[tuple[str, int, str]]:
    """A block for each choice, as `side_by_side` takes them."""
    names = choice_names(head, len(counts))
    return [(name, size, f"logits of {size} choices") for name, size in zip(names, counts, strict=True)]


def side_by_side(blocks: Sequence[tuple[str, int, str]]) -> tuple[ir.Part, ...]:
    """The parts of an output, from the name, width and meaning of each block. One block needs none."""
    ends = accumulate(width for _, width, _ in blocks)
    parts = [
        ir.Part(name, end - width, end, meaning)
        for (name, width, meaning), end in zip(blocks, ends, strict=True)
    ]
    return tuple(parts) if len(parts) > 1 else ()
