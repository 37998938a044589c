"""What a Keras model's config says about where its weights are stored."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from ..containers.checkpoint import Data
from .layers import clean_path, join

Release: TypeAlias = tuple[int, ...]

MODELS = ("Sequential", "Functional", "Model", "Pipeline")
RENORM_STATISTICS = ("moving_stddev", "renorm_mean", "renorm_stddev")
# What SpectralNormalization stores: the kernel that it wraps once more, and a singular vector.
POWER_ITERATION = ("wrapped_kernel", "vector_u")
# The name under which the boundaries in a Discretization's config count as a stored tensor.
BIN_BOUNDS = "bounds"

# The attributes of an attention layer that hold its dense parts, with the names of those parts.
_PROJECTIONS = {
    "query_dense": "query",
    "key_dense": "key",
    "value_dense": "value",
    "gate_dense": "gate",
    "output_dense": "attention_output",
}


class Described(NamedTuple):
    """A layer of a .keras file: its path by name, its class in snake case, and its config."""

    path: str
    kind: str
    settings: Data


def release(version: str | None) -> Release:
    return tuple(int(number) for number in re.findall(r"\d+", version or "3")[:2])


def config_layers(model: Data) -> list[Data]:
    """The layers in a model's config. The oldest Sequential configs are the bare list."""
    return model["config"] if isinstance(model["config"], list) else model["config"].get("layers", [])


def named_layers(model: Data, path: str = "") -> Iterator[tuple[str, Data]]:
    """Each layer by its path, with those inside nested models and wrappers."""
    config = model["config"]
    wrapped = [config["layer"]] if "layer" in config else []
    for layer in (*config_layers(model), *wrapped):
        own = join(path, name_of(layer))
        yield own, layer
        yield from named_layers(layer, own)


def name_of(layer: Data) -> str:
    return clean_path(layer["config"].get("name", "")) if isinstance(layer["config"], dict) else ""


def is_stateful(model: Data) -> bool:
    return any("stateful" in x["config"] and x["config"]["stateful"] for _, x in named_layers(model))


def directions(layer: Data, backward: Data, written_by: Release) -> tuple[Data, Data]:
    """The two layers that Bidirectional runs, under the names that their weights have."""

    def renamed(source: Data, prefix: str, **changes: Data) -> Data:
        config = source["config"]
        name = config["name"] if written_by >= (3,) and backward else prefix + config["name"]
        zeros = config.get("return_sequences", False)
        return {**source, "config": {**config, "name": name, "zero_output_for_mask": zeros, **changes}}

    if backward:
        return renamed(layer, "forward_"), renamed(backward, "backward_")
    is_backwards = layer["config"].get("go_backwards", False)
    return renamed(layer, "forward_"), renamed(layer, "backward_", go_backwards=not is_backwards)


def stored_layers(model: Data, written_by: Release) -> dict[str, Described]:
    """The layers of a .keras file by their stored ids."""
    return dict(_members(config_layers(model), "", "", written_by))


def _kind(layer: Data) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", layer["class_name"]).lower()


def _members(
    layers: list[Data], stored: str, path: str, written_by: Release
) -> Iterator[tuple[str, Described]]:
    """In a list, a layer's id is its class in snake case, counted in the list's order."""
    seen: Counter[str] = Counter()
    for layer in layers:
        if ".ops" in str(layer.get("module")):
            continue
        kind = _kind(layer)
        own = join(stored, f"{kind}_{seen[kind]}" if seen[kind] else kind)
        seen[kind] += 1
        yield from _with_parts(layer, own, join(path, name_of(layer)), written_by)


def _with_parts(layer: Data, stored: str, path: str, written_by: Release) -> Iterator[tuple[str, Described]]:
    """A layer's own parts are stored under the attributes that hold them."""
    kind, config = _kind(layer), layer["config"]
    yield stored, Described(path, kind, config)
    if layer["class_name"] in MODELS:
        yield from _members(config_layers(layer), stored, path, written_by)
    elif kind == "time_distributed":
        inner = config["layer"]
        own = join(path, name_of(inner)) if inner["class_name"] in MODELS else path
        yield from _with_parts(inner, f"{stored}/layer", own, written_by)
    elif kind == "spectral_normalization":
        inner = config["layer"]
        yield from _with_parts(inner, f"{stored}/layer", join(path, name_of(inner)), written_by)
    elif kind == "bidirectional":
        both = directions(config["layer"], config.get("backward_layer"), written_by)
        for attribute, inner in zip(("forward_layer", "backward_layer"), both, strict=True):
            yield from _with_parts(inner, f"{stored}/{attribute}", join(path, name_of(inner)), written_by)
    elif kind == "rnn":
        yield from _members(config["cell"]["config"].get("cells", []), f"{stored}/cells", path, written_by)
    elif kind in ("multi_head_attention", "grouped_query_attention"):
        for attribute, name in _PROJECTIONS.items():
            yield f"{stored}/{attribute}", Described(join(path, name), "einsum_dense", {})
    elif isinstance(inner := config.get("activation"), dict) and inner["class_name"] == "PReLU":
        yield from _with_parts(inner, f"{stored}/activation", join(path, name_of(inner)), written_by)
