"""A first spec for a model whose wiring cannot be worked out, with blanks for what no file records."""

from typing import Any

from ..containers.checkpoint import natural
from ..weights.layers import Weights
from ..wiring import spec
from ..wiring.spec_file import BLANK

_PLAIN = {
    "dense": spec.Dense,
    "batch_norm": spec.BatchNorm,
    "layer_norm": spec.LayerNorm,
    "rms_norm": spec.RmsNorm,
    "standardize": spec.Standardize,
    "prelu": spec.PRelu,
    "vector": spec.PRelu,
    "embedding": spec.Embedding,
    "lstm": spec.Lstm,
    "gru": spec.Gru,
}


def draft(weights: Weights) -> spec.Spec:
    layers = list(weights.layers.values())
    if weights.order == "none":
        layers.sort(key=lambda layer: (layer.kind != "conv", natural(layer.path)))
    blank: Any = BLANK
    entries: list[Any] = []
    shape = [blank]
    is_image = False
    for layer in layers:
        if layer.kind == "conv":
            kernel = layer.tensor("weight").shape
            if not entries:
                sizes = [blank] * (len(kernel) - 2)
                shape = [kernel[1], *sizes] if weights.framework.out_first else [*sizes, kernel[-2]]
            entries.append(spec.Conv(weights=layer.path, stride=blank, padding=blank, activation=blank))
            is_image = True
        elif layer.kind in _PLAIN:
            if is_image and layer.kind == "dense":
                entries.append(spec.Flatten())
                is_image = False
            is_hidden = layer.kind == "dense" and layer is not layers[-1]
            entries.append(_PLAIN[layer.kind](weights=layer.path, activation=blank if is_hidden else None))
    return spec.Spec(inputs={"obs": shape}, layers=entries)
