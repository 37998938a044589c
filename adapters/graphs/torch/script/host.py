"""Sends each operation to the table that fits its operands, and keeps track of what is written in place."""

from collections.abc import Mapping

from .... import ir
from ....containers.checkpoint import Data
from ....errors import ShapeError
from ....ir.tensor import Tensor
from ....wiring import spec
from . import plain
from .operations import OPERATIONS
from .recurrent import RECURRENT, on_memory
from .values import BufferWrittenError, Flow, Memory, Trace, Unknown, unsupported

_NO_EFFECT = ("dropout", "feature_dropout", "alpha_dropout", "contiguous", "detach", "type_as", "cpu", "data")
_FLOAT_TYPES = (6, 7)  # torch's codes for float32 and float64
_WEIGHT_FIRST = ("embedding", "addmm", "max", "min", "maximum", "minimum")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_REDUCTIONS = ("sum", "any", "all", "norm", "isnan", "abs")


class TensorHost:
    """`named` gives the weight for each stored tensor; `kept` names the buffers that hold plain state."""

    def __init__(self, trace: Trace, named: Mapping[Tensor, Tensor], kept: set[str]) -> None:
        self._trace, self._named = trace, named
        first = next(iter(trace.net.inputs.values()))
        self._recalled: dict[str, ir.Value] = {}
        self._buffers: dict[str, Flow] = {}
        for name in sorted(kept):
            shape = trace.net.weights.tensors[name].shape
            if len(shape) < 2 or shape[0] != 1:
                raise unsupported(
                    f"the buffer '{name}' as state, though its shape {list(shape)} has no batch of one"
                )
            self._recalled[name] = trace.net.add(spec.Recall(shape=list(shape[1:])), first)
            self._buffers[name] = Flow(self._recalled[name])

    def finish(self) -> None:
        for name, old in self._recalled.items():
            if self._buffers[name].value is old:
                raise unsupported(
                    f"the constant '{name}' where only a value computed from the input can stand"
                )
            self._trace.net.add(spec.Store(), old, self.fresh(self._buffers[name]).value)

    def load(self, stored: Data) -> Data:
        if isinstance(stored, list):
            return [self._named.get(item, item) if isinstance(item, Tensor) else item for item in stored]
        if not isinstance(stored, Tensor):
            return stored
        weight = self._named[stored]
        return self._buffers.get(weight.origins[0]) or self.fresh(weight)

    def store(self, stored: Data, value: Data) -> None:
        if not isinstance(stored, Tensor):
            raise unsupported("an attribute that changes from call to call and is no tensor")
        name = self._named[stored].origins[0]
        if name in self._buffers and isinstance(value, Flow):
            self._buffers[name] = value
        else:
            self._write(self._named[stored], value)

    def operate(self, name: str, arguments: list[Data], keywords: dict[str, Data]) -> Data:
        arguments = [
            [*map(self.fresh, x)] if name in ("cat", "concat") and isinstance(x, list) else self.fresh(x)
            for x in arguments
        ]
        if name.endswith("_") and not name.endswith("__") and arguments:
            target = arguments[0]
            return self._write(
                target, arguments[1] if name == "copy_" else self.operate(name[:-1], arguments, keywords)
            )
        match name, arguments:
            case "__is__" | "__isnot__", [a, b]:
                return (a is b) == (name == "__is__")
            case "format", [text, *_]:
                return text
            case "zeros", [shape, *_]:
                return Memory("", list(shape))
            case "dtype" | "device" | "warn" | "layout", _:
                return 6 if name == "dtype" else None
            case _, [Flow() | Memory() | Tensor() as tensor, *rest] if (
                answer := _ask(name, tensor, rest, keywords)
            ) is not None:
                return answer
        return self._dispatch(name, arguments, keywords)

    def _dispatch(self, name: str, arguments: list[Data], keywords: dict[str, Data]) -> Data:
        operands = [*arguments, *(arguments[0] if name in ("cat", "concat") else ())]
        if name in RECURRENT:
            return RECURRENT[name](self._trace, *arguments)
        if memory := next((x for x in operands if isinstance(x, Memory)), None):
            return on_memory(name, memory, arguments[1:])
        if name in OPERATIONS and not plain.can_fold(name):
            # A stored tensor where data belongs is most likely state, which the code writes further down.
            for x in arguments[0] if name in ("cat", "concat") else arguments[: name not in _WEIGHT_FIRST]:
                if isinstance(x, Tensor) and len(x.origins) == 1:
                    raise BufferWrittenError(x.origins[0])
        if any(isinstance(x, Flow) for x in operands):
            if name in OPERATIONS:
                try:
                    return OPERATIONS[name](self._trace, *arguments, **keywords)
                except TypeError as error:
                    raise unsupported(f"`torch.{name}` with these arguments") from error
            if name in _COMPARISONS or name in _REDUCTIONS:
                raise unsupported(
                    f"`torch.{name}` on the data, as in a mask or in a branch that depends on the data"
                )
        elif any(isinstance(x, Tensor) for x in operands):
            if name == "t":
                self._trace.transposes[flipped := arguments[0].transpose(1, 0)] = arguments[0]
                return flipped
            if plain.can_fold(name):
                return plain.fold(name, arguments, keywords)
        elif name in plain.PYTHON:
            if name not in ("int", "Int", "NumToTensor") and any(isinstance(x, Unknown) for x in operands):
                raise ShapeError("it computes with a size that the weights do not give")
            return plain.PYTHON[name](*arguments, **keywords)
        raise unsupported(f"`torch.{name}`")

    def fresh(self, value: Data) -> Data:
        """A value as it is now, after any writes to it."""
        if isinstance(value, Flow) and value.is_stale:
            raise unsupported("a tensor after a view of it was changed in place")
        if isinstance(value, Tensor) and len(value.origins) == 1:
            return self._trace.written.get(value.origins[0], value)
        return value

    def _write(self, target: Data, value: Data) -> Data:
        if isinstance(target, Flow) and isinstance(value, Flow):
            for view in target.family:
                view.is_stale = view is not target
            target.value, target.renews = value.value, None
            return target
        if not isinstance(target, Tensor) or len(target.origins) != 1:
            raise unsupported("a write to something that is neither a buffer nor computed from the input")
        name = target.origins[0]
        if name not in self._trace.owed:
            raise BufferWrittenError(name)
        if renewed(value) != name or target.size != self._trace.net.weights.tensors[name].size:
            raise unsupported(f"a write to '{name}' of something other than the layer's new state")
        self._trace.owed.remove(name)
        self._trace.written[name] = value
        return value


