"""What TorchScript's code asks of tensors: questions about their shapes, and operations from the table."""

from collections.abc import Mapping

from .... import ir
from ....errors import OpenSizeError, RefusedError, UnsupportedError
from ....formats.containers.checkpoint import Data, Global, Instance
from ....ir import consulting, ops, shapes
from ....ir.formulas import views
from ....ir.sizes import names, product
from ....ir.tensor import Tensor
from ... import state
from ...outputs import Key, Results
from ..aten import TABLE
from ..aten.table import CODES
from ..calls import Calls, Handle
from . import python_ops
from .operations import Operations
from .python_ops import CHANGES, ON_CONTAINERS, OTHER_CHANGES, PYTHON, Device, Template
from .sizes import RELATIONS, Sizes, UndecidedError, computed, is_size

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
# A number that is taken out of a stored tensor stays a tensor through these, so that a spec can name it.
_AS_FOR_TENSORS = ("add", "sub", "mul", "div", "neg", "sqrt", "exp")
# And so does a float that is computed from an open size.
_ON_OPEN_SIZES = (*_AS_FOR_TENSORS, "pow", "log")
_OPPOSITES: Mapping[str, Data] = {"==": "!=", "!=": "==", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}


class TensorHost:
    """`paths` has the name of each stored tensor. With `is_recorded`, the batch is a trace's, to be freed."""

    def __init__(self, calls: Calls, paths: Mapping[Tensor, str], is_recorded: bool) -> None:
        self._calls, self._paths = calls, paths
        self.sizes = Sizes(calls.scope.rows)
        self.operations = Operations(calls, self.sizes, is_recorded)
        self._attributes: dict[int, Data] = {}  # the lists and dicts that modules hold, by their ids
        self._numbers: set[Handle] = set()  # the tensors that stand for Python's numbers
        self._unknown: set[RefusedError] = set()  # the refused results that need not be tensors
        self._is_grad_mode_set = False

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
        return self.operations.stored(self._paths[stored], stored)

    def store(self, stored: Data, value: Data) -> None:
        if not isinstance(stored, Tensor):
            raise UnsupportedError("an attribute that changes from call to call and is no tensor")
        self._calls.rebind(self._paths[stored], self.now(value))

    def now(self, handle: Data) -> Data:
        return self._calls.now(handle) if isinstance(handle, Handle) else handle

    def results(self, returned: Mapping[Key, Data]) -> Results:
        """The tensors among them. If one needs the size of the batch, this pass cannot give them all."""
        found = {key: self.now(x) for key, x in returned.items() if isinstance(x, Handle | RefusedError)}
        for x in found.values():
            if isinstance(x, OpenSizeError) and ir.BATCH.text in x.names:
                raise x
        return self._calls.finished(found)

    def truth(self, value: Data, asserted: bool | None = None) -> bool:
        """`asserted` is what the code demands, where it raises otherwise."""
        if isinstance(value, ir.Dim):
            value = self.sizes.compare(value, "!=", 0)
        if isinstance(value, UndecidedError) and asserted is not None and ir.BATCH.text not in value.names:
            test = value.condition
            relation = test.relation if asserted else _OPPOSITES[test.relation]
            self._calls.scope.net.conditions.append(ir.Condition(test.left, relation, test.right))
            return asserted
        if isinstance(value, Handle | RefusedError):
            value = self._number(value, "a branch (`if`)")
        return bool(value)

    def count(self, value: Data) -> int:
        """How often a loop runs."""
        if isinstance(value, Handle | RefusedError):
            return int(self._number(value, "a loop"))
        return self.sizes.number(value)

    def operate(self, name: str, arguments: list[Data], keywords: dict[str, Data], by_torch: bool) -> Data:
        """`by_torch` says that the code is that of torch's own layers."""
        result = self._operate(name, arguments, keywords, by_torch)
        if isinstance(result, RefusedError) and name not in TABLE and name not in ON_CONTAINERS:
            self._unknown.add(result)
        return result

    def _operate(self, name: str, arguments: list[Data], keywords: dict[str, Data], by_torch: bool) -> Data:
        first = arguments[0] if arguments else None
        size = self.operations.size_in(first)
        match name, arguments:
            case "__is__" | "__isnot__", [a, b]:
                unknown = [x for x in (a, b) if isinstance(x, RefusedError) and x in self._unknown]
                return unknown[0] if unknown else (a is b) == (name == "__is__")
            case "is_tensor", _:
                is_tensor = isinstance(first, Handle) and first not in self._numbers
                return first if isinstance(first, RefusedError) else is_tensor
            case "NumToTensor", _:
                return self.operations.as_tensor(self.now(first))
            case (("int" | "Int" | "item" | "ScalarImplicit" | "implicit"), _) if size is not None:
                return size
            case "implicit", _:
                return first
            case (("bool" | "Bool"), [Handle() | RefusedError() | ir.Dim()]):
                return self.truth(first)
            case (("int" | "Int"), [Handle() | RefusedError()]):
                return int(self._number(first, "a size or an index"))
            case (("float" | "Float" | "item" | "ScalarImplicit" | "FloatImplicit"), [Handle()]):
                number = views.reshape(self._without_data(first, "a number"), [])
                is_cast = "float" in name.lower() and not number.is_float
                return self._as_number(ir.as_value(number, "float32") if is_cast else number)
            case "float", [ir.Dim()]:
                self.sizes.note_floats(arguments)
                return self._as_number(self.now(self._as_float(first)))
            case "dtype", [Handle() | RefusedError()]:
                # torch's layers demand an input as narrow as their weights, and no input here is narrow.
                computed_as = self._shaped_like(first).dtype
                return CODES[computed_as if by_torch else arguments[0].dtype or computed_as]
            case "device", [Handle() | RefusedError()]:
                return Device("cpu")
            case "set_grad_enabled", _:
                self._is_grad_mode_set = True
                return None
            case "is_grad_enabled", _ if self._is_grad_mode_set:
                return UnsupportedError("`is_grad_enabled` after `set_grad_enabled`")
            case "requires_grad", [Handle()] if not by_torch and self._value(first).constant:
                return UnsupportedError("`requires_grad` of a stored tensor")
            case _, [Handle() | RefusedError(), *rest] if name in _QUESTIONS:
                return self._ask(name, self._shaped_like(first), rest)
        if isinstance(first, list | dict) and (name in CHANGES or name in OTHER_CHANGES):
            return self._change(name, arguments)
        if name in (answers := _ANSWERS_TO_TORCH if by_torch else _ANSWERS):
            return answers[name]
        if name == "format":
            # torch's own texts are messages and reasons, of which it asks only whether they are empty.
            return first if by_torch or not isinstance(first, str) else PYTHON[name](*arguments)
        if name in ON_CONTAINERS and isinstance(first, list | tuple | dict | str):
            return python_ops.on_container(name, [self._plain(x) for x in arguments])
        tensors = [x for x in arguments if isinstance(x, Handle | RefusedError)]
        if name not in PYTHON or (keywords and name in TABLE) or not self._numbers.issuperset(tensors):
            return self.operations.call(name, arguments, keywords)
        return self._on_numbers(name, arguments, keywords)

    def _on_numbers(self, name: str, arguments: list[Data], keywords: dict[str, Data]) -> Data:
        """Python's own operations, whose operands may be open sizes, or numbers that are kept as tensors."""
        items = [item for x in arguments for item in (x if isinstance(x, list | tuple) else [x])]
        is_open = any(isinstance(x, ir.Dim) for x in items)
        if is_open and name in RELATIONS and all(map(is_size, items)):
            return self.sizes.compare(arguments[0], RELATIONS[name], arguments[1])
        if is_open and name == "__contains__" and all(map(is_size, items)):
            equal = [self.sizes.compare(x, "==", arguments[1]) for x in arguments[0]]
            return True in equal or next(filter(None, equal), False)
        if name in ("int", "Int", "ScalarImplicit") and is_open:
            return arguments[0]
        has_lists = any(isinstance(x, list | tuple | str) for x in arguments)
        if has_lists and name in ("add", "mul"):
            return python_ops.apply(name, [self._plain(x) for x in arguments], keywords)
        if (size := computed(name, items, keywords)) is not None:
            return size
        values = [x for x in map(self.now, items) if isinstance(x, ir.Value)]
        is_open = is_open or not all(x.constant for x in values)
        if not has_lists and (name in _ON_OPEN_SIZES if is_open else values and name in _AS_FOR_TENSORS):
            self.sizes.note_floats(arguments)
            base, *rest = arguments
            base = base if isinstance(base, Handle) else self.operations.as_tensor(base)
            base = self._as_float(base) if name == "pow" else base
            return self._as_number(self.now(self.operations.call(name, [base, *rest], keywords)))
        try:
            operands = [
                list(map(self._plain, x)) if isinstance(x, list) else self._plain(x) for x in arguments
            ]
        except OpenSizeError as error:
            return error
        return python_ops.apply(name, operands, keywords)

    def _plain(self, x: Data) -> Data:
        """As Python's own number, if it stands for one."""
        if isinstance(x, Handle) and x in self._numbers:
            return self._number(x, "a number")
        return self.sizes.number(x) if isinstance(x, ir.Dim) else x

    def _as_float(self, x: Data) -> Data:
        tensor = x if isinstance(x, Handle) else self.operations.as_tensor(x)
        return self.operations.call("to", [tensor, CODES["float32"]], {})

    def _as_number(self, x: ir.Value | RefusedError) -> Data:
        if isinstance(x, RefusedError):
            return x
        self._numbers.add(handle := self._calls.handle(x))
        return handle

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

    def _ask(self, name: str, x: ir.Value, rest: list[Data]) -> Data:
        if name in ("dim", "is_floating_point"):
            return x.rank if name == "dim" else x.is_float
        shape = self.sizes.of(x)
        if name == "numel":
            return product(shape)
        return shape if name == "size" and not rest else shape[shapes.axis_of(shape, rest[0] if rest else 0)]

    def _shaped_like(self, handle: Data) -> ir.Value:
        return state.value_of(self._calls.shaped_like(handle))

    def _value(self, handle: Data) -> ir.Value:
        content = self.now(handle)
        if not isinstance(content, ir.Value):
            raise content
        return content

    def _without_data(self, handle: Data, purpose: str) -> ir.Value:
        x = self._value(handle)
        if any(isinstance(node.op, ops.Input) for node in ir.order([x])):
            raise UnsupportedError(f"{purpose} that depends on the data")
        return x

    def _number(self, handle: Data, purpose: str) -> float:
        x = self._without_data(handle, purpose)
        if opened := [size for node in ir.order([x]) for size in node.op.open_sizes()]:
            raise OpenSizeError(names(*opened))
        number: float = consulting.read(views.reshape(x, []), purpose).item()
        return number
