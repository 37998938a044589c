"""rsl_rl 1 to 6: PPO, distillation and SAC."""

from functools import partial

import numpy as np

from ... import ir
from ...errors import RefusedError
from ...formats.configs.config import Config
from ...formats.containers.checkpoint import Checkpoint, dig
from ...formats.weights.names import role
from ...ir import shapes
from ...ir.tensor import derive
from ...reading import Reading, Request
from ...wiring.assemble import NetworkAsRead
from .. import Trainer, isaac, parts
from ..parts import PolicyBuilder, outside, sizes
from ..parts.section import Section
from . import cnn, distributions, genesis, mlp
from .towers import MODEL, Tower, find_tower

_CLASSES = (
    "ActorCritic", "ActorCriticRecurrent", "ActorCriticCNN", "StudentTeacher", "StudentTeacherRecurrent",
    "MLPModel", "RNNModel", "CNNModel",
    "mjlab.rl.spatial_softmax:SpatialSoftmaxCNNModel", "mjlab.rl.spatial_softmax.SpatialSoftmaxCNNModel",
)  # fmt: skip
_TEACHER = tuple(f"{MODEL}/{part}" for part in ("teacher", "memory_t", "teacher_obs_normalizer"))
_POLICYS_MEAN = r"^(obs_norm_state_dict|(\w+/)?(actor|student)_(state_dict/)?obs_normalizer)/_mean$"
_PRIVILEGED = "its critic reads other, privileged observations"


def matches(checkpoint: Checkpoint) -> bool:
    tree = checkpoint.tree
    if not isinstance(tree, dict) or "iter" not in tree or "infos" not in tree:
        return False
    if "actor_state_dict" in tree or "student_state_dict" in tree:
        return True
    return any(str(name).startswith(("actor.", "student.")) for name in dig(tree, MODEL, default={}))


def _is_config(config: Config) -> bool:
    keys = ("activation", "class_name", "hidden_dims", "actor_hidden_dims", "student_hidden_dims")
    return any(config.has(f"{section}.{key}") for section in ("policy", "actor", "student") for key in keys)


def read(checkpoint: Checkpoint, request: Request) -> Reading:
    settings = Section(genesis.run_config(checkpoint, request, _is_config))
    own = (MODEL, "actor_state_dict", "student_state_dict", "critic_state_dict")
    tree = {
        key: value
        for key, value in checkpoint.tree.items()
        if key in own or str(key).endswith("obs_norm_state_dict")
    }
    return parts.reading("rsl_rl", checkpoint, tree, request, partial(_build, settings))


def surround(checkpoint: Checkpoint, request: Request, bare: Reading) -> Reading:
    steps = outside.saved_statistics(checkpoint, _POLICYS_MEAN)
    if "action" in request.outputs:
        settings = Section(genesis.run_config(checkpoint, request, _is_config))
        if np.isfinite(distributions.action_limit(settings)):
            steps.append(
                outside.Step(f"the trainer clipped it by {settings.where('clip_actions')}", "action")
            )
    return outside.doubted(bare, request, steps)


def _build(settings: Section, net: PolicyBuilder) -> NetworkAsRead:
    is_student = bool(net.weights.under("student_state_dict") or net.weights.under(f"{MODEL}/student"))
    actor = find_tower(net, settings, "student" if is_student else "actor")
    critic = find_tower(net, settings, "critic")
    if not net.request.spec:
        for key in ("runner.policy_class_name", "policy_class_name"):  # release 1 names it for the runner
            _check_class(net, settings, key)
        _check_class(net, actor.settings)
        _check_layers(net, actor, critic)
    if not settings.has("clip_actions") and not (settings.config and _is_config(settings.config)):
        isaac.assume_without_config(net, actor.settings, "unclipped actions", "action")
    isaac.note_environment(net)
    genesis.note_environment(net, settings)
    net.leave_out("the teacher", *_TEACHER)
    net.leave_out(
        "the teacher's normaliser" if is_student else "the critic's normaliser", *critic.normalisers
    )

    images = {group: cnn.observe(net, actor, group) for group in actor.images}
    raw = _observe_vector(net, actor, images)
    if raw is None:
        net.leave_out("an empty normaliser, as the policy reads only images", *actor.normalisers)
    inputs = {"obs": _normalise(net, raw, actor, settings)} if raw else {}
    has_critic = _has_critic(net, settings, actor, critic, raw, images)
    # The specs of ckpt2onnx 0.1.0 declare this input for any critic of the policy's width.
    is_declared = net.request.spec is not None and "critic_obs" in net.request.spec.inputs
    if raw and (has_critic or is_declared):
        is_shared = _shares_normaliser(net, actor, critic)
        inputs["critic_obs"] = inputs["obs"] if is_shared else _normalise(net, raw, critic, Section(None))

    def value() -> ir.Value:
        _check_class(net, critic.settings)
        return mlp.run(net, cnn.join(net, critic, "critic_obs"), critic)

    def stored() -> None:
        net.outputs["logits"] = mlp.run(net, cnn.join(net, actor, "obs"), actor)
        if has_critic:
            isaac.optional_value(net, value, *critic.paths)

    logits = net.network(inputs | images, stored)
    if is_declared and "value" in net.missing:
        net.outputs.pop("value", None)
    return net.whole(lambda: distributions.act(net, logits, actor, settings))


