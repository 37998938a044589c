"""Brax and MuJoCo Playground: the agents' normaliser statistics, followed by their networks."""

from functools import partial

from .. import ir
from ..decisions import Basis, Claim, Decision, assume
from ..errors import RefusedError, ShapeError, listing
from ..formats.configs.config import Config
from ..formats.containers.checkpoint import Checkpoint, Data, children, dig, leaves
from ..ir import activations
from ..ir.spaces import Box
from ..ir.tensor import Tensor
from ..reading import Reading, Request
from ..wiring.assemble import NetworkAsRead
from . import Trainer, parts
from .parts import Claims, PolicyBuilder, Steps, outside

_REMEDY = "Give the run's network config with --config, or confirm with --expect."


def matches(checkpoint: Checkpoint) -> bool:
    return dig(checkpoint.tree, "0", "summed_variance") is not None and dig(checkpoint.tree, "1") is not None


def _config(checkpoint: Checkpoint, request: Request) -> Config | None:
    if saved := next(iter(checkpoint.extras.settings.items()), None):
        return Config(saved[0], Basis.CHECKPOINT, saved[1])
    return request.trainers_config(checkpoint, lambda found: "network_factory_kwargs" in found.tree)


def read(checkpoint: Checkpoint, request: Request) -> Reading:
    config = _config(checkpoint, request)
    networks = dig(checkpoint.tree, "1")  # some releases save the policy and the critic as one item
    tree = {
        "statistics": {part: dig(checkpoint.tree, "0", part) for part in ("mean", "std", "count")},
        "policy": dig(networks, "policy", "params") or dig(networks, "params"),
        "value": dig(networks, "value", "params") or dig(checkpoint.tree, "2", "params"),
    }
    if isinstance(networks, Tensor):  # ARS's policy is one bare matrix
        tree["policy"] = {"kernel": networks}
    keys = list(children(tree["statistics"]["mean"]) or ())
    return parts.reading("brax", checkpoint, tree, request, partial(_build, config, keys))


def surround(checkpoint: Checkpoint, request: Request, bare: Reading) -> Reading:
    config = _config(checkpoint, request)
    said = config.get("normalize_observations") if config else None
    means = (leaf for _, leaf in leaves(dig(checkpoint.tree, "0", "mean"), checkpoint.name))
    is_filled = any(isinstance(mean, Tensor) and mean.read().any() for mean in means)
    if not (is_filled if said is None else said):
        return bare
    return outside.doubted(bare, request, outside.saved_statistics(checkpoint, "^0/mean(/|$)"))


def _option(config: Config | None, key: str, default: Data = None) -> Data:
    return config.get(f"network_factory_kwargs.{key}", default) if config else default


def _build(config: Config | None, keys: list[str], net: PolicyBuilder) -> NetworkAsRead:
    under = net.weights.under
    kind = _distribution(net, config)
    net.leave_out("statistics that this policy does not apply", "statistics/mean", "statistics/std")
    net.leave_out("exploration noise", "policy/std_param", "policy/std_logparam")
    if kind == "normal":
        net.leave_out("exploration noise", "policy/Dense_1")
    net.note("unknown", "action", "the environment's action scale and default pose")
    inputs = {"obs": _observe(net, config, keys, "policy")}
    has_critic = bool(under("value/hidden_0")) and not _option(config, "use_distributional_critic")
    if has_critic and (config or not keys):
        inputs["critic_obs"] = _observe(net, config, keys, "value")
    else:
        net.leave_out("a critic that is distributional, custom, or whose input is not recorded", "value")
    logits = net.network(inputs, lambda: _stored_network(net, config, kind))
    return net.whole(lambda: _act(net, config, kind, logits))


def _distribution(net: PolicyBuilder, config: Config | None) -> str:
    """`tanh_normal`, `normal`, or `none` for ARS. The stock networks show theirs by their layers' names."""
    stated = _option(config, "distribution_type")
    if stated not in (None, "normal", "tanh_normal"):
        raise parts.unknown("distribution", stated, net.weights.name)
    if "policy/kernel" in net.weights.tensors:
        return "none"
    if net.request.spec and stated:
        return str(stated)
    return "normal" if net.weights.under("policy/MLP_0") else "tanh_normal"


def _stored_network(net: PolicyBuilder, config: Config | None, kind: str) -> None:
    for setting in ("vision", "latent_vision"):
        if _option(config, setting):
            raise parts.unknown("network setting", setting, net.weights.name)
    if kind == "none":
        net.outputs["logits"] = net.dense(net.inputs["obs"], "policy")
        return
    body = "policy/MLP_0" if kind == "normal" else "policy"
    for layer in net.weights.under("policy"):
        is_stock = layer.kind in ("dense", "layer_norm", "other") and net.weights.under(f"{body}/hidden_0")
        if not is_stock:
            raise parts.unknown("custom layer", layer.path, net.weights.name)
    claims = _activation(net, config)
    x = _mlp(net, net.inputs["obs"], body, claims, activate_last=kind == "normal")
    net.outputs["logits"] = net.dense(x, "policy/Dense_0") if kind == "normal" else x
    if "critic_obs" in net.inputs:
        net.outputs["value"] = _mlp(net, net.inputs["critic_obs"], "value", claims, activate_last=False)


