"""Keras 1's names for weights, such as `dense_1_W`, in the terms of later releases."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from ...ir.tensor import Tensor, derive
from ..containers.checkpoint import Data, dig

CONVOLUTION = "keras1_kernel"

_NAME = re.compile(
    r"(?P<layer>[^/]+?)_(?P<leaf>[WUb](_[ifcozrh])?|gamma|beta|running_mean|running_std|alphas)(_\d+)?(:\d+)?"
)
_LEAVES = {
    "W": "kernel",
    "U": "recurrent_kernel",
    "b": "bias",
    "alphas": "alpha",
    "running_mean": "moving_mean",
    "running_std": "moving_variance",  # despite its name
}
# The gates of an LSTM and of a GRU, in the order in which later releases join them.
_GATES = ("ifco", "zrh")


def wrote(root: Data, layers: Sequence[str]) -> bool:
    listed = (dig(root, *layer.split("/")).attributes.get("weight_names", []) for layer in layers)
    return any(_NAME.fullmatch(name) for names in listed for name in names)


def modern_names(layer: str, holder: Data) -> dict[str, str]:
    """Each weight that a layer's group lists, with the name that Keras 2 would give it."""
    ranks = {
        name: getattr(dig(holder, *name.split("/")), "ndim", None)
        for name in holder.attributes.get("weight_names", [])
    }
    if list(ranks.items()) == [("param_0", 2), ("param_1", 1)]:  # Theano's variables had no names
        return {"param_0": f"{layer}/kernel", "param_1": f"{layer}/bias"}
    return {name: _modern(name, rank) for name, rank in ranks.items()}


def _modern(name: str, rank: int | None) -> str:
    if not (match := _NAME.fullmatch(name)):
        return name
    leaf = _LEAVES.get(match["leaf"], match["leaf"])
    if leaf == "kernel" and rank != 2:
        leaf = CONVOLUTION
    elif leaf == "kernel" and match["layer"].startswith("embedding"):
        leaf = "embeddings"
    return f"{match['layer']}/{leaf}"


def joined_gates(found: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    """A recurrent layer's tensors, which Keras 1 kept one a gate, side by side."""
    for gates in _GATES:
        if set(found) == {f"{leaf}_{gate}" for leaf in "WUb" for gate in gates}:
            return {_LEAVES[leaf]: _joined([found[f"{leaf}_{gate}"] for gate in gates]) for leaf in "WUb"}
    return found


def _joined(parts: Sequence[Tensor]) -> Tensor:
    shape = (*parts[0].shape[:-1], sum(part.shape[-1] for part in parts))
    return derive(shape, lambda *arrays: np.concatenate(arrays, -1), *parts)
