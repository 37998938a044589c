"""Tianshou's algorithms and policies: the online network, without its target copies.

A state_dict holds no setting of the networks, not even their activation, so the layers are guessed.
"""

import re
from functools import partial

from msgspec.structs import replace

from .. import ir, standalone
from ..decisions import Choose, assume
from ..errors import RefusedError
from ..formats.containers.checkpoint import Checkpoint
from ..formats.weights import models
from ..formats.weights.layers import Weights
from ..formats.weights.names import last_part
from ..ir import activations, ops
from ..ir.spaces import Discrete
from ..reading import Reading, Request
from ..wiring.assemble import NetworkAsRead, Wiring
from . import Trainer, parts
from .parts.optional_action import with_action

# An algorithm of Tianshou 2 keeps its networks under `policy`. Before that, a policy was the algorithm.
_TARGET = re.compile(r"(?P<holder>(.*/)?)model_old/")
# Without a target, only the nesting of a policy's `Net` and that one's `MLP` shows the library, or else the
# three layers of its `Recurrent`.
_LONE_NET = re.compile(r"(?P<root>(policy/)?model)/(model|Q|V)/model/\d+/")
_LONE_RECURRENT = re.compile(r"(?P<root>(policy/)?model)/(fc1|nn|fc2)/\w+$")
_ACTOR = re.compile(r"(?P<root>(?P<holder>(.*?/)??)(policy/)?actor)/(last|mu)/model/\d+/")
# Tensors of algorithms whose action is not the best of one Q value each.
_OTHER_ALGORITHMS = {
    "support": "C51 or Rainbow",
    "tau_hat": "QR-DQN, IQN or FQF",
    "branches": "branching DQN",
    "imitator": "discrete BCQ",
}
_RECURRENT = {"fc1": "dense", "nn": "lstm", "fc2": "dense"}
_RAW_ACTOR = (
    "the output is the raw head. Tianshou's actor may end in a softmax or "
    "in max_action * tanh, and its policy "
    "maps that to the action space; the state_dict records none of this"
)


def matches(checkpoint: Checkpoint) -> bool:
    return bool(_online(checkpoint))


def read(checkpoint: Checkpoint, request: Request) -> Reading:
    if request.weights:
        return standalone.read(checkpoint, request)
    roots = _online(checkpoint)
    is_q_network = roots[0].endswith("model")
    weights = models.choose_parts(checkpoint, roots)
    if not request.spec:
        _refuse_other_algorithms(weights)
    is_recurrent = {path: layer.kind for path, layer in weights.layers.items()} == _RECURRENT
    recorded = partial(_recurrent, weights) if is_recurrent else None
    layers = standalone.read_weights(checkpoint, request, weights, recorded=recorded)

    def build(choose: Choose) -> NetworkAsRead:
        as_read = layers.build(choose)
        if is_q_network and not (request.actions or request.spec or _shows_algorithm(checkpoint, roots[0])):
            why = "a policy saved alone does not show whether they are QR-DQN's quantiles"
            remedy = "If it is a DQN's, say --actions discrete. For QR-DQN, give its code with --model."
            what = "that each of the logits is one action's Q value"
            assume(choose, "action_space", what, why, remedy, "action", parts.ACTIONS)
        network = _greedy(as_read.network) if is_q_network else _with_caveat(as_read.network)
        return replace(as_read, network=network)

    return Reading(weights, build, "tianshou")


def _online(checkpoint: Checkpoint) -> list[str]:
    """The path of the network that acts, then of its state-value critic if it has one."""
    paths = list(models.contents(checkpoint.tree, checkpoint.name).tensors)

    def exists(root: str) -> bool:
        return any(path.startswith(f"{root}/") for path in paths)

    if len(holders := {match["holder"] for path in paths if (match := _TARGET.match(path))}) == 1:
        holder = holders.pop()
        return [root for root in (f"{holder}policy/model", f"{holder}model") if exists(root)][:1]
    own = [path for path in paths if last_part(path) not in _OTHER_ALGORITHMS]
    has_lstm = any(path.endswith("model/nn/weight_hh_l0") for path in own)
    nets = [(_LONE_RECURRENT if has_lstm else _LONE_NET).match(path) for path in own]
    if all(nets) and len(roots := {match["root"] for match in nets if match}) == 1:
        return list(roots)
    # Before Tianshou 2, `_actor_critic` held a second name for each tensor.
    actors = {m["root"]: m["holder"] for x in paths if (m := _ACTOR.match(x)) and "_actor_critic/" not in x}
    if len(actors) != 1:
        return []
    root, holder = actors.popitem()
    has_state_value = exists(f"{holder}critic") and not exists(f"{holder}critic_old")
    return [root, f"{holder}critic"] if has_state_value else [root]


def _shows_algorithm(checkpoint: Checkpoint, root: str) -> bool:
    """Whether the whole algorithm was saved, so that the tensors of any but DQN would be there."""
    owners = models.contents(checkpoint.tree, checkpoint.name).owners
    has_target = any(map(_TARGET.match, owners))
    return has_target or (root == "policy/model" and "policy" not in owners.values())


def _refuse_other_algorithms(weights: Weights) -> None:
    names = {part for path in (*weights.tensors, *weights.outside) for part in path.split("/")}
    for name, algorithm in _OTHER_ALGORITHMS.items():
        if name in names:
            raise RefusedError(
                f"{weights.name} holds '{name}', so it is from Tianshou's "
                f"{algorithm}, whose Q values are not "
                "read. Give the network's code with --model, or describe it with --spec."
            )


def _recurrent(weights: Weights, choose: Choose) -> NetworkAsRead:
    """Tianshou's `Recurrent` has no activation and no setting, so nothing about it is guessed."""
    net = Wiring(weights, choose)
    x = net.input("obs", ir.Row(weights.layer("fc1").tensor("weight").shape[1:]).input())
    for path, kind in _RECURRENT.items():
        x = net.layer(kind, x, weights=path)
    net.outputs["logits"] = x
    return net.finish()


def _greedy(network: ir.Network) -> ir.Network:
    logits = network.output("logits")
    if logits is None or logits.value.rank != 2:
        return network
    space = Discrete((logits.value.width,), is_scalar=True)
    return with_action(network, space, [ir.Step("argmax", ops.BestChoice(space.sizes, is_scalar=True))])


def _with_caveat(network: ir.Network) -> ir.Network:
    logits = network.output("logits")
    if logits is None or logits.value.op != activations.IDENTITY:
        return network
    return replace(network, notes=(*network.notes, ir.Note("warning", "network", _RAW_ACTOR)))


TRAINER = Trainer(matches, read, takes_weights=True)
