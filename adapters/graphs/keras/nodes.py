"""The calls that a Functional config records, in the notations of Keras 2 and 3, and their order."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from msgspec import Struct

from ...errors import RefusedError, listing
from ...formats.containers.checkpoint import Data
from ...formats.weights.keras_config import MODELS, Release, config_layers
from ...ir import dtypes

# A layer's name, and which of its calls.
Key: TypeAlias = tuple[str, int]

# Keras 2 writes a lone argument as a list of one, except for these.
_KEEP_STRUCTURE = ("TFOpLambda", "SlicingOpLambda")


class Reference(NamedTuple):
    """One of the tensors that a call gives."""

    layer: str
    call: int
    result: int

    @property
    def key(self) -> Key:
        return self.layer, self.call


class Node(Struct, frozen=True):
    """One call of a layer. Its arguments are plain values, with a `Reference` for each tensor."""

    layer: Data
    arguments: list[Data]
    keywords: dict[str, Data]

    def reads(self) -> list[Reference]:
        return references([self.arguments, self.keywords])


def leaves(structure: Data) -> Iterator[Data]:
    if isinstance(structure, list | dict):
        for item in structure.values() if isinstance(structure, dict) else structure:
            yield from leaves(item)
    else:
        yield structure


def flat(structure: Data) -> list[Data]:
    """In the order in which Keras numbers the tensors of a structure: a dict's keys are sorted."""
    if isinstance(structure, dict):
        structure = [structure[key] for key in sorted(structure)]
    return [x for item in structure for x in flat(item)] if isinstance(structure, list) else [structure]


def mapped(function: Callable[[Data], Data], structure: Data) -> Data:
    if isinstance(structure, list):
        return [mapped(function, item) for item in structure]
    if isinstance(structure, dict):
        return {key: mapped(function, item) for key, item in structure.items()}
    return function(structure)


def references(structure: Data) -> list[Reference]:
    return [leaf for leaf in leaves(structure) if isinstance(leaf, Reference)]


def decoded(written: Data) -> Data:
    """The Python value that some JSON stands for. Tuples become lists."""
    if _is_keras2_tensor(written):
        return decoded(written[2]) if written[0] == "_CONSTANT_VALUE" else Reference(*written[:3])
    if isinstance(written, list):
        return list(map(decoded, written))
    if not isinstance(written, dict):
        return written
    match written:
        case {"class_name": "__keras_tensor__", "config": {"keras_history": history}}:
            return Reference(*history)
        case {"class_name": "__numpy__" | "__tensor__", "config": {"value": numbers}}:
            dtype = written["config"]["dtype"]
            return np.asarray(numbers, np.float64 if "float" in dtype else dtypes.of(dtype))
        case {"class_name": "__tuple__", "items": items} | {
            "class_name": "__tuple__",
            "config": {"value": items},
        }:
            return list(map(decoded, items))
        case {"class_name": "__ellipsis__"}:
            return Ellipsis
        case {"class_name": "__slice__", "config": bounds}:
            return decoded(bounds)
        case {"class_name": _}:
            return written  # a layer or a function
    return {key: decoded(item) for key, item in written.items()}


def _is_keras2_tensor(written: Data) -> bool:
    """[layer, call, result], and then perhaps the keyword arguments of the call that reads it."""
    if not isinstance(written, list) or len(written) not in (3, 4):
        return False
    return isinstance(written[0], str) and isinstance(written[1], int)


def _node(layer: Data, written: Data) -> Node:
    if isinstance(written, dict) and ("args" in written or "kwargs" in written):
        if set(written) != {"args", "kwargs"}:
            raise RefusedError(
                f"a call of the layer {layer['name']!r} has the keys {listing(written)}, where Keras writes "
                "'args' and 'kwargs'. Save the model again."
            )
        return Node(layer, decoded(written["args"]), decoded(written["kwargs"]))
    tensor = next(filter(_is_keras2_tensor, _lists(written)), None)
    if tensor is None:
        raise RefusedError(f"a call of the layer {layer['name']!r} reads no tensor. Save the model again.")
    first = decoded(written)
    if isinstance(first, list) and len(first) == 1 and layer["class_name"] not in _KEEP_STRUCTURE:
        first = first[0]
    return Node(layer, [first], decoded(tensor[3] or {}) if len(tensor) == 4 else {})


def _lists(written: Data) -> Iterator[Data]:
    """Each list within some JSON, the outer ones first."""
    if isinstance(written, list):
        yield written
    if isinstance(written, list | dict):
        for item in written.values() if isinstance(written, dict) else written:
            yield from _lists(item)


def read(model: Data, release: Release) -> tuple[dict[Key, Node], Data]:
    """A model's calls, and its outputs in their structure.

    The making of a nested model can count as its call 0. Keras 2 counts it everywhere, and Keras 3 only
    where it lists the outputs.
    """
    layers = config_layers(model)
    calls = {layer["name"]: [_node(layer, each) for each in layer["inbound_nodes"]] for layer in layers}
    outputs = decoded(model["config"]["output_layers"])
    if release >= (3, 4):
        nested = {layer["name"] for layer in layers if layer["class_name"] == "Functional"}
        outputs = mapped(lambda x: x._replace(call=x.call - 1) if x.layer in nested else x, outputs)
    asked = {x.key for x in references(outputs)}
    asked |= {x.key for each in calls.values() for node in each for x in node.reads()}
    nodes: dict[Key, Node] = {}
    for layer in layers:
        name = layer["name"]
        first = 1 if layer["class_name"] in MODELS and (name, 0) not in asked else 0
        nodes |= {(name, index): node for index, node in enumerate(calls[name], first)}
    return nodes, outputs


def depth_first(nodes: Mapping[Key, Node], outputs: Sequence[Reference]) -> list[Key]:
    """The calls that the outputs need, each after those that it reads, one branch after another.

    graphlib goes level by level, and this order numbers the state ports.
    """
    done: dict[Key, None] = {}
    path: dict[Key | None, Iterator[Reference]] = {None: iter(outputs)}
    while path:
        key = next(reversed(path))
        needed = next((x.key for x in path[key] if x.key in nodes and x.key not in done), None)
        if needed is None:
            del path[key]
            if key:
                done[key] = None
        elif needed in path:
            raise ValueError("the layers form a cycle")
        else:
            path[needed] = iter(nodes[needed].reads())
    return list(done)


def as_keras_runs(nodes: Mapping[Key, Node], order: Sequence[Key]) -> list[Key]:
    """The calls that are furthest from the outputs first, which decides who still sees a mask."""
    distances: dict[Key, int] = {}
    of_layers: dict[str, int] = {}
    for key in reversed(order):
        distance = max(distances.get(key, 0), of_layers.get(key[0], 0))
        distances[key] = of_layers[key[0]] = distance
        for source in nodes[key].reads():
            distances[source.key] = max(distances.get(source.key, 0), distance + 1)
    return sorted((key for key in distances if key in nodes), key=lambda key: -distances[key])
