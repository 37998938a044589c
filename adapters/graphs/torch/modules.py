"""torch.nn's own modules, as a pickle holds them. Each makes the aten calls that its forward would."""

import math
import re
from collections.abc import Callable

from msgspec import Struct

from ...containers.checkpoint import Data, Instance, class_name
from ...errors import RefusedError
from ...weights.layers import join
from ...weights.models import is_module, path_of
from ...wiring import spec
from ..flow import arithmetic
from ..flow.flow import Flow, Graph, UnsupportedError
from .aten import TABLE

_NO_EFFECT = re.compile(r"\w*Dropout(\dd)?|Identity")
# Hooks that only recompute a weight, which `weights.torch` does too.
_WEIGHT_HOOKS = ("torch.nn.utils.weight_norm", "torch.nn.utils.spectral_norm", "torch.nn.utils.prune")


def kind_of(module: Instance) -> str | None:
    """The class's name if it is torch's own; a user's class of the same name may do anything."""
    kind = module.kind
    if kind.module == "torch.nn.utils.parametrize":
        return kind.name.removeprefix("Parametrized")
    return kind.name if kind.module.startswith("torch.nn.modules.") else None


def family_of(module: Instance) -> str:
    """Its kind without the number of spatial axes."""
    return re.sub(r"[12]d$", "", kind_of(module) or "")


def has_effect(module: Instance) -> bool:
    return not _NO_EFFECT.fullmatch(kind_of(module) or "")


def refusal(module: Instance, path: str, problem: str) -> RefusedError:
    which = f"the module '{path}'" if path else "the model"
    return RefusedError(
        f"{which} ({module.kind}) {problem}, so what it computes is not known. Give its code with --model."
    )


def check_hooks(module: Instance, path: str) -> None:
    state = module.attributes
    hooks = [*state.get("_forward_pre_hooks", {}).values(), *state.get("_forward_hooks", {}).values()]
    for hook in hooks:
        if not (isinstance(hook, Instance) and hook.kind.module in _WEIGHT_HOOKS):
            raise refusal(module, path, f"has the forward hook {class_name(hook)}")


class Module(Struct, frozen=True):
    """A pickled module during one pass. `m["stride"]` is a setting, and `m("relu", x)` an aten call."""

    g: Graph
    pickled: Instance
    path: str

    def __getitem__(self, setting: str) -> Data:
        return self.pickled.attributes.get(setting)

    def __call__(self, name: str, *arguments: Data) -> Flow:
        """Its first result. `{n}` in the name stands for the module's number of spatial axes."""
        result = TABLE[name.format(n=self.pickled.kind.name[-2:-1])](self.g, *arguments)
        first: Flow = result[0] if isinstance(result, tuple) else result
        return first

    def settings(self, names: str) -> list[Data]:
        return [self[name] for name in names.split()]

    def tensors(self, names: str = "weight bias") -> list[Flow | None]:
        paths = [join(self.path, name) for name in names.split()]
        return [self.g.stored(path) if self.g.net.has_tensor(path) else None for path in paths]

    def child(self, name: str) -> "Module":
        return Module(self.g, self["_modules"][name], path_of((self.path, name)))

    def forward(self, x: Flow) -> Flow:
        if not has_effect(self.pickled):
            return x
        if family_of(self.pickled) not in FORWARDS:
            is_3d = (kind_of(self.pickled) or "").endswith("3d")
            raise refusal(
                self.pickled,
                self.path,
                "is a 3-D layer" if is_3d else "is not a layer of one input that is read",
            )
        self.g.net.place = self.path
        try:
            return FORWARDS[family_of(self.pickled)](self, x)
        except UnsupportedError as error:
            error.add_note(f"in '{self.path}' ({self.pickled.kind.name})")
            raise


def _weights(m: Module) -> list[Flow | None]:
    """The weight and bias of a layer that cannot do without a weight."""
    weight, bias = m.tensors()
    if weight is None:
        raise refusal(m.pickled, m.path, "is parametrized by code that the file does not hold")
    return [weight, bias]


def _conv(m: Module, x: Flow) -> Flow:
    padding = m["padding"]
    if m["padding_mode"] not in (None, "zeros"):
        x, padding = m("pad", x, m["_reversed_padding_repeated_twice"], m["padding_mode"]), 0
    return m("conv{n}d", x, *_weights(m), m["stride"], padding, m["dilation"], m["groups"])


def _statistics_norm(name: str, uses_input: bool) -> Callable[[Module, Flow], Flow]:
    def forward(m: Module, x: Flow) -> Flow:
        tensors = m.tensors("weight bias running_mean running_var")
        return m(name, x, *tensors, uses_input and not m["track_running_stats"], 0, m["eps"])

    return forward


def _embedding(m: Module, x: Flow) -> Flow:
    table = _weights(m)[0]
    return m("embedding", m("renorm", table, m["norm_type"], 0, m["max_norm"]) if m["max_norm"] else table, x)


def _softmax_dim(m: Module, x: Flow) -> int:
    """Without a `dim`, torch goes by the rank."""
    return int(m["dim"]) if m["dim"] is not None else 0 if x.rank in (0, 1, 3) else 1


