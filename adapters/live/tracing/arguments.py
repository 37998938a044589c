"""Lays what the user said of the inputs over the parameters of a model's method."""

from __future__ import annotations

import importlib.util
import inspect
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from ... import ir
from ...errors import RefusedError, listing
from ...formats.containers.checkpoint import Checkpoint
from ...graphs.ends import Argument, Wanted
from ...ir import dtypes, shapes, sizes
from ...ir.tensor import Array
from ..kinds import Live, is_a
from ..trees import to_numpy

_Parameter = inspect.Parameter


class UnknownInputsError(RefusedError):
    """Nothing gives the shapes of the model's inputs."""


class Given(Struct, frozen=True):
    """The rows in --input, the arrays in --expect, and `example_inputs=` as it was passed.

    `checkpoint` is where the weights are from, for a model that takes them in the form that they have there.
    `sides` gives those that the code nearby has for images. With `holder`, the rows are the items of one
    argument of that kind, whatever their names.
    """

    rows: Mapping[str, ir.Row] = field(default_factory=dict)
    samples: Mapping[str, Array] = field(default_factory=dict)
    examples: Live = None
    checkpoint: Checkpoint | None = None
    wanted: Wanted = Wanted()
    sides: Callable[[], Collection[int]] = tuple
    holder: type[dict[str, Live]] | None = None


class Slot(Struct, eq=False):
    """The place of one tensor among the arguments. Its example has the batch first."""

    row: ir.Row
    example: Array | None = None
    batch_axis: int | None = 0
    name: str = ""

    def move_batch(self, axis: int | None) -> None:
        """Say that the model has the batch on this axis, or takes one row without a batch."""
        self.batch_axis = axis
        if self.example is not None and axis:
            self.example = np.moveaxis(self.example, axis, 0)
            self.row = ir.Row(self.example.shape[1:], self.row.dtype)

    def convert(self, dtype: ir.Dtype) -> None:
        self.row = ir.Row(self.row.shape, dtype)
        self.example = None if self.example is None else self.example.astype(dtype)

    def shape_at(self, numbers: Mapping[str, int]) -> tuple[int, ...]:
        """The shape of a row, at these numbers for its open sizes."""
        return shapes.known([sizes.resolve(size, numbers) for size in self.row.named(self.name)])


class _TensorDictSlots(dict[str, Live]):
    """The entries of a TensorDict among the examples. The model gets a TensorDict again."""


class Binding(Struct, frozen=True):
    """The arguments of a call, with a `Slot` for each tensor. Dicts, tuples and lists may nest."""

    positional: tuple[Live, ...]
    keywords: Mapping[str, Live]
    slots: Sequence[Slot] = ()

    @property
    def arguments(self) -> list[Argument]:
        return [Argument(slot.name, slot.row, slot.batch_axis) for slot in self.slots]

    @property
    def examples(self) -> dict[str, Array]:
        return {slot.name: slot.example for slot in self.slots if slot.example is not None}

    def call(self, function: Callable[..., Live], tensors: Sequence[Live]) -> Live:
        """Call the function with a tensor in each slot."""
        filling = dict(zip(self.slots, tensors, strict=True))
        positional, keywords = _mapped((self.positional, self.keywords), filling.__getitem__, Slot)
        return function(*map(_as_given, positional), **_as_given(keywords))


def _as_given(value: Live) -> Live:
    if isinstance(value, _TensorDictSlots):
        from tensordict import TensorDict

        return TensorDict(value).auto_batch_size_(1)
    return {key: _as_given(item) for key, item in value.items()} if isinstance(value, dict) else value


def parameters(function: Callable[..., Live], skip: int = 0) -> list[_Parameter]:
    """Those that have names, after the first `skip`."""
    if inspect.isclass(function) and inspect.isfunction(type(function).__call__):
        function, skip = function.__init__, skip + 1  # a metaclass, such as NNX's, hides the signature
    taken = list(inspect.signature(function).parameters.values())[skip:]
    return [each for each in taken if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]


def required(taken: Sequence[_Parameter]) -> list[str]:
    return [each.name for each in taken if each.default is each.empty]


def bind(who: str, taken: Sequence[_Parameter], given: Given, first_row: ir.Row | None = None) -> Binding:
    """`first_row` is the row of a lone input, if the model's first layer settles it."""
    needed = required(taken)
    if given.examples is not None:
        values = _mapped(given.examples, _example_slot)
        is_several = isinstance(values, tuple | list) and not hasattr(values, "_fields")
        if type(values) is not dict and (not is_several or len(taken) == 1 < len(values)):
            values = (values,)
    elif given.holder:
        own = {name: Slot(row) for name, row in given.rows.items() if name in [x.name for x in taken[1:]]}
        items = given.holder({name: Slot(row) for name, row in given.rows.items() if name not in own})
        values = {taken[0].name: items, **own} if taken else (items,)
    elif given.rows:
        values = _nested({name: Slot(row) for name, row in given.rows.items()})
    elif sampled := _sampled(needed, given.samples):
        values = sampled
    elif first_row and len(needed) <= 1:
        values = (Slot(first_row),)
    else:
        flags = " ".join(f"--input {name}=SHAPE" for name in (needed if len(needed) > 1 else ["obs"]))
        raise UnknownInputsError(
            f"the weights of {who} do not show its inputs. Give the shape of each, without the "
            f"batch axis, as in `{flags}` with a SHAPE such as 4,84,84, or seq:int64 for tokens. In Python, "
            f"example_inputs= does it too."
        )
    return laid_out(who, taken, values)


