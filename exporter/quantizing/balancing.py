"""Gives dense layers inputs of their own to round, in which no few channels take all of the steps."""

import copy
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from ..adapters.ir import tensor
from ..checks import engines

_UNEVEN = 8  # the largest channel over the median one


def give_own_inputs(
    model: ModelProto, layers: Sequence[NodeProto], calls: Sequence[Mapping[str, tensor.Array]], folder: Path
) -> None:
    """The quantiser rounds a value for all its readers, and a copy spares a skip connection or a state that.

    Where the channels are uneven, the copy is scaled and the weights take the inverse, as in SmoothQuant.
    """
    graph, readers = model.graph, dict[str, list[NodeProto]]()
    for node in layers:
        readers.setdefault(node.input[0], []).append(node)
    weights = {x.name: x for x in graph.initializer}
    uses = Counter(name for node in graph.node for name in node.input)
    copies = {}
    for name, sizes in _largest(model, list(readers), calls, folder).items():
        own, inputs = f"{name}/to_int8", [name]
        is_free = all(uses[x.input[1]] == 1 and not _attribute(x, "transA") for x in readers[name])
        if is_free and sizes.max() > _UNEVEN * np.median(sizes) > 0:
            factors = _balance(sizes, [(x, weights[x.input[1]]) for x in readers[name]])
            graph.initializer.append(numpy_helper.from_array(factors, f"{own}/factors"))
            inputs.append(f"{own}/factors")
        copies[readers[name][0].name] = helper.make_node(
            "Mul" if inputs[1:] else "Identity", inputs, [own], own
        )
        for node in readers[name]:
            node.input[0] = own
    set_nodes(graph, [x for node in graph.node for x in (copies.get(node.name), node) if x])


def _largest(
    model: ModelProto, names: Sequence[str], calls: Sequence[Mapping[str, tensor.Array]], folder: Path
) -> dict[str, tensor.Array]:
    """The largest size that each channel of these values takes."""
    if not names:
        return {}
    shown = copy.deepcopy(model)
    outputs = {port.name for port in shown.graph.output}
    shown.graph.output.extend(helper.make_empty_tensor_value_info(x) for x in names if x not in outputs)
    onnx.save(shown, folder / "shown.onnx")
    engine, found = engines.runtime(folder / "shown.onnx"), dict[str, tensor.Array]()
    for call in calls:
        for name, x in zip(names, engine(names, call), strict=True):
            found[name] = np.maximum(found.get(name, 0), np.abs(x).reshape(-1, x.shape[-1]).max(0))
    return found


def _balance(sizes: tensor.Array, layers: Sequence[tuple[NodeProto, TensorProto]]) -> tensor.Array:
    """Scale the weights, so that a channel's input and weights are alike in size. Gives its factors."""
    matrices = [numpy_helper.to_array(weight) for _, weight in layers]
    axes = [
        1 if _attribute(node, "transB") else matrix.ndim - 2
        for (node, _), matrix in zip(layers, matrices, strict=True)
    ]
    rows = [np.moveaxis(matrix, axis, -1) for matrix, axis in zip(matrices, axes, strict=True)]
    of_weights = np.max([np.abs(x).reshape(-1, len(sizes)).max(0) for x in rows], 0)
    # A channel that was all but idle on these inputs may not be on others.
    floors = (np.maximum(x, np.median(x[x > 0]) if x.any() else 1) for x in (sizes, of_weights))
    scales = np.sqrt(np.divide(*floors)).astype(np.float32)
    for (_, weight), matrix, axis in zip(layers, rows, axes, strict=True):
        weight.CopyFrom(numpy_helper.from_array(np.moveaxis(matrix * scales, -1, axis), weight.name))
    return np.asarray(1 / scales)


def _attribute(node: NodeProto, name: str) -> int:
    return next((int(x.i) for x in node.attribute if x.name == name), 0)


def set_nodes(graph: onnx.GraphProto, nodes: Sequence[NodeProto]) -> None:
    count = len(graph.node)
    graph.node.extend(nodes)
    del graph.node[:count]
