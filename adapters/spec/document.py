"""A whole spec, and one entry of it."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeAlias

from msgspec import Meta, Struct, field

from .. import ir
from ..errors import ShapeError
from ..ir import ops, sizes

VERSION = 3

# A number, the name of an open size, or null for an open size that is called after its input.
Sizes: TypeAlias = list[ops.Count | str | None]
# An input, an earlier layer or a stored tensor by its name, or a number.
Source: TypeAlias = str | bool | int | float


class Entry(Struct, frozen=True, forbid_unknown_fields=True):
    """One layer. It reads the one above it unless it has `from`.

    `weights` is a layer's path, or the path of each tensor by its role. In a file, the operation's `settings`
    stand beside the other keys.
    """

    op: str
    weights: str | dict[str, str] | None = None
    settings: dict[str, Any] = {}
    name: str | None = None
    sources: str | list[Source] | None = field(default=None, name="from")
    activation: str | None = None

    @property
    def read(self) -> list[Source]:
        return [self.sources] if isinstance(self.sources, str) else self.sources or []


class Input(Struct, frozen=True, forbid_unknown_fields=True):
    """An input that is neither float32 nor the tokens of an embedding."""

    shape: Sizes
    dtype: ir.Dtype


class Range(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The numbers that an open size may take."""

    min: ops.Count = 1
    max: Annotated[int, Meta(ge=1)] | None = None


class Spec(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The graph of a bare network. Shapes and axes are those of whole tensors, with the batch.

    `sizes` and `conditions` say for which open sizes it holds. One that `inspect` wrote begins with
    `written_by` and ends with `digest`, which is that of its own text. `guessed` marks a guess, and `assumed`
    has the codes of what stopped its export.

    The rest is what a trace holds for. `tensors` has the shapes of the stored tensors, `ties` those that
    equal another, and `fixed` the digests of those that must not change. `hyperparameters` has settings by
    path, and `code` the digest of each definition, by file.
    """

    version: Annotated[int, Meta(ge=1, le=VERSION)] = VERSION
    written_by: str = ""
    guessed: bool = False
    assumed: list[str] = []
    inputs: dict[str, Sizes | Input] = {}
    sizes: dict[str, Range] = {}
    conditions: list[str] = []
    layers: Annotated[list[Entry], Meta(min_length=1)]
    outputs: list[str] = []
    unused: list[str] = []
    tensors: dict[str, list[int]] = {}
    hyperparameters: dict[str, bool | int | float | str | list[bool | int | float | str] | None] = {}
    ties: dict[str, str] = {}
    fixed: dict[str, str] = {}
    code: dict[str, dict[str, str]] = {}
    digest: str = ""

    def declared(self) -> Mapping[str, ops.Input]:
        """Each input's whole shape and its dtype, which is int64 by default if an embedding reads it."""
        first = list(self.inputs)[:1]
        embeddings = [(place, x) for place, x in enumerate(self.layers) if x.op == "embedding"]
        tokens = [source for place, x in embeddings for source in x.read[:1] or ([] if place else first)]
        found = {}
        for name, stated in self.inputs.items():
            if not isinstance(stated, Input):
                stated = Input(stated, "int64" if name in tokens else "float32")
            shape = (
                self._size(sizes.name_for(name, axis) if n is None else n)
                for axis, n in enumerate(stated.shape)
            )
            found[name] = ops.Input(tuple(shape), stated.dtype)
        return found

    def needed(self) -> dict[str, list[int]]:
        """Of `tensors`, those that the trace depends on. A later checkpoint may go without the others."""
        spare = set(self.unused) - {*self.ties, *self.fixed}
        return {path: shape for path, shape in self.tensors.items() if path not in spare}

    def row(self, name: str) -> ir.Row | None:
        """One row of an input, if it is declared."""
        declared = self.declared().get(name)
        return ir.Row(declared.shape[1:], declared.dtype) if declared else None

    def _size(self, size: int | str) -> ir.Size:
        if isinstance(size, int) or size == ir.BATCH.text:
            return size if isinstance(size, int) else ir.BATCH
        if not sizes.is_name(size):
            raise ShapeError(
                f"the spec gives an input the size '{size}'. Write a number, or a name such as `time`."
            )
        limits = self.sizes.get(size, Range())
        return sizes.named(size, limits.min, limits.max)
