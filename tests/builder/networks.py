"""Small networks, written as specs, that between them reach every form that some engine gets wrong."""

import json

from tests.plain_weights import cell, dense, saved
from tests.support import rows


def _mlp(activation):
    layers = [{"op": "dense", "weights": "fc", "activation": activation}]
    return [5], layers, dense("fc", 5, 6)


def _recurrent(kind, shape, **settings):
    return (
        shape,
        [{"op": kind, "weights": "cell", **settings}],
        cell("cell", 4 if kind == "lstm" else 3, 5, 6),
    )


def _masked():
    layers = [
        {"op": "reduce", "kind": "sum", "axes": [1], "name": "total"},
        {"op": "compare", "relation": "greater", "from": ["total", 0], "name": "mask"},
        {"op": "lstm", "weights": "cell", "sequence": "all", "masked": True, "from": ["obs", "mask"]},
    ]
    return [4, 5], layers, cell("cell", 4, 5, 6)


def _image(pool):
    conv = {"op": "conv", "weights": "conv", "padding": 1, "activation": "relu"}
    layers = [conv, {"size": 3, "stride": 2, "padding": 1, **pool}, {"op": "flatten"}]
    layers.append({"op": "dense", "weights": "fc"})
    return [2, 6, 8], layers, {"conv.weight": (3, 2, 3, 3), "conv.bias": (3,), **dense("fc", 36, 6)}


def _attention():
    layers = []
    for part in "qkv":
        layers.append({"op": "dense", "weights": f"to_{part}", "from": "obs"})
        layers.append({"op": "reshape", "shape": [4, 2, 3]})
        layers.append({"op": "transpose", "axes": [1, 0, 2], "name": part})
    layers += [
        {"op": "attention", "from": ["q", "k", "v"], "causal": True},
        {"op": "transpose", "axes": [1, 0, 2]},
        {"op": "reshape", "shape": [4, 6]},
        {"op": "layer_norm"},
        {"op": "reduce", "kind": "mean", "axes": [0]},
    ]
    return [4, 5], layers, dense("to_q", 5, 6) | dense("to_k", 5, 6) | dense("to_v", 5, 6)


def _folded():
    """Between the fold and the unfold, the batch is four times the model's."""
    layers = [
        {"op": "fold"},
        {"op": "reshape", "shape": [2, 5]},
        {"op": "lstm", "weights": "cell", "sequence": "last"},
        {"op": "unfold", "count": 4},
    ]
    return [4, 10], layers, cell("cell", 4, 5, 6)


# The input's shape, the layers before a dense head that reads 6 numbers, and the shapes of their weights.
NETWORKS = {
    "gelu": _mlp("gelu"),
    "gelu_tanh": _mlp("gelu_tanh"),
    "mish": _mlp("mish"),
    "layer_norm": ([6], [{"op": "layer_norm", "weights": "norm"}], {"norm.weight": (6,), "norm.bias": (6,)}),
    "constant": (
        [3],
        [{"op": "constant", "weights": "token", "name": "row"}, {"op": "concat", "from": ["obs", "row"]}],
        {"token": (3,)},
    ),
    "max_pool": _image({"op": "max_pool"}),
    "average_pool": _image({"op": "average_pool", "count_padding": True}),
    "average_of_pixels": _image({"op": "average_pool", "count_padding": False}),
    "lstm_step": _recurrent("lstm", [5]),
    "gru_step": _recurrent("gru", [5]),
    "lstm_sequence": _recurrent("lstm", [4, 5], sequence="last"),
    "gru_sequence": _recurrent("gru", [4, 5], sequence="last"),
    "gru_every_step": _recurrent("gru", [4, 5], sequence="all", reset_after=False),
    "gru_long_sequence": _recurrent("gru", [130, 5], sequence="last"),
    "hard_gates": _recurrent("lstm", [4, 5], sequence="all", gate_activation="hard_sigmoid"),
    "masked_steps": _masked(),
    "attention": _attention(),
    "folded_steps": _folded(),
}


def written(name, folder, shape=None):
    """The checkpoint's path, and the options that read it."""
    usual, layers, shapes = NETWORKS[name]
    shapes = shapes | dense("head", 6, 3)
    weights = {key: rows(*size, seed=seed, scale=0.5) for seed, (key, size) in enumerate(shapes.items())}
    spec = {"inputs": {"obs": shape or usual}, "layers": [*layers, {"op": "dense", "weights": "head"}]}
    (folder / f"{name}.spec.json").write_text(json.dumps(spec))
    return saved(weights, folder, f"{name}.safetensors"), {"spec": folder / f"{name}.spec.json"}
