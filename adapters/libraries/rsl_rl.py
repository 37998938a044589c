"""rsl_rl 1 to 6."""

from functools import partial

import numpy as np
from msgspec import Struct

from .. import ir
from ..configs.config import Config
from ..containers.checkpoint import Checkpoint, dig
from ..decisions import Claim, Decision
from ..errors import RefusedError
from ..ir import activations, ops
from ..ir.spaces import Box
from ..ir.tensor import Tensor, derive
from ..reading import Reading, Request
from ..weights.layers import Layer
from ..wiring.assemble import Assembly
from . import isaac, parts
from .parts import PolicyBuilder, Steps

_CLASSES = (
    "ActorCritic",
    "ActorCriticRecurrent",
    "StudentTeacher",
    "StudentTeacherRecurrent",
    "MLPModel",
    "RNNModel",
)
_DISTRIBUTIONS = ("Gaussian", "HeteroscedasticGaussian", "SquashedGaussian", "Beta")
_MODEL = "model_state_dict"


class _Tower(Struct, frozen=True):
    """Where one network's parts are stored, and its section of the config."""

    mlp: str
    memory: str
    normalisers: tuple[str, ...]
    section: str
    sizes: str

    def first(self, net: PolicyBuilder) -> Layer:
        return [*net.weights.under(self.memory), *net.weights.under(self.mlp)][0]


def _tower(net: PolicyBuilder, name: str) -> _Tower:
    if net.weights.under(own := f"{name}_state_dict"):
        return _Tower(f"{own}/mlp", f"{own}/rnn/rnn", (f"{own}/obs_normalizer",), name, "hidden_dims")
    outside = (
        ("privileged_obs_norm_state_dict", "critic_obs_norm_state_dict")
        if name == "critic"
        else ("obs_norm_state_dict",)
    )
    normalisers = (f"{_MODEL}/{name}_obs_normalizer", *outside)
    return _Tower(
        f"{_MODEL}/{name}", f"{_MODEL}/memory_{name[0]}/rnn", normalisers, "policy", f"{name}_hidden_dims"
    )


def matches(checkpoint: Checkpoint) -> bool:
    tree = checkpoint.tree
    if not isinstance(tree, dict) or "iter" not in tree or "infos" not in tree:
        return False
    names = dig(tree, _MODEL, default={})
    return (
        "actor_state_dict" in tree
        or "student_state_dict" in tree
        or any(str(n).startswith(("actor.", "student.")) for n in names)
    )


def read(checkpoint: Checkpoint, request: Request) -> Reading:
    config = request.run_config(
        checkpoint,
        lambda found: any(found.get(f"{key}.activation") for key in ("policy", "actor", "student")),
    )
    own = (_MODEL, "actor_state_dict", "student_state_dict", "critic_state_dict")
    tree = {
        key: value
        for key, value in checkpoint.tree.items()
        if key in own or str(key).endswith("obs_norm_state_dict")
    }
    return parts.reading("rsl_rl", checkpoint, tree, request, partial(_build, config))


def _build(config: Config | None, net: PolicyBuilder) -> Assembly:
    is_student = bool(net.weights.under("student_state_dict") or net.weights.under(f"{_MODEL}/student"))
    actor, critic = _tower(net, "student" if is_student else "actor"), _tower(net, "critic")
    kind = str(config.get(f"{actor.section}.class_name", "MLPModel")) if config else "MLPModel"
    if kind.replace(":", ".").rpartition(".")[2] not in _CLASSES and not net.request.spec:
        raise parts.unknown("policy class", kind, net.weights.name)
    if config is None:
        isaac.assume_without_config(net, "unclipped actions", "action")
    net.leave_out(
        "the teacher", *(f"{_MODEL}/{part}" for part in ("teacher", "memory_t", "teacher_obs_normalizer"))
    )
    net.leave_out("the critic's normaliser", *critic.normalisers)
    raw = isaac.observe(net, actor.first(net))
    inputs = {"obs": _normalise(net, raw, actor, config)}
    has_critic = bool(net.weights.under(critic.mlp)) and isaac.critic_shares_input(
        net, critic.first(net), critic.mlp, critic.memory
    )
    if has_critic:
        inputs["critic_obs"] = _normalise(net, raw, critic, None)

    def stored() -> None:
        net.outputs["logits"] = _run(net, inputs["obs"], actor, config)
        if has_critic:
            net.outputs["value"] = _run(net, inputs["critic_obs"], critic, config)

    logits = net.network(inputs, stored)
    return net.whole(lambda: _act(net, logits, actor, config))


