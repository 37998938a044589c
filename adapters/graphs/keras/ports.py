"""The inputs and outputs of a Keras model. A lone one is `obs` or `logits`, and several keep their names."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from ... import ir
from ...errors import RefusedError
from ...formats.containers.checkpoint import Data
from ...formats.weights.keras_config import config_layers
from ...ir import ops
from ...wiring.assemble import Assembly
from ..flow.ends import Key, name_outputs
from ..flow.flow import Batch, Flow, Graph, Kind, kind_of
from . import nodes
from .nodes import Reference


def named(structure: Data, lone: str) -> dict[str, Reference]:
    ends = nodes.references(structure)
    return dict(zip(names(structure, [end.layer for end in ends], lone), ends, strict=True))


def names(structure: Data, layers: Sequence[str], lone: str) -> list[str]:
    """A name for each tensor of a model's inputs or outputs. `layers` are those that give them."""
    if len(layers) == 1:
        return [lone]
    is_keyed = isinstance(structure, dict) and len(structure) == len(layers)
    own = list(structure if is_keyed else layers)
    ports: list[str] = []
    for index, name in enumerate(own):
        port = name
        while own.count(name) > 1 and (port in own or port in ports):
            port = f"{port}_{index}"
        ports.append(port)
    return ports


def enter(
    g: Graph, model: Data, examples: Mapping[str, ops.Input], are_stated: bool
) -> tuple[list[Flow], int | None]:
    """The model's inputs, and the batch size if it fixes one. Examples give the sizes left open."""
    layers = config_layers(model)
    if model["class_name"] == "Sequential":
        starts = {"obs": layers[0]}
        tokens = ["obs"] if "Embedding" in (layer["class_name"] for layer in layers[:2]) else []
    else:
        by_name = {layer["name"]: layer for layer in layers}
        ends = named(nodes.decoded(model["config"]["input_layers"]), "obs")
        starts = {name: by_name[end.layer] for name, end in ends.items()}
        embeddings = [layer["inbound_nodes"] for layer in layers if layer["class_name"] == "Embedding"]
        looked_up = {x.layer for x in nodes.references(nodes.decoded(embeddings))}
        tokens = [name for name, end in ends.items() if end.layer in looked_up]
        examples = examples if are_stated else {}
    if len(starts) == 1 and examples:
        examples = {"obs": next(iter(examples.values()))}
    flows, batch = [], None
    for name, layer in starts.items():
        config = layer["config"]
        built = (model.get("build_config") or {}).get("input_shape") or [None, None]
        batch, *shape = nodes.decoded(config.get("batch_shape") or config.get("batch_input_shape") or built)
        if name in examples and len(examples[name].shape) == len(shape):
            shape = [m if n is None else n for n, m in zip(shape, examples[name].shape, strict=True)]
        dtype = input_dtype(str(config.get("dtype")), is_tokens=name in tokens)
        row = ops.Input(tuple(None if n is None else int(n) for n in shape), dtype)
        flows.append(Flow(g.net.input(name, ir.apply(row)), Batch(g.batch_size)))
    return flows, batch


def input_dtype(stated: str, *, is_tokens: bool) -> str:
    if is_tokens or stated.startswith("int"):
        return "int64"
    return "uint8" if stated == "uint8" else "float32"


def leave(g: Graph, outputs: Mapping[str, Data]) -> Assembly:
    """Outputs that have names are all exported by default."""
    results: dict[Key, Flow] = {}
    for name, y in outputs.items():
        several = list(nodes.leaves(y))  # as when a Sequential ends in a model with several outputs
        if not all(isinstance(x, Flow) and x.batch == Batch(g.batch_size) for x in several):
            raise RefusedError(
                f"the output '{name}' of {g.net.weights.name} does not have one row for each row of the "
                "input, so the model works across the batch. End it with the batch as its first axis."
            )
        for place, x in enumerate(several):
            results[name if len(several) == 1 else place] = x.like(x.value, _kind(x))
    _, default = name_outputs(g, results)
    return g.net.finish(replace(g.net.bare_network(), default=default))


def _kind(x: Flow) -> Kind:
    """An input that is handed straight back keeps its port's dtype."""
    return kind_of(x.value.dtype) if isinstance(x.value.op, ops.Input) else x.kind
