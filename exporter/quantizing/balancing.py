"""Scales the channels that a layer reads, so that no few of them take all of int8's steps.

The weights take the inverse, as in SmoothQuant, so the float model's answers stay the same.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from ..adapters.ir import tensor
from .observing import Observer, other_axes

Weights: TypeAlias = Mapping[str, TensorProto]

_UNEVEN = 8  # the largest channel over the median one, from which it pays to add a Mul
_STRENGTH = 0.75  # the weights bear more of the unevenness, since they have a scale for each output


def give_own_inputs(model: ModelProto, layers: Sequence[NodeProto], observer: Observer) -> None:
    """Each of these dense layers reads a copy of its input, which is scaled if its channels are uneven.

    The quantiser rounds a value for all its readers, and the copy spares a skip connection or a state that.
    """
    graph, readers = model.graph, dict[str, list[NodeProto]]()
    for node in layers:
        readers.setdefault(node.input[0], []).append(node)
    weights, copies = _unshared_weights(graph), {}
    for name, sizes in observer.largest(model, readers, -1).items():
        own, inputs = f"{name}/to_int8", [name]
        is_free = all(x.input[1] in weights and not _attribute(x, "transA") for x in readers[name])
        if is_free and sizes.max() > _UNEVEN * np.median(sizes) > 0:
            axes = [(weights[x.input[1]], -1 if _attribute(x, "transB") else -2) for x in readers[name]]
            graph.initializer.append(numpy_helper.from_array(_balance(sizes, axes), f"{own}/factors"))
            inputs.append(f"{own}/factors")
        kind = "Mul" if inputs[1:] else "Identity"
        copies[readers[name][0].name] = helper.make_node(kind, inputs, [own], own)
        for node in readers[name]:
            node.input[0] = own
    set_nodes(graph, [x for node in graph.node for x in (copies.get(node.name), node) if x])


def even_out_images(model: ModelProto, observer: Observer) -> None:
    """Between convolutions it costs nothing, as those that make an image can scale its channels."""
    weights = _unshared_weights(model.graph)
    links = list(_links(model.graph, weights))
    largest = observer.largest(model, (node.input[0] for _, readers in links for node in readers), 1)
    for makers, readers in links:
        sizes = np.max([largest[node.input[0]] for node in readers], 0)
        factors = _balance(sizes, [(weights[node.input[1]], 1) for node in readers])
        for node in makers:
            for name in filter(None, node.input[1:]):
                _scale(weights[name], 0, factors)


def _links(graph: GraphProto, weights: Weights) -> Iterator[tuple[list[NodeProto], list[NodeProto]]]:
    """The convolutions that make some images, and those that read them, if nothing else does either."""
    constants = {x.name: x for x in graph.initializer}
    joined: dict[str, set[str]] = {}
    makers: dict[str, NodeProto] = {}
    readers: dict[str, list[NodeProto]] = {}
    unread = uses(graph)
    for node in graph.node:
        if node.op_type == "Conv" and all(name in weights for name in filter(None, node.input[1:])):
            makers[node.output[0]], joined[node.output[0]] = node, {node.output[0]}
            if _attribute(node, "group") <= 1:
                readers.setdefault(node.input[0], []).append(node)
                unread[node.input[0]] -= 1
        elif (passed := _passed_on(node, constants)) and all(name in joined for name in passed):
            names = {node.output[0]}.union(*(joined[name] for name in passed))
            joined |= dict.fromkeys(names, names)
            unread.subtract(passed)
    for group in dict.fromkeys(tuple(sorted(names)) for names in joined.values()):
        made = [makers[name] for name in group if name in makers]
        is_closed = not any(unread[name] for name in group)
        read = [node for name in group for node in readers.get(name, [])]
        if read and is_closed and len({weights[node.input[1]].dims[0] for node in made}) == 1:
            yield made, read


def _passed_on(node: NodeProto, constants: Weights) -> Sequence[str]:
    """The inputs whose channels' scales are those of the node's result too."""
    if node.op_type == "Pad" and len(node.input) == 3 and all(x in constants for x in node.input[1:]):
        pads, fill = (numpy_helper.to_array(constants[name]) for name in node.input[1:])
        is_neutral = fill in (0, np.finfo(np.float32).min) and not pads.reshape(2, -1)[:, 1].any()
        return node.input[:1] if is_neutral else []
    return node.input if node.op_type in ("Relu", "MaxPool", "AveragePool", "Add") else []


def uses(graph: GraphProto) -> Counter[str]:
    """How often each value is read: by a node, in a loop's body, or as an output."""
    counts = Counter(port.name for port in graph.output)
    for node in graph.node:
        counts.update(node.input)
        for body in (x.g for x in node.attribute if x.HasField("g")):
            counts.update(uses(body))
    return counts


def _unshared_weights(graph: GraphProto) -> Weights:
    counts = uses(graph)
    return {x.name: x for x in graph.initializer if counts[x.name] == 1 and x.data_type == TensorProto.FLOAT}


def _balance(sizes: tensor.Array, weights: Sequence[tuple[TensorProto, int]]) -> tensor.Array:
    """Scale the weights, each along the axis that meets the input. Gives the factors for that input."""
    of_weights = np.max([_largest(numpy_helper.to_array(x), axis) for x, axis in weights], 0)
    # A channel that was all but idle on these inputs may not be on others.
    of_inputs, of_weights = (
        np.maximum(x, np.median(x[x > 0]) if x.any() else 1) for x in (sizes, of_weights)
    )
    scales = of_inputs**_STRENGTH / of_weights ** (1 - _STRENGTH)
    for weight, axis in weights:
        _scale(weight, axis, scales)
    return np.asarray(1 / scales, np.float32)


def _largest(weight: tensor.Array, axis: int) -> tensor.Array:
    return np.asarray(np.abs(weight).max(other_axes(weight, axis)))


def _scale(weight: TensorProto, axis: int, factors: tensor.Array) -> None:
    scaled = np.moveaxis(numpy_helper.to_array(weight), axis, -1) * factors.astype(np.float32)
    weight.CopyFrom(numpy_helper.from_array(np.moveaxis(scaled, -1, axis), weight.name))


def _attribute(node: NodeProto, name: str) -> int:
    return next((int(x.i) for x in node.attribute if x.name == name), 0)


def set_nodes(graph: GraphProto, nodes: Sequence[NodeProto]) -> None:
    count = len(graph.node)
    graph.node.extend(nodes)
    del graph.node[:count]
