"""What a spec calls each operation, and which of its settings a framework decides by default."""

from collections.abc import Mapping
from functools import cache
from typing import Any, Literal, NamedTuple, get_args, get_origin

import msgspec
from msgspec import Struct

from .. import ir
from ..formats.weights.layers import Framework
from ..ir import ops


class Word(NamedTuple):
    """An operation, with the `kind` that its name implies."""

    record: type[Any]
    kind: str | None = None

    @property
    def roles(self) -> Mapping[str, float | None]:
        return getattr(self.record, "roles", {})

    @property
    def settings(self) -> list[str]:
        """The keys that an entry may have beside the common ones."""
        fields = [name for name in self.record.__struct_fields__ if name not in ("kind", "projected")]
        return [*fields, *self.roles, *(Stacking.__struct_fields__ if self.record is ops.Recurrent else ())]


class Numbers(Struct, frozen=True, forbid_unknown_fields=True):
    """A constant that is written out: a number, or nested lists of them."""

    values: bool | int | float | list[Any]
    dtype: ir.Dtype = "float32"


class Weight(Struct, frozen=True, forbid_unknown_fields=True):
    """The stored tensor at `weights`, in another dtype than it has where `from` names it."""

    dtype: ir.Dtype


class Alias(Struct, frozen=True, forbid_unknown_fields=True):
    """Nothing but its `activation`, or a second name."""


class Recall(Struct, frozen=True, forbid_unknown_fields=True):
    """A piece of state, as the last call left it. An episode begins with zeros, or with `start`."""

    shape: tuple[ops.AnySize, ...]
    dtype: ir.Dtype = "float32"
    start: str | None = None


class Store(Struct, frozen=True, forbid_unknown_fields=True):
    """`from` names a `recall`, then what it gives on the next call."""


class FinalState(Struct, frozen=True, forbid_unknown_fields=True):
    """The h or the c in which the recurrent layer that it reads ends."""

    part: Literal["h", "c"] = "h"


class Result(Struct, frozen=True, forbid_unknown_fields=True):
    """A further result of the loop that it reads. The loop itself stands for the one at 0."""

    index: int


class Stacking(Struct, frozen=True):
    """A recurrent entry is a whole stack, or one `layer`. If `stateful`, a sequence has state ports."""

    layer: int | None = None
    stateful: bool = False


# Entries that bring values into the graph or name its state, and add no operation.
_ENDS = {
    "numbers": Numbers,
    "weight": Weight,
    "activation": Alias,
    "recall": Recall,
    "store": Store,
    "final_state": FinalState,
    "result": Result,
}


@cache
def words() -> Mapping[str, Word]:
    found = {name: Word(record) for name, record in _ENDS.items()}
    for record in get_args(ops.Op):
        if record not in (ops.Input, ops.Constant, ops.Activation):
            kinds = record.__annotations__.get("kind")
            for kind in get_args(kinds) if get_origin(kinds) is Literal else [None]:
                found[record.tag.format(kind)] = Word(record, kind)
    return dict(sorted(found.items()))


def defaults(framework: Framework, word: Word) -> dict[str, object]:
    """The settings that an entry has if it does not state them."""
    fields, name = word.record.__struct_fields__, getattr(word.record, "tag", "").format(word.kind)
    found: dict[str, object] = {
        "layout": "out_in" if framework.out_first else "in_out",
        "channels": framework.channels,
        "epsilon": framework.epsilons.get(name, framework.epsilons["layer_norm"]),
        "gate_activation": framework.gate,
    }
    if word.record is ops.Conv:
        found["padding"] = framework.conv_padding
    if name == "average_pool":
        found["count_padding"] = framework.name != "keras"
    return {key: value for key, value in found.items() if key in fields}


def record_of(word: Word, settings: Mapping[str, object]) -> Any:
    """Raises msgspec.ValidationError. `settings` may have roles too, and null for a default."""
    fields = word.record.__struct_fields__
    stated = {key: value for key, value in settings.items() if key in fields and value is not None}
    return msgspec.convert(stated | ({"kind": word.kind} if word.kind else {}), word.record, strict=False)
