"""torch.nn's own modules, as a pickle holds them. Each makes the aten calls that its forward would."""

import math
import re
from collections.abc import Callable

from msgspec import Struct

from ... import ir
from ...errors import RefusedError, ShapeError, UnsupportedError
from ...formats.containers.checkpoint import Data, Global, Instance, class_name
from ...formats.weights.layers import join
from ...formats.weights.models import is_module, path_of
from ...ir import Value, ops
from ...wiring.assemble import Wiring
from .aten import TABLE

_NO_EFFECT = re.compile(r"\w*Dropout(\dd)?|Identity")
# Hooks that only recompute a weight, which `weights.torch` does too.
WEIGHT_HOOKS = ("torch.nn.utils.weight_norm", "torch.nn.utils.spectral_norm", "torch.nn.utils.prune")

# The methods that a module's call goes through, and that an attribute of the same name replaces.
METHODS = (
    "forward", "_call_impl", "_conv_forward", "_output_padding", "_apply_instance_norm", "_sa_block",
    "_ff_block",
)  # fmt: skip
_FUNCTIONS = ("relu", "gelu", "silu", "mish", "elu", "selu", "leaky_relu", "tanh", "sigmoid")


def kind_of(module: Instance) -> str | None:
    """The class's name if it is torch's own; a user's class of the same name may do anything."""
    kind = module.kind
    return kind.name if kind.module.startswith("torch.nn.modules.") else None


def family_of(module: Instance) -> str:
    """Its kind without the number of spatial axes."""
    return re.sub(r"[123]d$", "", kind_of(module) or "")


def has_effect(module: Instance) -> bool:
    return not _NO_EFFECT.fullmatch(kind_of(module) or "")


def refusal(module: Instance, path: str, problem: str) -> RefusedError:
    which = f"the module '{path}'" if path else "the model"
    return RefusedError(
        f"{which} ({module.kind}) {problem}, so what it computes is not known. Give its code with --model."
    )


def check_unpatched(module: Instance, path: str) -> None:
    """Refuse a module that runs other code than its class's."""
    state = module.attributes
    if replaced := [name for name in METHODS if name in state]:
        raise refusal(module, path, f"has a `{replaced[0]}` of its own, set on the instance")
    hooks = [*state.get("_forward_pre_hooks", {}).values(), *state.get("_forward_hooks", {}).values()]
    for hook in hooks:
        if not (isinstance(hook, Instance) and hook.kind.module in WEIGHT_HOOKS):
            raise refusal(module, path, f"has the forward hook {class_name(hook)}")


class Module(Struct, frozen=True):
    """A pickled module during one pass. `m["stride"]` is a setting, and `m("relu", x)` an aten call.

    `floats` is the dtype in which its float tensors are read.
    """

    net: Wiring
    pickled: Instance
    path: str
    floats: ir.Dtype

    def __getitem__(self, setting: str) -> Data:
        return self.pickled.attributes.get(setting)

    def __call__(self, name: str, *arguments: Data) -> Value:
        """Its first result. `{n}` in the name stands for the module's number of spatial axes."""
        result = TABLE[name.format(n=self.pickled.kind.name[-2:-1])](*arguments)
        first: Value = result[0] if isinstance(result, tuple) else result
        return first

    def settings(self, names: str) -> list[Data]:
        return [self[name] for name in names.split()]

    def tensors(self, names: str = "weight bias") -> list[Value | None]:
        return [self._tensor(name) for name in names.split()]

    def _tensor(self, name: str) -> Value | None:
        if tensor := self.net.leaves.find(path := join(self.path, name)):
            return self.net.leaves.at(path, self.floats if tensor.is_float else None)
        if self[name] is not None:
            raise refusal(self.pickled, self.path, f"has a `{name}` that is neither a parameter nor a buffer")
        return None

    def child(self, name: str) -> "Module":
        return Module(self.net, self["_modules"][name], path_of((self.path, name)), self.floats)

    def forward(self, x: Value) -> Value:
        if not has_effect(self.pickled):
            return x
        if family_of(self.pickled) not in FORWARDS:
            raise refusal(self.pickled, self.path, "is not a layer of one input that is read")
        try:
            return FORWARDS[family_of(self.pickled)](self, x)
        except (ShapeError, UnsupportedError) as error:
            error.add_note(f"in '{self.path}' ({self.pickled.kind.name})")
            raise


