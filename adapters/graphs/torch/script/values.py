"""What stands in for tensors while TorchScript's code is followed.

The code is followed as if it were called on a batch of one, and the graph does that to each row.
"""

from __future__ import annotations

from msgspec import Struct, field

from .... import ir
from ....containers.checkpoint import Data
from ....errors import RefusedError, ShapeError
from ....wiring import spec
from ....wiring.assemble import Wiring


class Batch(int):
    """The batch size: 1, but recognisable in a shape."""


class Unknown:
    """A size that is only known when the model runs. It can be handed on, but not computed with."""


def unsupported(what: str) -> RefusedError:
    return RefusedError(
        f"the TorchScript code uses {what}, which is not supported. Use torch.onnx.export for this model, or "
        "describe the wiring with --spec."
    )


class Flow(Struct, eq=False):
    """A tensor that depends on the input. `lead` counts axes of size 1 that stand before the batch.

    `family` holds the views of the same memory, which an in-place operation makes stale. `renews` names
    the state whose next value this is.
    """

    value: ir.Value
    lead: int = 0
    renews: str | None = None
    family: list[Flow] = field(default_factory=list)
    is_stale: bool = False

    @property
    def shape(self) -> list[int | None]:
        return [*[1] * self.lead, Batch(1), *self.value.shape]

    def axis(self, dim: int) -> int:
        """torch's dim as an axis of a row."""
        rank = len(self.shape)
        if not -rank <= dim < rank:
            raise ShapeError(f"a tensor of {rank} axes has no dim {dim}")
        if dim % rank <= self.lead:
            raise ShapeError("an operation works across the batch")
        return dim % rank - self.lead - 1

    def view(self, value: ir.Value, lead: int) -> Flow:
        self.family[:] = self.family or [self]
        self.family.append(Flow(value, lead, self.renews if value is self.value else None, self.family))
        return self.family[-1]


class Memory(Struct, frozen=True):
    """Recurrent state that is only handed on. `name` is its buffer or argument, and empty for zeros.

    `top` is the last layer's new h, which the code may go on to compute with.
    """

    name: str
    shape: list[int | None]
    is_new: bool = False
    top: ir.Value | None = None


class BufferWrittenError(Exception):
    """The code writes to a buffer that was taken for a constant, so it must be followed again."""


class Trace(Struct):
    """One pass through the code. `owed` is the state that has been read and not yet renewed."""

    net: Wiring
    owed: set[str] = field(default_factory=set)
    written: dict[str, Data] = field(default_factory=dict)
    transposes: dict[Data, Data] = field(default_factory=dict)
    slices_input: bool = False

    def add(self, entry: spec.Entry, *flows: Flow) -> Flow:
        if not all(isinstance(flow, Flow) for flow in flows):
            raise unsupported(f"`{spec.op_name(entry)}` on something that is not computed from the input")
        if len({flow.lead for flow in flows}) > 1:
            raise ShapeError("tensors of different ranks are combined")
        return Flow(self.net.add(entry, *(flow.value for flow in flows)), flows[0].lead)
