"""What TorchScript's code asks of tensors: questions about their shapes, and operations from the table."""

from collections.abc import Iterable, Mapping

from ....errors import RefusedError, ShapeError
from ....formats.containers.checkpoint import Data, Global, Instance
from ....ir import shapes
from ....ir.tensor import Tensor
from ...flow import arithmetic, views
from ...flow.flow import AcrossBatchError, BatchSize, Flow, UnsupportedError
from ..aten import TABLE
from ..calls import Calls
from . import dtypes
from .dtypes import Dtypes, VagueDtype
from .python_ops import CHANGES, ON_CONTAINERS, OTHER_CHANGES, PYTHON, Device, Template

_ON_SIZES = ("mul", "floor_divide", "floordiv")
_QUESTIONS = ("size", "dim", "len", "numel", "is_floating_point")
# The model runs as for inference: on the CPU, on dense tensors, and without gradients.
_ANSWERS: dict[str, Data] = {
    **dict.fromkeys(("warn", "print"), None),
    **dict.fromkeys(("is_nested", "is_cuda", "is_sparse", "is_autocast_enabled"), False),
    **dict.fromkeys(("is_grad_enabled", "requires_grad"), False),
    "is_cpu": True,
    "layout": 0,
}
# Told this, torch's own layers take their plain path, and not a fused kernel on nested tensors.
_ANSWERS_TO_TORCH = _ANSWERS | {"is_grad_enabled": True, "type": "other"}
# A number taken out of a stored tensor stays a tensor through these, so that a spec can name it.
_AS_FOR_TENSORS = ("add", "sub", "mul", "div", "neg", "sqrt", "exp")
_OPEN_SIZE = "it computes with a size that the weights do not give"


class TensorHost:
    """`paths` has the name of each stored tensor."""

    def __init__(self, calls: Calls, paths: Mapping[Tensor, str], inputs: Iterable[Flow]) -> None:
        self._calls, self._paths = calls, paths
        self._attributes: dict[int, Data] = {}  # the lists and dicts that modules hold, by their ids
        self._numbers: set[Flow] = set()  # the tensors that stand for Python's numbers
        self._unknown: set[RefusedError] = set()  # the refused results that need not be tensors
        self._is_grad_mode_set = False
        self._dtypes = Dtypes()
        for x in inputs:
            self._dtypes.state(x, x.value.dtype)

    def load(self, stored: Data) -> Data:
        if isinstance(stored, list):
            loaded: Data = [self._item(item) for item in stored]
        elif isinstance(stored, dict):
            loaded = {key: self._item(item) for key, item in stored.items()}
        elif isinstance(stored, tuple):
            return tuple(self._item(item) for item in stored)
        else:
            return self._item(stored)
        self._attributes[id(loaded)] = loaded
        return loaded

    def _item(self, stored: Data) -> Data:
        if isinstance(stored, Instance) and stored.maker == Global("torch", "device"):
            return Device(stored.arguments[0])
        if isinstance(stored, list | dict):  # it lies inside an attribute, and must not change either
            self._attributes[id(stored)] = stored
        if not isinstance(stored, Tensor):
            return stored
        if isinstance(handle := self._calls.stored(self._paths[stored]), Flow):
            self._dtypes.state(handle, stored.dtype)
        return handle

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

    def operate(self, name: str, arguments: list[Data], keywords: dict[str, Data], by_torch: bool) -> Data:
        """`by_torch` says that the code is that of torch's own layers."""
        result = self._operate(name, arguments, keywords, by_torch)
        for error in result if isinstance(result, list) else [self._calls.now(result)]:
            if isinstance(error, RefusedError) and not hasattr(error, "__notes__"):
                place = self._calls.g.net.place
                error.add_note(f"in '{place}'" if place else "in its forward")
        if isinstance(result, RefusedError) and name not in TABLE and name not in ON_CONTAINERS:
            self._unknown.add(result)
        return result

    def _operate(self, name: str, arguments: list[Data], keywords: dict[str, Data], by_torch: bool) -> Data:
        first = arguments[0] if arguments else None
        match name, arguments:
            case "__is__" | "__isnot__", [a, b]:
                unknown = [x for x in (a, b) if isinstance(x, RefusedError) and x in self._unknown]
                return unknown[0] if unknown else (a is b) == (name == "__is__")
            case (("bool" | "Bool"), [Flow() | RefusedError()]):
                return self.truth(first)
            case (("int" | "Int"), [Flow() | RefusedError()]):
                return int(self._number(first, "a size or an index"))
            case (("float" | "Float" | "item" | "ScalarImplicit" | "FloatImplicit"), [Flow()]):
                number = self._constant(first, "a number")
                kind = "float" if "float" in name.lower() else number.kind
                return self._as_number(arithmetic.cast(self._calls.g, number, kind))
            case "dtype", [Flow() | RefusedError()]:
                kind = self._flow(first).kind
                return dtypes.usual(kind) if by_torch else self._dtypes.of(arguments[0])
            case "device", [Flow() | RefusedError()]:
                return Device("cpu")
            case "set_grad_enabled", _:
                self._is_grad_mode_set = True
                return None
            case "is_grad_enabled", _ if self._is_grad_mode_set:
                return UnsupportedError("`is_grad_enabled` after `set_grad_enabled`")
            case "requires_grad", [Flow(is_shared=True)] if not by_torch:
                return UnsupportedError("`requires_grad` of a stored tensor")
            case _, [Flow() | RefusedError(), *rest] if name in _QUESTIONS:
                return _ask(name, self._flow(first), rest)
        if isinstance(first, list | dict) and (name in CHANGES or name in OTHER_CHANGES):
            return self._change(name, arguments)
        if (
            name in _ON_SIZES
            and any(isinstance(x, BatchSize) for x in arguments)
            and all(map(_is_size, arguments))
        ):
            # A traced file writes `batch * heads` with tensors.
            a, b = (int(self._number(x, "a size")) if isinstance(x, Flow) else x for x in arguments[:2])
            return BatchSize(a * b) if name == "mul" else a // b
        if name in (answers := _ANSWERS_TO_TORCH if by_torch else _ANSWERS):
            return answers[name]
        if name == "format":
            # torch's own texts are messages and reasons, of which it asks only whether they are empty.
            return first if by_torch or not isinstance(first, str) else PYTHON[name](*arguments)
        if name in ON_CONTAINERS and isinstance(first, list | tuple | dict | str):
            return _on_container(name, arguments)
        tensors = [x for x in arguments if isinstance(x, Flow | RefusedError)]
        if name not in PYTHON or (keywords and name in TABLE) or not self._numbers.issuperset(tensors):
            return self._call(name, arguments, keywords)
        if tensors and name in _AS_FOR_TENSORS and not any(isinstance(x, list | str) for x in arguments):
            return self._as_number(self._call(name, arguments, keywords))
        operands = [self._number(x, "a number") if isinstance(x, Flow) else x for x in arguments]
        return _python(name, operands, keywords)

    def _call(self, name: str, arguments: list[Data], keywords: dict[str, Data]) -> Data:
        if arguments and isinstance(arguments[0], str | dict) and name != "einsum":
            return UnsupportedError(f"`{name}` on a text or a dict")
        named = {key: _plain(x) for key, x in keywords.items()}
        result = self._calls.call(name, list(map(_plain, arguments)), named)
        for y in result if isinstance(result, list) else [result]:
            if isinstance(y, Flow):
                self._dtypes.follow(name, arguments, keywords, y)
        return result

    def _as_number(self, x: Data) -> Data:
        if isinstance(x, Flow):
            x = x.like(x.value)
            self._numbers.add(x)
        return x

    def _change(self, name: str, arguments: list[Data]) -> Data:
        """A refusal cannot wait until an output needs the result, as nothing may ever read that."""
        if id(arguments[0]) in self._attributes:
            raise UnsupportedError("a list or a dict that changes from call to call")
        if errors := [x for x in arguments[1:-1] if isinstance(x, RefusedError)]:
            raise errors[0]
        if any(isinstance(x, Template) for x in arguments[1:2]):
            raise UnsupportedError("a key that is formatted from more than integers and texts")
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
        x = self._constant(handle, purpose)
        number: float = {"float": float, "bool": bool}.get(x.kind, int)(g.read(x, purpose).item())
        return number