def _weights(m: Module) -> list[Value | None]:
    """The weight and bias of a layer that cannot do without a weight."""
    weight, bias = m.tensors()
    if weight is None:
        raise refusal(m.pickled, m.path, "is parametrized by code that the file does not hold")
    return [weight, bias]


def _conv(m: Module, x: Value) -> Value:
    padding = m["padding"]
    if m["padding_mode"] not in (None, "zeros"):
        x, padding = m("pad", x, m["_reversed_padding_repeated_twice"], m["padding_mode"]), 0
    return m("conv{n}d", x, *_weights(m), m["stride"], padding, m["dilation"], m["groups"])


def _batch_norm(m: Module, x: Value) -> Value:
    return m("batch_norm", x, *m.tensors("weight bias running_mean running_var"), False, 0, m["eps"])


def _instance_norm(m: Module, x: Value) -> Value:
    tensors = m.tensors("weight bias running_mean running_var" if m["track_running_stats"] else "weight bias")
    settings = (*(*tensors, None, None)[:4], not m["track_running_stats"], 0, m["eps"])
    if x.rank > int(m.pickled.kind.name[-2]) + 1:
        return m("instance_norm", x, *settings)
    # torch takes such an input for one sample, and so its rows for the channels.
    if any(tensors):
        raise ShapeError("its input has no axis for the channels")
    return m("squeeze", m("instance_norm", m("unsqueeze", x, 1), *settings), 1)


def _embedding(m: Module, x: Value) -> Value:
    table = _weights(m)[0]
    return m("embedding", m("renorm", table, m["norm_type"], 0, m["max_norm"]) if m["max_norm"] else table, x)


def _softmax_dim(m: Module, x: Value) -> int:
    """Without a `dim`, torch goes by the rank."""
    return int(m["dim"]) if m["dim"] is not None else 0 if x.rank in (0, 1, 3) else 1


def _padding(mode: str) -> Callable[[Module, Value], Value]:
    return lambda m, x: m("pad", x, m["padding"], mode, m["value"])


def _lp_pool(m: Module, x: Value) -> Value:
    power, size = m["norm_type"], m["kernel_size"]
    if math.isinf(power):
        sign = math.copysign(1, power)
        signed = m("mul", m("abs", x), sign)
        return m("mul", m("max_pool{n}d", signed, size, m["stride"], 0, 1, m["ceil_mode"]), sign)
    means = m("avg_pool{n}d", m("pow", x, power), size, m["stride"], 0, m["ceil_mode"])
    count = size ** int(m.pickled.kind.name[-2]) if isinstance(size, int) else math.prod(size)
    return m("pow", m("mul", means, count), 1 / power)


