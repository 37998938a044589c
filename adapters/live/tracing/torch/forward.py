"""A torch model's method as a module that takes and gives flat tuples of tensors, as the trace needs it."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from operator import attrgetter

import torch
from msgspec import Struct, field
from torch import nn
from torch.overrides import TorchFunctionMode

from ....graphs.outputs import Key
from ...blame import call_model
from ...kinds import Live
from .. import distributions, flags
from ..arguments import Binding, Slot
from ..model import Method
from . import agents, packing, sequences, tensordict
from .habits import Habits


class Kept(Struct, frozen=True):
    """State that the model keeps in the attribute at this path, with a slot for each of its tensors."""

    path: str
    slots: Sequence[Slot]
    is_tuple: bool


class _DataAsTensor(TorchFunctionMode):  # type: ignore[misc]
    """A write to `x.data` is one to `x`. Left as it is, it would pass the trace by."""

    def __torch_function__(self, func: Live, types: Live, args: Live = (), kwargs: Live = None) -> Live:
        if func == torch.Tensor.data.__get__:
            return args[0]
        if func == torch.Tensor.data.__set__:
            return args[0].copy_(args[1].reshape(args[0].shape))
        return func(*args, **(kwargs or {}))


class Entry(Struct, frozen=True):
    """What is called on a model. `filled` are its parameters that are no inputs, by position."""

    method: Method
    filled: Mapping[int, str] = field(default_factory=dict)
    habits: Habits = field(default_factory=Habits)

    def of(self, module: Live) -> Live:
        owner = agents.owner_of_methods(module)
        if callable(self.method):
            return partial(self.method, owner)
        return attrgetter(self.method)(owner) if self.method else owner


class Forward(nn.Module):  # type: ignore[misc]
    """`slots` are the tensors that it takes.

    With a `time_axis`, the model takes whole sequences, and is run for one step.
    The state of its recurrent layers is then passed in and out, as that in `kept` always is.
    The buffers in `assigned` get their new numbers by a write in place, which a trace can see. The model
    runs in `mode`.
    """

    def __init__(
        self,
        model: Live,
        entry: Entry,
        binding: Binding,
        time_axis: int | None = None,
        kept: Sequence[Kept] = (),
        assigned: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self.module, self.entry, self.binding, self.time_axis = model, entry, binding, time_axis
        self.mode: AbstractContextManager[object] = nullcontext()
        self.slots = list(binding.slots)
        if time_axis is not None:
            self.slots += sequences.state_slots(model)
        self.kept, self.assigned = kept, assigned
        self.kept_slots = [slot for each in kept for slot in each.slots]
        self.slots += self.kept_slots

    def of(self, model: Live) -> "Forward":
        """The same call of another copy of the model."""
        return Forward(model, self.entry, self.binding, self.time_axis, self.kept, self.assigned)

    def keeping(self, kept: Sequence[Kept] | None = None, assigned: Sequence[str] | None = None) -> "Forward":
        kept, assigned = self.kept if kept is None else kept, self.assigned if assigned is None else assigned
        return Forward(self.module, self.entry, self.binding, self.time_axis, kept, assigned)

    def forward(self, *tensors: Live) -> tuple[Live, ...]:
        return tuple(self.results(tensors).values())

    def results(self, tensors: Sequence[Live]) -> dict[Key, Live]:
        return {key: x for key, x in self.outcomes(tensors).items() if isinstance(x, torch.Tensor)}

    def outcomes(self, tensors: Sequence[Live]) -> dict[Key, Live]:
        """The results, with an error in the place of each that no tensor can stand for."""
        count = len(tensors) - len(self.kept_slots)
        old = iter(tensors[count:])
        for kept in self.kept:
            pieces = tuple(next(old).clone() for _ in kept.slots)
            self._set(kept.path, pieces if kept.is_tuple else pieces[0])
        buffers = {path: attrgetter(path)(self.module) for path in self.assigned}
        for path, buffer in buffers.items():
            self._set(path, buffer.clone())
        with _DataAsTensor() if buffers else nullcontext():
            results = self._called(tensors[:count])
        for path, buffer in buffers.items():
            buffer.copy_(call_model(torch.reshape, attrgetter(path)(self.module), buffer.shape))
            self._set(path, buffer)
        new = _tensors([attrgetter(kept.path)(self.module) for kept in self.kept])
        return results | {slot.name: x.clone() for slot, x in zip(self.kept_slots, new, strict=True)}

    def _set(self, path: str, value: Live) -> None:
        owner, _, name = path.rpartition(".")
        setattr(self.module.get_submodule(owner), name, value)

    def _called(self, tensors: Sequence[Live]) -> dict[Key, Live]:
        if self.time_axis is None:
            return self.call(*tensors)
        return sequences.step(self.module, self.call, self.time_axis, tensors[0], tensors[1:])

    def call(self, *tensors: Live) -> dict[Key, Live]:
        """The model's own call, with a tensor for each slot of the binding."""
        function = self.entry.of(self.module)
        if tensordict.is_module(function):
            batch_size = [tensors[0].shape[0]] if self.slots[0].batch_axis == 0 else []
            function = partial(tensordict.call, function, batch_size)
        function = flags.filling(partial(call_model, function), self.entry.filled, flags.VALUES.__getitem__)
        with packing.followed(self.module), self.mode:
            return _keyed(self.entry.habits.call(partial(self.binding.call, function, tensors)))


def _keyed(result: Live) -> dict[Key, Live]:
    """A dict keeps its keys. The tensors in anything else are counted, however deep they lie."""
    if (named := _named(result)) is None:
        return dict(enumerate(_tensors(result)))
    found: dict[Key, Live] = {}
    for key, value in named.items():
        inner = _keyed(value)
        found |= {str(key) if list(inner) == [0] else f"{key}_{part}": x for part, x in inner.items()}
    return found


def _named(result: Live) -> Mapping[Live, Live] | None:
    if isinstance(result, Mapping):
        return result
    is_record = dataclasses.is_dataclass(result) and not distributions.is_distribution(result)
    return vars(result) if is_record else None


def _tensors(result: Live) -> Iterator[Live]:
    if isinstance(result, torch.Tensor | distributions.NoActionError):
        yield result
    elif distributions.is_distribution(result):
        yield from _tensors(distributions.statistic(result))
    elif isinstance(result, tuple | list):
        for item in distributions.with_branches_joined(result, torch.cat):
            yield from _tensors(item)
    elif (named := _named(result)) is not None:
        yield from _tensors(list(named.values()))
