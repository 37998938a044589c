"""What one pass through a recorded graph can ask of the checkpoint."""

from .. import ir
from ..errors import RefusedError
from ..ir import dtypes
from ..ir.tensor import Tensor
from ..wiring.assemble import Wiring


class Scope:
    """`rows` is the batch in this pass: `ir.BATCH`, or the number that the graph was recorded at."""

    def __init__(self, net: Wiring, rows: ir.Size) -> None:
        self.net = net
        self.rows = rows
        self.batched: list[ir.Value] = []  # the inputs that have the batch
        # Buffers that hold state, as they are now, and the buffers that the model has written to.
        self.buffers: dict[str, ir.Value] = {}
        self.written: dict[str, ir.Value | RefusedError] = {}
        # The buffers that no checkpoint holds, by name.
        self.unstored_tensors: dict[str, Tensor] = {}

    def stored(self, path: str, dtype: ir.Dtype | None = None) -> ir.Value:
        """A tensor of the checkpoint, in its own dtype unless the model has it in another."""
        if path in self.buffers:
            return self.buffers[path]
        tensor = self.net.leaves.find(path) or self.net.weights.tensor(path)
        return self.net.leaves.at(path, dtype or dtypes.of(tensor.dtype))

    def unstored(self, name: str, tensor: Tensor) -> ir.Value:
        """A named tensor that the model's code makes, such as a buffer that is not persistent."""
        self.unstored_tensors[name] = tensor
        return self.buffers.get(name) or ir.literal(tensor.read(), dtypes.of(tensor.dtype))
