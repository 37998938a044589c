"""One call of a layer, and how its settings reach the function that reads it.

Such a function takes a `Call`, then the layer's arguments and settings under Keras's own names and with
Keras's defaults. A setting that it does not take must be listed here, or the layer is refused.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from ... import ir
from ...errors import RefusedError, listing
from ...formats.containers.checkpoint import Data, dig
from ...formats.weights.keras_config import MODELS, Release, name_of
from ...formats.weights.layers import Weights, join
from ...ir import Value, dtypes, ops
from ...ir.formulas import arithmetic, views
from ...wiring.assemble import Wiring
from . import nodes

Function: TypeAlias = Callable[..., Data]
Table: TypeAlias = dict[str, Function]

KERAS_PACKAGES = ("keras", "tf_keras", "tensorflow")
GIVE_THE_CODE = "Give the model's code with --model, or describe its layers with --spec."
_USE_KERAS = "Keras's own `model.export(path, format='onnx')` may be able to export it."

_FOR_TRAINING = re.compile(
    r".*(initializer|regularizer|constraint)|(recurrent_)?dropout(_[WU])?|seed|trainable|(renorm_)?momentum"
    r"|renorm_clipping|rng_type|force_generator|synchronized|unit_forget_bias|(inner_|forget_bias_)?init"
)
_FOR_SPEED = {"autocast", "consume_less", "dtype", "flash_attention", "fused", "implementation", "use_cudnn"}
_FOR_BUILDING = {
    "name",
    "batch_input_shape",
    "input_dtype",
    "input_length",
    "input_shape",
    "key_shape",
    "query_shape",
    "value_shape",
}
_SHOWN_BY_WEIGHTS = {
    "bias", "bias_axes", "center", "depth_multiplier", "filters", "head_dim", "input_dim", "kernel_size",
    "key_dim", "num_heads", "num_key_value_heads", "num_query_heads", "output_dim", "output_shape", "scale",
    "shared_axes", "units", "use_bias", "use_scale", "value_dim",
}  # fmt: skip


class LayerRefusedError(RefusedError):
    """A refusal that already says where in the model it stands."""


@dataclass(eq=False)
class Masked:
    """A tensor with the mask that Keras attaches to it. One value can be several, each with its own mask."""

    value: Value
    mask: Value | None = None


class Walk(Struct):
    """What all calls of one pass share.

    `release` is the Keras that wrote the file, and `stated_batch` the batch size that it may fix.
    `kept_masks` has the masks that passed through a step only because it changes nothing, with that step.
    """

    net: Wiring
    release: Release
    stated_batch: int | None
    run: Callable[[Call, list[Data], dict[str, Data]], Data]
    kept_masks: dict[Value, str] = field(default_factory=dict)
    calls: int = 0


class Call(Struct, frozen=True):
    """`paths` has the layer's own path, then those of the layers that wrap it: any may hold its weights.

    A function is given bare values, and `given` has the same arguments by name, with their masks.
    """

    walk: Walk
    layer: Data
    paths: tuple[str, ...] = ("",)
    is_training: bool = False
    given: Mapping[str, Data] = field(default_factory=dict)

    @property
    def net(self) -> Wiring:
        return self.walk.net

    @property
    def release(self) -> Release:
        return self.walk.release

    @property
    def kind(self) -> str:
        return str(self.layer["class_name"])

    @property
    def config(self) -> dict[str, Data]:
        config = self.layer["config"]
        return config if isinstance(config, dict) else {}

    @property
    def is_keras2(self) -> bool:
        return self.release < (3,)

    @property
    def is_custom(self) -> bool:
        return str(self.layer.get("module") or "keras").partition(".")[0] not in KERAS_PACKAGES

    @property
    def dtype(self) -> ir.Dtype:
        """What the layer computes in."""
        return dtypes.of(policy_of(self.config) or "float32")

    def as_kind(self, kind: str, config: dict[str, Data]) -> Call:
        """The same layer with the same weights, read as another class."""
        return replace(self, layer={**self.layer, "class_name": kind, "config": config})

    def child(self, layer: Data) -> Call:
        """A layer that this model holds, or that this layer wraps."""
        wrappers = () if self.kind in MODELS else self.paths
        return replace(self, layer=layer, paths=(join(self.paths[0], name_of(layer)), *wrappers))

    def inner(self, layer: Data, *arguments: Data, **keywords: Data) -> Data:
        """Its tensors are `Masked`. Those that it is given may also be bare values."""
        return self.walk.run(self.child(layer), with_masks(list(arguments)), with_masks(keywords))

    def tensor(self, x: Data, dtype: ir.Dtype | None = None) -> Value:
        """An argument that may also be a number, or a list or an array. As on JAX, those have 32 bits."""
        if isinstance(x, Value):
            return ir.as_value(x, dtype)
        if any(isinstance(item, Value) for item in nodes.leaves(x)):
            return views.stack([self.tensor(item, dtype) for item in x], 0)
        numbers = np.asarray(x)
        is_int32 = numbers.dtype == np.int64 and bool((numbers == numbers.astype(np.int32)).all())
        return ir.literal(numbers, dtype or ("int32" if is_int32 else None))

    def promoted(self, *operands: Data) -> list[Value]:
        """In one dtype. A Python number adapts to the others, and in Keras 2 any constant does."""

        def weight(x: Data) -> int:
            is_weak = isinstance(x, int | float) or (self.is_keras2 and not isinstance(x, Value))
            return 0 if is_weak else 2

        dtype = dtypes.common((self.tensor(x).dtype, weight(x)) for x in operands)
        return [self.tensor(x, dtype) for x in operands]

    def cast(self, x: Value, dtype: ir.Dtype) -> Value:
        """On JAX, a float that a narrow integer cannot hold becomes the nearest one."""
        if x.is_float and dtypes.is_integer(dtype) and not self.is_keras2:
            held = np.iinfo(dtype)
            if held.bits < 32 or held.min == 0:
                x = arithmetic.clip(x, float(held.min), float(held.max) if held.bits < 32 else None)
        return arithmetic.cast(x, dtype)

    def weights(self, part: str = "") -> str:
        """The path of the layer's weights, or of those of a part of it."""
        weights = self.net.weights
        wanted = [join(self.paths[0], part)] if part else self.paths
        if found := _stored_path(wanted, weights, "shared_object_id" in self.layer):
            return found
        held = [layer.path for layer in weights.under(wanted[0].partition("/")[0])]
        raise LayerRefusedError(
            f"{weights.name} has no weights for the layer '{wanted[0]}' (its group holds {listing(held)}), "
            "so the file is incomplete or the model was never built. Save it again after a call."
        )

    def optional(self, name: str, part: str = "") -> Value | None:
        is_held = join(self.weights(part), name) in self.net.weights.tensors
        return self.stored(name, part) if is_held else None

    def stored(self, name: str, part: str = "") -> Value:
        path = join(self.weights(part), name)
        self.net.leave_out("not needed for the model's outputs", path)
        return self.net.leaves.at(path, "float64" if self.dtype == "float64" else None)

    def note(self, text: str) -> None:
        """Tell the user something, once."""
        if (note := ir.Note("caller", "network", text)) not in self.net.notes:
            self.net.notes.append(note)

    def refusal(self, problem: str, remedy: str = _USE_KERAS) -> RefusedError:
        name = self.paths[0].removesuffix(name_of(self.layer)) + self.config.get("name", "")
        where = f"the {self.kind} layer '{name}' in {self.net.weights.name}"
        return LayerRefusedError(f"{where} {problem}. {remedy}".rstrip())

    def refuse_training(self, differs: bool = False) -> None:
        """Refuse training=True where it changes the result: if it `differs`, or the layer has noise."""
        has_noise = any(self.config.get(key) for key in ("rate", "stddev", "dropout", "recurrent_dropout"))
        if self.is_training and (differs or has_noise):
            raise self.refusal(
                "is called with training=True, so its result is random or depends on the whole batch",
                "Build the model without that argument, and save it again.",
            )

    def apply(self, function: Function, arguments: Sequence[Data], settings: Mapping[str, Data]) -> Data:
        """Give a function the arguments, and those settings that it takes."""
        signature = inspect.signature(function)
        takes_any = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
        taken = {}
        for key, value in settings.items():
            if takes_any or key in signature.parameters:
                taken[key] = value
            elif not _is_irrelevant(key, value):
                raise self.refusal(f"sets {key}, which is not supported")
        try:
            given = signature.bind(self, *arguments, **taken).arguments
        except TypeError as error:
            raise self.refusal(f"is called in a way that is not supported ({error})") from None
        return function(replace(self, given=given), *bare(list(arguments)), **bare(taken))


