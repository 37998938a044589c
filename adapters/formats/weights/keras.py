"""Keras's two ways of storing weights: named, in the legacy .h5, and numbered, under `vars`."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np
from msgspec.structs import replace

from ...errors import RefusedError
from ...ir.ops import GATES
from ...ir.tensor import Array, Tensor, derive
from ..containers.checkpoint import Checkpoint, Data, Keys, dig, leaves, natural
from . import keras1
from .finite import as_weight
from .keras_config import (
    BIN_BOUNDS,
    POWER_ITERATION,
    RENORM_STATISTICS,
    Described,
    config_layers as config_layers,
    named_layers,
    release,
    stored_layers,
)
from .layers import Cell, Framework, Layer, Weights, by_role, clean_path, group, join, linear, zeros

KERAS = Framework(
    name="keras",
    dialect="keras",
    out_first=False,
    channels="last",
    conv_padding="valid",
    epsilons={"batch_norm": 1e-3, "layer_norm": 1e-3, "rms_norm": 1e-6},
)

ROLES = {
    **dict.fromkeys(("kernel", "gamma", "scale", "alpha", "embeddings"), "weight"),
    **dict.fromkeys(("bias", "beta"), "bias"),
    **dict.fromkeys(("moving_mean", "mean"), "mean"),
    **dict.fromkeys(("moving_variance", "variance"), "variance"),
}

# The variables of each class in stored order. Those that a layer lacks shift the numbers of the rest.
_VARIABLES = {
    **dict.fromkeys(("dense", "conv1d", "conv2d"), ("kernel", "bias")),
    **dict.fromkeys(("lstm", "gru", "rnn"), ("kernel", "recurrent_kernel", "bias")),
    "batch_normalization": ("gamma", "beta", "moving_mean", "moving_variance"),
    "layer_normalization": ("gamma", "beta"),
    "rms_normalization": ("scale",),
    "normalization": ("mean", "variance", "count"),
    "p_re_lu": ("alpha",),
    "embedding": ("embeddings",),
}
# These are named only where a config describes them, since by their shapes they would pass for other layers.
_DESCRIBED_VARIABLES = {
    **_VARIABLES,
    **dict.fromkeys(
        ("einsum_dense", "conv3d", *(f"conv{n}d_transpose" for n in (1, 2, 3))), ("kernel", "bias")
    ),
    **dict.fromkeys((f"conv_lstm{n}d" for n in (1, 2, 3)), _VARIABLES["rnn"]),
    "spectral_normalization": POWER_ITERATION,
    **dict.fromkeys(("depthwise_conv1d", "depthwise_conv2d"), ("depthwise_kernel", "bias")),
    **dict.fromkeys(
        ("separable_conv1d", "separable_conv2d"), ("depthwise_kernel", "pointwise_kernel", "bias")
    ),
    **dict.fromkeys(("simple_rnn", "lstm_cell", "gru_cell", "simple_rnn_cell"), _VARIABLES["rnn"]),
    "group_normalization": ("gamma", "beta"),
    "attention": ("scale", "concat_score_weight"),
    "additive_attention": ("scale",),
}
_CONTAINERS = ("layers", "_layer_checkpoint_dependencies", "cell")


def framework(version: str | None) -> Framework:
    if release(version) >= (3,):
        return KERAS
    return replace(
        KERAS, dialect="keras2", gate="hard_sigmoid:0.2" if release(version) < (2, 3) else "sigmoid"
    )


def weights(checkpoint: Checkpoint) -> Weights:
    root = checkpoint.tree.get("model_weights", checkpoint.tree)
    kind = framework(checkpoint.extras.keras_version)
    if "layer_names" in root.attributes:
        names = [name for name in root.attributes["layer_names"] if name]
        named = list(_named(root, names))
        tensors = _checked({path: tensor for path, _, tensor in named})
        if keras1.wrote(root, names):
            kind = framework("1.2")
        _refuse_quantised(checkpoint.name, tensors)
        is_flat = all(name.count("/") == 1 for name in tensors)
        return Weights(
            checkpoint.name,
            kind,
            tensors,
            layers(tensors),
            "run" if is_flat else "made",
            (*names,),
            former_names={former: path for path, former, _ in named if former != path},
        )
    stored = {".".join(keys): (keys, group) for keys, group in _variable_groups(root, checkpoint.name)}
    if not stored:
        raise RefusedError(
            f"{checkpoint.name} is an HDF5 file of data sets, not a model: it has no Keras layers. "
            "Point --checkpoint at a file from model.save or model.save_weights."
        )
    config = checkpoint.extras.keras_config
    described = stored_layers(config, release(checkpoint.extras.keras_version)) if config else {}
    tensors, aliases = {}, dict[str, str]()
    for keys, variables in sorted(stored.values(), key=lambda entry: natural("/".join(entry[0]))):
        identifier = join(*(key for key in keys if key not in _CONTAINERS))
        layer = described.get(re.sub(r"(?<=/)_", "", identifier))
        path = layer.path if layer else identifier
        if layer and (mode := dig(layer.settings, "dtype", "config", "mode")):
            raise _quantised(checkpoint.name, path, str(mode))
        aliases.setdefault(path, variables.attributes.get("name", ""))
        held = _in_order(variables)
        for name, tensor in zip(_variable_names(keys, held, layer), held, strict=True):
            tensors[join(path, name)] = tensor
    tensors = _checked(tensors)
    _refuse_quantised(checkpoint.name, tensors)
    found = {path: replace(layer, alias=aliases[path]) for path, layer in layers(tensors).items()}
    return Weights(checkpoint.name, kind, tensors, found, modules=tuple(aliases))


def with_own_variables(found: Weights, checkpoint: Checkpoint) -> Weights:
    """Also those that a subclassed model holds outside any layer, whose use only its code tells."""
    held = _in_order(checkpoint.tree.get("vars", {}))
    own = _checked({f"variable_{place}": tensor for place, tensor in enumerate(held)})
    return replace(found, tensors={**found.tensors, **own})


def _refuse_quantised(name: str, tensors: Mapping[str, Tensor]) -> None:
    """Without a config, the tensors show it: an integer matrix, or float8's scales and histories."""
    for path, found in group(tensors).items():
        if any(x.ndim > 1 and x.dtype in ("int8", "uint8") for x in found.values()):
            raise _quantised(name, path, "integer weights")
        if [x.ndim for x in found.values()][-6:] == [0, 1] * 3 or "kernel_amax_history" in found:
            raise _quantised(name, path, "float8")


