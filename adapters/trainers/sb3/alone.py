"""What `policy.save` writes: a state_dict beside most of the policy's settings, but not its class."""

from functools import partial

from msgspec.structs import replace

from ... import standalone
from ...decisions import Basis, Claim, Decision, assume
from ...formats.containers.checkpoint import Checkpoint, Data, dig
from ...ir.spaces import Box, Spaces
from ...reading import Reading, Request
from ...wiring.assemble import NetworkAsRead
from .. import Trainer, gym_spaces, parts
from ..parts import PolicyBuilder
from . import policy, traced
from .finding import find_normalizer
from .normalizer import Normalizer

# An actor or a Q network can be saved by itself too. These are its first names, with its place in a policy.
_PARTS = {"latent_pi": "actor", "mu": "actor", "q_net": "q_net", "quantile_net": "quantile_net"}
_HEADS = {"action_net", "actor", *_PARTS}
_REMEDY = "Export the model's zip, or confirm with --expect."


def matches(checkpoint: Checkpoint) -> bool:
    has_spaces = all(dig(checkpoint.tree, "data", key) for key in ("observation_space", "action_space"))
    return has_spaces and bool(_first_names(checkpoint) & _HEADS)


def _first_names(checkpoint: Checkpoint) -> set[str]:
    return {str(key).partition(".")[0] for key in dig(checkpoint.tree, "state_dict", default={})}


def read(checkpoint: Checkpoint, request: Request) -> Reading:
    """The default output is the bare network's `logits`; `action` has to be asked for."""
    settings, weights = dict(checkpoint.tree["data"]), checkpoint.tree["state_dict"]
    is_whole = _wants_action(request) or request.normalizer is not None
    if request.spec and not is_whole:  # the spec is then the whole graph, as for any state_dict
        return surround(checkpoint, request, standalone.read(checkpoint, request))
    if "features_extractor" in settings:  # a part of a policy, which holds the extractor as a pickled module
        settings["features_extractor_class"] = settings["features_extractor"].kind
        place = next(_PARTS[name] for name in _PARTS if name in _first_names(checkpoint))
        weights = {f"{place}.{key}": tensor for key, tensor in weights.items()}
    if is_whole or _takes_raw_observations(settings, weights):
        spaces, normalizer = _spaces(checkpoint), _normalizer(checkpoint, request).settled()
        build = partial(_build, settings, spaces, normalizer)
        return parts.reading("stable-baselines3", checkpoint, weights, request, build)
    flat: Spaces = {"obs": Box.unbounded(sum(space.width for space in _spaces(checkpoint).values()))}
    build = partial(_build, settings, flat, Normalizer())
    bare = parts.reading("stable-baselines3", checkpoint, weights, request, build)
    return surround(checkpoint, request, bare)


def surround(checkpoint: Checkpoint, request: Request, bare: Reading) -> Reading:
    return traced.surround(_normalizer(checkpoint, request), _spaces(checkpoint), request, bare)


def _spaces(checkpoint: Checkpoint) -> Spaces:
    return gym_spaces.leaves(checkpoint.tree["data"]["observation_space"], "obs")


def _normalizer(checkpoint: Checkpoint, request: Request) -> Normalizer:
    return find_normalizer(checkpoint, request, checkpoint.tree["data"]["observation_space"], False)


def _wants_action(request: Request) -> bool:
    return "action" in (request.outputs or (request.spec.outputs if request.spec else ()))


def _takes_raw_observations(settings: Data, weights: Data) -> bool:
    """Whether the bare network reads one vector, or images. Anything else reaches it as one flat vector."""
    spaces = gym_spaces.leaves(settings["observation_space"], "obs")
    is_vector = isinstance(spaces.get("obs"), Box) and len(spaces) == len(spaces["obs"].shape) == 1
    return is_vector or any(".cnn." in key for key in weights)


def _build(settings: Data, spaces: Spaces, normalizer: Normalizer, net: PolicyBuilder) -> NetworkAsRead:
    """Fill in what `policy.save` leaves out of the settings."""
    under, settings = net.weights.under, dict(settings)
    net.note("unknown", "network", "the policy's class, which is taken to be one of the library's own")
    # A shared extractor is stored under each of its names, so reading them apart is always right.
    settings["share_features_extractor"] = not under("vf_features_extractor")
    if under("value_net") and "use_sde" not in settings:  # only MaskablePPO's policy has no gSDE
        net.needs_mask = _wants_action(net.request)
    if policy.is_ars(net) and isinstance(policy.action_space(settings), Box):
        settings["squash_output"] = _ars_squashes(net)
    if "batch_norm_eps" not in settings and any(path.endswith("/ra_var") for path in net.weights.tensors):
        why = "CrossQ's actor does not record it when saved alone"
        assume(net.choose, "epsilon", "a batch_norm_eps of 0.001", why, _REMEDY, flags=parts.EXPECT)
    as_read = policy.build(net, settings, spaces, normalizer)
    if net.request.spec and net.request.spec.outputs:
        return as_read
    return replace(as_read, network=replace(as_read.network, default=("logits",)))


def _ars_squashes(net: PolicyBuilder) -> bool:
    options = ("a tanh on the action", "no tanh on the action")
    is_linear = len(net.weights.under("action_net")) == 1
    why = "that is the default of this ARS policy, which does not record squash_output when saved alone"
    claim = Claim(options[1] if is_linear else options[0], Basis.DEFAULT, why)
    decision = Decision(
        "action_settings", "", (claim,), _REMEDY, lambda: options, "action", flags=parts.EXPECT
    )
    return net.choose(decision) == options[0]


TRAINER = Trainer(matches, read, surround, takes_normalizer=True)
