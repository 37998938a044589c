"""What a trainer's checkpoint or config says of its network."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ...decisions import Basis, Claim
from ...errors import RefusedError
from ...formats.configs.config import Config
from ...formats.containers.checkpoint import Data
from ...formats.weights.layers import Layer, Weights
from ...ir import activations, ops

Claims = Sequence[Claim[ops.Activation]]

# The flags that settle most of a trainer's doubts.
ACTIONS = ("--actions", "SPACE")
CONFIG = ("--config", "FILE")
EXPECT = ("--expect", "FILE.npz")


def reads(layer: Layer, weights: Weights) -> int:
    """The width that a dense or recurrent layer takes."""
    if layer.cells:
        return layer.cells[0].input_weight.shape[1]
    return layer.tensor("weight").shape[-1 if weights.framework.out_first else 0]


def recorded(name: Data, where: str, dialect: str = "torch") -> Claims:
    """The activation that the checkpoint names, or would have named had it not been the default."""
    return Config("the checkpoint", Basis.CHECKPOINT, {}).claim(where, str(name or "identity"), dialect)


def configured(config: Config | None, key: str, default: str, trainer: str) -> Claims:
    """The activation in a run's config, above the trainer's default."""
    why = f"that is {trainer}'s default and no config says otherwise"
    claims = [Claim(activations.parse(default, trainer), Basis.DEFAULT, why)]
    return [*config.claim(key, config.get(key), trainer), *claims] if config else claims


def check_sizes(config: Config | None, key: str, layers: Iterable[Layer], name: str) -> None:
    """Refuse a config that belongs to another run."""
    said = config.get(key) if config else None
    widths = [layer.tensor("weight").shape[0] for layer in layers if layer.kind == "dense"]
    if config and isinstance(said, list) and -1 not in said and said != widths:
        raise RefusedError(
            f"{config.name} contradicts the weights: {key} is {said}, but {name} has hidden layers of "
            f"{widths}. Give the config of this run with --config, or use --no-config."
        )


def unknown(kind: str, name: object, source: str) -> RefusedError:
    return RefusedError(
        f"{source} uses the {kind} {name}, which is not supported and is never approximated. Describe the "
        "network with --spec if only its layers differ, or use the library's own export."
    )


def custom(kind: str, name: object, source: str) -> RefusedError:
    """For a network that its user wrote in torch, and that a trace can therefore follow."""
    return RefusedError(
        f"{source} uses the {kind} {name}, which is not supported and is never approximated. Give its code "
        "with --model FILE.py:EXPRESSION, which exports just what that code computes, or describe the "
        "network with --spec if only its layers differ."
    )