def _quantised(name: str, path: str, mode: str) -> RefusedError:
    return RefusedError(
        f"the layer '{path}' in {name} is quantised ({mode}), and quantised Keras layers are not read. "
        "Save the model before calling quantize(); --precision int8 then stores its weights in 8 bits."
    )


def _checked(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: as_weight(tensor, name) for name, tensor in tensors.items()}


def _named(root: Data, names: list[str]) -> Iterator[tuple[str, str, Tensor]]:
    """Each weight with its path, and the path that it has under its own name, such as `dense_1/dense_1_W`.

    A layer's group holds its weights under their scopes; a nested model is one group of many owners.
    """
    for name in names:
        holder = dig(root, *name.split("/"))
        modern = keras1.modern_names(name, holder)
        scopes = _scopes(modern)
        is_nested = len({tuple(scope) for scope in scopes.values()}) > 1
        for weight, scope in scopes.items():
            tensor = dig(holder, *weight.split("/"))
            if not isinstance(tensor, Tensor):
                raise RefusedError(
                    f"the weight '{weight}' is listed but missing, so the file is incomplete. Save it again."
                )
            inner = scope[scope.index(name) + 1 :] if name in scope else scope
            path = clean_path(join(name, *(inner if is_nested else ()), _leaf(modern[weight])))
            yield path, path if modern[weight] == weight else clean_path(join(name, _leaf(weight))), tensor


def _leaf(weight: str) -> str:
    return re.sub(r"(_\d+)?(:\d+)?$", "", weight.rpartition("/")[2])


def _scopes(names: Mapping[str, str]) -> dict[str, list[str]]:
    """The scopes of each weight. A recurrent cell's is left out, unless it tells stacked cells apart."""
    scopes = {weight: name.split("/")[:-1] for weight, name in names.items()}
    owners = {
        tuple(scope): tuple(part for part in scope if not re.fullmatch(r"\w*_cell(_\d+)?", part))
        for scope in scopes.values()
    }
    counts = Counter(owners.values())
    return {
        weight: scope if counts[owners[tuple(scope)]] > 1 else list(owners[tuple(scope)])
        for weight, scope in scopes.items()
    }


def _variable_groups(root: Data, name: str) -> Iterator[tuple[Keys, Data]]:
    found: list[tuple[Keys, Data]] = []

    def skip(keys: Keys, node: Data) -> bool:
        parts = tuple(re.split(r"\\", "\\".join(keys)))  # some releases wrote backslashes on Windows
        if parts[-1] == "vars" and len(parts) > 1:
            found.append((parts[:-1], node))
        return parts[-1] in ("vars", "seed_generator") or bool(
            re.match("optimizer|_?(compile_)?metrics|_?loss", parts[0])
        )

    for _ in leaves(root, name, skip):
        pass
    return iter(found)


def _in_order(variables: Data) -> list[Tensor]:
    return [variables[str(i)] for i in range(len(variables))]


def _variable_names(keys: Keys, tensors: list[Tensor], layer: Described | None) -> list[str]:
    if layer and layer.kind in _DESCRIBED_VARIABLES:
        names = _described_variables(layer)
    else:
        names = list(_VARIABLES.get(_stored_kind(keys, tensors), ()))
    if len(tensors) == len(names) - 1 and (
        names[-1] == "bias" or (layer and layer.settings.get("rms_scaling"))
    ):
        names.pop()
    return names if len(names) == len(tensors) else [f"variable_{i}" for i in range(len(tensors))]