def bare(structure: Data) -> Data:
    return nodes.mapped(lambda x: x.value if isinstance(x, Masked) else x, structure)


def with_masks(structure: Data) -> Data:
    return nodes.mapped(lambda x: Masked(x) if isinstance(x, Value) else x, structure)


def masks_of(structure: Data) -> Data:
    return nodes.mapped(lambda x: x.mask if isinstance(x, Masked) else None, structure)


def policy_of(config: Data) -> str | None:
    """A layer's `dtype`, which is a dtype or a policy such as mixed_float16."""
    policy = dig(config, "dtype", "config", "name") or config.get("dtype")
    return policy if isinstance(policy, str) else None


def _is_irrelevant(key: str, value: Data) -> bool:
    """A setting that is switched off is as good as absent: that is how releases add new ones."""
    if value is None or value is False:
        return True
    return key in _FOR_SPEED | _FOR_BUILDING | _SHOWN_BY_WEIGHTS or bool(_FOR_TRAINING.fullmatch(key))


def _stored_path(wanted: Sequence[str], weights: Weights, is_shared: bool) -> str | None:
    """An .h5 keeps a nested model in one group, under scopes that may skip or add levels.

    A .keras file keeps a layer that several nested models share under the first of them.
    """
    if exact := [path for path in wanted if path in weights.layers]:
        return exact[0]
    parts = wanted[0].split("/")
    members = [layer.path.split("/") for layer in weights.under(parts[0])]
    for path in wanted:
        named = [member for member in members if member[-1] == path.rpartition("/")[2]]
        most = max((len(set(member) & set(parts)) for member in named), default=0)
        closest = [member for member in named if len(set(member) & set(parts)) == most]
        if closest:
            return "/".join(closest[0]) if len(closest) == 1 else None
    if members == [parts[:1]]:
        return parts[0]
    elsewhere = [path for path in weights.layers if path.rpartition("/")[2] == parts[-1]]
    return elsewhere[0] if is_shared and len(elsewhere) == 1 else None


def listed(setting: Data) -> list[Data]:
    """A setting or an argument that may be one item or several."""
    return setting if isinstance(setting, list) else [setting]


def channels(data_format: str | None) -> ops.Channels:
    return "first" if data_format == "channels_first" else "last"


def image_axes(x: Value, data_format: str | None) -> range:
    return range(2, x.rank) if channels(data_format) == "first" else range(1, x.rank - 1)
