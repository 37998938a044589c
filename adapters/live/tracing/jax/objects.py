"""Tells which library a JAX model is from. Each is imported only for its own objects."""

from ...kinds import Live, is_a, kind_of
from ..model import Method
from .network import Network


def network_of(thing: Live, method: Method, *, is_live: bool = False) -> Network:
    kind = kind_of(thing)
    if kind == "linen" or is_a(thing, "flax.linen", "Module"):
        from .linen import Linen

        module, variables = thing if kind == "linen" else (thing, None)
        return Linen(module, method, variables)
    if kind == "nnx":
        from .nnx import Nnx

        return Nnx(thing, method)
    if kind == "equinox":
        from .equinox import Equinox

        return Equinox(thing, method)
    if kind == "keras":
        from .keras import Keras

        return Keras(thing, method, is_live=is_live)
    from .function import Function

    return Function(thing, method)
