"""The network body of ML-Agents, which its actor and its critic both have."""

from collections.abc import Mapping, Sequence
from itertools import combinations, islice

from ... import ir
from ...decisions import Basis, Claim, Decision
from ...errors import RefusedError, ShapeError
from ...formats.weights.layers import join
from ...ir import activations
from ...ir.formulas import arithmetic, layers, products, reductions, views
from ...ir.formulas.arithmetic import activate
from ...ir.shapes import show
from .. import parts
from ..parts import PolicyBuilder
from .encoders import BODY, ENCODER, Sensor

_SWISH = activations.make("silu")
# Each vis_encode_type of plain convolutions, by its kernels' sizes, and its strides.
_STRIDES = {(8, 4): (4, 2), (8, 4, 3): (4, 2, 1), (3, 3): (1, 1), (): ()}
_HEADS = 4
_MOST_GOAL_CHOICES = 1 << 16


def goals(net: PolicyBuilder, sensors: Sequence[Sensor]) -> list[Sensor]:
    """The sensors that feed the hypernetwork, if there is one. Only their total width is recorded."""
    first = next((layer for layer in net.weights.under(BODY) if layer.path.endswith("/hypernet/0")), None)
    if first is None:
        return []
    width = parts.reads(first, net.weights)
    if joined := next((sensor for sensor in sensors if sensor.count > 1 and width <= sensor.width), None):
        raise RefusedError(
            f"the goal of the hypernetwork in {net.weights.name} may be among {joined.stands_for}, whose "
            f"widths are not recorded. Give each with --input, as in `--input obs_{joined.index}={width}`."
        )
    usable = [sensor for sensor in sensors if sensor.width]
    groups = (group for n in range(1, len(usable) + 1) for group in combinations(usable, n))
    fitting = {
        " and ".join(f"obs_{sensor.index}" for sensor in group): group
        for group in islice(groups, _MOST_GOAL_CHOICES)
        if sum(sensor.width for sensor in group) == width
    }
    if not fitting:
        raise RefusedError(
            f"the hypernetwork in {net.weights.name} takes a goal of {width} numbers, and no sensors add up "
            "to that. Give each sensor's width with --input."
        )
    claims = (Claim(next(iter(fitting)), Basis.CHECKPOINT),) if len(fitting) == 1 else ()
    remedy = "Show which feeds the hypernetwork with --expect, or describe the layers with --spec."
    decision = Decision("goal_sensor", "", claims, remedy, fitting.keys, flags=parts.EXPECT)
    return list(fitting[net.choose(decision)])


def body(
    net: PolicyBuilder, inputs: Mapping[Sensor, ir.Value], goal: Sequence[Sensor], root: str
) -> ir.Value:
    """Each sensor's encoding side by side, then the dense layers, then the memory."""
    encoded = {
        sensor: _camera(net, x, sensor, root) if sensor.kind == "camera" else x
        for sensor, x in inputs.items()
        if sensor.kind != "buffer"
    }
    features = list(encoded.values())
    if buffers := {sensor: x for sensor, x in inputs.items() if sensor.kind == "buffer"}:
        features.append(_attention(net, buffers, features, root))
    x = views.concat(features, 1)
    for layer in net.weights.under(join(root, BODY)):
        if layer.kind == "dense" and "/hypernet/" not in layer.path:
            x = _swish(net, net.dense(x, layer.path))
        elif layer.path.endswith("/hypernet/0"):
            signal = views.concat([encoded[sensor] for sensor in goal], 1)
            x = _swish(net, _generated(net, x, signal, layer.path.removesuffix("/hypernet/0")))
    return net.recur(x, join(root, "network_body/lstm/lstm"))


def _swish(net: PolicyBuilder, x: ir.Value) -> ir.Value:
    return net.stated(x, _SWISH)


def _norm(x: ir.Value) -> ir.Value:
    return layers.layer_norm("layer", x, 1, None, None, 1e-5)


def _camera(net: PolicyBuilder, x: ir.Value, sensor: Sensor, root: str) -> ir.Value:
    path = join(root, sensor.path)
    try:
        return _resnet(net, x, path) if net.weights.under(f"{path}/sequential") else _convolved(net, x, path)
    except ShapeError as error:
        raise RefusedError(
            f"camera {sensor.index} of {net.weights.name} cannot be {show(x.row)}: {error} "
            f"Give the size that it was trained on, as in `--input obs_{sensor.index}=3,84,84`."
        ) from error