def _local_response_norm(m: Module, x: Value) -> Value:
    size = m["size"]
    squares = m("pad", m("movedim", m("square", x), 1, -1), [size // 2, (size - 1) // 2])
    means = m("movedim", m("mean", m("unfold", squares, -1, size, 1), -1), -1, 1)
    return m("div", x, m("pow", m("add", m("mul", means, m["alpha"]), m["k"]), m["beta"]))


def _scaled(size: ir.Size, factor: float) -> ir.Size:
    """An open size takes a factor that a float holds exactly, such as 2 or 0.75."""
    above, below = float(factor).as_integer_ratio()
    return size * above // below if below <= 1024 else int(int(size) * factor)


def _upsample(m: Module, x: Value) -> Value:
    rank = x.rank - 2
    size, factors = (
        [each] * rank if isinstance(each, int | float) else each for each in m.settings("size scale_factor")
    )
    if factors and (m["recompute_scale_factor"] or m["mode"] == "area"):
        size, factors = list(map(_scaled, x.shape[2:], factors)), None
    if m["mode"] == "area":
        return m(f"adaptive_avg_pool{rank}d", x, size)
    if m["mode"].startswith("nearest"):
        name = "upsample_nearest" if m["mode"] == "nearest" else "_upsample_nearest_exact"
        return m(f"{name}{rank}d", x, size, factors)
    return m(f"upsample_{m['mode']}{rank}d", x, size, bool(m["align_corners"]), factors)


def _pairs(m: Module, names: str) -> list[Data]:
    return [[value] * 2 if isinstance(value, int) else value for value in m.settings(names)]


def _step(kind: str) -> Callable[[Module, Value], Value]:
    """The file does not say how the layer is called. It is taken for one step, with its state as ports."""
    return lambda m, x: m.net.layer(kind, x, weights=m.path)


def _self_attention(m: Module, x: Value) -> Value:
    projection = m.tensors("in_proj_weight in_proj_bias")
    if kind_of(m.pickled) != "MultiheadAttention" or projection[0] is None:
        raise refusal(m.pickled, m.path, "is not torch's attention with one projection")
    if not m["batch_first"]:
        raise refusal(m.pickled, m.path, "does not take its batch first")
    if m["add_zero_attn"] or any(m.tensors("bias_k bias_v")):
        raise refusal(m.pickled, m.path, "adds keys and values of its own")
    weights = (*projection, *_weights(m.child("out_proj")))
    return m("_native_multi_head_attention", x, x, x, *m.settings("embed_dim num_heads"), *weights)


def _inner_activation(m: Module, x: Value) -> Value:
    if "activation" in m["_modules"]:
        return m.child("activation").forward(x)
    function = m["activation"] or Global("torch", "relu")
    if (
        not isinstance(function, Global)
        or function.module.partition(".")[0] != "torch"
        or function.name not in _FUNCTIONS
    ):
        raise refusal(m.pickled, m.path, f"has the activation {class_name(function)}")
    return m(function.name, x)


def _encoder_layer(m: Module, x: Value) -> Value:
    """Any of its children may have been replaced, so each is read as what it is."""

    def through(x: Value, *names: str) -> Value:
        for name in names:
            x = m.child(name).forward(x)
        return x

    def attend(x: Value) -> Value:
        return through(_self_attention(m.child("self_attn"), x), "dropout1")

    def feed_forward(x: Value) -> Value:
        return through(_inner_activation(m, through(x, "linear1")), "dropout", "linear2", "dropout2")

    for block, norm in ((attend, "norm1"), (feed_forward, "norm2")):
        x = m("add", x, block(through(x, norm))) if m["norm_first"] else through(m("add", x, block(x)), norm)
    return x


def _in_turn(m: Module, x: Value) -> Value:
    for name in (name for name, child in m["_modules"].items() if is_module(child)):
        x = m.child(name).forward(x)
    return x


def _encoder(m: Module, x: Value) -> Value:
    x = _in_turn(m.child("layers"), x)
    return m.child("norm").forward(x) if m["_modules"].get("norm") else x


def _relu6(m: Module, x: Value) -> Value:
    """It is a Hardtanh, whose bounds can be changed."""
    bounds = m.settings("min_val max_val")
    return m("relu6", x) if bounds == [0, 6] else m("hardtanh", x, *bounds)


def _direct(name: str, settings: str = "") -> Callable[[Module, Value], Value]:
    """A module that hands its input and its settings to one operation."""
    return lambda m, x: m(name, x, *m.settings(settings))


_PLAIN = ("ReLU", "Tanh", "Sigmoid", "SELU", "SiLU", "Mish", "Hardsigmoid", "Hardswish")

FORWARDS: dict[str, Callable[[Module, Value], Value]] = {
    **{kind: _direct(kind.lower()) for kind in _PLAIN},
    "LeakyReLU": _direct("leaky_relu", "negative_slope"),
    "ELU": _direct("elu", "alpha"),
    "CELU": _direct("celu", "alpha"),
    "GELU": _direct("gelu", "approximate"),
    "Hardtanh": _direct("hardtanh", "min_val max_val"),
    "ReLU6": _relu6,
    "Softplus": _direct("softplus", "beta threshold"),
    "LogSigmoid": _direct("log_sigmoid"),
    "Threshold": _direct("threshold", "threshold value"),
    "Hardshrink": _direct("hardshrink", "lambd"),
    "Softshrink": _direct("softshrink", "lambd"),
    "RReLU": _direct("rrelu", "lower upper"),
    "GLU": _direct("glu", "dim"),
    "Softsign": lambda m, x: ir.apply(ops.Activation("softsign"), x),
    "Tanhshrink": lambda m, x: m("sub", x, m("tanh", x)),
    "PReLU": lambda m, x: m("prelu", x, _weights(m)[0]),
    "Softmax": lambda m, x: m("softmax", x, -3 if m.pickled.kind.name == "Softmax2d" else _softmax_dim(m, x)),
    "Softmin": lambda m, x: m("softmax", m("neg", x), _softmax_dim(m, x)),
    "LogSoftmax": lambda m, x: m("log_softmax", x, _softmax_dim(m, x)),
    **dict.fromkeys(("Linear", "NonDynamicallyQuantizableLinear"), lambda m, x: m("linear", x, *_weights(m))),
    "Embedding": _embedding,
    "Conv": _conv,
    "ConvTranspose": lambda m, x: m(
        "conv_transpose{n}d", x, *_weights(m), *m.settings("stride padding output_padding groups dilation")
    ),
    **dict.fromkeys(("BatchNorm", "SyncBatchNorm"), _batch_norm),
    "InstanceNorm": _instance_norm,
    "GroupNorm": lambda m, x: m("group_norm", x, m["num_groups"], *m.tensors(), m["eps"]),
    "LayerNorm": lambda m, x: m("layer_norm", x, m["normalized_shape"], *m.tensors(), m["eps"]),
    "RMSNorm": lambda m, x: m("rms_norm", x, m["normalized_shape"], *m.tensors("weight"), m["eps"]),
    "LocalResponseNorm": _local_response_norm,
    "Flatten": _direct("flatten", "start_dim end_dim"),
    "Unflatten": _direct("unflatten", "dim unflattened_size"),
    "MaxPool": _direct("max_pool{n}d", "kernel_size stride padding dilation ceil_mode"),
    "AvgPool": _direct(
        "avg_pool{n}d", "kernel_size stride padding ceil_mode count_include_pad divisor_override"
    ),
    "AdaptiveAvgPool": _direct("adaptive_avg_pool{n}d", "output_size"),
    "AdaptiveMaxPool": _direct("adaptive_max_pool{n}d", "output_size"),
    "LPPool": _lp_pool,
    **dict.fromkeys(("ZeroPad", "ConstantPad"), _padding("constant")),
    "ReflectionPad": _padding("reflect"),
    "ReplicationPad": _padding("replicate"),
    "CircularPad": _padding("circular"),
    **dict.fromkeys(("Upsample", "UpsamplingNearest", "UpsamplingBilinear"), _upsample),
    "PixelShuffle": _direct("pixel_shuffle", "upscale_factor"),
    "PixelUnshuffle": _direct("pixel_unshuffle", "downscale_factor"),
    "ChannelShuffle": _direct("channel_shuffle", "groups"),
    "Unfold": lambda m, x: m("im2col", x, *_pairs(m, "kernel_size dilation padding stride")),
    "Fold": lambda m, x: m("col2im", x, *_pairs(m, "output_size kernel_size dilation padding stride")),
    **dict.fromkeys(("LSTM", "LSTMCell"), _step("lstm")),
    **dict.fromkeys(("GRU", "GRUCell"), _step("gru")),
    "TransformerEncoderLayer": _encoder_layer,
    "TransformerEncoder": _encoder,
    "Sequential": _in_turn,
}
