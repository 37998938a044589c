"""Activations that a trainer pickled as code: a torch class, a JAX function, or a partial of either."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from .. import ir
from ..decisions import Basis, Claim
from ..formats.containers.checkpoint import Data, Global, Instance, class_name, dig
from ..formats.weights.layers import Layer
from ..ir import activations
from .parts import Claims, PolicyBuilder

# Each framework's package, with the dialect in which its names are read.
_DIALECTS = {"torch": "torch", "jax": "flax", "flax": "flax", "tensorflow": "keras2"}
# The keywords of an activation that are its parameters, in the IR's order.
_KEYWORDS = {
    "leaky_relu": ("negative_slope",),
    "elu": ("alpha",),
    "celu": ("alpha",),
    "hard_tanh": ("min_val", "max_val"),
}


class Nonlinearity(Struct, frozen=True):
    """What follows each hidden layer. With `is_prelu` it is torch's PReLU, whose slopes are stored."""

    claims: Claims
    is_prelu: bool = False

    def mlp(
        self,
        net: PolicyBuilder,
        x: ir.Value,
        layers: Sequence[Layer],
        activate_last: bool,
        epsilon: float | None = None,
    ) -> ir.Value:
        """As `PolicyBuilder.mlp`."""
        if not self.is_prelu:
            return net.mlp(x, layers, self.claims, activate_last, epsilon)
        for layer in layers:
            if layer.kind == "vector":
                x = net.layer("prelu", x, weights=layer.path)
            else:
                x = net.mlp(x, [layer], (), activate_last=False, epsilon=epsilon)
        return x


def read(stored: Data, setting: str) -> Nonlinearity:
    """The activation that a setting holds. One that is not understood must be overruled by a flag."""
    arguments, keywords = (), {}
    if isinstance(stored, Instance) and str(stored.kind) == "functools.partial":
        stored, arguments, keywords = stored.state[:3]
    function = _function(stored)
    dialect = _DIALECTS.get(function.module.partition(".")[0])
    if dialect is None:
        return _not_read(setting, f"the custom function or class {function.name}")
    if function.name == "PReLU":
        return Nonlinearity(_not_read(setting, "PReLU after a convolution").claims, is_prelu=True)
    activation = activations.lookup(function.name, dialect)
    if activation is None:
        return _not_read(setting, function.name)
    kind, names = activation.kind, _KEYWORDS.get(activation.kind, ())
    given = dict(zip(names, arguments, strict=False)) | dict(keywords or {})
    given.pop("inplace", None)
    if kind in ("gelu", "gelu_tanh") and "approximate" in given:
        kind = "gelu_tanh" if given.pop("approximate") in ("tanh", True) else "gelu"
    if len(arguments) > len(names) or given.keys() - set(names):
        return _not_read(setting, f"{function.name} with the arguments {[*arguments, *(keywords or ())]}")
    parameters = [given.get(name, usual) for name, usual in zip(names, activation.parameters, strict=False)]
    chosen = activations.make(kind, *(parameters or activation.parameters))
    return Nonlinearity([Claim(chosen, Basis.CHECKPOINT, f"{setting} in the checkpoint")])


def _function(stored: Data) -> Global:
    """Where a callable comes from. JAX pickles its own functions by value, inside jit and custom_jvp."""
    for _ in range(3):
        if isinstance(stored, Instance) and stored.kind.name in ("PjitFunction", "custom_jvp"):
            stored = dig(stored, "fun")
    if isinstance(stored, Global):
        return stored
    if isinstance(stored, Instance) and stored.kind.name == "_make_function":
        code, scope = stored.arguments[:2]
        _file, name, *_ = (text for text in code.arguments if isinstance(text, str))
        return Global(str(scope.get("__name__")), name)
    return Global("__main__", class_name(stored))


def _not_read(setting: str, what: str) -> Nonlinearity:
    problem = (
        f"{setting} in the checkpoint is {what}, which is not supported. If it equals a known activation, "
        "name that with --activation; otherwise describe the network with --spec."
    )
    return Nonlinearity([Claim(activations.RELU, Basis.CHECKPOINT, problem=problem)])
