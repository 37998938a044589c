"""Follows a Sequential or Functional config, of Keras 2 or 3, call by call."""

import inspect
from collections.abc import Mapping

import msgspec

from ... import ir, limits
from ...decisions import assume
from ...errors import ShapeError
from ...formats.containers.checkpoint import Checkpoint, Data, dig
from ...formats.weights import keras_config
from ...formats.weights.keras_config import MODELS, config_layers
from ...ir import ops
from ...wiring.assemble import Assembly, Wiring
from ..flow import arithmetic
from ..flow.flow import ANY_BATCH, Flow, Graph, UnsupportedError
from . import nodes, ports, tensorflow
from .call import GIVE_THE_CODE, Call, Function
from .layers import AUGMENTATIONS, LAYERS, keeps_mask
from .nodes import Reference
from .operations import OPERATIONS

_HALF_PRECISION = ("float16", "bfloat16", "mixed_float16", "mixed_bfloat16")
_TENSORFLOW = ("TFOpLambda", "SlicingOpLambda")
# On JAX, these give back their very input if they have nothing to do, and its mask is then still on it.
_LAYERS_THAT_MAY_RETURN_INPUT = ("Cropping1D", "Cropping2D", "Flatten", "Permute", "Reshape", *AUGMENTATIONS)
_OPERATIONS_THAT_MAY_RETURN_INPUT = (
    "BroadcastTo", "Cast", "Concatenate", "ConvertToTensor", "GetItem", "Moveaxis", "Reshape",
    "Squeeze", "Swapaxes", "Transpose",
)  # fmt: skip


def describes_wiring(config: Data) -> bool:
    """A subclassed model's config does not, and is then read like a weights-only file."""
    return bool(config) and config.get("class_name") in MODELS and bool(config_layers(config))


def build(
    net: Wiring, checkpoint: Checkpoint, examples: Mapping[str, ops.Input], are_stated: bool
) -> Assembly:
    model, g = checkpoint.extras["config"], Graph(net, ANY_BATCH)
    inputs, stated_batch = ports.enter(g, model, examples, are_stated)
    call = Call(g, keras_config.release(checkpoint.extras.get("version")), stated_batch, _run, {}, model)
    if model["class_name"] == "Sequential":
        results = {"logits": _sequential(call, inputs[0])}
    else:
        values, outputs = _follow(call, inputs)
        results = {name: values[x] for name, x in ports.named(outputs, "logits").items()}
    assembly = ports.leave(g, results)
    _assume_kept_masks(call, assembly.network)
    return assembly


def _sequential(call: Call, inputs: Data, mask: Data = None, **settings: Data) -> Data:
    _attach(call, _flat(inputs), mask)
    for layer in config_layers(call.layer):
        inputs = call.inner(layer, inputs)
    return inputs


def _functional(call: Call, inputs: Data, mask: Data = None, **settings: Data) -> Data:
    """A model inside another."""
    starts = nodes.decoded(call.config["input_layers"])
    if isinstance(inputs, dict) and not isinstance(starts, dict):
        inputs = [inputs[start.layer] for start in nodes.references(starts)]
    _attach(call, _flat(inputs), mask)
    given = dict(zip(_flat(starts), _flat(inputs), strict=False))
    values, outputs = _follow(call, [given[start] for start in nodes.references(starts)])
    results = nodes.mapped(values.__getitem__, outputs)
    return results[0] if isinstance(results, list) and len(results) == 1 else results


def _attach(call: Call, inputs: list[Flow], masks: Data) -> None:
    for x, mask in zip(inputs, _flat(masks), strict=False):
        call.masked(x, mask)


def _flat(structure: Data) -> list[Data]:
    """In the order in which Keras numbers the tensors of a structure: a dict's keys are sorted."""
    if isinstance(structure, dict):
        structure = [structure[key] for key in sorted(structure)]
    return [x for item in structure for x in _flat(item)] if isinstance(structure, list) else [structure]


def _follow(call: Call, inputs: list[Flow]) -> tuple[dict[Reference, Data], Data]:
    """Every tensor of a Functional model, and which of them are its outputs."""
    calls, outputs = nodes.read(call.layer, call.release)
    starts = nodes.references(nodes.decoded(call.config["input_layers"]))
    values: dict[Reference, Data] = dict(zip(starts, inputs, strict=True))
    order = nodes.depth_first(calls, nodes.references(outputs))
    if not keras_config.is_stateful(call.layer):
        order = nodes.as_keras_runs(calls, order)

    def resolved(argument: Data) -> Data:
        return values[argument] if isinstance(argument, Reference) else argument

    for key in order:
        node = calls[key]
        given = nodes.mapped(resolved, [node.arguments, node.keywords])
        result = _run(call.child(node.layer), *given)
        is_shape = isinstance(result, list) and not any(isinstance(x, Flow) for x in _flat(result))
        values |= {Reference(*key, i): y for i, y in enumerate([result] if is_shape else _flat(result))}
    return values, outputs