def _activation(net: PolicyBuilder, config: Config | None) -> Claims:
    if config is None and not net.weights.under("value"):
        why = (
            f"that is the default of Brax's PPO, and {net.weights.name} does not say which agent saved it "
            "(SAC and ES default to relu, and APG to elu)"
        )
        return [Claim(activations.make("silu"), Basis.GUESS, why)]
    is_sac = _option(config, "hidden_layer_sizes") is not None
    return parts.configured(config, "network_factory_kwargs.activation", "relu" if is_sac else "silu", "brax")


def _act(net: PolicyBuilder, config: Config | None, kind: str, logits: ir.Value) -> None:
    """Under `tanh_normal` the logits are the means, then the deviations."""
    width = logits.width // 2 if kind == "tanh_normal" else logits.width
    if config and config.get("action_size", width) != width:
        raise ShapeError(f"it gives {width} actions but {config.name} says {config.get('action_size')}")
    steps = Steps()
    if kind == "tanh_normal" and _is_squashed(net, config):
        steps.tanh()
    if kind == "normal" and config is None:
        what, why = "no mean_clip_scale", "that is Brax's default and no config was saved"
        assume(net.choose, "action_settings", what, why, _REMEDY, "action", parts.CONFIG)
    if kind == "normal" and (scale := _option(config, "mean_clip_scale")) is not None:
        steps.then(ir.Step("soft clipping of the mean", activations.make("softsign")))
        steps.then(parts.scaling(f"scaling by {scale:g}", float(scale)))
    net.continuous("action", Box.unbounded(width), parts.columns(logits, 0, width), steps)


def _is_squashed(net: PolicyBuilder, config: Config | None) -> bool:
    """Only behaviour cloning can leave the tanh out, and it does not record whether it did."""
    is_cloned = config and (config.name.startswith("bc_") or _option(config, "latent_vision") is not None)
    if not is_cloned:
        return True
    options = ("a tanh on the action", "no tanh on the action")
    why = "Brax's BC trains with tanh_squash by default and does not record it; its load_policy has no tanh"
    remedy = "Confirm with --expect, or take the means from --outputs logits."
    claims = (Claim(options[0], Basis.DEFAULT, why),)
    decision = Decision("action_settings", "", claims, remedy, lambda: options, "action", flags=parts.EXPECT)
    return net.choose(decision) == options[0]


def _observe(net: PolicyBuilder, config: Config | None, keys: list[str], role: str) -> ir.Value:
    key = _option(config, f"{role}_obs_key", "state") if keys else "obs"
    if keys and key not in keys:
        raise RefusedError(
            f"{net.weights.name} has statistics for {listing(keys)}, but not for '{key}'. {_REMEDY}"
        )
    if len(keys) > 1 and config is None:
        what, why = "that the policy reads 'state'", "that is Brax's default"
        assume(net.choose, "observation_key", what, why, _REMEDY, flags=parts.CONFIG)
    mean, std = (net.weights.tensor(f"statistics/{part}/{key if keys else ''}") for part in ("mean", "std"))
    known = {port.name: port.value for port in net.observations}
    x = known.get(key) or net.observe(key, Box.unbounded(_width(net, role, mean)))
    if net.request.no_normalizer or not _is_normalised(net, config, mean, std):
        return x
    return net.normalise(x, mean, std, None, "running statistics")


def _width(net: PolicyBuilder, role: str, mean: Tensor) -> int:
    """What the stock first layer reads, or for other networks what the statistics cover."""
    first = net.weights.tensors.get(f"{role}/hidden_0/kernel")
    return first.shape[0] if first and not net.request.spec else mean.size


def _is_normalised(net: PolicyBuilder, config: Config | None, mean: Tensor, std: Tensor) -> bool:
    """Brax may fill its statistics without applying them, so only the config can tell."""
    options = ("normalised observations", "raw observations")
    if config and (said := config.get("normalize_observations")) is not None:
        claim = Claim(options[0] if said else options[1], config.basis)
    elif mean.read().any() or (std.read() != 1).any():
        claim = Claim(options[0], Basis.GUESS, "statistics were saved and no config was")
    else:
        return False
    decision = Decision("normalizer", "", (claim,), _REMEDY, lambda: options, flags=parts.CONFIG)
    return net.choose(decision) == options[0]


def _mlp(net: PolicyBuilder, x: ir.Value, module: str, claims: Claims, activate_last: bool) -> ir.Value:
    """Brax puts its layer norms after the activation."""
    layers = [layer for layer in net.weights.under(module) if layer.path.startswith(f"{module}/hidden_")]
    for index, layer in enumerate(layers):
        x = net.dense(x, layer.path)
        if activate_last or layer is not layers[-1]:
            x = net.activate(x, claims)
            if (norm := f"{module}/LayerNorm_{index}") in net.weights.layers:
                x = net.layer("layer_norm", x, weights=norm)
    return x


TRAINER = Trainer(matches, read, surround)
