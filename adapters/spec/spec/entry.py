"""What all entries of a spec have in common."""

from typing import Annotated, Any, ClassVar, Literal, TypeAlias

from msgspec import Meta, Struct, field

from ... import ir
from ...ir import folding, ops
from ..scope import Scope

Size: TypeAlias = Annotated[int, Meta(ge=1, le=1 << 24)]
Sizes: TypeAlias = Size | Annotated[list[Size], Meta(min_length=1, max_length=2)]
Channels: TypeAlias = Literal["first", "last"]
Layout: TypeAlias = Literal["in_out", "out_in"]
# A number, nested lists of numbers, the path of a stored tensor, or the name of a constant layer.
Numbers: TypeAlias = float | str | list[Any]

MANY = 1 << 16


class Entry(
    Struct, tag_field="op", frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True
):
    """One layer. It reads the one above it unless it has `from`."""

    # The least and the most values that it reads.
    arity: ClassVar[tuple[int, int]] = (1, 1)

    name: str | None = None
    sources: str | list[str | float] | None = field(default=None, name="from")
    activation: str | None = None

    def lower(self, scope: Scope, *inputs: ir.Value) -> ir.Value:
        """Its result in the IR, before its activation."""
        raise NotImplementedError(f"the spec entry {type(self).__name__} has no lowering")

    def references(self) -> list[str]:
        """The tensors and constant layers that it names outside `from`."""
        weights = getattr(self, "weights", None)
        return list(weights.values()) if isinstance(weights, dict) else []


class Weighted(Entry, frozen=True, kw_only=True):
    """`weights` is a layer's path, or the path of each tensor by its role."""

    weights: str | dict[str, str]


def op_name(entry: Entry | type[Entry]) -> str:
    return str(entry.__struct_config__.tag)


def as_float(x: ir.Value) -> ir.Value:
    return folding.apply(ops.ToFloat(), x)


def as_integer(x: ir.Value) -> ir.Value:
    return folding.apply(ops.ToInteger(), x)


def combined(kind: ops.Arithmetic, a: ir.Value, b: ir.Value) -> ir.Value:
    return folding.broadcasting(ops.Combine(kind), a, b)


def moved(x: ir.Value, axis: int, place: int) -> ir.Value:
    """With one axis taken out and put in at another place. Both count from 0."""
    order = [other for other in range(len(x.shape)) if other != axis]
    order.insert(place, axis)
    return x if axis == place else folding.apply(ops.Transpose(tuple(order)), x)
