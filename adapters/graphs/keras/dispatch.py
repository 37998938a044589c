"""Finds the function that reads a layer, and does what Keras does round every call: casts and masks."""

import inspect

from msgspec.structs import replace

from ...errors import OpenSizeError, ShapeError, UnsupportedError
from ...formats.containers.checkpoint import Data
from ...formats.weights.keras_config import MODELS
from ...ir import dtypes
from ...ir.formulas import arithmetic
from . import nodes, tensorflow
from .call import GIVE_THE_CODE, Call, Function, Masked, masks_of, policy_of, with_masks
from .layers import AUGMENTATIONS, LAYERS, keeps_mask
from .nodes import flat
from .operations import OPERATIONS

_HALF_PRECISION = ("float16", "bfloat16", "mixed_float16", "mixed_bfloat16")
_TENSORFLOW = ("TFOpLambda", "SlicingOpLambda")
# On JAX, these give back their very input if they have nothing to do, and its mask is then still on it.
_LAYERS_THAT_MAY_RETURN_INPUT = (
    "Cropping1D", "Cropping2D", "Cropping3D", "Flatten", "Permute", "Reshape", *AUGMENTATIONS,
)  # fmt: skip
_OPERATIONS_THAT_MAY_RETURN_INPUT = (
    "BroadcastTo", "Cast", "Concatenate", "ConvertToTensor", "GetItem", "Moveaxis", "Reshape",
    "Squeeze", "Swapaxes", "Transpose",
)  # fmt: skip

# Any other layer converts the floats that it is given to its own dtype.
_CONVERT_RESULT = ("BatchNormalization", "Embedding", "GroupNormalization", "LayerNormalization")
_CONVERT_NOTHING = ("CategoryEncoding", "Functional", "Model", "Pipeline", "RandomCrop", "RandomFlip")


def run_layer(call: Call, model: Function | None, arguments: list[Data], keywords: dict[str, Data]) -> Data:
    """Apply one layer or operation to `Masked` tensors. `model` is the function for a model."""
    if call.is_custom:
        raise call.refusal("is a custom layer, whose code is not in the file", GIVE_THE_CODE)
    function, settings = (model, {}) if model else _reader(call)
    is_layer = function is LAYERS.get(call.kind)
    keywords = tensorflow.keywords(keywords) if call.kind in _TENSORFLOW else dict(keywords)
    call = _with_training(call, keywords.pop("training", None))
    _note_precision(call)
    if (is_layer or model) and call.kind not in (*_CONVERT_RESULT, *_CONVERT_NOTHING):
        arguments, keywords = _converted(call, [arguments, keywords])
    first = next(iter(flat([*arguments, *keywords.values()])), None)
    if is_layer and "mask" in inspect.signature(function).parameters:
        keywords = _with_mask(call, arguments, keywords)
    result = with_masks(_applied(call, function, arguments, settings | keywords))
    if call.kind in MODELS or not isinstance(result, Masked) or not isinstance(first, Masked):
        return result
    if is_layer and call.kind in _CONVERT_RESULT:
        result = _converted(call, result)
    if first.mask and result.value is first.value and _may_return_input(call, is_layer):
        # A step of its own, so that the graph shows whether any output reads the mask from here on.
        kept = arithmetic.logic("and", first.mask, first.mask)
        call.walk.kept_masks[kept] = f"the {call.kind} '{call.config.get('name')}'"
        return Masked(result.value, kept)
    if is_layer and keeps_mask(call):
        is_given = isinstance(keywords.get("mask"), Masked) and call.release >= (3, 11)
        result.mask = keywords["mask"].value if is_given else first.mask
    return result


def _applied(call: Call, function: Function, arguments: list[Data], settings: dict[str, Data]) -> Data:
    try:
        return call.apply(function, arguments, settings)
    except OpenSizeError as error:
        remedy = "Give that input's shape with --input NAME=SIZE,SIZE,..., without the batch."
        raise call.refusal(f"uses {error}", remedy) from error
    except UnsupportedError as error:
        raise call.refusal(f"uses {error}, which is not supported") from error
    except ShapeError as error:
        raise call.refusal(f"cannot be applied: {str(error).removesuffix('.')}", "") from error


def _converted(call: Call, structure: Data) -> Data:
    """With its floats in the layer's dtype. An InputLayer converts integers too."""
    is_input = call.kind == "InputLayer"
    if not policy_of(call.config) or (call.is_keras2 and not dtypes.is_float(call.dtype) and not is_input):
        return structure

    def converted(x: Data) -> Data:
        if isinstance(x, Masked) and x.value.dtype != call.dtype and (x.value.is_float or is_input):
            return Masked(call.cast(x.value, call.dtype), x.mask)
        return x

    return nodes.mapped(converted, structure)


def _reader(call: Call) -> tuple[Function, dict[str, Data]]:
    """The function that reads a layer, and the settings to give it."""
    kind, module = call.kind, call.layer.get("module")
    if kind in _TENSORFLOW:
        if (name := tensorflow.function_name(call.config["function"])) not in tensorflow.FUNCTIONS:
            raise call.refusal(f"calls tf.{name}, which is not supported")
        return tensorflow.FUNCTIONS[name], {}
    # An .h5 names no modules. There, an operation such as Add differs from the layer in its config.
    is_operation = ".ops" in module if module else kind not in LAYERS or "trainable" not in call.config
    table = OPERATIONS if is_operation and kind in OPERATIONS and not call.is_keras2 else LAYERS
    if kind in table and not (module and is_operation and table is LAYERS):
        return table[kind], nodes.decoded(call.config)
    if kind == "Lambda":
        raise call.refusal("holds Python code, which is never run", GIVE_THE_CODE)
    if module:
        raise call.refusal("is of no supported kind")
    raise call.refusal("is a custom layer, or of no supported kind", GIVE_THE_CODE)


def _with_training(call: Call, training: Data) -> Call:
    """A call that states `training` settles it for the layers inside too."""
    is_augmentation = call.kind in (*AUGMENTATIONS, "RandomCrop")
    if is_augmentation and (3,) <= call.release < (3, 11):
        training = None  # these releases record the argument's default, which `predict` overrules
    if training is not None:
        call = replace(call, is_training=bool(training))
    learns = call.kind == "BatchNormalization" and call.config["trainable"]
    call.refuse_training(is_augmentation or learns or call.kind == "SpectralNormalization")
    return call


def _with_mask(call: Call, arguments: list[Data], keywords: dict[str, Data]) -> dict[str, Data]:
    """A layer that takes a mask is given its input's. Keras 3 does that only if there is no other tensor."""
    if len(arguments) > 1 or any(mask is not None for mask in flat(keywords.get("mask"))):
        return keywords
    tensors = [x for x in (*arguments, *keywords.values()) if any(isinstance(y, Masked) for y in flat(x))]
    if len(tensors) > 1 and not call.is_keras2:
        return keywords
    return keywords | {"mask": with_masks(masks_of(tensors[0]))}


def _may_return_input(call: Call, is_layer: bool) -> bool:
    kinds = _LAYERS_THAT_MAY_RETURN_INPUT if is_layer else _OPERATIONS_THAT_MAY_RETURN_INPUT
    return call.kind in kinds and not call.is_keras2


def _note_precision(call: Call) -> None:
    if (policy := policy_of(call.config)) in _HALF_PRECISION and call.kind not in ("InputLayer", *MODELS):
        call.note(f"expect float32 arithmetic: Keras runs this model in {policy}, which rounds more coarsely")
