"""The spec: wiring written out. manifests/spec.schema.json is generated from these types."""

from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, Struct, field

VERSION = 1

Size: TypeAlias = Annotated[int, Meta(ge=1, le=1 << 24)]
Sizes: TypeAlias = Size | Annotated[list[Size], Meta(min_length=1, max_length=2)]
Pad: TypeAlias = Annotated[int, Meta(ge=0, le=1 << 12)]
# Before and after. As a tuple inside a union it would crash msgspec 0.23.
Pads: TypeAlias = Annotated[list[Pad], Meta(min_length=2, max_length=2)]
Padding: TypeAlias = Literal["valid", "same"] | Pad | list[Pad | Pads]
Channels: TypeAlias = Literal["first", "last"]
# A number, nested lists of numbers, or the path of a stored tensor.
Numbers: TypeAlias = float | str | list[Any]


class Entry(
    Struct, tag_field="op", frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True
):
    """One layer. It reads the one above it unless it has `from`."""

    name: str | None = None
    sources: str | list[str] | None = field(default=None, name="from")
    activation: str | None = None


class Weighted(Entry, frozen=True, kw_only=True):
    """`weights` is a layer's path, or the path of each tensor by its role."""

    weights: str | dict[str, str]


class Dense(Weighted, tag="dense", frozen=True, kw_only=True):
    """x W + b on the last axis."""

    layout: Literal["in_out", "out_in"] | None = None


class Conv(Weighted, tag="conv", frozen=True, kw_only=True):
    """A 1-D or 2-D convolution."""

    stride: Sizes = 1
    padding: Padding | None = None
    dilation: Sizes = 1
    groups: Size = 1
    channels: Channels | None = None


class Norm(Entry, frozen=True, kw_only=True):
    weights: str | dict[str, str] | None = None
    epsilon: Annotated[float, Meta(ge=0)] | None = None


class BatchNorm(Norm, tag="batch_norm", frozen=True, kw_only=True):
    """Normalise with the running statistics."""

    channels: Channels | None = None


class LayerNorm(Norm, tag="layer_norm", frozen=True, kw_only=True):
    """Normalise the last `axes` axes; by default as many as the weights have."""

    axes: Size | None = None


class RmsNorm(LayerNorm, tag="rms_norm", frozen=True, kw_only=True):
    """A layer norm that does not subtract the mean."""


class Standardize(Weighted, tag="standardize", frozen=True, kw_only=True):
    """Keras's Normalization: (x - mean) / max(sqrt(variance), 1e-7)."""


class PRelu(Weighted, tag="prelu", frozen=True, kw_only=True):
    """A leaky ReLU with learned slopes."""


class Embedding(Weighted, tag="embedding", frozen=True, kw_only=True):
    """Look up int64 tokens."""


class Lstm(Weighted, tag="lstm", frozen=True, kw_only=True):
    """One step with state ports; or a whole sequence from zeros, giving `all` its steps or the `last`."""

    sequence: Literal["all", "last"] | None = None
    stateful: bool = False
    gate_activation: str | None = None
    cell_activation: str = "tanh"


class Gru(Lstm, tag="gru", frozen=True, kw_only=True):
    """As `lstm`."""

    reset_after: bool | None = None


class MaxPool(Entry, tag="max_pool", frozen=True, kw_only=True):
    """The stride defaults to the size."""

    size: Sizes
    stride: Sizes | None = None
    padding: Padding = "valid"
    channels: Channels | None = None


class AveragePool(MaxPool, tag="average_pool", frozen=True, kw_only=True):
    """Whether padding counts towards the average defaults to the framework's rule."""

    count_padding: bool | None = None


class GlobalMaxPool(Entry, tag="global_max_pool", frozen=True, kw_only=True):
    """One number a channel; `keep` leaves the pooled axes at size 1."""

    keep: bool = False
    channels: Channels | None = None


