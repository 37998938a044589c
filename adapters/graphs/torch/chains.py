"""The runs of torch's own layers in a pickled module, whose computation the file fixes."""

from collections.abc import Sequence
from typing import NamedTuple

from ... import ir
from ...decisions import first_claim
from ...errors import RefusedError
from ...formats.weights.layers import Weights
from ...formats.weights.models import is_module, path_of
from ...formats.weights.names import is_training_class
from ...guessing.units import RECURRENT
from ...ir import activations, ops, shapes
from ...spec.document import Entry
from ...wiring.assemble import Wiring
from . import modules

MAIN = ("dense", "conv", "embedding", *RECURRENT)
_CONTAINERS = ("Sequential", "ModuleList", "ModuleDict")
_WEIGHTED = {
    "Linear": "dense",
    "Embedding": "embedding",
    "PReLU": "prelu",
    **dict.fromkeys(("LSTM", "LSTMCell"), "lstm"),
    **dict.fromkeys(("GRU", "GRUCell"), "gru"),
}


class Layer(NamedTuple):
    """One of torch's own modules. `outline` is the entry that tells guessing what sort of layer it is."""

    path: str
    outline: Entry


def children_of(weights: Weights, path: str) -> list[str]:
    """A Sequential calls all its children. Another class may hold a loss, which only training calls."""
    module = weights.objects[path]
    return [
        path_of((path, key))
        for key, child in module.attributes["_modules"].items()
        if is_module(child)
        and (modules.kind_of(module) == "Sequential" or not is_training_class(str(child.kind)))
    ]


def forward(chain: Sequence[Layer], net: Wiring, x: ir.Value) -> ir.Value:
    """Its weights are float32, unless x is wider."""
    floats = x.dtype if x.is_float else "float32"
    with shapes.assumptions() as assumed:
        for layer in chain:
            x = modules.Module(net, net.weights.objects[layer.path], layer.path, floats).forward(x)
    net.conditions += assumed
    return x


def recorded(weights: Weights, path: str) -> list[Layer] | None:
    """The layers of a module whose computation the file fixes, or None."""
    module = weights.objects[path]
    kind = modules.kind_of(module)
    if kind is not None and kind not in _CONTAINERS:
        return [Layer(path, _outline(weights, path))] if modules.has_effect(module) else []
    if kind != "Sequential":
        return None
    chain = []
    for child in children_of(weights, path):
        if (found := recorded(weights, child)) is None:
            return None
        chain += found
    return chain


def _outline(weights: Weights, path: str) -> Entry:
    module = weights.objects[path]
    family = modules.family_of(module)
    if family == "Conv":
        return Entry("conv", path, {"groups": module.attributes["groups"]})
    if family in _WEIGHTED:
        return Entry(_WEIGHTED[family], path)
    if family == "Flatten":
        return Entry("flatten")
    if family.endswith("Norm") and path in weights.layers:
        return Entry("layer_norm", path)
    if activation := _as_activation(weights, path):
        return Entry("activation", activation=activations.show(activation))
    return Entry("other")  # guessing only counts it


def _as_activation(weights: Weights, path: str) -> ops.Activation | None:
    """The activation that a module turns out to be, when it is tried on a flat input."""
    if not activations.lookup(modules.kind_of(weights.objects[path]) or ""):
        return None
    x = ir.Row((2,)).input()
    try:
        y = forward([Layer(path, Entry("activation"))], Wiring(weights, first_claim), x)
    except RefusedError:
        return None
    return y.op if isinstance(y.op, ops.Activation) and y.node.inputs == (x,) else None