def _padding(mode: str) -> Callable[[Module, Flow], Flow]:
    return lambda m, x: m("pad", x, m["padding"], mode, m["value"])


def _lp_pool(m: Module, x: Flow) -> Flow:
    power, size = m["norm_type"], m["kernel_size"]
    sums = m("avg_pool{n}d", m("pow", x, power), size, m["stride"], 0, m["ceil_mode"])
    count = size ** int(m.pickled.kind.name[-2]) if isinstance(size, int) else math.prod(size)
    return m("pow", m("mul", m("relu", sums), count), 1 / power)


def _local_response_norm(m: Module, x: Flow) -> Flow:
    size = m["size"]
    squares = m("pad", m("movedim", m("square", x), 1, -1), [size // 2, (size - 1) // 2])
    means = m("movedim", m("mean", m("unfold", squares, -1, size, 1), -1), -1, 1)
    return m("div", x, m("pow", m("add", m("mul", means, m["alpha"]), m["k"]), m["beta"]))


def _upsample(m: Module, x: Flow) -> Flow:
    rank, size, factor = x.rank - 2, m["size"], m["scale_factor"]
    factors = factor and (list(factor) if isinstance(factor, tuple | list) else [factor] * rank)
    if factors and (m["recompute_scale_factor"] or m["mode"] == "area"):
        size, factors = [int(x.size(2 + axis) * each) for axis, each in enumerate(factors)], None
    if m["mode"] == "area":
        return m(f"adaptive_avg_pool{rank}d", x, size)
    if m["mode"].startswith("nearest"):
        name = "upsample_nearest" if m["mode"] == "nearest" else "_upsample_nearest_exact"
        return m(f"{name}{rank}d", x, size, factors)
    return m(f"upsample_{m['mode']}{rank}d", x, size, bool(m["align_corners"]), factors)


def _pairs(m: Module, names: str) -> list[Data]:
    return [[value] * 2 if isinstance(value, int) else value for value in m.settings(names)]


def _step(kind: type[spec.Recurrent]) -> Callable[[Module, Flow], Flow]:
    """The file does not say how the layer is called. It is taken for one step, with its state as ports."""
    return lambda m, x: m.g.add(kind(weights=m.path), x)


def _encoder_layer(m: Module, x: Flow) -> Flow:
    attention = m.child("self_attn")
    if not attention["batch_first"] or not m["activation_relu_or_gelu"]:
        raise refusal(m.pickled, m.path, "has an activation of its own, or does not take its batch first")
    weights = [*attention.tensors("in_proj_weight in_proj_bias"), *attention.child("out_proj").tensors()]
    settings = [m["activation_relu_or_gelu"] == 2, m["norm_first"], m.child("norm1")["eps"]]
    others = [
        tensor for name in ("norm1", "norm2", "linear1", "linear2") for tensor in m.child(name).tensors()
    ]
    return m(
        "_transformer_encoder_layer_fwd",
        x,
        *attention.settings("embed_dim num_heads"),
        *weights,
        *settings,
        *others,
    )


def _in_turn(m: Module, x: Flow) -> Flow:
    for name in (name for name, child in m["_modules"].items() if is_module(child)):
        x = m.child(name).forward(x)
    return x


def _encoder(m: Module, x: Flow) -> Flow:
    x = _in_turn(m.child("layers"), x)
    return m.child("norm").forward(x) if m["_modules"].get("norm") else x


def _direct(name: str, settings: str = "") -> Callable[[Module, Flow], Flow]:
    """A module that hands its input and its settings to one operation."""
    return lambda m, x: m(name, x, *m.settings(settings))


_PLAIN = ("ReLU", "ReLU6", "Tanh", "Sigmoid", "SELU", "SiLU", "Mish", "Hardsigmoid", "Hardswish")

FORWARDS: dict[str, Callable[[Module, Flow], Flow]] = {
    **{kind: _direct(kind.lower()) for kind in _PLAIN},
    "LeakyReLU": _direct("leaky_relu", "negative_slope"),
    "ELU": _direct("elu", "alpha"),
    "CELU": _direct("celu", "alpha"),
    "GELU": _direct("gelu", "approximate"),
    "Hardtanh": _direct("hardtanh", "min_val max_val"),
    "Softplus": _direct("softplus", "beta threshold"),
    "LogSigmoid": _direct("log_sigmoid"),
    "Threshold": _direct("threshold", "threshold value"),
    "Hardshrink": _direct("hardshrink", "lambd"),
    "Softshrink": _direct("softshrink", "lambd"),
    "RReLU": _direct("rrelu", "lower upper"),
    "GLU": _direct("glu", "dim"),
    "Softsign": lambda m, x: arithmetic.activate(m.g, x, "softsign"),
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
    **dict.fromkeys(("BatchNorm", "SyncBatchNorm"), _statistics_norm("batch_norm", uses_input=False)),
    "InstanceNorm": _statistics_norm("instance_norm", uses_input=True),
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
    **dict.fromkeys(("LSTM", "LSTMCell"), _step(spec.Lstm)),
    **dict.fromkeys(("GRU", "GRUCell"), _step(spec.Gru)),
    "TransformerEncoderLayer": _encoder_layer,
    "TransformerEncoder": _encoder,
    "Sequential": _in_turn,
}