class GlobalAveragePool(GlobalMaxPool, tag="global_average_pool", frozen=True, kw_only=True):
    """As `global_max_pool`."""


class Activation(Entry, tag="activation", frozen=True, kw_only=True):
    """Nothing but its `activation`."""


class Flatten(Entry, tag="flatten", frozen=True, kw_only=True):
    """Flatten each row, in the order in which its axes stand."""


class Reshape(Entry, tag="reshape", frozen=True, kw_only=True):
    """One size may be -1."""

    shape: list[int]


class Transpose(Entry, tag="transpose", frozen=True, kw_only=True):
    """Reorder the axes after the batch, counted from 0."""

    axes: list[int]


class Slice(Entry, tag="slice", frozen=True, kw_only=True):
    """x[start:stop] on one axis."""

    start: int = 0
    stop: int | None = None
    axis: int = -1


class Concat(Entry, tag="concat", frozen=True, kw_only=True):
    """Join the layers in `from`."""

    axis: int = -1


class Mean(Entry, tag="mean", frozen=True, kw_only=True):
    """Average one axis and keep it."""

    axis: int = -1


class Add(Entry, tag="add", frozen=True, kw_only=True):
    """Elementwise, over the layers in `from`."""


class Subtract(Add, tag="subtract", frozen=True, kw_only=True):
    """As `add`."""


class Multiply(Add, tag="multiply", frozen=True, kw_only=True):
    """As `add`."""


class Divide(Add, tag="divide", frozen=True, kw_only=True):
    """As `add`."""


class Maximum(Add, tag="maximum", frozen=True, kw_only=True):
    """As `add`."""


class Minimum(Add, tag="minimum", frozen=True, kw_only=True):
    """As `add`."""


class Scale(Entry, tag="scale", frozen=True, kw_only=True):
    """(x - mean) * factor + shift."""

    mean: Numbers | None = None
    factor: Numbers | None = None
    shift: Numbers | None = None


class Clip(Entry, tag="clip", frozen=True, kw_only=True):
    """An absent bound is infinite."""

    low: Numbers | None = None
    high: Numbers | None = None


class Constant(Entry, tag="constant", frozen=True, kw_only=True):
    """A stored tensor repeated to [batch, size]."""

    weights: str
    size: Size | None = None


class ArgMax(Entry, tag="argmax", frozen=True, kw_only=True):
    """The index of the largest entry, as int64 [batch]."""


class Recall(Entry, tag="recall", frozen=True, kw_only=True):
    """A piece of state, as the last call left it."""

    shape: list[Size]


class Store(Entry, tag="store", frozen=True, kw_only=True):
    """`from` names a `recall`, then what it gives on the next call."""


AnyEntry: TypeAlias = (
    Dense | Conv | BatchNorm | LayerNorm | RmsNorm | Standardize | PRelu | Embedding | Lstm | Gru | MaxPool
    | AveragePool | GlobalMaxPool | GlobalAveragePool | Activation | Flatten | Reshape | Transpose | Slice
    | Concat | Mean | Add | Subtract | Multiply | Divide | Maximum | Minimum | Scale | Clip | Constant
    | ArgMax | Recall | Store
)  # fmt: skip


class Input(Struct, frozen=True, forbid_unknown_fields=True):
    """An input that is neither float32 nor the tokens of an embedding."""

    shape: list[Size | None]
    dtype: Literal["float32", "int64", "uint8"]


class Spec(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The wiring of a bare network. Shapes leave out the batch, and a null size stays symbolic."""

    version: Annotated[int, Meta(ge=1, le=VERSION)] = VERSION
    inputs: dict[str, list[Size | None] | Input] = {}
    layers: Annotated[list[AnyEntry], Meta(min_length=1)]
    outputs: list[str] = []
    unused: list[str] = []


def op_name(entry: Entry | type[Entry]) -> str:
    return str(entry.__struct_config__.tag)
