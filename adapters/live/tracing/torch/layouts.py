"""The ways in which a torch model may take its inputs, judged from its layers."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from inspect import Parameter

import torch
from torch import nn

from .... import ir
from ....graphs.state import is_state_name
from ....ir import dtypes, sizes
from ...kinds import Live
from .. import arguments
from ..arguments import Binding, Given, Slot

_MOST_WIDTHS = 8
_LONGEST_STRIDE = 4096
# For open sizes: a first number, and the step to the next size's. One size must not pass for another.
_EXAMPLE_SIZES = ((24, 16), (96, 64), (6, 3), (3, 1), (256, 128), *((n, 0) for n in (32, 2, 28, 64, 84, 224)))


def recurrent_layers(module: Live) -> list[Live]:
    return [part for part in module.modules() if isinstance(part, nn.RNNBase | nn.RNNCellBase)]


def widths(module: Live) -> list[int]:
    """The widths that a first layer could take. Only running the model shows which layer is first."""
    found = []
    for part in module.modules():
        if isinstance(part, nn.Linear):
            found.append(part.in_features)
        elif isinstance(part, nn.RNNBase | nn.RNNCellBase):
            found.append(part.input_size)
        else:
            found += [size for x in part.parameters(recurse=False) if x.ndim == 2 for size in x.shape[::-1]]
    return list(dict.fromkeys(found))[:_MOST_WIDTHS]


def lengths(module: Live) -> list[int]:
    """Those that a table of positions, or a layer that reads it flattened, may fix a sequence to."""
    parts = list(module.modules())
    held = [
        x for part in parts for x in (*part.parameters(False), *part.buffers(False), *vars(part).values())
    ]
    tables = [x for x in held if isinstance(x, torch.Tensor) and x.ndim == 3]
    tables += [x.weight for x in parts if isinstance(x, nn.Embedding)]
    tables += [x for part in parts if list(part.children()) for x in part.parameters(False) if x.ndim == 2]
    names = ("embedding_dim", "hidden_size", "out_features")
    steps = {size for part in parts for name in names if isinstance(size := getattr(part, name, None), int)}
    flat = [x.in_features for x in parts if isinstance(x, nn.Linear)]
    found = [size for x in tables for size in x.shape[:-1]]
    found += [width // step for width in flat for step in sorted(steps) if step > 1 and width % step == 0]
    return [size for size in dict.fromkeys(found) if 1 < size <= _LONGEST_STRIDE][: 2 * _MOST_WIDTHS]


def recorded_examples(module: Live, taken: Sequence[Parameter]) -> dict[str, Live] | None:
    """Inputs like those that the module of an exported program was made for, by parameter."""
    if not (isinstance(module, torch.fx.GraphModule) and hasattr(module, "_in_spec")):
        return None
    recorded = [node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")]
    leaves = [
        torch.full([int(size) for size in x.shape], 0.5).to(x.dtype) if isinstance(x, torch.Tensor) else x
        for x in recorded
    ]
    positional, keywords = module._in_spec.unflatten(leaves)
    return dict(zip([each.name for each in taken], positional, strict=False)) | dict(keywords)


def bindings(
    who: str, module: Live, taken: Sequence[Parameter], given: Given, first_row: ir.Row | None
) -> Iterator[Binding]:
    """Each way to call the model, the likeliest first."""
    layers = recurrent_layers(module)
    for binding in _with_and_without_state(who, taken, layers, given, first_row):
        for slot in binding.slots:
            is_layered = any(_is_layered_state(slot, layer) for layer in layers)
            if slot.batch_axis == 0 and (is_layered or _has_batch_second(slot, binding.slots[0])):
                slot.move_batch(1)
        yield binding
        yield from _in_other_dtypes(binding, float_dtype(module))
        if any(getattr(part, "batch_first", True) is False for part in module.modules()):
            yield _changed(binding, lambda slot: slot.batch_axis == 0 and len(slot.row.shape) > 1, 1)
        if any(_may_be_layered(slot) for slot in binding.slots):
            yield _changed(binding, _may_be_layered, 1)
        if given.rows and any(isinstance(part, nn.Embedding) for part in module.modules()):
            tokens = copy.deepcopy(binding)
            tokens.slots[0].convert("int64")
            yield tokens
        if not binding.examples:
            yield _changed(binding, lambda slot: True, None)


def with_example_sizes(binding: Binding, module: Live) -> Iterator[Binding]:
    """With a number to trace at for each open size. A signal is long enough to leave several frames."""
    names = sizes.names(*(size for slot in binding.slots for size in slot.row.named(slot.name)))
    if not names:
        yield binding
        return
    stride = math.prod(part.stride[0] for part in module.modules() if isinstance(part, nn.Conv1d))
    signal = [(6 * stride + 2, 0)] if len(names) == 1 and 4 < stride <= _LONGEST_STRIDE else []
    for first, step in (*signal, *_EXAMPLE_SIZES):
        traced = {name: sizes.named(name, traced=first + step * place) for place, name in enumerate(names)}
        sized = copy.deepcopy(binding)
        for slot in sized.slots:
            slot.row = ir.Row(
                tuple(sizes.resolve(n, traced) for n in slot.row.named(slot.name)), slot.row.dtype
            )
        yield sized


def float_dtype(module: Live) -> ir.Dtype:
    """That of its first weight."""
    weights = (x for x in (*module.parameters(), *module.buffers()) if x.is_floating_point())
    return "float64" if next(weights, torch.empty(0)).dtype == torch.float64 else "float32"


def _in_other_dtypes(binding: Binding, floats: ir.Dtype) -> Iterator[Binding]:
    """NumPy's examples are float64 unless they are told otherwise, and --input's rows float32."""
    converted = copy.deepcopy(binding)
    for slot in converted.slots:
        if slot.row.dtype not in ("bool", "uint8"):
            slot.convert(floats if dtypes.is_float(slot.row.dtype) else "int64")
    if converted.arguments != binding.arguments:
        yield converted


def _changed(binding: Binding, is_wanted: Callable[[Slot], bool], axis: int | None) -> Binding:
    binding = copy.deepcopy(binding)
    for slot in filter(is_wanted, binding.slots):
        slot.move_batch(axis)
    return binding


def _with_and_without_state(
    who: str, taken: Sequence[Parameter], layers: Sequence[Live], given: Given, first_row: ir.Row | None
) -> Iterator[Binding]:
    """State that the user did not give has the shape that the recurrent layer takes."""
    supplied = len(given.rows) or 1
    if given.examples is not None:
        supplied = len(given.examples) if isinstance(given.examples, tuple | list | dict) else 1
    named = [each for each in taken[supplied:] if is_state_name(each.name) and each.name not in given.rows]
    spare = [each for each in named if each.default in (each.empty, None)]
    if len(layers) != 1 or not spare or getattr(layers[0], "bidirectional", False):
        yield arguments.bind(who, taken, given, first_row)
        return
    forms = [state_slots(layers[0])]
    if getattr(layers[0], "num_layers", None) == 1:  # the model may add the axis of the layers itself
        forms.append([Slot(ir.Row(slot.row.shape[1:], slot.row.dtype)) for slot in forms[0]])
    for pieces in forms:
        state: dict[str, Live] = {spare[0].name: pieces[0] if len(pieces) == 1 else tuple(pieces)}
        if len(spare) == len(pieces):
            state = {each.name: piece for each, piece in zip(spare, pieces, strict=True)}
        rest = arguments.bind(who, [each for each in taken if each.name not in state], given, first_row)
        yield arguments.extended(who, rest, state)
    if all(each.default is None for each in spare):
        yield arguments.bind(who, taken, given, first_row)


def state_slots(layer: Live) -> list[Slot]:
    sizes = [getattr(layer, "proj_size", 0) or layer.hidden_size]
    if isinstance(layer, nn.LSTM | nn.LSTMCell):
        sizes.append(layer.hidden_size)
    if isinstance(layer, nn.RNNCellBase):
        return [Slot(ir.Row((size,), float_dtype(layer))) for size in sizes]
    return [Slot(ir.Row((layer.num_layers, size), float_dtype(layer)), batch_axis=1) for size in sizes]


def _is_layered_state(slot: Slot, layer: Live) -> bool:
    """Whether it is the [layers, batch, units] that torch's recurrent layers take."""
    if not isinstance(layer, nn.RNNBase) or len(slot.row.shape) != 2 or not is_state_name(slot.name):
        return False
    row = slot.row.shape if slot.example is None else slot.example.shape[::2]
    count = layer.num_layers * (2 if layer.bidirectional else 1)
    return row in ((count, layer.hidden_size), (count, layer.proj_size))


def _has_batch_second(slot: Slot, first: Slot) -> bool:
    if slot.example is None or first.example is None or slot.example.ndim != 3:
        return False
    return bool(len(first.example) == slot.example.shape[1] != len(slot.example))


def _may_be_layered(slot: Slot) -> bool:
    return slot.batch_axis == 0 and len(slot.row.shape) == 2 and is_state_name(slot.name)
