"""Seeded inputs for an ONNX graph of which nothing else is known."""

import numpy as np
import onnx

from ..adapters.ir import tensor

_PASS_THROUGH = ("Cast", "Flatten", "Reshape", "Identity", "Clip")
_WRAPPING = ("Mod", "BitwiseAnd")
_LARGE = 1 << 40  # far more digits than a float32 has


def draw(
    random: np.random.RandomState, graph: onnx.GraphProto, name: str, dtype: str, shape: tuple[int, ...]
) -> tensor.Array:
    """The graph itself shows an input's range: a table's size, a one-hot's, or a normaliser's statistics."""
    stored = {x.name: x for x in graph.initializer}
    constants: dict[str, tensor.Array] = {}
    sizes, current = [], name
    for node in (node for node in graph.node if current in node.input):
        other = next((stored[x] for x in node.input if x in stored), None)
        if node.op_type == "Gather" and node.input[0] in stored and other:
            sizes.append(other.dims[0])
            break
        if node.op_type in ("Sub", "Mul", "Div", "Equal") and other and not other.external_data:
            constants.setdefault(node.op_type, onnx.numpy_helper.to_array(other))
        elif node.op_type not in (*_PASS_THROUGH, "Gather"):
            break
        current = node.output[0]
    if "mask" in name or dtype == "bool":
        return random.random_sample(shape) < 0.7
    if not dtype.startswith("float"):
        if _is_hashed(graph, name):
            return random.randint(0, min(np.iinfo(dtype).max, _LARGE), shape, np.int64)
        choices = 256 if dtype == "uint8" else int(constants.get("Equal", np.ones(1)).max()) + 1
        limit = sizes[0] if sizes else choices
        return random.randint(0, max(limit, 1), shape)
    noise = random.standard_normal(shape)
    if "Sub" in constants and all(x.size in (1, np.prod(shape[2:])) for x in constants.values()):
        mean, gain, deviation = (constants.get(key, np.ones(1)).ravel() for key in ("Sub", "Mul", "Div"))
        rows = mean + noise.reshape(*shape[:2], -1) * deviation / np.where(gain == 0, 1, gain)
        return rows.reshape(shape)
    return noise


def _is_hashed(graph: onnx.GraphProto, name: str) -> bool:
    """Whether an integer input is wrapped round before it indexes anything, so that any number will do."""
    growing, is_wrapped = {name}, False
    for node in (node for node in graph.node if growing.intersection(node.input)):
        if node.op_type.startswith(("Gather", "Scatter")) and node.input[1] in growing:
            return False
        if node.op_type in _WRAPPING:
            is_wrapped = True
        elif node.op_type != "Shape":
            growing.update(node.output)
    return is_wrapped
