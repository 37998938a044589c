"""A Functional or Sequential model declares its ports. Traced, it has the same ones as its file."""

from collections.abc import Mapping

import keras
from msgspec.structs import replace

from ....graphs.keras import ports
from ....ir import Row
from ...kinds import Live, is_a
from ..arguments import Given


def graph_of(model: Live) -> Live:
    """The Functional model that a call runs, or None if the call is the user's own."""
    if not type(model).call.__module__.startswith("keras."):
        return None
    return model if is_a(model, "keras", "Functional") else getattr(model, "_functional", None)


def completed(graph: Live, given: Given) -> Given:
    """What the user said of the inputs, under their names, with the declared rows of the others."""
    inputs = _named(graph.input, "obs")
    if isinstance(given.examples, tuple | list) and len(inputs) > 1:
        is_wrapped = len(given.examples) == 1 and isinstance(given.examples[0], tuple | list)
        arrays = given.examples[0] if is_wrapped else given.examples
        if len(arrays) == len(inputs):
            return replace(given, examples=dict(zip(inputs, arrays, strict=True)))
    if given.examples is not None or not given.rows.keys() <= inputs.keys():
        return given
    return replace(
        given, rows={name: given.rows.get(name) or _row(graph, x, name) for name, x in inputs.items()}
    )


def packed(graph: Live, given: Live) -> Live:
    """A dict of several inputs as the model nests them. Keys that are not its own go by their order."""
    inputs = _named(graph.input, "obs")
    if not isinstance(given, Mapping) or not 1 < len(given) == len(inputs):
        return given
    if given.keys() != inputs.keys():
        if given.keys() & inputs.keys() or any(map(keras.tree.is_nested, given.values())):
            return given
        given = dict(zip(inputs, given.values(), strict=True))
    by_tensor = {id(x): given[name] for name, x in inputs.items()}
    return keras.tree.map_structure(lambda x: by_tensor[id(x)], graph.input)


def named_results(graph: Live, results: Live) -> Live:
    outputs = _named(graph.output, "logits")
    ends = zip(keras.tree.flatten(graph.output), keras.tree.flatten(results), strict=True)
    by_tensor = {id(x): y for x, y in ends}
    named = {name: by_tensor[id(x)] for name, x in outputs.items()}
    return named if len(named) > 1 else named["logits"]


def _named(structure: Live, lone: str) -> dict[str, Live]:
    tensors = _in_order(structure)
    layers = [x._keras_history.operation.name for x in tensors]
    return dict(zip(ports.names(structure, layers, lone), tensors, strict=True))


def _in_order(structure: Live) -> list[Live]:
    """keras.tree.flatten would sort the keys of a dict."""
    if not keras.tree.is_nested(structure):
        return [structure]
    items = structure.values() if isinstance(structure, Mapping) else structure
    return [x for item in items for x in _in_order(item)]


def _row(graph: Live, tensor: Live, port: str) -> Row:
    embeddings = [layer for layer in graph.layers if isinstance(layer, keras.layers.Embedding)]
    looked_up = [x for layer in embeddings for node in layer._inbound_nodes for x in node.input_tensors]
    dtype = ports.input_dtype(tensor.dtype, is_tokens=any(x is tensor for x in looked_up))
    return Row(Row(tuple(tensor.shape[1:])).named(port), dtype)
