"""`Flow` stands in for a tensor while a recorded graph is followed, and knows where the batch is in it.

The IR has no batch axis: it says what happens to one row. But a model may move its batch, as in
[time, batch, n], or merge it with the heads of an attention layer. So a Flow has the shape that the
framework sees, and its value has that shape with the batch divided out.

At a batch of one, a reshape can lose the batch without trace. The flow then simply is one row, and the
exported graph does to each row what the model does to a batch of one.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from ... import ir
from ...errors import RefusedError
from ...formats.weights.layers import parent
from ...ir import folding, ops, shapes
from ...ir.tensor import Array, Tensor
from ...spec import spec
from ...spec.assemble import Wiring

# Stands for a batch of any size. It is a prime that no model has, so it shows in every size made from it.
ANY_BATCH = 1_000_003

# What the framework takes the numbers for. The IR computes with integers as floats. A `row number` is
# arange(batch), which is only good for picking each row's own entry.
Kind: TypeAlias = Literal["float", "int", "bool", "row number"]


class UnsupportedError(RefusedError):
    """Its message completes "the model uses ...". The reader adds where, and what to do.

    `way_round` is a sentence that names the outputs which it does not stop.
    """

    way_round = ""


class SamplingError(UnsupportedError):
    """An output needs a random sample."""


class AcrossBatchError(UnsupportedError):
    """The rows of a batch would affect each other."""

    def __init__(self, what: str = "an operation") -> None:
        super().__init__(f"{what} across the batch")


class BatchSize(int):
    """The size of the batch, as the model has asked for it. It belongs in shapes, and not in arithmetic."""


class Batch(Struct, frozen=True):
    """Which axis holds the batch.

    If it `is_merged`, that axis holds more: `inner` entries for each row, and perhaps several such runs.
    An `inner` of 0 fits any, since all of the axis's entries are the same.
    """

    size: int
    axis: int = 0
    is_merged: bool = False
    inner: int = 1


class Flow(Struct, frozen=True, eq=False):
    """A tensor. `lead` counts axes of size 1 before the batch, which its value leaves out as well."""

    value: ir.Value
    batch: Batch | None = None
    kind: Kind = "float"
    lead: int = 0

    @property
    def shape(self) -> ops.Shape:
        sizes: list[int | None] = [*[1] * self.lead, *self.value.shape]
        if self.batch and self.batch.is_merged:
            sizes[self.batch.axis] = self.batch.size * (sizes[self.batch.axis] or 0)
        elif self.batch:
            sizes.insert(self.batch.axis, self.batch.size)
        return tuple(sizes)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def constant(self) -> Tensor | None:
        """Its numbers, if no input affects them."""
        return folding.tensor_of(self.value)

    @property
    def is_shared(self) -> bool:
        """Whether it is a constant without a batch, as a weight is."""
        return self.batch is None and self.constant is not None

    def dim(self, dim: int) -> int:
        """An axis of the tensor, counted from 0. As in torch, a scalar has the axes 0 and -1."""
        return shapes.axis_of(self.shape or (1,), dim)

    def size(self, dim: int) -> int:
        return shapes.known([self.shape[self.dim(dim)]])[0]

    def holds_batch(self, dim: int) -> bool:
        return self.batch is not None and self.batch.axis == self.dim(dim)

    def axis(self, dim: int) -> int:
        """An axis of the tensor as an axis of its value. `Graph.opened` must have seen it."""
        dim = self.dim(dim)
        if self.holds_batch(dim):
            raise AcrossBatchError
        is_after_batch = self.batch and not self.batch.is_merged and dim > self.batch.axis
        return dim - self.lead - (1 if is_after_batch else 0)

    def like(self, value: ir.Value, kind: Kind | None = None) -> Flow:
        """Another tensor with its batch in the same place."""
        return replace(self, value=value, kind=kind or self.kind)

    def shifted(self, value: ir.Value, by: int) -> Flow:
        """As `like`, where the batch now stands this many axes further back."""
        batch = self.batch and replace(self.batch, axis=self.batch.axis + by)
        return replace(self, value=value, batch=batch)


# Wherever a framework takes a tensor, it takes a plain number too.
Operand: TypeAlias = Flow | float


def kind_of(dtype: str) -> Kind:
    return "bool" if dtype == "bool" else "int" if "int" in dtype else "float"


class Graph:
    """One pass through a recorded graph, at a batch of some size. Its steps go to `net` as spec entries."""

    def __init__(self, net: Wiring, batch_size: int) -> None:
        self.net = net
        self.batch_size = batch_size
        # A transposed matrix, with the one that it came from.
        self.transposes: dict[ir.Value, Flow] = {}
        # A stack along the first axis, with its parts.
        self.stacks: dict[ir.Value, Sequence[Flow]] = {}
        # The last state of a recurrent layer, as later layers read it and as the layer itself gives it.
        self.final_states: dict[ir.Value, ir.Value] = {}
        # At a batch of one: whether another axis may be taken for it.
        self.is_batch_unsure = False
        # Buffers that hold state, as they are now, and the buffers that the model has written to.
        self.buffers: dict[str, Flow] = {}
        self.written: dict[str, Flow | RefusedError] = {}
        # The buffers that no checkpoint holds, by name.
        self.unstored_tensors: dict[str, Tensor] = {}

    def stored(self, path: str) -> Flow:
        """A tensor of the checkpoint."""
        if path in self.buffers:
            return self.buffers[path]
        value = self.net.tensor(path)
        return Flow(value, None, kind_of(value.dtype))

    def literal(self, numbers: Array) -> Flow:
        """Numbers from the model's code, which a spec writes out."""
        if numbers.ndim == 0:
            return self.flow(numbers.item())
        return Flow(self.net.literal(Tensor.of(numbers)), None, kind_of(numbers.dtype.name))

    def unstored(self, name: str, tensor: Tensor) -> Flow:
        """A named tensor that the model's code makes, such as a buffer that is not persistent."""
        self.unstored_tensors[name] = tensor
        return self.buffers.get(name) or self.literal(tensor.read())

    def flow(self, x: Operand) -> Flow:
        if isinstance(x, Flow):
            return x
        if not isinstance(x, int | float):
            raise UnsupportedError(f"a value of type {type(x).__name__} in place of a tensor")
        if isinstance(x, BatchSize) or (self.batch_size == ANY_BATCH and x and x % ANY_BATCH == 0):
            raise AcrossBatchError("a count")
        return Flow(self.net.number(x), None, kind_of(type(x).__name__))

    def read(self, x: Flow, purpose: str) -> Array:
        """The numbers of a constant that decide how the graph is wired."""
        if not x.is_shared or x.constant is None:
            raise UnsupportedError(f"{purpose} that depends on the data")
        self.net.consulted.update(x.constant.origins)
        return x.constant.read()

    def add(self, entry: spec.Entry, x: Flow, *others: Flow, kind: Kind = "float") -> Flow:
        """Apply an entry that leaves the batch where it is in x."""
        if any(each.kind == "row number" for each in (x, *others)):
            raise AcrossBatchError("a row's number")
        return x.like(self.net.add(entry, x.value, *(other.value for other in others)), kind)

    def reshaped(self, value: ir.Value, shape: Sequence[int | None]) -> ir.Value:
        if tuple(shape) == value.shape:
            return value
        return self.net.add(spec.Reshape(shape=shapes.spelled(shape)), value)

    def opened(self, x: Flow, *dims: int) -> Flow:
        """The same tensor, with these axes (by default all) present in its value."""
        if x.lead == 0 or (dims and min(map(x.dim, dims)) >= x.lead):
            return x
        return replace(x, value=self.reshaped(x.value, [*[1] * x.lead, *x.value.shape]), lead=0)

    def unbatched(self, x: Flow, what: str = "an operation") -> Flow:
        """The same tensor as one whole row. Only a batch of one can be forgotten like that."""
        if x.batch is None:
            return x
        if x.batch.size != 1:
            raise AcrossBatchError(what)
        return Flow(self.reshaped(x.value, x.shape), None, x.kind)

    def weights(self, **tensors: Flow | None) -> str | dict[str, str]:
        """How an entry names these constants: by their layer's path, if they are exactly that layer."""
        given = {role: x for role, x in tensors.items() if x is not None}
        if not all(x.is_shared for x in given.values()):
            raise UnsupportedError("a layer whose weights are computed from the input")
        floats = {role: self.net.add(spec.Cast(to="float32"), x.value) for role, x in given.items()}
        named = {role: self.net.reference(value) for role, value in floats.items()}
        layer = self.net.weights.layers.get(parent(next(iter(named.values()), "")))
        is_layer = layer and dict(layer.tensors) == {role: x.constant for role, x in given.items()}
        return layer.path if layer and layer.path and is_layer else named

    def layout(self, layout: spec.Layout) -> spec.Layout | None:
        """An entry need not state what is its framework's default."""
        return None if self.net.weights.framework.out_first == (layout == "out_in") else layout

    def channels(self, channels: spec.Channels) -> spec.Channels | None:
        return None if self.net.weights.framework.channels == channels else channels