def _run(call: Call, arguments: list[Data], keywords: dict[str, Data]) -> Data:
    """Apply one layer or operation, and do with the masks what Keras does."""
    limits.NESTING.check(call.paths[0].count("/"), call.g.net.weights.name)
    function, settings = _reader(call)
    keywords = tensorflow.keywords(keywords) if call.kind in _TENSORFLOW else dict(keywords)
    call = _with_training(call, keywords.pop("training", None))
    _note_precision(call)
    given = [*arguments, *keywords.values()]
    is_layer = function is LAYERS.get(call.kind)
    if is_layer and "mask" in inspect.signature(function).parameters:
        keywords = _with_mask(call, arguments, keywords)
    call.g.net.place = call.paths[0]
    try:
        result = call.apply(function, arguments, settings | keywords)
    except UnsupportedError as error:
        raise call.refusal(f"uses {error}, which is not supported") from error
    except ShapeError as error:
        raise call.refusal(f"cannot be applied: {str(error).removesuffix('.')}", "") from error
    if call.kind in MODELS:
        return result
    first: Data = next(iter(_flat(given)), None)
    mask = call.masks.get(first) if isinstance(first, Flow) else None
    if mask and _returns_input(call, is_layer, first, result):
        # A step of its own, so that the graph shows whether any output reads the mask from here on.
        kept = arithmetic.logic(call.g, "and", mask, mask)
        call.kept_masks[kept.value] = f"the {call.kind} '{call.config.get('name')}'"
        return call.masked(result.like(result.value), kept)
    if is_layer and keeps_mask(call):
        if isinstance(keywords.get("mask"), Flow) and call.release >= (3, 11):
            mask = keywords["mask"]
        return call.masked(result, mask) if isinstance(result, Flow) else result
    if any(result is x for x in _flat(given)) and isinstance(result, Flow):
        return result.like(result.value)  # its input as it was, but without the mask
    return result


def _reader(call: Call) -> tuple[Function, dict[str, Data]]:
    """The function that reads a layer, and the settings to give it."""
    kind, module = call.kind, call.layer.get("module")
    if call.is_custom:
        raise call.refusal("is a custom layer, whose code is not in the file", GIVE_THE_CODE)
    if kind in MODELS:
        return _sequential if kind in ("Sequential", "Pipeline") else _functional, {}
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
    if "3D" in kind:
        raise call.refusal("is a 3-D layer, which is not supported")
    if module:
        raise call.refusal("is of no supported kind")
    raise call.refusal("is a custom layer, or of no supported kind", GIVE_THE_CODE)


def _with_training(call: Call, training: Data) -> Call:
    """A call that states `training` settles it for the layers inside too."""
    is_augmentation = call.kind in (*AUGMENTATIONS, "RandomCrop")
    if is_augmentation and (3,) <= call.release < (3, 11):
        training = None  # these releases record the argument's default, which `predict` overrules
    if training is not None:
        call = msgspec.structs.replace(call, is_training=bool(training))
    call.refuse_training(is_augmentation or (call.kind == "BatchNormalization" and call.config["trainable"]))
    return call


def _with_mask(call: Call, arguments: list[Data], keywords: dict[str, Data]) -> dict[str, Data]:
    """A layer that takes a mask is given its input's. Keras 3 does that only if there is no other tensor."""
    if len(arguments) > 1 or any(mask is not None for mask in _flat(keywords.get("mask"))):
        return keywords
    tensors = [x for x in (*arguments, *keywords.values()) if any(isinstance(y, Flow) for y in _flat(x))]
    if len(tensors) > 1 and not call.is_keras2:
        return keywords
    return keywords | {"mask": nodes.mapped(call.masks.get, tensors[0])}


def _returns_input(call: Call, is_layer: bool, x: Flow, result: Data) -> bool:
    kinds = _LAYERS_THAT_MAY_RETURN_INPUT if is_layer else _OPERATIONS_THAT_MAY_RETURN_INPUT
    if call.is_keras2 or call.kind not in kinds or not isinstance(result, Flow):
        return False
    op = result.value.op
    is_unmoved = call.kind == "Permute" and isinstance(op, ops.Transpose) and list(op.axes) == sorted(op.axes)
    is_unchanged = result.value is x.value or call.kind == "Reshape" or is_unmoved
    return is_unchanged and (result.shape, result.kind) == (x.shape, x.kind)


def _assume_kept_masks(call: Call, network: ir.Network) -> None:
    """Whether a step that changes nothing keeps a mask depends on the back end, which no file records."""
    used = set(network.nodes()) if call.kept_masks else set()
    if steps := [step for mask, step in call.kept_masks.items() if mask.node in used]:
        assume(
            call.g.net.choose,
            "kept_mask",
            f"that the mask passes through {' and '.join(dict.fromkeys(steps))}",
            "Keras on JAX keeps it where a step changes nothing; another back end may drop it",
            "Take the step out, pass mask= to the layers after it, or confirm with --expect.",
            flags=("--expect", "FILE.npz"),
        )


def _note_precision(call: Call) -> None:
    policy = dig(call.config, "dtype", "config", "name") or call.config.get("dtype")
    if policy in _HALF_PRECISION and call.kind in LAYERS and call.kind != "InputLayer":
        call.note(f"expect float32 arithmetic: Keras runs this model in {policy}, which rounds more coarsely")
