"""CleanRL's actors. Their classes are the user's own, so the network is guessed like any state_dict's.

SAC, TD3 and DDPG act with tanh(head) * action_scale + action_bias, and save both tensors.
"""

import numpy as np
from msgspec.structs import replace

from .. import ir, standalone
from ..decisions import Choose, assume
from ..errors import listing
from ..formats.containers.checkpoint import Checkpoint
from ..formats.weights import models
from ..formats.weights.layers import Weights, parent
from ..formats.weights.names import last_part
from ..ir import activations
from ..ir.spaces import Box
from ..ir.tensor import Tensor
from ..reading import Reading, Request
from ..wiring.assemble import NetworkAsRead
from . import Trainer, parts
from .parts.optional_action import with_action

_SCALING = ("action_scale", "action_bias")


def matches(checkpoint: Checkpoint) -> bool:
    paths = models.contents(checkpoint.tree, checkpoint.name).tensors
    return any(path.endswith((*_SCALING, "actor_logstd")) for path in paths)


def read(checkpoint: Checkpoint, request: Request) -> Reading:
    weights = models.choose_model(checkpoint, request.weights, prefer=_holds_scaling)
    scaling = [path for path in weights.tensors if path.endswith(_SCALING)]
    guess = standalone.read_weights(
        checkpoint, request, weights, dict.fromkeys(scaling, "applied to the action after the network")
    )

    def build(choose: Choose) -> NetworkAsRead:
        as_read = guess.build(choose)
        network = as_read.network
        if any(path.endswith("actor_logstd") for path in weights.tensors):
            network = _without_wrappers(network, request, choose)
        if unapplied := [path for path in scaling if path in as_read.left_out]:
            network = _with_scaled_action(network, weights, unapplied, choose, request.spec is not None)
        return replace(as_read, network=network)

    return Reading(weights, build, "cleanrl")


def _without_wrappers(network: ir.Network, request: Request, choose: Choose) -> ir.Network:
    """Continuous PPO normalises observations in the environment, and saves none of the statistics."""
    if not (request.no_normalizer or request.spec):
        why = "this looks like CleanRL's continuous PPO, whose NormalizeObservation wrapper is not saved"
        remedy = "Say --normalizer none if the run had no such wrapper, or if you will apply its statistics."
        what = "that observations were not normalised"
        assume(choose, "normalizer", what, why, remedy, flags=("--normalizer", "none"))
    duty = ir.Note("caller", "network", "apply the run's wrappers to observations, and clip the action")
    return replace(network, notes=(*network.notes, duty))


def _holds_scaling(paths: list[str]) -> bool:
    """Of a saved tuple of an actor and its critics, only the actor does."""
    return any(path.endswith(_SCALING) for path in paths)


def _with_scaled_action(
    network: ir.Network, weights: Weights, paths: list[str], choose: Choose, is_stated: bool
) -> ir.Network:
    """With `is_stated`, a spec has said what the network is."""
    logits = network.output("logits")
    found = {last_part(path): weights.tensors[path] for path in paths}
    is_pair = sorted(found) == sorted(_SCALING) and len({parent(path) for path in paths}) == 1
    width = logits.value.width if logits and logits.value.rank == 2 else None
    if not (logits and width and is_pair and all(x.size in (1, width) for x in found.values())):
        why = f"{listing(paths)} are saved with it, but not as a scale and a bias of its width"
        remedy = "Give the model's code with --model, or describe it with --spec."
        if not is_stated:
            assume(
                choose,
                "action_settings",
                "that the head is not scaled",
                why,
                remedy,
                flags=("--spec", "FILE"),
            )
        return network
    scale, bias = (found[name].reshape(found[name].size) for name in _SCALING)
    steps = parts.Steps()
    if logits.value.op != activations.TANH:  # a flag, a spec or samples may have put it there already
        steps.tanh()
    steps.then(parts.scaling("rescaling by action_scale and action_bias", *map(ir.constant, (scale, bias))))
    return with_action(network, _space(scale, bias, width), steps.made)


def _space(scale: Tensor, bias: Tensor, width: int) -> Box:
    middle, half = (np.broadcast_to(x.exact(), (width,)) for x in (bias, scale))
    return Box(middle - np.abs(half), middle + np.abs(half))


TRAINER = Trainer(matches, read, takes_weights=True)
