"""Keeps sizes symbolic while torch.export runs, and notes each guard that it makes with its line."""

import inspect
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import CodeType, FrameType
from unittest import mock

import sympy  # type: ignore[import-untyped]
import torch
from msgspec import Struct
from torch.utils._sympy.printers import PythonPrinter

from .... import ir
from ....errors import ShapeError
from ....ir import sizes
from ...blame import attributed, is_ours, is_users
from ...kinds import Live

_TORCH = Path(torch.__file__).parent


def value_of(formula: CodeType, numbers: Mapping[str, int]) -> int:
    """Of a formula of sizes that torch printed. It is 0 where it has no value."""
    try:
        return int(eval(formula, {"math": math, "torch": torch}, numbers))
    except (ArithmeticError, ValueError):
        return 0


class Guard(Struct, frozen=True):
    """What a trace took for granted of its sizes, as Python's `text`. `numbers` are those in that text.

    It `is_own` if the model's code asked, and not one of torch's shape rules.
    """

    text: str
    code: CodeType
    numbers: Sequence[int]
    place: str = ""
    is_own: bool = False

    @classmethod
    def of(cls, text: str, place: str = "", is_own: bool = False) -> "Guard":
        numbers = [int(n) for n in re.findall(r"(?<![\w.])\d+(?![\w.])", text)]
        return cls(text, compile(text, "<guard>", "eval"), numbers, place, is_own)

    def holds(self, numbers: Mapping[str, int]) -> bool:
        return bool(value_of(self.code, numbers))

    def conditions(self, known: Mapping[str, ir.Size]) -> Iterator[ir.Condition]:
        """As far as a graph can state it."""
        for part in self.text.split(" and "):
            with suppress(ShapeError):
                yield sizes.parse_condition(part, known)


class Watcher(list[Live]):
    """Stands in for torch's list of guards. `axes` has the names of each input's open axes."""

    def __init__(self, module: Live, axes: Sequence[Mapping[int, str]]) -> None:
        self._module, self._axes = module, axes
        self._names: dict[Live, Live] = {}
        self._noted: list[tuple[Live, str, bool]] = []
        self._sizes: Live = None

    def start(self, module: Live, tensors: Sequence[Live]) -> None:
        """A hook for the start of the forward."""
        for x, axes in zip(tensors, self._axes, strict=True):
            for axis, name in axes.items():
                if isinstance(size := x.shape[axis], torch.SymInt):
                    self._names[size.node.expr] = sympy.Symbol(name, integer=True, positive=True)
                    self._sizes = size.node.shape_env
        if self._sizes is not None and self._sizes.guards is not self:
            self.extend(self._sizes.guards)
            self._sizes.guards = self
            # Before 2.9, what a layer checks would become an assertion in the graph, and no guard.
            object.__setattr__(self._sizes.settings, "prefer_deferred_runtime_asserts_over_guards", False)

    def append(self, guard: Live) -> None:
        super().append(guard)
        with attributed():  # this runs within the model's call
            self._noted.append((guard.expr, *_place(self._module)))

    def guards(self) -> list[Guard]:
        found: dict[str, Guard] = {}
        for expression, place, is_own in self._noted:
            named = _without_shared_factors(expression.xreplace(self._names))
            if named.free_symbols and expression.free_symbols <= self._names.keys():
                text = PythonPrinter().doprint(named)
                found.setdefault(text, Guard.of(text, place, is_own))
        return list(found.values())

    def fixed(self) -> dict[str, str]:
        """Each size that the trace holds for one number only, with the place that fixed it."""
        found: dict[str, str] = {}
        fixed = {symbol for symbol in self._names if self._sizes.replace(symbol).is_number}
        for symbol in (each for each in self._names if each in fixed):
            places = [place for guard, place, _ in self._noted if guard.free_symbols & fixed]
            own = [place for guard, place, _ in self._noted if guard.free_symbols == {symbol}]
            found.setdefault(self._names[symbol].name, ["", *places, *own][-1])
        return found

    def counts(self, program: Live) -> list[CodeType]:
        """The number of elements in each tensor that has an open size, as a formula of the names."""
        tensors = (x for node in program.graph.nodes if torch.is_tensor(x := node.meta.get("val")))
        counts = {n.node.expr for x in tensors if isinstance(n := x.numel(), torch.SymInt)}
        named = (n.xreplace(self._names) for n in counts if n.free_symbols <= self._names.keys())
        return [compile(PythonPrinter().doprint(n), "<count>", "eval") for n in named]


