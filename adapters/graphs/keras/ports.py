"""The inputs and outputs of a Keras model. A lone one is `obs` or `logits`, and several keep their names."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from ... import ir
from ...errors import RefusedError
from ...formats.containers.checkpoint import Data
from ...formats.weights.keras_config import config_layers
from ...ir import dtypes
from ...reading import Request
from ..ends import Argument
from ..outputs import Key
from . import nodes
from .call import policy_of
from .nodes import Reference


class Start(Struct, frozen=True):
    """An input's port, the dtype that the model has it in, and the batch size that it may fix."""

    argument: Argument
    dtype: ir.Dtype
    batch: int | None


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


def inputs(model: Data, request: Request, source: str) -> list[Start]:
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
    examples = request.examples
    if len(starts) == 1 and examples:
        examples = {"obs": next(iter(examples.values()))}
    found = []
    for name, layer in starts.items():
        config, built = layer["config"], (model.get("build_config") or {}).get("input_shape")
        declared = nodes.decoded(config.get("batch_shape") or config.get("batch_input_shape") or built)
        batch, *shape = declared or [None, None]
        example = examples.get(name) if request.examples_are_stated or not declared else None
        if example and len(example.shape) == len(shape):  # some layers need the numbers
            shape = [
                m if n is None and isinstance(m, int) else n
                for n, m in zip(shape, example.shape, strict=True)
            ]
        stated = policy_of(config) or "float32"
        if stated not in dtypes.ALL and "float" not in stated:
            raise RefusedError(
                f"the input '{name}' of {source} is of the type {stated}, but an export takes real numbers. "
                "Save the part of the model that begins after they have been computed."
            )
        row = ir.Row(tuple(n and int(n) for n in shape), input_dtype(stated, is_tokens=name in tokens))
        found.append(Start(Argument(name, row), dtypes.of(stated), batch))
    return found


def input_dtype(stated: str, *, is_tokens: bool) -> ir.Dtype:
    """The dtype of the port for an input of Keras. The graph converts it to the stated one."""
    if is_tokens or stated.startswith("int"):
        return "int64"
    return "float32" if stated == "bool" else dtypes.of(stated)


def results(outputs: Mapping[str, Data]) -> dict[Key, ir.Value]:
    """As with inputs, signed integers are int64."""
    found: dict[Key, ir.Value] = {}
    for name, y in outputs.items():
        several = list(nodes.leaves(y))  # as when a Sequential ends in a model with several outputs
        for place, x in enumerate(several):
            found[name if len(several) == 1 else place] = (
                ir.as_value(x, "int64") if x.dtype.startswith("int") else x
            )
    return found
