"""Tianshou's algorithms and policies: the online network, without its target copies.

A state_dict holds no setting of the networks, not even their activation, so the layers are guessed.
"""

import dataclasses
import re

from msgspec.structs import replace

from .. import ir, plain
from ..containers.checkpoint import Checkpoint
from ..decisions import Choose
from ..errors import RefusedError
from ..ir import ops
from ..ir.spaces import Discrete
from ..reading import Reading, Request
from ..weights import models
from ..weights.layers import Weights
from ..wiring.assemble import Assembly
from .parts.optional_action import with_action

# An algorithm of Tianshou 2 keeps its networks under `policy`. Before that, a policy was the algorithm.
_Q_NETWORK = re.compile(r"(?P<holder>(.*/)?)model_old/")
_ACTOR = re.compile(r"(?P<root>(?P<holder>(.*?/)??)(policy/)?actor)/(last|mu)/model/\d+/")
# Tensors of algorithms whose action is not the best of one Q value each.
_OTHER_ALGORITHMS = {
    "support": "C51 or Rainbow",
    "tau_hat": "QR-DQN, IQN or FQF",
    "branches": "branching DQN",
    "imitator": "discrete BCQ",
}
_RAW_ACTOR = (
    "what Tianshou's actor does after its last layer (a softmax, or max_action * tanh) and the mapping to "
    "the action space, which the state_dict does not record"
)


def matches(checkpoint: Checkpoint) -> bool:
    return bool(_online(checkpoint))


def read(checkpoint: Checkpoint, request: Request) -> Reading:
    roots = _online(checkpoint)
    is_q_network = roots[0].endswith("model")
    weights = models.choose_parts(checkpoint, roots)
    if not request.spec:
        _refuse_other_algorithms(weights)
    guess = plain.read_weights(checkpoint, request, weights)

    def build(choose: Choose) -> Assembly:
        assembly = guess.build(choose)
        network = _greedy(assembly.network) if is_q_network else _with_caveat(assembly.network)
        return replace(assembly, network=network)

    return Reading(weights, build, "tianshou")


def _online(checkpoint: Checkpoint) -> list[str]:
    """The path of the network that acts, then of its state-value critic if it has one."""
    paths = list(models.contents(checkpoint.tree, checkpoint.name).tensors)

    def exists(root: str) -> bool:
        return any(path.startswith(f"{root}/") for path in paths)

    if len(holders := {match["holder"] for path in paths if (match := _Q_NETWORK.match(path))}) == 1:
        holder = holders.pop()
        return [root for root in (f"{holder}policy/model", f"{holder}model") if exists(root)][:1]
    # Before Tianshou 2, `_actor_critic` held a second name for each tensor.
    actors = {m["root"]: m["holder"] for x in paths if (m := _ACTOR.match(x)) and "_actor_critic/" not in x}
    if len(actors) != 1:
        return []
    root, holder = actors.popitem()
    has_state_value = exists(f"{holder}critic") and not exists(f"{holder}critic_old")
    return [root, f"{holder}critic"] if has_state_value else [root]


def _refuse_other_algorithms(weights: Weights) -> None:
    parts = {part for path in (*weights.tensors, *weights.outside) for part in path.split("/")}
    for name, algorithm in _OTHER_ALGORITHMS.items():
        if name in parts:
            raise RefusedError(
                f"{weights.name} holds '{name}', so it is from Tianshou's "
                f"{algorithm}, whose Q values are not "
                "read. Describe the network with --spec, or save a TorchScript file of it."
            )


def _greedy(network: ir.Network) -> ir.Network:
    logits = network.output("logits")
    if logits is None or len(logits.value.shape) != 1:
        return network
    space = Discrete((logits.value.width,), is_scalar=True)
    return with_action(network, space, ir.apply(ops.ArgMax(space.sizes, True), logits.value), ["argmax"])


def _with_caveat(network: ir.Network) -> ir.Network:
    return dataclasses.replace(network, notes=(*network.notes, ir.Note("unknown", "network", _RAW_ACTOR)))
