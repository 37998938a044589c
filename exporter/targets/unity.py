"""Unity ML-Agents: a float input for each sensor, and the outputs that its Behavior Parameters look up."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from ..adapters import ir
from ..adapters.ir import ops, shapes, spaces
from ..adapters.ir.formulas import views
from . import fitting, sentis

_MODEL_VERSION = 3
_CHANNELS_FIRST = ops.Transpose((0, 3, 1, 2))


def shape(network: ir.Network) -> ir.Network:
    fitting.require_actions(network, "unity")
    boxes = [head for head in network.policy.heads if isinstance(head.space, spaces.Box)]
    others = [head for head in network.policy.heads if not isinstance(head.space, spaces.Box)]
    network = replace(network, outputs=())
    if boxes:
        network = _with_continuous(network, boxes)
    if others:
        network = _with_discrete(network, others)
    network = _with_sensors(ir.keep_only(network, network.outputs))
    memory = 0
    if network.states:
        network = fitting.packed_state(network, {}, "recurrent_in", "recurrent_out")
        memory = network.states[0].old.value.width
    about = (
        _fixed("version_number", [_MODEL_VERSION], "the version of ML-Agents' model format"),
        _fixed("memory_size", [memory], "the width of recurrent_in, or 0"),
    )
    return sentis.importable(replace(network, fixed=(*about, *network.fixed)))


def _fixed(name: str, values: Sequence[object], meaning: str) -> ir.Fixed:
    return ir.Fixed(name, np.asarray(values, np.float32), f"{meaning}: {list(values)}")


def _with_actions(network: ir.Network, port: ir.Port, sizes: ir.Fixed) -> ir.Network:
    """Unity reads the second name if Deterministic Inference is ticked. Nothing is sampled in either."""
    twin = ir.Port(f"deterministic_{port.name}", port.value, f"the same as {port.name}", port.stage)
    return replace(network, outputs=(*network.outputs, port, twin), fixed=(*network.fixed, sizes))


def _with_continuous(network: ir.Network, heads: Sequence[ir.Head]) -> ir.Network:
    value = views.concat([fitting.as_floats(head.action) for head in heads], 1)
    parts = fitting.side_by_side([(head.name, head.space.width, str(head.space)) for head in heads])
    port = ir.Port("continuous_actions", value, "the deterministic continuous actions", "action", parts=parts)
    return _with_actions(
        network, port, _fixed("continuous_action_output_shape", [value.width], "their number")
    )


def _with_discrete(network: ir.Network, heads: Sequence[ir.Head]) -> ir.Network:
    sizes: list[int] = []
    scores: list[ir.Value] = []
    blocks: list[tuple[str, int, str]] = []
    for head in heads:
        own, logits = fitting.choices(head)
        sizes += own
        scores.append(logits)
        names = fitting.choice_names(head, len(own))
        blocks += [(name, 1, f"one of {size} choices") for name, size in zip(names, own, strict=True)]
    joined = views.concat(scores, 1)
    masks = fitting.mask_port(
        "action_masks", joined, "1 where a choice is legal, for all branches side by side"
    )
    value = ir.apply(ops.BestChoice(tuple(sizes)), joined, masks.value)
    meaning = "the best legal choice of each branch"
    port = ir.Port("discrete_actions", value, meaning, "action", parts=fitting.side_by_side(blocks))
    network = replace(network, inputs=(*network.inputs, masks))
    network = fitting.noted(network, ir.Note("inside", "action", "masking of illegal actions"))
    return _with_actions(network, port, _fixed("discrete_action_output_shape", [sizes], "each branch's size"))


def _with_sensors(network: ir.Network) -> ir.Network:
    """Unity numbers an agent's sensors in the order of their names, and checks the size of each."""
    fitting.require_sizes(network, "unity")
    observed = [port for port in network.inputs if port.stage != "action"]
    swaps: fitting.Swaps = {}
    sensors = [
        replace(_sensor(port, network, swaps), name=f"obs_{index}") for index, port in enumerate(observed)
    ]
    if len(sensors) > 1 and [port.name for port in observed] != [port.name for port in sensors]:
        order = ", ".join(port.name for port in observed)
        text = f"name the agent's sensors so that they sort as {order}"
        network = fitting.noted(network, ir.Note("caller", "observation", text))
    masks = [port for port in network.inputs if port.stage == "action"]
    return replace(ir.rewrite(network, swaps), inputs=(*sensors, *masks))


def _sensor(port: ir.Port, network: ir.Network, swaps: fitting.Swaps) -> ir.Port:
    if port.stands_for:
        raise fitting.misfit(
            "unity",
            f"that needs each sensor's own shape, and the checkpoint only tells of {port.stands_for}",
            "Give the shapes with --input, as in `--input obs_0=8 --input obs_1=3,84,84`.",
        )
    rank = len(port.value.row)
    if rank == 3:
        return _camera(port, network, swaps)
    if rank in (1, 2) and port.value.dtype == "float32":
        return port
    return fitting.flat_input(port, network, swaps, "unity")


def _camera(port: ir.Port, network: ir.Network, swaps: fitting.Swaps) -> ir.Port:
    """Unity gives images channels first, with pixels from 0 to 1."""
    shape, space = port.value.shape, port.space
    is_bytes = port.value.dtype == "uint8" or (isinstance(space, spaces.Box) and space.dtype == "uint8")
    is_channel_last = any(
        node.op == _CHANNELS_FIRST
        and node.inputs[0].shape == shape
        and port.value.node in ir.order(node.inputs)
        for node in network.nodes()
    )
    if not is_bytes and not is_channel_last:
        return port
    row = shapes.known((shape[3], *shape[1:3]) if is_channel_last else shape[1:])
    image = ir.Row(row).input()
    x = image * 255 if is_bytes else image
    x = views.move_axis(x, 1, -1) if is_channel_last else x
    swaps[port.value] = fitting.from_floats(x, port, network)
    pixels = "from 0 to 1" if is_bytes else "as in training"
    meaning = f"the image '{port.name}', channels first, with pixels {pixels}"
    return ir.Port(port.name, image, meaning, space=spaces.Box(np.zeros(row), np.ones(row)))