def _described_variables(layer: Described) -> list[str]:
    settings = layer.settings
    is_held = {
        "gamma": settings.get("scale") is not False,
        "beta": settings.get("center") is not False,
        "scale": settings.get("use_scale") is not False,
        "concat_score_weight": settings.get("score_mode") == "concat",
    }
    names = [name for name in _DESCRIBED_VARIABLES[layer.kind] if is_held.get(name, True)]
    return [*names, *RENORM_STATISTICS] if settings.get("renorm") else names


def _stored_kind(keys: Keys, tensors: list[Tensor]) -> str:
    kind = re.sub(r"_\d+$", "", keys[-2] if keys[-1] == "cell" and len(keys) > 1 else keys[-1])
    if kind in _VARIABLES or keys[-2:-1] == ("layers",):
        return kind
    # A subclassed model stores its layers under its attributes' names, so only the shapes tell.
    by_ranks = {
        (2,): "dense",
        (2, 1): "dense",
        (1, 1): "layer_normalization",
        (1,) * 4: "batch_normalization",
    }
    return "rnn" if keys[-1] == "cell" else by_ranks.get(tuple(tensor.ndim for tensor in tensors), kind)


def with_stated_statistics(weights: Weights, model: Data) -> Weights:
    """Add what `adapt` may have learned but only the config holds, so that a spec can name it."""
    stated, bounds = {}, {}
    for path, layer in named_layers(model):
        kind, config = layer["class_name"], layer["config"]
        if kind == "Normalization" and config.get("mean") is not None:
            tensors = {role: _stated_tensor(config[role]) for role in ("mean", "variance")}
            stated[path] = Layer(path, "standardize", tensors)
        elif kind == "Discretization" and config.get("bin_boundaries"):
            bounds[join(path, BIN_BOUNDS)] = _stated_tensor(config["bin_boundaries"])
    return replace(
        weights, tensors={**weights.tensors, **_checked(bounds)}, layers={**weights.layers, **stated}
    )


def _stated_tensor(written: Data) -> Tensor:
    if isinstance(written, dict):
        written = written["items"] if "items" in written else written["config"]["value"]
    return Tensor.of(np.asarray(written, np.float32))  # as Keras converts it


def layers(tensors: Mapping[str, Tensor]) -> dict[str, Layer]:
    return {path: _layer(path, found) for path, found in group(tensors).items()}


def _layer(path: str, found: Mapping[str, Tensor]) -> Layer:
    tensors = by_role(found, ROLES)
    found = keras1.joined_gates(found)
    if keras1.CONVOLUTION in found:
        problem = "a Keras 1 convolution, whose kernel's layout depends on a backend that is not recorded"
        return Layer(path, "unsupported", problem=problem)
    if "recurrent_kernel" in found:
        return _recurrent(path, found)
    if "kernel" in found and found["kernel"].ndim > 1:
        return linear(path, tensors)
    if "moving_mean" in found:
        return Layer(path, "batch_norm", tensors)
    if "gamma" in found or "beta" in found:
        return Layer(path, "layer_norm", tensors)
    if "variance" in found:
        return Layer(path, "standardize", tensors)
    if "alpha" in found:
        return Layer(path, "prelu", tensors)
    if "embeddings" in found:
        return Layer(path, "embedding", tensors)
    return Layer(path, "rms_norm" if list(found) == ["scale"] else "other", tensors)


def swap_gru_gates(rows: Array) -> Array:
    """Between Keras's z, r, h and the IR's r, z, n; it is its own inverse."""
    first, second, third = np.split(rows, 3)
    return np.concatenate([second, first, third])


def _recurrent(path: str, found: Mapping[str, Tensor]) -> Layer:
    kernel, hidden = found["kernel"], found["recurrent_kernel"]
    kinds = {gates * hidden.shape[0]: kind for kind, gates in GATES.items()} if hidden.ndim == 2 else {}
    if not kinds or hidden.shape[1] not in kinds:
        return Layer(path, "unsupported", problem="a recurrent layer that is no LSTM, GRU or SimpleRNN")
    units, height = hidden.shape
    bias = found.get("bias") or zeros(height)
    if bias.shape not in ((height,), (2, height)):
        return Layer(path, "unsupported", problem="a CuDNN recurrent layer")
    order = swap_gru_gates if height == 3 * units else np.asarray
    cell = Cell(
        kind=kinds[height],
        input_weight=derive(kernel.shape[::-1], lambda w: order(w.T), kernel),
        hidden_weight=derive((height, units), lambda w: order(w.T), hidden),
        input_bias=derive((height,), lambda b: order(b.reshape(-1, height)[0]), bias),
        hidden_bias=derive((height,), lambda b: order(b[1]), bias) if bias.ndim == 2 else zeros(height),
        reset_after=bias.ndim == 2 or "bias" not in found,
    )
    return Layer(path, cell.kind, cells=(cell,))
