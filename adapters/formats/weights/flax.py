"""The names that Flax linen, NNX and Haiku give their weights."""

from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from ...ir.tensor import Array, Tensor, derive
from .layers import Cell, Framework, Layer, by_role, group, linear, parent, words, zeros

FLAX = Framework(
    name="flax",
    dialect="flax",
    out_first=False,
    channels="last",
    conv_padding="same",
    epsilons={"batch_norm": 1e-5, "layer_norm": 1e-6, "rms_norm": 1e-6},
)
HAIKU = replace(FLAX, variant="Haiku", epsilons=dict.fromkeys(FLAX.epsilons, 1e-5))

ROLES = {
    **dict.fromkeys(("kernel", "w", "scale", "embedding", "embeddings", "negative_slope"), "weight"),
    **dict.fromkeys(("bias", "b", "offset"), "bias"),
    "mean": "mean",
    "var": "variance",
}

# The sub-modules of a cell, for its input side and its hidden side, in the IR's gate order.
CELL_PARTS = (
    ("lstm", ("ii", "if", "ig", "io"), ("hi", "hf", "hg", "ho")),
    ("lstm", ("ii", "if_", "ig", "io"), ("hi", "hf", "hg", "ho")),
    ("lstm", ("dense_i",), ("dense_h",)),
    ("gru", ("ir", "iz", "in"), ("hr", "hz", "hn")),
    ("gru", ("dense_i",), ("dense_h",)),
)


def framework(tensors: Mapping[str, Tensor]) -> Framework:
    """Haiku says w, b and offset where Flax says kernel and bias."""
    leaves = {name.rpartition("/")[2] for name in tensors}
    has_own_names = "offset" in leaves or ("w" in leaves and any("linear" in words(name) for name in tensors))
    return HAIKU if has_own_names and not leaves & {"kernel", "bias"} else FLAX


def layers(tensors: Mapping[str, Tensor]) -> dict[str, Layer]:
    groups = group(tensors)
    cells = {
        parent(path): _cell(parent(path), groups) for path in groups if path.endswith(("ii", "ir", "dense_i"))
    }
    found: dict[str, Layer] = {}
    for path, held in groups.items():
        if cell := cells.get(parent(path)):
            found.setdefault(parent(path), Layer(parent(path), cell.kind, cells=(cell,)))
        else:
            found[path] = _layer(path, held)
    return found


def _layer(path: str, found: Mapping[str, Tensor]) -> Layer:
    tensors, named = by_role(found, ROLES), set(words(path))
    if "embedding" in found or "embeddings" in found:
        return Layer(path, "embedding", tensors)
    if "negative_slope" in found:
        return Layer(path, "prelu", tensors)
    if ("kernel" in found or "w" in found) and tensors["weight"].ndim > 1:
        if "w" in found and named & {"lstm", "gru"}:
            return Layer(path, "unsupported", tensors, problem="a Haiku recurrent cell")
        return linear(path, tensors)
    has_statistics = "mean" in found and "var" in found
    if (
        (has_statistics and ("scale" in found or "bias" in found))
        or {"batch", "norm"} <= named
        or "bn" in named
    ):
        return Layer(path, "batch_norm", tensors)
    if "scale" not in found or found["scale"].ndim != 1:
        return Layer(path, "other", tensors)
    if "rms" in named:
        return Layer(path, "rms_norm", tensors)
    return Layer(path, "layer_norm" if "bias" in tensors or {"layer", "norm"} <= named else "vector", tensors)


def _cell(path: str, groups: Mapping[str, Mapping[str, Tensor]]) -> Cell | None:
    prefix = f"{path}/" if path else ""
    for kind, *sides in CELL_PARTS:
        inputs, hidden = ([groups.get(prefix + name, {}) for name in side] for side in sides)
        if not all("kernel" in part and part["kernel"].ndim == 2 for part in (*inputs, *hidden)):
            continue
        (input_weight, input_bias), (hidden_weight, hidden_bias) = _stack(inputs), _stack(hidden)
        if hidden_weight.shape[0] == hidden_weight.shape[1] * (4 if kind == "lstm" else 3):
            return Cell(
                "lstm" if kind == "lstm" else "gru", input_weight, hidden_weight, input_bias, hidden_bias
            )
    return None


def _stack(gates: list[Mapping[str, Tensor]]) -> tuple[Tensor, Tensor]:
    def rows(*parts: Array) -> Array:
        return np.concatenate([part.T for part in parts])

    kernels = [gate["kernel"] for gate in gates]
    biases = [gate.get("bias") or zeros(gate["kernel"].shape[1]) for gate in gates]
    height = sum(kernel.shape[1] for kernel in kernels)
    return derive((height, kernels[0].shape[0]), rows, *kernels), derive((height,), rows, *biases)
