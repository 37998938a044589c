"""Inputs for an ONNX graph of which nothing else is known: recorded ones, or else seeded."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx

from ..adapters import errors, files
from ..adapters.formats.containers import samples_file
from ..adapters.ir import tensor
from ..checks.inputs import STEPS
from .foreign_model import Model, shown

_ROWS, _FEWEST_ROWS = 256, 4
_MOST_NUMBERS = 1 << 20  # in one input at one step
_SYMBOLIC_SIZES = (8, *range(1, 8), *range(9, 257))
_PASS_THROUGH = ("Cast", "Flatten", "Reshape", "Identity", "Clip")
_WRAPPING = ("Mod", "BitwiseAnd")
_LARGE = 1 << 40  # far more digits than a float32 has


def row_shapes(model: Model) -> dict[str, tuple[int | None, ...]]:
    return {name: port.shape[1:] if name in model.batched else port.shape for name, port in model.fed.items()}


def run(
    model: Model, feeds: Mapping[str, tensor.Array], names: Sequence[str], turn: int | None = None
) -> dict[str, tensor.Array]:
    with errors.parsing(
        f"{model.path.name}, run on these inputs,", "Give inputs that it takes with --samples."
    ):
        return model.run(feeds, names, turn)


def recorded(path: Path, model: Model) -> dict[str, tensor.Array]:
    arrays, feeds = samples_file.read_arrays(path, files.Files()), {}
    for name, row in row_shapes(model).items():
        rank = len(model.inputs[name].shape)
        if name not in arrays or arrays[name].ndim - rank not in (0, 1) or not arrays[name].size:
            shape = f"whose rows are {shown(row)}" if name in model.batched else f"of {shown(row)}"
            raise errors.RefusedError(f"{path.name} needs an array '{name}' {shape}. Add it.")
        feeds[name] = arrays[name] if arrays[name].ndim > rank else arrays[name][None]
    return feeds


def seeded(model: Model, names: Sequence[str]) -> dict[str, tensor.Array]:
    """Symbolic sizes get the first value that the model accepts."""
    if any(None in row for row in row_shapes(model).values()):
        for size in _SYMBOLIC_SIZES:
            try:
                run(model, {name: x[:1] for name, x in _drawn(model, size, _FEWEST_ROWS).items()}, names)
            except errors.RefusedError:
                continue
            return _drawn(model, size, _ROWS)
    return _drawn(model, _SYMBOLIC_SIZES[0], _ROWS)


def _drawn(model: Model, symbolic_size: int, most_rows: int) -> dict[str, tensor.Array]:
    random = np.random.RandomState(0)
    rows = {name: [n or symbolic_size for n in row] for name, row in row_shapes(model).items()}
    steps = STEPS if model.state else 1
    batch = max(_FEWEST_ROWS, min(most_rows // steps, _MOST_NUMBERS // max(map(math.prod, rows.values()))))
    whole = {
        name: (steps, batch, *row) if name in model.batched else (steps, *row) for name, row in rows.items()
    }
    return {
        name: _draw(random, model.graph, name, port.dtype, whole[name]) for name, port in model.fed.items()
    }


def _draw(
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
