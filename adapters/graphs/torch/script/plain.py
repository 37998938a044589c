"""Operations that involve no input: Python's own, and arithmetic on stored tensors."""

import operator
from collections.abc import Callable

import numpy as np

from .... import limits
from ....containers.checkpoint import Data
from ....ir.tensor import Tensor, derive


def _numbers_only(function: Callable[..., Data]) -> Callable[..., Data]:
    def guarded(*operands: Data) -> Data:
        if not all(isinstance(x, int | float) and abs(x) < 1e30 for x in operands):
            raise ValueError("arithmetic on something that is no ordinary number")
        return function(*operands)

    return guarded


def _flat(function: Callable[..., Data]) -> Callable[..., Data]:
    """Comparing nested lists that share their parts can be made to take for ever."""

    def guarded(*operands: Data) -> Data:
        if any(
            isinstance(item, list | tuple | dict)
            for x in operands
            if isinstance(x, list | tuple)
            for item in x
        ):
            raise ValueError("a comparison of nested lists")
        return function(*operands)

    return guarded


PYTHON: dict[str, Callable[..., Data]] = {
    **{name: _flat(getattr(operator, name)) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{name: _numbers_only(getattr(operator, name)) for name in ("add", "sub", "mul", "neg", "floordiv")},
    "div": _numbers_only(operator.truediv),
    "remainder": _numbers_only(operator.mod),
    "sqrt": _numbers_only(lambda x: x**0.5),
    "__not__": operator.not_,
    "__and__": lambda a, b: a and b,
    "__or__": lambda a, b: a or b,
    "__contains__": _flat(operator.contains),
    "__getitem__": operator.getitem,
    "__range_length": lambda start, stop, step: len(range(start, stop, step)),
    "__derive_index": _numbers_only(lambda index, start, step: start + index * step),
    "len": len,
    "list": list,
    "slice": lambda items, start=None, stop=None, step=1: items[start:stop:step],
    "append": list.append,
    "min": min,
    "max": max,
    "bool": bool,
    "float": float,
    **dict.fromkeys(("int", "Int"), lambda x: int(x) if isinstance(x, float) else x),
    **dict.fromkeys(("NumToTensor", "TupleIndex"), lambda x, *index: x[index[0]] if index else x),
    "tensor": lambda values, **_: Tensor.of(
        np.asarray(_flat(list)(values) if isinstance(values, list) else values, float)
    ),
}

_FOLDS: dict[str, Callable[..., Data]] = {
    "add": lambda a, b, alpha=1: a + alpha * b,
    "sub": lambda a, b, alpha=1: a - alpha * b,
    "rsub": lambda a, b, alpha=1: b - alpha * a,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "pow": np.power,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "reciprocal": lambda x: 1 / x,
    "clamp": lambda x, min=None, max=None: np.clip(x, min, max),
    "clamp_min": np.maximum,
    "select": lambda x, dim, index: x.take(index, dim),
    "unsqueeze": np.expand_dims,
    "squeeze": np.squeeze,
    **dict.fromkeys(("view", "reshape"), np.reshape),
    **dict.fromkeys(("int", "Int", "float", "Float", "item"), lambda x: x.item()),
}


def can_fold(name: str) -> bool:
    return name in _FOLDS


def fold(name: str, arguments: list[Data], keywords: dict[str, Data]) -> Data:
    """Compute with stored tensors now, keeping note of which they were."""
    tensors = [argument for argument in arguments if isinstance(argument, Tensor)]
    shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
    limits.VALUE_SIZE.check(int(np.prod(shape)), "a constant in the TorchScript code")
    with np.errstate(all="ignore"):
        result = _FOLDS[name](*(x.exact() if isinstance(x, Tensor) else x for x in arguments), **keywords)
    if not isinstance(result, np.ndarray | np.generic):
        return int(result) if name.lower() == "int" else result
    return derive(result.shape, lambda *_: np.asarray(result), *tensors)