def _check_class(net: PolicyBuilder, settings: Section, key: str = "class_name") -> None:
    if (named := mlp.class_at(settings, key)) and named not in _CLASSES:
        raise parts.custom("policy class", named, net.weights.name)


def _check_layers(net: PolicyBuilder, actor: Tower, critic: Tower) -> None:
    """A fork's extra module, such as an estimator, feeds the actor in a way that no file records."""
    known = (*actor.paths, *critic.paths, *_TEACHER, "critic_state_dict")
    placed = {layer.path for path in known for layer in net.weights.under(path)}
    for path, layer in net.weights.layers.items():
        if path not in placed and layer.kind != "other" and role(path) != "noise":
            raise parts.custom("custom layer", path, net.weights.name)


def _observe_vector(net: PolicyBuilder, actor: Tower, images: dict[str, ir.Value]) -> ir.Value | None:
    """The input `obs`: the actor's 1-D groups side by side. A CNN model may have none."""
    mean = actor.statistic(net, "_mean")
    if images and not (mean and mean.size):
        width = cnn.vector_width(net, actor, images)
        return sizes.observe_shape(net, "obs", (width,)) if width else None
    shape = sizes.flat_shape(net, "obs", mean, lambda: mlp.input_width(net, actor))
    return sizes.observe_shape(net, "obs", shape)


def _normalise(net: PolicyBuilder, x: ir.Value, tower: Tower, settings: Section) -> ir.Value:
    if (path := tower.normaliser(net)) is None:
        own = f"{tower.settings.path}.{tower.prefix}obs_normalization"
        key = "empirical_normalization" if settings.get(own) is None else own
        if settings.get(key) is True:
            isaac.require_statistics(net, settings.where(key))
        return x
    if net.request.no_normalizer:
        net.leave_out("left out by --normalizer none", path)
        return x
    net.leave_out("the normaliser uses the deviation instead", f"{path}/_var")
    stored = net.spread(f"{path}/_std")
    deviation = derive(stored.shape, lambda std: std + 0.01, stored)
    return net.normalise(x, net.weights.tensor(f"{path}/_mean"), deviation, None, "EmpiricalNormalization")


def _shares_normaliser(net: PolicyBuilder, actor: Tower, critic: Tower) -> bool:
    """Without privileged observations, release 2 gives the critic the policy's normalised observation.

    It still saves a normaliser for the critic, which shows this by never having been updated.
    """

    def is_updated(tower: Tower) -> bool:
        mean, deviation = tower.statistic(net, "_mean"), net.spread(f"{tower.normaliser(net)}/_std")
        return mean is not None and bool(np.any(mean.read() != 0) or np.any(deviation.read() != 1))

    if actor.normaliser(net) != "obs_norm_state_dict" or critic.normaliser(net) is None:
        return False
    try:
        return is_updated(actor) and not is_updated(critic)
    except RefusedError:
        return False  # damaged statistics are refused where they are used


def _has_critic(
    net: PolicyBuilder,
    settings: Section,
    actor: Tower,
    critic: Tower,
    raw: ir.Value | None,
    images: dict[str, ir.Value],
) -> bool:
    """Whether `value` is a function of the policy's inputs. If not, the critic is left out."""
    if net.weights.under("critic_state_dict/0"):
        net.missing["value"] = "SAC's critics judge an action, not a state"
        net.leave_out("SAC's Q critics", "critic_state_dict")
        return False
    if not net.weights.under(critic.mlp):
        return False
    groups = [tower.vector_groups for tower in (actor, critic)]
    if None not in groups and groups[0] != groups[1]:
        why = f"{_PRIVILEGED} ({settings.where('obs_groups')})"
    elif not set(critic.images) <= set(images):
        why = f"{_PRIVILEGED} (an image that the policy does not see)"
    elif not _takes_vector(net, critic, raw):
        why = _PRIVILEGED
    else:
        if None in groups and not _shares_normaliser(net, actor, critic):
            isaac.assume_critic_input(net)
        return True
    isaac.lacks_value(net, why, *critic.paths)
    return False


def _takes_vector(net: PolicyBuilder, critic: Tower, vector: ir.Value | None) -> bool:
    """Whether the critic's normaliser and first layer have room for exactly the policy's 1-D observation."""
    width = shapes.count(vector.shape) if vector else 0
    if (mean := critic.statistic(net, "_mean")) and mean.size != width:
        return False
    return bool(critic.images) or mlp.critic_width(net, critic) == width


TRAINER = Trainer(matches, read, surround)
