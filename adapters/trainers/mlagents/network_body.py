"""The network body of ML-Agents, which its actor and its critic both have."""

from collections.abc import Mapping, Sequence
from itertools import combinations, islice

from ... import ir
from ...decisions import Basis, Claim, Decision
from ...errors import RefusedError, ShapeError
from ...formats.weights.layers import join
from ...ir import activations, ops
from ...ir.shapes import show
from ...spec import spec
from .. import parts
from ..parts import PolicyBuilder
from .encoders import BODY, ENCODER, Sensor

_SWISH = ops.Activation("silu")
_LEAKY = ops.Activation("leaky_relu", (0.01,))
# Each vis_encode_type of plain convolutions, by its kernels' sizes, and its strides.
_STRIDES = {(8, 4): (4, 2), (8, 4, 3): (4, 2, 1), (3, 3): (1, 1), (): ()}
_NORM = spec.LayerNorm(epsilon=1e-5)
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
    remedy = "Settle which feeds the hypernetwork with --expect, or write the wiring out with --spec."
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
    x = _joined(net, features)
    for layer in net.weights.under(join(root, BODY)):
        if layer.kind == "dense" and "/hypernet/" not in layer.path:
            x = _swish(net, net.dense(x, layer.path))
        elif layer.path.endswith("/hypernet/0"):
            signal = _joined(net, [encoded[sensor] for sensor in goal])
            x = _swish(net, _generated(net, x, signal, layer.path.removesuffix("/hypernet/0")))
    return net.recur(x, join(root, "network_body/lstm/lstm"))


def _swish(net: PolicyBuilder, x: ir.Value) -> ir.Value:
    return net.stated(x, _SWISH)


def _joined(net: PolicyBuilder, values: Sequence[ir.Value], axis: int = -1) -> ir.Value:
    return net.add(spec.Concat(axis=axis), *values) if len(values) > 1 else values[0]


def _camera(net: PolicyBuilder, x: ir.Value, sensor: Sensor, root: str) -> ir.Value:
    path = join(root, sensor.path)
    try:
        return _resnet(net, x, path) if net.weights.under(f"{path}/sequential") else _convolved(net, x, path)
    except ShapeError as error:
        raise RefusedError(
            f"camera {sensor.index} of {net.weights.name} cannot be {show(sensor.shape)}: {error} "
            f"Give the size that it was trained on, as in `--input obs_{sensor.index}=3,84,84`."
        ) from error


def _convolved(net: PolicyBuilder, x: ir.Value, path: str) -> ir.Value:
    """simple, nature_cnn, match3, and fully_connected, which has no convolution."""
    layers = net.weights.under(f"{path}/conv_layers")
    kernels = tuple(layer.tensor("weight").shape[-1] for layer in layers)
    if kernels not in _STRIDES:
        raise parts.unknown("visual encoder", f"with kernels of {list(kernels)}", net.weights.name)
    for layer, stride in zip(layers, _STRIDES[kernels], strict=True):
        x = net.fixed(net.add(spec.Conv(weights=layer.path, stride=stride), x), _LEAKY)
    flat = net.add(spec.Flatten(), x) if len(x.shape) > 1 else x
    return net.fixed(net.dense(flat, f"{path}/dense/0"), _LEAKY)


def _resnet(net: PolicyBuilder, x: ir.Value, path: str) -> ir.Value:
    """Three stages of four modules each: a convolution, a pool and two residual blocks."""

    def conv(x: ir.Value, name: object) -> ir.Value:
        return net.add(spec.Conv(weights=f"{path}/sequential/{name}", padding=1), x)

    for stage in (0, 4, 8):
        x = net.add(spec.MaxPool(size=3, stride=2), conv(x, stage))
        for block in (stage + 2, stage + 3):
            hidden = conv(net.fixed(x, _SWISH), f"{block}/layers/1")
            x = net.add(spec.Add(), x, conv(net.fixed(hidden, _SWISH), f"{block}/layers/3"))
    flat = net.add(spec.Flatten(), net.fixed(x, _SWISH))
    return net.fixed(net.dense(flat, f"{path}/dense"), activations.RELU)


def _generated(net: PolicyBuilder, x: ir.Value, goal: ir.Value, path: str) -> ir.Value:
    """A dense layer whose weights a hypernetwork makes from the goal, anew for each row."""
    hidden = goal
    for index in (0, 2):
        hidden = net.fixed(net.dense(hidden, f"{path}/hypernet/{index}"), _SWISH)
    weights = net.dense(net.add(_NORM, hidden), f"{path}/hypernet/5")
    matrix = net.add(spec.Reshape(shape=[x.width, -1]), weights)
    product = net.add(spec.MatMul(), net.add(spec.Reshape(shape=[1, -1]), x), matrix)
    return net.add(spec.Scale(shift=f"{path}/bias"), net.add(spec.Flatten(), product))


def _attention(
    net: PolicyBuilder, buffers: Mapping[Sensor, ir.Value], others: Sequence[ir.Value], root: str
) -> ir.Value:
    """Self-attention among the entities of all buffers, and then their mean. Empty places do not count."""
    path, own = join(root, ENCODER), None
    if others:
        own = net.fixed(net.dense(_joined(net, others), f"{path}/x_self_encoder/seq_layers/0"), _SWISH)
    presences, entities = [], []
    for sensor, x in buffers.items():
        presences.append(_is_present(net, x))
        if own:  # the product repeats the agent's own encoding for each entity
            x = net.add(spec.Concat(), net.add(spec.Multiply(), presences[-1], own), x)
        entities.append(
            net.fixed(net.dense(x, join(root, sensor.path, "self_ent_encoder/seq_layers/0")), _SWISH)
        )
    present = _joined(net, presences, axis=0)
    x = net.add(_NORM, _joined(net, entities, axis=0))
    attended = net.dense(_attend(net, x, present, f"{path}/rsa"), f"{path}/rsa/fc_out")
    x = net.add(_NORM, net.add(spec.Add(), attended, x))
    total = spec.Reduce(kind="sum", axes=[0])
    count = net.add(spec.Scale(shift=1e-7), net.add(total, present))
    return net.add(spec.Divide(), net.add(total, net.add(spec.Multiply(), x, present)), count)


def _is_present(net: PolicyBuilder, entities: ir.Value) -> ir.Value:
    """[entities, 1], with 0 for a row that is all but zeros."""
    squares = net.add(spec.Multiply(), entities, entities)
    size = net.add(spec.Reduce(kind="sum", axes=[-1], keep=True), squares)
    is_large = net.add(spec.Compare(relation="greater_equal"), size, net.number(0.01))
    return net.add(spec.Cast(to="float32"), is_large)


def _attend(net: PolicyBuilder, x: ir.Value, present: ir.Value, path: str) -> ir.Value:
    swap = spec.Transpose(axes=[1, 0, 2])
    split = spec.Reshape(shape=[-1, _HEADS, x.width // _HEADS])
    heads = [net.add(swap, net.add(split, net.dense(x, f"{path}/fc_{part}"))) for part in "qkv"]
    penalty = net.add(spec.Scale(mean=1.0, factor=1e6), net.add(spec.Reshape(shape=[1, 1, -1]), present))
    # It scales by the whole width, where most attention scales by a head's.
    mixed = net.add(spec.Attention(scale=x.width**-0.5), *heads, penalty)
    return net.add(spec.Reshape(shape=[-1, x.width]), net.add(swap, mixed))
