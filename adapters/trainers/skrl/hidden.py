"""The activation after each hidden layer of a skrl model: what its config names, and what skrl built."""

from collections.abc import Sequence

from ... import ir
from ...decisions import Basis, Claim
from ...errors import RefusedError
from ...formats.containers.checkpoint import Data
from ...formats.weights.layers import Layer, parent
from ...ir import activations
from .. import parts
from ..parts import PolicyBuilder
from ..parts.section import Section
from .expressions import ACTIVATIONS

_NONE = [Claim(activations.IDENTITY, Basis.CHECKPOINT)]


def for_each(named: Data, count: int) -> list[Data]:
    """One name for each layer, from a name, a list of one, an empty list, or a full list."""
    listed = named if isinstance(named, list) else [named]
    return listed if len(listed) > 1 else (listed or [None]) * count


def unnamed_claims(net: PolicyBuilder, layers: Sequence[Layer]) -> list[parts.Claims]:
    """The evidence on the activation after each layer, where no config names any."""
    default = parts.configured(None, "", "elu", "Isaac Lab")
    return [_NONE if _has_activation(net, layer) is False else default for layer in layers]


def named_claims(
    net: PolicyBuilder, settings: Section, layers: Sequence[Layer], named: Sequence[Data], stage: ir.Stage
) -> list[parts.Claims]:
    """The evidence on the activation after each layer, given the names in these settings."""
    assert settings.config
    config = settings.config
    if len(named) != len(layers):
        raise RefusedError(
            f"{config.name} contradicts the weights: {settings.path} has {len(named)} hidden layers, but "
            f"{net.weights.name} has {len(layers)}. Give the config of this run with --config, or use "
            "--no-config."
        )
    follows = [_has_activation(net, layer) for layer in layers]
    # A fork or a later release may know more names, which shows in the numbering.
    built = {name for name, has in zip(named, follows, strict=True) if has}
    found: list[parts.Claims] = []
    for layer, name, has in zip(layers, named, follows, strict=True):
        is_known = str(name).lower() in ACTIVATIONS or name in built
        if name and is_contained(layer) and (has is False or not is_known):
            text = f"{config.name} names the activation '{name}', but skrl built none, so none is exported"
            net.note("warning", stage, text)
            found.append(_NONE)
        else:
            found.append(config.claim("activations", str(name or "identity"), "torch"))
    return found


def is_contained(layer: Layer) -> bool:
    """Whether skrl built this layer from a config's `network`."""
    return parent(layer.path).endswith("_container")


def _has_activation(net: PolicyBuilder, layer: Layer) -> bool | None:
    """Whether a container's numbering leaves room for an activation after this layer, where that shows."""
    container, _, number = layer.path.rpartition("/")
    siblings = net.weights.under(container)
    if not is_contained(layer) or layer is siblings[-1]:
        return None
    following = siblings[siblings.index(layer) + 1]
    room = int(following.path.rpartition("/")[2]) - int(number) - 1
    is_flattened = layer.kind == "conv" and following.kind == "dense"
    return room > (1 if is_flattened else 0)