def renewed(value: Data) -> str | None:
    """The state whose next value this is."""
    if isinstance(value, Memory):
        return value.name if value.is_new else None
    return value.renews if isinstance(value, Flow) else None


def _ask(name: str, tensor: Flow | Memory | Tensor, rest: list[Data], keywords: dict[str, Data]) -> Data:
    """The answer to an operation that only reads a tensor's shape or hands it on; else None."""
    if name == "dim":
        return len(tensor.shape)
    if name == "size":
        sizes = [Unknown() if n is None else n for n in tensor.shape]
        return sizes[rest[0]] if rest else sizes
    if name == "to":
        types = [x for x in (*rest, keywords.get("dtype")) if isinstance(x, int) and not isinstance(x, bool)]
        is_tokens = isinstance(tensor, Flow) and tensor.value.dtype == "int64"
        return tensor if not types or types[0] in _FLOAT_TYPES or (is_tokens and types[0] == 4) else None
    is_whole_slice = (
        name == "slice" and not any(rest[1:2]) and all(x is None or x >= 1 << 62 for x in rest[2:3])
    )
    is_copy = name == "clone" and isinstance(tensor, Memory | Tensor)
    return tensor if name in _NO_EFFECT or is_copy or (is_whole_slice and rest[3:] in ([], [1])) else None
