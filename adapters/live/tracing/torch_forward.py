"""A torch model's method as a module that takes and gives flat tuples of tensors, as the trace needs it."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter

import torch
from msgspec import Struct
from torch import distributions, nn

from ...graphs.flow.ends import Key
from ..kinds import Live
from . import torch_sequences
from .arguments import Binding, Slot

_CATEGORICAL = (distributions.Categorical, distributions.OneHotCategorical)


class Kept(Struct, frozen=True):
    """State that the model keeps in the attribute at this path, with a slot for each of its tensors."""

    path: str
    slots: Sequence[Slot]
    is_tuple: bool


class Forward(nn.Module):  # type: ignore[misc]
    """`slots` are the tensors that it takes.

    With a `time_axis`, the model takes whole sequences, and is run for one step.
    The state of its recurrent layers is then passed in and out, as that in `kept` always is.
    """

    def __init__(
        self,
        model: Live,
        method: str | None,
        binding: Binding,
        time_axis: int | None = None,
        kept: Sequence[Kept] = (),
    ) -> None:
        super().__init__()
        self.module, self.method, self.binding, self.time_axis = model, method, binding, time_axis
        self.slots = list(binding.slots)
        if time_axis is not None:
            self.slots += torch_sequences.state_slots(model)
        self.kept = kept
        self.kept_slots = [slot for each in kept for slot in each.slots]
        self.slots += self.kept_slots

    def of(self, model: Live) -> "Forward":
        """The same call of another copy of the model."""
        return Forward(model, self.method, self.binding, self.time_axis, self.kept)

    def forward(self, *tensors: Live) -> tuple[Live, ...]:
        return tuple(self.results(tensors).values())

    def results(self, tensors: Sequence[Live]) -> dict[Key, Live]:
        count = len(tensors) - len(self.kept_slots)
        old = iter(tensors[count:])
        for kept in self.kept:
            owner, _, name = kept.path.rpartition(".")
            pieces = tuple(next(old).clone() for _ in kept.slots)
            setattr(self.module.get_submodule(owner), name, pieces if kept.is_tuple else pieces[0])
        results = self._called(tensors[:count])
        new = _tensors([attrgetter(kept.path)(self.module) for kept in self.kept])
        return results | {slot.name: x.clone() for slot, x in zip(self.kept_slots, new, strict=True)}

    def _called(self, tensors: Sequence[Live]) -> dict[Key, Live]:
        if self.time_axis is None:
            return self.call(*tensors)
        return torch_sequences.step(self.module, self.call, self.time_axis, tensors[0], tensors[1:])

    def call(self, *tensors: Live) -> dict[Key, Live]:
        """The model's own call, with a tensor for each slot of the binding."""
        function = attrgetter(self.method)(self.module) if self.method else self.module
        return _keyed(self.binding.call(function, tensors))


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
    return vars(result) if dataclasses.is_dataclass(result) else None


def _tensors(result: Live) -> Iterator[Live]:
    if isinstance(result, torch.Tensor):
        yield result
    elif isinstance(result, distributions.Distribution):
        yield _standing_for(result)
    elif isinstance(result, tuple | list):
        for item in result:
            yield from _tensors(item)
    elif (named := _named(result)) is not None:
        yield from _tensors(list(named.values()))


def _standing_for(distribution: Live) -> Live:
    while isinstance(distribution, distributions.Independent):
        distribution = distribution.base_dist
    if isinstance(distribution, _CATEGORICAL):
        return distribution.logits
    try:
        return distribution.mean
    except NotImplementedError:
        raise ValueError(
            f"the {type(distribution).__name__} that it returns has no mean. Name a method that returns the "
            "action with --method"
        ) from None
