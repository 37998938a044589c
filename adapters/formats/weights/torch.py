"""torch's state_dict names, including what weight norm, spectral norm and pruning leave behind."""

import re
from collections.abc import Mapping
from functools import partial

import numpy as np

from ...ir.tensor import Array, Tensor, derive
from ..containers.checkpoint import Data, Instance
from .layers import Cell, Framework, Layer, by_role, group, linear, zeros

TORCH = Framework(
    name="torch",
    dialect="torch",
    out_first=True,
    channels="first",
    conv_padding="valid",
    epsilons={"batch_norm": 1e-5, "layer_norm": 1e-5, "rms_norm": 2.0**-23},
)

ROLES = {"weight": "weight", "bias": "bias", "running_mean": "mean", "running_var": "variance"}
_PARAMETRIZED = {"original0": "_g", "original1": "_v", "original": "_orig", "0/_u": "_u", "0/_v": "_v"}
# The cosine between u and W v that power iteration reaches, less what an optimiser's step may cost.
_ALIGNED = 0.99
# In evaluation mode a noisy layer is the dense layer of its means.
_MEANS = {"weight": ("weight_mu", "mu_weight", "mu_W", "w_mu"), "bias": ("bias_mu", "mu_bias", "b_mu")}
_NOISE = re.compile(
    r"(weight|bias|w|b)_(sigma|eps|epsilon)|(sigma|eps|epsilon)_(weight|bias|W|p|q|input|output)"
)


def layers(tensors: Mapping[str, Tensor], objects: Mapping[str, Data] = {}) -> dict[str, Layer]:
    """`objects` are the pickled modules by path, if the file has them."""
    groups = group({_unparametrized(name): tensor for name, tensor in tensors.items()})
    return {
        path: _layer(path, _effective(found, _hook_dims(objects.get(path)))) for path, found in groups.items()
    }


def _hook_dims(module: Data) -> dict[str, int]:
    """The `dim` of each weight that a hook of a pickled module computes."""
    hooks = module.attributes.get("_forward_pre_hooks", {}).values() if module else ()
    settings = [hook.attributes for hook in hooks if isinstance(hook, Instance)]
    return {each["name"]: each["dim"] for each in settings if {"name", "dim"} <= each.keys()}


def is_weight(name: str) -> bool:
    """Whether a tensor's name is one that torch gives to a layer's weight."""
    leaf = name.rpartition("/")[2]
    return "weight" in leaf or leaf in _MEANS["weight"] or "parametrizations/" in name


def is_layer_noise(name: str) -> bool:
    """Whether a tensor is the deviation or the drawn noise of a noisy layer."""
    return _NOISE.fullmatch(name.rpartition("/")[2]) is not None


def _unparametrized(name: str) -> str:
    """The name that the older hook-based utilities give the same tensor."""
    match = re.fullmatch(r"(.*?)parametrizations/(\w+)/(.+)", name)
    return f"{match[1]}{match[2]}{_PARAMETRIZED[match[3]]}" if match and match[3] in _PARAMETRIZED else name


def weight_norm(g: Array, v: Array) -> Array:
    sizes = g.shape or (1,) * v.ndim
    axes = tuple(axis for axis, size in enumerate(sizes) if size == 1)
    return np.asarray(g * v / np.sqrt((v * v).sum(axes, keepdims=True)))


def _spectral_norm(dim: int | None, weight: Array, u: Array, v: Array) -> Array:
    # The stored u and v, not the true singular value, are what torch uses in eval mode.
    matrix = _as_matrix(weight, _spectral_dim(weight, u, v) if dim is None else dim)
    return np.asarray(weight / (u * (matrix * v).sum(1)).sum())


def _as_matrix(weight: Array, dim: int) -> Array:
    return np.moveaxis(weight, dim, 0).reshape(weight.shape[dim], -1)


def _spectral_dim(weight: Array, u: Array, v: Array) -> int:
    """A state_dict does not record it. It is an axis as long as u, and training keeps u along W v."""

    def alignment(dim: int) -> float:
        product = (_as_matrix(weight, dim) * v).sum(1)
        return float((u * product).sum() / (np.sqrt((product * product).sum()) or 1.0))

    dims = [dim for dim, size in enumerate(weight.shape) if size == len(u)] or [0]
    best = max(dims, key=alignment)
    return best if alignment(best) > _ALIGNED else dims[0]


def _effective(found: Mapping[str, Tensor], dims: Mapping[str, int]) -> dict[str, Tensor]:
    """The tensors that the layer computes with."""
    tensors = dict(found)
    for role, spellings in _MEANS.items():
        if means := [name for name in spellings if name in found]:
            tensors.setdefault(role, found[means[0]])
    for name, tensor in found.items():
        base, _, suffix = name.rpartition("_")
        if suffix == "orig" and f"{base}_mask" in found:
            tensors[base] = derive(tensor.shape, np.multiply, tensor, found[f"{base}_mask"])
        elif suffix == "orig" and f"{base}_u" in found and f"{base}_v" in found:
            normalised = partial(_spectral_norm, dims.get(base))
            tensors[base] = derive(tensor.shape, normalised, tensor, found[f"{base}_u"], found[f"{base}_v"])
        elif suffix == "v" and f"{base}_g" in found:
            tensors[base] = derive(tensor.shape, weight_norm, found[f"{base}_g"], tensor)
    return tensors


def _layer(path: str, found: Mapping[str, Tensor]) -> Layer:
    tensors = by_role(found, ROLES)
    if "weight_hh" in found or "weight_hh_l0" in found:
        return _recurrent(path, found)
    if "mean" in tensors and "variance" in tensors and ("weight" in found or "num_batches_tracked" in found):
        return Layer(path, "batch_norm", tensors)
    if "weight" not in tensors:
        if "weight_orig" in found:
            return Layer(
                path, "unsupported", tensors, problem="parametrized by code that the file does not hold"
            )
        return Layer(path, "other", tensors)
    if tensors["weight"].ndim > 1:
        is_norm = "bias" in tensors and tensors["bias"].shape == tensors["weight"].shape
        return Layer(path, "layer_norm", tensors) if is_norm else linear(path, tensors)
    return Layer(path, "layer_norm" if "bias" in tensors else "vector", tensors)


def cell(found: Mapping[str, Tensor], suffix: str = "") -> Cell | None:
    """One LSTM or GRU layer; torch's gate order is the IR's."""
    hidden = found[f"weight_hh{suffix}"]
    rows, units = hidden.shape
    if rows not in (3 * units, 4 * units):
        return None
    biases = [found.get(f"bias_{side}{suffix}") or zeros(rows) for side in ("ih", "hh")]
    return Cell(
        "lstm" if rows == 4 * units else "gru", found[f"weight_ih{suffix}"], hidden, biases[0], biases[1]
    )


def _recurrent(path: str, found: Mapping[str, Tensor]) -> Layer:
    if any(name.endswith("_reverse") for name in found):
        return Layer(path, "unsupported", problem="bidirectional, so it cannot run a step at a time")
    count = sum(bool(re.fullmatch(r"weight_hh_l\d+", name)) for name in found)
    suffixes = [f"_l{i}" for i in range(count)] or [""]
    cells = tuple(filter(None, (cell(found, suffix) for suffix in suffixes)))
    if len(cells) < len(suffixes) or "weight_hr_l0" in found:
        return Layer(path, "unsupported", problem="a plain RNN or an LSTM with a projection")
    return Layer(path, cells[0].kind, cells=cells)
