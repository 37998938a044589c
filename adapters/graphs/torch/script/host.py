"""What TorchScript's code asks of tensors: questions about their shapes, and operations from the table."""

from collections.abc import Mapping

from ....containers.checkpoint import Data
from ....errors import RefusedError, ShapeError
from ....ir import ops, shapes
from ....ir.tensor import Tensor
from ...flow import views
from ...flow.flow import AcrossBatchError, BatchSize, Flow, UnsupportedError
from ..aten import TABLE
from ..aten.table import CODES
from ..calls import Calls
from .python_ops import CHANGES, OTHER_CHANGES, PYTHON

_DTYPES = {
    "float": CODES["float32"],
    "int": CODES["int64"],
    "bool": CODES["bool"],
    "row number": CODES["int64"],
}
_ON_SIZES = ("mul", "floor_divide", "floordiv")
_ANSWERS: dict[str, Data] = {
    **dict.fromkeys(("device", "layout", "warn"), None),
    **dict.fromkeys(("is_nested", "is_cuda", "is_sparse", "requires_grad", "is_autocast_enabled"), False),
    # torch's layers then take their plain path, and not a fused kernel.
    "is_grad_enabled": True,
    "type": "other",
}


class TensorHost:
    """`paths` has the name of each stored tensor. `slices_input` says that an input's end was cut off."""

    def __init__(self, calls: Calls, paths: Mapping[Tensor, str]) -> None:
        self._calls, self._paths = calls, paths
        self.slices_input = False
        self._attributes: dict[int, Data] = {}  # the lists and dicts that modules hold, by their ids

    def load(self, stored: Data) -> Data:
        if isinstance(stored, list):
            loaded: Data = [self._tensor(item) for item in stored]
        elif isinstance(stored, dict):
            loaded = {key: self._tensor(item) for key, item in stored.items()}
        else:
            return self._tensor(stored)
        self._attributes[id(loaded)] = loaded
        return loaded

    def _tensor(self, stored: Data) -> Data:
        return self._calls.stored(self._paths[stored]) if isinstance(stored, Tensor) else stored

    def store(self, stored: Data, value: Data) -> None:
        if not isinstance(stored, Tensor):
            raise UnsupportedError("an attribute that changes from call to call and is no tensor")
        self._calls.rebind(self._paths[stored], self._calls.now(value))

    def truth(self, value: Data) -> bool:
        if isinstance(self._calls.now(value), AcrossBatchError):
            raise UnsupportedError("a branch (`if`) that depends on the data")
        if isinstance(value, Flow | RefusedError):
            value = self._number(value, "a branch (`if`)")
        return bool(value)

    def operate(self, name: str, arguments: list[Data], keywords: dict[str, Data]) -> Data:
        first = arguments[0] if arguments else None
        match name, arguments:
            case "__is__" | "__isnot__", [a, b]:
                return (a is b) == (name == "__is__")
            case "format", [text, *_]:
                return text
            case (("bool" | "Bool"), [Flow() | RefusedError()]):
                return self.truth(first)
            case (("int" | "Int"), [Flow() | RefusedError()]):
                return int(self._number(first, "a size or an index"))
            case (("float" | "Float" | "item" | "ScalarImplicit" | "FloatImplicit"), [Flow()]):
                # It stays a tensor, so that a spec names it and does not copy it.
                return self._constant(first, "a number")
            case (
                ("size" | "dim" | "len" | "numel" | "dtype" | "is_floating_point"),
                [Flow() | RefusedError(), *rest],
            ):
                return _ask(name, self._flow(first), rest)
        if isinstance(first, list | dict) and (name in CHANGES or name in OTHER_CHANGES):
            return self._change(name, arguments)
        if name == "__getitem__" and isinstance(first, RefusedError):
            return first
        if (
            name in _ON_SIZES
            and any(isinstance(x, BatchSize) for x in arguments)
            and all(map(_is_size, arguments))
        ):
            # A traced file writes `batch * heads` with tensors.
            a, b = (int(self._number(x, "a size")) if isinstance(x, Flow) else x for x in arguments[:2])
            return BatchSize(a * b) if name == "mul" else a // b
        if name in _ANSWERS:
            return _ANSWERS[name]
        if name in PYTHON and (
            name in ("__getitem__", "len", "list", "TupleIndex") or not _has_tensor(arguments)
        ):
            return _python(name, arguments, keywords)
        if name == "slice" and isinstance(first, list):
            return _python(name, arguments, keywords)
        if name in ("slice", "select") and isinstance(first, Flow) and isinstance(first.value.op, ops.Input):
            end = arguments[3] if len(arguments) > 3 else None
            self.slices_input |= (
                arguments[2:3] != [-1] if name == "select" else end is not None and end < 1 << 62
            )
        result = self._calls.call(name, arguments, keywords)
        for error in result if isinstance(result, list) else [self._calls.now(result)]:
            if isinstance(error, RefusedError) and not hasattr(error, "__notes__"):
                place = self._calls.g.net.place
                error.add_note(f"in '{place}'" if place else "in its forward")
        return result

    def _change(self, name: str, arguments: list[Data]) -> Data:
        """A refusal cannot wait until an output needs the result, as nothing may ever read that."""
        if id(arguments[0]) in self._attributes:
            raise UnsupportedError("a list or a dict that changes from call to call")
        if name not in CHANGES:
            raise UnsupportedError(f"`{name}` on a list or a dict")
        return CHANGES[name](*arguments)

    def _flow(self, handle: Data) -> Flow:
        content = self._calls.now(handle)
        if not isinstance(content, Flow):
            raise content
        return content

    def _constant(self, handle: Data, purpose: str) -> Flow:
        x = self._flow(handle)
        if not x.is_shared:
            raise UnsupportedError(f"{purpose} that depends on the data")
        return views.reshape(self._calls.g, x, [])

    def _number(self, handle: Data, purpose: str) -> float:
        g = self._calls.g
        number: float = g.read(self._constant(handle, purpose), purpose).item()
        return number


def _is_size(x: Data) -> bool:
    return isinstance(x, int) or (isinstance(x, Flow) and x.is_shared and (x.kind, x.rank) == ("int", 0))


def _has_tensor(arguments: list[Data]) -> bool:
    return any(isinstance(x, Flow | RefusedError) for x in arguments)


def _python(name: str, arguments: list[Data], keywords: dict[str, Data]) -> Data:
    if any(x is None for x in arguments) and name in TABLE and name != "slice":
        raise ShapeError("it computes with a size that the weights do not give")
    if name in ("float", "div", "sqrt") and any(isinstance(x, BatchSize) for x in arguments):
        raise AcrossBatchError("a count")
    return PYTHON[name](*arguments, **keywords)


def _ask(name: str, x: Flow, rest: list[Data]) -> Data:
    sizes = [BatchSize(n) if n and x.holds_batch(dim) else n for dim, n in enumerate(x.shape)]
    match name:
        case "size":
            return sizes[x.dim(rest[0])] if rest else sizes
        case "len":
            return sizes[0]
        case "dim":
            return x.rank
        case "numel":
            return shapes.size(x.shape)
        case "dtype":
            return _DTYPES[x.kind]
    return x.kind == "float"