def _normalise(net: PolicyBuilder, x: ir.Value, tower: _Tower, config: Config | None) -> ir.Value:
    tensors = net.weights.tensors
    path = next((path for path in tower.normalisers if f"{path}/_mean" in tensors), None)
    keys = ("empirical_normalization", "policy.actor_obs_normalization", f"{tower.section}.obs_normalization")
    if (
        path is None
        and config
        and any(config.get(key) is True for key in keys)
        and not net.request.no_normalizer
    ):
        raise RefusedError(
            f"{config.name} says that observations were normalised, but {net.weights.name} has no "
            "statistics. Give the config of this run with --config, or say --normalizer none."
        )
    if path is None:
        return x
    net.leave_out("the normaliser uses the deviation instead", f"{path}/_var")
    if net.request.no_normalizer:
        net.leave_out("left out by --normalizer none", path)
        return x
    deviation = derive(tensors[f"{path}/_std"].shape, lambda std: std + 0.01, tensors[f"{path}/_std"])
    return net.normalise(x, tensors[f"{path}/_mean"], deviation, None, "EmpiricalNormalization")


def _run(net: PolicyBuilder, x: ir.Value, tower: _Tower, config: Config | None) -> ir.Value:
    layers = net.weights.under(tower.mlp)
    if strangers := [
        layer.path for layer in layers if not layer.path.removeprefix(f"{tower.mlp}/").isdecimal()
    ]:
        raise parts.unknown("network layer", strangers[0], net.weights.name)
    parts.check_sizes(config, f"{tower.section}.{tower.sizes}", layers[:-1], net.weights.name)
    claims = parts.configured(config, f"{tower.section}.activation", "elu", "rsl_rl")
    return net.mlp(net.recur(x, tower.memory), layers, claims, activate_last=False)


def _distribution(net: PolicyBuilder, tower: _Tower, config: Config | None) -> str:
    leaves = {name.rpartition("/")[2] for name in net.weights.tensors}
    if "range_scale" in leaves:
        return "SquashedGaussian"
    named = config.get(f"{tower.section}.distribution_cfg.class_name") if config else None
    kind = str(named).replace(":", ".").rpartition(".")[2].removesuffix("Distribution")
    if named and kind not in _DISTRIBUTIONS:
        raise parts.unknown("distribution", named, net.weights.name)
    if leaves & {"std", "log_std", "std_param", "log_std_param"}:
        return "Gaussian"
    if tower.section == "policy":
        return "HeteroscedasticGaussian"
    claims = (Claim(kind if named else "Gaussian", config.basis),) if config else ()
    remedy = "Give the run's params/agent.yaml with --config, or settle it with --expect."
    return net.choose(
        Decision(
            "distribution",
            "",
            claims,
            remedy,
            lambda: ("HeteroscedasticGaussian", "Beta", "Gaussian"),
            "action",
        )
    )


def _act(net: PolicyBuilder, logits: ir.Value, tower: _Tower, config: Config | None) -> None:
    kind, steps = _distribution(net, tower, config), Steps()
    width = logits.width if kind == "Gaussian" else logits.width // 2
    mean = parts.columns(logits, 0, width)
    if kind == "SquashedGaussian":
        stored = (net.weights.tensor(f"distribution/range_{part}") for part in ("scale", "offset"))
        steps.tanh().then("rescaling to the action range", ops.Affine(None, *stored))
    elif kind == "Beta":
        plus_one = ir.apply(ops.Affine(shift=Tensor.of(1.0)), ir.apply(activations.make("softplus"), logits))
        a, b = parts.columns(plus_one, 0, width), parts.columns(plus_one, width, 2 * width)
        mean = ir.apply(ops.Combine("divide"), a, ir.apply(ops.Combine("add"), a, b))
        key = f"{tower.section}.distribution_cfg.action_range"
        low, high = np.asarray(config.get(key, [-1, 1]) if config else [-1, 1], float)
        steps.then(
            "the Beta mean, mapped onto the action range",
            ops.Affine(None, Tensor.of(high - low), Tensor.of(low)),
        )
    if (
        config
        and isinstance(limit := config.get("clip_actions"), int | float)
        and not isinstance(limit, bool)
    ):
        steps.clip(-float(limit), float(limit), f"clipping of the action to +-{limit:g} (clip_actions)")
    net.continuous("action", Box.unbounded(width), mean, steps)
