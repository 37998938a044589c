"""The table itself, and the readings of arguments that many operations share."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from ....errors import RefusedError, UnsupportedError
from ....ir import Dtype, Operand, Value, consulting, dtypes, ops

# What an operation takes or gives: a tensor, a number, a setting, or a list of those.
Argument: TypeAlias = Any
Dims: TypeAlias = int | Sequence[int] | None
Function = TypeVar("Function", bound=Callable[..., Argument])

TABLE: dict[str, Callable[..., Argument]] = {}
# The operations whose results always share the memory of their first argument.
VIEWS: set[str] = set()

# torch's codes for its dtypes.
CODES = {
    "uint8": 0, "int8": 1, "int16": 2, "int32": 3, "int64": 4, "float16": 5, "float32": 6, "float64": 7,
    "complex64": 9, "complex128": 10, "bool": 11, "bfloat16": 15, "uint16": 27, "uint32": 28, "uint64": 29,
}  # fmt: skip
DTYPE_NAMES = {code: name for name, code in CODES.items()}


class TrainingModeError(RefusedError):
    """It stops the whole export, since a trace keeps the training side of every `if self.training`."""

    def __init__(self, step: str) -> None:
        super().__init__(f"the model runs {step} in training mode")
        self.step = step

    def refusal(self, source: str, place: str) -> RefusedError:
        """`place` is the path of the module that runs the step."""
        where = f"'{place}'" if place else "its forward"
        return RefusedError(
            f"{source} runs {self.step} in training mode in {where}, so it does not give the answers of "
            "evaluation mode. Call eval() on the model before exporting or tracing it, and have its forward "
            "switch that step by self.training."
        )


def aten(*names: str, is_view: bool = False) -> Callable[[Function], Function]:
    """Enter a function under these names, or under its own. One function serves all overloads."""

    def enter(function: Function) -> Function:
        entered = names or (function.__name__,)
        TABLE.update(dict.fromkeys(entered, function))
        VIEWS.update(entered if is_view else ())
        return function

    return enter


def dtype_for(code: int | None, otherwise: Dtype) -> Dtype:
    if code is not None and code not in DTYPE_NAMES:
        raise UnsupportedError("quantised numbers")
    return otherwise if code is None else dtypes.of(DTYPE_NAMES[code])


def dims_of(x: Value, dim: Dims) -> list[int]:
    """No axis at all means every axis."""
    listed = [dim] if isinstance(dim, int) else dim or range(x.rank)
    return sorted(set(map(x.axis, listed)))


def number(x: Operand) -> Argument:
    """A setting that may have been taken out of a tensor. It may be an open size."""
    if not isinstance(x, Value):
        return x
    if isinstance(x.op, ops.Cast) and isinstance(size := x.node.inputs[0].op, ops.SizeOf):
        return size.size
    return x.op.size if isinstance(x.op, ops.SizeOf) else consulting.read(x, "a setting").item()