def _is_size(x: Data) -> bool:
    return isinstance(x, int) or (isinstance(x, Flow) and x.is_shared and (x.kind, x.rank) == ("int", 0))


def _plain(x: Data) -> Data:
    return int(x) if isinstance(x, VagueDtype) else x


def _on_container(name: str, arguments: list[Data]) -> Data:
    if errors := [x for x in arguments[1:2] if isinstance(x, RefusedError)]:
        return errors[0]
    if any(isinstance(x, Template) for x in arguments):
        return UnsupportedError("a text that is formatted from more than integers and texts")
    try:
        return ON_CONTAINERS[name](*arguments)
    except LookupError as error:
        raise ShapeError(f"it takes an item that its {type(arguments[0]).__name__} does not have") from error
    except (TypeError, AttributeError):
        return UnsupportedError(f"Python's `{name.strip('_')}` on these values")


def _python(name: str, arguments: list[Data], keywords: dict[str, Data]) -> Data:
    """What is not known exactly gives an error as its result, which is raised where that is used."""
    items = [item for x in arguments for item in (x if isinstance(x, list | tuple) else [x])]
    is_moving = name in ("int", "Int", "NumToTensor", "ScalarImplicit") or (
        name in ("add", "mul") and any(isinstance(x, list) for x in arguments)
    )
    if not is_moving:
        if name in ("eq", "ne") and _surely_differ(*arguments):
            return name == "ne"
        if any(x is None for x in items):
            raise ShapeError(_OPEN_SIZE)
        if errors := [x for x in items if isinstance(x, RefusedError)]:
            return errors[0]
        if any(isinstance(x, VagueDtype) for x in items):
            return UnsupportedError("a test of a dtype that a cast or arithmetic has changed")
        if any(isinstance(x, Template) for x in items):
            return UnsupportedError("a text that is formatted from more than integers and texts")
    if name in ("float", "div", "sqrt") and any(isinstance(x, BatchSize) for x in arguments):
        raise AcrossBatchError("a count")
    try:
        return PYTHON[name](*arguments, **keywords)
    except (ValueError, TypeError, ArithmeticError, LookupError, AttributeError) as error:
        return UnsupportedError(f"Python's `{name.strip('_')}` on these values ({error})")


def _surely_differ(a: Data, b: Data) -> bool:
    """Two dtypes of different kinds do, and so do two shapes that differ where both are known."""
    if isinstance(a, VagueDtype) or isinstance(b, VagueDtype):
        return not (dtypes.may_equal(a, b) if isinstance(a, VagueDtype) else dtypes.may_equal(b, a))
    if not (isinstance(a, list) and isinstance(b, list)):
        return False
    return len(a) != len(b) or any(type(m) is type(n) is int and m != n for m, n in zip(a, b, strict=True))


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
    return x.kind == "float"
