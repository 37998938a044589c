"""A first spec for a model whose wiring cannot be worked out, with blanks for what no file records."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from ..formats.containers.checkpoint import Data, natural
from ..formats.weights import keras, names, torch
from ..formats.weights.layers import Layer, Weights, clean_path, join, parent
from ..ir import BATCH
from ..spec.document import Entry, Spec
from ..spec.files import BLANK

_MAIN = ("dense", "conv", "embedding", "lstm", "gru")
# The kinds of layer that a spec has an op of the same name for.
_OPS = (*_MAIN, "batch_norm", "layer_norm", "rms_norm", "standardize", "prelu")
# Keras's layers without weights, by class. The settings of each are added from its config.
_KERAS_OPS = {
    "Activation": "activation",
    "Flatten": "flatten",
    **{f"MaxPooling{rank}D": "max_pool" for rank in (1, 2)},
    **{f"AveragePooling{rank}D": "average_pool" for rank in (1, 2)},
    **{f"GlobalMaxPooling{rank}D": "global_max_pool" for rank in (1, 2)},
    **{f"GlobalAveragePooling{rank}D": "global_average_pool" for rank in (1, 2)},
}
_KERAS_KEYS = {
    "pool_size": "size",
    "strides": "stride",
    "padding": "padding",
    "dilation_rate": "dilation",
    "groups": "groups",
    "epsilon": "epsilon",
}


def draft(weights: Weights, keras_config: Data = None) -> Spec:
    """Every layer has an entry, in the likeliest running order. A Keras config gives the true one."""
    described = list(_keras_layers(keras_config, "")) if keras_config else []
    if described:
        shape, entries = _from_keras(weights, described)
    else:
        layers = _running_order(weights)
        shape, entries = _input_shape(layers, weights), list(_from_layers(layers, weights))
    if not any(BLANK in (entry.op, entry.activation) for entry in entries):
        entries.append(Entry(BLANK))  # for whatever was refused; without a blank it would pass as it is
    return Spec(inputs={"obs": [BATCH.text, *shape]}, layers=entries)


def _from_layers(layers: Sequence[Layer], weights: Weights) -> Iterator[Entry]:
    last = next((layer for layer in reversed(layers) if layer.kind in _MAIN), None)
    is_image = False
    for layer in layers:
        if layer.kind == "other":
            # These tensors form no known layer, so each stands on its own.
            loose = [path for path in weights.tensors if parent(path) == layer.path]
            yield from (Entry(BLANK, path) for path in loose if _needs_a_place(path, weights))
            continue
        if is_image and layer.kind == "dense":
            yield Entry("flatten")
            is_image = False
        entry = _entry(layer, weights)
        if layer.kind == "conv":
            entry = replace(entry, settings={"stride": BLANK, "padding": BLANK}, activation=BLANK)
            is_image = True
        elif layer.kind == "dense" and layer is not last:
            entry = replace(entry, activation=BLANK)
        yield entry


def _entry(layer: Layer, weights: Weights) -> Entry:
    """A layer whose name casts doubt on its kind, as `GroupNorm_0` does, gets a blank for its op."""
    vetoed = names.veto(join(layer.path, "weight"), 1, weights.framework.name)
    is_doubted = vetoed is not None and vetoed[1] != names.ATTENTION and layer.kind != "dense"
    return Entry(layer.kind if layer.kind in _OPS and not is_doubted else BLANK, layer.path)


def _needs_a_place(path: str, weights: Weights) -> bool:
    return weights.tensors[path].is_float and not torch.is_layer_noise(path)


def _running_order(weights: Weights) -> list[Layer]:
    """The stored order where that means something. Otherwise each next layer is one whose shape fits."""
    layers = list(weights.layers.values())
    if weights.order != "none":
        return layers
    layers.sort(key=lambda layer: natural(layer.path))
    if all(names.last_part(layer.path).isdecimal() for layer in layers) and len(_modules(layers)) == 1:
        return layers
    left = [layer for layer in layers if layer.kind in _MAIN]
    followers = [layer for layer in layers if layer.kind not in _MAIN]
    left.sort(key=lambda layer: (layer.kind not in ("embedding", "conv"), names.is_last(layer.path)))
    ordered: list[Layer] = []
    width = None
    while left:
        layer = _next_layer(left, width, weights)
        left.remove(layer)
        width = _widths(layer, weights)[1]
        fitting = [other for other in followers if _follows(other, layer, width)][:1]
        followers = [other for other in followers if other not in fitting]
        ordered += [layer, *fitting]
    return [*ordered, *followers]


def _modules(layers: Sequence[Layer]) -> set[str]:
    return {parent(layer.path) for layer in layers}


def _next_layer(left: Sequence[Layer], width: int | None, weights: Weights) -> Layer:
    """One that takes this width, or else one that no other feeds. Convolutions come before dense layers."""
    options = [layer for layer in left if layer.kind in ("embedding", "conv")] or left
    widths = {layer: _widths(layer, weights) for layer in options}
    if fitting := [layer for layer in options if width is not None and widths[layer][0] == width]:
        return next((layer for layer in fitting if widths[layer][1] == width), fitting[0])
    given = {gives for reads, gives in widths.values() if reads != gives}
    return next((layer for layer in options if widths[layer][0] not in given), options[0])


def _follows(follower: Layer, layer: Layer, width: int) -> bool:
    sizes = {tensor.size for tensor in follower.tensors.values()}
    return follower.kind != "other" and sizes == {width} and len(_modules([follower, layer])) == 1


def _widths(layer: Layer, weights: Weights) -> tuple[int, int]:
    """The features or channels that a layer reads and gives."""
    if layer.cells:
        return layer.cells[0].input_weight.shape[1], layer.cells[-1].units
    shape = layer.tensor("weight").shape
    if layer.kind == "embedding":
        return 0, shape[-1]
    return (shape[1], shape[0]) if weights.framework.out_first else (shape[-2], shape[-1])


def _input_shape(layers: Sequence[Layer], weights: Weights) -> list[Any]:
    first = next((layer for layer in layers if layer.kind in (*_MAIN, "unsupported")), None)
    if first is None or first.kind in ("embedding", "unsupported"):
        return [BLANK]
    reads = _widths(first, weights)[0]
    sizes = [BLANK] * (first.tensor("weight").ndim - 2) if first.kind == "conv" else []
    return [reads, *sizes] if weights.framework.channels == "first" else [*sizes, reads]


def _keras_layers(model: Data, path: str) -> Iterator[tuple[str, str, Mapping[str, Data]]]:
    """Each layer's path, class and settings, with nested models opened."""
    for layer in keras.config_layers(model):
        own = join(path, clean_path(layer["config"].get("name", "")))
        if layer["config"].get("layers"):
            yield from _keras_layers(layer, own)
        else:
            yield own, layer["class_name"], layer["config"]


def _from_keras(
    weights: Weights, described: Sequence[tuple[str, str, Mapping[str, Data]]]
) -> tuple[list[Any], list[Entry]]:
    first = described[0][2]
    shape = (first.get("batch_shape") or first.get("batch_input_shape") or [None, BLANK])[1:]
    entries: list[Entry] = []
    for path, kind, settings in described:
        if kind == "InputLayer" or "Dropout" in kind:
            continue
        held = weights.under(path)
        if len(held) == 1 and held[0].path == path:
            entry = _entry(held[0], weights)
        else:
            entry = Entry(_KERAS_OPS.get(kind, BLANK), name=path)
        if entry.op not in (BLANK, "lstm", "gru"):
            own = {new: settings[old] for old, new in _KERAS_KEYS.items() if settings.get(old) is not None}
            entry = replace(entry, settings=own, activation=settings.get("activation"))
        entries += [entry, *(Entry(BLANK, layer.path) for layer in held if layer.path != path)]
    return shape, entries
