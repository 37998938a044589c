"""Sample Factory's observations: how each key is scaled, normalised and encoded."""

from msgspec import Struct

from ... import ir
from ...errors import RefusedError
from ...formats.weights.layers import Layer
from ...ir import ops
from ...ir.formulas import views
from ...ir.shapes import Shape
from .. import isaac, parts
from ..parts import PolicyBuilder, running, sizes
from ..parts.section import Section

_NORMALISERS = "obs_normalizer/running_mean_std/running_mean_std"
# The encoder of the VizDoom example, which ships with the library, in the order in which it joins its keys.
_DOOM = {"obs": "basic_encoder", "measurements": "measurements_head"}
# The strides of each convnet, by the filters of its layers.
_STRIDES = {(32, 64, 128): (4, 2, 2), (16, 32): (4, 2), (32, 64, 64): (4, 2, 1)}
_CONVNETS = ("convnet_simple", "convnet_impala", "convnet_atari")


class Observation(Struct, frozen=True):
    """One key of the observation. `encoder` is its encoder's path, without `actor_` or `critic_`."""

    key: str
    port: str
    encoder: str
    shape: Shape


def observations(net: PolicyBuilder, settings: Section, prefix: str) -> list[Observation]:
    """The keys in the order in which they are joined. A lone one is the input `obs`, whatever its name."""
    found = _encoders(net, settings, prefix)
    ports = {key: key if len(found) > 1 else "obs" for key in found}
    return [
        Observation(key, ports[key], encoder, _shape(net, key, ports[key], f"{prefix}{encoder}", prefix))
        for key, encoder in found.items()
    ]


def _children(net: PolicyBuilder, path: str) -> set[str]:
    return {layer.path.removeprefix(f"{path}/").partition("/")[0] for layer in net.weights.under(path)}


def _encoders(net: PolicyBuilder, settings: Section, prefix: str) -> dict[str, str]:
    """The path of each key's encoder."""
    modules = _children(net, f"{prefix}encoder")
    if "basic_encoder" in modules and modules <= set(_DOOM.values()):
        return {key: f"encoder/{module}" for key, module in _DOOM.items() if module in modules}
    written = net.request.spec
    if (custom := modules - {"encoders"}) and not written:
        raise parts.custom("custom encoder", f"{prefix}encoder/{min(custom)}", net.weights.name)
    keys = _children(net, f"{prefix}encoder/encoders") | _children(net, _NORMALISERS)
    if written and len(written.inputs) > 1:
        keys |= set(written.inputs)
    elif settings.get("encoder_mlp_layers") == [] and len(net.request.examples) > 1:
        keys |= set(net.request.examples)  # a vector with neither layers nor statistics leaves no trace
    return {key: f"encoder/encoders/{key}" for key in sorted(keys or {"obs"})}


def _shape(net: PolicyBuilder, key: str, port: str, encoder: str, prefix: str) -> Shape:
    if mean := running.running_mean(net, f"{_NORMALISERS}/{key}"):
        return mean.shape
    layers = net.weights.under(encoder)
    is_image = any(layer.kind == "conv" for layer in layers)
    if (is_image or not layers) and (given := sizes.given_shape(net, port, 3 if is_image else 1)):
        return given
    if is_image:
        raise sizes.no_shape(net, port, "CHANNELS,HEIGHT,WIDTH")
    later = (f"{prefix}core", f"{prefix}decoder", "action_parameterization/distribution_linear")
    layers += [layer for path in later for layer in net.weights.under(path)]
    return sizes.flat_shape(net, port, None, lambda: isaac.first_width(net, layers))


def fixed_scaling(settings: Section) -> tuple[float, float]:
    """What is subtracted from the key `obs`, and what it is then divided by."""
    return settings.number("obs_subtract_mean", 0), settings.number("obs_scale", 1)


def preprocess(net: PolicyBuilder, settings: Section, part: Observation) -> ir.Value:
    """The input for a key, through the fixed scale, which only the key `obs` has, and its normaliser."""
    x = sizes.observe_shape(net, part.port, part.shape)
    mean, scale = fixed_scaling(settings)
    if part.key == "obs" and (mean, scale) != (0, 1):
        x = ir.apply(ops.Scale(), x, mean, 1 / scale)
        net.note("inside", "observation", f"(obs - {mean:g}) / {scale:g} (obs_subtract_mean, obs_scale)")
    is_expected = settings.get("normalize_input") is True and settings.get("normalize_input_keys") is None
    if is_expected and not net.weights.under("obs_normalizer"):
        isaac.require_statistics(net, settings.where("normalize_input"))
    return running.normalise_running(net, x, f"{_NORMALISERS}/{part.key}")


def encode(net: PolicyBuilder, settings: Section, x: ir.Value, part: Observation, prefix: str) -> ir.Value:
    path = f"{prefix}{part.encoder}"
    layers = net.weights.under(path)
    claims = settings.activation("nonlinearity", "elu", "Sample Factory")
    convs = [layer for layer in layers if layer.kind == "conv"]
    dense = [layer for layer in layers if layer.kind != "conv"]
    if not convs:
        if net.weights.under(f"{path}/mlp_head"):
            settings.check_sizes("encoder_mlp_layers", dense, net.weights.name)
        return net.mlp(x, dense, claims, activate_last=True)
    settings.check_sizes("encoder_conv_mlp_layers", dense, net.weights.name)
    if any("/res_block_core/" in layer.path for layer in convs):
        x = _resnet(net, x, convs, claims)
    else:
        x = parts.conv_stack(net, x, convs, _slides(net, settings, convs), claims)
    return net.mlp(views.flatten(x), dense, claims, activate_last=True)


def _slides(net: PolicyBuilder, settings: Section, convs: list[Layer]) -> list[parts.Slide]:
    named = settings.get("encoder_conv_architecture", _CONVNETS[0])
    filters = tuple(layer.tensor("weight").shape[0] for layer in convs)
    if named not in _CONVNETS:
        raise parts.unknown("encoder_conv_architecture", named, net.weights.name)
    if filters not in _STRIDES:
        raise RefusedError(
            f"{net.weights.name} has convolutions of {list(filters)} filters, which is none of Sample "
            "Factory's own encoders, so their strides are not known. Describe the network with --spec."
        )
    return [parts.Slide(stride) for stride in _STRIDES[filters]]


def _resnet(net: PolicyBuilder, x: ir.Value, convs: list[Layer], claims: parts.Claims) -> ir.Value:
    """resnet_impala: each stage is a convolution and a max pool, then residual blocks of two convolutions."""
    padded = parts.Slide(padding=1)
    remaining = iter(convs)
    for layer in remaining:
        if "/res_block_core/" in layer.path:
            inner = parts.conv(net, net.activate(x, claims), layer.path, padded)
            inner = parts.conv(net, net.activate(inner, claims), next(remaining).path, padded)
            x = inner + x
        else:
            x = net.layer("max_pool", parts.conv(net, x, layer.path, padded), size=3, stride=2, padding=1)
    return net.activate(x, claims)
