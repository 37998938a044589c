"""Brax and MuJoCo Playground: PPO and SAC."""

from functools import partial

from .. import ir
from ..configs.config import Config
from ..containers.checkpoint import Checkpoint, Data, children, dig
from ..decisions import Basis, Claim, Decision, assume
from ..errors import RefusedError, listing
from ..ir import activations, ops
from ..ir.spaces import Box
from ..ir.tensor import Tensor
from ..reading import Reading, Request
from ..wiring import spec
from ..wiring.assemble import Assembly
from . import parts
from .parts import Claims, PolicyBuilder, Steps

_REMEDY = "Give the run's network config with --config, or confirm with --expect."


def matches(checkpoint: Checkpoint) -> bool:
    return dig(checkpoint.tree, "0", "summed_variance") is not None and dig(checkpoint.tree, "1") is not None


def read(checkpoint: Checkpoint, request: Request) -> Reading:
    saved = next(iter(checkpoint.extras.items()), None)
    config = Config(saved[0], Basis.CHECKPOINT, saved[1]) if saved else None
    config = config or request.run_config(checkpoint, lambda found: "network_factory_kwargs" in found.tree)
    networks = dig(checkpoint.tree, "1")  # some releases save the policy and the critic as one item
    tree = {
        "statistics": {part: dig(checkpoint.tree, "0", part) for part in ("mean", "std", "count")},
        "policy": dig(networks, "policy", "params") or dig(networks, "params"),
        "value": dig(networks, "value", "params") or dig(checkpoint.tree, "2", "params"),
    }
    keys = list(children(tree["statistics"]["mean"]) or ())
    return parts.reading("brax", checkpoint, tree, request, partial(_build, config, keys))


def _option(config: Config | None, key: str, default: Data = None) -> Data:
    return config.get(f"network_factory_kwargs.{key}", default) if config else default


def _build(config: Config | None, keys: list[str], net: PolicyBuilder) -> Assembly:
    under = net.weights.under
    is_normal = bool(under("policy/MLP_0"))
    if (kind := _option(config, "distribution_type", "tanh_normal")) not in ("normal", "tanh_normal"):
        raise parts.unknown("distribution", kind, net.weights.name)
    if strangers := [
        layer.path for layer in under("policy") if layer.kind not in ("dense", "layer_norm", "other")
    ]:
        raise parts.unknown("layer", strangers[0], net.weights.name)
    net.leave_out("statistics that this policy does not apply", "statistics")
    net.leave_out("exploration noise", "policy/Dense_1", "policy/std_param", "policy/std_logparam")
    net.note("unknown", "action", "the environment's action scale and default pose")
    body = "policy/MLP_0" if is_normal else "policy"
    inputs = {"obs": _observe(net, config, keys, "policy", body)}
    has_critic = bool(under("value/hidden_0")) and not _option(config, "use_distributional_critic")
    if has_critic and (config or not keys):
        inputs["critic_obs"] = _observe(net, config, keys, "value", "value")
    else:
        net.leave_out("a critic that is distributional, or whose input is not recorded", "value")
    is_sac = config is not None and _option(config, "hidden_layer_sizes") is not None
    claims = parts.configured(
        config, "network_factory_kwargs.activation", "relu" if is_sac else "silu", "brax"
    )

    def stored() -> None:
        x = _mlp(net, inputs["obs"], body, claims, activate_last=is_normal)
        net.outputs["logits"] = net.dense(x, "policy/Dense_0") if is_normal else x
        if "critic_obs" in inputs:
            net.outputs["value"] = _mlp(net, inputs["critic_obs"], "value", claims, activate_last=False)

    logits = net.network(inputs, stored)
    width = logits.width if is_normal else logits.width // 2
    steps = Steps()
    if is_normal and (scale := _option(config, "mean_clip_scale")):
        steps.then("soft clipping of the mean", activations.make("softsign"))
        steps.then(f"scaling by {scale:g}", ops.Affine(scale=Tensor.of(float(scale))))
    steps = steps if is_normal else steps.tanh()
    return net.whole(
        lambda: net.continuous("action", Box.unbounded(width), parts.columns(logits, 0, width), steps)
    )


def _observe(net: PolicyBuilder, config: Config | None, keys: list[str], role: str, body: str) -> ir.Value:
    key = _option(config, f"{role}_obs_key", "state") if keys else "obs"
    if keys and key not in keys:
        raise RefusedError(
            f"{net.weights.name} has statistics for {listing(keys)}, but not for '{key}'. {_REMEDY}"
        )
    if len(keys) > 1 and config is None:
        assume(
            net.choose, "observation_key", "that the policy reads 'state'", "that is Brax's default", _REMEDY
        )
    known = {port.name: port.value for port in net.observations}
    x = known.get(key) or net.observe(
        key, Box.unbounded(net.weights.tensor(f"{body}/hidden_0/kernel").shape[0])
    )
    mean, std = (net.weights.tensor(f"statistics/{part}/{key if keys else ''}") for part in ("mean", "std"))
    is_filled = bool(mean.read().any() or (std.read() != 1).any())
    claims = [
        Claim("normalised observations", Basis.GUESS, "statistics were saved and no config was")
    ] * is_filled
    if config and (said := config.get("normalize_observations")) is not None:
        claims = [Claim("normalised observations" if said else "raw observations", config.basis)]
    options = ("normalised observations", "raw observations")
    if net.request.no_normalizer or not claims:
        return x
    if net.choose(Decision("normalizer", "", tuple(claims), _REMEDY, lambda: options)) == options[1]:
        return x
    return net.normalise(x, mean, std, None, "running statistics")


def _mlp(net: PolicyBuilder, x: ir.Value, module: str, claims: Claims, activate_last: bool) -> ir.Value:
    """Brax puts its layer norms after the activation."""
    layers = [layer for layer in net.weights.under(module) if layer.path.startswith(f"{module}/hidden_")]
    for index, layer in enumerate(layers):
        x = net.dense(x, layer.path)
        if activate_last or layer is not layers[-1]:
            x = net.activate(x, claims)
            if (norm := f"{module}/LayerNorm_{index}") in net.weights.layers:
                x = net.add(spec.LayerNorm(weights=norm), x)
    return x