def as_keys(given: Given) -> Iterator[Given]:
    """The same rows as the items of a dict, and then of a TensorDict."""
    yield replace(given, holder=dict)
    if importlib.util.find_spec("tensordict"):
        yield replace(given, holder=_TensorDictSlots)


def laid_out(who: str, taken: Sequence[_Parameter], values: Sequence[Live] | dict[str, Live]) -> Binding:
    """Values in the order of the parameters, or by name. Several names for a lone parameter are a dict."""
    names, needed = [each.name for each in taken], required(taken)
    if not isinstance(values, dict):
        labels = [*names, *(f"input_{place}" for place in range(len(names), len(values)))]
        binding, labelled = Binding(tuple(values), {}), dict(zip(labels, values, strict=False))
    elif set(needed) <= values.keys() <= set(names):
        labelled = {name: values[name] for name in names if name in values}
        binding = Binding((), labelled)
    elif len(values) > 1 and (len(taken) == 1 or (len(needed) == 1 and names[1] not in values)):
        binding, labelled = Binding((values,), {}), {names[0]: values}
    else:
        binding, labelled = Binding(tuple(values.values()), {}), values
    if lacking := [name for name in needed[len(binding.positional) :] if name not in binding.keywords]:
        raise UnknownInputsError(
            f"{who} takes {listing(needed)}, and nothing gives {listing(lacking)}. Add each shape with "
            f"--input, as in `--input {lacking[0]}=4`, or in Python give them all in example_inputs=."
        )
    return replace(binding, slots=_named(who, labelled))


def extended(who: str, binding: Binding, more: Mapping[str, Live]) -> Binding:
    """The same call with further arguments, by name."""
    slots = [*binding.slots, *_named(who, more)]
    return Binding(binding.positional, {**binding.keywords, **more}, slots)


def _example_slot(value: Live) -> Live:
    if not (hasattr(value, "shape") and hasattr(value, "dtype")):
        return value
    array = to_numpy(value)
    if not array.size or not array.ndim or array.dtype.kind not in "fiub":
        raise RefusedError(
            "example_inputs= takes arrays with a batch axis: one, a tuple, or a dict by input name."
        )
    dtype = dtypes.of(array.dtype.name)
    return Slot(ir.Row(array.shape[1:], dtype), array.astype(dtype))


def _sampled(needed: Sequence[str], samples: Mapping[str, Array]) -> dict[str, Live]:
    names = needed if len(needed) > 1 else ["obs"]
    if not all(name in samples and samples[name].size for name in names):
        return {}
    slots = {name: _example_slot(samples[name]) for name in names}
    for slot in slots.values():  # NumPy's float64 says nothing of the model
        slot.convert("float32" if slot.row.dtype == "float64" else slot.row.dtype)
    return slots


def _nested(slots: Mapping[str, Slot]) -> dict[str, Live]:
    """`obs.image` is an item of the dict `obs`, and `state.0` one of the tuple `state`."""
    groups: dict[str, dict[str, Slot]] = {}
    for name, slot in slots.items():
        head, _, rest = name.partition(".")
        groups.setdefault(head, {})[rest] = slot
    found: dict[str, Live] = {}
    for head, group in groups.items():
        if list(group) == [""]:
            found[head] = group[""]
        elif "" in group:
            raise RefusedError(f"--input gives '{head}' both as one tensor and in parts. Keep one of them.")
        else:
            inner = _nested(group)
            found[head] = tuple(inner.values()) if all(map(str.isdecimal, inner)) else inner
    return found


def _named(who: str, labelled: Mapping[str, Live]) -> list[Slot]:
    """An item of a dict is named by its key, unless that is ambiguous. One of a tuple is numbered."""
    found = [pair for label, value in labelled.items() for pair in _slots(value, (label,))]
    if not found:
        raise RefusedError(
            f"no tensor is among the inputs of {who}. Give example_inputs= arrays with a batch."
        )
    keys = Counter(path[-1] for path, _ in found)
    for path, slot in found:
        is_key = isinstance(path[-1], str) and keys[path[-1]] == 1
        slot.name = str(path[-1]) if is_key else "_".join(map(str, path))
    return [slot for _, slot in found]


def _slots(value: Live, path: tuple[str | int, ...]) -> Iterator[tuple[tuple[str | int, ...], Slot]]:
    if isinstance(value, Slot):
        yield path, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _slots(item, (*path, str(key)))
    elif isinstance(value, tuple | list):
        for key, item in zip(getattr(value, "_fields", range(len(value))), value, strict=True):
            yield from _slots(item, (*path, key))


def _mapped(value: Live, change: Callable[[Live], Live], kind: type = object) -> Live:
    """The same nesting, with each leaf of this kind changed."""
    if isinstance(value, Mapping):
        entries = {key: _mapped(item, change, kind) for key, item in value.items()}
        is_tensordict = isinstance(value, _TensorDictSlots) or is_a(value, "tensordict", "TensorDictBase")
        return _TensorDictSlots(entries) if is_tensordict else entries
    if isinstance(value, tuple | list):
        items = [_mapped(item, change, kind) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return change(value) if isinstance(value, kind) else value