def _without_shared_factors(guard: Live) -> Live:
    """`4*batch*n == 32*batch*(n//8)` says nothing of the batch."""
    if not isinstance(guard, sympy.Eq | sympy.Ne):
        return guard
    shared = sympy.gcd(*(sympy.Mul(*filter(_is_plain, sympy.Mul.make_args(side))) for side in guard.args))
    return type(guard)(guard.lhs / shared, guard.rhs / shared) if shared.is_positive else guard


def _is_plain(factor: Live) -> bool:
    return bool(factor.is_Integer or factor.is_Symbol)


def _place(module: Live) -> tuple[str, bool]:
    """The line of the model's code that is running, the user's before a library's, and whether it asked."""
    frames: list[FrameType] = []
    frame = inspect.currentframe()
    while frame and frame.f_locals.get("self") is not module:
        if not is_ours(frame.f_code.co_filename):
            frames.append(frame)
        frame = frame.f_back
    outside = [x for x in frames if not Path(x.f_code.co_filename).is_relative_to(_TORCH)]
    if frame is None or not outside:
        layer = next(
            (x for each in frames if isinstance(x := each.f_locals.get("self"), torch.nn.Module)), None
        )
        return "" if layer is None else f" in its {type(layer).__name__}", False
    line = next((x for x in outside if is_users(x.f_code.co_filename)), outside[0])
    asked = frames[frames.index(outside[0]) - 1]
    is_own = asked.f_code.co_name in ("__bool__", "__int__", "__index__", "__float__")
    return f" at {Path(line.f_code.co_filename).name}, line {line.f_lineno}", is_own


@contextmanager
def kept_open(module: Live) -> Iterator[None]:
    """Without this, `len(x)` would fix the batch, and a recurrent layer the length of its sequence."""
    with ExitStack() as stack:
        for namespace in _namespaces(module):
            if "len" not in namespace:
                namespace["len"] = _length
                stack.callback(namespace.pop, "len")
        for name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
            op = getattr(torch.ops.aten, name).input
            stack.callback(op._dispatch_cache.clear)
            kernel = {torch._C.DispatchKey.CompositeImplicitAutograd: _recurrent_results}
            stack.enter_context(mock.patch.dict(op.py_kernels, kernel))
            op._dispatch_cache.clear()
        yield


def _namespaces(module: Live) -> Iterator[dict[str, Live]]:
    """The globals of the code that the model's classes and attributes have."""
    parts = list(module.modules())
    kinds = {kind for part in parts for kind in type(part).__mro__}
    for value in (value for owner in (*kinds, *parts) for value in vars(owner).values()):
        if inspect.isfunction(value) and not (value.__module__ or "").startswith("torch."):
            yield inspect.unwrap(value).__globals__ if inspect.isfunction(inspect.unwrap(value)) else {}


def _length(thing: Live, /) -> Live:
    return thing.shape[0] if isinstance(thing, torch.Tensor) and thing.ndim else len(thing)


def _recurrent_results(x: Live, state: Live, *settings: Live) -> tuple[Live, ...]:
    """Only their shapes. torch's own rule steps through the sequence."""
    pieces = [state] if isinstance(state, torch.Tensor) else state
    *_, is_bidirectional, is_batch_first = settings
    time, batch = (x.shape[1], x.shape[0]) if is_batch_first else x.shape[:2]
    y = x.new_empty(time, batch, pieces[0].shape[2] * (2 if is_bidirectional else 1))
    return y.transpose(0, 1) if is_batch_first else y, *(piece.new_empty(piece.shape) for piece in pieces)
