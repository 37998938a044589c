"""One call of a layer, and how its settings reach the function that reads it.

Such a function takes a `Call`, then the layer's arguments and settings under Keras's own names and with
Keras's defaults. A setting that it does not take must be listed here, or the layer is refused.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from ... import ir
from ...errors import RefusedError, listing
from ...formats.containers.checkpoint import Data
from ...formats.weights.keras_config import MODELS, Release, name_of
from ...formats.weights.layers import Weights, join
from ...spec import spec
from ..flow import layers
from ..flow.flow import Flow, Graph

Function: TypeAlias = Callable[..., Data]
Table: TypeAlias = dict[str, Function]

KERAS_PACKAGES = ("keras", "tf_keras", "tensorflow")
GIVE_THE_CODE = "Give the model's code with --model, or describe its wiring with --spec."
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


class Call(Struct, frozen=True):
    """`release` is the Keras that wrote the file, and `stated_batch` the batch size that it may fix.

    `masks` has the mask that Keras attaches to a tensor. `paths` has the layer's own path, then those of
    the layers that wrap it, since a file may keep its weights under any of them. `kept_masks` has the masks
    that passed through a step only because it changes nothing, each with that step.
    """

    g: Graph
    release: Release
    stated_batch: int | None
    run: Callable[[Call, list[Data], dict[str, Data]], Data]
    masks: dict[Flow, Flow]
    layer: Data
    paths: tuple[str, ...] = ("",)
    is_training: bool = False
    kept_masks: dict[ir.Value, str] = field(default_factory=dict)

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

    def as_kind(self, kind: str, config: dict[str, Data]) -> Call:
        """The same layer with the same weights, read as another class."""
        return replace(self, layer={**self.layer, "class_name": kind, "config": config})

    def child(self, layer: Data) -> Call:
        """A layer that this model holds, or that this layer wraps."""
        wrappers = () if self.kind in MODELS else self.paths
        return replace(self, layer=layer, paths=(join(self.paths[0], name_of(layer)), *wrappers))

    def inner(self, layer: Data, *arguments: Data, **keywords: Data) -> Data:
        return self.run(self.child(layer), list(arguments), keywords)

    def each_row(self, entry: spec.Entry, x: Flow) -> Flow:
        """Apply an entry, whose axes leave out the batch."""
        return layers.apply(self.g, entry, x)

    def tensor(self, x: Data) -> Flow:
        """An argument that may also be a number, or a list or an array of them."""
        return self.g.literal(np.asarray(x)) if isinstance(x, list | np.ndarray) else self.g.flow(x)

    def masked(self, x: Flow, mask: Flow | None) -> Flow:
        if mask:
            self.masks[x] = mask
        return x

    def weights(self, part: str = "") -> str:
        """The path of the layer's weights, or of those of a part of it."""
        weights = self.g.net.weights
        wanted = [join(self.paths[0], part)] if part else self.paths
        if found := _stored_path(wanted, weights, "shared_object_id" in self.layer):
            return found
        held = [layer.path for layer in weights.under(wanted[0].partition("/")[0])]
        raise LayerRefusedError(
            f"{weights.name} has no weights for the layer '{wanted[0]}' (its group holds {listing(held)}), "
            "so the file is incomplete or the model was never built. Save it again after a call."
        )

    def optional(self, name: str, part: str = "") -> Flow | None:
        path = join(self.weights(part), name)
        return self.g.stored(path) if path in self.g.net.weights.tensors else None

    def stored(self, name: str, part: str = "") -> Flow:
        return self.g.stored(join(self.weights(part), name))

    def note(self, text: str) -> None:
        """Tell the user something, once."""
        if (note := ir.Note("caller", "network", text)) not in self.g.net.notes:
            self.g.net.notes.append(note)

    def refusal(self, problem: str, remedy: str = _USE_KERAS) -> RefusedError:
        name = self.paths[0].removesuffix(name_of(self.layer)) + self.config.get("name", "")
        where = f"the {self.kind} layer '{name}' in {self.g.net.weights.name}"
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
            signature.bind(self, *arguments, **taken)
        except TypeError as error:
            raise self.refusal(f"is called in a way that is not supported ({error})") from None
        return function(self, *arguments, **taken)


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


def channels(data_format: str | None) -> spec.Channels | None:
    return "first" if data_format == "channels_first" else None
