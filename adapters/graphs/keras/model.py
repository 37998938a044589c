"""Follows a Sequential or Functional config, of Keras 2 or 3, call by call."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TypeAlias

from ... import ir, limits
from ...containers.checkpoint import Data
from ...errors import RefusedError, listing
from ...ir import ops
from ...weights.keras import config_layers
from ...weights.layers import Weights, clean_path, join
from ...wiring.assemble import Assembly, Wiring
from . import layers

# A layer's name, which of its calls, and which of that call's results.
_Reference: TypeAlias = tuple[str, int, int]
_MODELS = ("Sequential", "Functional", "Model")


def describes_wiring(config: Data) -> bool:
    """A subclassed model's config does not, and is then read like a weights-only file."""
    return bool(config) and config.get("class_name") in _MODELS and bool(config_layers(config))


def build(net: Wiring, model: Data, example: ops.Input | None) -> Assembly:
    layers = config_layers(model)
    if model["class_name"] == "Sequential":
        stated = model.get("build_config", {}).get("input_shape") or [None, None]
        inputs = {
            "obs": _input(layers[0], stated, "Embedding" in (x["class_name"] for x in layers[:2]), example)
        }
        names = ["logits"]
    else:
        by_name = {layer["name"]: layer for layer in layers}
        tokens = {
            ref[0]
            for x in layers
            if x["class_name"] == "Embedding"
            for ref in _references(x["inbound_nodes"])
        }
        ends = _ends(model["config"]["input_layers"], "obs")
        inputs = {name: _input(by_name[ref[0]], None, ref[0] in tokens, None) for name, ref in ends.items()}
        names = list(_ends(model["config"]["output_layers"], "logits"))
    results = _run(net, model, "", [net.input(name, value) for name, value in inputs.items()])
    net.outputs.update(zip(names, results, strict=True))
    return net.finish(replace(net.bare_network(), default=tuple(names)))


def _input(layer: Data, otherwise: Data, is_tokens: bool, example: ops.Input | None) -> ir.Value:
    config = layer["config"]
    shape = (config.get("batch_shape") or config.get("batch_input_shape") or otherwise)[1:]
    shape = example.shape if example and None in shape and len(example.shape) == len(shape) else shape
    dtype = str(config.get("dtype"))
    dtype = "int64" if is_tokens or dtype.startswith("int") else "uint8" if dtype == "uint8" else "float32"
    return ir.apply(ops.Input(tuple(None if size is None else int(size) for size in shape), dtype))


def _ends(listed: Data, lone: str) -> dict[str, _Reference]:
    """A model's inputs or outputs by port name. Only several keep their own names."""
    references = list(_references(listed))
    names = list(listed) if isinstance(listed, dict) else [reference[0] for reference in references]
    names = [name if names.count(name) == 1 else f"{name}_{i}" for i, name in enumerate(names)]
    return dict(zip(names if len(names) > 1 else [lone], references, strict=True))


def _references(node: Data) -> Iterator[_Reference]:
    return (operand for operand in _operands(node) if isinstance(operand, tuple))


def _operands(node: Data) -> Iterator[_Reference | float]:
    """The tensors and numbers in a call's arguments, in either release's notation."""
    if isinstance(node, dict) and node.get("class_name") == "__keras_tensor__":
        yield from _operands(node["config"]["keras_history"])
    elif isinstance(node, dict):
        for key, value in node.items():
            if key not in ("mask", "name", "axis"):
                yield from _operands(value)
    elif isinstance(node, list) and len(node) in (3, 4) and isinstance(node[0], str):
        yield from _operands(node[2]) if node[0] == "_CONSTANT_VALUE" else [(node[0], node[1], node[2])]
        yield from _operands(node[3:])
    elif isinstance(node, list):
        for item in node:
            yield from _operands(item)
    elif isinstance(node, int | float) and not isinstance(node, bool):
        yield float(node)


def _run(net: Wiring, model: Data, path: str, inputs: list[ir.Value]) -> list[ir.Value]:
    limits.NESTING.check(path.count("/"), net.weights.name)
    layers = config_layers(model)
    if model["class_name"] == "Sequential":
        for layer in layers:
            inputs = _call(net, layer, path, [*inputs], None)
        return inputs
    starts, ends = (list(_references(model["config"][key])) for key in ("input_layers", "output_layers"))
    values = dict(zip(starts, inputs, strict=True))
    asked = {
        reference[:2] for reference in (*ends, *_references([layer["inbound_nodes"] for layer in layers]))
    }
    calls: dict[tuple[str, int], tuple[Data, Data]] = {}
    for layer in layers:
        # Keras 2 counts a nested model's own construction as its first call.
        offset = layer["class_name"] in _MODELS and (layer["name"], 0) not in asked
        calls |= {
            (layer["name"], index + offset): (layer, node)
            for index, node in enumerate(layer["inbound_nodes"])
        }
    pending, entered = ends[::-1], set()
    while pending:
        if (reference := pending.pop()) in values:
            continue
        layer, node = calls[reference[:2]]
        if missing := [needed for needed in _references(node) if needed not in values]:
            if reference in entered:
                raise ValueError("the layers form a cycle")
            entered.add(reference)
            pending += [reference, *reversed(missing)]
            continue
        operands = [values[x] if isinstance(x, tuple) else x for x in _operands(node)]
        values |= {(*reference[:2], i): y for i, y in enumerate(_call(net, layer, path, operands, node))}
    return [values[reference] for reference in ends]


def _call(
    net: Wiring, layer: Data, path: str, operands: list[ir.Value | float], node: Data
) -> list[ir.Value]:
    kind, config = layer["class_name"], layer["config"]
    own = join(path, clean_path(config["name"]) if isinstance(config, dict) else "")
    if kind in _MODELS:
        return _run(net, layer, own, [operand for operand in operands if isinstance(operand, ir.Value)])
    if kind == "TimeDistributed" and config["layer"]["class_name"] == "Dense":
        # Dense acts on the last axis anyway.
        layer, kind, config = config["layer"], "Dense", config["layer"]["config"]
    kind = config["function"] if kind == "TFOpLambda" else kind
    call = layers.Call(net, kind, config, lambda: _weights_of(own, net.weights), operands)
    if not str(layer.get("module") or "keras").startswith(("keras", "tf_keras", "tensorflow")):
        raise call.refusal("is a custom layer, whose code is not in the file")
    if "'training': True" in str(node):
        raise call.refusal("is called with training=True")
    return [layers.apply(call)]


def _weights_of(path: str, weights: Weights) -> str:
    """The legacy format keeps a nested model in one group, under scopes that may skip levels."""
    if path in weights.layers:
        return path
    group, *_, name = path.split("/") if "/" in path else (path, path)
    members = [layer.path for layer in weights.under(group)]
    named = [member for member in members if member.endswith(f"/{name}") or member == group]
    named = [member for member in named if member.endswith("/".join(path.split("/")[-2:]))] or named
    if len(named) != 1:
        raise RefusedError(
            f"{weights.name} has no weights for the layer '{path}' (its group holds {listing(members)}), so "
            "the file is incomplete or the model was never built. Save it again after a call."
        )
    return named[0]
