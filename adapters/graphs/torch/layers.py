"""What each of torch.nn's modules means, as spec entries."""

import re
from collections.abc import Callable

from ...containers.checkpoint import Data, Instance, class_name
from ...errors import RefusedError
from ...ir import activations
from ...wiring import spec

_NO_EFFECT = re.compile(r"\w*Dropout(\dd)?|Identity")
# Hooks that only recompute a weight, which `frameworks.torch` does too.
_WEIGHT_HOOKS = ("torch.nn.utils.weight_norm", "torch.nn.utils.spectral_norm", "torch.nn.utils.prune")

_ACTIVATIONS: dict[str, Callable[[Data], str | None]] = {
    "LeakyReLU": lambda s: f"leaky_relu:{s['negative_slope']}",
    "ELU": lambda s: f"elu:{s['alpha']}",
    "CELU": lambda s: f"celu:{s['alpha']}",
    "GELU": lambda s: "gelu_tanh" if s.get("approximate") == "tanh" else "gelu",
    "Hardtanh": lambda s: f"hard_tanh:{s['min_val']}:{s['max_val']}",
    "Softplus": lambda s: "softplus" if s["beta"] == 1 and s["threshold"] >= 15 else None,
    "Softmax": lambda s: "softmax" if s.get("dim") in (None, -1, 1) else None,
    "LogSoftmax": lambda s: "log_softmax" if s.get("dim") in (None, -1, 1) else None,
}


def kind_of(module: Instance) -> str | None:
    """The class's name if it is torch's own; a user's class of the same name may do anything."""
    kind = module.kind
    if kind.module == "torch.nn.utils.parametrize":
        return kind.name.removeprefix("Parametrized")
    return kind.name if kind.module.startswith("torch.nn.modules.") else None


def refusal(module: Instance, path: str, problem: str) -> RefusedError:
    return RefusedError(
        f"the module '{path or 'at the top'}' ({module.kind}) {problem}, so what it computes is not known. "
        "Export a TorchScript file of the model instead, or describe the wiring with --spec."
    )


def check_hooks(module: Instance, path: str) -> None:
    state = module.attributes
    hooks = [*state.get("_forward_pre_hooks", {}).values(), *state.get("_forward_hooks", {}).values()]
    for hook in hooks:
        if not (isinstance(hook, Instance) and hook.kind.module in _WEIGHT_HOOKS):
            raise refusal(module, path, f"has the forward hook {class_name(hook)}")


def entries(module: Instance, path: str) -> list[spec.Entry]:
    """The entries of one of torch's own layers."""
    kind, state = kind_of(module) or "", module.attributes
    family = re.sub(r"[12]d$", "", kind)
    if _NO_EFFECT.fullmatch(kind):
        return []
    if family in _LAYERS:
        entry = _LAYERS[family](path, state)
    elif kind in _ACTIVATIONS or activations.lookup(kind):
        name = _ACTIVATIONS[kind](state) if kind in _ACTIVATIONS else kind
        entry = spec.Activation(activation=activations.show(activations.parse(name, path))) if name else None
    else:
        is_attention = "Attention" in kind or "Transformer" in kind
        raise refusal(module, path, "is attention" if is_attention else "is of no supported kind")
    if entry is None:
        raise refusal(module, path, "has settings that are not supported")
    return [entry]


def sizes(value: Data) -> Data:
    """torch takes one number, or a list of one, for all axes."""
    values = list(value) if isinstance(value, tuple | list) else [value]
    return values[0] if len(values) == 1 else values


def pool(kind: str, size: Data, stride: Data, padding: Data, counts_padding: bool = True) -> spec.Entry:
    if kind == "max":
        return spec.MaxPool(size=sizes(size), stride=sizes(stride or size), padding=sizes(padding))
    return spec.AveragePool(
        size=sizes(size), stride=sizes(stride or size), padding=sizes(padding), count_padding=counts_padding
    )


def _conv(path: str, state: Data) -> spec.Entry | None:
    settings = {key: sizes(state[key]) for key in ("stride", "padding", "dilation", "groups")}
    return spec.Conv(weights=path, **settings) if state.get("padding_mode", "zeros") == "zeros" else None


def _pool(kind: str, state: Data) -> spec.Entry | None:
    unusual = any(state.get(key) for key in ("ceil_mode", "return_indices", "divisor_override"))
    if unusual or sizes(state.get("dilation", 1)) not in (1, [1, 1]):
        return None
    return pool(
        kind, state["kernel_size"], state["stride"], state["padding"], state.get("count_include_pad", True)
    )


def _layer_norm(kind: type[spec.LastAxesNorm], path: str, state: Data) -> spec.Entry:
    weights = path if state["elementwise_affine"] else None
    return kind(weights=weights, epsilon=state["eps"] or 2.0**-23, axes=len(state["normalized_shape"]))


def _is_global(state: Data) -> bool:
    return sizes(state["output_size"]) in (1, [1, 1])


_LAYERS: dict[str, Callable[[str, Data], spec.Entry | None]] = {
    "Linear": lambda path, s: spec.Dense(weights=path),
    "Conv": _conv,
    "BatchNorm": lambda path, s: (
        spec.BatchNorm(weights=path, epsilon=s["eps"]) if s["track_running_stats"] else None
    ),
    "LayerNorm": lambda path, s: _layer_norm(spec.LayerNorm, path, s),
    "RMSNorm": lambda path, s: _layer_norm(spec.RmsNorm, path, s),
    "PReLU": lambda path, s: spec.PRelu(weights=path),
    "Embedding": lambda path, s: spec.Embedding(weights=path) if s["max_norm"] is None else None,
    "Flatten": lambda path, s: spec.Flatten() if (s["start_dim"], s["end_dim"]) == (1, -1) else None,
    "Unflatten": lambda path, s: (
        spec.Reshape(shape=list(s["unflattened_size"])) if s["dim"] in (1, -1) else None
    ),
    "MaxPool": lambda path, s: _pool("max", s),
    "AvgPool": lambda path, s: _pool("average", s),
    "AdaptiveAvgPool": lambda path, s: spec.GlobalAveragePool(keep=True) if _is_global(s) else None,
    "AdaptiveMaxPool": lambda path, s: spec.GlobalMaxPool(keep=True) if _is_global(s) else None,
    **dict.fromkeys(("LSTM", "LSTMCell"), lambda path, s: spec.Lstm(weights=path)),
    **dict.fromkeys(("GRU", "GRUCell"), lambda path, s: spec.Gru(weights=path)),
}
