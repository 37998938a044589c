"""The table itself, and the readings of arguments that many operations share."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from ....errors import RefusedError
from ...flow.flow import Flow, Graph, Kind, Operand, UnsupportedError, kind_of

# What an operation takes or gives: a tensor, a number, a setting, or a list of those.
Argument: TypeAlias = Any
Dims: TypeAlias = int | Sequence[int] | None
Function = TypeVar("Function", bound=Callable[..., Argument])

TABLE: dict[str, Callable[..., Argument]] = {}

# torch's codes for its dtypes.
CODES = {
    "uint8": 0, "int8": 1, "int16": 2, "int32": 3, "int64": 4, "float16": 5, "float32": 6, "float64": 7,
    "bool": 11, "bfloat16": 15,
}  # fmt: skip
_KINDS = {code: kind_of(name) for name, code in CODES.items()}


class EmptyError(UnsupportedError):
    """Stands for a tensor without entries, which the IR cannot hold and a concatenation can leave out."""

    def __init__(self) -> None:
        super().__init__("an empty tensor")


def in_training_mode(g: Graph, step: str) -> RefusedError:
    """It stops the whole export, since a trace keeps the training side of every `if self.training`."""
    place = f"'{g.net.place}'" if g.net.place else "its forward"
    return RefusedError(
        f"{g.net.weights.name} runs {step} in training mode in {place}, so it does not give the answers of "
        "evaluation mode. Call eval() on the model before exporting or tracing it, and have its forward "
        "switch that step by self.training."
    )


def aten(*names: str) -> Callable[[Function], Function]:
    """Enter a function under these names, or under its own. One function serves all overloads."""

    def enter(function: Function) -> Function:
        TABLE.update(dict.fromkeys(names or [function.__name__], function))
        return function

    return enter


def kind_for(dtype: int | None, otherwise: Kind) -> Kind:
    if dtype is not None and dtype not in _KINDS:
        raise UnsupportedError("complex or quantised numbers")
    return otherwise if dtype is None else _KINDS[dtype]


def dims_of(x: Flow, dim: Dims) -> list[int]:
    """No axis at all means every axis."""
    listed = [dim] if isinstance(dim, int) else dim or range(x.rank)
    return sorted({x.dim(each) for each in listed})


def number(g: Graph, x: Operand) -> float:
    """A setting that may have been taken out of a tensor."""
    return g.read(x, "a setting").item() if isinstance(x, Flow) else x


def sizes(value: Argument) -> Argument:
    """torch takes one number, or a list of one, for all axes."""
    values = list(value) if isinstance(value, tuple | list) else [value]
    return values[0] if len(values) == 1 else values
