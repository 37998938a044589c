"""Calls the aten table for a reader, and keeps track of what is written in place."""

import copy
from collections.abc import Callable, Mapping, Sequence

from ...errors import RefusedError, UnsupportedError
from ...ir import Dtype, Value, as_value, dtypes, literal, shapes
from ...ir.formulas.spectra import Complex
from ...ir.tensor import Tensor
from ..outputs import Results
from ..scope import Scope
from . import aliasing, padding
from .aliasing import Call
from .aten import TABLE, special
from .aten.packing import BatchSizes
from .aten.special import Special
from .aten.table import VIEWS, Argument, TrainingModeError
from .handles import Content, Handle

__all__ = ["Calls", "Content", "Handle"]

_DATA_DEPENDENT = (
    "nonzero",
    "masked_select",
    "unique",
    "_unique2",
    "argwhere",
    "item",
    "_local_scalar_dense",
)
# A decomposed program has these only in training mode.
_TRAINING = {"native_dropout": "dropout", "_native_batch_norm_legit_functional": "a norm"}
# These make a tensor another view of its memory.
_RESTRIDING = ("unsqueeze_", "squeeze_", "t_", "transpose_", "swapaxes_", "swapdims_")
# These give the very tensor that they were given, unless they must copy it.
_HAND_BACK = ("cpu", "contiguous", "dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
_IN_PLACE = {f"__i{name}__": name for name in ("add", "mul")} | {
    f"__i{name}__": f"__{name}__" for name in ("and", "or", "xor", "lshift", "rshift")
}


class Calls:
    """An error among an operation's arguments becomes its result, so that only a needed one is raised."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self._stored: dict[str, Handle] = {}
        self._views: list[Handle] = []
        self._packings: list[BatchSizes] = []
        # A view that could not be made, with the tensors whose memory it may have shared.
        self._lost_views: dict[RefusedError, list[Handle]] = {}

    def handle(self, value: Value, dtype: str | None = None) -> Handle:
        """The handle of an input."""
        return Handle(value, dtype or value.dtype, value.dtype, is_contiguous=True)

    def stored(self, path: str, dtype: Dtype | None = None) -> Handle:
        """The handle of a stored tensor. Writes to it are noted, as it may turn out to be state."""
        if path not in self._stored:
            value, tensor = self.scope.stored(path, dtype), self.scope.net.weights.tensors.get(path)
            is_own = tensor is not None and dtypes.of(tensor.dtype) == value.dtype
            self._name(path, value, tensor.dtype if tensor and is_own else value.dtype)
        return self._stored[path]

    def unstored(self, name: str, tensor: Tensor) -> Handle:
        """The handle of a tensor that the model's code makes, and that no checkpoint holds."""
        return self._name(name, self.scope.unstored(name, tensor), tensor.dtype)

    def complex_numbers(self, tensor: Tensor) -> Handle:
        """The handle of complex numbers from the model's code. One alone stands for a Python number."""
        dtype: Dtype = "float64" if tensor.dtype == "complex128" and tensor.shape else "float32"
        numbers = tensor.read()
        return Handle(Complex(literal(numbers.real, dtype), literal(numbers.imag, dtype)), None, dtype)

    def rebind(self, path: str, content: Value | RefusedError) -> None:
        """An attribute now names another tensor. Handles of the old one keep what they hold."""
        self.scope.written[path] = content
        if isinstance(content, RefusedError):
            raise content
        if old := self._stored.get(path):
            old.path = None
        self._name(path, content, content.dtype)

    def _name(self, path: str, value: Value, dtype: str) -> Handle:
        self._stored[path] = Handle(value, dtype, value.dtype, path=path)
        return self._stored[path]

    def now(self, handle: Argument) -> Argument:
        """What a handle holds, after all writes so far, as a value or an error.

        Anything else is handed back.
        """
        if isinstance(handle, list | tuple):
            return [self.now(item) if isinstance(item, Handle) else item for item in handle]
        content = _content(handle)
        return special.refusal(content) if isinstance(content, Special) else content

    def shaped_like(self, handle: Argument) -> Argument:
        """As `now`, for a question about its shape."""
        content = _content(handle)
        return special.shaped_like(content) if isinstance(content, Special) else content

    def finished(self, results: Results) -> Results:
        """The results of a whole pass."""
        return padding.to_full_length(self.scope, results, self._packings) if self._packings else results

    def call(self, name: str, arguments: Sequence[Argument], keywords: Mapping[str, Argument]) -> Argument:
        call = Call(name, arguments, keywords)
        if name in ("detach_", "requires_grad_"):
            return arguments[0]
        if keywords.get("out") is not None:
            settings = {key: x for key, x in keywords.items() if key != "out"}
            self.write(keywords["out"], self._apply(Call(name, arguments, settings)))
            return keywords["out"]
        if name == "embedding_renorm_" and isinstance(arguments[0], Handle):  # it makes no state of the table
            table = arguments[0].root if arguments[0].made_by in ("detach", "data") else arguments[0]
            table.content = self._apply(call._replace(name=name[:-1]))
            table.version += table.base is None
            return arguments[0]
        if name in _RESTRIDING:
            return self._restride(call._replace(name=name[:-1]))
        if name in _IN_PLACE or (name.endswith("_") and not name.endswith("__")):
            self.write(arguments[0], self._apply(call._replace(name=_IN_PLACE.get(name, name[:-1]))))
            return arguments[0]
        result = self._apply(call)
        if isinstance(result, list | tuple):
            return [self._result(x, call, item) for item, x in enumerate(result)]
        return self._result(result, call, None)

    def write(self, handle: Argument, content: Content) -> None:
        if isinstance(handle, list):
            raise UnsupportedError("an operation that changes several tensors in place")
        if isinstance(handle, RefusedError):
            for base in self._lost_views.get(handle, ()):
                self.write(base, handle)
        if not isinstance(handle, Handle):
            return
        if isinstance(content, Value):  # a tensor keeps its dtype
            content = as_value(content, handle.computed_as)
        elif isinstance(content, Special) and type(content) is not type(handle.content):
            content = special.refusal(content)
        if handle.base:
            self.write(handle.base, handle.written_back(handle.base.now(), content))
        handle.content, handle.version = content, handle.root.version + (handle.base is None)
        if handle.path:
            self.scope.written[handle.path] = self.now(handle)

    def _apply(self, call: Call) -> Argument:
        given = [_content(x) for x in call.arguments]
        named = {key: _content(x) for key, x in call.keywords.items()}
        items = [
            x for each in (*given, *named.values()) for x in (each if isinstance(each, list) else [each])
        ]
        if error := next((x for x in items if isinstance(x, RefusedError)), None):
            return error
        try:
            with shapes.assumptions() as assumed:
                function = special.function_for(call.name, items, named.get("dtype")) or _look_up(call.name)
                result = _applied(function, call.name, given, named)
        except UnsupportedError as error:
            return error
        self.scope.net.conditions += assumed
        return result

    def _result(self, result: Argument, call: Call, item: int | None) -> Argument:
        base = aliasing.perhaps_shared(call, item)
        if isinstance(result, RefusedError):
            return self._lost_view(result, base)
        if isinstance(result, Special) or (isinstance(result, Value) and _holds_special(base)):
            return self._special_result(result, base, call, item)
        if not isinstance(result, Value):
            return result
        handle = Handle(
            result, aliasing.dtype_of(call, result), result.dtype, aliasing.is_contiguous(call, result)
        )
        if not isinstance(base, Handle) or (is_shared := aliasing.is_shared(call, base, handle)) is False:
            return handle
        if is_shared and call.name in (*_HAND_BACK, *aliasing.CASTS):
            return base
        self._make_view(handle, base, call, item, bool(is_shared))
        return handle

    def _special_result(
        self, result: Value | Special, base: Argument, call: Call, item: int | None
    ) -> Handle:
        """Only a plain view of a complex tensor is known to share its memory."""
        if isinstance(result, BatchSizes):
            self._packings.append(result)
        like = special.shaped_like(result) if isinstance(result, Special) else result
        dtype: Dtype = like.dtype if isinstance(like, Value) else "float32"
        handle = Handle(result, None if isinstance(result, Complex) else dtype, dtype)
        if isinstance(base, Handle):
            self._make_view(handle, base, call, item, isinstance(result, Complex) and call.name in VIEWS)
        return handle

    def _make_view(self, handle: Handle, base: Handle, call: Call, item: int | None, is_sure: bool) -> None:
        settings = [self.now(x) for x in call.arguments[1:]]

        def view(x: Value) -> Value:
            given = (call.arguments[0], [x]) if call.name == "einsum" else (x, *settings)
            y = TABLE[call.name](*given, **call.keywords)
            made: Value = y if item is None else y[item]
            return made

        handle.base, handle.made_by, handle.version = base, call.name, base.root.version
        handle.view = view if is_sure else None
        handle.overlaps = call.name == "unfold" and not (len(settings) == 3 and settings[2] >= settings[1])
        self._views.append(handle)

    def _lost_view(self, error: RefusedError, base: Argument) -> RefusedError:
        """An error of its own, so that a write to it can spoil the base and nothing else."""
        given = base if isinstance(base, list) else [base]
        bases = [x for x in given if isinstance(x, Handle)]
        bases += [each for x in given if isinstance(x, RefusedError) for each in self._lost_views.get(x, ())]
        if not bases and error not in self._lost_views:
            return error
        own = type(error).__new__(type(error), *error.args)
        vars(own).update(vars(error))
        self._lost_views[own] = bases
        return own

    def _restride(self, call: Call) -> Argument:
        """What the handle stood for gets a new one, and the handle becomes a view of that."""
        handle = call.arguments[0]
        if not isinstance(handle, Handle):
            return handle
        result, before = self._apply(call), copy.copy(handle)
        for view in self._views:
            view.base = before if view.base is handle else view.base
        for bases in self._lost_views.values():
            bases[:] = [before if x is handle else x for x in bases]
        self._views.append(before)
        handle.content, handle.path = result, None
        handle.is_contiguous &= call.name in ("squeeze", "unsqueeze")
        self._make_view(handle, before, call, None, isinstance(result, Value))
        return handle


def _content(x: Argument) -> Argument:
    if isinstance(x, list | tuple):
        return [item.now() if isinstance(item, Handle) else item for item in x]
    return x.now() if isinstance(x, Handle) else x


def _holds_special(handle: Argument) -> bool:
    return isinstance(handle, Handle) and isinstance(handle.content, Special)


def _look_up(name: str) -> Callable[..., Argument]:
    if name in _DATA_DEPENDENT:
        raise UnsupportedError(f"`torch.{name}`, and so a shape or a branch that depends on the data")
    if name in _TRAINING:
        raise TrainingModeError(_TRAINING[name])
    if name not in TABLE:
        raise UnsupportedError(f"`torch.{name}`")
    return TABLE[name]


def _applied(
    function: Callable[..., Argument], name: str, given: list[Argument], named: dict[str, Argument]
) -> Argument:
    try:
        return function(*given, **named)
    except TypeError as error:
        raise UnsupportedError(f"`torch.{name}` with these arguments") from error