def _convolved(net: PolicyBuilder, x: ir.Value, path: str) -> ir.Value:
    """simple, nature_cnn, match3, and fully_connected, which has no convolution."""
    convs = net.weights.under(f"{path}/conv_layers")
    kernels = tuple(layer.tensor("weight").shape[-1] for layer in convs)
    if kernels not in _STRIDES:
        raise parts.unknown("visual encoder", f"with kernels of {list(kernels)}", net.weights.name)
    for layer, stride in zip(convs, _STRIDES[kernels], strict=True):
        x = activate(net.layer("conv", x, weights=layer.path, stride=stride), "leaky_relu")
    return activate(net.dense(views.flatten(x), f"{path}/dense/0"), "leaky_relu")


def _resnet(net: PolicyBuilder, x: ir.Value, path: str) -> ir.Value:
    """Three stages of four modules each: a convolution, a pool and two residual blocks."""

    def conv(x: ir.Value, name: object) -> ir.Value:
        return net.layer("conv", x, weights=f"{path}/sequential/{name}", padding=1)

    for stage in (0, 4, 8):
        x = net.layer("max_pool", conv(x, stage), size=3, stride=2)
        for block in (stage + 2, stage + 3):
            hidden = conv(activate(x, "silu"), f"{block}/layers/1")
            x = x + conv(activate(hidden, "silu"), f"{block}/layers/3")
    return activate(net.dense(views.flatten(activate(x, "silu")), f"{path}/dense"), "relu")


def _generated(net: PolicyBuilder, x: ir.Value, goal: ir.Value, path: str) -> ir.Value:
    """A dense layer whose weights a hypernetwork makes from the goal, anew for each row."""
    hidden = goal
    for index in (0, 2):
        hidden = activate(net.dense(hidden, f"{path}/hypernet/{index}"), "silu")
    matrix = views.regroup(net.dense(_norm(hidden), f"{path}/hypernet/5"), 1, 2, [x.width, -1])
    return views.flatten(products.matmul(views.unsqueeze(x, 1), matrix)) + net.leaves.at(f"{path}/bias")


def _attention(
    net: PolicyBuilder, buffers: Mapping[Sensor, ir.Value], others: Sequence[ir.Value], root: str
) -> ir.Value:
    """Self-attention among the entities of all buffers, and then their mean. Empty places do not count."""
    path, own = join(root, ENCODER), None
    if others:
        own = activate(net.dense(views.concat(others, 1), f"{path}/x_self_encoder/seq_layers/0"), "silu")
    presences, entities = [], []
    for sensor, x in buffers.items():
        presences.append(_is_present(x))
        if own:  # unlike an expand, the product repeats the agent's own encoding without a shape node
            x = views.concat([presences[-1] * views.unsqueeze(own, 1), x], 2)
        entities.append(
            activate(net.dense(x, join(root, sensor.path, "self_ent_encoder/seq_layers/0")), "silu")
        )
    present, x = views.concat(presences, 1), _norm(views.concat(entities, 1))
    x = _norm(net.dense(_attend(net, x, present, f"{path}/rsa"), f"{path}/rsa/fc_out") + x)
    return reductions.reduce("sum", x * present, [1]) / (reductions.reduce("sum", present, [1]) + 1e-7)


def _is_present(entities: ir.Value) -> ir.Value:
    """[batch, entities, 1], with 0 for an entity that is all but zeros."""
    size = reductions.reduce("sum", entities * entities, [2], keep=True)
    return arithmetic.as_float(arithmetic.compare("greater_equal", size, 0.01))


def _attend(net: PolicyBuilder, x: ir.Value, present: ir.Value, path: str) -> ir.Value:
    projected = (net.dense(x, f"{path}/fc_{part}") for part in "qkv")
    q, k, v = (views.swap_axes(views.regroup(y, 2, 3, [_HEADS, x.width // _HEADS]), 1, 2) for y in projected)
    penalty = (views.regroup(present, 1, 3, [1, 1, -1]) - 1) * 1e6
    # It scales by the whole width, where most attention scales by a head's.
    mixed = products.attention(q, k, v, penalty, scale=x.width**-0.5)
    return views.regroup(views.swap_axes(mixed, 1, 2), 2, 4, [x.width])
